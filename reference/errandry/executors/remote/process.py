"""A node that is the engine's own child process, on stdio."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from errandry.executors.remote.channel import Channel, over_pipes
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.connection import Connection
from errandry.runtime import background
from errandry.runtime.background import log

Argv = Sequence[str | os.PathLike[str]]

_EXIT_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Command:
    """How to start a node on stdio. `env` is added to this process's environment."""

    argv: Argv
    env: Mapping[str, str] | None = None
    stderr: IO[Any] | int | None = None


@asynccontextmanager
async def supervising(command: Command, max_bytes: int, accept: Callable[[Channel], Connection]) -> AsyncIterator[None]:
    """Enter once the node has said hello, or raise `LinkError`. After that it is restarted whenever it ends."""
    ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def keep_running() -> None:
        pause = 0.0
        while True:
            try:
                await _run_once(command, max_bytes, accept, ready)
                pause = 0.1
            except LinkError as error:
                if not ready.done():
                    ready.set_exception(error)
                    return
                log.warning("%s", error)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    keeper = background.start(keep_running())
    try:
        await ready
        yield
    finally:
        keeper.cancel()
        await asyncio.wait([keeper])


async def _run_once(
    command: Command, max_bytes: int, accept: Callable[[Channel], Connection], ready: asyncio.Future[None]
) -> None:
    name = shlex.join(map(str, command.argv))
    try:
        process = await asyncio.create_subprocess_exec(
            *command.argv,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=command.stderr,
            env={**os.environ, **(command.env or {})},
            start_new_session=True,  # so that its own children can be killed with it
        )
    except OSError as error:
        raise LinkError(f"can't start the node {name}: {error.strerror}") from error
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout

    async def write(data: bytes) -> None:
        stdin.write(data)
        await stdin.drain()

    connection = accept(over_pipes(stdout, write, max_bytes))
    connection.on_hello = lambda: None if ready.done() else ready.set_result(None)
    try:
        await connection.serve()
    finally:
        if connection.link:
            connection.link.end("exited")
        stdin.close()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    await process.wait()
        finally:
            status = process.returncode
            await _kill(process, stdout)
    if connection.link is None:
        how = "didn't say hello in time" if status is None or connection.timed_out else f"exited with status {status}"
        raise LinkError(f"the node {name} {how}" + (f": {connection.first_fault}" if connection.first_fault else ""))


async def _kill(process: asyncio.subprocess.Process, stdout: asyncio.StreamReader) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):
        async with asyncio.timeout(_EXIT_SECONDS):
            while await stdout.read(2**16):  # asyncio closes a pipe only once it has been read to its end
                pass
            await process.wait()
