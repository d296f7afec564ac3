"""Sub-agents for chat bots: no lost or doubled results, a `/stop` that stops, and clean restarts."""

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
