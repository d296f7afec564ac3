import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from subprocess import PIPE

import pytest
from support import Rig

from errandry import ManualClock, Undeliverable
from errandry.cli import listings, main, owner
from errandry.runtime import upkeep
from errandry.runtime.clock import SystemClock
from errandry.store.database import Database
from errandry_spec.journal import JournalEntry

HOSTILE = "比较\x1b]0;title\x07\x9b2J\u202e[red]x[/oops]"


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "REQUEST_POLL_SECONDS", 0.01)
    rig = Rig(tmp_path / "bot.db")
    rig.clock = ManualClock(SystemClock().now())  # a command on a stopped bot goes by the real time
    yield rig
    if rig.bot:
        await rig.crash()


@pytest.fixture
def cli(rig, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")

    async def cli(*arguments, code=0):
        assert await asyncio.to_thread(main, [*arguments, "--db", str(rig.path)]) == code
        output = capsys.readouterr()
        return output.err if code else json.loads(output.out) if "--json" in arguments else output.out

    return cli


@pytest.fixture
async def frozen(rig):
    """An owner that serves no request."""
    db = Database(rig.path)
    await db.own()
    yield db
    await db.close()


def titles(tasks):
    return [task["title"] for task in tasks]


async def test_tasks_are_listed_filtered_and_drawn_as_a_tree(rig, cli):
    await rig.open(max_depth=2)
    middle = await rig.background_child(task="middle")
    await (await middle.child("broken", notify="silent")).fail()
    await (await rig.background_child("other", task="done", notify="silent")).end("result")
    assert titles(await cli("tasks", "--json")) == ["done", "broken", "middle"]
    assert titles(await cli("tasks", "--json", "--limit", "1")) == ["done"]
    assert titles(await cli("tasks", "--json", "chat")) == ["broken", "middle"]
    assert titles(await cli("tasks", "--json", "--live")) == ["middle"]
    assert titles(await cli("tasks", "--json", "--failed", "chat")) == ["broken"]
    assert titles(await cli("tasks", "--json", "--failed", "other")) == []
    assert (await cli("tasks", "--live")).splitlines()[1].split()[:2] == [middle.ctx.task_id, "working"]
    top, below = (await cli("tasks", "--failed", "--tree")).splitlines()
    assert (top.split()[-1], below.split()[0], below.split()[-1]) == ("middle", "└──", "broken")


async def test_show_has_the_whole_result_and_the_error(rig, cli):
    await rig.open(max_summary_chars=50)
    good, bad = await rig.background_child(notify="silent"), await rig.background_child()
    await good.end("x" * 9000)
    await bad.fail()
    assert (await cli("show", good.ctx.task_id, "--json"))["result"] == "x" * 9000
    assert "the provider is down" in await cli("show", bad.ctx.task_id)
    assert (await cli("show", bad.ctx.run_id, "--json"))["status"] == "failed"
    [event] = await cli("inbox", "chat", "--json")
    assert bad.ctx.task_id in await cli("show", event["id"])


async def test_no_command_lets_text_drive_the_terminal(rig, cli):
    await rig.open(on_completion="record")
    child = await rig.background_child(HOSTILE, HOSTILE, {HOSTILE: HOSTILE}, task=HOSTILE, label=HOSTILE)
    await child.end(HOSTILE)
    outputs = [await cli(*each) for each in (["tasks"], ["tasks", "--tree"], ["inbox"], ["show", child.ctx.task_id])]
    for output in (*outputs, await cli("journal"), await cli("show", HOSTILE, code=1)):
        assert "[red]x" in output
        assert not set(output) & set("\x1b\x07\x9b\u202e")
    assert titles(await cli("tasks", "--json")) == [HOSTILE]


async def test_changes_reach_a_running_bot(rig, cli):
    await rig.open(on_completion="record")
    child = await rig.background_child()
    assert "cancelled" in await cli("cancel", child.ctx.task_id)
    assert child.ctx.cancellation.cancelled
    again = await rig.turn(task_id=(await cli("retry", child.ctx.task_id, "--json"))["task_id"])
    assert "hasn't ended" in await cli("retry", again.ctx.task_id, code=1)
    assert await cli("stop", "chat", "--scope", "turn") == "Stopped; nothing was going on.\n"
    assert (await cli("stop", "chat", "--json"))["cancelled_tasks"] == [again.ctx.task_id]
    assert await rig.bot._db.fetch("SELECT * FROM requests") == []


async def test_changes_to_a_stopped_bot_start_and_send_nothing(rig, cli):
    async def refuse(message):
        raise Undeliverable

    await rig.open(lanes={"subagent": 1}, on_completion="record")
    rig.on_deliver, parent = refuse, await rig.user()
    running, unwanted, wanted = [await parent.spawn(task) for task in ("running", "unwanted", "wanted")]
    await parent.end("the reply")
    await rig.crash()
    [dead] = await cli("inbox", "--failed", "--json")
    assert [task["status"] for task in await cli("tasks", "--json")] == ["queued", "queued", "running"]
    await cli("replay", dead["id"])
    await cli("cancel", unwanted)
    await cli("retry", running)
    assert [task["status"] for task in await cli("tasks", "--json")] == ["queued", "queued", "cancelled", "lost"]
    assert sorted(letter["state"] for letter in await cli("inbox", "--json")) == ["held", "held", "pending"]
    rig.on_deliver = None
    await rig.restart(after=60)
    assert ([turn.ctx.task_id for turn in rig.fresh], rig.said) == ([wanted], ["the reply"])


async def test_prune_goes_by_the_bots_own_retention(rig, cli):
    rig.clock = ManualClock(rig.clock.now() - 3 * 86_400)
    await rig.open(retention_days=2)
    await (await rig.background_child(notify="silent")).end()
    await rig.crash()
    assert await cli("prune", "--json") == {"deleted_tasks": 1}
    assert await cli("tasks") == "No tasks.\n"


async def test_a_request_that_no_bot_takes_is_withdrawn(frozen, cli, monkeypatch):
    monkeypatch.setattr(owner, "ANSWER_SECONDS", 0.05)
    assert "nothing was changed" in await cli("prune", code=1)
    assert await frozen.fetch("SELECT * FROM requests") == []


@pytest.mark.parametrize(("taken", "code", "message"), [(False, 0, "deleted: 0"), (True, 1, "is unknown")])
async def test_a_bot_that_ends_while_a_request_waits(frozen, cli, taken, code, message):
    command = asyncio.create_task(cli("prune", code=code))
    while not await frozen.transact([("UPDATE requests SET outcome = ? RETURNING id", ["" if taken else None])]):
        await asyncio.sleep(0.005)
    await frozen.close()
    assert message in await command


@pytest.mark.parametrize("command", ["show", "cancel", "retry", "replay", "stop", "tasks", "inbox"])
async def test_an_unknown_id_is_named(rig, cli, command):
    await rig.open()
    assert "id typo" in await cli(command, "typo", code=1)


@pytest.mark.parametrize("command", ["tasks", "prune"])
async def test_a_wrong_file_is_named_and_left_alone(rig, cli, command):
    assert "no such file" in await cli(command, code=1)
    rig.path.write_text("my notes")
    assert "not an errandry database" in await cli(command, code=1)
    assert [file.read_text() for file in rig.path.parent.iterdir()] == ["my notes"]


async def test_the_journal_is_a_whole_trace_and_can_be_followed(rig, cli):
    await rig.open(lanes={"subagent": 50})
    for number in range(50):  # more than a page
        child = await rig.background_child(f"chat {number}")
    stored = [entry async for entry in rig.bot.journal()]
    assert len((await cli("journal", "--limit", "3")).splitlines()) == 3
    assert (await cli("journal", "--after", str(len(stored) - 1))).split()[0] == str(len(stored))
    assert "queued -start-> working" in await cli("journal", child.ctx.task_id, "--limit", "2")
    async with Watch(rig, "journal") as watch:
        assert [JournalEntry.model_validate(await watch.next()) for _ in stored] == stored
        await rig.bot.submit("late", "hello")
        assert (await watch.next())["seq"] == len(stored) + 1


async def test_a_watch_prints_each_change(rig):
    await rig.open()
    child = await rig.background_child()
    async with Watch(rig, "tasks") as watch:
        assert (await watch.next())[0]["status"] == "running"
        await child.end()
        assert (await watch.next())[0]["status"] == "succeeded"


class Watch:
    def __init__(self, rig, command):
        self.arguments = (command, "--watch", "--json", "--db", rig.path)

    async def __aenter__(self):
        self.process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", "from errandry.cli import main; main()", *self.arguments, stdout=PIPE
        )
        return self

    async def next(self):
        return json.loads(await self.process.stdout.readline())

    async def __aexit__(self, *exception):
        self.process.kill()
        await self.process.communicate()


async def test_listings_do_no_more_work_on_a_hundred_times_the_rows(rig):
    await rig.open()
    await (await rig.background_child()).end("result")
    await (await rig.turn()).end()
    await (await rig.background_child(notify="silent")).fail()
    await rig.background_child()
    await rig.crash()

    class Counting(Database):
        steps = 0

        async def fetch(self, sql, parameters=()):
            return connection.execute(sql, parameters).fetchall()

        def step(self):
            self.steps += 1

    async def steps_with_more(rows):
        for table in ("tasks", "events"):
            connection.execute(
                f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) INSERT INTO {table}"
                f" SELECT id || '-{rows}-' || i, chat_id, session_id, state, ended_at, doc"
                f" FROM n, (SELECT * FROM {table} WHERE state IN ('succeeded', 'consumed') LIMIT 1)"
            )
        db = Counting(rig.path)
        connection.set_progress_handler(db.step, 1)
        for chat in (None, "chat"):
            for only in (None, "live", "failed"):
                await listings.tasks(db, chat, only, 30)
                await listings.letters(db, chat, only, 30)
        connection.set_progress_handler(None, 1)
        return db.steps

    with closing(sqlite3.connect(rig.path)) as connection:
        few = await steps_with_more(50)
        assert await steps_with_more(5000) < 1.1 * few
