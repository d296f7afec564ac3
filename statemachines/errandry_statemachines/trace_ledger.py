"""What a trace has shown so far: the live work, indexed so that each rule costs constant time."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from errandry_spec.journal import CREATE, JournalEntry
from errandry_statemachines.states import ACTIVE, CANCELLING, DEAD_LETTER, LEASED, PENDING, QUEUED, WAITING
from errandry_statemachines.tables import BY_JOURNAL_NAME

K = TypeVar("K", bound=Hashable)

STARTED = frozenset({ACTIVE, WAITING, CANCELLING})
ENDED_IDS_KEPT = 50_000


def quoted(name: str | None) -> str:
    """Text from a trace, safe for a terminal and of bounded length."""
    return "null" if name is None else repr(name[:120])[1:-1]


@dataclass(eq=False, slots=True)
class Chat:
    id: str
    complete: bool  # the trace holds its whole life, so what it hasn't shown doesn't exist
    state: str | None = None
    stopped_at: int = 0  # the line of its last stop
    reset_at: int = 0


@dataclass(eq=False, slots=True)
class Subject:
    """A run, a task, an event, a message, or a chat's own machine."""

    first: JournalEntry
    chat: Chat
    born_at: int  # the line of its creation; 0 if that was pruned
    state: str | None
    holder: str | None = None  # the run that leases this event, or took this run as steering
    came_from: str | None = None
    first_run: "Subject | None" = None  # a task's
    hit: bool = False  # by a stop, and it hasn't come to rest since
    in_order: bool = False  # a message that has its place in its route's line

    def __str__(self) -> str:
        return f"{self.first.machine} {quoted(self.first.id)}"

    @property
    def ended(self) -> bool:
        return self.state in BY_JOURNAL_NAME[self.first.machine].terminal

    @property
    def is_chats_own(self) -> bool:
        return self.first.session_id == self.first.chat_id

    @property
    def line(self) -> tuple[str, str | None]:
        return self.first.chat_id, self.first.route

    @property
    def is_stoppable(self) -> bool:
        """Whether a stop must deal with it."""
        match self.first.machine:
            case "event":
                return self.is_chats_own and self.state in (PENDING, LEASED)
            case "message":
                return self.first.kind != "notice" and self.state in (PENDING, LEASED)
        return not self.ended


class Groups(Generic[K]):
    """Subjects by key, oldest first. An empty group takes no memory."""

    def __init__(self) -> None:
        self._groups: dict[K, OrderedDict[Subject, None]] = {}

    def keep(self, key: K, subject: Subject, belongs: bool) -> None:
        group = self._groups.get(key)
        if belongs:
            if group is None:
                group = self._groups[key] = OrderedDict()
            group[subject] = None
        elif group is not None:
            group.pop(subject, None)
            if not group:
                del self._groups[key]

    def first(self, key: K, besides: Subject | None = None) -> Subject | None:
        for subject in self._groups.get(key, ()):
            if subject is not besides:
                return subject
        return None

    def take(self, key: K) -> list[Subject]:
        return list(self._groups.pop(key, ()))


@dataclass
class StepFacts:
    """What the open step has done, for the rules that are judged at its end."""

    completions: dict[str | None, Subject] = field(default_factory=dict)  # by task id
    given_events: set[str | None] = field(default_factory=set)  # run ids
    hit: dict[str, list[Subject]] = field(default_factory=dict)  # by chat id
    ended: list[Subject] = field(default_factory=list)


class Ledger:
    def __init__(self) -> None:
        self.chats: dict[str, Chat] = {}
        self.subjects: dict[tuple[str, str | None], Subject] = {}  # live, or ended in the open step
        self.recently_ended: OrderedDict[tuple[str, str], str | None] = OrderedDict()
        self.own_sessions: dict[str, str] = {}  # of live tasks, as their runs have shown
        self.owned: set[str] = set()  # those same sessions
        self.turns = Groups[str]()  # started runs, by session
        self.queued = Groups[str]()  # likewise queued runs
        self.outstanding = Groups[str]()  # likewise live tasks and unread events
        self.held_by = Groups[str | None]()  # leased events and taken messages, by run
        self.unstopped = Groups[str]()  # what the next stop will hit, by chat
        self.stopping = Groups[str]()  # what a stop has hit
        self.unsent = Groups[tuple[str, str | None]]()  # by chat and route
        self.in_flight = Groups[tuple[str, str | None]]()
        self.step = StepFacts()

    def find(self, machine: str, id: str | None) -> Subject | None:
        return self.subjects.get((machine, id))

    def admit(self, entry: JournalEntry, chat: Chat, line: int) -> Subject:
        """Begin to follow what `entry` creates, or what was created in a head that is gone."""
        created = entry.trigger == CREATE
        subject = self.subjects[entry.machine, entry.id] = Subject(entry, chat, line if created else 0, entry.source)
        subject.in_order = created and entry.route is not None
        if entry.machine == "session":
            chat.state = entry.source
        elif not created:
            if entry.source == LEASED or entry.trigger in ("follow", "release"):
                subject.holder = entry.run_id if entry.machine != "message" else None
            subject.hit = chat.stopped_at > 0 and subject.is_stoppable
            self._index(subject)
        return subject

    def move(self, subject: Subject, entry: JournalEntry, line: int) -> None:
        subject.state = entry.target
        if entry.machine == "session":
            self._move_chat(subject.chat, entry, line)
            return
        if entry.target == LEASED:
            subject.came_from = entry.source
        if entry.machine == "run":
            self._move_run(subject, entry)
        elif entry.machine == "event":
            self._move_event(subject, entry)
        self._index(subject)
        if subject.ended:
            self.step.ended.append(subject)

    def close_step(self) -> None:
        for subject in self.step.ended:
            key = subject.first.machine, subject.first.id
            del self.subjects[key]
            if subject.first.machine == "task":
                self.owned.discard(self.own_sessions.pop(subject.first.id, ""))
            self.recently_ended[key] = subject.state
            if len(self.recently_ended) > ENDED_IDS_KEPT:
                self.recently_ended.popitem(last=False)
        self.step = StepFacts()

    def _move_chat(self, chat: Chat, entry: JournalEntry, line: int) -> None:
        chat.state = entry.target
        if entry.trigger == "stop":
            chat.stopped_at = line
            chat.reset_at = line if entry.reason == "reset" else chat.reset_at
            for subject in self.unstopped.take(chat.id):
                subject.hit = True
                self.stopping.keep(chat.id, subject, True)
                self.step.hit.setdefault(chat.id, []).append(subject)

    def _move_run(self, run: Subject, entry: JournalEntry) -> None:
        if entry.trigger == "take":
            run.holder = entry.run_id
        elif entry.trigger == "release":
            self.held_by.keep(run.holder, run, False)
            run.holder = None
        task = self.find("task", entry.task_id)
        if entry.task_id is not None and (task or not run.chat.complete):
            self.own_sessions[entry.task_id] = entry.session_id
            self.owned.add(entry.session_id)
        if task and entry.kind != "continuation":
            task.first_run = run

    def _move_event(self, event: Subject, entry: JournalEntry) -> None:
        if entry.target == LEASED:
            event.holder = entry.run_id
            self.step.given_events.add(entry.run_id)
        elif entry.trigger == CREATE and entry.kind == "completion":
            self.step.completions[entry.task_id] = event
            if task := self.find("task", entry.task_id):
                event.born_at = task.born_at  # it belongs to the conversation that its task began in

    def _index(self, subject: Subject) -> None:
        machine, session_id, state = subject.first.machine, subject.first.session_id, subject.state
        if machine == "run":
            self.turns.keep(session_id, subject, state in STARTED)
            self.queued.keep(session_id, subject, state == QUEUED)
        elif machine != "message":
            self.outstanding.keep(session_id, subject, not subject.ended and state != DEAD_LETTER)
        elif subject.first.route is not None:
            subject.in_order &= state in (PENDING, LEASED)
            self.unsent.keep(subject.line, subject, subject.in_order)
            self.in_flight.keep(subject.line, subject, state == LEASED)
        if subject.holder is not None:
            self.held_by.keep(subject.holder, subject, state in (LEASED, QUEUED))
        stoppable = subject.is_stoppable
        (self.stopping if subject.hit else self.unstopped).keep(subject.chat.id, subject, stoppable)
        subject.hit &= stoppable
