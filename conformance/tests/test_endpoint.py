"""The scripted model, as the real `openai` SDK sees it."""

import asyncio
import json
import os

import pytest

from errandry_conformance import endpoint
from errandry_conformance.model import REFUSAL, Reply, ScriptedModel
from errandry_conformance.timeline import Timeline

openai = pytest.importorskip("openai", reason="the openai SDK isn't installed")
TOOL = {"type": "function", "function": {"name": "echo", "parameters": {"type": "object"}}}


@pytest.fixture
async def scripted():
    model, timeline = ScriptedModel(), Timeline()
    script = model.new_script("run", timeline)
    async with endpoint.serving(model) as url, openai.AsyncOpenAI() as client:
        assert str(client.base_url).rstrip("/") == url
        request = {"model": "m", "messages": [{"role": "user", "content": f"hi ({script.marker}.0)"}]}
        yield client.chat.completions, script, request, lambda holds: timeline.wait(holds, lambda: 10)


@pytest.mark.parametrize("streaming", [False, True])
async def test_text_calls_and_usage_arrive_whole(scripted, streaming):
    completions, script, request, _ = scripted
    script.add(Reply("羊 and 🐑", calls=[("echo", {"text": "one"}), ("echo", {})], tokens=(7, 3)))
    if streaming:
        async with completions.stream(**request, tools=[TOOL], stream_options={"include_usage": True}) as stream:
            completion = await stream.get_final_completion()
    else:
        completion = await completions.create(**request, tools=[TOOL])
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("羊 and 🐑", "tool_calls")
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == [{"text": "one"}, {}]
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (7, 3)


async def test_a_retry_repeats_its_step_and_a_longer_conversation_takes_the_next(scripted):
    completions, script, request, _ = scripted
    script.add(Reply("first"))
    script.add(REFUSAL)
    assert [(await completions.create(**request)).choices[0].message.content for _ in range(2)] == ["first"] * 2
    with pytest.raises(openai.BadRequestError):
        await completions.create(model="m", messages=[*request["messages"], {"role": "user", "content": "more"}])


async def test_hanging_up_before_the_headers_is_seen(scripted):
    completions, script, request, until = scripted
    call = asyncio.create_task(completions.create(**request))
    assert await until(lambda: script.calls)
    call.cancel()
    assert await until(lambda: script.calls[0].state == "dropped")


async def test_hanging_up_in_mid_stream_is_seen(scripted):
    completions, script, request, until = scripted
    script.add(Reply("halfhalf", stalls=True))
    async with await completions.create(**request, stream=True) as stream:
        assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "half"]
        assert script.calls[0].in_flight
    assert await until(lambda: script.calls[0].state == "dropped")


async def test_a_conversation_of_no_run_is_refused(scripted):
    with pytest.raises(openai.BadRequestError, match="no run's input"):
        await scripted[0].create(model="m", messages=[{"role": "user", "content": "hi"}])


async def test_the_users_key_is_kept_from_the_executor_and_put_back(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    async with endpoint.serving(ScriptedModel()):
        assert os.environ["OPENAI_API_KEY"] == "scripted"
    assert (os.environ["OPENAI_API_KEY"], os.environ.get("OPENAI_BASE_URL")) == ("real", None)
