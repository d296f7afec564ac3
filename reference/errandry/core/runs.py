"""How a started run ends."""

from errandry.core import budgets, calls, cancel, history, inbox, memory, outbox
from errandry.core.records import Run
from errandry.core.values import Row
from errandry.core.world import World
from errandry_spec.models import RunResult
from errandry_statemachines.states import BUSY, CANCELLED, CANCELLING, FAILED, LOST, SUCCEEDED, TIMED_OUT
from errandry_statemachines.tables import ENDING

_REASONS = {SUCCEEDED: "completed", FAILED: "error", TIMED_OUT: "timeout", CANCELLED: "gave_up", LOST: "lost"}
_NOTICES = {FAILED: "turn_failed", TIMED_OUT: "turn_timed_out", CANCELLED: "turn_lost", LOST: "turn_lost"}


def finish(world: World, run_id: str, result: RunResult) -> None:
    """Take an executor's word on a run. Once the run has ended, that word is too late to count."""
    run = calls.started(world, run_id)
    if run is None:
        return
    if result.usage:
        budgets.count(world, run, result.usage)
    run.error = result.error[: world.config.max_summary_chars]
    reason = result.reason or _REASONS[result.status]
    if result.status in (CANCELLED, TIMED_OUT):
        cancel.cancel_run(world, run, reason, result.status)
    if run.state == CANCELLING:
        world.fire(run, "settle", run.reason)
    else:
        world.fire(run, ENDING[result.status], reason)
    _wind_up(world, run, result)
    if result.usage:
        budgets.enforce(world, run)


def abandon(world: World, run: Run) -> None:
    """End a run that hasn't confirmed its cancellation. All its later calls are refused."""
    cause = run.reason
    world.fire(run, "settle", "unconfirmed")
    _wind_up(world, run, RunResult(), cause)
    if task := run.session.task:
        task.reason = "unconfirmed" if task.outcome else task.reason


def look(world: World, run: Run) -> None:
    if not world.has_come(run.session, run.deadline):
        return
    if run.state == CANCELLING:
        abandon(world, run)
    else:
        cancel.cancel_run(world, run, "no_worker" if run.unplaced else "timeout", TIMED_OUT)


def await_worker(world: World, run_id: str) -> None:
    """The run's timeout doesn't count while it waits to be placed on another machine."""
    run = calls.started(world, run_id)
    if run and run.state != CANCELLING:
        run.unplaced = True
        run.deadline = world.now + world.config.placement_timeout_seconds
        world.touch(run.session)


def placed(world: World, run_id: str) -> None:
    run = calls.started(world, run_id)
    if run is None or run.state == CANCELLING:
        return
    run.unplaced = False
    if task := run.session.task:
        assert task.deadline is not None and run.started_at is not None
        task.deadline += world.now - run.started_at
        task.remote = True
        world.save(task)
    run.deadline = None if task else world.now + world.config.turn_timeout_seconds
    world.save(run)


def _wind_up(world: World, run: Run, result: RunResult, cause: str | None = None) -> None:
    """All that follows from a terminal state, in the step that reached it."""
    session, task = run.session, run.session.task
    cancel.let_go(world, run)
    calls.close_open_calls(world, run)
    memory.release_spawned(world, run)
    row = _record_answer(world, run, result)
    spared = run.stopped or (cause or run.reason) == "shutdown"  # neither is the work's own fault
    dead_letter = False
    if run.state == SUCCEEDED:
        inbox.consume(world, run)
    elif spared or (task and task.outcome):
        inbox.release(world, run, run.leases.values(), run.reason or "")
    else:
        dead_letter = inbox.fail(world, run)
    for follower in run.followers:
        follower.outcome = run.state
        world.fire(follower, "follow", run.reason)
    if run.permit:
        run.permit = False
        world.lanes[run.lane].free += 1
    session.run = None
    world.save(session.owner)
    if task is None:
        _tell_chat(world, run, row, result)
        return
    if dead_letter:
        cancel.halt_task(world, task, FAILED, "dead_letter")
    elif run.state != SUCCEEDED and run.trigger != "continuation":
        cancel.halt_task(world, task, run.state, cause or run.reason or "")
    task.error = run.error if task.outcome else ""
    if run.answer and (row if run.state == SUCCEEDED else task.outcome):
        task.answer, task.data = run.answer, result.data
        task.reply = row if task.is_job else None


def _record_answer(world: World, run: Run, result: RunResult) -> Row | None:
    text = result.text if result.text and not result.text.isspace() else ""
    if not text and result.data is None:
        return None
    unfinished = run.state != SUCCEEDED
    marks = {"data": result.data, "partial": unfinished, "undelivered": unfinished and run.task_id is None}
    row = run.last_said if run.yielded or not run.called_since_said else None
    if row and row.item.text == text and result.data is None:
        # A loop that records as it goes has written its answer already. That row's data stays its own.
        row = history.rewrite(world, row, **marks | {"data": row.item.data})
    else:
        row = history.write(world, run, "assistant_message", text, **marks)
    run.answer = history.answer_in(world, row)
    return row


def _tell_chat(world: World, run: Run, row: Row | None, result: RunResult) -> None:
    if run.session.chat.state == BUSY:
        world.fire(run.session.chat, "end")
    if run.state == SUCCEEDED:
        if row:
            outbox.send(world, run, "reply", row, result.data)
    elif (run.trigger == "user" or run.followers) and not run.stopped:
        outbox.notify(world, run, _NOTICES[run.state])
