"""One SQLite connection, with a whole transaction as a single call."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

import aiosqlite

Statement = tuple[str, Sequence[Any]]
Underway = Callable[[], object] | None
BUSY_SECONDS = 60  # another process's write lock delays commits for this long before they fail


class Driver(Protocol):
    async def connect(self, uri: str) -> None: ...
    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...
    async def transact(self, statements: Iterable[Statement], underway: Underway = None) -> None:
        """Commit all or none. `underway` is called on the loop once the work has begun."""

    async def close(self) -> None: ...


class _Transaction(list[Statement]):
    underway: Underway = None

    def __repr__(self) -> str:
        return f"<{len(self)} statements>"  # aiosqlite's debug log would otherwise hold users' text


class _Connection(sqlite3.Connection):
    """aiosqlite takes a thread hop for each call, and has no public way to run a function on its thread."""

    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        if not isinstance(parameters, _Transaction):
            return super().executemany(sql, parameters)
        if parameters.underway:
            parameters.underway()
        cursor = self.cursor()
        with self:
            if len(parameters) > 1:  # a lone statement commits by itself, in the same call into SQLite
                cursor.execute(sql)
            for statement in parameters:
                cursor.execute(*statement)
        return cursor


_OPTIONS: dict[str, Any] = {
    "uri": True,
    "factory": _Connection,
    "isolation_level": None,
    "timeout": BUSY_SECONDS,
    "cached_statements": 256,
}


class ThreadDriver:
    """The default: aiosqlite, so that the event loop never waits for the disk."""

    async def connect(self, uri: str) -> None:
        connection = aiosqlite.connect(uri, **_OPTIONS)
        connection._thread.daemon = True  # else a host that never closes could never exit; it has no public switch
        self._db = await connection

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return list(await self._db.execute_fetchall(sql, parameters))

    async def transact(self, statements: Iterable[Statement], underway: Underway = None) -> None:
        transaction = _Transaction(statements)
        if underway:
            transaction.underway = partial(asyncio.get_running_loop().call_soon_threadsafe, underway)
        await self._db.executemany("BEGIN IMMEDIATE", transaction)

    async def close(self) -> None:
        await self._db.close()


class InlineDriver:
    """For simulations: with no thread, a run repeats exactly."""

    async def connect(self, uri: str) -> None:
        self._db = sqlite3.connect(uri, **_OPTIONS)

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        await asyncio.sleep(0)
        return list(self._db.execute(sql, parameters))

    async def transact(self, statements: Iterable[Statement], underway: Underway = None) -> None:
        transaction = _Transaction(statements)  # now, before a later step can change the records
        if underway:
            underway()
        await asyncio.sleep(0)
        self._db.executemany("BEGIN IMMEDIATE", transaction)

    async def close(self) -> None:
        self._db.close()
