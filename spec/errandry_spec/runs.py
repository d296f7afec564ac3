"""What passes between a run and the orchestrator: one brief down, and requests up."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from errandry_spec.models import (
    AgentDefinition,
    AgentRunKind,
    Item,
    RecordableType,
    SubagentSpec,
    ToolDefinition,
    Trigger,
    Usage,
)
from errandry_spec.values import Json, Model, Name, Text


class RunBrief(Model):
    """All that a run is told when it starts."""

    run_id: str
    kind: AgentRunKind
    trigger: Trigger
    session_id: str
    task_id: str | None
    parent_run_id: str | None
    depth: int
    spec: SubagentSpec | None = Field(description="Null in a chat's own turn.")
    agent: AgentDefinition | None = Field(description="Its instructions and model are already in `spec`.")
    route: Any
    principal: Any
    resource_scope: str = Field(description="The run's own id, unless the agent's definition names a scope.")
    inputs: list[Item]
    tools: list[ToolDefinition]
    traceparent: str | None = Field(default=None, description="The W3C trace context of the run's span, if any.")


class CallTool(Model):
    """Call a tool. The answer is its JSON result, or `{"error": {"code", "message"}}`."""

    method: Literal["call"] = "call"
    name: Text
    arguments: Json = Field(default=None, description="An object, or the JSON text of one.")
    call_id: Name | None = Field(default=None, description="The model's id for the call.")


class ReadHistory(Model):
    """Read the session's rows, oldest first, without this run's inputs. The answer is a list of items."""

    method: Literal["history"] = "history"
    limit: int | None = Field(default=None, ge=0, le=2**53, description="Only this many of the newest rows.")


class Record(Model):
    """Add a row to the session's history. The answer is null."""

    method: Literal["record"] = "record"
    type: RecordableType
    text: Text = ""
    data: Json = None
    call_id: Name | None = None
    name: Name | None = None

    @model_validator(mode="after")
    def _calls_can_be_paired(self) -> "Record":
        if (self.type in ("tool_call", "tool_result")) != (self.call_id is not None):
            raise ValueError("call_id: a tool_call or a tool_result needs one, and no other row has one")
        if self.type == "tool_call" and self.name is None:
            raise ValueError("name: a tool_call needs the tool's name")
        return self


class TakeSteering(Model):
    """Take the input that arrived for this run since it started. The answer is a list of items."""

    method: Literal["take_steering"] = "take_steering"


class Say(Model):
    """Send a durable message in mid-turn. A sub-agent's is recorded and not sent. The answer is null."""

    method: Literal["say"] = "say"
    text: Text
    data: Json = None


class Progress(Model):
    """Give observers an event that isn't stored. The answer is null."""

    method: Literal["progress"] = "progress"
    data: Json


class Ask(Model):
    """Put a question to the run's route, and wait. The answer is the JSON that the host gives."""

    method: Literal["ask"] = "ask"
    text: Text = Field(min_length=1)
    data: Json = None


class ReportUsage(Model):
    """Count usage towards the origin's budget. The answer is null."""

    method: Literal["report_usage"] = "report_usage"
    usage: Usage


RunRequest = Annotated[
    CallTool | ReadHistory | Record | TakeSteering | Say | Progress | Ask | ReportUsage,
    Field(discriminator="method"),
]
