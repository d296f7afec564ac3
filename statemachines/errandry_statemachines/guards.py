"""The guards, and the facts that they read from a subject. A guard's docstring is published."""

from typing import Protocol

from errandry_statemachines.machine import Cause, Guard
from errandry_statemachines.states import HELD


class RunFacts(Protocol):
    @property
    def permit(self) -> bool: ...
    @property
    def only_waits(self) -> bool: ...
    @property
    def outcome(self) -> str | None: ...
    @property
    def taken_by(self) -> str | None: ...


class TaskFacts(Protocol):
    @property
    def in_turn(self) -> bool: ...
    @property
    def outstanding(self) -> bool: ...


class LeaseFacts(Protocol):
    @property
    def due_at(self) -> float: ...
    @property
    def lease(self) -> str | None: ...
    @property
    def came_from(self) -> str: ...


class SessionFacts(Protocol):
    @property
    def in_turn(self) -> bool: ...
    @property
    def stopped_work_remains(self) -> bool: ...
    @property
    def has_user_message(self) -> bool: ...


def has_permit(run: RunFacts, cause: Cause) -> bool:
    """The run holds a permit of its lane."""
    return run.permit


def only_waits(run: RunFacts, cause: Cause) -> bool:
    """All its open calls are engine waits."""
    return run.only_waits


def not_taken(run: RunFacts, cause: Cause) -> bool:
    """No turn has taken this message as steering."""
    return run.taken_by is None


def has_taker(run: RunFacts, cause: Cause) -> bool:
    """A running turn has taken this message as steering."""
    return run.taken_by is not None


def ran_out_of_time(run: RunFacts, cause: Cause) -> bool:
    """It was told to stop because a deadline passed."""
    return run.outcome == "timed_out"


def taker_ended(outcome: str) -> Guard:
    def guard(run: RunFacts, cause: Cause) -> bool:
        return run.taken_by is not None and run.outcome == outcome

    guard.__name__ = f"taker_{outcome}"
    guard.__doc__ = f"The turn that took this message ended as `{outcome}`."
    return guard


def in_turn(subject: TaskFacts | SessionFacts, cause: Cause) -> bool:
    """A run has the session."""
    return subject.in_turn


def between_turns(subject: TaskFacts | SessionFacts, cause: Cause) -> bool:
    """No run has the session."""
    return not subject.in_turn


def awaits_more(task: TaskFacts, cause: Cause) -> bool:
    """Its run has ended, and it has live children or unread events."""
    return not task.in_turn and task.outstanding


def nothing_left(task: TaskFacts, cause: Cause) -> bool:
    """It has no run, no live child and no unread event."""
    return not task.in_turn and not task.outstanding


def is_due(item: LeaseFacts, cause: Cause) -> bool:
    """Its backoff has passed, and its group doesn't keep it back."""
    return item.due_at <= cause.now


def holds_lease(item: LeaseFacts, cause: Cause) -> bool:
    """The caller's fencing token is that of the current lease."""
    return item.lease is not None and cause.token == item.lease


def was_last_attempt(item: LeaseFacts, cause: Cause) -> bool:
    """The caller holds the lease, and no attempt is left."""
    return holds_lease(item, cause) and cause.last_attempt


def came_from_held(item: LeaseFacts, cause: Cause) -> bool:
    """The caller holds the lease, which was taken from `held`."""
    return holds_lease(item, cause) and item.came_from == HELD


def all_stopped(session: SessionFacts, cause: Cause) -> bool:
    """Every run, task and send that a stop hit has ended."""
    return not session.stopped_work_remains


def has_user_message(session: SessionFacts, cause: Cause) -> bool:
    """A user's message is queued."""
    return session.has_user_message
