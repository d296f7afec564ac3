"""All that Temporal knows of a run: a workflow with one activity, which is tried once."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "errandry.carry"


@dataclass
class Offer:
    run_id: str
    window_seconds: float


@workflow.defn(name="errandry.run", sandboxed=False)
class RunWorkflow:
    @workflow.run
    async def run(self, offer: Offer) -> str:
        status: str = await workflow.execute_activity(
            ACTIVITY,
            offer,
            result_type=str,
            start_to_close_timeout=timedelta(days=3650),  # Temporal needs one, but the engine owns the deadline
            heartbeat_timeout=timedelta(seconds=offer.window_seconds),
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return status
