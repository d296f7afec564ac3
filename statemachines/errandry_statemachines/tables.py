"""Every transition of every machine.

A run is one execution of the agent. A task is a first run plus its continuations, and outlives them while
it has children or unread events. A lease hands an event to one run, or a message to one send, at a time.
A session is a chat, which `/stop` silences until its user writes again.

What a firing leads to elsewhere, such as a task's end writing an event, is a rule between the machines.
"""

from errandry_spec.journal import MachineName
from errandry_statemachines import guards as g
from errandry_statemachines.machine import StateMachine, Step
from errandry_statemachines.states import (
    ACTIVE,
    BUSY,
    CANCELLED,
    CANCELLING,
    CONSUMED,
    DEAD_LETTER,
    DISCARDED,
    FAILED,
    HELD,
    IDLE,
    LEASED,
    LOST,
    PENDING,
    QUEUED,
    STOPPED,
    STOPPING,
    SUCCEEDED,
    TIMED_OUT,
    WAITING,
    WORKING,
    YIELDED,
)

# fmt: off
RUN = StateMachine("AgentRun", initial=[QUEUED], steps=[
    Step("start",    QUEUED,      ACTIVE,      guard=g.has_permit),
    Step("wait",     ACTIVE,      WAITING,     guard=g.only_waits),
    Step("resume",   WAITING,     ACTIVE,      guard=g.has_permit),
    Step("succeed",  ACTIVE,      SUCCEEDED),
    Step("succeed",  WAITING,     SUCCEEDED),
    Step("fail",     ACTIVE,      FAILED),
    Step("fail",     WAITING,     FAILED),
    Step("lose",     ACTIVE,      LOST),
    Step("lose",     WAITING,     LOST),
    Step("cancel",   QUEUED,      CANCELLED,   guard=g.not_taken),
    Step("cancel",   ACTIVE,      CANCELLING),
    Step("cancel",   WAITING,     CANCELLING),
    Step("settle",   CANCELLING,  TIMED_OUT,   guard=g.ran_out_of_time),
    Step("settle",   CANCELLING,  CANCELLED),
    Step("record",   QUEUED,      SUCCEEDED,   guard=g.not_taken),
    Step("take",     QUEUED,      QUEUED,      guard=g.has_taker),
    Step("release",  QUEUED,      QUEUED,      guard=g.has_taker),
    Step("follow",   QUEUED,      SUCCEEDED,   guard=g.taker_ended(SUCCEEDED)),
    Step("follow",   QUEUED,      FAILED,      guard=g.taker_ended(FAILED)),
    Step("follow",   QUEUED,      TIMED_OUT,   guard=g.taker_ended(TIMED_OUT)),
    Step("follow",   QUEUED,      CANCELLED,   guard=g.taker_ended(CANCELLED)),
    Step("follow",   QUEUED,      LOST,        guard=g.taker_ended(LOST)),
])

TASK = StateMachine("BackgroundTask", initial=[QUEUED], steps=[
    Step("start",    QUEUED,      WORKING,     guard=g.in_turn),
    Step("yield",    WORKING,     YIELDED,     guard=g.awaits_more),
    Step("resume",   YIELDED,     WORKING,     guard=g.in_turn),
    Step("succeed",  WORKING,     SUCCEEDED,   guard=g.nothing_left),
    Step("succeed",  YIELDED,     SUCCEEDED,   guard=g.nothing_left),
    Step("fail",     WORKING,     FAILED,      guard=g.nothing_left),
    Step("fail",     YIELDED,     FAILED,      guard=g.nothing_left),
    Step("time_out", WORKING,     TIMED_OUT,   guard=g.nothing_left),
    Step("time_out", YIELDED,     TIMED_OUT,   guard=g.nothing_left),
    Step("cancel",   QUEUED,      CANCELLED,   guard=g.nothing_left),
    Step("cancel",   WORKING,     CANCELLED,   guard=g.nothing_left),
    Step("cancel",   YIELDED,     CANCELLED,   guard=g.nothing_left),
    Step("lose",     WORKING,     LOST,        guard=g.nothing_left),
    Step("lose",     YIELDED,     LOST,        guard=g.nothing_left),
])

LEASE = StateMachine("Inbox lease", initial=[PENDING, HELD, CONSUMED, DISCARDED], steps=[
    Step("lease",    PENDING,     LEASED,      guard=g.is_due),
    Step("lease",    HELD,        LEASED),
    Step("claim",    PENDING,     LEASED),
    Step("claim",    HELD,        LEASED),
    Step("consume",  LEASED,      CONSUMED,    guard=g.holds_lease),
    Step("fail",     LEASED,      DEAD_LETTER, guard=g.was_last_attempt),
    Step("fail",     LEASED,      HELD,        guard=g.came_from_held),
    Step("fail",     LEASED,      PENDING,     guard=g.holds_lease),
    Step("release",  LEASED,      HELD,        guard=g.came_from_held),
    Step("release",  LEASED,      PENDING,     guard=g.holds_lease),
    Step("hold",     PENDING,     HELD),
    Step("hold",     LEASED,      HELD),
    Step("wake",     HELD,        PENDING),
    Step("expire",   PENDING,     DEAD_LETTER),
    Step("replay",   DEAD_LETTER, PENDING),
    Step("discard",  PENDING,     DISCARDED),
    Step("discard",  LEASED,      DISCARDED),
    Step("discard",  HELD,        DISCARDED),
    Step("discard",  DEAD_LETTER, DISCARDED),
])

SESSION = StateMachine("Session", initial=[IDLE], steps=[
    Step("begin",    IDLE,        BUSY,        guard=g.in_turn),
    Step("end",      BUSY,        IDLE,        guard=g.between_turns),
    Step("stop",     IDLE,        STOPPING),
    Step("stop",     BUSY,        STOPPING),
    Step("stop",     STOPPING,    STOPPING),
    Step("stop",     STOPPED,     STOPPING),
    Step("settle",   STOPPING,    STOPPED,     guard=g.all_stopped),
    Step("resume",   STOPPED,     IDLE,        guard=g.has_user_message),
])
# fmt: on

MACHINES = (RUN, TASK, LEASE, SESSION)
BY_JOURNAL_NAME: dict[MachineName, StateMachine] = {
    "run": RUN,
    "task": TASK,
    "event": LEASE,
    "message": LEASE,
    "session": SESSION,
}
# The trigger that takes a started run, or a task, to each outcome.
ENDING = {SUCCEEDED: "succeed", FAILED: "fail", TIMED_OUT: "time_out", CANCELLED: "cancel", LOST: "lose"}
