"""The same round trip on other libraries, each on SQLite in WAL mode with `synchronous=FULL`.

A parent durably starts a child that does nothing, the child's result is committed, and the parent durably
takes it. Each function returns round trips per second. Imports are local, since each runs in its own process.
"""

import asyncio
import itertools
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypedDict

from errandry.store.driver import Statement, ThreadDriver, Transaction

FULL = 2


async def _rate(parent: Callable[[str, int], Awaitable[object]], parents: int, total: int) -> float:
    await parent("warm-up", 10)
    rounds, began = total // parents, time.perf_counter()
    await asyncio.gather(*(parent(str(number), rounds) for number in range(parents)))
    return rounds * parents / (time.perf_counter() - began)


def _require_durable(settings: Iterable[Any]) -> None:
    assert tuple(settings) == ("wal", FULL), settings


_DURABILITY = "SELECT * FROM pragma_journal_mode, pragma_synchronous"


async def langgraph(folder: Path, parents: int, total: int) -> float:
    """A graph that loops over spawn, child and consume, with a checkpoint after each."""
    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    class State(TypedDict, total=False):
        left: int
        result: int

    async def spawn(state: State) -> State:
        return {}

    async def to_child(state: State) -> list[Send]:
        return [Send("child", state)]

    async def child(state: State) -> State:
        return {"result": state["left"] - 1}

    async def consume(state: State) -> State:
        return {"left": state["result"]}

    async def again(state: State) -> str:
        return "spawn" if state["left"] else END

    graph = StateGraph(State).add_node(spawn).add_node(child).add_node(consume).add_edge(START, "spawn")
    graph.add_conditional_edges("spawn", to_child, ["child"]).add_edge("child", "consume")
    graph.add_conditional_edges("consume", again, ["spawn", END])
    async with AsyncSqliteSaver.from_conn_string(str(folder / "graph.db")) as saver:
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous = FULL")
        _require_durable(*await saver.conn.execute_fetchall(_DURABILITY))
        compiled = graph.compile(checkpointer=saver)

        async def parent(name: str, rounds: int) -> None:
            config = {"configurable": {"thread_id": name}, "recursion_limit": 3 * rounds + 10}
            await compiled.ainvoke({"left": rounds}, config, durability="sync")

        return await _rate(parent, parents, total)


async def dbos(folder: Path, parents: int, total: int) -> float:
    """A workflow that starts a child workflow and awaits it. A pool of two connections is its fastest."""
    import sqlalchemy
    from dbos import DBOS

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
    def make_durable(connection: sqlite3.Connection, record: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        _require_durable(connection.execute(_DURABILITY).fetchone())

    @DBOS.workflow()
    async def child(number: int) -> int:
        return number

    @DBOS.workflow()
    async def parent(name: str, rounds: int) -> None:
        for number in range(rounds):
            handle = await DBOS.start_workflow_async(child, number)
            assert await handle.get_result(polling_interval_sec=0.01) == number

    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR", "sys_db_pool_size": 2})
    DBOS.launch()
    try:
        return await _rate(parent, parents, total)
    finally:
        DBOS.destroy()


async def huey(folder: Path, parents: int, total: int) -> float:
    """For reference only: it does less, since its parent isn't durable."""
    from huey import SqliteHuey
    from huey.contrib.asyncio import aget_result

    queue = SqliteHuey(filename=str(folder / "huey.db"), fsync=True)
    _require_durable(*queue.storage.sql(_DURABILITY, results=True))
    child = queue.task(name="child")(lambda number: number)

    async def parent(name: str, rounds: int) -> None:
        for number in range(rounds):
            assert await aget_result(child(number), backoff=1, max_delay=0.001) == number

    consumer = queue.create_consumer(workers=1, periodic=False, initial_delay=0.001, max_delay=0.001)
    consumer.start()
    try:
        return await _rate(parent, parents, total)
    finally:
        consumer.stop(graceful=True)


async def sqlite_floor(folder: Path, parents: int, total: int) -> float:
    """For reference only: ten small rows in three grouped commits, and no logic."""
    db, ids = ThreadDriver(), itertools.count()
    await db.connect((folder / "floor.db").as_uri())
    for setup in (
        "PRAGMA journal_mode = WAL",
        "PRAGMA synchronous = FULL",
        "CREATE TABLE log (id INTEGER PRIMARY KEY, doc)",
    ):
        await db.fetch(setup)
    queue: asyncio.Queue[tuple[list[Statement], asyncio.Future[None]]] = asyncio.Queue()

    async def write() -> None:
        while group := [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]:
            await db.transact(Transaction([each for statements, _ in group for each in statements], nullcontext))
            for _, committed in group:
                committed.set_result(None)

    async def parent(name: str, rounds: int) -> None:
        for rows in (4, 3, 3) * rounds:
            committed = asyncio.get_running_loop().create_future()
            queue.put_nowait(
                ([("INSERT INTO log VALUES (?, ?)", (next(ids), "x" * 100)) for _ in range(rows)], committed)
            )
            await committed

    writer = asyncio.create_task(write())
    try:
        return await _rate(parent, parents, total)
    finally:
        writer.cancel()
        await db.close()
