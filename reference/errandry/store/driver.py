"""One SQLite connection, with a whole transaction as a single call."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import aiosqlite

Statement = tuple[str, Sequence[Any]]


@dataclass(repr=False)  # aiosqlite's debug log would otherwise hold users' text
class Transaction:
    statements: Sequence[Statement]
    lock: Callable[[], AbstractContextManager[None]]  # held while it runs
    underway: Callable[[], object] | None = None  # called on the event loop once the work has begun
    rows: list[Any] = field(default_factory=list)  # what its last statement returned


class Driver(Protocol):
    async def connect(self, uri: str) -> None: ...
    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...
    async def transact(self, transaction: Transaction) -> list[Any]:
        """Commit all or none, and return the last statement's rows."""

    async def interrupt(self) -> None: ...
    async def close(self) -> None: ...


class _Connection(sqlite3.Connection):
    """aiosqlite takes a thread hop for each call, and has no public way to run a function on its thread."""

    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        if not isinstance(parameters, Transaction):
            return super().executemany(sql, parameters)
        cursor = self.cursor()
        with parameters.lock(), self:
            if parameters.underway:
                parameters.underway()
            if len(parameters.statements) > 1:  # a lone statement commits by itself, in the same call into SQLite
                cursor.execute(sql)
            for statement in parameters.statements:
                parameters.rows = cursor.execute(*statement).fetchall()
        return cursor


_OPTIONS: dict[str, Any] = {
    "uri": True,
    "factory": _Connection,
    "isolation_level": None,
    "timeout": 0,  # SQLite's own wait for a lock can't be cancelled, and would hold up every read behind it
    "cached_statements": 256,
}


def _with_daemon_thread(uri: str) -> aiosqlite.Connection:
    """Else a host that never closes could never exit. aiosqlite has no switch, but a daemon's threads are daemons."""
    made: Future[aiosqlite.Connection] = Future()
    threading.Thread(target=lambda: made.set_result(aiosqlite.connect(uri, **_OPTIONS)), daemon=True).start()
    return made.result()


class ThreadDriver:
    """The default: aiosqlite, so that the event loop never waits for the disk."""

    async def connect(self, uri: str) -> None:
        self._db = await _with_daemon_thread(uri)

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return list(await self._db.execute_fetchall(sql, parameters))

    async def transact(self, transaction: Transaction) -> list[Any]:
        if transaction.underway:
            on_loop = partial(asyncio.get_running_loop().call_soon_threadsafe, transaction.underway)
            transaction = replace(transaction, underway=on_loop)
        await self._db.executemany("BEGIN IMMEDIATE", transaction)
        return transaction.rows

    async def interrupt(self) -> None:
        await self._db.interrupt()

    async def close(self) -> None:
        await self._db.close()


class InlineDriver:
    """For simulations: with no thread, a run repeats exactly."""

    async def connect(self, uri: str) -> None:
        self._db = sqlite3.connect(uri, **_OPTIONS)

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        await asyncio.sleep(0)
        return list(self._db.execute(sql, parameters))

    async def transact(self, transaction: Transaction) -> list[Any]:
        if transaction.underway:
            transaction.underway()
            transaction = replace(transaction, underway=None)
        await asyncio.sleep(0)
        self._db.executemany("BEGIN IMMEDIATE", transaction)
        return transaction.rows

    async def interrupt(self) -> None:
        """Nothing runs while the event loop does."""

    async def close(self) -> None:
        self._db.close()
