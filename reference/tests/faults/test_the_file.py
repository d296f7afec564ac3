"""No reader, copy or command harms a live database, and nothing is acknowledged that a restart wouldn't find."""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
from faults.hosts import ERRANDRY, as_a_crash_leaves_it, echo, errandry, files_of, program, stored_turns, turns
from remote.harness import until

from errandry import Closed, Config, DatabaseInUse, ManualClock, Orchestrator, StorageError, Undeliverable

FORMAT_2 = Path(__file__).parents[1] / "engine" / "formats" / "2.sqlite"
MIB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bot.db"


def size_of(path):
    return sum(file.stat().st_size for file in files_of(path))


async def recovered(bot):
    async def answers():
        with suppress(StorageError):
            return await bot.history("chat")

    await until(answers)


READERS = {
    "tasks": [*ERRANDRY, "tasks", "--db", "bot.db"],
    "stop": [*ERRANDRY, "stop", "chat", "--db", "bot.db"],
    "backup": [*ERRANDRY, "backup", "copy", "--db", "bot.db"],
    "sqlite": [
        sys.executable,
        "-c",
        "import sqlite3; c = sqlite3.connect('bot.db'); c.execute('select * from runs'); c.close()",
    ],
}


@on_linux
@pytest.mark.parametrize("reader", READERS)
async def test_a_copy_in_the_bots_own_process_and_then_a_reader_lose_nothing(path, reader):
    source = """
    async def main():
        bot = await Orchestrator("bot.db", echo).open()
        await turns(bot, 1)
        for name in glob.glob("bot.db*"):
            shutil.copy(name, "elsewhere")
        await asyncio.to_thread(subprocess.run, sys.argv[1:], check=True)
        await turns(bot, 50)
        os.kill(os.getpid(), signal.SIGKILL)
    asyncio.run(main())
    """
    done = program(path.parent, source, *READERS[reader])
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert await stored_turns(path) == 51


@on_linux
async def test_commands_write_beside_a_bot_whose_files_are_being_read_all_the_time(path):
    def read_the_files():
        while not over.is_set():
            for file in files_of(path):
                file.open("rb").close()

    async def operator():
        for _ in range(3):
            await errandry(path, "prune")

    over, count = threading.Event(), 0
    async with Orchestrator(path, echo) as bot:
        reading = asyncio.create_task(asyncio.to_thread(read_the_files))
        operators = asyncio.gather(operator(), operator())
        try:
            while not operators.done():
                await turns(bot, 1)
                count += 1
            await operators
            crashed = as_a_crash_leaves_it(path, path.with_name("crashed"))
        finally:
            over.set()
            await reading
    assert await stored_turns(crashed) == count


@pytest.mark.parametrize("how", ["deleted", "moved", "replaced"])
async def test_nothing_is_acknowledged_into_a_file_that_has_lost_its_name(path, how):
    async with Orchestrator(path, echo) as bot:
        await turns(bot, 3)
        await bot.backup(path.with_name("backup"))
        if how == "deleted":
            path.unlink()
        else:
            path.rename(path.with_name("moved"))
        if how == "replaced":
            path.with_name("backup").rename(path)
        for _ in range(2):
            with pytest.raises(StorageError, match=r"bot\.db was deleted, moved or replaced"):
                await bot.submit("other", "hello")
        with pytest.raises(DatabaseInUse):
            await Orchestrator(path, echo).open()
    assert await stored_turns(path) == (3 if how == "replaced" else 0)
    if how != "deleted":
        assert await stored_turns(path.with_name("moved")) == 3


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
@pytest.mark.parametrize("bot_is", ["idle", "at work"])
async def test_a_deleted_log_is_saved_and_the_bot_goes_on(path, suffix, bot_is):
    async with Orchestrator(path, echo) as bot:
        await turns(bot, 3)
        (log := path.with_name(path.name + suffix)).unlink()
        if bot_is == "at work":
            with pytest.raises(StorageError, match="was deleted"):
                await bot.submit("other", "hello")
        await until(log.exists)
        await recovered(bot)
        await turns(bot, 2)
        await bot.idle()
        assert await stored_turns(as_a_crash_leaves_it(path, path.with_name("crashed"))) == 5


async def test_a_deleted_log_is_saved_even_if_a_reader_holds_that_up(path):
    async with Orchestrator(path, echo) as bot:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM runs")
            await turns(bot, 20)
            path.with_name("bot.db-wal").unlink()
            with pytest.raises(StorageError, match="was deleted"):
                await bot.submit("other", "hello")
            await asyncio.sleep(0.6)  # nothing shows that the engine has begun to try, and is held up
        await recovered(bot)
    assert await stored_turns(path) == 20


async def test_a_backup_that_is_copied_over_a_running_bot_is_noticed_and_unharmed(path):
    async with Orchestrator(path, echo) as bot:
        await turns(bot, 3)
        await bot.backup(path.with_name("backup"))
        await turns(bot, 3)
        await bot.idle()
        shutil.copy(path.with_name("backup"), path)
        with pytest.raises(StorageError, match="was overwritten"):
            await bot.submit("chat", "hello")
    assert path.read_bytes() == path.with_name("backup").read_bytes()


@on_linux
@pytest.mark.parametrize("way_in", ["the lock file is deleted", "a hard link"])
async def test_there_is_never_a_second_owner(path, way_in):
    async with Orchestrator(path, echo) as bot:
        second = path
        if way_in == "a hard link":
            os.link(path, second := path.with_name("link.db"))
        else:
            path.with_name("bot.db.lock").unlink()
        with pytest.raises(DatabaseInUse):
            await Orchestrator(second, echo).open()
        assert (
            "DatabaseInUse" in program(path.parent, f"asyncio.run(Orchestrator({str(second)!r}, echo).open())").stderr
        )
        await turns(bot, 2)
        assert "nothing was going on" in await errandry(path, "stop", "chat")
    assert await stored_turns(path) == 2


async def test_an_owner_whose_files_were_all_deleted_leaves_its_successor_alone(path):
    old = await Orchestrator(path, echo).open()
    await turns(old, 3)
    for file in files_of(path):
        file.unlink()
    async with Orchestrator(path, echo) as new:
        await turns(new, 1)
        with pytest.raises(StorageError):
            await old.submit("chat", "hello")
        await old.close()
        await turns(new, 1)
        await new.idle()
        assert await stored_turns(as_a_crash_leaves_it(path, path.with_name("crashed"))) == 2


async def test_only_the_owner_copies_the_log_into_the_file(path):
    async with Orchestrator(path, echo) as bot:
        await turns(bot, 3, "x" * MIB)  # more log than SQLite's default lets any writer leave
        before = path.read_bytes()
        await errandry(path, "stop", "chat")
        assert path.read_bytes() == before


@pytest.mark.parametrize("state", ["stopped", "crashed", "of format 2", "a backup"])
async def test_reading_changes_nothing(path, tmp_path, state):
    async with Orchestrator(path, echo) as bot:
        await bot.submit("chat", "a job", kind="cron")
        await bot.idle()
        crashed = as_a_crash_leaves_it(path, tmp_path / "crashed")
        await bot.backup(tmp_path / "backup")
    path = {"crashed": crashed, "a backup": tmp_path / "backup"}.get(state, path)
    if state == "of format 2":
        path = Path(shutil.copy(FORMAT_2, tmp_path / "old.db"))

    def contents():
        """SQLite's index of the log is rebuilt from the log."""
        return {file.name: file.name.endswith("-shm") or file.read_bytes() for file in files_of(path)}

    before = contents()
    [task, *_] = json.loads(await errandry(path, "tasks", "--json"))
    commands = ["show", task["task_id"]], ["inbox"], ["journal", "--json"], ["backup", tmp_path / "another"]
    for command in commands:
        assert await errandry(path, *command)
    assert contents() == before


async def test_no_command_upgrades_a_stopped_bots_file(path):
    shutil.copy(FORMAT_2, path)
    with pytest.raises(AssertionError, match="has format 2, and only a bot upgrades it"):
        await errandry(path, "prune")
    assert path.read_bytes() == FORMAT_2.read_bytes()


async def test_a_log_that_a_reader_keeps_past_the_closing_is_named(path, caplog):
    async with Orchestrator(path, echo) as bot:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM runs")
            await turns(bot, 3)
            await bot.close()
    assert "bot.db-wal still holds the newest work" in caplog.text
    assert await stored_turns(path) == 3


async def test_an_old_sqlite_is_refused_by_name(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StorageError, match=r"needs SQLite 3\.35 or later, and this Python has 3\.34\.1"):
        await Orchestrator(path, echo).open()
    assert not files_of(path)


# Pruning


async def dead_letter_of_a_pruned_job(rig):
    async def refuse(message):
        raise ConnectionError

    await rig.open(retention_days=1, stale_after_seconds=3600)
    rig.on_deliver = refuse
    await (await rig.user(kind="cron")).end("the first chat's secret")
    await rig.advance(3600)
    await rig.advance(86_400 - 1800)
    await rig.bot.prune()  # unless the hourly pass has come first
    assert not await rig.bot.tasks("chat")
    rig.on_deliver = None
    [letter] = await rig.bot.outbox("chat")
    return letter


@pytest.mark.parametrize("written_by", ["this release", "format 2"])
async def test_no_row_number_is_used_again_after_pruning(rig, written_by):
    letter = await dead_letter_of_a_pruned_job(rig)
    await rig.crash()
    if written_by == "format 2":
        with closing(sqlite3.connect(rig.path)) as db:
            db.executescript("ALTER TABLE journal DROP COLUMN last_row; PRAGMA user_version = 2")
    bot = await rig.restart()
    await bot.replay(letter.id)
    texts = []
    for _ in range(3):  # so that one of these would have had the letter's number
        parent = await rig.user(session="other")
        child = await parent.child()
        await child.end(f"{'x' * 5000} its own")
        texts.append((await parent.call("agent_wait", task_id=child.ctx.task_id, offset=5001))["text"])
        await parent.end()
    assert (texts, rig.said) == (["its own"] * 3, ["the first chat's secret"])
    with closing(sqlite3.connect(rig.path)) as db:
        [(given,)] = db.execute("SELECT json_extract(doc, '$.row_seq') FROM messages WHERE id = ?", [letter.id])
        assert db.execute("SELECT min(seq) > ? FROM history", [given]).fetchall() == [(1,)]


async def test_a_pruned_row_isnt_brought_back_by_its_letter(rig):
    async def refuse(message):
        raise Undeliverable

    letter = await dead_letter_of_a_pruned_job(rig)
    rig.on_deliver = refuse
    await rig.bot.replay(letter.id)
    await rig.settle()
    with closing(sqlite3.connect(rig.path)) as db:
        assert db.execute("SELECT count(*) FROM history").fetchall() == [(0,)]


@pytest.mark.parametrize("delay", range(12))
async def test_overlapping_prunes_take_only_what_is_old(path, delay):
    async def prune_after(reads):
        for _ in range(reads):
            await bot.unread("nobody")
        return await bot.prune()

    async def arrivals():
        return [await bot.submit("new", "hi", mode="record", idempotency_key=str(number)) for number in range(20)]

    clock = ManualClock()
    async with Orchestrator(path, echo, clock=clock, paused=True) as bot:
        await asyncio.gather(*(bot.submit("old", "hi", mode="record", idempotency_key=str(n)) for n in range(30)))
        clock.advance(15 * 86_400)
        fresh, *_ = await asyncio.gather(arrivals(), prune_after(0), prune_after(delay), prune_after(2 * delay))
        assert [await bot.run(run.run_id) for run in fresh] == fresh == await arrivals()


async def test_a_prune_that_a_closing_cuts_short_says_so(path):
    clock = ManualClock()
    async with Orchestrator(path, echo, clock=clock, paused=True) as bot:
        await asyncio.gather(*(bot.submit("chat", "hi", mode="record") for _ in range(2000)))
        clock.advance(15 * 86_400)
        pruning = asyncio.create_task(bot.prune())
        await bot.unread("chat")
    with pytest.raises(Closed):
        await pruning


@pytest.mark.parametrize("begun_as", ["a new file", "format 2", "a backup"])
async def test_pruning_gives_the_disk_back(path, begun_as):
    clock = ManualClock()
    if begun_as == "format 2":
        shutil.copy(FORMAT_2, path)
    elif begun_as == "a backup":
        await errandry(shutil.copy(FORMAT_2, path.with_name("old.db")), "backup", path)
    async with Orchestrator(path, echo, clock=clock, config=Config(retention_days=0.0001)) as bot:
        for _ in range(40):
            await bot.wait((await bot.submit("jobs", "x" * MIB, kind="cron")).run_id)
        await turns(bot, 1, "kept")
        before = largest = size_of(path)
        clock.advance(30)
        pruning = asyncio.create_task(bot.prune())
        while not pruning.done():
            largest = max(largest, size_of(path))
            await bot.unread("chat")
        assert pruning.result() >= 40
        assert size_of(path) < MIB < 80 * MIB < before and largest < before + 8 * MIB
        assert (await bot.history("chat"))[0].text == "kept"


@on_linux
def test_large_messages_dont_stay_in_memory(tmp_path):
    source = """
    def resident():
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    async def main():
        async with Orchestrator("bot.db", echo) as bot:
            await turns(bot, 1)
            before = resident()
            for size in range(1, 30):  # each group has a size of its own, and so a statement of its own
                texts = ["x" * 4 * 2**20, *["small"] * size]
                await asyncio.gather(*(bot.submit("chat", text, mode="record") for text in texts))
            await turns(bot, 1)
            print((resident() - before) // 2**20)
    import ctypes, gc
    asyncio.run(main())
    """
    done = program(tmp_path, source)
    assert int(done.stdout or 999) < 20, done.stderr
