"""Short stories that the real engine plays while the site is built. Each gives its journal."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from errandry import ManualClock, Orchestrator, RunContext
from errandry_spec.journal import JournalEntry

CHAT = "chat"


class Story(NamedTuple):
    caption: str
    journal: list[JournalEntry]


class _Bot:
    """The chat's agent delegates each message, and the child works until it is released."""

    def __init__(self, path: Path, *, yields: bool = False) -> None:
        self.clock = ManualClock()
        self.engine = Orchestrator(path, self._agent, clock=self.clock)
        self.release = asyncio.Event()
        self._yields = yields

    async def _agent(self, ctx: RunContext) -> str | None:
        if ctx.kind == "subagent":
            await self.release.wait()
            return "The second is lightest."
        if ctx.inputs[0].type != "user_message":
            return "Here is the news."
        await ctx.call("agent_spawn", {"task": ctx.inputs[0].text})
        if self._yields:
            await ctx.call("agent_yield", {"timeout_seconds": 60})
        return None

    async def write(self, text: str = "Compare three laptops") -> None:
        await self.engine.wait((await self.engine.submit(CHAT, text)).run_id)

    async def journal(self) -> list[JournalEntry]:
        await self.engine.idle()
        return [entry async for entry in self.engine.journal()]


async def _spawn(folder: Path) -> Story:
    bot = _Bot(folder / "bot.db")
    async with bot.engine:
        await bot.write()
        bot.release.set()
        return Story("A turn spawns a child, whose result wakes the chat.", await bot.journal())


async def _yield(folder: Path) -> Story:
    bot = _Bot(folder / "bot.db", yields=True)
    async with bot.engine:
        await bot.write()
        events = bot.engine.events()
        bot.clock.advance(60)
        async for event in events:
            if event.type == "outbox_changed" and event.state == "consumed":
                break
        bot.release.set()
        return Story("A turn yields. Its timeout wakes the chat, and later the result does.", await bot.journal())


async def _stop(folder: Path) -> Story:
    bot = _Bot(folder / "bot.db")
    async with bot.engine:
        await bot.write()
        await bot.engine.stop(CHAT)
        await bot.write("What happened?")
        return Story("A stop cancels a child. Its event is held until the user writes.", await bot.journal())


async def _recovery(folder: Path) -> Story:
    doomed, restarted = _Bot(folder / "doomed.db"), _Bot(folder / "bot.db")
    async with doomed.engine:
        await doomed.write()
        # A copy of the file at this moment is what a killed process would leave.
        with (
            closing(sqlite3.connect(folder / "doomed.db")) as live,
            closing(sqlite3.connect(folder / "bot.db")) as left,
        ):
            live.backup(left)
        doomed.release.set()
    async with restarted.engine:
        return Story(
            "The process dies while a child works. After the restart the chat is told.", await restarted.journal()
        )


_STORIES: dict[str, Callable[[Path], Awaitable[Story]]] = {
    "spawn": _spawn,
    "yield": _yield,
    "stop": _stop,
    "recovery": _recovery,
}


@cache
def play(name: str) -> Story:
    with TemporaryDirectory() as folder:
        return asyncio.run(asyncio.wait_for(_STORIES[name](Path(folder)), 60))
