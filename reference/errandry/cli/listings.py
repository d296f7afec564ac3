"""What an operator reads. No listing of tasks or letters passes over those that have ended well."""

from collections.abc import AsyncIterator
from typing import Literal

from errandry.core.records import Chat, Event, Message, Run, Task
from errandry.core.values import Firing
from errandry.errors import NotFound
from errandry.runtime import views
from errandry.store import codec, queries
from errandry.store.database import Database
from errandry_spec.journal import JournalEntry
from errandry_spec.models import AgentRun, BackgroundTask, Delivery, Item

Only = Literal["live", "failed"] | None

# Each condition, and the order that makes SQLite use its index.
_TASKS: dict[Only, tuple[str, str]] = {
    None: ("1", "id"),
    "live": ("ended_at IS NULL", "+id"),
    "failed": ("ended_at IS NOT NULL AND state != 'succeeded'", "id"),
}
_JOURNAL_ROWS = 16


async def require_chat(db: Database, chat_id: str | None) -> None:
    """A misspelt id mustn't look like a chat with nothing going on."""
    if chat_id is not None and await queries.by_id(db, Chat, chat_id) is None:
        raise NotFound(f"no chat has the session id {chat_id}")


async def tasks(db: Database, chat_id: str | None, only: Only, limit: int) -> list[BackgroundTask]:
    """Newest first."""
    if chat_id is not None and only is None:
        found = await queries.tasks(db, chat_id, limit)
        found += await _descendants(db, found)
    else:
        condition, order = _TASKS[only]
        where = f"{condition} AND (?1 IS NULL OR chat_id = ?1) ORDER BY {order} DESC LIMIT ?2"
        found = await queries.select(db, Task, where, chat_id, limit)
    return [views.task(task) for task in sorted(found, key=lambda task: task.id, reverse=True)[:limit]]


async def with_ancestors(db: Database, listed: list[BackgroundTask]) -> list[BackgroundTask]:
    known = {task.task_id for task in listed}
    parents = await queries.by_ids(db, Task, {task.parent_task_id for task in listed if task.parent_task_id} - known)
    return await with_ancestors(db, [*listed, *map(views.task, parents.values())]) if parents else listed


async def _descendants(db: Database, parents: list[Task]) -> list[Task]:
    children = await queries.select_in(db, Task, "session_id", (parent.child_session_id for parent in parents))
    return children + await _descendants(db, children) if children else []


async def letters(db: Database, chat_id: str | None, only: Only, limit: int) -> list[Delivery]:
    """Events and outgoing messages that aren't settled, newest first."""
    where = "ended_at IS NULL" + (" AND state = 'dead_letter'" if only else "")
    where += ("" if chat_id is None else " AND chat_id = ?1") + " ORDER BY +rowid DESC LIMIT ?2"
    found: list[Event | Message] = [*await queries.select(db, Event, where, chat_id, limit)]
    found += await queries.select(db, Message, where, chat_id, limit)
    found.sort(key=lambda letter: (letter.created_at, letter.id), reverse=True)
    return [views.delivery(letter) for letter in found[:limit]]


async def one(db: Database, id: str) -> BackgroundTask | AgentRun | Delivery:
    if task := await queries.by_id(db, Task, id):
        return views.task(task, await queries.result_of(db, task))
    if run := await queries.by_id(db, Run, id):
        return views.run(run)
    if letter := await queries.by_id(db, Event, id) or await queries.by_id(db, Message, id):
        return views.delivery(letter)
    raise NotFound(f"no task, run, event or message has the id {id}")


async def workings(db: Database, task_id: str, rows: int) -> tuple[list[BackgroundTask], list[Item]]:
    """A task's descendants, and the end of its history."""
    task = await queries.by_id(db, Task, task_id)
    if task is None:
        return [], []
    below = [views.task(each) for each in await _descendants(db, [task])]
    return below, await queries.history(db, task.child_session_id, task.generation, rows)


async def _firings(db: Database, about: str | None, beyond: int, *, backwards: bool) -> AsyncIterator[list[Firing]]:
    """Pages of the journal, from the row next to that `seq`. A row that never mentions `about` isn't decoded."""
    onwards = "seq < ?2 ORDER BY seq DESC" if backwards else "seq > ?2 ORDER BY seq"
    select = f"SELECT seq, doc FROM journal WHERE instr(doc, ?1) AND {onwards} LIMIT {_JOURNAL_ROWS}"
    while rows := await db.fetch(select, ("" if about is None else codec.encode(about).decode(), beyond)):
        beyond = rows[-1][0]
        firings = codec.decode_firings((doc,) for _, doc in sorted(rows))
        yield [f for f in firings if about is None or about in (f.id, f.chat_id, f.session_id, f.run_id, f.task_id)]


async def before_newest(db: Database, about: str | None, limit: int) -> int:
    """The `seq` after which the journal has `limit` entries."""
    async for firings in _firings(db, about, 2**62, backwards=True):
        if len(firings) > limit:
            return firings[-limit - 1].seq
        limit -= len(firings)
    return 0


async def journal(db: Database, about: str | None, after: int, up_to: int) -> AsyncIterator[list[JournalEntry]]:
    """Pages of entries."""
    async for firings in _firings(db, about, after, backwards=False):
        if entries := [queries.journal_entry(firing) for firing in firings if after < firing.seq <= up_to]:
            yield entries
        if firings and firings[-1].seq >= up_to:
            return
