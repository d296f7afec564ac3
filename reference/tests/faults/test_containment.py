"""One run's bad value, context or wait is its own affair."""

import asyncio
from contextlib import aclosing, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

import pytest
from faults.hosts import echo
from faults.test_callbacks import others_are_served

from errandry import (
    AgentDefinition,
    Catalog,
    Config,
    InvalidArgument,
    InvalidState,
    LocalExecutor,
    NotFound,
    OrchestrationPolicy,
    Orchestrator,
    RetryAfter,
    RunResult,
    Tool,
    Usage,
)


def with_data(value):
    result = RunResult(text="done", data={})
    result.data["late"] = value
    return result


def cyclic():
    result = RunResult(data=[])
    result.data.append(result.data)
    return result


BAD_RESULTS = {
    "a path": lambda: with_data(Path("report.pdf")),
    "not a number": lambda: with_data(float("nan")),
    "a cycle": cyclic,
    "a copy with another status": lambda: RunResult().model_copy(update={"status": "done"}),
    "a copy with bytes": lambda: RunResult().model_copy(update={"text": b"done"}),
    "unchecked usage": lambda: RunResult(usage=Usage.model_construct(input_tokens="many")),
}


@pytest.mark.parametrize("result", BAD_RESULTS)
@pytest.mark.parametrize("executor", [False, True])
async def test_a_result_that_was_spoilt_after_it_was_made_fails_its_own_run(rig, result, executor):
    await rig.open(**{"executor": LocalExecutor(rig.agent)} if executor else {})
    bystander, turn = await rig.user(session="bystander"), await rig.user()
    await turn.end(BAD_RESULTS[result]())
    run = await rig.bot.run(turn.ctx.run_id)
    assert (run.status, run.reason, await bystander.state()) == ("failed", "invalid_result", "active")
    assert run.error.startswith("the RunResult was changed")


async def test_a_value_that_is_changed_after_it_was_handed_over_is_stored_as_it_was(rig):
    await rig.open(max_depth=2)
    child = await rig.background_child()
    grandchild = await child.child(notify="silent")
    await child.end(result := RunResult(text="so far", data={"files": []}))
    result.data["files"].append(Path("late"))
    await grandchild.end()
    assert (await child.task()).data == {"files": []}


@pytest.mark.parametrize("who", ["can_spawn", "filter_tools_for_child", "the child"])
async def test_a_spec_that_is_changed_by_force_is_stored_as_it_was(rig, who):
    def spoil(spec):
        object.__setattr__(spec, "timeout_seconds", "60")

    async def hook(session_id, spec, tools=None):
        spoil(spec)
        return tools

    policy = OrchestrationPolicy()
    if who != "the child":
        setattr(policy, who, hook)
    await rig.open(policy=policy)
    bystander, child = await rig.user(session="bystander"), await rig.background_child()
    if who == "the child":
        spoil(child.ctx.spec)
    await child.end("found")
    assert ((await child.task()).spec.timeout_seconds, await bystander.state()) == (900, "active")


async def test_a_retry_after_with_no_number_is_a_plain_failure(rig):
    class Odd(RetryAfter):
        def __init__(self):
            self.seconds = "soon"

    async def busy(message):
        raise Odd

    await rig.open()
    bystander, rig.on_deliver = await rig.user(session="bystander"), busy
    await (await rig.user()).end("late")
    rig.on_deliver = None
    await rig.advance(2)
    assert (rig.said, await bystander.state()) == (["late"], "active")


def test_settings_that_couldnt_be_stored_are_refused_where_they_enter(tmp_path):
    scout = AgentDefinition(name="scout", description="Looks.", model="fast")
    with pytest.raises(InvalidArgument, match=r"agents\[0\]: model"):
        Catalog([scout], models={"fast": object()})
    with pytest.raises(InvalidArgument, match="max_attempts"):
        Orchestrator(tmp_path / "bot.db", echo, config=Config().model_copy(update={"max_attempts": "many"}))
    with pytest.raises(InvalidArgument, match="input_per_million"):
        Config(prices={"model": {"input_per_million": 1e308, "output_per_million": 0}})


@pytest.mark.parametrize("method", ["run", "wait", "task", "cancel", "retry", "replay", "stop", "reset", "history"])
async def test_an_id_of_an_odd_subclass_of_str_counts_as_its_text(rig, method):
    class Unhashable(str):
        def __eq__(self, other):
            return self.lower() == other.lower()

    bot = await rig.open()
    bystander, child = await rig.user(session="bystander"), await rig.background_child(notify="silent")
    await child.end()
    id = {"run": child.ctx.run_id, "wait": child.ctx.run_id, "stop": "chat", "reset": "chat", "history": "chat"}
    with pytest.raises(NotFound) if method == "replay" else nullcontext():
        assert await getattr(bot, method)(Unhashable(id.get(method, child.ctx.task_id)))
    assert await bystander.state() == "active"


async def test_a_generator_that_is_closed_inside_a_turn_leaves_its_task_uncancelled(rig):
    async def stream():
        async with bot.turn("chat", "hello") as ctx:
            yield ctx

    bot = await rig.open()
    async with aclosing(stream()) as contexts:
        ctx = await anext(contexts)
    assert (await bot.wait(ctx.run_id)).reason == "cancelled_by_host"
    await bot.idle()
    assert not asyncio.current_task().cancelling()


def test_an_async_function_for_tools_is_refused_at_once(tmp_path):
    with pytest.raises(InvalidArgument, match="not an async one"):
        Orchestrator(tmp_path / "bot.db", echo, tools=echo)


def test_an_agent_beside_an_executor_is_refused(tmp_path):
    with pytest.raises(InvalidArgument, match="not both"):
        Orchestrator(tmp_path / "bot.db", echo, executor=LocalExecutor(echo))


BAD_TOOLS = {
    "sleep": lambda: Tool("sleep", "Has the name of one of the engine's.", {}, print),
    "two words": lambda: Tool("two words", "Has a space.", {}, print),
    "aren't a JSON Schema": lambda: Tool("odd", "Has a bad schema.", {"type": "text"}, print),
    "two are named good": lambda: Tool("good", "Comes twice.", {}, print),
    "not dict": lambda: {"name": "raw"},
}


@pytest.mark.parametrize("fault", BAD_TOOLS)
async def test_one_bad_tool_of_a_function_is_left_out_and_logged(rig, caplog, fault):
    def tools():
        yield Tool("good", "Works.", {}, lambda *_: "fine")
        yield BAD_TOOLS[fault]()

    await rig.open(tools=tools)
    turn = await rig.user()
    assert await turn.call("good") == "fine"
    assert {tool.name for tool in turn.ctx.tools if not tool.name.startswith(("agent_", "session"))} == {"good"}
    assert "a tool is left out" in caplog.text and fault in caplog.text
    with pytest.raises(InvalidArgument, match=fault):
        Orchestrator(rig.path, echo, tools=tools())


@pytest.mark.parametrize("error", [SystemExit, GeneratorExit])
async def test_an_executor_that_raises_anything_in_cancel_harms_only_that_run(rig, error):
    class Broken(LocalExecutor):
        async def cancel(self, run_id, reason):
            raise error

    await rig.open(executor=Broken(rig.agent))
    turn = await rig.user()
    stopping = asyncio.create_task(rig.bot.stop("chat"))
    await rig.settle()
    await rig.advance(5)
    assert (await stopping).unconfirmed == [turn.ctx.run_id]
    await others_are_served(rig)


async def test_runs_tools_and_deliver_start_from_the_context_of_the_opening(tmp_path):
    variable, seen = ContextVar("variable", default="unset"), []

    async def agent(ctx):
        seen.append(variable.get())
        await ctx.call("look")
        variable.set("a run's")
        return "done"

    def look(*arguments):
        seen.append(variable.get())

    bot = Orchestrator(tmp_path / "bot.db", agent, deliver=look, tools=[Tool("look", "Looks.", {}, look)])
    variable.set("the opening's")
    async with bot:
        variable.set("a caller's")
        await bot.submit("chat", "one")
        await bot.submit("chat", "two")
        await bot.idle()
    assert seen == ["the opening's"] * 6


async def test_a_frameworks_override_round_the_orchestrator_reaches_its_runs(tmp_path):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.test import TestModel

    from errandry.integrations.pydantic_ai import adapt

    agent, sent = pydantic_ai.Agent(TestModel(call_tools=[], custom_output_text="the real one")), []
    with agent.override(model=TestModel(call_tools=[], custom_output_text="the stand-in")):
        async with Orchestrator(tmp_path / "bot.db", adapt(agent), deliver=sent.append) as bot:
            await bot.submit("chat", "hello")
            await bot.idle()
    assert [message.text for message in sent] == ["the stand-in"]


# Runs that wait for other runs


async def by_turn(bot, session):
    async with bot.turn(session, "inner") as ctx:
        await ctx.say("inner")


async def by_wait(bot, session):
    await bot.wait((await bot.submit(session, "inner")).run_id)


async def in_a_subtask(bot, session):
    await asyncio.gather(by_turn(bot, session))


@pytest.mark.parametrize(
    ("nest", "target"),
    [
        *(
            (nest, target)
            for nest in (by_turn, by_wait, in_a_subtask)
            for target in ("another session", "the next of them")
        ),
        *((nest, "its own") for nest in (by_turn, by_wait)),
    ],
)
@pytest.mark.parametrize("outer", ["a hosted turn", "an agent", "an executor's agent", "a tool"])
async def test_turns_that_wait_for_turns_complete_or_are_refused(tmp_path, nest, outer, target):
    all_have_permits, refused = asyncio.Barrier(4), []

    async def body(ctx, arguments=None):
        await all_have_permits.wait()
        number = int(ctx.session_id)
        sessions = {"another session": f"other {number}", "the next of them": (number + 1) % 4, "its own": number}
        try:
            await nest(bot, str(sessions[target]))
        except InvalidState as error:
            refused.append(str(error))

    async def agent(ctx):
        if ctx.inputs[-1].text == "outer":
            await (ctx.call("tool") if outer == "a tool" else body(ctx))

    async def start(session):
        if outer != "a hosted turn":
            return await bot.submit(session, "outer")
        async with bot.turn(session, "outer") as ctx:
            return await body(ctx)

    runner = {"executor": LocalExecutor(agent)} if outer == "an executor's agent" else {"agent": agent}
    async with Orchestrator(tmp_path / "bot.db", **runner, tools=[Tool("tool", "Nests.", {}, body)]) as bot:
        async with asyncio.timeout(30):
            await asyncio.gather(*map(start, "0123"))
            await bot.idle()
        ends = [entry.target async for entry in bot.journal() if entry.machine == "run" and entry.reason]
    assert len(refused) == {"another session": 0, "the next of them": 1, "its own": 4}[target]
    assert all("would wait for itself" in message for message in refused)
    assert set(ends) == {"succeeded"}


async def test_a_task_that_a_turn_leaves_behind_may_queue_for_the_same_session(rig):
    bot = await rig.open()
    async with bot.turn("chat", "outer") as ctx:
        later = asyncio.create_task(by_turn(bot, "chat"))
        await rig.settle()
        assert (await bot.run(ctx.run_id)).phase == "active"
    await later
    await bot.idle()
    assert rig.said == ["inner"]


async def test_a_child_cant_wait_for_the_chat_whose_turn_waits_for_it(rig):
    async def tool(ctx, arguments):
        with suppress(InvalidState):
            return await by_turn(rig.bot, "chat")
        return "refused"

    await rig.open(tools=[Tool("tool", "Nests.", {}, tool)])
    parent = await rig.user()
    child = await parent.child()
    waiting = await parent.begin("agent_wait", task_id=child.ctx.task_id)
    assert await child.call("tool") == "refused"
    await child.end("found")
    assert (await waiting)["summary"] == "found"


async def test_a_run_cant_wait_for_the_bot_to_be_idle(rig):
    bot = await rig.open()
    async with bot.turn("chat", "hello"):
        with pytest.raises(InvalidState, match="would wait for itself"):
            await bot.idle()
