"""The `errandry` command."""

import argparse
import asyncio
import io
import os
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


def after_broken_pipe() -> int:
    """The exit code for when the reader has left, as `| head` does. Python's last flush mustn't complain again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return asyncio.run(arguments.run(arguments)) or 0
    except ErrandryError as error:
        from errandry.cli.render import clean

        print(f"errandry: {clean(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        return after_broken_pipe()
    except KeyboardInterrupt:
        return 130
