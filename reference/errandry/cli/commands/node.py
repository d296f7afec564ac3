"""`errandry node`: run an agent for an engine in another process."""

import argparse
import asyncio
import logging
import signal
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from errandry.errors import InvalidArgument
from errandry.executors.loading import load_callable


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("node", help="run an agent for an engine in another process")
    transport = parser.add_mutually_exclusive_group(required=True)
    transport.add_argument("--connect", metavar="URL", help="the engine's listener, as ws://HOST:PORT or wss://...")
    transport.add_argument("--stdio", action="store_true", help="serve the engine that started this process")
    parser.add_argument("--capability", action="append", default=[], help="what this node offers; may be repeated")
    add_node_arguments(parser)
    parser.set_defaults(run=run)


def add_node_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="MODULE:AGENT", help="the agent function")
    parser.add_argument("--capacity", type=_count, default=8, help="runs at once, waiting ones aside (default: 8)")
    parser.add_argument("--name", help="for the engine's logs (default: this machine's name)")
    parser.add_argument("--token-file", type=Path, metavar="FILE", help="the token (default: $ERRANDRY_NODE_TOKEN)")
    parser.add_argument("--ca-file", metavar="FILE", help="the authority to trust for wss:// (default: the system's)")
    parser.add_argument(
        "--grace", type=float, default=25, metavar="SECONDS", help="how long runs get after SIGTERM (default: 25)"
    )


async def run(arguments: argparse.Namespace) -> None:
    from errandry.executors.remote.node import Node
    from errandry.executors.remote.stdio import serve_stdio, take_stdio

    pipes = take_stdio() if arguments.stdio else None  # first, since a module may print as it is imported
    agent = load_callable(arguments.agent)
    node = Node(agent, capacity=arguments.capacity, capabilities=arguments.capability, name=arguments.name)
    if pipes:
        serving = serve_stdio(node, pipes)
    else:
        from errandry.executors.remote.dialing import dial

        serving = dial(node, arguments.connect, **credentials(arguments))
    await until_signalled(serving, lambda: node.leave(arguments.grace))


def credentials(arguments: argparse.Namespace) -> dict[str, Any]:
    """The token and the TLS context. No option takes the token itself, since any user can read a command line."""
    try:
        token = arguments.token_file and arguments.token_file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(f"can't read a token from {arguments.token_file}: {error}") from None
    try:
        return {"token": token, "ssl": arguments.ca_file and ssl.create_default_context(cafile=arguments.ca_file)}
    except OSError as error:
        raise InvalidArgument(f"can't read certificates from {arguments.ca_file}: {error}") from None


async def until_signalled(serving: Coroutine[Any, Any, Any], leave: Callable[[], Awaitable[None]]) -> None:
    """The first SIGTERM or Ctrl-C leaves gracefully, and a second one at once."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("errandry").setLevel(logging.INFO)
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()

    async def leave_when_signalled() -> None:
        await signalled.wait()
        logging.getLogger("errandry").info("leaving once the runs here have ended; signal again to stop now")
        await leave()

    server, leaver = asyncio.create_task(serving), asyncio.create_task(leave_when_signalled())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(
            number, lambda *_: loop.call_soon_threadsafe(leaver.cancel if signalled.is_set() else signalled.set)
        )
    await asyncio.wait([server, leaver], return_when=asyncio.FIRST_COMPLETED)
    server.cancel()
    leaver.cancel()
    await asyncio.wait([server, leaver])
    if not server.cancelled():
        server.result()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"should be a whole number above 0, not {text!r}")
    return int(text)
