"""Keeping a live database whole, whatever else opens, copies or deletes its files.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of it, as
`shutil.copy` does. The next program to read the database would think itself alone, and delete the live log.
So the owner doubles the lasting ones with Linux's open file description locks, which only it can release.
"""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple
from weakref import WeakSet

from errandry.errors import DatabaseInUse, StorageError


class Bytes(NamedTuple):
    start: int
    length: int


# SQLite's own, as its file format documents them. Whoever gets one exclusively has the database to itself.
_IN_USE, _INDEX_IN_USE = Bytes(0x4000_0002, 510), Bytes(128, 1)
_JOURNAL_MODE, _HAS_A_LOG = Bytes(18, 2), b"\2\2"  # in its header
# Ours, just past SQLite's.
_OWNER, _WRITER = Bytes(0x4000_0200, 1), Bytes(0x4000_0201, 1)


class Busy(Exception):
    """Another connection holds a lock. Nothing was changed, so try again."""


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


class _File:
    """An open file, and the locks that go with it."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._file = path.open("r+b", buffering=0)
        self._identity = os.fstat(self._file.fileno())
        _open_files.add(self)

    def lock(self, where: Bytes, how: Literal["shared", "exclusive", "released"]) -> bool:
        if sys.platform == "linux":
            import fcntl

            kind = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "released": fcntl.F_UNLCK}[how]
            try:
                fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", kind, os.SEEK_SET, *where, 0))
            except BlockingIOError:
                return False
        return True

    def require_in_place(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), self._identity):
                return
        raise StorageError(f"{self._path} was deleted, moved or replaced while it was in use")

    def read(self, where: Bytes) -> bytes:
        self._file.seek(where.start)
        return self._file.read(where.length)

    def close(self) -> None:
        self._file.close()


def _close_all() -> None:
    """A forked child shares these locks, and would keep them after its parent's death."""
    for file in _open_files:
        file.close()


_open_files: WeakSet[_File] = WeakSet()
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_all)


class Locks:
    """What one connection that may write holds, beside SQLite's locks."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock  # slow to import, and of no use to a node

        self._path = path
        self._lock_file = FileLock(beside(path, ".lock"), thread_local=False)
        self._database: _File | None = None
        self._log: list[_File] = []
        self._has_had_a_log = False

    def own(self) -> None:
        """Become the one owner, and create an empty file if there is none. The lock file works on every system."""
        try:
            self._lock_file.acquire(timeout=0.03, poll_interval=0.01)  # outlasts a visitor's `has_owner`
        except TimeoutError:
            raise self._in_use() from None
        if not self._path.exists():
            for suffix in ("-wal", "-shm"):  # a deleted database's, whose owner may still have them open
                beside(self._path, suffix).unlink(missing_ok=True)
            self._path.touch(mode=0o600)  # it will hold people's conversations
        self.own_the_database()

    def own_the_database(self) -> None:
        """This lock outlasts the lock file's deletion, and holds under any other name that the database has."""
        if not self._file().lock(_OWNER, "exclusive"):
            raise self._in_use()

    def has_owner(self) -> bool:
        try:
            with self._lock_file.acquire(timeout=0):
                return not (self._file().lock(_OWNER, "exclusive") and self._file().lock(_OWNER, "released"))
        except TimeoutError:
            return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One write or checkpoint at a time, even if SQLite's lock is lost in the middle of one."""
        database = self._file()
        if not database.lock(_WRITER, "exclusive"):
            raise Busy
        try:
            yield
        finally:
            database.lock(_WRITER, "released")

    def keep_log(self) -> None:
        """From now on no connection, ours included, can delete the log."""
        if not self._file().lock(_IN_USE, "shared"):
            raise Busy

    def watch_log(self) -> None:
        """Call it once SQLite has opened the log and its index."""
        self._close_log()
        self._log = [_File(beside(self._path, suffix)) for suffix in ("-wal", "-shm")]
        self._has_had_a_log = True
        if not self._log[-1].lock(_INDEX_IN_USE, "shared"):
            raise Busy

    def release_log(self) -> None:
        """Let the last connection to close delete the log. But by now its name may be another database's."""
        with suppress(StorageError):
            self._file().require_in_place()
            if not self.was_overwritten():
                self._file().lock(_IN_USE, "released")
        self._close_log()

    def was_overwritten(self) -> bool:
        """Whether a backup has been copied over the database, which leaves it the same file to the system."""
        return self._has_had_a_log and self._file().read(_JOURNAL_MODE) != _HAS_A_LOG

    def require_in_place(self) -> None:
        """A write to a file that has lost its name succeeds, and no restart would find it."""
        for file in (self._database, *self._log) if self._database else ():
            file.require_in_place()
        if self.was_overwritten():
            raise StorageError(f"{self._path} was overwritten while it was in use")

    def release(self) -> None:
        self._close_log()
        if self._database:
            self._database.close()
            self._database, self._has_had_a_log = None, False
        self._lock_file.release()

    def _in_use(self) -> DatabaseInUse:
        return DatabaseInUse(f"{self._path} is in use by another orchestrator")

    def _file(self) -> _File:
        self._database = self._database or _File(self._path)
        return self._database

    def _close_log(self) -> None:
        while self._log:
            self._log.pop().close()
