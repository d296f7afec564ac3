"""One run in the hands of the executor under test."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from errandry import AgentRun, CancellationToken, RunContext, RunEnded, RunResult
from errandry.executors.protocol import as_failure, as_result
from errandry.runtime import background
from errandry_conformance.expectations import shown
from errandry_conformance.stage import Stage
from errandry_conformance.timeline import Timeline
from errandry_spec.runs import CallTool, Record, RunRequest, TakeSteering


@dataclass(eq=False)
class ToolCall:
    """A call that the executor forwarded."""

    name: str
    arguments: Any
    result: asyncio.Future[Any]


class Handover:
    """The executor gets the run under an alias, since it serves many orchestrators, and with its inputs marked."""

    def __init__(self, stage: Stage, timeline: Timeline, name: str, run: AgentRun, ctx: RunContext) -> None:
        self.name, self.ctx = name, ctx
        self.script = stage.model.new_script(name, timeline)
        self.alias = f"{run.run_id}_{self.script.serial}"
        self.requests: list[RunRequest] = []
        self.tool_calls: list[ToolCall] = []
        self.accepted = asyncio.Event()
        self.reported: RunResult | None = None
        """The executor's word on how the run ended."""
        self.outcome: asyncio.Future[RunResult] = asyncio.get_running_loop().create_future()
        """What the orchestrator is told."""
        self.substitute: RunResult | None = None
        """Told to the orchestrator in place of the executor's word."""
        self.on_cancel: Literal["obeys", "does nothing", "hangs", "raises"] = "obeys"
        """How the executor seems to the orchestrator."""
        self.steerable = False
        """Whether the executor's loop gets steering. If not, the case can take it, whatever that loop does."""
        self.token = CancellationToken()
        self._executor, self._timeline, self._loop = stage.executor, timeline, asyncio.get_running_loop()
        self._abandoned = False
        ctx.cancellation.on_cancel(lambda reason: self.token.cancel(reason) if self.on_cancel == "obeys" else None)
        self.payload = self._marked(ctx)
        self.carrying = background.start(self._carry(run.model_copy(update={"run_id": self.alias})))

    def marker(self, index: int) -> str:
        """What the text of that input ends with."""
        return f"({self.script.marker}.{index})"

    async def cancel(self, reason: str) -> None:
        self._timeline.note("orchestrator", f"{self.name}: cancel, {reason}")
        if self.on_cancel == "obeys":
            await self._executor.cancel(self.alias, reason)
        elif self.on_cancel == "hangs":
            await asyncio.Event().wait()
        elif self.on_cancel == "raises":
            raise RuntimeError("the case makes cancel raise")

    def abandon(self) -> None:
        """End the run by every means, and don't make the orchestrator wait for that."""
        if self.reported is None and not self._abandoned:
            self.token.cancel("shutdown")
            background.start(self._cancel_quietly())
        self._abandoned = True
        self.script.close()
        self._tell_orchestrator(RunResult(status="cancelled"))

    async def _cancel_quietly(self) -> None:
        with suppress(Exception):
            await self._executor.cancel(self.alias, "shutdown")

    def _marked(self, ctx: RunContext) -> RunContext:
        inputs = [i.model_copy(update={"text": f"{i.text} {self.marker(n)}"}) for n, i in enumerate(ctx.inputs)]
        spec = ctx.spec
        if spec and inputs[0].type == "task":
            spec = spec.model_copy(update={"task": inputs[0].text})
        brief = ctx.brief.model_copy(update={"run_id": self.alias, "inputs": inputs, "spec": spec})
        return RunContext(brief, self._request, self.token, ctx.disown)

    async def _carry(self, run: AgentRun) -> None:
        inputs = ", ".join(f"{item.type} {shown(item.text)}" for item in self.ctx.inputs)
        self._timeline.note("orchestrator", f"{self.name}: start {run.run_id} with {inputs}")
        try:
            handle = await self._executor.start(run, self.payload)
            self.accepted.set()
            self._timeline.note("executor", f"{self.name}: start returns")
            self.reported = as_result(await handle)
        except (Exception, asyncio.CancelledError) as error:
            self.reported = as_failure(error)
        self._timeline.note("executor", f"{self.name}: {self.standing}")
        self._tell_orchestrator(self.substitute or self.reported)

    def _tell_orchestrator(self, result: RunResult) -> None:
        self.accepted.set()
        if not self.outcome.done():
            self.outcome.set_result(result)

    @property
    def standing(self) -> str:
        """Where the run stands, for a failure's message."""
        if ended := self.reported:
            return (
                f"the run ended as {ended.status} with {repr(ended.error[:600]) if ended.error else shown(ended.text)}"
            )
        if not self.accepted.is_set():
            return "start hasn't returned"
        return "its model call is still open" if self.is_thinking else "the run hasn't ended"

    @property
    def is_thinking(self) -> bool:
        return any(call.in_flight for call in self.script.calls)

    async def _request(self, request: RunRequest) -> Any:
        if asyncio.get_running_loop() is not self._loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._request(request), self._loop))
        if self._abandoned:
            raise RunEnded("the case is over")
        self.requests.append(request)
        if isinstance(request, CallTool):
            return await self._call(request)
        self._timeline.note("executor", f"{self.name}: {request.method}")
        if isinstance(request, TakeSteering) and not self.steerable:
            return []
        return None if isinstance(request, Record) and self.substitute else await self.ctx.link(request)

    async def _call(self, request: CallTool) -> Any:
        arguments: Any = request.arguments or {}
        with suppress(ValueError, TypeError):
            arguments = json.loads(arguments)
        call = ToolCall(request.name, arguments, self._loop.create_future())
        self.tool_calls.append(call)
        self._timeline.note("executor", f"{self.name}: call {request.name} {shown(arguments)}")
        result = await self.ctx.link(request)
        call.result.set_result(result)
        self._timeline.note("orchestrator", f"{self.name}: {request.name} returns {shown(result)}")
        return result
