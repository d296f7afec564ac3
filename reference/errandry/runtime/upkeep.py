"""What the engine does unasked: pruning, serving other processes, and draining at shutdown."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from errandry.core import lifecycle
from errandry.errors import ErrandryError, StorageError
from errandry.runtime import background, clock
from errandry.runtime.background import log
from errandry.runtime.edges import Edges
from errandry.runtime.engine import Engine
from errandry.store import retention

REQUEST_POLL_SECONDS = 0.25
_LETTERS_AT_A_TIME = 100


async def store_config(engine: Engine) -> None:
    await engine.db.transact([("REPLACE INTO settings VALUES ('config', ?)", [engine.config.model_dump_json()])])


async def prune(engine: Engine) -> int:
    before = engine.clock.now() - engine.config.retention_days * 86_400
    await engine.durable()
    letters = await retention.old_letters(engine.db, before)
    for start in range(0, len(letters), _LETTERS_AT_A_TIME):
        batch = letters[start : start + _LETTERS_AT_A_TIME]
        await asyncio.gather(*(engine.apply(lifecycle.expire, id, before) for id in batch))
        await engine.durable()
    return await retention.delete_ended(engine.db, before)


async def prune_hourly(engine: Engine) -> None:
    """The first pass comes a minute in, so that it doesn't compete with recovery."""
    await clock.sleep(engine.clock, 60)
    while True:
        try:
            await prune(engine)
        except StorageError as error:
            log.warning("pruning failed, and will be tried again: %s", error)
        await clock.sleep(engine.clock, 3600)


async def serve_requests(engine: Engine, commands: Mapping[str, Callable[..., Awaitable[Any]]]) -> None:
    """The other process waits in real time, so this doesn't use the injected clock."""
    while True:
        await asyncio.sleep(REQUEST_POLL_SECONDS)
        with suppress(StorageError):
            waiting = "SELECT id, command, arguments FROM requests WHERE outcome IS NULL AND expires_at > ?"
            for id, command, arguments in await engine.db.fetch(waiting, [time.time()]):
                # Taken first, so that a crash can't make one `retry` run twice.
                take = "UPDATE requests SET outcome = '' WHERE id = ? AND outcome IS NULL RETURNING id"
                if await engine.db.fetch(take, [id]):  # unless it was withdrawn meanwhile
                    background.start(_serve(engine, id, commands, command, arguments))


async def _serve(
    engine: Engine, id: int, commands: Mapping[str, Callable[..., Awaitable[Any]]], command: str, arguments: str
) -> None:
    try:
        outcome = {"result": await commands[command](*json.loads(arguments))}
    except (ErrandryError, KeyError, TypeError, ValueError) as error:
        outcome = {"error": type(error).__name__, "message": str(error)}
    with suppress(StorageError):
        await engine.db.transact([("UPDATE requests SET outcome = ? WHERE id = ?", [to_json(outcome).decode(), id])])


async def drain(engine: Engine, edges: Edges, grace: float) -> None:
    """Real time bounds a shutdown, whatever the injected clock does."""

    async def until_still(seconds: float, *, sends_too: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await engine.durable()
                while edges.runner.live or (sends_too and edges.sender.in_flight):
                    await engine.next_commit()

    engine.step(lifecycle.stop_admitting)
    await until_still(grace, sends_too=True)
    engine.step(lifecycle.interrupt_runs)
    await until_still(engine.config.cancel_grace_seconds, sends_too=False)
    engine.step(lifecycle.abandon_all)
    await engine.durable()
