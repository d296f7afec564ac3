"""`tasks`, `show`, `inbox` and `journal`."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from errandry.cli import listings
from errandry.cli.options import add_command, as_json, count
from errandry.store import queries
from errandry.store.database import Database
from errandry_spec.models import AgentRun, BackgroundTask, Delivery
from errandry_spec.values import mend

if TYPE_CHECKING:
    from rich.console import RenderableType

T = TypeVar("T")
REFRESH_SECONDS = 0.5
ROWS = 30
STEPS = 10


def register(commands: Any) -> None:
    parsers = {command: add_command(commands, command.__name__, command) for command in (tasks, show, inbox, journal)}
    for parser in parsers.values():
        parser.add_argument("--watch", action="store_true", help="keep it up to date, until Ctrl-C")
    for parser, failed in ((parsers[tasks], "tasks that ended without success"), (parsers[inbox], "dead letters")):
        parser.add_argument("session", nargs="?", type=mend, metavar="SESSION", help="only this chat's")
        parser.add_argument("--limit", type=count, default=ROWS, metavar="N", help=f"the newest N (default: {ROWS})")
        only = parser.add_mutually_exclusive_group()
        only.add_argument("--failed", dest="only", action="store_const", const="failed", help=f"only {failed}")
        if parser is parsers[tasks]:
            only.add_argument("--live", dest="only", action="store_const", const="live", help="only queued or running")
    parsers[tasks].add_argument("--tree", action="store_true", help="show each task under its parent")
    parsers[show].add_argument("id", type=mend, metavar="ID")
    parsers[journal].add_argument("about", nargs="?", type=mend, metavar="ID", help="only entries that name this id")
    start = parsers[journal].add_mutually_exclusive_group()
    start.add_argument("--after", type=count, metavar="SEQ", help="all entries after this one")
    start.add_argument("--limit", type=count, metavar="N", help=f"the newest N (default: {ROWS}; all with --json)")


async def tasks(db: Database, arguments: Namespace) -> None:
    """List sub-agents and jobs, newest first."""

    async def draw(found: list[BackgroundTask]) -> "RenderableType":
        from errandry.cli import screens

        if arguments.tree:
            return screens.task_trees(await listings.with_ancestors(db, found))
        return screens.task_table(found)

    await listings.require_chat(db, arguments.session)
    await _present(arguments, lambda: listings.tasks(db, arguments.session, arguments.only, arguments.limit), draw)


async def show(db: Database, arguments: Namespace) -> None:
    """Show one task, run, event or message."""

    async def draw(found: BackgroundTask | AgentRun | Delivery) -> "RenderableType":
        from errandry.cli import screens

        return screens.page(found, *await listings.workings(db, arguments.id, STEPS))

    await _present(arguments, lambda: listings.one(db, arguments.id), draw)


async def inbox(db: Database, arguments: Namespace) -> None:
    """List unread events, unsent messages and dead letters, newest first."""

    async def draw(found: list[Delivery]) -> "RenderableType":
        from errandry.cli import screens

        return screens.letter_table(found)

    await listings.require_chat(db, arguments.session)
    await _present(arguments, lambda: listings.letters(db, arguments.session, arguments.only, arguments.limit), draw)


async def journal(db: Database, arguments: Namespace) -> None:
    """Print changes of state, oldest first. With --json it is a trace, for `errandry-conformance check-trace`."""
    from errandry.cli.screens import journal_line

    describe = as_json if arguments.json else journal_line
    after = arguments.after or 0
    if arguments.limit is not None or (arguments.after is None and not arguments.json):
        after = await listings.before_newest(db, arguments.about, ROWS if arguments.limit is None else arguments.limit)
    while True:
        last = await queries.last_seq(db)  # the end of a commit, so the trace has only whole steps
        async for entries in listings.journal(db, arguments.about, after, last):
            print("\n".join(map(describe, entries)), flush=True)
        if not arguments.watch:
            return
        after = max(after, last)
        await asyncio.sleep(REFRESH_SECONDS)


async def _present(
    arguments: Namespace, read: Callable[[], Awaitable[T]], draw: Callable[[T], Awaitable["RenderableType"]]
) -> None:
    """A watch redraws a terminal in place. To a pipe, or as JSON, it prints each change."""
    from rich.live import Live

    from errandry.cli.render import new_console

    console, found = new_console(), await read()
    if arguments.watch and console.is_interactive and not arguments.json:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(await draw(await read()), refresh=True)
                await asyncio.sleep(REFRESH_SECONDS)
    while True:
        if arguments.json:
            print(as_json(found), flush=True)
        else:
            console.print(await draw(found))
        if not arguments.watch:
            return
        shown = found
        while found == shown:
            await asyncio.sleep(REFRESH_SECONDS)
            found = await read()
