"""The core's whole state, and the only way to change a record's `state`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from errandry.config import Config
from errandry.core.alarms import Alarms
from errandry.core.effects import Effect, Settled
from errandry.core.lanes import Lane
from errandry.core.records import Chat, Execution, Message, Origin, Record, Run, Session, Table, Wait, Work
from errandry.core.values import Address, Firing, Row
from errandry_spec.journal import CREATE
from errandry_statemachines import BY_JOURNAL_NAME, Cause

R = TypeVar("R", bound=Record)
W = TypeVar("W", bound=Work)
Need = tuple[Table, str]
_FIRST_ID = 0x1A2B3C4D5E  # of fixed width, and without the run of zeros that a model would miscount


class NotLoaded(Exception):
    """The command names rows that aren't in memory. Load them, and give the command again."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = set(needs)


@dataclass
class Changes:
    """What the steps since the last commit have produced."""

    rows_before: int  # history rows up to this number are from earlier commits
    rows_after: int = 0
    records: dict[Record, None] = field(default_factory=dict)
    rows: dict[int, Row] = field(default_factory=dict)
    removed_rows: list[int] = field(default_factory=list)
    journal: list[Firing] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    used: dict[Record, None] = field(default_factory=dict)  # unchanged, but to be let go of with the rest

    @property
    def to_write(self) -> bool:
        return bool(self.records or self.rows or self.removed_rows)


class World:
    """All live work, and whatever else has changed since the last commit."""

    def __init__(self, config: Config, *, tag: str, seq: int = 0, row_seq: int = 0) -> None:
        self.config = config
        self.tag = tag  # four hex digits that keep ids apart from those of a restored backup
        self.seq = seq
        self.row_seq = row_seq
        self.now = 0.0
        self.step = seq + 1
        self.admitting = True  # whether turns start
        self.sending = True
        self.closing = False
        self.records: dict[Need, Record] = {}
        self.absent: set[Need] = set()  # just looked for on disk, and not there
        self.lanes = {name: Lane(permits) for name, permits in config.lanes.items()}
        self.alarms = Alarms()
        self.questions: dict[str, tuple[Run, Wait]] = {}
        self.at_work: set[str] = set()  # the chats that aren't at rest
        self.touched: dict[Session, None] = {}
        self.changes = Changes(row_seq)

    def require(self, *needs: Need) -> None:
        if missing := [need for need in needs if need not in self.records and need not in self.absent]:
            raise NotLoaded(missing)

    def find(self, kind: type[R], id: str) -> R | None:
        """The record, wherever it is; None if there is no such record."""
        found = self.in_memory(kind, id)
        if found is None:
            self.require((kind.table, id))
        return found

    def in_memory(self, kind: type[R], id: str) -> R | None:
        return self.records.get((kind.table, id))  # type: ignore[return-value]

    def next_id(self, prefix: str) -> str:
        """The id for what is created next. Ids sort by age."""
        return self.format_id(prefix, self.seq + 1)

    def format_id(self, prefix: str, number: int) -> str:
        return f"{prefix}_{_FIRST_ID + number:x}{self.tag}"

    def create(self, kind: type[W], session: Session, origin: Origin, address: Address, /, **fields: Any) -> W:
        if "id" not in fields:
            fields["id"] = self.next_id(kind.machine)
        fields.setdefault("session_id", session.id)
        fields.setdefault("generation", session.owner.generation)
        work = kind(chat_id=session.chat.id, origin_id=origin.id, address=address, created_at=self.now, **fields)
        work.session, work.origin = session, origin
        self.add(work)
        return work

    def add(self, record: Work | Chat) -> None:
        assert record.state in BY_JOURNAL_NAME[record.machine].initial
        self.records[record.table, record.id] = record
        self._journal(record, None, CREATE, record.reason if isinstance(record, Work) else None)

    def fire(
        self,
        record: Work | Chat,
        trigger: str,
        reason: str | None = None,
        *,
        token: str | None = None,
        last_attempt: bool = False,
    ) -> None:
        source = record.state
        BY_JOURNAL_NAME[record.machine].fire(record, trigger, Cause(self.now, token, last_attempt))
        self._journal(record, source, trigger, reason)

    def _journal(self, record: Work | Chat, source: str | None, trigger: str, reason: str | None) -> None:
        self.seq += 1
        kind = run_id = task_id = route = None
        if isinstance(record, Chat):
            chat_id = session_id = record.id
        else:
            chat_id, session_id = record.chat_id, record.session_id
            kind, run_id, task_id = record.journal_links()
            record.updated_at = self.now
            if source is None and isinstance(record, Message):
                route = record.address.route_key
            if record.state in BY_JOURNAL_NAME[record.machine].terminal:
                record.ended_at = self.now
                if isinstance(record, Execution):
                    self.changes.effects.append(Settled(record.id, record))
            if reason is not None:
                record.reason = reason
        # fmt: off
        self.changes.journal.append(Firing(
            self.seq, self.step, self.now, record.machine, record.id, source, trigger, record.state, reason,
            kind, chat_id, session_id, run_id, task_id, route,
        ))
        # fmt: on
        self.changes.records[record] = None
        self.touched[record.session] = None

    def store(self, record: Record) -> None:
        """Store a change that gives no session anything to do."""
        self.changes.records[record] = None

    def save(self, record: Work | Chat) -> None:
        """Store a change to anything but the state, and have the session looked at."""
        self.changes.records[record] = None
        self.touched[record.session] = None

    def touch(self, session: Session) -> None:
        """Have the session looked at before this step ends."""
        self.touched[session] = None

    def emit(self, effect: Effect) -> None:
        self.changes.effects.append(effect)

    def has_come(self, session: Session, moment: float | None) -> bool:
        """Whether `moment` has come. If not, the session is looked at again when it does."""
        if moment is None:
            return False
        if moment > self.now and (session.alarm is None or moment < session.alarm):
            session.alarm = moment
        return moment <= self.now

    def take_changes(self) -> Changes:
        taken, self.changes = self.changes, Changes(self.row_seq)
        taken.rows_after = self.row_seq
        return taken
