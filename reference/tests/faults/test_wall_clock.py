"""The wall clock stepped back and forward, under a running engine and between two of its lives."""

import asyncio
import time
from unittest.mock import AsyncMock

import pytest
from faults.audit import Audit
from faults.load import Load
from support import ALL_FEATURES

from errandry import Orchestrator, RetryAfter

HOUR, DAY = 3600, 86_400


@pytest.fixture
def step(monkeypatch):
    def step(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return step


@pytest.mark.parametrize("steps", [(2 * DAY, -4 * DAY, HOUR), (-HOUR, 2 * HOUR, -365 * DAY)])
async def test_steps_under_load_fire_and_delay_no_deadline(tmp_path, step, steps):
    log = []
    load = Load(tmp_path / "bot.db", str(steps), log.append)
    async with load.bot:
        users = asyncio.create_task(load.users(30))
        for seconds in steps:
            await load.users(6)
            step(seconds)
        await users
        await load.rest()  # so no backoff or timeout was put off
    audit = Audit(tmp_path / "bot.db", log).check()
    assert not [entry for entry in audit.journal if entry.reason in ("stale", "send_timeout")]
    assert all(task["spec"]["timeout_seconds"] < 1 for task in audit.tasks.values() if task["state"] == "timed_out")
    moments = [entry.at for entry in audit.journal]
    assert moments == sorted(moments)


@pytest.mark.parametrize("seconds", [HOUR, -HOUR, -30 * DAY])
async def test_a_step_between_two_lives_under_load(tmp_path, step, seconds):
    log = []
    for life in range(2):
        load = Load(tmp_path / "bot.db", f"{seconds}.{life}", log.append)
        await load.bot.open()
        await load.users(12)
        if life:
            await load.rest()
        await load.bot.close(grace_seconds=0)
        step(seconds)
    Audit(tmp_path / "bot.db", log).check()


async def test_work_accepted_after_a_suspend_isnt_stale_at_the_next_start(tmp_path, step):
    async def agent(ctx):
        return None

    async with Orchestrator(tmp_path / "bot.db", agent, paused=True) as bot:
        step(2 * DAY)
        run = await bot.submit("chat", "hello")
    async with Orchestrator(tmp_path / "bot.db", agent) as bot:
        assert (await bot.wait(run.run_id)).status == "succeeded"


async def test_a_restart_in_the_past_puts_off_no_retry_and_gives_no_negative_duration(rig):
    await rig.open()
    await (await rig.background_child()).end("found")
    await (await rig.turn()).fail()
    running = await rig.background_child(session="other")
    await rig.restart(after=-30 * DAY)
    await rig.advance(2)
    assert (await rig.turn(session_id="chat")).ctx.inputs[0].attempt == 2
    [told] = (await rig.turn(session_id="other")).ctx.inputs
    assert (told.task_id, told.detail["stats"]["duration_seconds"]) == (running.ctx.task_id, 0)
    events = rig.bot.events(0)
    await rig.crash()
    assert min([getattr(event, "duration", None) or getattr(event, "wait_ms", 0) async for event in events]) == 0


@pytest.mark.parametrize(("error", "delay"), [(ConnectionError(), 2), (RetryAfter(300), 300)])
async def test_a_restart_in_the_past_keeps_a_replys_own_delay(rig, error, delay):
    await rig.open()
    rig.on_deliver = AsyncMock(side_effect=[error, None])
    await (await rig.user()).end("reply")
    await rig.restart(after=-HOUR)
    await rig.advance(delay - 1)
    assert rig.said == []
    await rig.advance(1)
    assert rig.said == ["reply"]


@pytest.mark.parametrize("waits_for", ["yield", "group"])
async def test_a_restart_in_the_past_puts_a_deadline_off_by_no_more_than_the_longest_timeout(rig, waits_for):
    await rig.open(features=ALL_FEATURES, lanes={"subagent": 1}, max_timeout_seconds=100)
    parent = await rig.user()
    policy = "all" if waits_for == "group" else "each"
    batch = await parent.call("agent_spawn_batch", tasks=[{"task": name} for name in "abcd"], completion_policy=policy)
    if waits_for == "yield":
        await parent.call("agent_yield", task_id=batch["tasks"][-1]["task_id"])
    await parent.end()
    await rig.restart(after=-30 * DAY)
    await rig.advance(100)
    kinds = [event.kind for event in await rig.bot.inbox("chat") if waits_for == "yield" or event.state == "leased"]
    assert ("status" if waits_for == "yield" else "completion") in kinds
