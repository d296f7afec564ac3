"""The four machines of the specification. The engine executes these very objects."""

from errandry_statemachines.machine import Cause, IllegalTrigger, StateMachine, Step
from errandry_statemachines.tables import BY_JOURNAL_NAME, LEASE, MACHINES, RUN, SESSION, TASK

__all__ = [
    "BY_JOURNAL_NAME",
    "LEASE",
    "MACHINES",
    "RUN",
    "SESSION",
    "TASK",
    "Cause",
    "IllegalTrigger",
    "StateMachine",
    "Step",
]
