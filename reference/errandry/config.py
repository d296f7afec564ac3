"""The engine's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator, model_validator

from errandry.errors import InvalidArgument
from errandry_spec.values import MAX_JSON_CHARACTERS, Model, explain

Lane = Literal["main", "subagent", "cron"]
Feature = Literal["fork", "foreground", "batch", "steering", "signals", "sleep"]
Count = Annotated[int, Field(ge=1)]
Duration = Annotated[float, Field(gt=0, le=1e9)]

DEFAULT_LANES: dict[Lane, int] = {"main": 4, "subagent": 8, "cron": 2}


class Price(Model):
    """What a million tokens of one model cost."""

    input_per_million: float = Field(ge=0, le=1e15)
    output_per_million: float = Field(ge=0, le=1e15)


class Config(Model):
    """Limits, timeouts and features."""

    lanes: dict[Lane, Count] = Field(
        default=DEFAULT_LANES, description="Permits for each lane. One left out keeps its default; CLI jobs use `cron`."
    )
    features: frozenset[Feature] = Field(default=frozenset(), description="Tools and modes beyond the basic nine.")
    on_completion: Literal["continue", "notify", "record"] = Field(
        default="continue", description="Wake the agent; send a notice and hold the event; or only hold it."
    )
    max_child_agents_per_run: int = Field(default=5, ge=0, description="In all, not at a time.")
    max_depth: int = Field(default=1, ge=0, le=32, description="Above 1, sub-agents can spawn.")
    subagent_timeout_seconds: Duration = Field(default=900, description="For a spawn that names none.")
    max_timeout_seconds: Duration = Field(default=3600, description="The ceiling on any timeout that a model gives.")
    turn_timeout_seconds: Duration = Field(default=3600, description="For a chat's turn, and for a whole job.")
    placement_timeout_seconds: Duration = Field(default=900, description="How long a run waits for a remote worker.")
    cancel_grace_seconds: float = Field(default=5, ge=0, le=1e9, description="How long a run has to confirm a cancel.")
    wrap_up_fraction: float = Field(
        default=0.8, gt=0, le=1, description="How much of its time or budget a task uses before it is told to wrap up."
    )
    max_queued_messages: Count = Field(default=32, description="User messages that wait in one session.")
    max_inbox_events: Count = Field(default=128, description="Unread events plus live sub-agents of one session.")
    max_attempts: Count = Field(default=10, description="Presentations of an event before it is a dead letter.")
    retry_backoff_seconds: float = Field(default=2, ge=0, le=1e9, description="Doubles with each failed attempt.")
    max_retry_backoff_seconds: Duration = Field(default=600, description="The longest backoff; for a send, 60 at most.")
    send_timeout_seconds: Duration = Field(default=60, description="For one call of `deliver`.")
    max_tasks_per_origin: Count = Field(default=64, description="Tasks that one user message or job may cause.")
    max_wakes_per_origin: Count = Field(default=128, description="Likewise its signals, sends and yield timeouts.")
    max_tokens_per_origin: Count | None = Field(default=None, description="Likewise its input and output tokens.")
    max_cost_per_origin: Duration | None = Field(
        default=None, description="Likewise its cost. A model without a price counts at the highest one."
    )
    prices: dict[str, Price] = Field(default={}, description="By model name.")
    max_signals_per_minute: Count = Field(default=10, description="From one task.")
    max_summary_chars: Count = Field(default=4000, description="The text of one event.")
    max_batch_chars: Count = Field(default=32_000, description="The events of one turn; a page of a result; a fork.")
    max_text_bytes: int = Field(
        default=4 * 2**20, ge=1, le=MAX_JSON_CHARACTERS, description="Any one text or JSON value."
    )
    stale_after_seconds: Duration = Field(default=86_400, description="Older work isn't run on restart, or sent.")
    retention_days: Duration = Field(
        default=14, description="For ended tasks and their sessions; never a chat's history."
    )

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InvalidArgument(f"Config: {explain(error)}") from None

    @field_validator("lanes")
    @classmethod
    def _fill_in_lanes(cls, lanes: dict[Lane, int]) -> dict[Lane, int]:
        return DEFAULT_LANES | lanes

    @model_validator(mode="after")
    def _cost_can_be_counted(self) -> "Config":
        if self.max_cost_per_origin is not None and not self.prices:
            raise ValueError("max_cost_per_origin: needs prices")
        return self

    def timeout(self, asked: float | None, default: float) -> float:
        """A model's timeout: absent or 0 is the default, and none is above the ceiling."""
        return min(asked or default, self.max_timeout_seconds)

    def backoff(self, attempts: int) -> float:
        return min(self.retry_backoff_seconds * 2.0 ** min(attempts - 1, 64), self.max_retry_backoff_seconds)
