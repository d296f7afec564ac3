"""How another process asks the owner for a change. Times here are the wall clock's, which both can read."""

import json
import time
from typing import Any

from errandry.store.database import Database


async def leave(db: Database, command: str, arguments: tuple[str, ...], expires_at: float) -> int:
    abandoned = "DELETE FROM requests WHERE expires_at < ?", [expires_at - 86_400]  # by commands that were killed
    insert = "INSERT INTO requests (command, arguments, expires_at) VALUES (?, ?, ?) RETURNING id"
    [(id,)] = await db.transact([abandoned, (insert, [command, json.dumps(arguments), expires_at])])
    return int(id)


async def take(db: Database) -> list[Any]:
    """The id, command and arguments of each that waits. It is taken first, so that no crash makes it run twice."""
    waiting, now = "outcome IS NULL AND expires_at > ?", [time.time()]
    if not await db.fetch(f"SELECT 1 FROM requests WHERE {waiting}", now):
        return []
    update = f"UPDATE requests SET outcome = '' WHERE {waiting} RETURNING id, command, arguments"
    return sorted(await db.transact([(update, now)]))


async def answer(db: Database, id: int, outcome: str) -> None:
    await db.transact([("UPDATE requests SET outcome = ? WHERE id = ?", [outcome, id])])


async def outcome(db: Database, id: int) -> str | None:
    """None until it is taken, then empty until it is answered."""
    [(text,)] = await db.fetch("SELECT outcome FROM requests WHERE id = ?", [id])
    return text if text is None else str(text)


async def withdraw(db: Database, id: int) -> bool:
    """Returns whether that was in time."""
    return bool(await db.transact([("DELETE FROM requests WHERE id = ? AND outcome IS NULL RETURNING id", [id])]))


async def remove(db: Database, id: int) -> None:
    await db.transact([("DELETE FROM requests WHERE id = ?", [id])])
