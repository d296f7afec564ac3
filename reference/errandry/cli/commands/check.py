"""`errandry check`: bounded model checking of the core."""

from argparse import Namespace
from typing import Any

from errandry.cli.options import count


def register(commands: Any) -> None:
    parser = commands.add_parser("check", help=check.__doc__, description=check.__doc__)
    parser.add_argument("--quick", action="store_true", help="only the small worlds: seconds, not minutes")
    parser.add_argument("--world", action="append", metavar="NAME", help="only this world; may be repeated")
    parser.add_argument("--jobs", type=count, metavar="N", help="worlds at a time (default: one for each core)")
    parser.set_defaults(run=check)


async def check(arguments: Namespace) -> int:
    """Check the engine's promises in every interleaving of its core, within bounded worlds."""
    from errandry.checking import report, worlds  # not at the top, so that other commands start sooner

    chosen = worlds.named(arguments.world) if arguments.world else worlds.QUICK if arguments.quick else worlds.FULL
    return 0 if await report.check(chosen, arguments.jobs, every_transition=not arguments.world) else 1
