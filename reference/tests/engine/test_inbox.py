"""Events, their leases, and the turns that they cause."""

import asyncio

import pytest


async def test_a_spawn_reserves_its_completions_slot(rig):
    await rig.open(max_inbox_events=2)
    parent = await rig.user()
    first, second = await parent.child(), await parent.child()
    await first.end()
    assert await parent.error("agent_spawn", task="third") == "inbox_full"
    assert await parent.error("sessions_send", target_session_id="chat", message="note") == "inbox_full"
    await second.end()
    assert await rig.inbox() == ["pending", "pending"]


async def test_a_user_turn_goes_first_and_takes_the_ready_events_of_its_address(rig):
    bot = await rig.open()
    parent = await rig.user(route={"a": 1, "b": True})
    await (await parent.child()).end("found")
    await bot.submit("chat", "same", route={"b": True, "a": 1.0})
    await parent.end()
    assert (await rig.turn(trigger="user")).texts == ["found", "same"]


async def test_another_routes_event_waits_for_four_user_turns_at_most(rig):
    bot = await rig.open()
    children = [await rig.background_child(route=route) for route in ("A", "B")]
    turn = await rig.user(route="C")
    for child in children:
        await child.end()
    for _ in range(6):
        await bot.submit("chat", "flood", route="C")
    routes = ""
    for _ in range(8):
        await turn.end()
        turn = await rig.turn()
        routes += turn.ctx.route
    assert routes == "CCCCABCC"


async def test_a_failed_event_is_retried_alone_with_backoff_and_never_in_a_user_turn(rig):
    await rig.open()
    parent = await rig.user()
    for name in "ab":
        await (await parent.child()).end(name)
    await parent.end()
    both = await rig.turn()
    assert both.texts == ["a", "b"]
    await both.fail()
    user = await rig.user("next")
    await rig.advance(2)
    assert user.texts == ["next"]
    await user.end()
    await (await rig.turn()).fail()
    second = await rig.turn()
    assert second.texts == ["b"]
    await second.end()
    await rig.advance(3.9)
    assert rig.fresh == []
    await rig.advance(0.2)
    assert (await rig.turn()).texts == ["a"]


async def test_a_retry_gets_the_same_tasks_back_and_shares_their_quota(rig):
    await rig.open(max_child_agents_per_run=3, lanes={"subagent": 1})
    await (await rig.background_child()).end()
    first = await rig.turn()
    await (await first.child("twin")).end()
    await first.spawn("twin")
    spawned = [task.task_id for task in (await rig.bot.tasks("chat"))[1:]]
    await first.fail()
    await (await rig.turn(trigger="continuation")).end()
    await rig.advance(2)
    retry = await rig.turn(trigger="continuation")
    assert [row.task_id for row in await retry.ctx.history() if row.type == "subagent_spawned"][1:] == spawned
    assert [await retry.spawn("twin"), await retry.spawn("twin")] == spawned
    assert await retry.spawn("twin") not in spawned
    assert await retry.error("agent_spawn", task="fourth") == "child_limit"


async def test_a_failed_user_turns_spawns_do_not_use_up_an_events_quota(rig):
    bot = await rig.open(max_child_agents_per_run=1)
    parent = await rig.user()
    await (await parent.child()).end("found")
    await bot.submit("chat", "next")
    await parent.end()
    turn = await rig.turn(trigger="user")
    await turn.spawn()
    await turn.fail()
    await rig.advance(2)
    assert await (await rig.turn(trigger="continuation")).spawn("more")


@pytest.mark.parametrize(("mode", "said"), [("notify", ["task_ended"]), ("record", [])])
async def test_a_held_completion_waits_for_the_next_user_turn(rig, mode, said):
    bot = await rig.open(on_completion=mode)
    await (await rig.background_child()).end("found")
    await bot.idle()
    assert (rig.fresh, rig.said, await bot.unread("chat"), bot._engine.world.records) == ([], said, 1, {})
    assert (await rig.user("well?")).texts == ["found", "well?"]


async def test_a_silent_child_wakes_only_who_asks(rig):
    await rig.open()
    await (await rig.background_child(notify="silent")).end("unheard")
    assert (rig.fresh, await rig.inbox()) == ([], [])
    parent = await rig.user()
    child = await parent.child(notify="silent")
    await parent.call("agent_yield", task_id=child.ctx.task_id)
    await parent.end()
    await child.end("heard")
    assert (await rig.turn()).texts == ["heard"]


@pytest.mark.parametrize("ends_first", [True, False])
async def test_a_yield_wakes_the_chat_whatever_on_completion_says(rig, ends_first):
    await rig.open(on_completion="record")
    parent = await rig.user()
    child = await parent.child()
    if ends_first:
        await child.end("found")
    assert await parent.call("agent_yield") == {"status": "yielded", "end_turn": True}
    assert (parent.ctx.yielded, await parent.error("agent_list")) == (True, "turn_ended")
    await parent.end("back soon")
    if not ends_first:
        await child.end("found")
    continuation = await rig.turn()
    await continuation.end()
    await rig.advance(300)
    assert (continuation.texts, rig.said, rig.fresh) == (["found"], ["back soon"], [])


async def test_a_yield_survives_a_restart_and_its_timeout_cancels_nothing(rig):
    await rig.open(lanes={"subagent": 1})
    await rig.background_child(session="other")
    parent = await rig.user()
    task_id = await parent.spawn()
    await parent.call("agent_yield", timeout_seconds=30)
    await parent.end()
    await rig.restart()
    await rig.advance(30)
    [event] = (await rig.turn(session_id="chat")).ctx.inputs
    assert (event.type, event.status, (await rig.bot.task(task_id)).status) == ("system_event", "running", "running")


@pytest.mark.parametrize("restart", [False, True])
async def test_a_yields_timeout_wakes_under_the_origin_that_yielded(rig, restart):
    await rig.open(max_tasks_per_origin=2, lanes={"subagent": 1})
    await rig.background_child("other")
    first = await rig.user(principal="first")
    task_id, _ = await first.spawn(), await first.spawn()
    await first.end()
    second = await rig.user(principal="second")
    await second.spawn()
    await second.call("agent_yield", task_id=task_id, timeout_seconds=30)
    await second.end()
    if restart:
        await rig.restart()
    await rig.advance(30)
    woken = await rig.turn(principal="second", kind="main")
    assert await woken.spawn()
    assert await woken.error("agent_spawn", task="third") == "origin_limit"


async def test_the_text_of_the_step_that_yields_is_stored_once(rig):
    bot = await rig.open()
    turn = await rig.user()
    await turn.ctx.record("assistant_message", "back soon")
    await turn.spawn()
    await turn.call("agent_yield")
    await turn.end("back soon")
    assert (
        [row.text for row in await bot.history("chat") if row.type == "assistant_message"] == rig.said == ["back soon"]
    )


async def test_a_yield_with_nothing_to_wait_for_leaves_the_turn_going(rig):
    await rig.open()
    turn = await rig.user()
    assert (await turn.error("agent_yield"), turn.ctx.yielded) == ("nothing_to_wait_for", False)
    assert await turn.spawn()


async def test_a_runaway_chain_stops_at_its_origins_limit_with_one_notice(rig):
    await rig.open(max_tasks_per_origin=2)
    turn = await rig.user()
    for _ in range(2):
        child = await turn.child()
        await turn.end()
        await child.end()
        await rig.restart()
        await rig.advance(2)
        turn = await rig.turn()
    assert [await turn.error("agent_spawn", task=task) for task in "ab"] == ["origin_limit"] * 2
    await turn.end()
    assert rig.said == ["origin_limit"]
    assert await (await rig.user()).spawn()


async def test_yield_timeouts_past_the_wake_limit_are_held_and_the_completion_gets_through(rig):
    await rig.open(max_wakes_per_origin=1)
    turn = await rig.user()
    child = await turn.child()
    for last in (False, True):
        await turn.call("agent_yield", timeout_seconds=10)
        await turn.end()
        await rig.advance(10)
        turn = last or await rig.turn()
    assert (rig.fresh, rig.said, await rig.inbox()) == ([], ["origin_limit"], ["held"])
    await child.end("found")
    assert (await rig.turn()).texts == ["found"]


async def test_keys_are_for_one_session_and_survive_a_reset_and_a_restart(rig):
    bot = await rig.open()
    runs = await asyncio.gather(*(bot.submit(chat, "hi", idempotency_key="k") for chat in ("chat", "chat", "other")))
    await bot.reset("chat")
    bot = await rig.restart()
    again = await bot.submit("chat", "hi", idempotency_key="k")
    assert runs[0].run_id == runs[1].run_id == again.run_id != runs[2].run_id


async def test_messages_keep_their_order_when_only_some_need_rows_loaded(rig):
    bot = await rig.open()
    turn = await rig.user()
    await asyncio.gather(
        *(bot.submit("chat", str(n), idempotency_key=str(n) if n % 2 == 0 else None) for n in range(6))
    )
    for number in range(6):
        await turn.end()
        turn = await rig.turn()
        assert turn.texts == [str(number)]


async def test_a_spawn_key_is_for_one_origin(rig):
    await rig.open()
    turn = await rig.user()
    first = await turn.spawn(idempotency_key="k")
    assert await turn.spawn("reworded", idempotency_key="k") == first
    await turn.end()
    assert await (await rig.user()).spawn(idempotency_key="k") != first


async def test_a_recorded_message_is_stored_with_no_turn(rig):
    bot = await rig.open()
    run = await bot.submit("chat", "overheard", mode="record")
    assert ((await bot.wait(run.run_id)).reason, rig.fresh) == ("recorded", [])
    assert [row.text for row in await (await rig.user()).ctx.history(limit=1)] == ["overheard"]
