"""What the commands that operate a database have in common."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from errandry.store.database import Database, visiting

Command = Callable[[Database, Namespace], Awaitable[None]]


def add_command(commands: Any, name: str, command: Command) -> ArgumentParser:
    """The command's docstring is its help. It is given the file, open for reading beside any owner."""

    async def run(arguments: Namespace) -> None:
        async with visiting(arguments.db) as db:
            await command(db, arguments)

    parser: ArgumentParser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
    parser.add_argument("--db", required=True, metavar="FILE", help="the bot's database")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.set_defaults(run=run)
    return parser


def count(text: str) -> int:
    if not text.isdecimal() or int(text) > 2**53:
        raise ArgumentTypeError(f"should be a whole number, 0 or more, not {text!r}")
    return int(text)


def as_json(value: object) -> str:
    """One line of ASCII, which is safe on a terminal too."""
    return json.dumps(to_jsonable_python(value))
