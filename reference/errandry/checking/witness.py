"""What can be seen of an engine from outside, and what must be remembered to judge it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from errandry.config import Config
from errandry.core.records import Event, Message, Run, Task, Work
from errandry.core.values import Address, Firing, Row, StoredItem
from errandry_spec.models import Item
from errandry_statemachines import MACHINES
from errandry_statemachines.states import ACTIVE, CANCELLING, DEAD_LETTER, HELD, IDLE, LEASED, STOPPED, WAITING

W = TypeVar("W", bound=Work)

ENDED = frozenset(state for machine in MACHINES for state in machine.terminal)
STARTED = frozenset({ACTIVE, WAITING, CANCELLING})
_AT_REST = ENDED | {HELD, DEAD_LETTER, IDLE, STOPPED}


@dataclass(slots=True)
class Seen:
    """What reached the disk in one step, or what the host and the agents have noticed since."""

    firings: Sequence[Firing] = ()
    records: Sequence[Work] = ()  # as stored, so only their fields count
    rows: Collection[Row] = ()
    removed_rows: Collection[int] = ()
    ends_commit: bool = True  # if not, the records may be ahead of the firings
    restarted: bool = False
    accepted: Sequence[str] = ()  # ids that a call has returned
    shown: Sequence[tuple[str, Sequence[Item | StoredItem]]] = ()  # a run, and its inputs or steering
    began: Sequence[str] = ()  # runs whose agents were called
    working: Collection[str] = ()  # runs whose agents aren't blocked, and weren't told to stop
    yielders: Collection[str] = ()  # runs whose yields still stand
    offered: Sequence[str] = ()  # messages passed to `deliver`
    stop_returned: Collection[str] = ()  # what a stop that has now returned had in its scope


@dataclass
class Witness:
    """It knows the settings, the journal, the stored records and what the host did, and nothing of the core."""

    config: Config
    states: dict[str, str] = field(default_factory=dict)  # by the journal
    live: dict[str, Work] = field(default_factory=dict)  # oldest first
    addresses: dict[str, Address] = field(default_factory=dict)  # of live work, as first stored
    asked: list[tuple[str, str]] = field(default_factory=list)  # a chat, and "user", "job" or "retry"
    typed: list[tuple[str, str]] = field(default_factory=list)  # a chat, and a user's text that has no row yet
    delivered: set[str] = field(default_factory=set)  # `deliver` has returned for these
    replayed: set[str] = field(default_factory=set)  # these have lost their place in the line
    rows: dict[str, int] = field(default_factory=dict)  # the history row of each event and user message
    user_rows: dict[int, tuple[str, str]] = field(default_factory=dict)  # what was typed, by its row
    unseen: set[str] = field(default_factory=set)  # steering that was taken, and hasn't reached its agent
    begun: set[str] = field(default_factory=set)
    permits: set[str] = field(default_factory=set)
    stopped: set[str] = field(default_factory=set)  # live work that a stop has hit, and the events that it left
    silenced: set[str] = field(default_factory=set)  # chats whose user hasn't written since a stop
    closing: bool = False  # queued work stays queued
    overtaken: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the chats served while this waited

    def get(self, kind: type[W], id: str | None) -> W | None:
        work = self.live.get(id or "")
        return work if isinstance(work, kind) else None

    def each(self, kind: type[W]) -> list[W]:
        return [work for work in self.live.values() if type(work) is kind]

    def forget(self, id: str) -> None:
        """Of what has ended, only the state is kept."""
        for notes in (self.live, self.addresses, self.rows, self.overtaken):
            notes.pop(id, None)
        for ids in (self.delivered, self.replayed, self.stopped, self.unseen):
            ids.discard(id)

    def unfinished(self) -> list[str]:
        """What must still move on, even if nobody asks for anything more."""
        return [f"{id} is {state}" for id, state in self.states.items() if state not in _AT_REST]

    def scope_of_stop(self, chat_id: str, scope: str) -> list[str]:
        """The work and the events that a stop would be answerable for, were it called now."""
        members = [work for work in self.live.values() if work.chat_id == chat_id and work.id in self.states]
        if scope == "turn":
            members = list(self._turn(members))
        return [
            work.id
            for work in members
            if self.states[work.id] != DEAD_LETTER and not (isinstance(work, Message) and work.kind == "notice")
        ]

    def _turn(self, members: list[Work]) -> Iterable[Work]:
        """The current turn, its foreground children at any depth, and their messages and leases."""
        hit: set[str | None] = set()
        for work in sorted(members, key=lambda work: not isinstance(work, Run) or work.task_id is not None):
            match work:
                case Run(task_id=None):
                    is_hit = self.states[work.taken_by or work.id] in STARTED
                case Run():
                    is_hit = work.task_id in hit
                case Task():
                    is_hit = work.parent_task_id in hit or (bool(work.foreground_call) and work.parent_run_id in hit)
                case Message():
                    is_hit = work.run_id in hit or work.task_id in hit
                case _:
                    is_hit = isinstance(work, Event) and self.states[work.id] == LEASED and work.lease in hit
            if is_hit:
                hit.add(work.id)
                yield work
