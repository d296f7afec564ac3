"""Which turn a session takes next, and what it is given."""

from errandry.core import history, inbox
from errandry.core.effects import RunWaits, StartRun
from errandry.core.records import Event, Run, Session
from errandry.core.values import Row
from errandry.core.world import World
from errandry_statemachines.states import HELD, PENDING, QUEUED, STOPPING, WAITING

MAX_TURNS_PASSED_OVER = 4


def wants_permit(world: World, session: Session) -> bool:
    if run := session.run:
        return run.state == WAITING and not run.only_waits
    if not world.admitting or session.chat.state == STOPPING or (session.task and session.task.outcome):
        return False
    if session.queue or not session.events:
        return bool(session.queue)
    return any(event.state == PENDING and world.has_come(session, event.due_at) for event in session.events.values())


def use_permit(world: World, session: Session) -> None:
    if run := session.run:
        run.permit = True
        world.fire(run, "resume")
        world.emit(RunWaits(run.id, False))
        return
    ready = [event for event in session.events.values() if inbox.is_ready(world, event)]
    overdue = next((event for event in ready if event.passed_over >= MAX_TURNS_PASSED_OVER), None)
    if session.queue and overdue is None:
        _take_queued(world, session, ready)
    else:
        _continue(world, session, overdue or ready[0], ready)


def _take_queued(world: World, session: Session, ready: list[Event]) -> None:
    run = session.queue.pop(next(iter(session.queue)))
    address = inbox.address_of(run)
    events = (
        event
        for event in session.events.values()
        if (event.state == HELD or (inbox.is_ready(world, event) and not event.attempts))
        and inbox.address_of(event) == address
    )
    _start(world, run, inbox.batch(world, events))
    for event in ready:
        if event.state == PENDING:
            event.passed_over += 1
            world.save(event)


def _continue(world: World, session: Session, lead: Event, ready: list[Event]) -> None:
    """An event that has failed goes alone, so that it can't sink others."""
    company = [
        event
        for event in ([] if lead.attempts else ready)
        if event is not lead and event.origin is lead.origin and event.address == lead.address and not event.attempts
    ]
    task = session.task
    run = world.create(
        Run,
        session,
        lead.origin,
        inbox.address_of(lead),
        kind=session.kind,
        trigger="continuation",
        depth=task.depth if task else 0,
        parent_run_id=task.parent_run_id if task else None,
        task_id=task.id if task else None,
        spawned=lead.spawned,
    )
    _start(world, run, inbox.batch(world, [lead, *company]))


def _start(world: World, run: Run, events: list[Event]) -> None:
    session, task = run.session, run.session.task
    session.run = run
    run.permit, run.started_at = True, world.now
    world.fire(run, "start")
    if task is None:
        run.deadline = world.now + world.config.turn_timeout_seconds
        world.fire(session.chat, "begin")
    elif task.state == QUEUED:
        task.started_at, task.deadline = world.now, world.now + task.timeout
        world.fire(task, "start")
    else:
        world.fire(task, "resume")
    # Each comes in the order that it happened: a task before its mail, and events before the user's new words.
    inputs = [row.item for row in take_input(world, run)] if task else []
    inputs += [inbox.lease(world, event, run) for event in events]
    world.emit(StartRun(run, inputs + [row.item for row in take_input(world, run)]))


def take_input(world: World, run: Run) -> list[Row]:
    """Move what a queued run was given into the history."""
    item, run.input = run.input, None
    return [history.append_to(world, run, item)] if item else []
