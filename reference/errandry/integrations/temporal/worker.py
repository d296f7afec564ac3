"""A worker: a node that claims the runs which Temporal offers it."""

import asyncio
from contextlib import suppress
from ssl import SSLContext

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    Worker,
    WorkerTuner,
)

from errandry.errors import RunEnded
from errandry.executors.protocol import Agent
from errandry.executors.remote.dialing import dial
from errandry.executors.remote.node import HeldRun, Node
from errandry.integrations.temporal.server import DEFAULT_TASK_QUEUE, RPC_SECONDS, TemporalUnreachable, connect
from errandry.integrations.temporal.workflow import ACTIVITY, Offer, RunWorkflow
from errandry_spec import wire

_WORKFLOW_TASKS = 32
_HEARTBEATS_PER_WINDOW = 4


class _Slots(CustomSlotSupplier):
    """A run that waits gives its slot back, and a worker that can't reach the engine takes nothing."""

    def __init__(self, node: Node, capacity: int) -> None:
        self._node = node
        self._free = capacity
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        node.uplink.on_change = self._changed.set

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while self._free + len(self._node.waiting) < 1 or not self._node.uplink.connected.is_set():
            self._changed.clear()
            await self._changed.wait()
        self._free -= 1
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """No run jumps the task queue."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """A slot counts from when it is reserved."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._release)  # the SDK calls from threads of its own

    def _release(self) -> None:
        self._free += 1
        self._changed.set()


class TemporalWorker:
    """What `errandry worker` runs. `capacity` is how many runs it works on at once, waiting ones aside."""

    def __init__(
        self, agent: Agent, *, task_queue: str = DEFAULT_TASK_QUEUE, capacity: int = 8, name: str | None = None
    ) -> None:
        self._node = Node(agent, capacity=0, name=name)
        self._node.on_start = self._started
        self._task_queue = task_queue
        self._capacity = capacity
        self._claims: dict[str, HeldRun | None] = {}
        self._leaving = False
        self._polling: asyncio.Task[None] | None = None

    async def serve(
        self,
        url: str,
        *,
        token: str | None = None,
        ssl: SSLContext | None = None,
        server: Client | str | None = None,
        namespace: str | None = None,
    ) -> None:
        """Serve the engine at `url` until cancelled."""
        fixed = FixedSizeSlotSupplier(_WORKFLOW_TASKS)
        worker = Worker(
            await connect(server, namespace),
            task_queue=self._task_queue,
            workflows=[RunWorkflow],
            activities=[self._carry],
            max_cached_workflows=0,  # so that no workflow's next step waits for a worker that has died
            tuner=WorkerTuner.create_composite(
                activity_supplier=_Slots(self._node, self._capacity),
                workflow_supplier=fixed,
                local_activity_supplier=fixed,
                nexus_supplier=fixed,
            ),
        )
        dialing = asyncio.create_task(dial(self._node, url, token=token, ssl=ssl))
        polling = self._polling = asyncio.create_task(worker.run())
        try:
            while not dialing.done():
                await asyncio.wait([dialing] if polling.done() else [dialing, polling], return_when="FIRST_COMPLETED")
                if polling.done() and not polling.cancelled():
                    raise TemporalUnreachable(f"the Temporal worker failed: {polling.exception()}")
            dialing.result()
        finally:
            dialing.cancel()
            if not polling.cancelling():  # a second cancellation would cut its shutdown short
                polling.cancel()
            await asyncio.wait([dialing, polling], timeout=RPC_SECONDS)

    async def leave(self, grace_seconds: float) -> None:
        """Take no more runs, give those here the grace period, and report the rest as lost."""
        self._leaving = True
        if self._polling:
            self._polling.cancel()
        await self._node.leave(grace_seconds)

    @activity.defn(name=ACTIVITY)
    async def _carry(self, offer: Offer) -> str:
        """Lasts as long as the run. Only codes go into Temporal's history."""
        if self._leaving or offer.run_id in self._claims:
            return "not_claimed"
        self._claims[offer.run_id] = None
        carrying = asyncio.create_task(self._claim_and_wait(offer))
        while not carrying.done():
            try:
                await asyncio.wait([carrying], timeout=offer.window_seconds / _HEARTBEATS_PER_WINDOW)
            except asyncio.CancelledError:
                # Temporal also cancels an activity whose heartbeats it missed while it was down. That run goes on.
                details, run = activity.cancellation_details(), self._claims[offer.run_id]
                if details is None:
                    raise
                if run and details.cancel_requested:
                    run.cancel("cancelled_in_temporal", "cancelled")
            if not carrying.done():
                activity.heartbeat()
        del self._claims[offer.run_id]
        if (status := carrying.result()) in ("failed", "timed_out", "lost"):
            raise ApplicationError(status, non_retryable=True, category=ApplicationErrorCategory.BENIGN)
        return status

    async def _claim_and_wait(self, offer: Offer) -> str:
        uplink = self._node.uplink
        with suppress(RunEnded, TimeoutError):
            if not uplink.connected.is_set():
                async with asyncio.timeout(offer.window_seconds):
                    await uplink.connected.wait()
            await uplink.request("claim", wire.RunParams(run_id=offer.run_id)).answer
        run = self._claims[offer.run_id]
        if run is None:
            return "not_claimed"
        await run.over.wait()
        return run.result.status if run.result else "lost"

    def _started(self, run: HeldRun) -> None:
        self._claims[run.id] = run
