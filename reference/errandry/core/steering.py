"""Input for a turn that is already running. It has no queue of its own: what isn't taken gets its own turn."""

from errandry.core import calls, history, inbox, turns
from errandry.core.records import Event, Run
from errandry.core.values import StoredItem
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


def take(world: World, run_id: str) -> list[StoredItem]:
    run = calls.acting(world, run_id)
    if run.yielded:
        return []
    events = inbox.fitting(_events(world, run)[:MAX_EVENTS], lambda event: _size(event.item), MAX_EVENT_BYTES)
    items = [inbox.lease(world, event, run) for event in events]
    for message in inbox.fitting(_messages(run)[:MAX_MESSAGES], lambda queued: _size(queued.input), MAX_MESSAGE_BYTES):
        message.taken_by = run.id
        world.fire(message, "take")
        del run.session.queue[message.id]
        run.followers += (message,)
        items += turns.take_input(world, message)
    if (task := run.session.task) and task.wrap_up and not task.wrapping_up:
        task.wrapping_up = True
        world.save(task)
        warning = history.new_item(
            world, "system_event", WRAP_UP.format(task.wrap_up), "engine", detail={"wrap_up": task.wrap_up}
        )
        items.append(history.append_to(world, run, warning).item)
    return items
