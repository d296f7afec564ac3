"""Each file in `formats/` was left by a crash under that schema version. It must open, whole, for ever.

`python -m engine.formats.write`, in the folder above this one, writes the file of a new version.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from errandry.store import queries
from errandry.store.database import SCHEMA_VERSION, Database

FORMATS = Path(__file__).parent / "formats"
SCHEMA = "SELECT name, sql FROM sqlite_master ORDER BY name"


@pytest.fixture(params=range(1, SCHEMA_VERSION + 1))
async def stored(request, rig):
    """What the file's writer read from the chats that were at rest."""
    shutil.copy(FORMATS / f"{request.param}.sqlite", rig.path)
    await rig.open(max_depth=2)
    return json.loads((FORMATS / f"{request.param}.json").read_text("utf-8"))


async def test_what_had_ended_reads_as_it_did(rig, stored):
    for chat, readings in stored.items():
        for reader, expected in readings.items():
            found = [model.model_dump(mode="json") for model in await getattr(rig.bot, reader)(chat)]
            assert len(found) == len(expected)
            for now, then in zip(found, expected, strict=True):
                assert_kept(now, then)
    assert (await rig.bot.task(stored["done"]["tasks"][0]["task_id"])).result == "long " * 1000


def assert_kept(now, then):
    """A later release may add fields, and change none."""
    for name, value in then.items():
        if isinstance(value, dict):
            assert_kept(now[name], value)
        else:
            assert now[name] == value, name


async def test_what_was_live_goes_on(rig, stored):
    assert (await rig.bot.submit("unsent", "again", idempotency_key="once")).status == "succeeded"
    await rig.bot.replay(stored["dead"]["inbox"][0]["id"])
    await rig.advance(2)
    assert sorted(rig.said) == ["turn_lost", "unsent reply"]
    assert sorted(turn.texts[-1] for turn in rig.fresh) == [
        "The task ended with no result: lost.",
        "queued",
        "queued message",
        "unheard",
    ]
    assert (await rig.user("back", "stopped")).ctx.inputs[0].status == "cancelled"


async def test_an_old_file_gets_the_schema_of_a_new_one(rig, stored):
    upgraded = await rig.bot._db.fetch(SCHEMA)
    await rig.crash()
    rig.path = rig.path.with_name("new.db")
    assert await (await rig.open())._db.fetch(SCHEMA) == upgraded


async def test_a_visitor_reads_every_value_of_the_first_formats_journal(tmp_path):
    path = shutil.copy(FORMATS / "1.sqlite", tmp_path / "bot.db")
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("UPDATE journal SET at = at + seq / 7.0, reason = coalesce(reason, ?)", ['"\\\0\n用'])
        rows = old.execute("SELECT * FROM journal").fetchall()
    await (db := Database(path)).visit()
    entries = await queries.journal(db, 0)
    assert not db.has_owner()
    await db.close()
    assert [tuple(vars(entry).values()) for entry in entries] == rows
