"""Each file in `formats/` was left by a crash under that schema version. It must open, whole, for ever.

`python -m engine.formats.write`, in the folder above this one, writes the file of a new version.
"""

import json
import shutil
from pathlib import Path

import pytest

from errandry.store.formats import OLDEST_SCHEMA_VERSION, SCHEMA_VERSION

FORMATS = Path(__file__).parent / "formats"
SCHEMA = (
    "SELECT name, replace(replace(sql, ' ', ''), char(10), ''), auto_vacuum"
    " FROM sqlite_master, pragma_auto_vacuum ORDER BY name"
)


@pytest.fixture(params=range(OLDEST_SCHEMA_VERSION, SCHEMA_VERSION + 1))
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
