"""Records as rows, and back."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from errandry.core.records import Chat, Event, Key, Message, Origin, Record, Run, Table, Task
from errandry.core.world import Changes
from errandry.errors import StorageError
from errandry.store.driver import Statement
from errandry_spec.models import Item
from errandry_spec.values import explain

R = TypeVar("R", bound=Record)

KINDS: dict[Table, type[Record]] = {kind.table: kind for kind in (Chat, Run, Task, Event, Message, Origin, Key)}
_WORK = ("id", "chat_id", "session_id", "state", "ended_at")
_COLUMNS: dict[str, tuple[str, ...]] = {
    "chats": ("id", "state"),
    "runs": _WORK,
    "tasks": _WORK,
    "events": _WORK,
    "messages": _WORK,
    "origins": ("id", "used_at"),
    "keys": ("id", "used_at"),
}
_READ_COLUMNS = {table: attrgetter(*columns) for table, columns in _COLUMNS.items()}
_MAX_ROWS_PER_STATEMENT = 256


@cache
def _adapter(table: Table) -> TypeAdapter[Any]:
    return TypeAdapter(KINDS[table])


def decode(kind: type[R], doc: str) -> R:
    try:
        record: R = _adapter(kind.table).validate_json(doc)
    except ValidationError as error:
        raise StorageError(f"a row of {kind.table} is damaged, {str(doc)[:32]!r}...: {explain(error)}") from None
    return record


def encode(record: Record) -> str:
    return _adapter(record.table).serializer.to_json(record, exclude_none=True).decode()


def encode_item(item: Item) -> bytes:
    return Item.__pydantic_serializer__.to_json(item, exclude_defaults=True)


def statements(changes: Changes) -> Iterator[Statement]:
    tables: dict[str, list[tuple[Any, ...]]] = {}
    for record in changes.records:
        tables.setdefault(record.table, []).append((*_READ_COLUMNS[record.table](record), encode(record)))
    tables["history"] = [
        (seq, session_id, generation, encode_item(item).decode())
        for seq, session_id, generation, item in changes.rows.values()
    ]
    tables["journal"] = changes.journal
    for table, rows in tables.items():
        yield from _upserts(table, rows)


def _upserts(table: str, rows: Sequence[tuple[Any, ...]]) -> Iterator[Statement]:
    """Many rows to a statement: the writer must win the GIL back from the event loop after each one.

    The counts are powers of two, so that a few prepared statements serve every batch.
    """
    start = 0
    while left := len(rows) - start:
        count = min(1 << (left.bit_length() - 1), _MAX_ROWS_PER_STATEMENT)
        yield _upsert(table, len(rows[0]), count), list(chain.from_iterable(rows[start : start + count]))
        start += count


@cache
def _upsert(table: str, width: int, count: int) -> str:
    insert = f"INSERT INTO {table} VALUES " + ", ".join([f"({', '.join('?' * width)})"] * count)
    if table == "journal":
        return insert
    if table == "history":  # the number of a row that was pruned may since have gone to another session's
        return f"{insert} ON CONFLICT (seq) DO UPDATE SET doc = excluded.doc WHERE session_id = excluded.session_id"
    changing = [column for column in (*_COLUMNS[table], "doc") if not column.endswith("id")]
    return f"{insert} ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in changing)
