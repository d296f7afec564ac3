"""The names of the states, and how a run's or a task's state shows as a status and a phase."""

from typing import Final

QUEUED: Final = "queued"
ACTIVE: Final = "active"
WAITING: Final = "waiting"
CANCELLING: Final = "cancelling"
WORKING: Final = "working"
YIELDED: Final = "yielded"
SUCCEEDED: Final = "succeeded"
FAILED: Final = "failed"
TIMED_OUT: Final = "timed_out"
CANCELLED: Final = "cancelled"
LOST: Final = "lost"

PENDING: Final = "pending"
LEASED: Final = "leased"
HELD: Final = "held"
CONSUMED: Final = "consumed"
DEAD_LETTER: Final = "dead_letter"
DISCARDED: Final = "discarded"

IDLE: Final = "idle"
BUSY: Final = "busy"
STOPPING: Final = "stopping"
STOPPED: Final = "stopped"

PHASES: Final = frozenset({ACTIVE, WAITING, CANCELLING, WORKING, YIELDED})


def status_of(state: str) -> str:
    return "running" if state in PHASES else state


def phase_of(state: str) -> str | None:
    return state if state in PHASES else None
