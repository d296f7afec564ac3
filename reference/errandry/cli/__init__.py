"""The `errandry` command."""

import argparse
import asyncio
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from errandry.cli import commands
from errandry.errors import ErrandryError


def build_parser() -> argparse.ArgumentParser:
    """A command sets `run` to an async function of the parsed arguments, which may return an exit code."""
    parser = argparse.ArgumentParser(prog="errandry", description="Run, inspect and operate errandry bots.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return asyncio.run(arguments.run(arguments)) or 0
    except ErrandryError as error:
        print(f"errandry: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
