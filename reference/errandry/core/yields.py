"""`agent_yield`: ending a turn with a promise to be woken."""

from contextlib import suppress

from errandry.core import calls, history, inbox, origins, waits
from errandry.core.records import Call, Session, Task
from errandry.core.values import Yield
from errandry.core.world import World
from errandry.errors import ToolError
from errandry_statemachines.states import DISCARDED, HELD, PENDING


def _awaited(session: Session, waiting: Yield) -> list[Task]:
    return [t for t in session.children.values() if not t.is_job and inbox.answers(t, waiting)]


def start(world: World, call: Call, task_id: str | None, timeout: float) -> None:
    run = calls.not_yielded(world, call.run_id)
    named = waits.own_subagent(world, run, task_id) if task_id else None
    group_id = named.group_id if named and named.group_deadline and named.group_deadline > world.now else None
    session, waiting = run.session, Yield(task_id, world.now + timeout, run.id, run.address, run.origin_id, group_id)
    unread = [
        event
        for event in session.events.values()
        if event.kind == "completion"
        and inbox.answers(event, waiting)
        # Only naming it brings back what a stop has held.
        and (event.state == PENDING or (event.state == HELD and (named or event.reason in ("notify", "record"))))
    ]
    if not unread and not _awaited(session, waiting):
        why = f"That task has ended ({named.state}); agent_wait returns its result" if named else "No task is running"
        raise ToolError(f"{why}. There is nothing to wait for, so your turn goes on.", "nothing_to_wait_for")
    for event in unread:
        if event.state == HELD:
            world.fire(event, "wake", "yield")
    run.yielded = True
    world.store(run)
    others = (y for y in session.owner.yields if (y.task_id, y.address) != (task_id, run.address))
    session.owner.yields = (*others, waiting)
    world.save(session.owner)
    if session.task is None:
        known = session.chat.yield_origins | {run.origin_id: run.origin}
        session.chat.yield_origins = {y.origin_id: known[y.origin_id] for y in session.chat.yields}


def look(world: World, session: Session) -> None:
    owner = session.owner
    for waiting in owner.yields:
        running = _awaited(session, waiting)
        if running and not world.has_come(session, waiting.deadline):
            continue
        owner.yields = tuple(y for y in owner.yields if y is not waiting)
        world.save(owner)
        answered = any(
            inbox.is_ready(world, event) and inbox.answers(event, waiting)
            for event in session.events.values()
            if event.kind == "completion"
        )
        if running and not answered and not (session.task and session.task.outcome):
            _post_status(world, session, waiting, running)


def _post_status(world: World, session: Session, waiting: Yield, running: list[Task]) -> None:
    origin = session.task.origin if session.task else session.chat.yield_origins[waiting.origin_id]
    state, reason = PENDING, "yield_timeout"
    if origins.limit_on_wakes(world, origin):
        state, reason = DISCARDED if session.task else HELD, "origin_limit"
    text = f"The wait timed out. Still at work, and not cancelled: {', '.join(task.id for task in running)}."
    item = history.new_item(
        world,
        "system_event",
        text[: world.config.max_summary_chars],
        "engine",
        id=world.next_id("event"),
        task_id=running[0].id,
        status="running" if any(task.started_at is not None for task in running) else "queued",
        principal=waiting.address.who,
        detail={"yield": "timeout"},
    )
    event = inbox.post(world, session, origin, waiting.address, "status", item, state=state, reason=reason)
    with suppress(ToolError):  # which tells the user
        origins.charge_wake(world, event)
