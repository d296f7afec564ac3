"""The journal: one entry for each firing of a machine. A trace is a journal as JSON Lines."""

from typing import Literal

from pydantic import ConfigDict, Field

from errandry_spec.values import Model

MachineName = Literal["run", "task", "event", "message", "session"]
CREATE = "create"


class JournalEntry(Model):
    """One firing, or the creation of what the machine governs."""

    model_config = ConfigDict(extra="ignore", validate_by_name=True, serialize_by_alias=True)

    seq: int = Field(description="Rises from entry to entry. A whole trace starts at 1.")
    step: int = Field(description="The `seq` of the first entry of the same atomic step.")
    at: float = Field(description="Seconds since the Unix epoch.")
    machine: MachineName
    id: str
    source: str | None = Field(alias="from", description="Null where the trigger is `create`.")
    trigger: str
    target: str = Field(alias="to")
    reason: str | None = None
    kind: str | None = Field(default=None, description="A run's trigger, or the kind of a task, event or message.")
    chat_id: str = Field(description="The root session.")
    session_id: str = Field(description="Where a run runs, who requested a task, or whose event it is.")
    run_id: str | None = Field(
        default=None, description="The run that took a run, spawned a task, leases an event or wrote a message."
    )
    task_id: str | None = Field(
        default=None, description="The task that a run or message belongs to, or an event is from."
    )
    route: str | None = Field(
        default=None, description="Where a message is created: a key that is equal for equal routes."
    )
