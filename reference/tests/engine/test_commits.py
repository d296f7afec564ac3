"""How steps are grouped into commits, and what may happen while one is being written."""

import asyncio
import gc
import sqlite3
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from support import ALL_FEATURES

from errandry import Config, LocalExecutor, OrchestrationPolicy, Orchestrator, RunResult, StorageError
from errandry.core.values import Firing, StoredItem
from errandry.store import retention
from errandry.store.database import Database
from errandry.store.driver import ThreadDriver
from errandry_spec.journal import JournalEntry
from errandry_spec.models import Item
from errandry_statemachines.trace import check_trace

ROOMY = {"max_child_agents_per_run": 1024, "max_tasks_per_origin": 1024, "max_inbox_events": 1024}


class Watched(ThreadDriver):
    def __init__(self):
        self.sizes, self.overlapped, self.spoil = [], 0, False

    async def transact(self, transaction):
        statements = transaction.statements
        self.sizes.append(len(statements))
        self.overlapped += transaction.underway is not None
        spoilt = [("INSERT INTO chats VALUES (1, NULL, NULL)", ())] if self.spoil and len(statements) > 1 else []
        return await super().transact(replace(transaction, statements=statements + spoilt))


@pytest.fixture
def disk(rig):
    rig.path = Database(rig.path, driver := Watched())
    return driver


def test_what_is_stored_has_the_fields_and_defaults_of_the_specification():
    assert Firing.__struct_fields__ == tuple(JournalEntry.model_fields)
    required = {"id": "1", "type": "task", "source": "host", "created_at": 0}
    stored, item = StoredItem(**required), Item(**required)
    assert {name: getattr(stored, name) for name in stored.__struct_fields__} == vars(item) | required


async def test_a_waits_result_is_written_with_what_ended_it(rig, disk):
    await rig.open()
    parent = await rig.user()
    child = await parent.child()
    waiting = await parent.begin("agent_wait", task_id=child.ctx.task_id)
    disk.sizes.clear()
    await child.end("found")
    assert (await waiting)["summary"] == "found"
    assert disk.sizes == [1]


async def test_a_group_too_large_for_one_statement_is_still_all_or_nothing(rig, disk):
    bot = await rig.open(features=ALL_FEATURES, **ROOMY)
    turn, batch = await rig.user(), [{"task": "work"}] * 1000
    assert len((await turn.call("agent_spawn_batch", tasks=batch))["tasks"]) == 1000
    assert max(disk.sizes) > 1
    assert len(await bot.tasks("chat")) == 1000
    disk.spoil = True
    with pytest.raises(StorageError):
        await bot.stop("chat")
    with closing(sqlite3.connect(rig.path.path)) as db:
        assert db.execute("SELECT count(*) FROM tasks WHERE ended_at IS NULL").fetchall() == [(1000,)]
    await rig.crash()


async def test_while_commits_overlap_the_loop_nothing_is_shown_before_it_is_on_disk(tmp_path):
    def stored(table, id):
        return [state for (state,) in reader.execute(f"SELECT state FROM {table} WHERE id = ?", [id])]

    async def agent(ctx):
        seen.append(stored("runs", ctx.run_id) == ["active"])
        for _ in range(3 if ctx.kind == "main" else 0):
            task_id = (await ctx.call("agent_spawn", {"task": "work"}))["task_id"]
            seen.append(stored("tasks", task_id) != [])
            await ctx.call("agent_wait", {"task_id": task_id})
            seen.append(stored("tasks", task_id) == ["succeeded"])

    seen, disk, config = [], Watched(), Config(lanes={"main": 64, "subagent": 64})
    async with Orchestrator(Database(tmp_path / "bot.db", disk), agent, config=config) as bot:
        with closing(sqlite3.connect(tmp_path / "bot.db")) as reader:
            await asyncio.gather(*(bot.submit(str(chat), "go") for chat in range(64)))
            await bot.idle()
        assert not check_trace([entry async for entry in bot.journal()]).unfinished
    assert disk.overlapped
    assert seen == [True] * 64 * 10


async def test_retention_keeps_a_step_whole_that_fills_several_rows(rig):
    bot = await rig.open(features=ALL_FEATURES, **ROOMY)
    await (await rig.user()).call("agent_spawn_batch", tasks=[{"task": "work"}] * 100)
    *_, last = before = [entry async for entry in bot.journal()]
    await retention.delete_ended(bot._db, before=last.at + 1)
    kept = [entry async for entry in bot.journal()]
    assert len(kept) > 200
    assert kept == [entry for entry in before if entry.step == last.step]
    await rig.crash()


@pytest.mark.parametrize("enabled", [True, False])
async def test_recovery_leaves_the_garbage_collector_as_it_was(rig, enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        await rig.open()
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(("kind", "value"), [(str, "x"), (int, 5), (float, 1.5)])
async def test_a_subclass_of_a_json_type_is_stored_as_its_value(rig, kind, value):
    odd, chat = type("Odd", (kind,), {"__slots__": ()})(value), type("Id", (str,), {})("chat")
    await rig.open()
    parent = await rig.user(session=chat, data=[odd])
    await (await parent.child()).end(RunResult(data={"score": odd}))
    bot = await rig.restart()
    assert parent.ctx.inputs[0].data == (await bot.history("chat"))[0].data == [value]
    assert [task.data for task in await bot.tasks("chat")] == [{"score": value}]


async def test_the_hosts_history_is_read_only_once_the_awaited_end_is_on_disk(rig):
    async def can_read_session(requester, target):
        with closing(sqlite3.connect(rig.path)) as db:
            seen.extend(db.execute("SELECT state FROM tasks"))

    seen, policy = [], OrchestrationPolicy()
    policy.can_read_session = can_read_session
    await rig.open(policy=policy)
    parent = await rig.user()
    child = await parent.child()
    waiting = await parent.begin("agent_wait", task_id=child.ctx.task_id, include_history=True)
    await child.end("found")
    await waiting
    assert seen == [("succeeded",)]


async def test_a_local_executor_of_the_hosts_is_started_through_its_start(rig):
    executor = LocalExecutor(rig.agent)
    executor.start = Mock(wraps=executor.start)
    await rig.open(executor=executor)
    turn = await rig.user()
    assert executor.start.call_args.args[1] is turn.ctx
