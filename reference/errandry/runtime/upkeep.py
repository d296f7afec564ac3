"""What the engine does unasked: pruning, and serving other processes."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from errandry.core import lifecycle
from errandry.errors import ErrandryError, StorageError
from errandry.runtime import background, clock
from errandry.runtime.background import log
from errandry.runtime.engine import Engine
from errandry.store import requests, retention

Commands = Mapping[str, Callable[..., Awaitable[Any]]]
REQUEST_POLL_SECONDS = 0.25
_LETTERS_AT_A_TIME = 100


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


async def serve_requests(engine: Engine, commands: Commands) -> None:
    """The other process waits in real time, so this doesn't use the injected clock."""
    while True:
        await asyncio.sleep(REQUEST_POLL_SECONDS)
        with suppress(StorageError):
            engine.check_the_file()  # no commit comes to notice a deleted log while the bot is idle
            for id, command, arguments in await requests.take(engine.db):
                background.start(_serve(engine, id, commands, command, arguments))


async def _serve(engine: Engine, id: int, commands: Commands, command: str, arguments: str) -> None:
    try:
        outcome = {"result": await commands[command](*json.loads(arguments))}
    except (ErrandryError, KeyError, TypeError, ValueError) as error:
        outcome = {"error": type(error).__name__, "message": str(error)}
    with suppress(StorageError):
        await requests.answer(engine.db, id, to_json(outcome).decode())
