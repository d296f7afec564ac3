"""Sub-agents for chat bots: no lost or doubled results, a `/stop` that stops, and clean restarts."""

from typing import TYPE_CHECKING, Any

from errandry.config import Config, Price
from errandry.errors import (
    Closed,
    DatabaseInUse,
    ErrandryError,
    InvalidArgument,
    InvalidState,
    NewerSchema,
    NotFound,
    NotOurDatabase,
    PolicyDenied,
    QueueFull,
    RetryAfter,
    RunEnded,
    StorageError,
    TooLarge,
    ToolError,
    Undeliverable,
)
from errandry.executors.cancellation import CancellationToken
from errandry.executors.context import RunContext
from errandry.executors.local import LocalExecutor
from errandry.executors.protocol import Agent, AgentRunExecutor, AgentRunHandle
from errandry.orchestrator import Orchestrator
from errandry.runtime.clock import ManualClock
from errandry.tools.catalog import Catalog
from errandry.tools.policy import OrchestrationPolicy
from errandry.tools.tool import Tool
from errandry_spec.models import (
    AgentDefinition,
    AgentRun,
    AgentRunKind,
    AgentRunStatus,
    BackgroundTask,
    Delivery,
    Item,
    Outbound,
    RunResult,
    StopReport,
    SubagentSpec,
    ToolDefinition,
    Usage,
)

if TYPE_CHECKING:
    from errandry.executors.remote.executor import RemoteNodeRunExecutor

__all__ = [
    "Agent",
    "AgentDefinition",
    "AgentRun",
    "AgentRunExecutor",
    "AgentRunHandle",
    "AgentRunKind",
    "AgentRunStatus",
    "BackgroundTask",
    "CancellationToken",
    "Catalog",
    "Closed",
    "Config",
    "DatabaseInUse",
    "Delivery",
    "ErrandryError",
    "InvalidArgument",
    "InvalidState",
    "Item",
    "LocalExecutor",
    "ManualClock",
    "NewerSchema",
    "NotFound",
    "NotOurDatabase",
    "OrchestrationPolicy",
    "Orchestrator",
    "Outbound",
    "PolicyDenied",
    "Price",
    "QueueFull",
    "RemoteNodeRunExecutor",
    "RetryAfter",
    "RunContext",
    "RunEnded",
    "RunResult",
    "StopReport",
    "StorageError",
    "SubagentSpec",
    "TooLarge",
    "Tool",
    "ToolDefinition",
    "ToolError",
    "Undeliverable",
    "Usage",
]


def __getattr__(name: str) -> Any:
    if name != "RemoteNodeRunExecutor":
        raise AttributeError(f"module 'errandry' has no attribute {name!r}")
    from errandry.executors.remote.executor import RemoteNodeRunExecutor  # late, since aiohttp is slow to import

    return RemoteNodeRunExecutor
