"""What stands between a case's orchestrator and the executor under test, and sees all that passes."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from errandry import AgentRun, AgentRunExecutor, AgentRunHandle, RunContext
from errandry.executors.protocol import RemoteExecutor
from errandry_conformance.handover import Handover


class Witness:
    def __init__(self, executor: AgentRunExecutor, hand_over: Callable[[AgentRun, RunContext], Handover]) -> None:
        self._remote = executor if isinstance(executor, RemoteExecutor) else None
        self._hand_over = hand_over
        self._runs: dict[str, Handover] = {}
        self.dismissed = False
        """The orchestrator is being thrown away, and needn't wait for the executor."""

    async def __aenter__(self) -> Self:
        """The executor is open already, and outlives each case."""
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

    def end_leftovers(self, runs: Sequence[AgentRun]) -> None:
        """The kit has ended them itself."""

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        handover = self._runs[run.run_id] = self._hand_over(run, payload)
        await handover.accepted.wait()
        return asyncio.shield(handover.outcome)

    async def cancel(self, run_id: str, reason: str) -> None:
        if self.dismissed:
            self._runs[run_id].abandon()
        else:
            await self._runs[run_id].cancel(reason)

    def is_remote(self, payload: RunContext) -> bool:
        return self._remote is not None and self._remote.is_remote(payload)

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        if self._remote and run_id in self._runs:
            self._remote.set_waiting(self._runs[run_id].alias, waiting)
