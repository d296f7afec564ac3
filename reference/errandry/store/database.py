"""A connection to the file: as its one owner, or as a visitor beside that."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from errandry.errors import InvalidArgument, NotOurDatabase, StorageError
from errandry.store import formats, writes
from errandry.store.driver import Driver, Statement, ThreadDriver, Transaction
from errandry.store.locks import Busy, Locks, beside

T = TypeVar("T")
Visitor = Literal["reader", "requester"]
Meanwhile = Callable[[], Awaitable[object]] | None

_log = logging.getLogger("errandry")
BUSY_SECONDS = 60.0  # another connection's lock delays a call for this long before it fails
_CLOSING_SECONDS = 0.25
EMPTY_THE_LOG: list[Statement] = [("PRAGMA wal_checkpoint(TRUNCATE)", ())]  # as far as readers allow; it never waits
_FLUSHED = ("PRAGMA synchronous = FULL", "PRAGMA fullfsync = ON")  # macOS flushes the drive only with the second
_OWNERS_SETTINGS = (
    "PRAGMA wal_autocheckpoint = 4000",  # hot pages are copied back a quarter as often
    "PRAGMA journal_size_limit = 16777216",  # which is those 4000 pages: after a burst the log shrinks back
    "PRAGMA secure_delete = FAST",  # else some builds write every pruned page to the log, just before it is cut off
    "PRAGMA temp_store = MEMORY",  # else a large statement's undo log goes to a file
)


def file_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:") or "\0" in str(path):
        raise InvalidArgument(f"path: should name a file, since accepted work must be on disk, not {path!r}")
    return Path(path).expanduser().resolve()


class Database:
    """Every failure of it is a `StorageError`. After `own` or `visit`, call `close`, even if they raised."""

    def __init__(self, path: str | os.PathLike[str], driver: Driver | None = None) -> None:
        self.path = file_path(path)
        self._driver = driver or ThreadDriver()
        self._locks = Locks(self.path)
        self._role: Literal["owner"] | Visitor | None = None  # while connected
        self._made_the_log = False
        self.version = 0  # the file's format, as a visitor found it

    async def own(self) -> None:
        """Open the file as its one owner. It is created if there is none, and upgraded if it is older."""
        formats.require_sqlite()
        if self.path.is_dir():
            raise StorageError(f"{self.path} is a folder, not a file")
        if not self.path.parent.is_dir():
            raise StorageError(f"{self.path}: its folder doesn't exist")
        with self._failures():
            if self.path.exists() and not beside(self.path, ".lock").exists():
                self._locks.own_the_database()
                await self._inspect()  # so that a file that isn't ours gets no lock file beside it
            self._locks.own()
            await self._inspect()
        await self.reconnect()

    async def visit(self, role: Visitor) -> None:
        """Open an existing file, of any format since the first release. A requester can leave requests."""
        formats.require_sqlite()
        if not self.path.is_file():
            raise StorageError(f"{self.path}: no such file")
        with self._failures():
            formats.refuse_foreign_log(self.path)
            self.version = await self._connect(role)
            if not self.version:
                raise NotOurDatabase(f"{self.path} is empty, not an errandry database")
        if role == "requester":
            await self._set(*_FLUSHED, "PRAGMA wal_autocheckpoint = 0")  # only the owner checkpoints

    def has_owner(self) -> bool:
        """For a requester: whether an orchestrator has the file open now."""
        with self._failures():
            return self._locks.has_owner()

    async def reconnect(self) -> None:
        """For the owner, who keeps the file meanwhile."""
        with self._failures():
            if self._role and not self._is_in_place():
                await self._empty_the_log(BUSY_SECONDS)  # only this connection can still save what is in it
            await self._disconnect()
            self._locks.require_in_place()
            await self._patiently(self._locks.keep_log)
            version = await self._connect("owner")
            await self._set(*_FLUSHED)
            if await self.fetch("PRAGMA journal_mode") != [("wal",)]:
                self._locks.release_log()
                # With a journal on disk, a crash in the switch would leave one that bars every reader.
                await self._set("PRAGMA journal_mode = MEMORY", "PRAGMA auto_vacuum = INCREMENTAL")
                await self._set("PRAGMA journal_mode = WAL")
                await self._patiently(self._locks.keep_log)
                await self.fetch(formats.IDENTITY)
            if formats.log_size(self.path) is not None:  # a simulation's database is in memory
                await self._patiently(self._locks.watch_log)
        if version < formats.SCHEMA_VERSION:
            if version:
                _log.info("upgrading %s from format %d, which rewrites it once", self.path, version)
            await self.transact(formats.upgrade(version))
        if await self.fetch("PRAGMA auto_vacuum") == [(0,)]:
            await self._make_shrinkable()
        await self._set(*_OWNERS_SETTINGS, *writes.SET_UP)

    async def close(self) -> None:
        """A statement that is still running is cut short."""
        try:
            with self._failures():
                await self._disconnect()
        finally:
            self._locks.release()

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Read. Every write goes through `transact`."""
        with self._failures():
            return await self._retried(partial(self._driver.fetch, sql, parameters))

    async def transact(
        self, statements: Iterable[Statement], underway: Callable[[], object] | None = None, meanwhile: Meanwhile = None
    ) -> list[Any]:
        """Commit all or none, and return the last one's rows.

        `underway` is called once the work has begun, and `meanwhile` now and then while it waits for a lock.
        """
        transaction = Transaction(list(statements), self._locks.writing, underway)
        with self._failures():
            rows = await self._retried(partial(self._driver.transact, transaction), meanwhile)
            self._locks.require_in_place()
        return rows

    def require_in_place(self) -> None:
        with self._failures():
            self._locks.require_in_place()

    async def _inspect(self) -> None:
        """Refuse a file that isn't for this release, with a connection that can't change it."""
        formats.refuse_foreign_log(self.path)
        await self._connect("reader")
        await self._disconnect()

    async def _make_shrinkable(self) -> None:
        """A file from format 2 can give pages back only once it has been rewritten, which takes room for two more."""
        try:
            await self._set("PRAGMA auto_vacuum = INCREMENTAL")
            await self.transact([("VACUUM", ())])
        except StorageError as error:
            _log.warning("pruning can't shrink the file until it is rewritten: %s", error)
        await self.transact(EMPTY_THE_LOG)

    async def _set(self, *statements: str) -> None:
        for statement in statements:
            await self.fetch(statement)

    async def _patiently(self, lock: Callable[[], None]) -> None:
        async def attempt() -> None:
            lock()

        await _until_free(attempt, BUSY_SECONDS)

    async def _retried(self, call: Callable[[], Awaitable[T]], meanwhile: Meanwhile = None) -> T:
        def attempt() -> Awaitable[T]:
            if self._role is None:
                raise StorageError(f"{self.path} isn't open")
            return call()

        return await _until_free(attempt, BUSY_SECONDS, meanwhile)

    async def _connect(self, role: Literal["owner"] | Visitor) -> int:
        """Returns the file's format; 0 if it is empty."""
        self._made_the_log = role == "reader" and formats.log_size(self.path) is None
        await self._driver.connect(f"{self.path.as_uri()}?mode={'ro' if role == 'reader' else 'rw'}")
        self._role = role
        [identity] = await self.fetch(formats.IDENTITY)
        return formats.version_of(self.path, *identity)

    async def _disconnect(self) -> None:
        role, self._role = self._role, None
        if role is None:
            return
        try:
            await self._driver.interrupt()
            if role == "owner":
                try:
                    await self._empty_the_log(_CLOSING_SECONDS)
                except (Busy, sqlite3.Error):
                    _log.warning("%s-wal still holds the newest work; keep it with the database", self.path)
                self._locks.release_log()
        finally:
            await self._driver.close()
        if self._made_the_log and formats.log_size(self.path) == 0:
            await self._remove_empty_log()

    async def _empty_the_log(self, seconds: float) -> None:
        """Copy all of it into the database. A reader holds back what was written after it began."""

        async def attempt() -> None:
            [(busy, frames, copied)] = await self._driver.transact(Transaction(EMPTY_THE_LOG, self._locks.writing))
            if busy and not 0 <= frames == copied:
                raise Busy

        if not self._locks.was_overwritten():
            await _until_free(attempt, seconds)

    def _is_in_place(self) -> bool:
        try:
            self._locks.require_in_place()
        except StorageError:
            return False
        return True

    async def _remove_empty_log(self) -> None:
        """SQLite makes one even to read, and removes it only as the last connection that could write closes."""
        with suppress(sqlite3.Error):
            await self._driver.connect(f"{self.path.as_uri()}?mode=rw")
            try:
                await self._driver.fetch(formats.IDENTITY)
            finally:
                await self._driver.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, Busy) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise NotOurDatabase(f"{self.path} is not an errandry database, or any SQLite database") from error
            raise StorageError(f"{self.path}: {str(error) or 'database is locked'}") from error


@asynccontextmanager
async def visiting(path: str | os.PathLike[str], role: Visitor = "reader") -> AsyncIterator[Database]:
    db = Database(path)
    try:
        await db.visit(role)
        yield db
    finally:
        await db.close()


async def _until_free(attempt: Callable[[], Awaitable[T]], seconds: float, meanwhile: Meanwhile = None) -> T:
    deadline, pause = time.monotonic() + seconds, 0.001
    while True:
        try:
            return await attempt()
        except (Busy, sqlite3.OperationalError) as error:
            is_busy = isinstance(error, Busy) or getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise
        if meanwhile:
            await meanwhile()
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.02)
