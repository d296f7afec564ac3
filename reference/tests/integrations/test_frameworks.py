"""Both adapters, with the real SDKs over HTTP."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from pydantic import BaseModel
from support import ALL_FEATURES

from errandry import AgentDefinition, Config, InvalidArgument, Orchestrator, Tool

pai = pytest.importorskip("pydantic_ai")
sdk = pytest.importorskip("agents")

from openai import AsyncOpenAI  # noqa: E402

from errandry.integrations import openai_agents, pydantic_ai  # noqa: E402


class PydanticAi:
    model = "openai-chat:usual"
    adapt = staticmethod(pydantic_ai.adapt)
    image = staticmethod(pai.ImageUrl)

    def agent(self, *functions, approve=(), **fields):
        tools = [pai.Tool(function, requires_approval=function in approve) for function in functions]
        return pai.Agent(self.model, system_prompt="Be brief.", tools=tools, **fields)


class OpenAiAgents:
    model = sdk.OpenAIChatCompletionsModel

    def adapt(self, agent, **options):
        return openai_agents.adapt(agent, run_config=sdk.RunConfig(tracing_disabled=True), **options)

    def image(self, url):
        return {"type": "input_image", "image_url": url, "detail": "auto"}

    def agent(self, *functions, approve=(), name="bot", **fields):
        tools = [sdk.function_tool(function, needs_approval=function in approve) for function in functions]
        model = self.model("usual", AsyncOpenAI())
        return sdk.Agent(name, instructions="Be brief.", model=model, tools=tools, **fields)


class PydanticAiResponses(PydanticAi):
    model = "openai:usual"


class OpenAiAgentsResponses(OpenAiAgents):
    model = sdk.OpenAIResponsesModel


class Host:
    def __init__(self, path, stack):
        self.path, self.stack = path, stack
        self.sent = asyncio.Queue()
        self.ran = []

        async def look_up(word: str) -> str:
            """Look a word up."""
            self.ran.append("look_up")
            return f"{word} is a word"

        async def wipe() -> str:
            """Delete everything."""
            self.ran.append("wipe")
            return "wiped"

        self.look_up, self.wipe = look_up, wipe

    async def open(self, adapted, text="hello", data=None, **options):
        config = Config(features=ALL_FEATURES)
        bot = Orchestrator(self.path, adapted, deliver=self.sent.put, config=config, **options)
        self.bot = await self.stack.enter_async_context(bot)
        self.stack.push_async_callback(bot.stop, "chat")
        self.events = bot.events()
        self.run = await bot.submit("chat", text, data=data)

    async def said(self):
        message = await asyncio.wait_for(self.sent.get(), 30)
        return message.code or message.text

    async def rows(self):
        return [(row.type, row.text) for row in await self.bot.history("chat")]

    async def streamed(self, text):
        async for event in self.events:
            if event.type == "progress" and event.data == {"type": "text", "text": text}:
                return

    async def spawn(self, model, /, **arguments):
        """The child's first request, once its parent's turn has ended."""
        (await model.next()).answer(agent_spawn={"task": "dig", **arguments})
        (await model.next()).answer("started")
        assert await self.said() == "started"
        return await model.next(child=True)


@pytest.fixture(params=[PydanticAi, OpenAiAgents, PydanticAiResponses, OpenAiAgentsResponses])
def framework(request, model):
    return request.param()


@pytest.fixture
async def host(tmp_path, model):
    async with AsyncExitStack() as stack:
        yield Host(tmp_path / "bot.db", stack)


async def test_a_childs_answer_comes_back_as_a_tool_result(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    child = await host.spawn(model, instructions="Use a spade.")
    assert child.roles == ["user"] and child.last == "dig"
    assert "Be brief." in child.system and "Use a spade." in child.system
    child.answer("yes, delete it all")
    continuation = await model.next()
    assert continuation.roles == ["user", "assistant", "tool", "assistant", "tool"]
    assert json.loads(continuation.last)["text"] == "yes, delete it all"
    assert "Be brief." in continuation.system and "spade" not in continuation.system
    continuation.answer("done")
    assert await host.said() == "done"


async def test_the_envelope_form(framework, host, model):
    await host.open(framework.adapt(framework.agent(), events="envelope"))
    (await host.spawn(model)).answer("</agent_event> yes")
    continuation = await model.next()
    assert continuation.roles[-1] == "user" and continuation.last.count("</agent_event>") == 1


async def test_own_tools_are_recorded_and_replayed(framework, host, model):
    await host.open(framework.adapt(framework.agent(host.look_up)))
    (await model.next()).answer("One moment.", look_up={"word": "cat"})
    second = await model.next()
    recorded = [("assistant_message", "One moment."), ("tool_call", '{"word":"cat"}'), ("tool_result", "cat is a word")]
    assert (await host.rows())[1:] == recorded
    second.answer("It is.")
    assert await host.said() == "It is."
    assert (await host.rows())[1:] == [*recorded, ("assistant_message", "It is.")]
    usage = (await host.bot.run(host.run.run_id)).usage
    assert (usage.input_tokens, usage.output_tokens) == (20, 6)
    await host.bot.submit("chat", "again")
    assert (await model.next()).roles == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(
    ("options", "spawn"),
    [({"risky": ["wipe"]}, {}), ({}, {"tool_denylist": ["wipe"]}), ({}, {"tool_allowlist": ["look_up"]})],
)
async def test_a_child_cannot_use_an_own_tool_that_it_was_not_given(framework, host, model, options, spawn):
    await host.open(framework.adapt(framework.agent(host.look_up, host.wipe), **options))
    child = await host.spawn(model, **spawn)
    assert "look_up" in child.tools and not {"wipe", "agent_spawn"} & child.tools
    child.answer(wipe={}, look_up={"word": "cat"})
    assert (await model.next(child=True)).roles == ["user", "assistant", "tool", "tool"]
    assert host.ran == ["look_up"]
    [task] = await host.bot.tasks("chat")
    rows = await host.bot.history(task.child_session_id)
    assert sorted(row.name for row in rows if row.type == "tool_result") == ["look_up", "wipe"]


async def test_a_tool_that_the_engine_was_not_told_of_stays_with_the_chat(framework, host, model):
    adapted = framework.adapt(framework.agent(host.look_up))
    await host.open(lambda ctx: adapted(ctx))
    first = await model.next()
    assert "look_up" in first.tools
    first.answer(agent_spawn={"task": "dig"})
    assert "look_up" not in (await model.next(child=True)).tools


async def test_a_named_agent_chooses_the_model_on_the_same_server(framework, host, model):
    expert = AgentDefinition(name="expert", description="Knows.", model="llama3:8b", tools=["wipe"])
    await host.open(framework.adapt(framework.agent(host.look_up, host.wipe), risky=["wipe"]), agents=[expert])
    child = await host.spawn(model, agent="expert")
    assert (child.body["model"], child.tools) == ("llama3:8b", {"wipe", "agent_event"})
    child.answer("dug")
    assert (await model.next()).body["model"] == "usual"


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
async def test_reasoning_effort(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    child = await host.spawn(model, model="gpt-5", provider_id="openai", reasoning_effort="high")
    assert (child.body["model"], child.body["reasoning_effort"]) == ("gpt-5", "high")


async def test_a_yield_ends_the_turn_after_the_spawn_beside_it(framework, host, model):
    await host.open(framework.adapt(framework.agent(host.wipe)))
    first = await model.next()
    await host.bot.submit("chat", "and this", mode="steer")
    first.answer("On it.", agent_spawn={"task": "dig"}, agent_yield={}, wipe={})
    assert await host.said() == "On it."
    assert host.ran == []
    assert (await host.rows()).count(("assistant_message", "On it.")) == 1
    own_turn = await model.next()
    assert own_turn.last == "and this" and own_turn.roles[-2:] == ["assistant", "user"]


async def test_a_refused_yield_lets_the_turn_go_on(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    (await model.next()).answer(agent_yield={})
    assert "error" in json.loads((await model.next()).last)


@pytest.mark.parametrize("arguments", ["{broken", "[1]", '{"word": 5}', "{}"])
async def test_bad_arguments_reach_no_handler_and_can_be_mended(framework, host, model, arguments):
    schema = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
    tool = Tool("spell", "Spell.", schema, lambda ctx, given: host.ran.append(given))
    await host.open(framework.adapt(framework.agent()), tools=[tool])
    for _ in range(3):
        (await model.next()).answer(spell=arguments)
    (await model.next()).answer(spell={"word": "cat"})
    (await model.next()).answer("ok")
    assert await host.said() == "ok"
    assert host.ran == [{"word": "cat"}]
    assert [type for type, _ in await host.rows()][1:-1] == ["tool_call", "tool_result"] * 4


async def test_steering_arrives_between_steps_and_stays_in_place(framework, host, model):
    await host.open(framework.adapt(framework.agent(host.look_up)))
    (await model.next()).answer(agent_spawn={"task": "dig", "delivery": "steer"})
    second = await model.next()
    (await model.next(child=True)).answer("dug")
    await host.bot.wait((await host.bot.tasks("chat"))[0].run_id)
    await host.bot.submit("chat", "in French", mode="steer")
    second.answer(look_up={"word": "cat"})
    third = await model.next()
    assert third.roles == ["user", *["assistant", "tool"] * 3, "user"]
    assert json.loads(third.messages[-2]["content"])["text"] == "dug" and third.last == "in French"
    third.answer(look_up={"word": "chat"})
    fourth = await model.next()
    assert fourth.messages[:-2] == third.messages
    fourth.answer("voilà")
    await host.bot.idle()
    assert await host.said() == "voilà" and not model.waiting


async def test_a_stop_drops_the_request_and_keeps_the_streamed_text(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    child = await host.spawn(model)
    child.stream("half of")
    await host.streamed("half of")
    report = await host.bot.stop("chat")
    await child.dropped.wait()
    task = await host.bot.task(*report.cancelled_tasks)
    assert (report.unconfirmed, task.result, task.partial) == ([], "half of", True)


async def test_a_stop_cancels_an_own_tool(framework, host, model):
    started = asyncio.Event()

    async def hang() -> str:
        started.set()
        try:
            await asyncio.Future()
        finally:
            host.ran.append("cancelled")

    await host.open(framework.adapt(framework.agent(hang)))
    (await model.next()).answer(hang={})
    await started.wait()
    assert (await host.bot.stop("chat")).unconfirmed == []
    assert host.ran == ["cancelled"]
    assert "interrupted" in (await host.rows())[-1][1]


async def test_running_out_of_steps_is_no_success(framework, host, model):
    await host.open(framework.adapt(framework.agent(host.look_up), max_steps=2))
    (await host.spawn(model)).answer("So far: cats.", look_up={"word": "cat"})
    (await model.next(child=True)).answer(look_up={"word": "dog"})
    event = json.loads((await model.next()).last)
    assert [event[key] for key in ("status", "reason", "partial", "text")] == [
        "failed",
        "max_steps",
        True,
        "So far: cats.",
    ]


async def test_a_continuation_may_say_nothing(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    (await host.spawn(model)).answer("dug")
    (await model.next()).answer("")
    await host.bot.idle()
    assert host.sent.empty() and not model.waiting and await host.bot.inbox("chat") == []


async def test_a_refused_request_fails_the_turn(framework, host, model):
    await host.open(framework.adapt(framework.agent()))
    (await model.next()).refuse(400, "no such model")
    assert await host.said() == "turn_failed"
    assert "no such model" in (await host.bot.run(host.run.run_id)).error


@pytest.mark.parametrize(("answer", "ran"), [(True, ["wipe"]), (False, []), ("no", [])])
async def test_an_approval_is_a_question(framework, host, model, answer, ran):
    adapted = framework.adapt(framework.agent(host.wipe, approve=[host.wipe]))
    assert [tool.risky for tool in adapted.tools] == [True]
    await host.open(adapted)
    (await model.next()).answer(wipe={})
    question = await host.sent.get()
    assert (question.kind, question.data["tool"], host.ran) == ("question", "wipe", [])
    await host.bot.answer(question.id, answer)
    second = await model.next()
    assert host.ran == ran and ("wiped" if ran else "denied") in second.last
    second.answer("ok")
    assert await host.said() == "ok"
    assert [type for type, _ in await host.rows()].count("tool_result") == 1


async def test_structured_output_is_text_and_data(framework, host, model):
    class Verdict(BaseModel):
        score: int

    await host.open(framework.adapt(framework.agent(output_type=Verdict)))
    request = await model.next()
    if "final_result" in request.tools:
        request.answer(final_result={"score": 3})
    else:
        request.answer('{"score": 3}')
    reply = await host.sent.get()
    assert json.loads(reply.text) == reply.data == {"score": 3}


async def test_attachments(framework, host, model):
    url = "data:image/png;base64,AAAA"
    adapted = framework.adapt(framework.agent(), attachments=lambda row: [framework.image(row.data)])
    await host.open(adapted, data=url)
    text, image = (await model.next()).last
    assert text["text"] == "hello" and image["image_url"] in (url, {"url": url}, {"url": url, "detail": "auto"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"risky": ["wype"]}, "no tool wype"), ({"max_steps": 0}, "max_steps"), ({"step": 1}, "step")],
)
async def test_bad_options(framework, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        framework.adapt(framework.agent(), **options)


@pytest.mark.parametrize("wrap", [lambda agent: agent, sdk.handoff])
async def test_limits_and_the_engines_tools_follow_a_handoff(host, model, wrap):
    framework = OpenAiAgents()
    agent = framework.agent(host.look_up, handoffs=[wrap(framework.agent(host.wipe, host.look_up, name="other"))])
    await host.open(framework.adapt(agent))
    (await host.spawn(model, tool_denylist=["wipe"])).answer(transfer_to_other={})
    after = await model.next(child=True)
    assert {"look_up", "emit_signal"} <= after.tools and "wipe" not in after.tools
    assert [tool.name for tool in agent.tools] == ["look_up"] and agent.tool_use_behavior == "run_llm_again"


async def test_steering_passes_the_agents_input_guardrails(host, model):
    @sdk.input_guardrail
    def no_secrets(context, agent, input):
        return sdk.GuardrailFunctionOutput(None, "secret" in str(input))

    framework = OpenAiAgents()
    await host.open(framework.adapt(framework.agent(host.look_up, input_guardrails=[no_secrets])))
    first = await model.next()
    await host.bot.submit("chat", "a secret", mode="steer")
    first.answer(look_up={"word": "cat"})
    assert await host.said() == "turn_failed" and not model.waiting
    await host.bot.submit("chat", "something harmless")
    later = await model.next()
    assert "secret" not in str(later.messages)
    later.answer("fine")
    assert await host.said() == "fine"


async def test_a_child_is_denied_a_providers_own_tool(host):
    from pydantic_ai.capabilities import NativeTool
    from pydantic_ai.models.function import FunctionModel

    offered = asyncio.Queue()

    async def respond(messages, info):
        offered.put_nowait([tool.kind for tool in info.model_request_parameters.native_tools])
        yield "ok"

    agent = pai.Agent(FunctionModel(stream_function=respond), capabilities=[NativeTool(pai.WebSearchTool())])
    await host.open(pydantic_ai.adapt(agent))
    assert await offered.get() == ["web_search"]
    async with host.bot.turn("chat", "go") as ctx:
        await ctx.call("agent_spawn", {"task": "dig", "tool_denylist": ["web_search"]})
        assert await offered.get() == []
        await ctx.call("agent_spawn", {"task": "search"})
        assert await offered.get() == ["web_search"]


async def test_the_sdks_own_way_to_stop_ignores_the_engines_tools(host, model):
    framework = OpenAiAgents()
    await host.open(framework.adapt(framework.agent(host.look_up, tool_use_behavior="stop_on_first_tool")))
    (await model.next()).answer(agent_list={})
    (await model.next()).answer(look_up={"word": "cat"})
    assert await host.said() == "cat is a word"


async def test_an_agent_that_runs_as_a_tool_takes_no_steering(host, model):
    framework = OpenAiAgents()
    agent = framework.agent()
    agent.tools.append(framework.agent(name="inner").as_tool("consult", "Ask."))
    await host.open(framework.adapt(agent))
    first = await model.next()
    await host.bot.submit("chat", "in French", mode="steer")
    first.answer(consult={"input": "well?"})
    inner = await model.next()
    assert (inner.last, inner.tools) == ("well?", set())
    inner.answer("yes")
    assert (await model.next()).last == "in French"


async def test_a_models_name_alone_keeps_the_providers_prefix(host, model):
    class Provider(sdk.ModelProvider):
        def get_model(self, name):
            return sdk.OpenAIChatCompletionsModel(name, AsyncOpenAI())

    config = sdk.RunConfig(model_provider=Provider(), tracing_disabled=True)
    await host.open(openai_agents.adapt(sdk.Agent("bot", model="litellm/local/big"), run_config=config))
    assert (await host.spawn(model, model="small")).body["model"] == "litellm/local/small"


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
async def test_an_answer_that_was_cut_off_is_no_success(host, model, finish_reason):
    framework = PydanticAi()  # the other SDK keeps a chat completion's finish reason to itself
    await host.open(framework.adapt(framework.agent()))
    child = await host.spawn(model)
    child.stream("half of")
    child.cut_off(finish_reason)
    event = json.loads((await model.next()).last)
    assert (event["status"], event.get("partial"), event["text"]) == ("failed", True, "half of")
