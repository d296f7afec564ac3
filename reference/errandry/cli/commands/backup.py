"""`backup`."""

from argparse import Namespace
from typing import Any

from errandry.cli.options import add_command, as_json
from errandry.store import backup as backups
from errandry.store.database import Database


def register(commands: Any) -> None:
    parser = add_command(commands, "backup", backup)
    parser.add_argument("path", metavar="BACKUP", help="a new file, or an earlier backup to replace")


async def backup(db: Database, arguments: Namespace) -> None:
    """Copy the database, whole, to one file, whether the bot is running or not."""
    from errandry.cli.render import clean

    path = await backups.write(db, arguments.path)
    size = path.stat().st_size
    print(as_json({"path": str(path), "bytes": size}) if arguments.json else clean(f"Wrote {path}: {size:,} bytes."))
