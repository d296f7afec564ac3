"""A group of changes as one SQL statement.

Between two statements the writer's thread must win the interpreter back, which a busy event loop makes take
milliseconds. So the rows of all tables go into one temporary view, whose triggers put each where it belongs.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from errandry.core.records import Chat, Work
from errandry.core.world import Changes
from errandry.store.codec import encode
from errandry.store.driver import Statement

FIRINGS_PER_ROW = 64
_MAX_ROWS = 2048  # SQLite takes 32,766 parameters at most
_KEPT_CHARS = 2**18

_WORK = (
    "VALUES (new.a, new.b, new.c, new.d, nullif(new.e, ''), new.doc)"
    " ON CONFLICT (id) DO UPDATE SET state = excluded.state, ended_at = excluded.ended_at, doc = excluded.doc"
)
_USED = "VALUES (new.a, new.b, new.doc) ON CONFLICT (id) DO UPDATE SET used_at = excluded.used_at, doc = excluded.doc"
_WRITES = {
    **{table: f"INSERT INTO {table} {_WORK}" for table in ("runs", "tasks", "events", "messages")},
    **{table: f"INSERT INTO {table} {_USED}" for table in ("origins", "keys")},
    "chats": "INSERT INTO chats VALUES (new.a, new.b, new.doc)"
    " ON CONFLICT (id) DO UPDATE SET state = excluded.state, doc = excluded.doc",
    "new_row": "INSERT INTO history VALUES (new.a, new.b, new.c, new.doc)",
    # A row that was pruned stays gone. In a file from format 2, its number may since have gone to another session.
    "old_row": "UPDATE history SET doc = new.doc WHERE seq = new.a AND session_id = new.b",
    "removed_row": "DELETE FROM history WHERE seq = new.a",
    "journal": "INSERT INTO journal VALUES (new.a, new.b, new.c, new.doc, new.d)",
}
_NUMBERS = {name: number for number, name in enumerate(_WRITES, 1)}
_NO_ROW = [0] * 7  # zeros, and '' for a null: sqlite3 is ten times slower to bind None

SET_UP = [
    "CREATE TEMP VIEW IF NOT EXISTS writes (number, a, b, c, d, e, doc) AS VALUES (0, 0, 0, 0, 0, 0, 0)",
    *(
        f"CREATE TEMP TRIGGER IF NOT EXISTS write_{name} INSTEAD OF INSERT ON writes"
        f" WHEN new.number = {_NUMBERS[name]} BEGIN {write}; END"
        for name, write in _WRITES.items()
    ),
]


def statements(changes: Changes) -> Iterator[Statement]:
    """One, unless the group is very large."""
    cells, width = _cells(changes), len(_NO_ROW)
    for start in range(0, len(cells), _MAX_ROWS * width):
        part = cells[start : start + _MAX_ROWS * width]
        rows = len(part) // width
        # Padded by an eighth or so, so that a few prepared statements serve every group.
        padding = -rows % (1 << max(rows.bit_length() - 3, 0))
        yield _insert(rows + padding), part + _NO_ROW * padding
        # A prepared statement keeps its last values, so large ones are replaced by rows that write nothing.
        if sum(map(len, part[width - 1 :: width])) > _KEPT_CHARS:
            yield _insert(rows + padding), _NO_ROW * (rows + padding)


@cache
def _insert(rows: int) -> str:
    return "INSERT INTO writes VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * rows)


def _cells(changes: Changes) -> list[Any]:
    cells: list[Any] = []
    for record in changes.records:
        table, doc = _NUMBERS[record.table], encode(record).decode()
        if isinstance(record, Work):
            ended_at = "" if record.ended_at is None else record.ended_at
            cells += table, record.id, record.chat_id, record.session_id, record.state, ended_at, doc
        else:
            cells += table, record.id, record.state if isinstance(record, Chat) else record.used_at, 0, 0, 0, doc
    for row in changes.rows.values():
        write = _NUMBERS["new_row" if row.seq > changes.rows_before else "old_row"]
        cells += write, row.seq, row.session_id, row.generation, 0, 0, encode(row.item).decode()
    for seq in changes.removed_rows:
        cells += _NUMBERS["removed_row"], seq, 0, 0, 0, 0, ""
    for start in range(0, len(changes.journal), FIRINGS_PER_ROW):
        firings = changes.journal[start : start + FIRINGS_PER_ROW]
        first, last = firings[0], firings[-1]
        begins_step = int(first.seq == first.step)
        cells += _NUMBERS["journal"], last.seq, last.at, begins_step, changes.rows_after, 0, encode(firings).decode()
    return cells
