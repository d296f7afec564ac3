"""What the core remembers. A struct's fields are stored; its other attributes are rebuilt on loading.

A field that has its default is left out of the file, so changing a default changes the format.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from msgspec import Struct

from errandry.config import Lane
from errandry.core.values import Address, Answer, Row, StoredItem, Yield
from errandry_spec.journal import MachineName
from errandry_spec.models import AgentDefinition, AgentRunKind, EventKind, MessageKind, Spend, SubagentSpec, Trigger
from errandry_statemachines.states import IDLE, PENDING, QUEUED

Table = Literal["chats", "runs", "tasks", "events", "messages", "origins", "keys"]

NO_SPEND = Spend.model_construct()  # which builds no validator at import
_LANES: dict[AgentRunKind, Lane] = {
    AgentRunKind.MAIN: "main",
    AgentRunKind.SUBAGENT: "subagent",
    AgentRunKind.CRON: "cron",
    AgentRunKind.CLI: "cron",
}


class Stored(Struct, eq=False, omit_defaults=True):
    """Each record is one of a kind: it equals only itself."""


class Origin(Stored, kw_only=True):
    """What one user message or one job has caused so far."""

    table: ClassVar[Table] = "origins"

    id: str
    tasks: int = 0
    wakes: int = 0
    tokens: int = 0
    cost: float = 0
    user_told: bool = False
    may_send: bool = True
    used_at: float = 0


class Key(Stored, kw_only=True):
    """An idempotency key, and the id of what its first use made."""

    table: ClassVar[Table] = "keys"

    id: str
    made: str
    used_at: float


class Chat(Stored, kw_only=True, dict=True):
    """A root session."""

    table: ClassVar[Table] = "chats"
    machine: ClassVar[MachineName] = "session"

    id: str
    state: str = IDLE
    generation: int = 0
    route: str | None = None
    yields: tuple[Yield, ...] = ()

    def __post_init__(self) -> None:
        self.session = Session(self.id, self, None)
        self.outbox: dict[str | None, dict[str, Message]] = {}
        self.stops: tuple[Stop, ...] = ()
        self.yield_origins: dict[str, Origin] = {}  # no live work may be left to hold these

    @property
    def in_turn(self) -> bool:
        return self.session.run is not None

    @property
    def has_user_message(self) -> bool:
        return bool(self.session.queue)

    @property
    def stopped_work_remains(self) -> bool:
        return (
            self.in_turn
            or any(task.stopped for task in self.session.children.values())
            or any(message.withdrawn for line in self.outbox.values() for message in line.values())
        )

    @property
    def at_rest(self) -> bool:
        """Nothing will happen here until a command comes."""
        session = self.session
        if session.run or session.queue or session.children or self.outbox:
            return False
        return not any(event.state == PENDING for event in session.events.values())


class Session:
    """The live work of a chat or a task."""

    __slots__ = ("alarm", "chat", "children", "events", "id", "kind", "lane", "owner", "queue", "run", "task")

    def __init__(self, id: str, chat: Chat, task: "Task | None") -> None:
        self.id = id
        self.chat = chat
        self.task = task
        self.owner = task or chat
        self.kind = task.kind if task else AgentRunKind.MAIN
        self.lane = _LANES[self.kind]
        self.run: Run | None = None
        self.queue: dict[str, Run] = {}
        self.events: dict[str, Event] = {}
        self.children: dict[str, Task] = {}
        self.alarm: float | None = None


class Links:
    """What ties live work to the rest of memory."""

    __slots__ = ("origin", "own", "session")

    session: Session
    origin: Origin
    own: Session  # a task's, until it ends


class Work(Links, Stored, kw_only=True):
    """A run, a task, an event or a message."""

    table: ClassVar[Table]
    machine: ClassVar[MachineName]

    id: str
    state: str
    chat_id: str
    session_id: str
    generation: int
    origin_id: str
    address: Address
    created_at: float
    updated_at: float = 0
    ended_at: float | None = None
    reason: str | None = None

    def journal_links(self) -> tuple[str, str | None, str | None]:
        """The journal's `kind`, `run_id` and `task_id`."""
        raise NotImplementedError


class Execution(Work, kw_only=True):
    """What a run and a task have in common."""

    state: str = QUEUED
    kind: AgentRunKind
    depth: int = 0
    parent_run_id: str | None = None
    started_at: float | None = None
    deadline: float | None = None
    outcome: str | None = None  # the terminal state that it is being taken to
    stopped: bool = False  # its end must wake nobody
    answer: Answer | None = None
    error: str = ""
    usage: Spend = NO_SPEND

    @property
    def duration(self) -> float | None:
        """From start to end. A restart may have found the clock set back."""
        return None if self.started_at is None or self.ended_at is None else max(self.ended_at - self.started_at, 0)


class Run(Execution, kw_only=True, dict=True):
    table = "runs"
    machine = "run"

    trigger: Trigger
    task_id: str | None = None
    input: StoredItem | None = None  # moves to the history when the run starts
    steer: bool = False
    hosted: bool = False
    yielded: bool = False
    taken_by: str | None = None
    spawned: tuple[str, ...] = ()  # a continuation's `spawns`, which a retry of its event inherits
    open_calls: dict[str, str] = {}  # call id to tool name

    def __post_init__(self) -> None:
        self.permit = False
        self.unplaced = False
        self.calls: dict[str, Call] = {}
        self.waits: dict[Call, Wait] = {}
        self.leases: dict[str, Event] = {}
        self.followers: tuple[Run, ...] = ()
        self.spawns = list(self.spawned)  # by this run, and by earlier attempts at its event
        self.earlier_spawns = self.spawned  # those that this attempt hasn't asked for again
        self.last_said: Row | None = None
        self.called_since_said = False
        self.woken_to_wrap_up = False

    @property
    def lane(self) -> Lane:
        return _LANES[self.kind]

    @property
    def only_waits(self) -> bool:
        """It waits, and each host tool in flight is itself blocked on one of those waits."""
        blocked = [call for call, wait in self.waits.items() if not wait.over]
        for call in self.calls.values() if blocked else ():
            if call.needs_permit and not any(call.id in inner.within for inner in blocked):
                return False
        return bool(blocked)

    def journal_links(self) -> tuple[str, str | None, str | None]:
        return self.trigger, self.taken_by, self.task_id


class Task(Execution, kw_only=True):
    table = "tasks"
    machine = "task"

    run_id: str = ""
    parent_task_id: str | None = None
    retry_of: str | None = None
    spec: SubagentSpec
    agent: AgentDefinition | None = None
    ancestry: tuple[str, ...] = ()  # the named agents above it
    max_depth: int
    tools: tuple[str, ...] | None = None  # None, for a job, is all of them
    remote: bool = False
    steer: bool = False
    foreground_call: str | None = None
    group_id: str | None = None
    group_deadline: float | None = None
    yields: tuple[Yield, ...] = ()
    wrap_up: Literal["time", "budget"] | None = None
    wrapping_up: bool = False  # it has taken the warning
    overspent: bool = False  # it has reported usage since the budget was spent
    signal_times: tuple[float, ...] = ()
    not_taken: tuple[str, ...] = ()  # messages sent to it that no run has been shown
    reply: Row | None = None  # a job's answer, until the job ends
    data: Any = None

    @property
    def child_session_id(self) -> str:
        return f"{self.session_id}:{self.id}"

    @property
    def is_job(self) -> bool:
        return self.depth == 0

    @property
    def title(self) -> str:
        return self.spec.label or " ".join(self.spec.task[:200].split())[:80]

    @property
    def timeout(self) -> float:
        assert self.spec.timeout_seconds is not None
        return self.spec.timeout_seconds

    @property
    def partial(self) -> bool:
        return self.answer is not None and (self.outcome is not None or self.wrapping_up)

    @property
    def in_turn(self) -> bool:
        return self.own.run is not None

    @property
    def outstanding(self) -> bool:
        return bool(self.own.children or self.own.events or self.own.queue)

    def journal_links(self) -> tuple[str, str | None, str | None]:
        return str(self.kind), None if self.retry_of else self.parent_run_id, self.parent_task_id


class Leasable(Work, kw_only=True):
    """What the lease machine governs."""

    state: str = PENDING
    item: StoredItem
    row_seq: int | None = None
    attempts: int = 0
    due_at: float = 0
    lease: str | None = None  # the fencing token
    came_from: str = PENDING


class Event(Leasable, kw_only=True):
    """In an inbox. Its lease's token is the id of the run that holds it."""

    table = "events"
    machine = "event"

    kind: EventKind
    steer: bool = False
    group_id: str | None = None
    passed_over: int = 0  # user turns that began while it was ready
    spawned: tuple[str, ...] = ()  # by failed attempts
    claimed_by_call: str | None = None

    def journal_links(self) -> tuple[str, str | None, str | None]:
        return self.kind, self.lease, self.item.task_id


class Message(Leasable, kw_only=True):
    """In a chat's outbox. `session_id` is the session whose history has its row."""

    table = "messages"
    machine = "message"

    kind: MessageKind
    code: str | None = None
    data: Any = None
    run_id: str | None = None
    task_id: str | None = None
    stale_at: float
    place: int  # its order in its route's line
    deadline: float = 0  # of the send in flight
    withdrawn: bool = False

    def journal_links(self) -> tuple[str, str | None, str | None]:
        return self.kind, self.run_id, self.task_id


Record = Chat | Work | Origin | Key


@dataclass(eq=False, slots=True)
class Call:
    """A request of a run that is in flight."""

    run_id: str
    id: str = ""
    within: tuple[str, ...] = ()  # the host tools whose handlers made it
    needs_permit: bool = False
    events: tuple[Event, ...] = ()  # what it took, which goes back if its caller never sees the answer
    messages: tuple[tuple[Run, Row], ...] = ()  # likewise, each with the row that taking it wrote
    warning: Row | None = None  # likewise, to wrap up
    ending: Any = None  # what ended its wait; None while it waits, or if it was cut short

    @property
    def took_something(self) -> bool:
        return bool(self.events or self.messages or self.warning)


@dataclass(eq=False, slots=True)
class Wait:
    """What a call is blocked on: any of these ends it."""

    deadline: float | None = None
    tasks: tuple[Task, ...] = ()
    steering: bool = False
    question: Message | None = None
    behind: str | None = None  # the session whose turn the run's own code waits for; only that code ends this
    over: bool = False
    result: Any = None


@dataclass(eq=False, slots=True)
class Stop:
    """A stop, from its transaction until all that it hit has ended."""

    scope: Literal["all", "turn"]
    runs: list[Run] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    awaited: list[Work] = field(default_factory=list)
