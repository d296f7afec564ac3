"""The cancellation tree: session, run, child. All targets are signalled in one step."""

from collections.abc import Iterator

from errandry.core import outbox
from errandry.core.effects import CancelRun, Settled
from errandry.core.records import Call, Run, Session, Task
from errandry.core.world import World
from errandry_statemachines.states import CANCELLED, CANCELLING, QUEUED, SUCCEEDED


def descendants(session: Session) -> Iterator[Task]:
    """Every live task below the session, parents first."""
    for task in session.children.values():
        yield task
        yield from descendants(task.own)


def foreground_children(run: Run) -> list[Task]:
    return [task for task in run.session.children.values() if task.foreground_call and task.parent_run_id == run.id]


def cancel_run(world: World, run: Run, reason: str, outcome: str = CANCELLED) -> None:
    """A queued run ends now. A started one has the grace period to confirm."""
    if run.state == QUEUED:
        del run.session.queue[run.id]
        world.fire(run, "cancel", reason)
    elif run.state != CANCELLING:
        run.outcome = outcome
        run.deadline = world.now + world.config.cancel_grace_seconds
        world.fire(run, "cancel", reason)
        world.emit(CancelRun(run.id, reason))
        let_go(world, run)


def let_go(world: World, run: Run) -> None:
    """End what can't outlive the run: its waits, its foreground children, and its yield unless it succeeded."""
    owner = run.session.owner
    if run.state != SUCCEEDED and any(y.run_id == run.id for y in owner.yields):
        owner.yields = tuple(y for y in owner.yields if y.run_id != run.id)
        world.save(owner)
    for call in list(run.waits):
        close_wait(world, run, call, None)
    for task in foreground_children(run):
        task.stopped = True
        halt_task(world, task, CANCELLED, "parent_ended")


def close_wait(world: World, run: Run, call: Call, result: object) -> None:
    wait = run.waits.pop(call)
    if wait.question and world.questions.pop(wait.question.id, None):
        outbox.withdraw(world, wait.question)
    call.ending = result
    world.emit(Settled(call, result))
    world.touch(run.session)


def halt_task(world: World, task: Task, outcome: str, reason: str) -> None:
    """Decide the task's outcome, unless that is decided. It ends once its run and its children have."""
    world.save(task)
    world.touch(task.own)
    if task.outcome is not None:
        return
    task.outcome, task.reason = outcome, reason
    session = task.own
    for child in session.children.values():
        halt_task(world, child, CANCELLED, reason if reason in ("stopped", "reset") else "parent_ended")
    for run in (*session.queue.values(), *filter(None, [session.run])):
        cancel_run(world, run, reason, outcome)
