import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from errandry import (
    Closed,
    Config,
    DatabaseInUse,
    InvalidArgument,
    InvalidState,
    NewerSchema,
    NotFound,
    NotOurDatabase,
    Orchestrator,
    QueueFull,
    StorageError,
    Tool,
    TooLarge,
)


def nested(depth):
    return [nested(depth - 1)] if depth else None


def doubling(depth):
    return [doubling(depth - 1)] * 2 if depth else None


async def firings(bot):
    return [entry async for entry in bot.journal()]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("session_id", ""),
        ("session_id", 42),
        ("session_id", "half \ud83d"),
        ("session_id", "x" * 1025),
        ("session_id", "chat:task_1a2b3c4d5e0000"),
        ("text", None),
        ("text", b"bytes"),
        ("kind", "subagent"),
        ("mode", "interrupt"),
        ("route", {1: "a"}),
        ("route", object()),
        ("principal", float("nan")),
        ("data", nested(65)),
        ("data", doubling(40)),
        ("data", 2**2000),
        ("idempotency_key", ""),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_hosts_bad_argument_is_named_and_stores_nothing(rig, field, value):
    bot = await rig.open()
    with pytest.raises(InvalidArgument, match=f"^{field}:"):
        await bot.submit(**{"session_id": "chat", "text": "hello", field: value})
    assert await firings(bot) == []


async def test_values_at_the_limits_survive_a_restart(rig):
    bot = await rig.open(paused=True, max_text_bytes=1000)
    value = [nested(63), 2**200, -0.5, "\x00"]
    await bot.submit("x" * 1024, "汉" * 333, route=value, principal=value, data=value)
    rig.options = {}
    await rig.restart()
    ctx = (await rig.turn()).ctx
    assert (ctx.route, ctx.principal, ctx.inputs[0].data, ctx.inputs[0].text) == (value, value, value, "汉" * 333)


async def test_oversize_text_is_refused_wherever_it_enters(rig):
    async def big(ctx, arguments):
        return "x" * 101

    bot = await rig.open(max_text_bytes=100, tools=[Tool("big", "Big.", {"type": "object"}, big)])
    for arguments in ({"text": "汉" * 34}, {"text": "", "data": ["x" * 100]}):
        with pytest.raises(TooLarge, match="max_text_bytes"):
            await bot.submit("chat", **arguments)
    turn = await rig.user()
    with pytest.raises(TooLarge):
        await turn.ctx.say("x" * 101)
    assert [await turn.error("agent_spawn", task="x" * 101), await turn.error("big")] == ["too_large"] * 2
    await turn.end("x" * 101)
    assert ((await bot.run(turn.ctx.run_id)).reason, rig.said) == ("too_large", ["turn_failed"])


@pytest.mark.parametrize(
    "arguments", ["{", "[1]", 7, {"task": float("inf")}, {"task": nested(99)}, "[" * 10**5], ids=type
)
async def test_malformed_arguments_are_an_error_for_the_model(rig, arguments):
    await rig.open()
    assert (await (await rig.user()).ctx.call("agent_spawn", arguments))["error"]["code"] == "invalid_arguments"


@pytest.mark.parametrize("answer", [42, b"bytes", {"text": "hi"}])
async def test_an_answer_of_the_wrong_type_fails_its_run(rig, answer):
    bot = await rig.open()
    turn = await rig.user()
    await turn.end(answer)
    run = await bot.run(turn.ctx.run_id)
    assert (run.status, run.reason) == ("failed", "invalid_result")


async def test_an_agent_cannot_forge_a_user_row_or_an_unpaired_result(rig):
    await rig.open()
    ctx = (await rig.user()).ctx
    for row in ({"type": "user_message"}, {"type": "subagent_completed"}, {"type": "tool_result", "call_id": "none"}):
        with pytest.raises(InvalidArgument):
            await ctx.record(**row)
    assert await ctx.history() == []


async def test_the_33rd_waiting_message_is_refused_and_none_is_dropped(rig):
    bot = await rig.open()
    turn = await rig.user()
    await asyncio.gather(*(bot.submit("chat", str(number)) for number in range(32)))
    with pytest.raises(QueueFull):
        await bot.submit("chat", "one too many")
    for number in range(32):
        await turn.end()
        turn = await rig.turn()
        assert turn.texts == [str(number)]


async def test_unknown_ids_and_wrong_states_are_typed_errors(rig):
    bot = await rig.open()
    for call in (bot.wait, bot.run, bot.task, bot.cancel, bot.retry, bot.replay, lambda id: bot.answer(id, "yes")):
        with pytest.raises(NotFound, match="nothing_like_it"):
            await call("nothing_like_it")
    with pytest.raises(InvalidState):
        await bot.retry((await rig.background_child()).ctx.task_id)
    await bot.close(grace_seconds=0)
    for call in (bot.submit("chat", "late"), bot.idle(), bot.history("chat"), bot.stop("chat")):
        with pytest.raises(Closed):
            await call


@pytest.mark.parametrize(
    "settings", [{"lanes": {"main": 0}}, {"lanes": {"mian": 1}}, {"max_dept": 2}, {"max_cost_per_origin": 1}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InvalidArgument, match=next(iter(settings))):
        Config(**settings)


async def test_a_second_owner_is_refused_in_this_process_and_in_another(rig, tmp_path):
    await rig.open()
    (tmp_path / "link.db").symlink_to(rig.path)
    with pytest.raises(DatabaseInUse):
        await Orchestrator(tmp_path / "link.db", rig.agent).open()
    program = f"import asyncio, errandry; asyncio.run(errandry.Orchestrator({str(rig.path)!r}, print).open())"
    assert "DatabaseInUse" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    await (await rig.user()).end("still here")
    assert rig.said == ["still here"]


@pytest.mark.parametrize("content", ["x", "notes " * 500, "another program's database", "newer"])
async def test_a_file_that_is_not_ours_or_is_newer_is_left_untouched(rig, content):
    if content == "newer":
        await (await rig.open()).close()
    if content.startswith(("x", "notes")):
        rig.path.write_text(content)
    else:
        with closing(sqlite3.connect(rig.path)) as db:
            db.execute("PRAGMA user_version = 99" if content == "newer" else "CREATE TABLE tasks (id)")
    before = rig.path.read_bytes()
    with pytest.raises(NewerSchema if content == "newer" else NotOurDatabase, match=r"bot\.db"):
        await rig.open()
    assert rig.path.read_bytes() == before
    assert content == "newer" or list(rig.path.parent.iterdir()) == [rig.path]


async def test_a_path_that_cannot_hold_a_database_is_named(rig, tmp_path):
    for path in (tmp_path / "missing" / "bot.db", tmp_path):
        with pytest.raises(StorageError, match=tmp_path.name):
            await Orchestrator(path, rig.agent).open()
    assert not (tmp_path / "missing").exists()


async def test_a_new_file_is_private_whatever_its_name(rig, tmp_path):
    rig.path = tmp_path / "my bot?#%20汉.db"
    await rig.open()
    assert rig.path.stat().st_mode & 0o077 == 0
    assert await rig.bot._db.fetch("SELECT * FROM pragma_synchronous, pragma_fullfsync, pragma_journal_mode") == [
        (2, 1, "wal")
    ]
