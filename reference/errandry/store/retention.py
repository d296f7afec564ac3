"""Deleting what has outlived retention, a little at a time so that commits pass in between."""

import json

from errandry.store.database import Database

_BATCH = 200
_AGED = {"runs": "ended_at", "events": "ended_at", "messages": "ended_at", "origins": "used_at", "keys": "used_at"}


async def old_letters(db: Database, before: float) -> list[str]:
    """Held events and dead letters that haven't changed since `before`."""
    select = (
        "SELECT id FROM {} WHERE ended_at IS NULL AND state IN ('held', 'dead_letter')"
        " AND json_extract(doc, '$.updated_at') < ?1"
    )
    rows = await db.fetch(f"{select.format('events')} UNION ALL {select.format('messages')}", (before,))
    return [id for (id,) in rows]


async def _delete(db: Database, table: str, select: str, *parameters: object) -> int:
    deleted = 0
    while rows := await db.fetch(f"{select} LIMIT {_BATCH}", parameters):
        rowids = json.dumps([rowid for (rowid,) in rows])
        await db.transact([(f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))", [rowids])])
        deleted += len(rows)
    return deleted


async def delete_ended(db: Database, before: float) -> int:
    """Returns the number of tasks deleted. A chat's own history is never touched."""
    deleted = 0
    while tasks := await db.fetch(f"SELECT id, session_id FROM tasks WHERE ended_at < ? LIMIT {_BATCH}", (before,)):
        await db.transact(
            statement
            for id, requester in tasks
            for statement in (
                ("DELETE FROM history WHERE session_id = ?", [f"{requester}:{id}"]),
                ("DELETE FROM tasks WHERE id = ?", [id]),
            )
        )
        deleted += len(tasks)
    for table, column in _AGED.items():
        await _delete(db, table, f"SELECT rowid FROM {table} WHERE {column} < ?", before)
    # The journal is cut between steps, and its last step stays, since numbering goes on from there.
    first_kept = "SELECT seq FROM journal WHERE at >= ? ORDER BY seq LIMIT 1"
    cuts = f"SELECT seq FROM journal WHERE begins_step AND seq <= coalesce(({first_kept}), 1 << 62)"
    for (seq,) in await db.fetch(f"{cuts} ORDER BY seq DESC LIMIT 1", (before,)):
        await _delete(db, "journal", "SELECT seq FROM journal WHERE seq < ?", seq)
    return deleted
