"""The engine's side: each remote run is offered on a task queue until a worker claims it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from errandry.errors import InvalidArgument
from errandry.executors.protocol import Agent
from errandry.executors.remote.executor import RemoteNodeRunExecutor
from errandry.executors.remote.link import RemoteRun
from errandry.integrations.temporal.server import DEFAULT_TASK_QUEUE, RPC_SECONDS, TemporalUnreachable, connect
from errandry.integrations.temporal.workflow import Offer, RunWorkflow
from errandry.runtime import background
from errandry.runtime.background import log
from errandry_spec.models import AgentRun, RunResult

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 10
_ENDED_BY_AN_OPERATOR = (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.CANCELED)
_HOPELESS = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED)


class TemporalExecutor(RemoteNodeRunExecutor):
    """Puts runs on a Temporal task queue, which `errandry worker` serves.

    Args:
        local: The agent for the runs that stay in this process. With it, only sub-agents go to Temporal by default.
        server: Temporal's `HOST:PORT`, or a client. The default is `TEMPORAL_ADDRESS`, or else `127.0.0.1:7233`.
        namespace: The default is `TEMPORAL_NAMESPACE`, or else `default`.
        task_queue: For a run whose agent's definition names none. Each engine needs queues of its own.
        outage_seconds: How long a run that has no worker yet waits for an unreachable server, before it fails.
        **options: `remote`, `listen`, `token`, `ssl`, `window_seconds` and so on, as for `RemoteNodeRunExecutor`.
    """

    def __init__(
        self,
        local: Agent | None = None,
        *,
        server: Client | str | None = None,
        namespace: str | None = None,
        task_queue: str = DEFAULT_TASK_QUEUE,
        outage_seconds: float = 60,
        **options: Any,
    ) -> None:
        if unused := sorted(options.keys() & {"needs", "command"}):
            raise InvalidArgument(f"{unused[0]}: is for nodes; with Temporal, a task queue chooses the worker")
        super().__init__(local, **options)
        self._connect = partial(connect, server, namespace)
        self._task_queue = task_queue
        self._outage_seconds = outage_seconds
        self._chores: set[asyncio.Task[None]] = set()

    def workflow_id(self, task_id: str | None, run_id: str) -> str:
        """It begins with the task's id, so that Temporal can find a task's runs with no custom search attribute."""
        return f"{task_id or 'turn'}:{run_id}:{self._task_queue}"

    def end_leftovers(self, runs: Sequence[AgentRun]) -> None:
        for run in runs:
            self._in_background(self._terminate(self.workflow_id(run.task_id, run.run_id), "restart"))

    async def _open(self, stack: AsyncExitStack) -> None:
        self._client = await self._connect()
        await super()._open(stack)
        stack.push_async_callback(self._finish_chores)

    def _offer(self, run: RemoteRun) -> None:
        run.claimable = True
        self._in_background(self._see_through(run))

    async def _see_through(self, run: RemoteRun) -> None:
        workflow_id = self.workflow_id(run.context.task_id, run.id)
        try:
            await self._keep_on_offer(run, workflow_id)
        except TemporalUnreachable as error:
            if not run.placed.done():
                log.warning("%s failed: %s", run.id, error)
                run.end(RunResult(status="failed", reason="temporal_unreachable", error=str(error)))
        await asyncio.wait([run.outcome])
        # A worker that reported the run's end also completes its workflow.
        if run.link is None or run.outcome.cancelled() or run.outcome.result().status == "lost":
            await self._terminate(workflow_id, "the run has ended")

    async def _keep_on_offer(self, run: RemoteRun, workflow_id: str) -> None:
        """A workflow can end unclaimed: its worker died first, or the server lost it. Nothing had started then."""
        agent = run.context.agent
        start = partial(
            self._client.start_workflow,
            RunWorkflow.run,
            Offer(run.id, self._fleet.welcome.window_seconds),
            id=workflow_id,
            task_queue=(agent and agent.task_queue) or self._task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        status, pause = None, 1
        while not run.placed.done():
            if status in _ENDED_BY_AN_OPERATOR:
                run.end(RunResult(status="cancelled", reason="cancelled_in_temporal"))
                return
            if status != WorkflowExecutionStatus.RUNNING:
                await self._call(start, run.placed.done)
            await asyncio.wait([run.placed], timeout=pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            described = await self._call(self._client.get_workflow_handle(workflow_id).describe, run.placed.done)
            status = described.status if described else None

    async def _terminate(self, workflow_id: str, reason: str) -> None:
        try:
            await self._call(partial(self._client.get_workflow_handle(workflow_id).terminate, reason=reason))
        except TemporalUnreachable as error:
            log.warning("the workflow %s is left for a worker to end: %s", workflow_id, error)

    async def _call(self, rpc: Callable[[], Awaitable[T]], needless: Callable[[], bool] = lambda: False) -> T | None:
        """Try for as long as an outage may last. Gives None if there is no such workflow, or no more need."""
        deadline = time.monotonic() + self._outage_seconds
        while not needless():
            try:
                async with asyncio.timeout(RPC_SECONDS):
                    return await rpc()
            except (RPCError, TimeoutError) as error:
                status = error.status if isinstance(error, RPCError) else None
                if status == RPCStatusCode.NOT_FOUND:
                    return None
                if status in _HOPELESS or time.monotonic() >= deadline:
                    address = self._client.service_client.config.target_host
                    raise TemporalUnreachable(f"Temporal at {address}: {str(error) or 'no answer'}") from None
                await asyncio.sleep(0.5)
        return None

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        task = background.start(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def _finish_chores(self) -> None:
        if self._chores:
            _, unfinished = await asyncio.wait(self._chores, timeout=RPC_SECONDS)
            for chore in unfinished:
                chore.cancel()
