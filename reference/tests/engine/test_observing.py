"""Client events, and retention."""

import pytest

from errandry import NotFound

DAY = 86_400


async def round_trip(rig):
    child = await rig.background_child()
    await child.end("found")
    await (await rig.turn()).end("here")
    return child


async def test_an_observer_resumes_after_any_cursor_across_a_restart(rig):
    bot = await rig.open()
    live = bot.events()
    await round_trip(rig)
    await bot.close()
    seen = [event async for event in live]
    bot = await rig.open()
    resumed = [bot.events(after=event.cursor) for event in seen]
    await bot.close()
    for index, stream in enumerate(resumed):
        assert [event async for event in stream] == seen[index + 1 :]
    assert [e.trigger for e in seen if e.type == "agent_run_started"] == ["user", "spawn", "continuation"]
    assert {"subagent_spawned", "subagent_completed", "agent_queue_wait"} < {event.type for event in seen}
    assert "found" not in str(seen)


async def test_a_slow_observer_misses_only_old_progress(rig):
    bot = await rig.open()
    events, turn = bot.events(), await rig.user()
    for number in range(1500):
        await turn.ctx.progress(number)
    await turn.end()
    await bot.close()
    seen = [
        event.data if event.type == "progress" else event.type async for event in events if hasattr(event, "run_id")
    ]
    assert seen == [
        "agent_run_queued",
        "agent_queue_wait",
        "agent_run_started",
        *range(476, 1500),
        "agent_run_completed",
    ]


async def test_retention_removes_old_tasks_and_letters_but_not_a_chats_history(rig):
    bot = await rig.open()
    old = await round_trip(rig)
    await rig.background_child("stopped")
    await bot.stop("stopped")
    history = await bot.history("chat")
    await rig.advance(13 * DAY)
    assert await bot.prune() == 0
    assert await rig.inbox("stopped") == ["held"]
    recent = await round_trip(rig)
    await rig.advance(2 * DAY)
    await bot.prune()
    with pytest.raises(NotFound):
        await old.task()
    assert await bot._db.fetch("SELECT 1 FROM history WHERE session_id = ?", [old.ctx.session_id]) == []
    assert ((await recent.task()).result, await rig.inbox("stopped")) == ("found", [])
    assert (await bot.history("chat"))[: len(history)] == history
    assert [entry.reason async for entry in bot.journal()][-1] == "retention"


async def test_ids_are_not_reused_after_everything_was_pruned(rig):
    await rig.open()
    before = await round_trip(rig)
    await rig.advance(15 * DAY)
    await rig.bot.prune()
    await rig.restart()
    assert (await round_trip(rig)).ctx.task_id[:-4] > before.ctx.task_id[:-4]
