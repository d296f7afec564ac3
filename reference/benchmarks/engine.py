"""Round trips per second on errandry, in each way that a child can be run and its result taken."""

import asyncio
import os
import secrets
import statistics
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from workload import CONFIG, agent, park, rate, seconds

from errandry import Config, Orchestrator, RemoteNodeRunExecutor
from errandry.config import DEFAULT_LANES

HERE = Path(__file__).parent


@asynccontextmanager
async def _local(folder: Path, config: Config = CONFIG) -> AsyncIterator[Orchestrator]:
    async with Orchestrator(folder / "bot.db", agent, config=config) as bot:
        yield bot


@asynccontextmanager
async def _with_process(folder: Path, executor: RemoteNodeRunExecutor, *words: str) -> AsyncIterator[Orchestrator]:
    """Sub-agents run in one other process."""
    async with Orchestrator(folder / "bot.db", executor=executor, config=CONFIG) as bot:
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("errandry"),
            *words,
            "workload:agent",
            f"--connect={executor.url}",
            "--capacity=1000",
            cwd=HERE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            await asyncio.wait_for(executor.wait_for_nodes(), 60)
            yield bot
        finally:
            process.kill()
            await process.wait()


@asynccontextmanager
async def _on_node(folder: Path) -> AsyncIterator[Orchestrator]:
    os.environ["ERRANDRY_NODE_TOKEN"] = secrets.token_hex()
    async with _with_process(folder, RemoteNodeRunExecutor(agent, listen=0), "node") as bot:
        yield bot


@asynccontextmanager
async def _on_temporal(folder: Path) -> AsyncIterator[Orchestrator]:
    sys.path.append(str(HERE.parent / "tests"))
    from temporal.fleet import Server

    from errandry.integrations.temporal import TemporalExecutor

    os.environ["ERRANDRY_NODE_TOKEN"] = secrets.token_hex()
    server = Server(folder)
    try:
        executor = TemporalExecutor(agent, server=await server.start(), listen=0)
        async with _with_process(folder, executor, "worker", f"--server={server.address}") as bot:
            yield bot
    finally:
        server.kill()


_PLACES = {
    "local": _local,
    "default lanes": lambda folder: _local(folder, CONFIG.model_copy(update={"lanes": DEFAULT_LANES})),
    "node": _on_node,
    "temporal": _on_temporal,
}


async def round_trips(folder: Path, parents: int, total: int, place: str = "local", through: str = "chain") -> float:
    async with _PLACES[place](folder) as bot:
        return await rate(bot, parents, total, through)


async def stop(folder: Path, children: int, place: str) -> float:
    """The median milliseconds of a `/stop` on that many running children."""
    times = []
    async with _PLACES[place](folder) as bot:
        for _ in range(7):
            events, running = bot.events(), 0
            await park(bot, 1, children)
            async for event in events:
                running += event.type == "progress"
                if running == children:
                    break
            await events.aclose()
            times.append(await seconds(bot.stop("parked 0")))
            assert [task.reason for task in await bot.tasks("parked 0", children)] == ["stopped"] * children
            await bot.reset("parked 0")
    return statistics.median(times) * 1000
