"""Handing runs to an executor, and reporting how they ended. No executor is trusted to behave."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from errandry.core import runs
from errandry.core.records import Run
from errandry.errors import TooLarge
from errandry.executors.cancellation import CancellationToken
from errandry.executors.context import RunContext
from errandry.executors.protocol import AgentRunExecutor, RemoteExecutor, as_failure, as_result
from errandry.runtime import background, views
from errandry.runtime.background import log
from errandry.runtime.clock import sleep
from errandry.runtime.engine import Engine
from errandry.runtime.limits import require_fit
from errandry_spec.models import Item, RunResult
from errandry_statemachines.states import CANCELLING


@dataclass
class LiveRun:
    record: Run
    inputs: list[Item]
    executor: AgentRunExecutor
    token: CancellationToken = field(default_factory=CancellationToken)
    tools_in_flight: set[asyncio.Task[Any]] = field(default_factory=set)
    helpers: list[asyncio.Task[Any]] = field(default_factory=list)
    handed_over: bool = False
    reported: bool = False

    def tool_ended(self, tool: asyncio.Task[Any]) -> None:
        self.tools_in_flight.discard(tool)
        if not tool.cancelled():
            tool.exception()  # its caller may have been cancelled, and never look

    def interrupt_tools(self) -> None:
        for tool in self.tools_in_flight:
            if not tool.cancelling():  # a second cancellation would cut its clean-up short
                tool.cancel()


class Runner:
    def __init__(
        self, engine: Engine, executor: AgentRunExecutor, context_for: Callable[[LiveRun], RunContext]
    ) -> None:
        self._engine = engine
        self._executor = executor
        self.remote = executor if isinstance(executor, RemoteExecutor) else None
        self._context_for = context_for
        self.live: dict[str, LiveRun] = {}
        self.hosted: dict[str, AgentRunExecutor] = {}  # for the turns that the host runs itself

    def start(self, run: Run, inputs: list[Item]) -> None:
        live = self.live[run.id] = LiveRun(run, inputs, self.hosted.get(run.id, self._executor))
        live.helpers.append(background.start(self._supervise(live)))

    def cancel(self, run_id: str, reason: str) -> None:
        live = self.live.get(run_id)
        if live and not live.reported:
            live.token.cancel(reason)
            live.interrupt_tools()
            if live.handed_over:
                live.helpers.append(background.start(self._ask_to_cancel(live)))

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        if self.remote:
            try:
                self.remote.set_waiting(run_id, waiting)
            except Exception:
                log.exception("the executor failed in set_waiting for %s", run_id)

    def end_leftovers(self, runs: Sequence[Run]) -> None:
        if self.remote and runs:
            try:
                self.remote.end_leftovers([views.run(run) for run in runs])
            except Exception:
                log.exception("the executor failed in end_leftovers")

    def ended(self, run_id: str) -> None:
        """Stop waiting for an executor that never answered."""
        live = self.live.pop(run_id, None)
        if live and not live.reported:
            for helper in live.helpers:
                asyncio.get_running_loop().call_soon(helper.cancel)  # after a fresh `cancel` has been passed on

    def fence(self) -> None:
        for run_id in list(self.live):
            self.cancel(run_id, "engine_down")
            self.ended(run_id)

    async def _ask_to_cancel(self, live: LiveRun) -> None:
        try:
            await live.executor.cancel(live.record.id, live.token.reason or "")
        except Exception:
            log.exception("the executor failed to cancel %s", live.record.id)

    async def _supervise(self, live: LiveRun) -> None:
        run_id = live.record.id
        try:
            result = await self._execute(live)
            require_fit(self._engine.config, text=result.text, data=result.data)
        except BaseException as error:
            if background.must_pass(error):
                raise
            if not live.token.cancelled:
                log.warning("%s failed", run_id, exc_info=True)
            result = as_failure(error, "too_large" if isinstance(error, TooLarge) else "error")
        if live.token.cancelled:
            result = result.model_copy(update={"error": ""})
        if live.tools_in_flight:
            await self._outwait_tools(live)
        live.reported = True
        self._engine.tell(runs.finish, run_id, result)
        for helper in live.helpers[1:]:
            helper.cancel()

    async def _outwait_tools(self, live: LiveRun) -> None:
        """A run has stopped only when its tools have. But a stuck tool doesn't keep a finished answer back."""
        live.interrupt_tools()
        stopped = background.start(asyncio.wait(set(live.tools_in_flight)))
        grace = background.start(sleep(self._engine.clock, self._engine.config.cancel_grace_seconds))
        live.helpers += [stopped, grace]
        await asyncio.wait([stopped, grace], return_when=asyncio.FIRST_COMPLETED)
        if live.token.cancelled:
            await stopped

    async def _execute(self, live: LiveRun) -> RunResult:
        run = live.record
        if run.state == CANCELLING or run.ended_at is not None or live.token.cancelled:
            return RunResult(status="cancelled")
        context = self._context_for(live)
        remote = self.remote is not None and live.executor is self.remote and self.remote.is_remote(context)
        if remote:
            self._engine.tell(runs.await_worker, run.id)
        live.handed_over = True
        handle = await live.executor.start(views.run(run), context)
        if live.token.cancelled:  # the first `cancel` may have come too early to find the run
            live.helpers.append(background.start(self._ask_to_cancel(live)))
        elif remote:
            self._engine.tell(runs.placed, run.id)
        if not isinstance(handle, Awaitable):
            raise TypeError(f"`start` should return an awaitable, such as asyncio.wrap_future gives, not {handle!r}")
        return as_result(await handle)
