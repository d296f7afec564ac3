"""Trees, groups, signals, steering, budgets and approvals."""

import asyncio

import pytest
from support import ALL_FEATURES

from errandry import AgentDefinition, LocalExecutor, NotFound, Price, RunResult, Tool

ANY = {"type": "object"}
TREE = {"lanes": {"subagent": 1}, "max_depth": 3, "features": ALL_FEATURES}
TREE_RUNS = 1 + 3 + 9 + 27


def foreground_tree(on_start):
    async def agent(ctx):
        await on_start()
        if ctx.depth == 3:
            return "1"
        batch = await ctx.call("agent_spawn_batch", {"tasks": [{"task": "count"}] * 3, "mode": "foreground"})
        return str(1 + sum(int(task["summary"]) for task in batch["tasks"]))

    return LocalExecutor(agent)


async def test_a_foreground_tree_completes_on_one_permit(rig):
    bot = await rig.open(executor=foreground_tree(lambda: asyncio.sleep(0)), **TREE)
    await bot.submit("chat", "count")
    await bot.idle()
    assert rig.said == [str(TREE_RUNS)]


@pytest.mark.parametrize("commits", range(0, 130, 3))
async def test_stop_at_any_point_of_a_tree_leaves_no_run_permit_or_lease(rig, commits):
    bot = await rig.open(executor=foreground_tree(lambda: asyncio.sleep(0)), **TREE)
    world = bot._engine.world
    await bot.submit("chat", "count")
    for _ in range(commits):
        if world.at_work:
            await bot._engine.next_commit()
    assert (await bot.stop("chat")).unconfirmed == []
    for table in ("runs", "tasks"):
        assert await bot._db.fetch(f"SELECT id FROM {table} WHERE ended_at IS NULL") == []
    assert await bot._db.fetch("SELECT id FROM events WHERE state IN ('leased', 'pending')") == []
    await bot.idle()
    assert ([lane.free for lane in world.lanes.values()], world.records) == ([4, 1, 2], {})


async def test_by_default_a_model_sees_nine_tools_and_no_mode_that_is_off(rig):
    await rig.open()
    turn = await rig.user()
    tools = {tool.name: tool.parameters["properties"] for tool in turn.ctx.tools}
    assert len(tools) == 9
    assert not {"mode", "delivery", "agent"} & tools["agent_spawn"].keys()
    assert tools["agent_spawn"]["context_mode"]["enum"] == ["isolated", "summary"]
    assert await turn.error("sleep", seconds=1) == "tool_not_allowed"
    assert await turn.error("agent_spawn", task="x", mode="foreground") == "invalid_arguments"


async def test_a_failed_parent_task_takes_its_children_with_it(rig):
    await rig.open(max_depth=2)
    middle = await rig.background_child()
    leaf = await middle.child("leaf")
    await middle.fail()
    assert [(t.status, t.reason) for t in (await leaf.task(), await middle.task())] == [
        ("cancelled", "parent_ended"),
        ("failed", "error"),
    ]


async def test_a_yielded_task_ends_with_its_last_result_or_fails_on_a_dead_letter(rig):
    await rig.open(max_depth=2, max_attempts=1)
    for session, ending in [("a", None), ("b", RuntimeError())]:
        middle = await rig.background_child(session)
        leaf = await middle.child("leaf")
        await middle.end("first result")
        await leaf.end()
        await (await rig.turn(task_id=middle.ctx.task_id)).end(ending)
        task = await middle.task()
        assert (task.result, task.reason) == ("first result", "dead_letter" if ending else "completed")


async def test_a_definition_shapes_its_runs_and_bounds_its_delegation(rig):
    agents = [
        AgentDefinition(
            name="lead", description="Leads.", instructions="Lead.", model="big", delegates=("lead", "aide")
        ),
        AgentDefinition(
            name="aide", description="Helps.", max_depth=2, resource_scope="browser", tools=("shell", "agent_spawn")
        ),
    ]
    await rig.open(agents=agents, max_depth=5, tools=[Tool("shell", "Run.", ANY, risky=True)])
    root = await rig.user()
    lead = await root.child(agent="lead", instructions="Briefly.", model="small")
    assert (lead.ctx.spec.instructions, lead.ctx.spec.model) == ("Lead.\n\nBriefly.", "big")
    assert await lead.error("agent_spawn", task="x", agent="lead") == "delegation_cycle"
    assert await lead.error("agent_spawn", task="x") == "delegate_not_allowed"
    assert await root.error("agent_spawn", task="x", agent="nobody") == "invalid_arguments"
    near, far = await root.child(agent="aide"), await lead.child(agent="aide")
    assert [[tool.name for tool in aide.ctx.tools] for aide in (near, far)] == [["agent_spawn", "shell"], []]
    assert (far.ctx.resource_scope, lead.ctx.resource_scope) == ("browser", lead.ctx.run_id)


async def test_a_batch_is_admitted_whole_or_not_at_all(rig):
    bot = await rig.open(features={"batch"})
    turn = await rig.user()
    assert await turn.error("agent_spawn_batch", tasks=[{"task": "x"}] * 6) == "child_limit"
    error = (await turn.call("agent_spawn_batch", tasks=[{"task": "x"}, {"task": ""}]))["error"]
    assert (error["message"], await bot.tasks("chat")) == ("tasks.1.task: Field required", [])


@pytest.mark.parametrize("policy", ["each", "all"])
async def test_a_groups_deadline_delivers_what_is_ready_and_the_rest_as_it_comes(rig, policy):
    await rig.open(features={"batch"})
    parent = await rig.user()
    await parent.call(
        "agent_spawn_batch", tasks=[{"task": n} for n in "abc"], completion_policy=policy, deadline_seconds=60
    )
    await parent.end()
    a, b, c = [await rig.turn(task=name) for name in "abc"]
    await a.end("a")
    assert len(rig.fresh) == (policy == "each")
    await rig.advance(60)
    first = await rig.turn()
    assert first.ctx.inputs[0].detail["siblings_running"] == [b.ctx.task_id, c.ctx.task_id]
    await first.end()
    await b.end("b")
    assert (await rig.turn()).texts == ["b"]


async def test_a_yield_on_one_member_of_an_all_group_is_for_the_group(rig):
    await rig.open(features={"batch"}, on_completion="record")
    turn = await rig.user()
    await turn.call("agent_spawn_batch", tasks=[{"task": "fast"}, {"task": "slow"}], completion_policy="all")
    fast, slow = await rig.turn(task="fast"), await rig.turn(task="slow")
    await turn.call("agent_yield", task_id=fast.ctx.task_id, timeout_seconds=30)
    await turn.end()
    await fast.end("fast")
    await rig.advance(30)
    turn = await rig.turn()
    assert [(item.task_id, item.status) for item in turn.ctx.inputs] == [(slow.ctx.task_id, "running")]
    await turn.call("agent_yield", task_id=fast.ctx.task_id)
    await turn.end()
    await slow.end("slow")
    assert (await rig.turn()).texts == ["fast", "slow"]


async def test_a_warning_to_wrap_up_wakes_a_sleeper_once(rig):
    await rig.open(features={"sleep"})
    child = await rig.background_child(timeout_seconds=100)
    await rig.advance(81)
    assert (await child.call("sleep", seconds=5))["woken_by"] == "input"
    again = await child.begin("sleep", seconds=5)
    await rig.advance(5)
    assert (await again)["woken_by"] == "timeout"


async def test_a_cancelled_foreground_call_leaves_a_background_child(rig):
    await rig.open(features={"foreground"})
    parent = await rig.user()
    call = await parent.begin("agent_spawn", task="work", mode="foreground")
    assert await parent.state() == "waiting"
    call.cancel()
    child = await rig.turn(kind="subagent")
    assert await parent.state() == "active"
    await parent.end()
    await child.end("found")
    assert (await rig.turn()).texts == ["found"]


async def test_a_wait_returns_only_with_a_permit(rig):
    await rig.open(lanes={"main": 1})
    parent = await rig.user()
    child = await parent.child()
    waiting = await parent.begin("agent_wait", task_id=child.ctx.task_id)
    other = await rig.user(session="other")
    await child.end("found")
    assert not waiting.done()
    await other.end()
    assert (await waiting)["summary"] == "found"


async def test_signals_are_deduplicated_rate_limited_and_for_children_only(rig):
    await rig.open(features={"signals"}, max_signals_per_minute=2)
    parent = await rig.user()
    child = await parent.child()
    assert await parent.error("emit_signal", message="up") == "tool_not_allowed"
    first, again = [await child.call("emit_signal", message="seen", dedupe_key="k") for _ in range(2)]
    assert again == {"event_id": first["event_id"], "status": "duplicate"}
    await child.call("emit_signal", message="seen")
    assert await child.error("emit_signal", message="more") == "rate_limited"
    await rig.advance(60)
    await child.call("emit_signal", message="more")
    await parent.end()
    assert (await rig.turn()).texts == ["seen", "seen", "more"]


@pytest.mark.parametrize(("ending", "status"), [("ok", "succeeded"), (RuntimeError(), "failed"), ("crash", "lost")])
async def test_a_taken_message_ends_with_its_taker_and_the_rest_get_turns(rig, ending, status):
    bot = await rig.open()
    turn = await rig.user(principal="me")
    taken = await bot.submit("chat", "also this", principal="me", mode="steer")
    await bot.submit("chat", "from another", principal="other", mode="steer")
    assert [item.text for item in await turn.ctx.take_steering()] == ["also this"]
    assert (await turn.ctx.take_steering(), (await bot.run(taken.run_id)).taken_by) == ([], turn.ctx.run_id)
    await (rig.restart() if ending == "crash" else turn.end(ending))
    assert ((await rig.bot.wait(taken.run_id)).status, (await rig.turn()).texts) == (status, ["from another"])


async def test_sleep_wakes_on_its_own_steering_even_if_that_came_first(rig):
    bot = await rig.open(features=ALL_FEATURES)
    parent = await rig.user()
    child = await parent.child(delivery="steer")
    childs_sleep = await child.begin("sleep", seconds=100)
    await bot.submit("chat", "wake up", mode="steer")
    assert (await parent.call("sleep", seconds=100))["woken_by"] == "input"
    await parent.ctx.take_steering()
    parents_sleep = await parent.begin("sleep", seconds=500)
    await rig.advance(100)
    assert (await childs_sleep, parents_sleep.done()) == ({"woken_by": "timeout", "slept_seconds": 100}, False)
    await child.call("emit_signal", message="news")
    assert (await parents_sleep)["woken_by"] == "input"
    assert [item.type for item in await parent.ctx.take_steering()] == ["subagent_signal"]


async def test_a_child_is_told_to_wrap_up_before_its_timeout(rig):
    await rig.open()
    child = await rig.background_child(timeout_seconds=100)
    await rig.advance(79)
    assert await child.ctx.take_steering() == []
    await rig.advance(2)
    assert [item.detail for item in await child.ctx.take_steering()] == [{"wrap_up": "time"}]
    await child.end("most of it")
    task = await child.task()
    assert (task.status, task.partial) == ("succeeded", True)


@pytest.mark.parametrize("budget", [{"max_tokens_per_origin": 100}, {"max_cost_per_origin": 100}])
async def test_a_spent_budget_warns_then_ends_the_origins_tasks_only(rig, budget):
    await rig.open(**budget, prices={"m": Price(input_per_million=1e6, output_per_million=1e6)})
    bystander, child = await rig.background_child(), await rig.background_child(model="m")
    await child.ctx.record("assistant_message", "so far")
    await child.ctx.report_usage(100, 50)
    assert [item.detail for item in await child.ctx.take_steering()] == [{"wrap_up": "budget"}]
    await child.ctx.report_usage(1, model="unpriced")
    continuation = await rig.turn()
    task = await child.task()
    assert (task.reason, task.result, task.partial, task.usage.cost) == ("budget_exceeded", "so far", True, 150)
    assert await continuation.error("agent_spawn", task="more") == "origin_limit"
    assert (rig.said, await bystander.state()) == (["origin_limit"], "active")


async def test_one_childs_report_does_not_end_a_sibling_before_it_is_told(rig):
    await rig.open(max_tokens_per_origin=100)
    parent = await rig.user()
    spender, sibling, deaf = [await parent.child() for _ in range(3)]
    await spender.ctx.report_usage(100)
    for child in (sibling, deaf, deaf):
        await child.ctx.report_usage(1)
    await rig.settle()
    assert [len(await child.ctx.take_steering()) for child in (spender, sibling)] == [1, 1]
    assert (await deaf.task()).reason == "budget_exceeded"


async def test_cost_is_null_without_prices(rig):
    await rig.open()
    child = await rig.background_child()
    await child.end(RunResult(usage={"input_tokens": 7}))
    assert (await child.task()).usage.model_dump() == {"input_tokens": 7, "output_tokens": 0, "cost": None}


async def test_a_deep_tool_asks_without_a_permit_and_only_the_host_answers(rig):
    async def delete(ctx, arguments):
        return {"deleted": await ctx.ask("Delete it?")}

    bot = await rig.open(max_depth=2, lanes={"subagent": 1}, tools=[Tool("delete", "Delete.", ANY, delete)])
    middle = await rig.background_child(route="room")
    await middle.spawn("leaf")
    await middle.end()
    call = await (await rig.turn(task="leaf")).begin("delete")
    [question] = rig.sent
    assert (question.kind, question.route, bot._engine.world.lanes["subagent"].free) == ("question", "room", 1)
    await (await rig.user("yes", route="room")).end()
    assert not call.done()
    await bot.answer(question.id, False)
    assert await call == {"deleted": False}
    with pytest.raises(NotFound):
        await bot.answer(question.id, True)
