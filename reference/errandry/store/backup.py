"""A copy of the database as it was at one moment, made beside its owner without holding that up."""

import asyncio
import glob
import os
import sqlite3
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from errandry.errors import InvalidArgument, StorageError
from errandry.store import formats
from errandry.store.database import Database, file_path
from errandry.store.driver import ThreadDriver

_KEPT_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal", ".lock")
_MARK = ".errandry-"  # since other programs' unfinished files end in .partial too
_ABANDONED_SECONDS = 3600


async def write(db: Database, path: str | os.PathLike[str]) -> Path:
    """`path` is whole or as it was, whatever happens meanwhile."""
    target = file_path(path)
    if target == db.path:
        raise InvalidArgument(f"path: {target} is the database itself")
    try:
        _require_replaceable(target)
        _remove_leftovers(target)
        descriptor, partial = tempfile.mkstemp(
            ".partial", target.name + _MARK, target.parent
        )  # private, as the file is
        os.close(descriptor)
        try:
            await _copy(db.path, partial)
            db.require_in_place()
            await asyncio.to_thread(_flush, partial)
            _require_replaceable(target)
            os.replace(partial, target)
        finally:
            for leftover in (partial, f"{partial}-journal"):
                with suppress(FileNotFoundError):
                    os.unlink(leftover)
        if os.name == "posix":
            await asyncio.to_thread(_flush, target.parent)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"can't write a backup to {target}: {getattr(error, 'strerror', error)}") from error
    return target


def _require_replaceable(target: Path) -> None:
    if target.is_dir():
        raise InvalidArgument(f"path: {target} is a folder; name a file in it")
    if target.name.endswith(_KEPT_BESIDE_A_DATABASE) or formats.log_size(target):
        raise InvalidArgument(f"path: {target} is, or may be, part of a database in use; choose another name")
    if target.exists() and not (target.is_file() and (target.stat().st_size == 0 or formats.is_backup(target))):
        raise InvalidArgument(f"path: {target} exists and isn't an earlier backup, so it was left as it is")


def _remove_leftovers(target: Path) -> None:
    """Of backups to this name whose process was killed."""
    for file in target.parent.glob(f"{glob.escape(target.name)}{_MARK}*.partial*"):
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                file.unlink()


async def _copy(source: Path, partial: str) -> None:
    """On a connection of its own, in one read transaction."""
    driver = ThreadDriver()
    await driver.connect(f"{source.as_uri()}?mode=ro")
    try:
        await driver.fetch("PRAGMA busy_timeout = 1000")
        await driver.fetch("VACUUM INTO ?", [partial])
    finally:
        await driver.interrupt()
        await driver.close()


def _flush(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
