"""A node: it runs an agent function on what the engine sends it."""

import asyncio
import platform
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from errandry.errors import RunEnded, TooLarge
from errandry.executors.cancellation import CancellationToken
from errandry.executors.context import RunContext, checked, tool_error
from errandry.executors.protocol import Agent, as_failure, as_result
from errandry.executors.remote.uplink import Uplink
from errandry.runtime.background import Strays, log, must_pass, on_loop
from errandry_spec import wire
from errandry_spec.models import Item, Outcome, RunResult
from errandry_spec.runs import CallTool, Progress, ReadHistory, RunBrief, RunRequest, TakeSteering

_CLEAN_UP_SECONDS = 5
_MAY_TAKE_A_RESULT = ("agent_wait", "agent_stop")


@dataclass
class HeldRun:
    """A run from its `start` until its `finish` is answered."""

    id: str
    token: CancellationToken = field(default_factory=CancellationToken)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[RunResult] = field(init=False)
    result: RunResult | None = None
    ending: dict[str, str] = field(default_factory=dict)  # overrides the agent's result
    unseen: dict[object, tuple[int, RunRequest]] = field(default_factory=dict)  # acts whose answers the agent lacks

    def cancel(self, reason: str, own_verdict: Outcome | None = None) -> None:
        """`own_verdict` is the run's status where the engine didn't ask, and so needs telling why."""
        if not self.token.cancelled:  # a second cancellation would cut the agent's clean-up short
            self.ending = {"status": own_verdict, "reason": reason} if own_verdict else {"status": "cancelled"}
            self.token.cancel(reason)
            self.task.cancel(reason)


class Node:
    """Serve it with `dial` or `serve_stdio`."""

    def __init__(
        self, agent: Agent, *, capacity: int = 8, capabilities: Iterable[str] = (), name: str | None = None
    ) -> None:
        fields = {"capacity": capacity, "capabilities": tuple(capabilities), "name": name or platform.node() or "node"}
        self.uplink = Uplink(checked(wire.HelloParams, version=wire.VERSION, **fields), self)
        self.runs: dict[str, HeldRun] = {}
        self.waiting: set[str] = set()
        self.on_start: Callable[[HeldRun], object] = lambda run: None
        self._agent = agent
        self._agents = Strays()
        self._context = copy_context()  # each run starts from a copy

    async def leave(self, grace_seconds: float) -> None:
        """Take no more runs, give those here the grace period, and report the rest as lost."""
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                if self.uplink.connected.is_set() or self.runs:
                    await self.uplink.leave()
                await self._runs_over()
        for run in self.runs.values():
            run.cancel("node_shutdown", "lost")
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await self._runs_over()

    async def close(self) -> None:
        """Cancel every run without a word to the engine, and give the agents a moment to clean up."""
        self.uplink.give_up()
        await self._agents.end_within(_CLEAN_UP_SECONDS)

    def held(self) -> Iterable[str]:
        return self.runs

    def notified(self, message: wire.Start | wire.Cancel | wire.Waiting) -> None:
        run = self.runs.get(message.params.run_id)
        match message:
            case wire.Start() if run is None:
                self._start(message.params)
            case wire.Cancel() if run:
                run.cancel(message.params.reason)
            case wire.Waiting() if run:
                (self.waiting.add if message.params.waiting else self.waiting.discard)(run.id)
                self.uplink.on_change()

    def link_lost(self) -> None:
        for run in list(self.runs.values()):
            run.cancel("link_lost")
            self._release(run)

    async def _runs_over(self) -> None:
        while self.runs:
            await next(iter(self.runs.values())).over.wait()

    def _start(self, brief: RunBrief) -> None:
        run = self.runs[brief.run_id] = HeldRun(brief.run_id)
        context = RunContext(brief, partial(self._request, asyncio.get_running_loop(), run), run.token)
        run.task = asyncio.create_task(self._run(context), name=run.id, context=self._context.copy())
        run.task.add_done_callback(partial(self._finish, run))
        self._agents.add(run.task)
        self.on_start(run)

    async def _run(self, context: RunContext) -> RunResult:
        try:
            with context.traced():
                return as_result(await self._agent(context))
        except BaseException as error:
            if must_pass(error):
                raise
            if not context.cancellation.cancelled:
                log.warning("%s failed", context.run_id, exc_info=True)
            return as_failure(error, "too_large" if isinstance(error, TooLarge) else "error")

    def _finish(self, run: HeldRun, task: asyncio.Task[RunResult]) -> None:
        if run.over.is_set():
            return
        for key, (_, request) in list(run.unseen.items()):  # the answer may be on its way, and would count as seen
            if isinstance(request, TakeSteering) or (
                isinstance(request, CallTool) and request.name in _MAY_TAKE_A_RESULT
            ):
                self._abandon(run, key)
        raised = asyncio.CancelledError() if task.cancelled() else task.exception()
        result = as_failure(raised) if raised else task.result()
        if run.ending:
            result = result.model_copy(update={"reason": None, "error": "", **run.ending})
        try:
            sent = self.uplink.request("finish", wire.FinishParams(run_id=run.id, result=result))
        except TooLarge as error:
            result = as_failure(error, "too_large")
            sent = self.uplink.request("finish", wire.FinishParams(run_id=run.id, result=result))
        run.result = result
        sent.answer.add_done_callback(lambda _: self._release(run))

    def _release(self, run: HeldRun) -> None:
        self.runs.pop(run.id, None)
        self.waiting.discard(run.id)
        run.over.set()

    async def _request(self, home: asyncio.AbstractEventLoop, run: HeldRun, request: RunRequest) -> Any:
        key = object()
        try:
            answer = await on_loop(home, self._act(run, key, request), partial(self._abandon, run, key))
        except Exception as error:
            run.unseen.pop(key, None)
            if isinstance(request, CallTool) and isinstance(error, RunEnded | TooLarge):
                return tool_error("run_ended" if isinstance(error, RunEnded) else "too_large", str(error))
            if isinstance(request, Progress) and isinstance(error, RunEnded):
                return None
            raise
        run.unseen.pop(key, None)
        return [Item(**row) for row in answer] if isinstance(request, ReadHistory | TakeSteering) else answer

    async def _act(self, run: HeldRun, key: object, request: RunRequest) -> Any:
        if run.over.is_set():
            await asyncio.sleep(0)  # an agent's tight loop mustn't starve the node
            raise RunEnded(f"{run.id} has ended")
        sent = self.uplink.request("act", {"run_id": run.id, "request": request})
        run.unseen[key] = sent.id, request
        return await sent.answer

    def _abandon(self, run: HeldRun, key: object) -> None:
        if (unseen := run.unseen.pop(key, None)) and not run.over.is_set():
            self.uplink.request("abandon", wire.AbandonParams(run_id=run.id, request_id=unseen[0]))
