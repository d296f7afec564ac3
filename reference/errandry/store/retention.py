"""Deleting what has outlived retention, a little at a time so that commits pass in between.

Each deletion chooses its rows in its own transaction, so whatever else runs meanwhile, it takes only what is old.
"""

from errandry.store.database import EMPTY_THE_LOG, Database
from errandry.store.driver import Statement

_BATCH = 200
_PAGES_AT_A_TIME = 256
_AGED = {"runs": "ended_at", "events": "ended_at", "messages": "ended_at", "origins": "used_at", "keys": "used_at"}


async def old_letters(db: Database, before: float) -> list[str]:
    """Held events and dead letters that haven't changed since `before`."""
    select = (
        "SELECT id FROM {} WHERE ended_at IS NULL AND state IN ('held', 'dead_letter')"
        " AND json_extract(doc, '$.updated_at') < ?1"
    )
    rows = await db.fetch(f"{select.format('events')} UNION ALL {select.format('messages')}", (before,))
    return [id for (id,) in rows]


async def delete_ended(db: Database, before: float) -> int:
    """Returns the number of tasks deleted. A chat's own history is never touched."""
    sessions = f"SELECT session_id || ':' || id FROM tasks WHERE {_batch('tasks', 'ended_at')}"
    their_rows = f"DELETE FROM history WHERE session_id IN ({sessions})", [before]
    deleted = await _delete(db, "tasks", "ended_at", before, their_rows)
    for table, column in _AGED.items():
        await _delete(db, table, column, before)
    # The journal is cut between steps, and its last step stays, since numbering goes on from there.
    first_kept = "SELECT seq FROM journal WHERE at >= ? ORDER BY seq LIMIT 1"
    cuts = f"SELECT seq FROM journal WHERE begins_step AND seq <= coalesce(({first_kept}), 1 << 62)"
    for (seq,) in await db.fetch(f"{cuts} ORDER BY seq DESC LIMIT 1", (before,)):
        await _delete(db, "journal", "seq", seq)
    await db.transact(EMPTY_THE_LOG)  # the file shrinks only as the log is copied into it
    return deleted


def _batch(table: str, column: str) -> str:
    return f"rowid IN (SELECT rowid FROM {table} WHERE {column} < ?1 ORDER BY {column}, rowid LIMIT {_BATCH})"


async def _delete(db: Database, table: str, column: str, below: float, *first: Statement) -> int:
    deleted, delete = 0, f"DELETE FROM {table} WHERE {_batch(table, column)} RETURNING 1"
    while rows := await db.transact([*first, (delete, [below])]):
        deleted += len(rows)
        await _give_back_free_pages(db)  # as they come, since SQLite searches all that are free for each one
    return deleted


async def _give_back_free_pages(db: Database) -> None:
    [(free,)] = await db.fetch(
        "SELECT freelist_count * (auto_vacuum > 0) FROM pragma_freelist_count, pragma_auto_vacuum"
    )
    for left in range(free, 0, -_PAGES_AT_A_TIME):
        # A page each, since Python 3.11 takes only the first step of a statement that has no columns.
        await db.transact([("PRAGMA incremental_vacuum(1)", ())] * min(left, _PAGES_AT_A_TIME))
