"""`/stop`, the outbox, and turns that the host runs itself."""

import asyncio
from contextlib import suppress

import pytest
from support import outlast_cancellation

from errandry import InvalidState, LocalExecutor, RetryAfter, RunEnded, Tool, Undeliverable


async def refuse(message):
    raise ConnectionError


async def test_stop_withdraws_unsent_replies_and_keeps_notices(rig):
    bot = await rig.open()
    rig.on_deliver = refuse
    await (await rig.user()).end("unsent")
    await (await rig.user()).fail()
    report = await bot.stop("chat")
    rig.on_deliver = None
    await rig.advance(60)
    assert (len(report.withdrawn_messages), rig.said) == (1, ["turn_failed"])
    assert [row.text for row in await bot.history("chat") if row.undelivered] == ["unsent"]


@pytest.mark.parametrize("arrives", [True, False])
async def test_stop_waits_for_a_send_in_flight_for_the_grace_period(rig, arrives):
    bot, gate = await rig.open(), asyncio.Event()
    rig.on_deliver = lambda message: gate.wait()
    await (await rig.user()).end("in flight")
    stopping = asyncio.create_task(bot.stop("chat"))
    await rig.settle()
    assert not stopping.done()
    if arrives:
        gate.set()
    else:
        await rig.advance(5)
    report = await stopping
    gate.set()
    await rig.advance(600)
    assert (rig.said, len(report.unconfirmed)) == ((["in flight"], 0) if arrives else ([], 1))


@pytest.mark.parametrize("crash", [False, True])
async def test_what_is_submitted_while_stopping_waits_and_a_restart_completes_the_stop(rig, crash):
    release = asyncio.Event()

    async def agent(ctx):
        return await (outlast_cancellation(ctx, release) if ctx.kind == "subagent" else rig.agent(ctx))

    bot = await rig.open(executor=LocalExecutor(agent))
    parent = await rig.user()
    task_id = await parent.spawn()
    await rig.settle()
    stopping = asyncio.create_task(bot.stop("chat"))
    await rig.settle()
    await bot.submit("chat", "message")
    await bot.submit("chat", "job", kind="cli")
    await rig.settle()
    assert rig.fresh == []
    if crash:
        bot = await rig.restart()
    release.set()
    await asyncio.gather(stopping, return_exceptions=crash)
    task = await bot.task(task_id)
    assert (task.status, task.reason) == ("cancelled", "stopped")
    assert [(await rig.turn(kind=kind)).texts[-1] for kind in ("main", "cli")] == ["message", "job"]


async def test_a_stopped_chat_runs_a_new_job_and_stays_stopped(rig):
    bot = await rig.open()
    await rig.background_child()
    await bot.stop("chat")
    await (await rig.user("digest", kind="cron")).end("the digest")
    await bot.submit("chat", "overheard", mode="record")
    await rig.restart()
    assert (rig.said, rig.fresh, await rig.inbox()) == (["the digest"], [], ["held"])


async def test_stopping_a_turn_spares_the_queue_and_background_children(rig):
    bot = await rig.open(features={"foreground"})
    turn = await rig.user(route="here")
    background = await turn.child("background")
    foreground = await turn.begin("agent_spawn", task="foreground", mode="foreground")
    foreground_task = (await rig.turn(task="foreground")).ctx.task_id
    await bot.submit("chat", "next", route="elsewhere")
    report = await bot.stop("chat", scope="turn")
    assert (report.cancelled_tasks, (await foreground)["error"]["code"]) == ([foreground_task], "run_ended")
    await (await rig.turn(trigger="user")).end()
    assert (rig.fresh, await rig.inbox()) == ([], ["held"])
    await background.end("found")
    assert (await rig.turn()).texts == ["found"]


async def test_stop_cancels_a_tool_in_flight_and_waits_for_its_clean_up(rig):
    cleaning, cleaned = asyncio.Event(), asyncio.Event()

    async def slow(ctx, arguments):
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await cleaned.wait()

    async def agent(ctx):
        await ctx.call("slow")

    bot = await rig.open(executor=LocalExecutor(agent), tools=[Tool("slow", "Slow.", {"type": "object"}, slow)])
    await bot.submit("chat", "go")
    await rig.settle()
    stopping = asyncio.create_task(bot.stop("chat"))
    await cleaning.wait()
    await rig.settle()
    assert not stopping.done()
    cleaned.set()
    assert (await stopping).unconfirmed == []


async def test_cancel_and_retry_by_the_host(rig):
    bot = await rig.open()
    child = await rig.background_child(principal="owner")
    await child.ctx.record("assistant_message", "so far")
    task = await bot.cancel(child.ctx.task_id)
    assert (task.status, task.result, task.partial) == ("cancelled", "so far", True)
    await (await rig.turn(trigger="continuation")).end()
    again = await bot.retry(task.task_id)
    turn = await rig.turn(task_id=again.task_id)
    assert (again.retry_of, turn.ctx.principal, turn.texts) == (task.task_id, "owner", ["work"])
    assert [row.text for row in await turn.ctx.history()] == ["work", "so far"]


async def test_a_blocked_route_holds_up_no_other_and_retry_after_is_honoured(rig):
    async def limited(message):
        if message.route == "A":
            raise RetryAfter(90)

    await rig.open()
    rig.on_deliver = limited
    for route in "AAB":
        await (await rig.user(route=route)).end(f"{route}{len(await rig.bot.history('chat'))}")
    rig.on_deliver = None
    await rig.advance(89)
    assert rig.said == ["B5"]
    await rig.advance(1)
    assert rig.said == ["B5", "A1", "A3"]


@pytest.mark.parametrize(("error", "wait"), [(Undeliverable, 0), (ConnectionError, 86_400)])
async def test_a_message_that_cannot_be_sent_is_reported_and_replayable(rig, error, wait):
    async def broken(message):
        raise error

    bot = await rig.open()
    rig.on_deliver, events = broken, bot.events()
    await (await rig.user(route="room")).end("reply")
    await rig.advance(wait)
    failure = await anext(event async for event in events if event.type == "task_delivery_failed")
    assert (failure.target, [letter.id for letter in await bot.outbox("chat")]) == ("room", [failure.id])
    rig.on_deliver = None
    await bot.replay(failure.id)
    await bot.idle()
    assert (rig.said, (await bot.history("chat"))[-1].undelivered) == (["reply"], False)


@pytest.mark.parametrize("cut", ["timeout", "crash"])
async def test_a_send_that_is_cut_is_offered_again_under_the_same_id(rig, cut):
    offered = []

    async def hang_once(message):
        offered.append(message.id)
        if len(offered) == 1:
            await asyncio.Event().wait()

    await rig.open()
    rig.on_deliver = hang_once
    await (await rig.user()).end("reply")
    await (rig.restart() if cut == "crash" else rig.advance(60))
    await rig.advance(2)
    assert (offered, rig.said) == ([offered[0]] * 2, ["reply"])


async def test_stopping_a_turn_waits_for_a_foreground_childs_question_in_flight(rig):
    bot = await rig.open(features={"foreground"})
    rig.on_deliver = lambda message: asyncio.Event().wait()
    await (await rig.user()).begin("agent_spawn", task="work", mode="foreground")
    asking = asyncio.create_task((await rig.turn()).ctx.ask("May I?"))
    await rig.settle()
    stopping = asyncio.create_task(bot.stop("chat", scope="turn"))
    await rig.settle()
    await rig.advance(5)
    assert [id.split("_")[0] for id in (await stopping).unconfirmed] == ["message"]
    assert isinstance(asking.exception(), RunEnded)


async def test_a_chat_comes_to_rest_when_a_childs_run_is_the_last_to_end(rig):
    class Deaf(LocalExecutor):
        async def cancel(self, run_id, reason):
            pass

    bot = await rig.open(executor=Deaf(rig.agent), features={"foreground"})
    await (await rig.user()).begin("agent_spawn", task="work", mode="foreground")
    stopping = asyncio.create_task(bot.stop("chat", scope="turn"))
    await rig.settle()
    await rig.advance(5)
    assert (len((await stopping).unconfirmed), bot._engine.world.records) == (2, {})


async def test_a_question_that_cannot_be_delivered_frees_its_asker(rig):
    async def blocked(message):
        raise Undeliverable

    bot = await rig.open()
    rig.on_deliver = blocked
    with pytest.raises(Undeliverable):
        await (await rig.user()).ctx.ask("May I?")
    assert await bot.outbox("chat") == []


async def test_a_hosted_turn_takes_the_session_and_leases_events(rig):
    bot = await rig.open(on_completion="record")
    await (await rig.background_child()).end("found")
    async with bot.turn("chat", "well?") as ctx:
        await bot.submit("chat", "next")
        await ctx.say("here")
        assert ([item.text for item in ctx.inputs], rig.fresh) == (["found", "well?"], [])
    assert (await rig.inbox(), (await rig.turn()).texts, rig.said) == ([], ["next"], ["here"])


async def swallow_a_cancellation():
    asyncio.current_task().cancel()
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(0)


async def test_a_caller_that_once_swallowed_a_cancellation_is_treated_like_any_other(rig):
    bot = await rig.open()

    async def host():
        await swallow_a_cancellation()
        run = await bot.submit("other", "hello")
        assert await bot._db.fetch("SELECT id FROM runs") == [(run.run_id,)]
        with pytest.raises(RunEnded):
            async with bot.turn("chat", "hello"):
                await bot.stop("chat")

    await asyncio.create_task(host())


async def test_an_agent_that_swallows_a_stop_and_polls_cannot_freeze_the_bot(rig):
    done = asyncio.Event()

    async def agent(ctx):
        with suppress(asyncio.CancelledError):
            await done.wait()
        for _ in range(10_000):
            if done.is_set() or "error" not in await ctx.call("agent_list"):
                return

    bot = await rig.open(executor=LocalExecutor(agent))
    run = await bot.submit("chat", "hello")
    await rig.settle()
    stopping = asyncio.create_task(bot.stop("chat"))
    await rig.settle()
    await rig.advance(5)
    assert (await stopping).unconfirmed == [run.run_id]
    done.set()


async def test_an_answer_that_never_reached_another_threads_loop_leases_nothing(rig):
    await rig.open()
    parent = await rig.user()
    child = await parent.child()
    await child.end("found")
    engines_loop = asyncio.get_running_loop()

    async def on_thread():
        call = asyncio.create_task(parent.call("agent_wait", task_id=child.ctx.task_id))
        await asyncio.sleep(0)
        asyncio.run_coroutine_threadsafe(rig.settle(), engines_loop).result()  # answered, while this loop is blocked
        call.cancel()
        await asyncio.wait([call])

    await asyncio.to_thread(asyncio.run, on_thread())
    await parent.end()
    assert (await rig.turn()).texts == ["found"]


async def test_a_hosted_turn_inside_itself_is_refused(rig):
    bot = await rig.open()
    async with bot.turn("chat", "outer"):
        with pytest.raises(InvalidState):
            await bot.turn("chat", "inner").__aenter__()


async def test_a_hosted_turn_that_raises_fails_and_frees_the_session(rig):
    bot = await rig.open()
    with pytest.raises(ZeroDivisionError):
        async with bot.turn("chat", "hello") as ctx:
            raise ZeroDivisionError
    assert (await bot.run(ctx.run_id)).status == "failed"
    await rig.user()


@pytest.mark.parametrize("by", ["stop", "host"])
async def test_running_and_queued_hosted_turns_can_be_cancelled(rig, by):
    bot, entered = await rig.open(), []

    async def hosted(text):
        async with bot.turn("chat", text):
            entered.append(text)
            await asyncio.Event().wait()

    turns = [asyncio.create_task(hosted(text)) for text in ("running", "queued")]
    await rig.settle()
    if by == "stop":
        assert (await bot.stop("chat")).unconfirmed == []
    else:
        for turn in turns:
            turn.cancel()
    errors = await asyncio.gather(*turns, return_exceptions=True)
    await bot.idle()
    assert [type(error) for error in errors] == [RunEnded if by == "stop" else asyncio.CancelledError] * 2
    assert (entered, rig.said) == (["running"], [])
