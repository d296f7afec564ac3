"""How the engine behaves when there is much of something. Each function returns figures by name."""

import asyncio
import gc
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from subprocess import PIPE

import psutil
from workload import CONFIG, agent, park, rate, round_trips, seconds

from errandry import ManualClock, Orchestrator

Figures = dict[str, float]


def _resident() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


async def fill(folder: Path, tasks: int) -> Figures:
    """Make a file with that many ended tasks, by copying every row of 64 real round trips."""
    async with Orchestrator(folder / "full.db", agent, config=CONFIG) as bot:
        await round_trips(bot, 64, 1)
    with closing(sqlite3.connect(folder / "full.db")) as db, db:
        db.execute("PRAGMA cache_size = -1000000")
        span = db.execute("SELECT max((SELECT max(seq) FROM journal), (SELECT max(seq) FROM history))").fetchone()[0]
        db.create_function("shift", 2, _shift, deterministic=True)
        db.execute("CREATE TEMP TABLE copies (by)")
        db.executemany("INSERT INTO copies VALUES (?)", [(span * copy,) for copy in range(1, tasks // 64)])
        work = "shift(id, by), chat_id, shift(session_id, by), state, ended_at, replace(doc, id, shift(id, by))"
        for table, columns in {
            "runs": work,
            "tasks": work,
            "events": work,
            "history": "seq + by, shift(session_id, by), generation, doc",
            "journal": "seq + by, at, begins_step, doc, last_row + by",
        }.items():
            db.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table}")
            db.execute(f"INSERT INTO {table} SELECT {columns} FROM copies CROSS JOIN real_{table}")
    return {f"File with {tasks:,} ended tasks, MB": (folder / "full.db").stat().st_size / 1e6}


def _shift(id: str, by: int) -> str:
    prefix, separator, number = id.rpartition("_")
    return f"{prefix}_{int(number[:-4], 16) + by:x}{number[-4:]}" if separator else id


async def flatness(folder: Path, live: int) -> Figures:
    """Three engines, each in its own process, take short turns, so that the machine's drift cancels out."""
    names = "on that file", f"beside {live:,} live sessions"
    with ExitStack() as stack:
        children = [
            stack.enter_context(_child_at_work(folder / file, parked))
            for file, parked in [("empty.db", 0), ("full.db", 0), ("live.db", live)]
        ]
        turns = [[_take_turn(child) for child in children] for _ in range(20)]
    empty, *others = map(sum, zip(*turns, strict=True))
    return {f"Round trips {name}, % of empty": empty / other * 100 for name, other in zip(names, others, strict=True)}


async def recovery(folder: Path, live: int) -> Figures:
    with _child_at_work(folder / "full.db", live):
        pass
    bot = Orchestrator(folder / "full.db", agent)
    elapsed = await seconds(bot.open())
    assert [task.status for task in await bot.tasks("parked 0")] == ["lost"]
    await bot.close()
    return {f"Opening that file after a crash with {live:,} running tasks, s": elapsed}


@contextmanager
def _child_at_work(path: Path, live: int) -> Iterator[subprocess.Popen[str]]:
    """An engine with that many live sessions, which is killed at the end."""
    with subprocess.Popen([sys.executable, __file__, path, str(live)], stdin=PIPE, stdout=PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            child.kill()


def _take_turn(child: subprocess.Popen[str]) -> float:
    print(file=child.stdin, flush=True)
    return float(child.stdout.readline())


async def _child(path: str, live: str) -> None:
    async with Orchestrator(path, agent, config=CONFIG) as bot:
        await park(bot, int(live), 1)
        print("ready", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(1 / await rate(bot, 64, 1920), flush=True)


async def memory(folder: Path, total: int) -> Figures:
    async with Orchestrator(folder / "bot.db", agent, config=CONFIG) as bot:
        await round_trips(bot, 64, 100)
        before = _resident()
        await round_trips(bot, 64, total // 64)
        figures = {f"Memory growth over {total:,} round trips, MB": (_resident() - before) / 1e6}
        before = _resident()
        for start in range(0, 20_000, 50):
            await asyncio.gather(*(bot.submit(f"idle {number}", "hello") for number in range(start, start + 50)))
            await bot.idle()
        figures["Memory for each of 20,000 idle sessions, kB"] = (_resident() - before) / 20_000 / 1e3
        before = _resident()
        await park(bot, 2000, 5)
        figures["Memory for each of 10,000 running children, kB"] = (_resident() - before) / 10_000 / 1e3
        await bot.close(grace_seconds=0)
    return figures


async def idle(folder: Path) -> Figures:
    async with Orchestrator(folder / "bot.db", agent):
        before = time.process_time()
        elapsed = await seconds(asyncio.sleep(10))
        return {"Idle engine, % of a core": (time.process_time() - before) / elapsed * 100}


async def imports(folder: Path) -> Figures:
    def cost(module: str) -> float:
        program = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
        return float(subprocess.check_output([sys.executable, "-c", program], env=cached))

    # Both from bytecode, as when installed, even where writing it beside a checkout is turned off.
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}

    return {
        "import errandry, % of import dbos": statistics.median(cost("errandry") / cost("dbos") for _ in range(15)) * 100
    }


async def _longest_stall(work: Awaitable[object]) -> float:
    running, longest = asyncio.ensure_future(work), 0.0
    while not running.done():
        longest = max(longest, await seconds(asyncio.sleep(0.001)) - 0.001)
    await running
    return longest * 1000


async def stalls(folder: Path) -> Figures:
    clock = ManualClock()
    async with Orchestrator(folder / "bot.db", agent, config=CONFIG, clock=clock) as bot:
        await round_trips(bot, 1, 10)
        loaded = await _longest_stall(round_trips(bot, 64, 300))
        clock.advance(15 * 86_400)
        pruning = await _longest_stall(bot.prune())
        assert await bot.tasks("0") == []
        gc.freeze()
        frozen = await _longest_stall(round_trips(bot, 64, 300))
    return {
        "Longest stall of the event loop under load, ms": loaded,
        "The same after gc.freeze(), ms": frozen,
        "Longest stall while pruning, ms": pruning,
    }


if __name__ == "__main__":
    asyncio.run(_child(*sys.argv[1:]))
