"""Calls that block in the engine. A run that does nothing else gives its permit up."""

from collections.abc import Iterable, Sequence
from typing import Any

from errandry.core import calls, cancel, history, inbox, outbox, steering
from errandry.core.effects import RunWaits
from errandry.core.records import Call, Chat, Run, Task, Wait
from errandry.core.values import split_task_session
from errandry.core.world import World
from errandry.errors import InvalidState, NotFound, ToolError
from errandry_spec.runs import Ask
from errandry_statemachines.states import ACTIVE, CANCELLED, HELD, PENDING, WAITING


def own_task(world: World, run: Run, task_id: str) -> Task:
    """Another session's task and an unknown one give the same error, so ids can't be probed."""
    task = world.find(Task, task_id)
    if task is None or task.session_id != run.session_id or task.generation != run.generation:
        raise ToolError("task_id: this session has no such task. agent_list shows its tasks.", "not_found")
    return task


def own_subagent(world: World, run: Run, task_id: str) -> Task:
    task = own_task(world, run, task_id)
    if task.is_job and task.ended_at is None:
        raise ToolError("task_id: that is a job, which answers the user itself.", "invalid_arguments")
    return task


def _open(world: World, run: Run, call: Call, wait: Wait) -> None:
    run.waits[call] = wait
    world.touch(run.session)


def for_tasks(world: World, call: Call, task_ids: Sequence[str], timeout: float | None) -> list[Task]:
    """A result that the call returns is leased to the run, so that no continuation repeats it."""
    run = calls.not_yielded(world, call.run_id)
    world.require(*(("tasks", id) for id in task_ids))
    tasks = [own_subagent(world, run, id) for id in task_ids]
    if run in _in_the_way(world, _sessions_of(tasks)):
        raise ToolError("That task is waiting for this turn to end. End it; the result will wake you.", "waits_for_you")
    return _await(world, run, call, tasks, timeout)


def stop_task(world: World, call: Call, task_id: str) -> list[Task]:
    run = calls.not_yielded(world, call.run_id)
    task = own_task(world, run, task_id)
    if task.ended_at is None:
        cancel.halt_task(world, task, CANCELLED, "cancelled_by_agent")
    return _await(world, run, call, [task], None)


def _await(world: World, run: Run, call: Call, tasks: list[Task], timeout: float | None) -> list[Task]:
    ended = {task.id for task in tasks if task.ended_at is not None}
    for event in run.session.events.values() if ended else ():
        is_its_result = event.kind == "completion" and event.item.task_id in ended
        if is_its_result and event.state in (PENDING, HELD) and event.address.principal == run.address.principal:
            inbox.claim(world, event, run, call)
    _open(world, run, call, Wait(deadline=timeout and world.now + timeout, tasks=tuple(tasks)))
    return tasks


def for_permit(world: World, call: Call) -> None:
    """A host tool is work, so it can't start while the run is waiting."""
    _open(world, calls.not_yielded(world, call.run_id), call, Wait(over=True, result="permit"))


def sleep(world: World, call: Call, seconds: float) -> None:
    _open(world, calls.not_yielded(world, call.run_id), call, Wait(deadline=world.now + seconds, steering=True))


def ask(world: World, call: Call, question: Ask) -> None:
    run = calls.acting(world, call.run_id)
    row = history.write(world, run, "system_event", question.text, data=question.data, detail={"ask": "question"})
    wait = Wait(question=outbox.send(world, run, "question", row, question.data))
    assert wait.question is not None
    world.questions[wait.question.id] = run, wait
    _open(world, run, call, wait)


def answer(world: World, question_id: str, value: Any, text: str) -> None:
    if question_id not in world.questions:
        raise NotFound(f"no open question has the id {question_id}")
    run, wait = world.questions.pop(question_id)
    history.append_to(world, run, history.new_item(world, "system_event", text, "host", detail={"ask": "answer"}))
    wait.over, wait.result = True, {"answer": value}
    world.touch(run.session)


def for_turn(world: World, call: Call, session_id: str) -> None:
    """The run's own code waits for a turn in that session, as it does inside `bot.turn` and `bot.wait`."""
    run = calls.acting(world, call.run_id)
    if run in _in_the_way(world, [session_id]):
        raise InvalidState(f"{session_id} isn't free until {run.id} has ended, so that run would wait for itself")
    _open(world, run, call, Wait(behind=session_id))


def _sessions_of(tasks: Iterable[Task]) -> list[str]:
    """Those that must come to rest before the tasks can end."""
    live = [task for task in tasks if task.ended_at is None]
    return [each.child_session_id for task in live for each in (task, *cancel.descendants(task.own))]


def _in_the_way(world: World, session_ids: list[str]) -> set[Run]:
    """The runs that have those sessions, and every run that they wait for in turn."""
    found: set[Run] = set()
    while session_ids:
        run = _run_of(world, session_ids.pop())
        if run and run not in found:
            found.add(run)
            for wait in (wait for wait in run.waits.values() if not wait.over):
                session_ids += [wait.behind] if wait.behind else _sessions_of(wait.tasks)
    return found


def _run_of(world: World, session_id: str) -> Run | None:
    if parts := split_task_session(session_id):
        task = world.in_memory(Task, parts[1])
        return task.own.run if task and task.ended_at is None else None
    chat = world.in_memory(Chat, session_id)
    return chat.session.run if chat else None


def turn_is_over(world: World, call: Call) -> None:
    if (run := calls.started(world, call.run_id)) and (wait := run.waits.get(call)):
        wait.over, wait.result = True, "ended"
        world.touch(run.session)


def abandon(world: World, call: Call) -> None:
    """The caller cancelled a call: it keeps nothing, and its foreground children go on in the background."""
    run = calls.started(world, call.run_id)
    if run is None:
        return
    if call in run.waits:
        cancel.close_wait(world, run, call, None)
    steering.give_back(world, call)
    for task in cancel.foreground_children(run) if run.state in (ACTIVE, WAITING) else ():
        if task.foreground_call == call.id:
            task.foreground_call = None
            world.save(task)
    calls.close_call(world, call, calls.INTERRUPTED)


def _result(world: World, run: Run, wait: Wait) -> str | None:
    if wait.tasks and all(task.ended_at is not None for task in wait.tasks):
        return "ended"
    if wait.steering and steering.is_available(world, run):
        run.woken_to_wrap_up = bool(run.session.task and run.session.task.wrap_up)
        return "input"
    return "timeout" if world.has_come(run.session, wait.deadline) else None


def look(world: World, run: Run) -> None:
    for wait in run.waits.values():
        if not wait.over and (result := _result(world, run, wait)):
            wait.over, wait.result = True, result
    # The last wait returns only with a permit; any other returns to a run that goes on waiting.
    if run.state == ACTIVE or run.only_waits:
        for call, wait in list(run.waits.items()):
            if wait.over:
                cancel.close_wait(world, run, call, wait.result)
    if run.state == ACTIVE and run.only_waits:
        world.fire(run, "wait")
        run.permit = False
        world.lanes[run.lane].free += 1
        world.emit(RunWaits(run.id, True))
