"""The tools for tasks that exist: yield, wait, list, stop, signal and sleep."""

from contextlib import suppress
from typing import Any

from errandry.core import mail, tasks, waits, yields
from errandry.core.records import Call, Task
from errandry.errors import ToolError
from errandry.store import queries
from errandry.tools.scope import Scope
from errandry_spec.tools import AgentList, AgentStop, AgentWait, AgentYield, EmitSignal, Sleep

DEFAULT_YIELD_SECONDS = 300
DEFAULT_WAIT_SECONDS = 30


def rows_wanted(limit: int | None) -> int:
    return min(limit or 20, 100)


def result_of(task: Task) -> dict[str, Any]:
    summary = {"summary": task.answer.summary if task.answer else ""} if task.ended_at is not None else {}
    return tasks.report(task) | summary


async def agent_yield(scope: Scope, call: Call, arguments: AgentYield) -> dict[str, Any]:
    timeout = scope.engine.config.timeout(arguments.timeout_seconds, DEFAULT_YIELD_SECONDS)
    await scope.engine.apply(yields.start, call, arguments.task_id, timeout)
    return {"status": "yielded", "end_turn": True}


async def agent_wait(scope: Scope, call: Call, arguments: AgentWait) -> dict[str, Any]:
    config = scope.engine.config
    timeout = config.timeout(arguments.timeout_seconds, DEFAULT_WAIT_SECONDS)
    [task], _ = await scope.wait(waits.for_tasks, call, [arguments.task_id], timeout)
    result = result_of(task)
    if arguments.offset is not None and task.ended_at is not None:
        await scope.engine.durable()
        whole, end = await queries.result_of(scope.engine.db, task) or "", arguments.offset + config.max_batch_chars
        result = {key: value for key, value in result.items() if key not in ("summary", "next_offset")}
        result |= {"text": whole[arguments.offset : end]} | ({"next_offset": end} if end < len(whole) else {})
    if arguments.include_history:
        await scope.engine.durable()  # before the host's hooks hear of it
        with suppress(ToolError):  # the result stands even if the policy keeps the history back
            result["history"] = await scope.safe_history(task.child_session_id, rows_wanted(None))
    return result


async def agent_stop(scope: Scope, call: Call, arguments: AgentStop) -> dict[str, Any]:
    [task], _ = await scope.wait(waits.stop_task, call, arguments.task_id)
    return result_of(task)


async def own_tasks(scope: Scope, arguments: AgentList) -> tuple[list[Task], dict[str, str]]:
    """A page of the session's tasks, and how to get the next."""
    limit = rows_wanted(arguments.limit)
    await scope.engine.durable()
    found = await queries.tasks(scope.engine.db, scope.run.session_id, limit + 1, arguments.before)
    found = [task for task in found if task.generation == scope.run.generation]
    return found[:limit], {"next_before": found[limit - 1].id} if len(found) > limit else {}


async def agent_list(scope: Scope, call: Call, arguments: AgentList) -> dict[str, Any]:
    found, more = await own_tasks(scope, arguments)
    return {"tasks": [tasks.report(task) for task in found], **more}


async def emit_signal(scope: Scope, call: Call, arguments: EmitSignal) -> dict[str, Any]:
    steer = None if arguments.delivery is None else arguments.delivery == "steer"
    event_id, repeated = await scope.engine.apply(mail.signal, call, arguments.message, arguments.dedupe_key, steer)
    return {"event_id": event_id, "status": "duplicate" if repeated else "accepted"}


async def sleep(scope: Scope, call: Call, arguments: Sleep) -> dict[str, Any]:
    began = scope.engine.clock.now()
    _, ending = await scope.wait(waits.sleep, call, scope.engine.config.timeout(arguments.seconds, 0))
    return {"woken_by": ending, "slept_seconds": round(scope.engine.clock.now() - began, 3)}
