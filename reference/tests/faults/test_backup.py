"""`bot.backup` and `errandry backup`, judged by restoring."""

import asyncio
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from faults.hosts import as_a_crash_leaves_it, echo, errandry, files_of, stored_turns, turns
from faults.test_interruptions import was_cancelled

from errandry import Closed, InvalidArgument, Orchestrator, StorageError


@pytest.fixture
async def bot(tmp_path):
    async with Orchestrator(tmp_path / "bot.db", echo) as bot:
        await turns(bot, 3)
        yield bot


@pytest.mark.parametrize("by", ["the bot", "the command"])
async def test_a_backup_under_load_has_all_that_was_acknowledged_before_it(bot, tmp_path, by):
    await turns(bot, 97)
    copy, load = tmp_path / "my backup?#汉.db", asyncio.create_task(turns(bot, 10**6))
    if by == "the bot":
        await bot.backup(copy)
    else:
        report = json.loads(await errandry(tmp_path / "bot.db", "backup", copy, "--json"))
        assert report == {"path": str(copy), "bytes": copy.stat().st_size}
    assert load.cancel()
    assert (files_of(tmp_path / "my backup"), copy.stat().st_mode & 0o077) == ([copy], 0)
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert await stored_turns(copy) >= 100


async def test_a_restored_bot_goes_on_as_after_a_crash(rig, tmp_path):
    bot = await rig.open()
    await (await rig.user()).spawn()
    queued = await bot.submit("chat", "queued", idempotency_key="once")
    await bot.backup(tmp_path / "backup")
    await bot.reset("chat")
    await bot.close()
    shutil.copy(tmp_path / "backup", rig.path)
    rig.fresh.clear()
    bot = await rig.open()
    turn = await rig.turn(run_id=queued.run_id)
    assert ([item.status for item in turn.ctx.inputs], rig.said) == (["lost", None], ["turn_lost"])
    assert (await bot.submit("chat", "queued", idempotency_key="once")).run_id == queued.run_id


async def test_a_backup_put_beside_a_crashed_bots_log_is_refused_and_unharmed(bot, tmp_path):
    await bot.backup(tmp_path / "backup")
    await turns(bot, 5)
    await bot.idle()
    path = as_a_crash_leaves_it(tmp_path / "bot.db", tmp_path / "crashed")
    shutil.copy(tmp_path / "backup", path)
    with pytest.raises(StorageError, match=r"bot\.db-wal and bot\.db-shm are left .* remove those two"):
        await Orchestrator(path, echo).open()
    for suffix in ("-wal", "-shm"):
        os.unlink(f"{path}{suffix}")
    assert await stored_turns(path) == 3


async def test_an_earlier_backup_or_an_empty_file_is_replaced(bot, tmp_path):
    (copy := tmp_path / "backup").touch()
    await bot.backup(copy)
    await turns(bot, 1)
    await asyncio.gather(bot.backup(copy), bot.backup(str(copy)))
    assert await stored_turns(copy) == 4


async def test_what_a_killed_backup_left_is_removed_by_a_later_one(bot, tmp_path):
    kept = {"backup.errandry-fresh.partial", "other.errandry-old.partial", "backup.old-upload.partial"}
    for name in ("backup.errandry-old.partial", *kept):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0) if "old" in name else None)
    await bot.backup(tmp_path / "backup")
    assert {file.name for file in tmp_path.glob("*.partial")} == kept


@pytest.mark.parametrize(
    "name", ["bot.db", "bot.db-wal", "bot.db-shm", "bot.db.lock", "link", "other.db", "notes", "."]
)
async def test_no_other_file_is_replaced(bot, tmp_path, name):
    (tmp_path / "link").symlink_to(tmp_path / "bot.db")
    (tmp_path / "notes").write_text("mine")
    await stored_turns(tmp_path / "other.db")
    inodes = {file: file.stat().st_ino for file in tmp_path.iterdir()}
    with pytest.raises(InvalidArgument, match=r"^path: "):
        await bot.backup(tmp_path / name)
    assert {file: file.stat().st_ino for file in tmp_path.iterdir()} == inodes
    await turns(bot, 1)


async def test_a_backup_that_cant_be_written_says_why_and_harms_no_run(bot, tmp_path):
    with pytest.raises(StorageError, match=r"missing.backup: No such file or directory"):
        await bot.backup(tmp_path / "missing" / "backup")
    await turns(bot, 1)
    await bot.close()
    with pytest.raises(Closed):
        await bot.backup(tmp_path / "backup")


async def test_a_cancelled_backup_leaves_a_whole_one_and_nothing_else(bot, tmp_path):
    await bot.backup(copy := tmp_path / "backup")
    n = 0
    while await was_cancelled(n, bot.backup(copy)):
        assert files_of(copy) == [copy], f"await {n}"
        n += 1
    assert n and await stored_turns(copy) == 3
