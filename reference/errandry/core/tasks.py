"""A task's life after it is accepted: its deadline, its end and its one completion event."""

from typing import Any

from errandry.core import cancel, history, inbox, outbox
from errandry.core.records import Task
from errandry.core.world import World
from errandry_statemachines.states import (
    CONSUMED,
    DISCARDED,
    HELD,
    PENDING,
    SUCCEEDED,
    TIMED_OUT,
    WORKING,
    status_of,
)
from errandry_statemachines.tables import ENDING

MAX_SIBLINGS_LISTED = 20


def look(world: World, task: Task) -> None:
    session = task.own
    if session.run is None:
        if task.outcome:
            inbox.discard_all(world, session, "requester_ended")
        if not task.outstanding:
            _end(world, task)
            return
        if task.state == WORKING:
            world.fire(task, "yield")
    if task.outcome or task.deadline is None or (session.run and session.run.unplaced):
        return
    warn_at = task.deadline - task.timeout * (1 - world.config.wrap_up_fraction)
    if world.has_come(session, task.deadline):
        cancel.halt_task(world, task, TIMED_OUT, "timeout")
    elif task.wrap_up is None and world.has_come(session, warn_at):
        task.wrap_up = "time"
        world.save(task)


def report(task: Task) -> dict[str, Any]:
    """What a model is told of a task, beside its summary. An error's text may hold secrets, and stays out."""
    facts: dict[str, Any] = {
        "task_id": task.id,
        "child_session_id": task.child_session_id,
        "title": task.title,
        "status": status_of(task.state),
    }
    if task.not_taken:
        facts["messages_not_taken"] = list(task.not_taken)
    if task.ended_at is None:
        return facts
    facts["reason"] = task.reason
    if task.partial:
        facts["partial"] = True
    if task.answer and task.answer.chars > len(task.answer.summary):
        facts |= {"result_chars": task.answer.chars, "next_offset": len(task.answer.summary)}
    facts["stats"] = {
        "duration_seconds": round(task.duration or 0, 3),
        "token_usage": {"input_tokens": task.usage.input_tokens, "output_tokens": task.usage.output_tokens},
    }
    return facts


def _end(world: World, task: Task) -> None:
    world.fire(task, ENDING[task.outcome or SUCCEEDED], task.reason or "completed")
    del task.session.children[task.id]
    task.yields = ()
    _post_completion(world, task)
    if task.is_job and not task.stopped:
        if task.state == SUCCEEDED and task.reply:
            outbox.send(world, task, "reply", task.reply, task.data)
        elif task.state != SUCCEEDED and task.reason not in ("dead_letter", "cancelled_by_host"):
            outbox.notify(world, task, "job_failed", task_id=task.id, status=task.state)
    task.reply = None
    del task.own  # which refers back to it, and would leave both to the garbage collector


def _post_completion(world: World, task: Task) -> None:
    session, run = task.session, task.session.run
    waits = run.waits.items() if run and run.address.principal == task.address.principal else ()
    waiter = next((call for call, wait in waits if task in wait.tasks), None)
    state, reason = _birth(world, task, awaited=waiter is not None)
    detail = report(task)
    siblings = [t.id for t in session.children.values() if t.group_id == task.group_id] if task.group_id else []
    if siblings:
        detail["siblings_running"] = siblings[:MAX_SIBLINGS_LISTED]
    unanswered = "" if task.state == SUCCEEDED else f"The task ended with no result: {task.state}."
    item = history.new_item(
        world,
        "subagent_completed",
        task.answer.summary if task.answer else unanswered[: world.config.max_summary_chars],
        f"task:{task.id}",
        id=world.next_id("event"),
        task_id=task.id,
        status=task.state,
        partial=task.partial,
        principal=task.address.who,
        data=task.data,
        detail=detail,
    )
    event = inbox.post(
        world,
        session,
        task.origin,
        task.address,
        "completion",
        item,
        state=state,
        reason=reason,
        generation=task.generation,
        steer=task.steer,
        group_id=task.group_id,
        due_at=task.group_deadline if siblings and task.group_deadline else 0,
    )
    if run and waiter and event.ended_at is None:
        inbox.claim(world, event, run, waiter)
    elif reason == "notify":
        outbox.notify(world, task, "task_ended", task_id=task.id, status=task.state)
    if task.group_deadline and not siblings:
        for other in session.events.values():
            if other.group_id == task.group_id and not other.attempts:
                other.due_at = 0
                world.save(other)


def _birth(world: World, task: Task, *, awaited: bool) -> tuple[str, str | None]:
    """The state that the task's completion event is born in, and why."""
    session = task.session
    if task.generation != session.owner.generation:
        return DISCARDED, "reset"
    if task.is_job:
        return CONSUMED, "job"
    asked_for = awaited or any(inbox.answers(task, y) for y in session.owner.yields)
    if task.spec.notify_policy == "silent" and not asked_for:
        return CONSUMED, "silent"
    if session.task:
        return PENDING, None
    named = any(waiting.task_id == task.id for waiting in session.owner.yields)  # by a turn after the stop
    if (task.stopped and not named) or inbox.is_stopped(session):
        return HELD, "stopped"
    if asked_for or world.config.on_completion == "continue":
        return PENDING, None
    return HELD, world.config.on_completion
