"""Opening after a crash, shutting down, and old letters."""

from collections.abc import Sequence

from errandry.core import cancel, inbox, memory, origins, outbox, runs
from errandry.core.chats import chat_of, open_chat
from errandry.core.records import Chat, Event, Leasable, Message, Record, Session
from errandry.core.world import World
from errandry.errors import InvalidState, NotFound, QueueFull
from errandry_spec.models import RunResult
from errandry_statemachines.states import CANCELLED, CANCELLING, DEAD_LETTER, HELD, LEASED


def _sessions(world: World) -> list[Session]:
    """Every session in memory, children before their parents."""
    chats = [record for record in world.records.values() if isinstance(record, Chat)]
    below = [task.own for chat in chats for task in cancel.descendants(chat.session)]
    return [*reversed(below), *(chat.session for chat in chats)]


def recover(world: World, stored: Sequence[Record]) -> None:
    """Nothing that had started is run again; what was queued starts, unless it is stale."""
    memory.admit(world, stored)
    stale_before = world.now - world.config.stale_after_seconds
    for session in _sessions(world):
        task = session.task
        if task and task.updated_at < stale_before:
            task.stopped = True
        for event in () if task else session.events.values():
            if event.state != HELD and event.updated_at < stale_before:
                inbox.hold(world, event, "stale")
        if run := session.run:
            run.stopped = run.stopped or run.updated_at < stale_before
            runs.finish(world, run.id, RunResult(status="lost", reason="restart"))
        if task and task.updated_at < stale_before:
            cancel.halt_task(world, task, CANCELLED, "stale")
        _bring_deadlines_near(world, session)
        if task is None:
            _recover_chat(world, session.chat, stale_before)
    for session in sorted(_sessions(world), key=lambda session: next(iter(session.queue), "")):
        world.touched.pop(session, None)
        world.touch(session)  # in this order, queued work keeps its place in its lane


def _bring_deadlines_near(world: World, session: Session) -> None:
    """The clock may have been set back, and nothing should wait longer than it could have been meant to."""
    latest = world.now + world.config.max_timeout_seconds
    session.owner.yields = tuple(y._replace(deadline=min(y.deadline, latest)) for y in session.owner.yields)
    for event in session.events.values():
        event.due_at = min(event.due_at, world.now + world.config.backoff(event.attempts) if event.attempts else latest)
    if task := session.task:
        task.deadline = task.deadline and min(task.deadline, world.now + task.timeout)
        task.group_deadline = task.group_deadline and min(task.group_deadline, latest)
        task.signal_times = tuple(at for at in task.signal_times if at <= world.now)


def _recover_chat(world: World, chat: Chat, stale_before: float) -> None:
    for run in list(chat.session.queue.values()):
        if run.created_at < stale_before:
            cancel.cancel_run(world, run, "stale")
        elif run.hosted:  # the code that was to run it is gone
            cancel.cancel_run(world, run, "restart")
            outbox.notify(world, run, "turn_lost")
    for message in outbox.unsent(chat):
        # If the clock was set back, its retry waits no longer than it was to wait in all.
        delay = min(message.due_at - message.updated_at, world.config.max_retry_backoff_seconds)
        message.due_at = min(message.due_at, world.now + max(delay, 0))
        if message.kind == "question":
            outbox.withdraw(world, message)
        if message.state == LEASED:
            outbox.abort(world, message, "restart")


def stop_admitting(world: World) -> None:
    world.admitting, world.closing = False, True
    for session in _sessions(world):
        world.touch(session)


def interrupt_runs(world: World) -> None:
    for session in _sessions(world):
        if session.run:
            cancel.cancel_run(world, session.run, "shutdown")


def abandon_all(world: World) -> None:
    world.sending = False
    for session in _sessions(world):
        if session.run and session.run.state == CANCELLING:
            runs.abandon(world, session.run)
        for message in [] if session.task else outbox.unsent(session.chat):
            if message.state == LEASED:
                outbox.abort(world, message, "shutdown")


def _letter(world: World, id: str) -> Leasable | None:
    return world.find(Message, id) if id.startswith("message_") else world.find(Event, id)


def replay(world: World, id: str) -> None:
    """Give a dead letter a new set of attempts, under a new origin."""
    letter = _letter(world, id)
    if letter is None:
        raise NotFound(f"no event or message has the id {id}")
    if letter.state != DEAD_LETTER:
        raise InvalidState(f"{id} is {letter.state}, not a dead letter")
    if isinstance(letter, Event) and letter.session_id != letter.chat_id:
        raise InvalidState(f"{id} was for a task, which has failed; retry that task")
    session = chat_of(world, letter).session
    if isinstance(letter, Event) and inbox.free_slots(world, session) < 1:
        raise QueueFull(f"the inbox of {session.id} is full")
    letter.session, letter.origin = session, origins.new_origin(world)
    letter.origin_id, letter.attempts, letter.due_at = letter.origin.id, 0, 0
    world.fire(letter, "replay", "replayed")
    if isinstance(letter, Message):
        outbox.requeue(world, letter)
    elif isinstance(letter, Event):
        session.events[letter.id] = letter
        if inbox.is_stopped(session):
            inbox.hold(world, letter, "stopped")


def expire(world: World, id: str, before: float) -> None:
    """Discard a held event or a dead letter that has outlived retention."""
    letter = _letter(world, id)
    if letter and letter.state in (HELD, DEAD_LETTER) and letter.updated_at < before:
        letter.session = open_chat(world, letter.chat_id).session
        letter.session.events.pop(letter.id, None)
        world.fire(letter, "discard", "retention")
