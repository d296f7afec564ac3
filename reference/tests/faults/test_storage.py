"""A full disk, failed commits and other processes' locks. The engine recovers with no restart."""

import asyncio
import os
import random
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from faults.audit import Audit
from faults.load import Load

from errandry import StorageError
from errandry.runtime.clock import SystemClock
from errandry.store import database, driver
from errandry.store.database import Database


class HastyClock(SystemClock):
    """Its timers ring early, which cuts the wait before each reopening, and has pruning run all the time."""

    def call_at(self, when, callback):
        return super().call_at(min(when, self.now() + 0.01), callback)


class FlakyDriver(driver.ThreadDriver):
    def __init__(self, seed):
        self.random, self.rate, self.faults = random.Random(seed), 0, Counter()

    def maybe_fail(self, where):
        if self.random.random() < self.rate:
            self.faults[where] += 1
            raise sqlite3.OperationalError("disk I/O error")

    async def connect(self, uri):
        self.maybe_fail("connect")
        await super().connect(uri)

    async def fetch(self, sql, parameters=()):
        self.maybe_fail("read")
        return await super().fetch(sql, parameters)

    async def transact(self, transaction):
        self.maybe_fail("before a commit")
        rows = await super().transact(transaction)
        self.maybe_fail("after a commit")
        return rows


@asynccontextmanager
async def audited(path, seed, database=None):
    """A load that must work as usual once the block has ended, and have kept every promise."""
    log = []
    load = Load(database or path, seed, log.append, clock=HastyClock())
    async with load.bot as bot:
        await load.users(5)
        yield load
        await load.rest()
        assert (await bot.wait((await bot.submit("new", "hello", kind="cli")).run_id)).started_at
        await load.users(5)
        await bot.idle()
        assert not (bot._engine.world.records or bot._engine._watchers or bot._edges.runner.live), "a leak"
    Audit(path, log).check()


@pytest.mark.parametrize("seed", range(int(os.environ.get("ERRANDRY_FAULT_SEEDS", "2"))))
async def test_commits_and_reads_that_fail_at_random(tmp_path, seed):
    flaky = FlakyDriver(seed)
    async with audited(tmp_path / "bot.db", seed, Database(tmp_path / "bot.db", flaky)) as load:
        flaky.rate = 0.03
        while min(flaky.faults[where] for where in ("read", "before a commit", "after a commit")) < 4:
            await load.users(20)
        flaky.rate = 0


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of its own, and a way to fill that."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", tmp_path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")

    @contextmanager
    def full():
        with open(tmp_path / "ballast", "wb", buffering=0) as ballast, suppress(OSError):
            while ballast.write(bytes(2**20)):
                pass
        yield
        (tmp_path / "ballast").unlink()

    yield full
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture
def file_size_limit():
    """The same for anyone: no write can reach past the start of a file."""
    resource = pytest.importorskip("resource", reason="needs RLIMIT_FSIZE")

    @contextmanager
    def full():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return full


@pytest.fixture(params=["small_disk", "file_size_limit"])
def full_disk(request):
    return request.getfixturevalue(request.param)


async def test_a_full_disk(tmp_path, full_disk):
    async with audited(tmp_path / "bot.db", "full") as load:
        for _ in range(2):
            await load.rest()
            users = asyncio.create_task(load.users(30))
            await load.users(3)
            with full_disk():
                with pytest.raises(StorageError, match=r"bot\.db: (database or disk is full|disk I/O error)"):
                    for _ in range(64):  # until the log has to grow
                        await load.bot.submit("big", "x" * 2**20, kind="cli")
                await users


HOLDER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
db.execute(sys.argv[2])
print(db.execute("SELECT count(*) FROM journal").fetchall(), flush=True)
sys.stdin.read()
"""


@asynccontextmanager
async def another_process(path, begin):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLDER, path, begin, **pipes)
    try:
        assert await process.stdout.readline()
        yield
    finally:
        process.stdin.close()
        await process.wait()


async def test_a_long_read_holds_nothing_up(tmp_path, caplog):
    async with audited(tmp_path / "bot.db", "read") as load, another_process(tmp_path / "bot.db", "BEGIN"):
        await load.users(20)
        await load.bot.idle()
    assert "storage failed" not in caplog.text


async def test_a_write_lock_delays_every_answer_and_loses_nothing(rig):
    await rig.open()
    turn = await rig.user()
    async with another_process(rig.path, "BEGIN IMMEDIATE"):
        calls = [asyncio.create_task(call) for call in (rig.bot.submit("other", "hi"), turn.ctx.say("still here"))]
        done, _ = await asyncio.wait(calls, timeout=0.2)
        assert not (done or rig.sent or rig.fresh)
    await asyncio.gather(*calls)
    assert (await rig.turn()).texts == ["hi"]
    assert rig.said == ["still here"] and await turn.state() == "active"


@pytest.mark.parametrize("behind", ["nothing", "a message that needs a read"])
async def test_a_stop_signals_its_runs_at_once_and_answers_once_the_lock_is_gone(rig, behind):
    bot = await rig.open()
    turn = await rig.user()
    child = await turn.child()
    async with another_process(rig.path, "BEGIN IMMEDIATE"):
        blocked = asyncio.create_task(turn.ctx.record("system_event", "its commit waits for the lock"))
        calls = [] if behind == "nothing" else [bot.submit("chat", "more", idempotency_key="key")]
        calls.append(bot.stop("chat"))
        answers = asyncio.gather(*calls)
        async with asyncio.timeout(30):
            assert [await each.ctx.cancellation.wait() for each in (turn, child)] == ["stopped"] * 2
        assert not answers.done()
    assert len((await answers)[-1].cancelled_runs) == 1 + len(calls)
    await blocked


async def test_a_write_lock_that_outlasts_the_busy_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    async with audited(tmp_path / "bot.db", "lock") as load:
        users = asyncio.create_task(load.users(30))
        async with another_process(tmp_path / "bot.db", "BEGIN IMMEDIATE"):
            with pytest.raises(StorageError, match="database is locked"):
                await load.bot.submit("locked", "hello", kind="cli")
            await users


@pytest.mark.parametrize("where", ["before a commit", "after a commit"])
async def test_a_stop_whose_commit_fails_still_cancels_and_can_be_repeated(rig, where):
    flaky, path = FlakyDriver(0), rig.path
    rig.path = Database(path, flaky)
    await rig.open()
    child = await rig.background_child()
    flaky.rate, flaky.maybe_fail = 1, lambda at: at == where and FlakyDriver.maybe_fail(flaky, at)
    with pytest.raises(StorageError, match="unknown"):
        await rig.bot.stop("chat")
    assert child.ctx.cancellation.cancelled
    with pytest.raises(StorageError):
        await child.ctx.say("too late")
    flaky.rate = 0
    rig.clock.advance(1)
    with rig.bot._engine.watch(child.ctx.task_id) as recovered:
        await recovered
    await rig.bot.stop("chat")
    await rig.bot.idle()
    assert (await child.task()).status == ("lost" if where == "before a commit" else "cancelled")
    assert await rig.inbox() == ["held"] and rig.said == []
