"""A node's connection over its own standard input and output."""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from errandry.executors.remote.channel import over_pipes
from errandry.executors.remote.node import Node


class Pipes(NamedTuple):
    reading: int
    writing: int


def take_stdio() -> Pipes:
    """Keep both streams for the wire. From now on any output, a subprocess's too, goes to standard error."""
    sys.stdout.flush()
    pipes = Pipes(os.dup(0), os.dup(1))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


async def serve_stdio(node: Node, pipes: Pipes) -> None:
    """Return at the end of the input. Threads do the I/O, since on Windows asyncio can't use inherited pipes."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()

    def read() -> None:
        with suppress(RuntimeError):  # the event loop has closed
            with suppress(OSError):
                while chunk := os.read(pipes.reading, 2**16):
                    loop.call_soon_threadsafe(reader.feed_data, chunk)
            loop.call_soon_threadsafe(reader.feed_eof)

    def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(pipes.writing, rest) :]

    threading.Thread(target=read, daemon=True).start()
    writer = ThreadPoolExecutor(1)
    try:
        channel = over_pipes(reader, lambda data: loop.run_in_executor(writer, write, data), float("inf"))
        await node.uplink.serve(channel, redials=False)
    finally:
        writer.shutdown(wait=False)
        await node.close()
