"""Handing runs to an executor, and reporting how they ended. No executor is trusted to behave."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from errandry.core import runs, steering
from errandry.core.records import Call, Run
from errandry.core.values import StoredItem
from errandry.errors import TooLarge
from errandry.executors.cancellation import CancellationToken
from errandry.executors.context import RunContext
from errandry.executors.local import take_turn
from errandry.executors.protocol import Agent, AgentRunExecutor, RemoteExecutor, as_failure, as_result
from errandry.runtime import background, nesting, views
from errandry.runtime.background import log, log_failure
from errandry.runtime.clock import sleep
from errandry.runtime.engine import Engine
from errandry.runtime.limits import require_fit
from errandry_spec.models import RunResult
from errandry_statemachines.states import CANCELLING


@dataclass(slots=True)
class LiveRun:
    record: Run
    inputs: list[StoredItem]
    executor: AgentRunExecutor | None  # with none, the agent runs in `task` itself
    token: CancellationToken
    tools_in_flight: dict[asyncio.Task[Any], None]
    requests: set[Call]  # whose answers haven't reached the agent
    task: asyncio.Task[None] | None = None
    handle: object = None
    helpers: tuple[asyncio.Task[Any], ...] = ()
    handed_over: bool = False
    reported: bool = False

    def help(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start work that ends with the run."""
        self.helpers += (background.start(work),)
        return self.helpers[-1]

    def tool_ended(self, tool: asyncio.Task[Any]) -> None:
        del self.tools_in_flight[tool]
        if not tool.cancelled():
            tool.exception()  # its caller may have been cancelled, and never look

    def interrupt_tools(self) -> None:
        for tool in self.tools_in_flight:
            if not tool.cancelling():  # a second cancellation would cut its clean-up short
                tool.cancel()


class Runner:
    def __init__(
        self,
        engine: Engine,
        agent: Agent | None,
        executor: AgentRunExecutor | None,
        context_for: Callable[[LiveRun], RunContext],
    ) -> None:
        self._engine = engine
        self._agent = agent
        self._executor = executor
        self.remote = executor if isinstance(executor, RemoteExecutor) else None
        self._context_for = context_for
        self.live: dict[str, LiveRun] = {}
        self.hosted: dict[str, AgentRunExecutor] = {}  # for the turns that the host runs itself
        self.context = copy_context()  # each run starts from a copy
        self.host_ends = False  # and has cancelled every task itself

    def start(self, run: Run, inputs: list[StoredItem]) -> None:
        executor = self.hosted.get(run.id, self._executor)
        live = self.live[run.id] = LiveRun(run, inputs, executor, CancellationToken(), {}, set())
        loop = asyncio.get_running_loop()
        live.task = loop.create_task(self._supervise(live), name=run.id, context=self.context.copy())

    def cancel(self, run_id: str, reason: str) -> None:
        """Only once: a second cancellation would cut the agent's clean-up short."""
        live = self.live.get(run_id)
        if live is None or live.reported or live.token.cancelled:
            return
        live.token.cancel(reason)
        live.interrupt_tools()
        if live.task and live.task.done():  # the host cancelled it before its first step, or exited from it
            self._report(live, RunResult(status="cancelled"))
        elif live.handed_over and not (self.host_ends and live.task and live.task.cancelling()):
            if live.executor is not None:
                live.help(self._ask_to_cancel(live, live.executor))
            elif live.task:
                live.task.cancel(reason)

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        if self.remote:
            try:
                self.remote.set_waiting(run_id, waiting)
            except BaseException as error:
                log_failure(error, "the executor failed in set_waiting for %s", run_id)

    def end_leftovers(self, runs: Sequence[Run]) -> None:
        if self.remote and runs:
            try:
                self.remote.end_leftovers([views.run(run) for run in runs])
            except BaseException as error:
                log_failure(error, "the executor failed in end_leftovers")

    def ended(self, run_id: str) -> None:
        """Stop waiting for an executor that never answered, and for tools that never stopped."""
        live = self.live.pop(run_id, None)
        if live is None or (live.reported and not (live.tools_in_flight or live.helpers)):
            return
        for task in (live.task, live.handle, *live.helpers, *live.tools_in_flight):
            if isinstance(task, asyncio.Task) and not task.done():
                self._engine.strays.add(task)
        for task in () if live.reported else filter(None, (live.task, *live.helpers)):
            asyncio.get_running_loop().call_soon(task.cancel)  # after a fresh `cancel` has been passed on

    def fence(self) -> None:
        for run_id in list(self.live):
            self.cancel(run_id, "engine_down")
            self.ended(run_id)

    async def _ask_to_cancel(self, live: LiveRun, executor: AgentRunExecutor) -> None:
        try:
            await executor.cancel(live.record.id, live.token.reason or "")
        except BaseException as error:
            log_failure(error, "the executor failed to cancel %s", live.record.id)

    async def _supervise(self, live: LiveRun) -> None:
        run = live.record
        nesting.enter(run.id)
        try:
            if run.state == CANCELLING or run.ended_at is not None or live.token.cancelled:
                result = RunResult(status="cancelled")
            else:
                result = as_result(await self._execute(live, self._context_for(live)))
            require_fit(self._engine.config, text=result.text, data=result.data)
        except BaseException as error:
            if not background.must_pass(error):
                if not live.token.cancelled:
                    log.warning("%s failed", run.id, exc_info=True)
            elif not isinstance(error, asyncio.CancelledError):
                raise
            result = as_failure(error, "too_large" if isinstance(error, TooLarge) else "error")
        live.task = None  # nothing is left in it to cancel
        if live.token.cancelled or run.state == CANCELLING:
            result = result.model_copy(update={"error": ""})
        for call in [call for call in live.requests.copy() if call.took_something]:
            self._engine.tell(steering.give_back, call)
        if live.tools_in_flight and self.live.get(run.id) is live:
            live.help(self._outwait_tools(live, result))
        else:
            self._report(live, result)

    def _execute(self, live: LiveRun, context: RunContext) -> Awaitable[object]:
        if live.executor is not None:
            return self._hand_over(live, live.executor, context)
        assert self._agent is not None
        live.handed_over = True
        return take_turn(self._agent, context)

    async def _hand_over(self, live: LiveRun, executor: AgentRunExecutor, context: RunContext) -> object:
        run = live.record
        remote = self.remote is not None and executor is self.remote and self.remote.is_remote(context)
        if remote:
            self._engine.tell(runs.await_worker, run.id)
        live.handed_over = True
        handle = live.handle = await executor.start(views.run(run), context)
        nesting.also(handle)
        if live.token.cancelled:  # the first `cancel` may have come too early to find the run
            live.help(self._ask_to_cancel(live, executor))
        elif remote:
            self._engine.tell(runs.placed, run.id)
        if not isinstance(handle, Awaitable):
            raise TypeError(f"`start` should return an awaitable, such as asyncio.wrap_future gives, not {handle!r}")
        return await handle

    async def _outwait_tools(self, live: LiveRun, result: RunResult) -> None:
        """A run has stopped only when its tools have. But a stuck tool doesn't keep a finished answer back."""
        if tools := set(live.tools_in_flight):
            live.interrupt_tools()
            stopped = live.help(asyncio.wait(tools))
            grace = live.help(sleep(self._engine.clock, self._engine.config.cancel_grace_seconds))
            await asyncio.wait([stopped, grace], return_when=asyncio.FIRST_COMPLETED)
            if live.token.cancelled:
                await stopped
        self._report(live, result)

    def _report(self, live: LiveRun, result: RunResult) -> None:
        live.reported = True
        self._engine.tell(runs.finish, live.record.id, result)
        for helper in live.helpers:
            helper.cancel()
