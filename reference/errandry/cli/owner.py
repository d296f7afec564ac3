"""Changing a database: by asking the bot that owns it, or by owning it for a moment if there is none."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from errandry.config import Config
from errandry.errors import DatabaseInUse, ErrandryError, StorageError
from errandry.executors.context import RunContext
from errandry.orchestrator import Orchestrator
from errandry.store import queries, requests
from errandry.store.database import Database, visiting
from errandry.store.formats import SCHEMA_VERSION

ANSWER_SECONDS = 10.0  # for a running bot to take a request
_POLL_SECONDS = 0.02


async def change(db: Database, command: str, *arguments: str) -> Any:
    """Call that method of the orchestrator, once at most, and return its result as JSON."""
    stored = await queries.setting(db, "config")
    config = Config(**stored) if isinstance(stored, dict) else Config()
    await db.close()  # one connection at a time, since closing one's files drops another's locks
    is_older = db.version < SCHEMA_VERSION  # owning it would upgrade it, and its own bot would then refuse it
    for is_last_try in (False, True):  # the bot may have been shutting down
        with suppress(DatabaseInUse):
            if not is_older:
                async with Orchestrator(db.path, _no_agent, config=config, paused=True) as bot:
                    return to_jsonable_python(await getattr(bot, command)(*arguments))
        async with visiting(db.path, "requester") as requester:
            if is_older and not requester.has_owner():
                raise StorageError(
                    f"{db.path} has format {db.version}, and only a bot upgrades it; start the bot, or use the "
                    "command of the release that wrote it"
                )
            outcome = None if is_last_try else await _request(requester, command, arguments)
        if outcome and "error" in outcome:
            raise ErrandryError(outcome["message"])
        if outcome:
            return outcome["result"]
    raise DatabaseInUse(f"the bot that owns {db.path} didn't answer in {ANSWER_SECONDS:g} s; nothing was changed")


async def _no_agent(context: RunContext) -> None:
    raise AssertionError("a paused orchestrator starts no run")


async def _request(db: Database, command: str, arguments: tuple[str, ...]) -> Any:
    """The owner's outcome, or None if it never took the request."""
    expires_at = time.time() + ANSWER_SECONDS
    request = await requests.leave(db, command, arguments, expires_at)
    try:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            owned = db.has_owner()  # first, since an owner may answer and then leave
            outcome = await requests.outcome(db, request)
            if outcome:
                return json.loads(outcome)
            if owned and (outcome is not None or time.time() < expires_at):
                continue
            if await requests.withdraw(db, request):
                return None
            if not owned:
                raise StorageError(f"the bot ended while it served `{command}`; whether that took effect is unknown")
    finally:
        await requests.remove(db, request)
