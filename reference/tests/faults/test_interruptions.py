"""Callers that are cancelled at any await, close twice, or come from another thread."""

import asyncio
import threading
from contextlib import suppress

import pytest
from faults.audit import Audit
from faults.load import Load

from errandry import Closed, Config, InvalidState, Orchestrator


class CancelledAt:
    """Runs a coroutine, and cancels its task as it waits for the `n`th time and every time after."""

    def __init__(self, n, coroutine):
        self.n, self.coroutine = n, coroutine

    def __await__(self):
        resume, value = self.coroutine.send, None
        while True:
            try:
                awaited = resume(value)
            except StopIteration as done:
                return done.value
            if (n := self.n) <= 0:
                asyncio.current_task().cancel()
            self.n = n - 1
            try:
                resume, value = self.coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = self.coroutine.throw, error


async def was_cancelled(n, coroutine):
    task = asyncio.ensure_future(CancelledAt(n, coroutine))
    with suppress(asyncio.CancelledError):
        await task
    return task.cancelled()


async def hang(ctx):
    await asyncio.Event().wait()


@pytest.mark.parametrize("phase", ["open", "close"])
async def test_cancelled_at_every_await_it_leaves_no_task_thread_or_lock(tmp_path, phase):
    threads, tasks, n = set(threading.enumerate()), asyncio.all_tasks(), 0
    while True:
        bot = Orchestrator(tmp_path / "bot.db", hang, config=Config(cancel_grace_seconds=0))
        if phase == "close":
            await bot.open()
            await bot.submit("chat", "hello")
        cancelled = await was_cancelled(n, bot.open() if phase == "open" else bot.close())
        await bot.close()
        for thread in set(threading.enumerate()) - threads:
            thread.join(5)
            assert not thread.is_alive(), f"await {n}"
        if left := asyncio.all_tasks() - tasks:
            assert not (await asyncio.wait(left, timeout=5))[1], f"await {n}"
        if not cancelled:
            break
        n += 1
    assert n


async def test_every_close_returns_only_once_the_file_is_free(rig):
    await rig.open(cancel_grace_seconds=0.05)
    await rig.user()
    first = asyncio.create_task(rig.bot.close())
    await asyncio.sleep(0)
    await rig.bot.close()
    await rig.open()
    await first


async def test_commands_and_calls_cancelled_at_random_awaits_break_no_promise(tmp_path):
    log = []
    load = Load(tmp_path / "bot.db", "cancelled", log.append)
    for name in ("command", "act"):
        whole = getattr(load, name)
        setattr(load, name, lambda it, whole=whole: was_cancelled(load.random.randrange(6), whole(it)))
    async with load.bot as bot:
        await load.users(60)
        await load.rest()
        assert not (bot._engine.world.records or bot._engine._watchers or bot._edges.runner.live), "a leak"
    Audit(tmp_path / "bot.db", log).check()


async def test_closing_under_load_answers_every_caller(tmp_path):
    log = []
    for life in range(5):
        load = Load(tmp_path / "bot.db", f"closing.{life}", log.append)
        async with load.bot:
            users = [asyncio.create_task(load.user()) for _ in range(4)]
            await load.users(4)
        assert {type(error) for error in await asyncio.gather(*users, return_exceptions=True)} == {Closed}
    async with (load := Load(tmp_path / "bot.db", "last", log.append)).bot:
        await load.rest()
    Audit(tmp_path / "bot.db", log).check()


async def test_a_call_from_another_thread_is_refused_and_changes_nothing(rig):
    await rig.open()
    with pytest.raises(InvalidState, match="run_coroutine_threadsafe"):
        await asyncio.to_thread(asyncio.run, rig.bot.submit("chat", "hello"))
    assert await rig.bot.runs() == []
