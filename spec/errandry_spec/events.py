"""What observers are told. None but `progress` and `subagent_signal` holds a user's or a model's text."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from errandry_spec.models import (
    AgentRunKind,
    AgentRunStatus,
    ContextMode,
    EventKind,
    LeaseState,
    MessageKind,
    Spend,
    Trigger,
)
from errandry_spec.values import Model


class Event(Model):
    """The fields that every client event has."""

    cursor: int = Field(description="Resuming after it gives every later stored event, once.")
    at: datetime
    chat_id: str = Field(description="The root session.")
    session_id: str


class RunEvent(Event):
    """An event about a run. Only the trigger `user` calls for a user's bubble."""

    run_id: str
    task_id: str | None
    kind: AgentRunKind
    trigger: Trigger
    lane: str


class RunQueued(RunEvent):
    """A run was accepted."""

    type: Literal["agent_run_queued"] = "agent_run_queued"


class QueueWait(RunEvent):
    """A run got its first permit."""

    type: Literal["agent_queue_wait"] = "agent_queue_wait"
    wait_ms: float


class RunStarted(RunEvent):
    """A run started."""

    type: Literal["agent_run_started"] = "agent_run_started"
    parent_run_id: str | None
    provider_id: str | None
    model: str | None


class RunPhase(RunEvent):
    """A started run gave its permit up, got it back, or was told to stop."""

    type: Literal["agent_run_phase"] = "agent_run_phase"
    phase: Literal["active", "waiting", "cancelling"]


class SteeringTaken(RunEvent):
    """A running turn took this queued message, which now ends with that turn."""

    type: Literal["steering_taken"] = "steering_taken"
    taken_by: str


class RunCancelled(RunEvent):
    """A run ended as `cancelled`. Its `agent_run_completed` follows."""

    type: Literal["agent_run_cancelled"] = "agent_run_cancelled"
    reason: str


class RunCompleted(RunEvent):
    """A run reached a terminal state."""

    type: Literal["agent_run_completed"] = "agent_run_completed"
    status: AgentRunStatus
    reason: str
    duration: float | None = Field(description="In seconds; null if it never started.")
    token_usage: Spend


class Progress(Event):
    """What a run passed to `progress`. It isn't stored, and a slow observer misses the oldest."""

    type: Literal["progress"] = "progress"
    run_id: str
    data: Any


class TaskEvent(Event):
    """An event about a sub-agent or a job. `session_id` is its requester."""

    task_id: str
    kind: AgentRunKind
    child_session_id: str


class SubagentSpawned(TaskEvent):
    """A task was accepted."""

    type: Literal["subagent_spawned"] = "subagent_spawned"
    parent_task_id: str | None
    parent_run_id: str | None
    child_run_id: str
    context_mode: ContextMode
    agent: str | None
    group_id: str | None


class TaskPhase(TaskEvent):
    """A task started, yielded or resumed."""

    type: Literal["task_phase"] = "task_phase"
    phase: Literal["working", "yielded"]


class SubagentCompleted(TaskEvent):
    """A task reached a terminal state."""

    type: Literal["subagent_completed"] = "subagent_completed"
    status: AgentRunStatus
    reason: str
    summary_chars: int
    partial: bool
    duration: float | None = Field(description="In seconds; null if it never started.")


class SubagentSignal(Event):
    """A child signalled its requester."""

    type: Literal["subagent_signal"] = "subagent_signal"
    event_id: str
    task_id: str
    text: str


class InboxChanged(Event):
    """An event was written or changed state. Those `pending` and `held` are the session's unread count."""

    type: Literal["inbox_changed"] = "inbox_changed"
    event_id: str
    kind: EventKind
    state: LeaseState
    previous: LeaseState | None
    reason: str | None
    task_id: str | None
    run_id: str | None


class OutboxChanged(Event):
    """An outgoing message was written or changed state."""

    type: Literal["outbox_changed"] = "outbox_changed"
    message_id: str
    kind: MessageKind
    state: LeaseState
    reason: str | None
    run_id: str | None


class DeliveryFailed(Event):
    """An event or a message became a dead letter, which the host can replay."""

    type: Literal["task_delivery_failed"] = "task_delivery_failed"
    id: str
    task_id: str | None
    target: Any = Field(description="The route.")
    error: str = Field(description="A reason code.")


class SessionChanged(Event):
    """A chat changed state."""

    type: Literal["session_changed"] = "session_changed"
    state: Literal["idle", "busy", "stopping", "stopped"]
    reason: str | None


ClientEvent = Annotated[
    RunQueued
    | QueueWait
    | RunStarted
    | RunPhase
    | SteeringTaken
    | RunCancelled
    | RunCompleted
    | Progress
    | SubagentSpawned
    | TaskPhase
    | SubagentCompleted
    | SubagentSignal
    | InboxChanged
    | OutboxChanged
    | DeliveryFailed
    | SessionChanged,
    Field(discriminator="type"),
]
