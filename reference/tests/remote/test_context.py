"""An agent can't tell a node from the engine's process."""

import asyncio

import pytest
from remote.harness import Puppet, cancelled, until

from errandry import AgentDefinition, InvalidArgument, ManualClock, RunEnded, RunResult, Tool, TooLarge, Undeliverable


async def test_the_whole_context_works_on_a_node(site):
    tool = Tool("who", "Says who asked.", {"type": "object"}, lambda ctx, arguments: [ctx.principal, arguments])
    bot = await site.listen(engine={"tools": [tool], "features": {"steering"}})
    node = await site.node()
    await bot.submit("chat", "earlier", mode="record")
    await bot.submit("chat", "héllo\u2028\n", route={"chat": 1}, principal="ann", data={"photo": [1.5, None]})
    ctx = await node.next()
    assert (ctx.kind, ctx.route, ctx.principal) == ("main", {"chat": 1}, "ann")
    assert [(item.text, item.data) for item in ctx.inputs] == [("héllo\u2028\n", {"photo": [1.5, None]})]
    assert await ctx.history() == (await bot.history("chat"))[:1]
    assert await ctx.call("who", {"n": 1}) == ["ann", {"n": 1}]
    assert (await ctx.call("nothing"))["error"]["code"] == "tool_not_allowed"

    await ctx.record("reasoning_summary", "hmm")
    await ctx.say("one moment")
    await ctx.progress({"delta": "a"})
    await ctx.report_usage(3, 4)
    await bot.submit("chat", "and this", route={"chat": 1}, principal="ann", mode="steer")
    assert [item.text for item in await ctx.take_steering()] == ["and this"]
    asking = asyncio.create_task(ctx.ask("may I?"))
    await until(lambda: len(site.sent) == 2)
    await bot.answer(site.sent[1].id, {"yes": True})
    assert await asking == {"yes": True}
    assert await asyncio.to_thread(asyncio.run, ctx.history(1)) == (await bot.history("chat"))[-1:]

    ctx.outcome.set_result(RunResult(text="done", data={"k": 1}))
    assert await site.said() == ["one moment", "may I?", "done"]
    assert (site.sent[-1].data, (await bot.run(ctx.run_id)).usage.output_tokens) == ({"k": 1}, 4)


async def test_errors_are_those_of_a_local_run(site):
    await site.listen(max_message_bytes=10_000, engine={"max_text_bytes": 1000})
    node = await site.node()
    await site.submit()
    ctx = await node.next()
    with pytest.raises(InvalidArgument, match="isn't a recorded tool_call"):
        await ctx.record("tool_result", call_id="none")
    for size in (2000, 50_000):  # past the engine's limit, and past the wire's
        with pytest.raises(TooLarge):
            await ctx.say("x" * size)
        assert (await ctx.call("agent_spawn", {"task": "x" * size}))["error"]["code"] == "too_large"
    site.unreachable = True
    with pytest.raises(Undeliverable):
        await ctx.ask("anyone?")
    ctx.outcome.set_result("x" * 50_000)
    assert await site.ending(ctx.run_id) == ("failed", "too_large")
    with pytest.raises(RunEnded):
        await ctx.say("late")
    assert (await ctx.call("agent_list"))["error"]["code"] == "run_ended"
    await ctx.progress("dropped")


@pytest.mark.parametrize("error", [ValueError("bad"), SystemExit(3), asyncio.CancelledError()], ids=repr)
async def test_an_agent_that_raises_fails_only_its_run(site, error):
    async def agent(ctx):
        if ctx.session_id == "bad":
            raise error

    await site.listen()
    await site.node(agent)
    run = await site.bot.wait(await site.submit(session="bad"))
    assert run.status == "failed" and type(error).__name__ in run.error
    assert await site.ending(await site.submit()) == ("succeeded", "completed")


async def test_stop_interrupts_a_run_and_keeps_what_it_had(site):
    async def agent(ctx):
        try:
            await ctx.ask("well?")
        except asyncio.CancelledError:
            await ctx.record("reasoning_summary", ctx.cancellation.reason)
            return "half"

    bot = await site.listen()
    await site.node(agent)
    run_id = await site.submit()
    await until(lambda: site.sent)
    report = await bot.stop("chat")
    assert (report.cancelled_runs, report.unconfirmed) == ([run_id], [])
    assert [(row.text, row.partial) for row in await bot.history("chat", 2)] == [("stopped", False), ("half", True)]


async def test_by_default_only_sub_agents_leave_a_host_that_has_an_agent(site):
    here = Puppet()
    bot = await site.listen(here)
    node = await site.node()
    await site.submit()
    parent = await here.next()
    await parent.call("agent_spawn", {"task": "work"})
    child = await node.next()
    assert (await bot.task(child.task_id)).runtime == "remote_node"
    assert sorted((await bot.stop("chat")).cancelled_runs) == [parent.run_id, child.run_id]
    assert parent.outcome.cancelled() and child.outcome.cancelled()


async def test_runs_go_to_nodes_with_the_capabilities_that_they_need(site):
    here = Puppet()
    agents = [AgentDefinition(name=name, description=name) for name in ("gpu", "browser")]
    choices = {"remote": lambda ctx: ctx.agent is not None, "needs": lambda ctx: [ctx.agent.name]}
    await site.listen(here, **choices, engine={"agents": agents})
    browser = await site.node(capabilities=["browser"])
    await site.submit()
    parent = await here.next()
    for agent in ("gpu", "browser", None):
        await parent.call("agent_spawn", {"task": str(agent), "agent": agent})
    assert ((await browser.next()).task, (await here.next()).task) == ("browser", "None")
    assert (await (await site.node(capabilities=["gpu", "ssd"])).next()).task == "gpu"


async def test_capacity_is_kept_and_runs_start_in_order(site):
    await site.listen()
    ids = [await site.submit(session=session) for session in "abcd"]
    node = await site.node(capacity=2)
    first, second = await node.next(), await node.next()
    await first.history()
    assert node.puppet.runs.empty()
    await site.bot.stop("c")
    first.outcome.set_result(None)
    assert [first.run_id, second.run_id, (await node.next()).run_id] == [ids[0], ids[1], ids[3]]


async def test_a_waiting_run_leaves_room_for_its_child(site):
    await site.listen()
    node = await site.node(capacity=1)
    await site.submit()
    parent = await node.next()
    waiting = asyncio.create_task(parent.call("agent_wait", await spawned(parent)))
    (await node.next()).outcome.set_result("found")
    assert (await waiting)["summary"] == "found"


async def test_waiting_for_a_node_is_bounded_and_spares_the_timeout(site):
    clock, here = ManualClock(), Puppet()
    bot = await site.listen(here, needs=lambda ctx: ctx.task, engine={"clock": clock})
    await site.submit()
    parent = await here.next()
    never, late = [await spawned(parent, task, timeout_seconds=10) for task in ("never", "late")]
    await parent.history()
    clock.advance(899)
    child = await (await site.node(capabilities=["late"])).next()
    await child.history()
    clock.advance(9)
    child.outcome.set_result("in time")
    assert (await parent.call("agent_wait", late))["status"] == "succeeded"
    assert (await parent.call("agent_wait", never))["status"] == "timed_out"
    assert (await bot.task(never["task_id"])).reason == "no_worker"


@pytest.mark.parametrize("answered", [False, True], ids=["in flight", "answer on its way"])
async def test_a_result_that_a_cancelled_wait_never_returned_is_delivered(site, answered):
    held = []

    def tap(sender, frame, forward):
        held.append(frame) if b'"summary":"found"' in frame and b'"method"' not in frame[:30] else forward(frame)

    await site.listen(tap=tap)
    node = await site.node()
    await site.submit()
    parent = await node.next()
    waiting = asyncio.create_task(parent.call("agent_wait", await spawned(parent)))
    child = await node.next()
    await child.history()
    if answered:
        child.outcome.set_result("found")
        await until(lambda: held)
    await cancelled(waiting)
    parent.outcome.set_result(None)
    await site.ending(parent.run_id)
    if not answered:
        child.outcome.set_result("found")
    assert [item.text for item in (await node.next()).inputs] == ["found"]


async def test_a_repeated_start_makes_one_run(site):
    await site.listen()
    start = site.executor.start

    async def start_twice(run, payload):
        await start(run, payload)
        return await start(run, payload)

    site.executor.start = start_twice
    raw = await site.raw()
    await site.submit()
    assert await raw.finish(await raw.started(), "once") is None
    assert await site.said() == ["once"]
    assert raw.unread == []


async def spawned(ctx, task="work", **arguments):
    return {"task_id": (await ctx.call("agent_spawn", {"task": task, **arguments}))["task_id"]}
