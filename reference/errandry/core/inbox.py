"""Events for a session's agent, and their leases."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from errandry.core import history, outbox
from errandry.core.records import Call, Event, Origin, Run, Session, Task
from errandry.core.values import Address, StoredItem, Yield
from errandry.core.world import World
from errandry.errors import ToolError
from errandry_spec.models import EventKind
from errandry_statemachines.states import DEAD_LETTER, HELD, LEASED, PENDING, STOPPED, STOPPING

T = TypeVar("T")


def free_slots(world: World, session: Session) -> int:
    """A live sub-agent has its completion's slot reserved, so a completion is never refused."""
    reserved = sum(not task.is_job for task in session.children.values())
    return world.config.max_inbox_events - len(session.events) - reserved


def require_slots(world: World, session: Session, count: int = 1) -> None:
    if free_slots(world, session) < count:
        raise ToolError("The session's inbox is full. Try again once its events have been read.", "inbox_full")


def is_stopped(session: Session) -> bool:
    return session.task is None and session.chat.state in (STOPPING, STOPPED)


def post(
    world: World, session: Session, origin: Origin, address: Address, kind: EventKind, item: StoredItem, **fields: Any
) -> Event:
    """Write an event, whose item has the id `world.next_id("event")`. A stopped chat holds it."""
    if fields.get("state", PENDING) == PENDING and is_stopped(session):
        fields.update(state=HELD, reason="stopped")
    event = world.create(Event, session, origin, address, id=item.id, kind=kind, item=item, **fields)
    if event.ended_at is None:
        session.events[event.id] = event
    return event


def is_ready(world: World, event: Event) -> bool:
    return event.state == PENDING and event.due_at <= world.now


def address_of(work: Event | Run) -> Address:
    """Where its answer goes: the captured route, and the chat's latest only if there is none."""
    return work.address if work.address.route else Address(work.session.chat.route, work.address.principal)


def fitting(candidates: Iterable[T], size: Callable[[T], int], room: int) -> list[T]:
    """As many as fit, and always the first, which could otherwise never be taken."""
    taken: list[T] = []
    for candidate in candidates:
        room -= size(candidate)
        if taken and room < 0:
            break
        taken.append(candidate)
    return taken


def batch(world: World, events: Iterable[Event]) -> list[Event]:
    return fitting(events, lambda event: len(event.item.text), world.config.max_batch_chars)


def lease(world: World, event: Event, run: Run, *, call_id: str | None = None) -> StoredItem:
    """Present an event to a run: as an input, or with `call_id` as the result of that call."""
    event.came_from, event.lease = event.state, run.id
    world.fire(event, "claim" if call_id else "lease")
    run.leases[event.id] = event
    if event.row_seq is None:
        item = replace(event.item, call_id=call_id) if call_id else event.item
        event.row_seq = history.append_to(world, event, item).seq
    elif event.claimed_by_call and not call_id:
        history.amend(world, event, call_id=None)
    event.claimed_by_call = call_id
    owner = event.session.owner
    if event.kind == "completion" and owner.yields:
        owner.yields = tuple(y for y in owner.yields if not answers(event, y))
        world.save(owner)
    if (task := event.session.task) and event.id in task.not_taken:
        task.not_taken = tuple(id for id in task.not_taken if id != event.id)
        world.save(task)
    return replace(event.item, attempt=event.attempts + 1)


def claim(world: World, event: Event, run: Run, call: Call) -> None:
    """Lease an event whose result the call is to return."""
    lease(world, event, run, call_id=call.id)
    call.events += (event,)


def answers(ended: Task | Event, waiting: Yield) -> bool:
    """Whether the end of that task, or that completion event, is what the yield is for."""
    if waiting.group_id:
        return ended.group_id == waiting.group_id
    if waiting.task_id:
        return waiting.task_id == (ended.id if isinstance(ended, Task) else ended.item.task_id)
    return waiting.address.principal == ended.address.principal


def consume(world: World, run: Run) -> None:
    for event in list(run.leases.values()):
        world.fire(event, "consume", "presented", token=run.id)
        _end_lease(event, run)
        del event.session.events[event.id]


def release(world: World, run: Run, events: Iterable[Event], reason: str) -> None:
    """Give events back with no attempt charged."""
    for event in list(events):
        world.fire(event, "release", reason, token=run.id)
        _end_lease(event, run)


def fail(world: World, run: Run) -> bool:
    """Charge an attempt to the run's events. Returns whether one of them became a dead letter."""
    any_dead = False
    for event in list(run.leases.values()):
        event.attempts += 1
        event.due_at = world.now + world.config.backoff(event.attempts)
        world.fire(event, "fail", run.reason, token=run.id, last_attempt=event.attempts >= world.config.max_attempts)
        _end_lease(event, run)
        if event.state == DEAD_LETTER:
            del event.session.events[event.id]
            outbox.notify(world, event, "dead_letter", event_id=event.id, task_id=event.item.task_id)
            any_dead = True
    return any_dead


def hold(world: World, event: Event, reason: str) -> None:
    holder = event.session.run if event.state == LEASED else None
    world.fire(event, "hold", reason)
    if holder:
        _end_lease(event, holder)


def discard_all(world: World, session: Session, reason: str) -> None:
    """Empty an inbox that has no leased event."""
    for event in session.events.values():
        world.fire(event, "discard", reason)
    session.events.clear()


def _end_lease(event: Event, run: Run) -> None:
    if run.trigger == "continuation" and run.ended_at is not None:
        event.spawned = run.spawned  # so that the next attempt gets the same tasks back
    event.lease = None
    del run.leases[event.id]
