"""Input for a turn that is already running. It has no queue of its own: what isn't taken gets its own turn."""

from errandry.core import calls, history, inbox, turns
from errandry.core.records import Call, Event, Run
from errandry.core.values import Row, StoredItem
from errandry.core.world import World

MAX_MESSAGES, MAX_MESSAGE_BYTES = 32, 64 * 1024
MAX_EVENTS, MAX_EVENT_BYTES = 8, 32 * 1024
WRAP_UP = "You are running out of {}. Stop now, and answer with what you have; say what is unfinished."


def _messages(run: Run) -> list[Run]:
    address = inbox.address_of(run)
    return [queued for queued in run.session.queue.values() if queued.steer and inbox.address_of(queued) == address]


def _events(world: World, run: Run) -> list[Event]:
    address = inbox.address_of(run)
    return [
        event
        for event in run.session.events.values()
        if event.steer and not event.attempts and inbox.is_ready(world, event) and inbox.address_of(event) == address
    ]


def is_available(world: World, run: Run) -> bool:
    """A warning to wrap up wakes a sleeper once, or a loop that takes no steering could never sleep again."""
    task = run.session.task
    warned = task and task.wrap_up and not (task.wrapping_up or run.woken_to_wrap_up)
    return bool(warned or _messages(run) or _events(world, run))


def _size(item: StoredItem | None) -> int:
    return len(item.text.encode()) if item else 0


def take(world: World, call: Call) -> list[StoredItem]:
    run = calls.acting(world, call.run_id)
    if run.yielded:
        return []
    events = inbox.fitting(_events(world, run)[:MAX_EVENTS], lambda event: _size(event.item), MAX_EVENT_BYTES)
    items = [inbox.lease(world, event, run) for event in events]
    call.events = tuple(events)
    for message in inbox.fitting(_messages(run)[:MAX_MESSAGES], lambda queued: _size(queued.input), MAX_MESSAGE_BYTES):
        message.taken_by = run.id
        world.fire(message, "take")
        del run.session.queue[message.id]
        run.followers += (message,)
        for row in turns.take_input(world, message):
            call.messages += ((message, row),)
            items.append(row.item)
    if (task := run.session.task) and task.wrap_up and not task.wrapping_up:
        task.wrapping_up = True
        world.save(task)
        warning = history.new_item(
            world, "system_event", WRAP_UP.format(task.wrap_up), "engine", detail={"wrap_up": task.wrap_up}
        )
        call.warning = history.append_to(world, run, warning)
        items.append(warning)
    return items


def give_back(world: World, call: Call) -> None:
    """The call's answer never reached its caller, so all that it took waits to be taken again."""
    events, messages, warning = call.events, call.messages, call.warning
    call.events, call.messages, call.warning = (), (), None
    run = calls.started(world, call.run_id)
    if run is None:
        return
    inbox.release(world, run, [event for event in events if event.id in run.leases], "call_cancelled")
    for message, row in messages:
        if not message.stopped:  # a stop has counted it among what it ends
            _requeue(world, run, message, row)
    if warning and (task := run.session.task):
        history.remove(world, warning.seq)
        task.wrapping_up = False
        world.save(task)


def pass_up(world: World, call: Call) -> None:
    """What a host's tool has taken reaches the agent only with that tool's answer."""
    run = calls.started(world, call.run_id)
    if run and (tool := run.calls.get(call.within[-1])):
        tool.events, tool.messages = tool.events + call.events, tool.messages + call.messages
        tool.warning = tool.warning or call.warning
        call.events, call.messages, call.warning = (), (), None


def _requeue(world: World, run: Run, message: Run, row: Row) -> None:
    world.fire(message, "release")
    history.remove(world, row.seq)
    message.taken_by, message.input = None, row.item
    run.followers = tuple(other for other in run.followers if other is not message)
    run.session.queue = dict(sorted((run.session.queue | {message.id: message}).items()))  # in its old place
