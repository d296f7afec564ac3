"""The engine's end of a `RunContext`: every request of a run comes through here."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from errandry.core import budgets, calls, steering, waits
from errandry.core.records import Call
from errandry.errors import Closed, RunEnded, StorageError, TooLarge, ToolError, Undeliverable
from errandry.executors.context import RunContext, as_text, tool_error
from errandry.runtime import background, nesting, views
from errandry.runtime.background import log
from errandry.runtime.limits import require_fit
from errandry.runtime.runner import LiveRun
from errandry.store import queries
from errandry.tools import schemas, sessions, spawn, tasks, toolbox
from errandry.tools.scope import Scope, Services
from errandry.tools.tool import Tool
from errandry_spec.models import Item
from errandry_spec.runs import (
    Ask,
    CallTool,
    Progress,
    ReadHistory,
    Record,
    ReportUsage,
    RunBrief,
    RunRequest,
    Say,
    TakeSteering,
)
from errandry_spec.values import explain, mend, plain

_CHECKED_INLINE_BYTES = 4096  # a schema check of more could stall the event loop
_PROMPT_LATE_REQUESTS = 100  # then code that ignores its run's end is slowed, so that it can't hog the loop
_OWN_TOOLS: dict[str, Callable[[Scope, Call, Any], Awaitable[Any]]] = {
    tool.__name__: tool
    for tool in (
        spawn.agent_spawn,
        spawn.agent_spawn_batch,
        tasks.agent_yield,
        tasks.agent_wait,
        tasks.agent_list,
        tasks.agent_stop,
        tasks.emit_signal,
        tasks.sleep,
        sessions.sessions_list,
        sessions.sessions_history,
        sessions.sessions_send,
        sessions.session_status,
    )
}


def context_for(services: Services, live: LiveRun) -> RunContext:
    return RunLink(services, live).context()


def _as_object(arguments: Any) -> Any:
    """SDKs pass the model's arguments on as JSON text."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return plain(json.loads(arguments.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments should be a JSON object: {error}", "invalid_arguments") from None


def _as_error(error: ToolError | RunEnded | TooLarge) -> dict[str, Any]:
    code = error.code if isinstance(error, ToolError) else "too_large" if isinstance(error, TooLarge) else "run_ended"
    return tool_error(mend(str(code)), mend(str(error)))


class RunLink:
    def __init__(self, services: Services, live: LiveRun) -> None:
        engine, run, task = services.engine, live.record, live.record.session.task
        agents = services.catalog.agents
        self._engine = engine
        self._live = live
        self._answered: dict[str, Call] = {}  # those that took something, which an executor may yet disown
        self._late_requests = 0
        self._loop = asyncio.get_running_loop()
        self._host_tools = services.tools()
        self._scope = Scope(services, engine, run, toolbox.offered(engine.world, run, self._host_tools, agents), agents)
        self._brief = RunBrief(
            run_id=run.id,
            kind=run.kind,
            trigger=run.trigger,
            session_id=run.session_id,
            task_id=run.task_id,
            parent_run_id=run.parent_run_id,
            depth=run.depth,
            spec=task.spec.model_copy() if task else None,  # copies, since the task's own are stored again
            agent=task.agent.model_copy() if task and task.agent else None,
            route=run.address.where,
            principal=run.address.who,
            resource_scope=(task and task.agent and task.agent.resource_scope) or run.id,
            inputs=[views.item(item) for item in live.inputs],
            tools=list(self._scope.tools.values()),
        )
        if traceparent := services.trace(self._brief):
            self._brief = self._brief.model_copy(update={"traceparent": traceparent})

    def context(self, within: tuple[str, ...] = ()) -> RunContext:
        """`within` names the calls of host tools whose handlers are given this context."""
        brief = self._brief
        if within:  # what the agent did to its own copies mustn't change a tool's authority
            address = self._live.record.address
            brief = brief.model_copy(update={"route": address.where, "principal": address.who})
        return RunContext(
            brief, partial(self._request, within=within) if within else self._request, self._live.token, self._disown
        )

    def _disown(self, id: str) -> None:
        if call := self._answered.pop(id, None):
            self._undo(call)

    def _undo(self, call: Call) -> None:
        self._engine.tell(waits.abandon, call)

    async def _request(self, request: RunRequest, within: tuple[str, ...] = ()) -> Any:
        call = Call(self._live.record.id, within=within)
        self._live.requests.add(call)
        try:
            answer = await background.on_loop(self._loop, self._serve(call, request), partial(self._undo, call))
        finally:
            self._live.requests.discard(call)
        if call.took_something and within:
            await background.on_loop(self._loop, self._pass_up(call), partial(self._undo, call))
        elif call.took_something:
            self._answered[call.id or answer[0].id] = call
        elif self._answered:
            self._answered.pop(call.id, None)  # models reuse ids
        return answer

    async def _pass_up(self, call: Call) -> None:
        self._engine.tell(steering.pass_up, call)

    async def _serve(self, call: Call, request: RunRequest) -> Any:
        if self._live.token.cancelled or self._live.reported:
            self._late_requests += 1
            if self._late_requests > _PROMPT_LATE_REQUESTS:
                await asyncio.sleep(0.1)
        if isinstance(request, Progress):
            return await self._progress(request)
        return await self._engine.durably(self._answer(call, request))

    async def _answer(self, call: Call, request: RunRequest) -> Any:
        engine, run_id = self._engine, call.run_id
        if isinstance(request, Record | Say | Ask):
            require_fit(engine.config, text=request.text, data=request.data)
        match request:
            case CallTool():
                return await self._call(call, request)
            case ReadHistory():
                return await self._history(request.limit)
            case TakeSteering():
                return [views.item(item) for item in engine.step(steering.take, call)]
            case Ask():
                _, ending = await self._scope.wait(waits.ask, call, request)
                if ending == "undeliverable":
                    raise Undeliverable("the question couldn't be delivered, so nobody can answer it")
                return ending["answer"]
            case Record():
                engine.step(calls.record, run_id, request)
            case Say():
                engine.step(calls.say, run_id, request)
            case ReportUsage():
                engine.step(budgets.report, run_id, request.usage)
        return None

    async def _progress(self, request: Progress) -> None:
        """It isn't stored, so it waits for no commit. A cancelled run's is dropped."""
        require_fit(self._engine.config, data=request.data)
        with suppress(RunEnded):
            self._scope.services.observers.progress(
                calls.acting(self._engine.world, self._live.record.id), request.data
            )
        await asyncio.sleep(0)

    async def _history(self, limit: int | None) -> list[Item]:
        run = calls.live(self._engine.world, self._live.record.id)
        inputs = {item.id for item in self._live.inputs}
        await self._engine.durable()
        rows = await queries.history(self._engine.db, run.session_id, run.generation, limit and limit + len(inputs))
        return [item for item in rows if item.id not in inputs][-(limit or 0) :]

    async def _call(self, call: Call, request: CallTool) -> Any:
        name, arguments = request.name[:200], {} if request.arguments is None else request.arguments
        call.id = request.call_id or ""
        call.needs_permit = name in self._host_tools or name == "agent_stop"
        cancellations = background.cancellations()
        try:
            require_fit(self._engine.config, arguments=arguments)
            self._engine.step(calls.open_call, call, name, as_text(arguments))
            result = await self._perform(call, name, _as_object(arguments))
            self._engine.step(calls.close_call, call, as_text(result))
            return result
        except (ToolError, RunEnded, TooLarge) as error:
            result = _as_error(error)
        except (StorageError, Closed):
            raise
        except BaseException as error:
            if background.must_pass(error, cancellations):
                raise
            log.warning("the tool %s failed in %s", name, call.run_id, exc_info=True)
            result = tool_error("tool_failed", f"The tool failed with {type(error).__name__}.")
        if call.took_something:  # and the error doesn't show it
            self._engine.step(steering.give_back, call)
        self._engine.step(calls.close_call, call, as_text(result))
        return result

    async def _perform(self, call: Call, name: str, arguments: Any) -> Any:
        calls.not_yielded(self._engine.world, call.run_id)
        if name not in self._scope.tools:
            raise ToolError(f"You have no tool {name}. You have: {', '.join(self._scope.tools)}.", "tool_not_allowed")
        if name == "agent_yield" and call.within:
            raise ToolError("Only the agent's loop can yield, since a tool can't end its turn.", "tool_not_allowed")
        if name in self._host_tools:
            return await self._run_host_tool(call, self._host_tools[name], arguments)
        try:
            parsed = toolbox.ARGUMENTS[name].model_validate(arguments)
        except ValidationError as error:
            raise ToolError(explain(error), "invalid_arguments") from None
        toolbox.require_features(self._engine.config, parsed)
        return await _OWN_TOOLS[name](self._scope, call, parsed)

    async def _run_host_tool(self, call: Call, tool: Tool, arguments: Any) -> Any:
        if tool.handler is None:
            raise ToolError(f"{tool.name} is run by the host's own loop, not through this call.", "tool_not_callable")
        check = partial(schemas.accept, tool.schema, arguments)
        accepted = await background.in_thread(check) if len(to_json(arguments)) > _CHECKED_INLINE_BYTES else check()
        await self._scope.wait(waits.for_permit, call)
        await self._engine.durable()
        calls.acting(self._engine.world, call.run_id)
        # Its own task, so that the engine can cancel it whatever the executor does.
        running = asyncio.create_task(
            self._handle(tool, (*call.within, call.id), accepted), name=f"the tool {tool.name}"
        )
        self._live.tools_in_flight[running] = None
        running.add_done_callback(self._live.tool_ended)
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            if not running.cancelling():
                running.cancel()
            raise
        if running.cancelled():
            raise ToolError("The call was cut short. It may or may not have taken effect.", "interrupted")
        returned = running.result()
        try:
            result = plain(returned)
        except ValueError as error:
            log.warning("the result of the tool %s %s", tool.name, error)
            raise ToolError(f"The tool ran, so don't repeat it. But its result {error}.", "tool_failed") from None
        require_fit(self._engine.config, result=result)
        return result

    async def _handle(self, tool: Tool, within: tuple[str, ...], arguments: dict[str, Any]) -> Any:
        nesting.enter(self._live.record.id, within)
        return await tool.run(self.context(within), arguments)
