"""The orchestrator's tools: their arguments, and the words that teach a model to use them."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from errandry_spec.arguments import Arguments, AsChoice, AsList, Count, Seconds
from errandry_spec.models import ContextMode, NotifyPolicy

ToolNames = Annotated[tuple[str, ...], Field(max_length=1024), AsList]
Short = Annotated[str, Field(max_length=200)]
Mode = Annotated[Literal["background", "foreground"], AsChoice]
DeliveryMode = Annotated[Literal["queue", "steer"], AsChoice]

_MODE = "`foreground` makes this call wait for the result. The default is `background`."
_TASK_ID = "The task_id that agent_spawn returned."


class Errand(Arguments):
    """One sub-agent to start."""

    task: str = Field(description="What to do. The sub-agent can't see this conversation, so say everything.")
    agent: Short | None = Field(default=None, description="The named agent that should do it.")
    label: Short | None = Field(default=None, description="A few words that name the task in lists.")
    instructions: str | None = Field(default=None, description="How to work, and what form the answer should take.")
    context_mode: Annotated[ContextMode, AsChoice] | None = Field(
        default=None, description="What else the sub-agent is given. The default, `isolated`, is nothing."
    )
    handoff_summary: str | None = Field(default=None, description="The background to give it in `summary` mode.")
    provider_id: Short | None = Field(default=None, description="Another provider. Omit unless asked for.")
    model: Short | None = Field(default=None, description="Another model. Omit unless asked for.")
    reasoning_effort: Short | None = Field(default=None, description="Another reasoning effort. Usually omitted.")
    timeout_seconds: Seconds | None = Field(default=None, description="How long it may work. Usually omitted.")
    notify: Annotated[NotifyPolicy, AsChoice] = Field(
        default="done_only", description="`silent` if you don't want to be told when it ends."
    )
    delivery: DeliveryMode = Field(
        default="queue", description="`steer` brings its result into your running turn; `queue` gives it a new turn."
    )
    tool_allowlist: ToolNames = Field(default=(), description="Give it only these of your tools.")
    tool_denylist: ToolNames = Field(default=(), description="Keep these tools from it.")
    idempotency_key: Short | None = Field(
        default=None, description="Spawning again with this key returns the same task."
    )

    @model_validator(mode="after")
    def _summary_mode_has_a_summary(self) -> "Errand":
        if self.context_mode == "summary" and self.handoff_summary is None:
            raise ValueError("handoff_summary: required when context_mode is summary")
        return self


class AgentSpawn(Errand):
    """Start a sub-agent on a self-contained task, and get its task_id at once. Use it for work that is slow
    or can run in parallel; do quick things yourself. The result is delivered to you when it is ready, so
    never poll for it: carry on, or end your turn."""

    tool = "agent_spawn"
    mode: Mode = Field(default="background", description=_MODE)


class AgentSpawnBatch(Arguments):
    """Start several sub-agents together: all of them, or none. Their results are delivered to you, so never
    poll for them."""

    tool = "agent_spawn_batch"
    tasks: Annotated[list[Errand], Field(min_length=1, max_length=1024), AsList] = Field(
        description="One entry for each sub-agent."
    )
    completion_policy: Annotated[Literal["each", "all"], AsChoice] = Field(
        default="each", description="`each` delivers results as they come; `all` delivers them together."
    )
    deadline_seconds: Seconds | None = Field(
        default=None, description="With `all`: deliver what is ready after this long, and the rest as they come."
    )
    mode: Mode = Field(default="background", description=_MODE)


class AgentYield(Arguments):
    """End your turn now, and be woken when a sub-agent ends. Use it when you have nothing to do until then.
    Call no tool after it. If the timeout passes first you are woken with the status, and nothing is
    cancelled."""

    tool = "agent_yield"
    task_id: Short | None = Field(default=None, description="The task to wait for. Omit it for any.")
    timeout_seconds: Seconds | None = Field(default=None, description="300 by default.")


class AgentWait(Arguments):
    """Wait in this call for a sub-agent's result, or read more of a long result. Use it only if you can't
    go on without the result, and never in a loop: ending your turn leaves the user free to talk. A timeout
    returns the status and cancels nothing."""

    tool = "agent_wait"
    task_id: Short = Field(description=_TASK_ID)
    timeout_seconds: Seconds | None = Field(default=None, description="30 by default.")
    include_history: bool = Field(default=False, description="Also return the sub-agent's latest steps.")
    offset: Count | None = Field(default=None, description="Return the full result from here on; see next_offset.")


class AgentList(Arguments):
    """List the tasks that this session started, newest first. Use it when the user asks about them, not to
    poll: results are delivered to you."""

    tool = "agent_list"
    limit: Count | None = Field(default=None, description="20 by default, 100 at most.")
    before: Short | None = Field(default=None, description="Continue a listing; see next_before.")


class AgentStop(Arguments):
    """Cancel a task that this session started, and everything that it started. Returns what it had done."""

    tool = "agent_stop"
    task_id: Short = Field(description=_TASK_ID)


class SessionsList(AgentList):
    """List this session and the sessions of its tasks, newest first, for sessions_history."""

    tool = "sessions_list"


class SessionStatus(Arguments):
    """Tell whether a session is at work, and how many events it has yet to read. Don't poll with it."""

    tool = "session_status"
    session_id: str | None = Field(default=None, max_length=2048, description="This session by default.")


class SessionsHistory(SessionStatus):
    """Read the latest messages and steps of this session or of a sub-agent's, shortened and without
    attachments. Use it to see how a result came about."""

    tool = "sessions_history"
    limit: Count | None = Field(default=None, description="20 by default, 100 at most.")


class SessionsSend(Arguments):
    """Send a message to another session, such as a correction to a sub-agent that is still at work. It
    arrives marked as an agent's, never as a user's."""

    tool = "sessions_send"
    target_session_id: str = Field(max_length=2048, description="Such as a child_session_id.")
    message: str = Field(description="What to tell it.")
    mode: Annotated[Literal["record_only", "enqueue", "steer"], AsChoice] = Field(
        default="enqueue",
        description="The default, `enqueue`, gives it a turn; `record_only` only adds to its history.",
    )


class EmitSignal(Arguments):
    """Tell your requester something that can't wait for your final answer, and carry on. Your final answer
    is delivered without this."""

    tool = "emit_signal"
    message: str = Field(description="The finding, in a few sentences.")
    dedupe_key: Short | None = Field(default=None, description="A second signal with this key is dropped.")
    delivery: DeliveryMode | None = Field(default=None, description="`steer` brings it into your requester's turn.")


class Sleep(Arguments):
    """Pause until the time has passed or new input for you arrives. Don't use it to wait for sub-agents."""

    tool = "sleep"
    seconds: Seconds = Field(description="The longest time to pause.")


TOOLS: tuple[type[Arguments], ...] = (
    AgentSpawn,
    AgentSpawnBatch,
    AgentYield,
    AgentWait,
    AgentList,
    AgentStop,
    SessionsList,
    SessionsHistory,
    SessionsSend,
    SessionStatus,
    EmitSignal,
    Sleep,
)
