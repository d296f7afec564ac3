"""Reading the file. It holds only what is committed."""

import json
from collections.abc import Collection, Iterable
from typing import TypeVar

from msgspec.structs import asdict

from errandry.core.records import Chat, Event, Message, Origin, Record, Run, Task, Work
from errandry.core.values import Firing, split_task_session
from errandry.core.world import Need
from errandry.store.codec import KINDS, decode, decode_firings
from errandry.store.database import Database
from errandry_spec.journal import JournalEntry
from errandry_spec.models import Item

R = TypeVar("R", bound=Record)

PAGE = 500  # rows at a time, so that a long read stalls neither commits nor the event loop
_JOURNAL_PAGE = 200
_NEWEST = "~"  # sorts after every id
_LIVE = "ended_at IS NULL AND state != 'dead_letter'"


async def select(db: Database, kind: type[R], where: str, *parameters: object) -> list[R]:
    return [decode(kind, doc) for (doc,) in await db.fetch(f"SELECT doc FROM {kind.table} WHERE {where}", parameters)]


async def select_in(db: Database, kind: type[R], column: str, values: Iterable[str], where: str = "1") -> list[R]:
    distinct, found = list(set(values)), []
    for start in range(0, len(distinct), PAGE):
        page = distinct[start : start + PAGE]
        found += await select(db, kind, f"{where} AND {column} IN ({', '.join('?' * len(page))})", *page)
    return found


async def by_ids(db: Database, kind: type[R], ids: Iterable[str]) -> dict[str, R]:
    return {record.id: record for record in await select_in(db, kind, "id", ids)}


async def by_id(db: Database, kind: type[R], id: str) -> R | None:
    return (await by_ids(db, kind, [id])).get(id)


async def load(db: Database, needs: Collection[Need]) -> list[Record]:
    """The named records. A chat comes with its unread events."""
    found: list[Record] = []
    for table in {table for table, _ in needs}:
        found += await select_in(db, KINDS[table], "id", (id for each, id in needs if each == table))
    chats = [record for record in found if isinstance(record, Chat)]
    events = await select_in(db, Event, "chat_id", (chat.id for chat in chats), _LIVE)
    origin_ids = [event.origin_id for event in events] + [y.origin_id for chat in chats for y in chat.yields]
    return [*found, *events, *await select_in(db, Origin, "id", origin_ids)]


async def load_live(db: Database) -> list[Record]:
    """Every chat that isn't at rest, with all its live work."""
    work: list[Work] = [*await select(db, Task, _LIVE), *await select(db, Run, _LIVE)]
    work += await select(db, Message, _LIVE)
    waking = await db.fetch("SELECT DISTINCT chat_id FROM events WHERE ended_at IS NULL AND state = 'pending'")
    chat_ids = {member.chat_id for member in work} | {chat_id for (chat_id,) in waking}
    chats = await load(db, [("chats", chat_id) for chat_id in chat_ids])
    return [*chats, *work, *await select_in(db, Origin, "id", (member.origin_id for member in work))]


async def counters(db: Database) -> tuple[int, int]:
    """The last `seq` given to a journal entry, and to a history row, even one that is gone."""
    newest = await db.fetch("SELECT last_row FROM journal ORDER BY seq DESC LIMIT 1")
    stored = await db.fetch("SELECT coalesce(max(seq), 0) FROM history")
    return await last_seq(db), max(row_seq for (row_seq,) in newest + stored)


async def last_seq(db: Database) -> int:
    [(seq,)] = await db.fetch("SELECT coalesce(max(seq), 0) FROM journal")
    return int(seq)


async def owner_of(db: Database, session_id: str) -> Chat | Task | None:
    parts = split_task_session(session_id)
    if parts is None:
        return await by_id(db, Chat, session_id)
    task = await by_id(db, Task, parts[1])
    return task if task and task.child_session_id == session_id else None


async def tasks(db: Database, session_id: str, limit: int | None = None, before: str | None = None) -> list[Task]:
    """The tasks that a session requested, newest first."""
    found: list[Task] = []
    while wanted := PAGE if limit is None else min(PAGE, limit - len(found)):
        below = found[-1].id if found else before or _NEWEST
        page = await select(db, Task, "session_id = ? AND id < ? ORDER BY id DESC LIMIT ?", session_id, below, wanted)
        found += page
        if len(page) < wanted:
            break
    return found


async def history(db: Database, session_id: str, generation: int, limit: int | None = None) -> list[Item]:
    """The newest `limit` rows, oldest first."""
    items: list[Item] = []
    below = 2**62
    while wanted := PAGE if limit is None else min(PAGE, limit - len(items)):
        page = await db.fetch(
            "SELECT seq, doc FROM history WHERE session_id = ? AND generation = ? AND seq < ?"
            " ORDER BY seq DESC LIMIT ?",
            (session_id, generation, below, wanted),
        )
        items += (Item.model_validate_json(doc) for _, doc in page)
        if len(page) < wanted:
            break
        below = page[-1][0]
    return items[::-1]


async def result_of(db: Database, task: Task) -> str | None:
    """The whole text of a task's answer."""
    if task.answer is None or task.answer.chars == len(task.answer.summary):
        return task.answer.summary if task.answer else None
    where = task.answer.seq, task.child_session_id
    rows = await db.fetch("SELECT doc FROM history WHERE seq = ? AND session_id = ?", where)
    return Item.model_validate_json(rows[0][0]).text if rows else None


async def unsettled(db: Database, kind: type[R], chat_id: str) -> list[R]:
    """A chat's events or messages that aren't consumed or discarded, its tasks' included."""
    return await select(db, kind, "ended_at IS NULL AND chat_id = ? ORDER BY +id", chat_id)


def journal_entry(firing: Firing) -> JournalEntry:
    return JournalEntry(**asdict(firing))


async def journal(db: Database, after: int) -> list[JournalEntry]:
    """The next few hundred entries, if there are so many."""
    rows = await db.fetch(
        "SELECT doc FROM journal WHERE seq > ?1 AND seq < (SELECT min(seq) FROM journal WHERE seq > ?1) + ?2"
        " ORDER BY seq",
        (after, _JOURNAL_PAGE),
    )
    return [journal_entry(firing) for firing in decode_firings(rows) if firing.seq > after]


async def store_setting(db: Database, name: str, value: str) -> None:
    await db.transact([("REPLACE INTO settings VALUES (?, ?)", [name, value])])


async def setting(db: Database, name: str) -> object:
    rows = await db.fetch("SELECT value FROM settings WHERE name = ?", (name,))
    return json.loads(rows[0][0]) if rows else None
