"""Runs, tasks, history rows and messages, as hosts and executors see them."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from errandry_spec.values import Code, Json, Model, Name, Text


class AgentRunStatus(StrEnum):
    """The public status of a run or a task. The last five are terminal."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    LOST = "lost"


class AgentRunKind(StrEnum):
    """A chat's own turn, a sub-agent's run, or a run of a job that the host submitted."""

    MAIN = "main"
    SUBAGENT = "subagent"
    CRON = "cron"
    CLI = "cli"


class TaskRuntime(StrEnum):
    """What kind of task it is, or `remote_node` once a run of it was placed on another machine."""

    SUBAGENT = "subagent"
    CRON = "cron"
    CLI = "cli"
    REMOTE_NODE = "remote_node"


Outcome = Literal["succeeded", "failed", "timed_out", "cancelled", "lost"]
Trigger = Literal["user", "spawn", "job", "continuation"]
ContextMode = Literal["isolated", "summary", "fork"]
NotifyPolicy = Literal["done_only", "silent"]
LeaseState = Literal["pending", "leased", "held", "consumed", "dead_letter", "discarded"]
EventKind = Literal["completion", "signal", "message", "status"]
MessageKind = Literal["reply", "notice", "question"]
RecordableType = Literal[
    "assistant_message", "tool_call", "tool_result", "reasoning_summary", "system_event", "compaction_summary"
]
ItemType = Literal["user_message", "task", "subagent_spawned", "subagent_completed", "subagent_signal", RecordableType]


class SubagentSpec(Model):
    """One piece of delegated work. It says nothing of where the work runs."""

    task: Text = Field(description="What to do, complete in itself.")
    label: Text | None = Field(default=None, description="A short name for lists and logs.")
    instructions: Text | None = Field(default=None, description="Added to the child's system prompt.")
    context_mode: ContextMode = Field(default="isolated", description="What the child learns of its requester.")
    handoff_summary: Text | None = Field(default=None, description="The child's background in `summary` mode.")
    provider_id: Text | None = Field(default=None, description="Overrides the provider for this task.")
    model: Text | None = Field(default=None, description="Overrides the model for this task.")
    reasoning_effort: Text | None = Field(default=None, description="Overrides the reasoning effort for this task.")
    timeout_seconds: float | None = Field(default=None, description="Counted from the task's start.")
    tool_allowlist: tuple[Text, ...] = Field(default=(), description="If not empty, the child gets no other tool.")
    tool_denylist: tuple[Text, ...] = Field(default=(), description="Tools that the child doesn't get.")
    notify_policy: NotifyPolicy = Field(default="done_only", description="`silent` wakes nobody who isn't waiting.")


class AgentDefinition(Model):
    """A named agent that a model can delegate to."""

    name: str = Field(pattern=r"^[\w][\w.:-]{0,63}$", description="What a model passes as `agent`.")
    description: Text = Field(min_length=1, description="Tells a model when to choose this agent.")
    instructions: Text | None = Field(default=None, description="Put before the instructions of each spawn.")
    provider_id: Text | None = Field(default=None, description="Wins over the spawn's provider.")
    model: Text | None = Field(default=None, description="Wins over the spawn's model.")
    reasoning_effort: Text | None = Field(default=None, description="Wins over the spawn's reasoning effort.")
    tools: tuple[Text, ...] | None = Field(
        default=None, description="The only tools it may have, risky ones included. Null inherits the safe ones."
    )
    disallowed_tools: tuple[Text, ...] = Field(default=(), description="Tools that it never has.")
    delegates: tuple[Text, ...] | None = Field(default=None, description="The only agents it may spawn. Null is any.")
    max_depth: int | None = Field(default=None, ge=1, description="The greatest depth for it and all below it.")
    resource_scope: Name | None = Field(default=None, description="A scope that all its runs share.")
    task_queue: Name | None = Field(default=None, description="The Temporal task queue that its runs are put on.")
    skills: tuple[Text, ...] = Field(default=(), description="The host's skills that it should be given.")
    memory: Text | None = Field(default=None, description="The host's memory that it should be given.")


class Usage(Model):
    """Tokens spent on one or more model calls."""

    input_tokens: int = Field(default=0, ge=0, le=2**53)
    output_tokens: int = Field(default=0, ge=0, le=2**53)
    model: Name | None = Field(default=None, description="Selects the price. Defaults to the spec's model.")


class Spend(Model):
    """All the usage that a run or a task has reported."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = Field(default=None, description="Null unless the host has set a price for the model.")


class RunResult(Model):
    """How a run ended. An agent returns one where a plain string doesn't say enough."""

    text: Text | None = Field(default=None, description="The answer; marked as partial unless the run succeeded.")
    status: Outcome = "succeeded"
    reason: Code | None = Field(default=None, description="Why it didn't succeed, such as `max_steps`.")
    error: Text = Field(default="", description="For the ledger. Never shown to a user or a model.")
    usage: Usage | None = Field(default=None, description="Usage that the run hasn't reported yet.")
    data: Json = Field(default=None, description="Opaque; travels with the reply or the completion event.")


class AgentRun(Model):
    """One execution of the agent."""

    run_id: str
    kind: AgentRunKind
    trigger: Trigger
    session_id: str
    parent_run_id: str | None = None
    requester_session_id: str | None = None
    task_id: str | None = None
    status: AgentRunStatus
    phase: Literal["active", "waiting", "cancelling"] | None = None
    reason: str | None = None
    depth: int
    route: Any = None
    principal: Any = None
    taken_by: str | None = Field(default=None, description="The turn that took this message as steering.")
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    summary: str = ""
    error: str = ""
    usage: Spend = Field(default_factory=Spend)


class BackgroundTask(Model):
    """A ledger entry: a sub-agent or a job, with all its runs."""

    task_id: str
    run_id: str = Field(description="Its first run.")
    kind: AgentRunKind
    runtime: TaskRuntime
    status: AgentRunStatus
    phase: Literal["working", "yielded"] | None = None
    reason: str | None = None
    requester_session_id: str
    child_session_id: str
    parent_task_id: str | None = None
    retry_of: str | None = None
    group_id: str | None = None
    agent: str | None = None
    depth: int
    title: str
    spec: SubagentSpec
    summary: str = Field(default="", description="The start of the result.")
    result: str | None = Field(default=None, description="The whole result. Listings leave it out.")
    partial: bool = Field(default=False, description="The result is unfinished work.")
    data: Any = None
    delivery_target: Any = Field(default=None, description="The route captured at spawn.")
    principal: Any = None
    created_at: datetime
    started_at: datetime | None = None
    updated_at: datetime
    ended_at: datetime | None = None
    error: str = ""
    usage: Spend = Field(default_factory=Spend)


class Item(Model):
    """An input of a run, or a row of a session's history."""

    id: str = Field(description="Stable: an event keeps it however often it is presented.")
    type: ItemType
    text: str = ""
    source: str = Field(description="`user`, `host`, `engine`, `agent:<run id>` or `task:<task id>`.")
    created_at: datetime
    data: Any = Field(default=None, description="Opaque; never shown by `sessions_history` or a fork.")
    principal: Any = None
    task_id: str | None = None
    status: AgentRunStatus | None = None
    attempt: int | None = Field(default=None, description="On an event that is an input: 1 the first time.")
    call_id: str | None = Field(default=None, description="Pairs a call with its result, or with an event it returned.")
    name: str | None = Field(default=None, description="The tool of a call or a result.")
    partial: bool = Field(default=False, description="The text is unfinished work.")
    undelivered: bool = Field(default=False, description="The reply never reached the chat.")
    detail: dict[str, Any] | None = Field(default=None, description="The engine's facts about an event, for the model.")


class Outbound(Model):
    """A message for the host to deliver. It may be offered more than once, under the same id."""

    id: str
    session_id: str
    run_id: str | None
    route: Any
    kind: MessageKind
    text: str
    data: Any = None
    code: str | None = Field(default=None, description="Says which notice this is, so that a host can translate it.")


class Delivery(Model):
    """An event in an inbox, or a message in an outbox, that isn't settled."""

    id: str
    session_id: str
    kind: Literal[EventKind, MessageKind]
    state: LeaseState
    reason: str | None = None
    attempts: int
    task_id: str | None = None
    route: Any = None
    principal: Any = None
    item: Item


class StopReport(Model):
    """What a stop did."""

    session_id: str
    scope: Literal["all", "turn"]
    cancelled_runs: list[str]
    cancelled_tasks: list[str]
    withdrawn_messages: list[str]
    held_events: list[str]
    unconfirmed: list[str] = Field(description="Runs and sends that outlasted the grace period.")


class ToolDefinition(Model):
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any] = Field(description="A JSON Schema of the arguments.")
    risky: bool = Field(default=False, description="Children don't get it by default.")
    callable: bool = Field(default=True, description="False if the host runs it itself, and `call` would refuse it.")
