"""The bot that every measure of the engine uses. Nodes and workers run this same agent."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from errandry import Config, Orchestrator, RunContext

MANY = 10**9
# The peers have no limit on concurrency or on the length of a chain, so neither has this.
UNLIMITED: dict[str, Any] = {
    "lanes": {"main": MANY, "subagent": MANY},
    "max_tasks_per_origin": MANY,
    "max_child_agents_per_run": MANY,
    "max_inbox_events": MANY,
}
CONFIG = Config(**UNLIMITED)


async def agent(ctx: RunContext) -> str | None:
    """`chain N` makes N round trips through continuations, and `wait N` through `agent_wait`.

    `park N` starts N children that never end. Any other child answers with its task.
    """
    if ctx.kind == "subagent":
        if ctx.task == "park":
            await ctx.progress("running")
            await asyncio.Event().wait()
        return ctx.task
    command, _, count = ctx.inputs[-1].text.partition(" ")
    if command == "chain" and int(count):
        await ctx.call("agent_spawn", {"task": f"chain {int(count) - 1}"})
    elif command == "wait":
        for _ in range(int(count)):
            spawned = await ctx.call("agent_spawn", {"task": "done"})
            assert (await ctx.call("agent_wait", {"task_id": spawned["task_id"]}))["summary"] == "done"
    elif command == "park":
        await asyncio.gather(*(ctx.call("agent_spawn", {"task": "park"}) for _ in range(int(count))))
    return None


async def seconds(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def park(bot: Orchestrator, sessions: int, children: int) -> None:
    for start in range(0, sessions, 100):
        names = [f"parked {number}" for number in range(start, min(start + 100, sessions))]
        runs = await asyncio.gather(*(bot.submit(name, f"park {children}") for name in names))
        await asyncio.gather(*(bot.wait(run.run_id) for run in runs))


async def round_trips(bot: Orchestrator, sessions: int, rounds: int, through: str = "chain") -> None:
    """Return when each session has made its last one. Parked children may keep the engine from being idle."""
    await asyncio.gather(*(bot.submit(str(number), f"{through} {rounds}") for number in range(sessions)))
    for name in map(str, range(sessions)):
        while name in bot._engine.world.at_work:
            await bot._engine.next_commit()
    await bot.unread("0")  # any read waits for the last commit


async def rate(bot: Orchestrator, sessions: int, total: int, through: str = "chain") -> float:
    """Round trips per second, after a warm-up, with a check that all were really made."""
    rounds = total // sessions
    await round_trips(bot, 1, 10, through)
    elapsed = await seconds(round_trips(bot, sessions, rounds, through))
    for name in map(str, range(sessions)):
        assert [task.status for task in await bot.tasks(name, rounds)] == ["succeeded"] * rounds
        assert await bot.inbox(name) == []
    return rounds * sessions / elapsed
