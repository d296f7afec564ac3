"""What a file is, and the SQL that brings it to this release's format."""

import sqlite3
from importlib.resources import files
from pathlib import Path

from errandry.errors import NewerSchema, NotOurDatabase, StorageError
from errandry.store.driver import Statement
from errandry.store.locks import beside

APPLICATION_ID = int.from_bytes(b"ERRY")
SCHEMA_VERSION = 3
OLDEST_SCHEMA_VERSION = 2
OLDEST_SQLITE = (3, 35)  # for RETURNING

IDENTITY = (
    "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
    " FROM pragma_application_id, pragma_user_version"
)


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed, found = (".".join(map(str, each)) for each in (OLDEST_SQLITE, sqlite3.sqlite_version_info))
        raise StorageError(f"errandry needs SQLite {needed} or later, and this Python has {found}")


def version_of(path: Path, application: int, version: int, tables: int) -> int:
    """The format of a file with that `IDENTITY`; 0 if it is empty."""
    # SQLite takes a file of one byte for an empty database.
    if (application, version, tables) == (0, 0, 0) and path.stat().st_size != 1:
        return 0
    if application != APPLICATION_ID:
        raise NotOurDatabase(f"{path} is not an errandry database")
    if version > SCHEMA_VERSION:
        raise NewerSchema(f"{path} has schema {version}, and this release reads up to {SCHEMA_VERSION}")
    if version < OLDEST_SCHEMA_VERSION:
        raise NotOurDatabase(f"{path} has schema {version}, which no release of errandry wrote")
    return version


def upgrade(version: int) -> list[Statement]:
    names = [f"upgrade-to-{each + 1}" for each in range(version, SCHEMA_VERSION)] if version else ["schema"]
    script = f"PRAGMA application_id = {APPLICATION_ID};\nPRAGMA user_version = {SCHEMA_VERSION};\n"
    script += "".join(files("errandry.store").joinpath(f"{name}.sql").read_text("utf-8") for name in names)
    return [(statement, ()) for statement in script.split(";\n")]


def is_backup(path: Path) -> bool:
    """By SQLite's header: a backup is ours, but unlike a file that a bot has opened, it has never had a log."""
    with path.open("rb") as file:
        header = file.read(72)
    return header[18:20] == b"\1\1" and int.from_bytes(header[68:72]) == APPLICATION_ID


def log_size(path: Path) -> int | None:
    try:
        return beside(path, "-wal").stat().st_size
    except FileNotFoundError:
        return None


def refuse_foreign_log(path: Path) -> None:
    """SQLite would apply any log that has the right name, and so ruin a restored backup."""
    if log_size(path) and is_backup(path):
        raise StorageError(
            f"{path} is a backup, but {path.name}-wal and {path.name}-shm are left from the database that it "
            "replaced; remove those two"
        )
