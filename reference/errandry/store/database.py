"""Opening a file: is it ours, is it too new, and who owns it."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from errandry.errors import DatabaseInUse, InvalidArgument, NewerSchema, NotOurDatabase, StorageError
from errandry.store import writes
from errandry.store.driver import Driver, Statement, ThreadDriver, Underway

APPLICATION_ID = int.from_bytes(b"ERRY")
SCHEMA_VERSION = 2


class Database:
    """One connection to one file. Every failure of it is a `StorageError`."""

    def __init__(self, path: str | os.PathLike[str], driver: Driver | None = None) -> None:
        from filelock import FileLock  # slow to import, and of no use to a node

        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:") or "\0" in str(path):
            raise InvalidArgument(f"path: should name a file, since accepted work must be on disk, not {path!r}")
        self.path = Path(path).expanduser().resolve()
        self._driver = driver or ThreadDriver()
        self._lock = FileLock(f"{self.path}.lock", blocking=False, thread_local=False)
        self._connected = False

    async def own(self) -> None:
        """Open the file as its one owner, and create it if there is none."""
        try:
            with self._failures():
                if self.path.is_dir():
                    raise StorageError(f"{self.path} is a folder, not a file")
                if self.path.exists():
                    await self._connect("ro")  # so that a file that isn't ours gets no lock file beside it
                    await self._disconnect()
                elif not self.path.parent.is_dir():
                    raise StorageError(f"{self.path}: its folder doesn't exist")
                try:
                    self._lock.acquire(timeout=0.03, poll_interval=0.01, blocking=True)  # outlasts a visitor's look
                except TimeoutError:
                    raise DatabaseInUse(f"{self.path} is in use by another orchestrator") from None
                if not self.path.exists():
                    self.path.touch(mode=0o600)  # it will hold people's conversations
            await self.reconnect()
        except BaseException:
            await self.close()
            raise

    async def visit(self) -> None:
        """Open an existing file beside its owner, to read it and to leave requests."""
        if not self.path.is_file():
            raise StorageError(f"{self.path}: no such file")
        try:
            with self._failures():
                if not (version := await self._connect("ro")):
                    raise NotOurDatabase(f"{self.path} is empty, not an errandry database")
                await self._disconnect()
                if version < SCHEMA_VERSION:  # only an owner upgrades
                    await self.own()
                    await self.close()
                await self._connect("rw")
        except BaseException:
            await self.close()
            raise

    def has_owner(self) -> bool:
        """For a visitor: whether an orchestrator has the file open now."""
        with self._failures():
            try:
                with self._lock:
                    return False
            except TimeoutError:
                return True

    async def reconnect(self) -> None:
        with self._failures():
            await self._disconnect()
            version = await self._connect("rw")
        if not version:  # else a crash in the switch leaves a journal that bars a read-only look
            await self.fetch("PRAGMA journal_mode = MEMORY")
        await self.fetch("PRAGMA journal_mode = WAL")
        await self.fetch("PRAGMA synchronous = FULL")
        await self.fetch("PRAGMA wal_autocheckpoint = 4000")  # hot pages are copied back a quarter as often
        await self.fetch("PRAGMA temp_store = MEMORY")  # else a large statement's undo log goes to a file
        if version < SCHEMA_VERSION:
            names = [f"upgrade-to-{each + 1}" for each in range(version, SCHEMA_VERSION)] if version else ["schema"]
            script = f"PRAGMA application_id = {APPLICATION_ID};\nPRAGMA user_version = {SCHEMA_VERSION};\n"
            script += "".join(files("errandry.store").joinpath(f"{name}.sql").read_text("utf-8") for name in names)
            await self.transact((statement, ()) for statement in script.split(";\n"))
        for statement in writes.SET_UP:
            await self.fetch(statement)

    async def close(self) -> None:
        try:
            with self._failures():
                await self._disconnect()
        finally:
            self._lock.release()

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._failures():
            self._require_connection()
            return await self._driver.fetch(sql, parameters)

    async def transact(self, statements: Iterable[Statement], underway: Underway = None) -> None:
        with self._failures():
            self._require_connection()
            await self._driver.transact(statements, underway)

    def _require_connection(self) -> None:
        if not self._connected:
            raise StorageError(f"{self.path} isn't open")

    async def _connect(self, mode: str) -> int:
        """Returns the version of the file's schema; 0 if it has none at all."""
        await self._driver.connect(f"{self.path.as_uri()}?mode={mode}")
        self._connected = True
        [(application, version, tables)] = await self.fetch(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        # SQLite takes a file of one byte for an empty database.
        if (application, version, tables) == (0, 0, 0) and self.path.stat().st_size != 1:
            return 0
        if application != APPLICATION_ID:
            raise NotOurDatabase(f"{self.path} is not an errandry database")
        if version > SCHEMA_VERSION:
            raise NewerSchema(f"{self.path} has schema {version}, and this release reads up to {SCHEMA_VERSION}")
        return int(version)

    async def _disconnect(self) -> None:
        if self._connected:
            self._connected = False
            await self._driver.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise NotOurDatabase(f"{self.path} is not an errandry database, or any SQLite database") from error
            raise StorageError(f"{self.path}: {error}") from error
