"""Every error that the engine raises, or that a host raises to it."""

from datetime import timedelta


class ErrandryError(Exception):
    """The base of the engine's errors."""


class InvalidArgument(ErrandryError, ValueError):
    """An argument has the wrong type or value. Nothing was changed."""


class TooLarge(InvalidArgument):
    """A text or a JSON value is larger than `Config.max_text_bytes`."""


class NotFound(ErrandryError, LookupError):
    """No run, task, dead letter or open question has that id."""


class InvalidState(ErrandryError):
    """The call doesn't apply now, such as `retry` of a task that hasn't ended."""


class QueueFull(ErrandryError):
    """The session's user lane, or its inbox, is full. Nothing was stored or dropped."""


class RunEnded(ErrandryError):
    """The run was cancelled or has ended, so it can do no more through the engine."""


class Closed(ErrandryError):
    """The orchestrator isn't open."""


class StorageError(ErrandryError):
    """The database failed. Whether the call took effect is unknown."""


class DatabaseInUse(StorageError):
    """Another orchestrator owns the database."""


class NotOurDatabase(StorageError):
    """The file isn't an errandry database. It was left untouched."""


class NewerSchema(StorageError):
    """A later release wrote the database. It was left untouched."""


class ToolError(ErrandryError):
    """Raise it in a tool's handler to tell the model what to mend."""

    def __init__(self, message: str, code: str = "tool_error") -> None:
        super().__init__(message)
        self.code = code


class PolicyDenied(ToolError):
    """Raise it in a policy hook to refuse."""

    def __init__(self, message: str = "The host's policy doesn't allow this.") -> None:
        super().__init__(message, "policy_denied")


class RetryAfter(ErrandryError):
    """Raise it in `deliver` to be offered the message again after `seconds`."""

    def __init__(self, seconds: float | timedelta) -> None:
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        super().__init__(f"retry after {self.seconds} s")


class Undeliverable(ErrandryError):
    """Raise it in `deliver` if no retry can help. The message becomes a dead letter.

    `ctx.ask` raises it when that happens to its question.
    """
