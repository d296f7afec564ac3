import asyncio
import json
import runpy
from pathlib import Path

from errandry import Config, Orchestrator

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_runner.py"))
Host, calling, toy_model = example["Host"], example["calling"], example["toy_model"]


def host_on(tmp_path, model):
    async def send(message):
        host.sent.append(message.text)

    host = Host(tmp_path / "bot.db", model, send)
    host.sent = []
    return host


async def test_the_program(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    await example["main"]()
    assert capsys.readouterr().out == "{'chat': 'chat:1'} I'll find out.\n{'chat': 'chat:1'} Sunny in Oslo.\n"


async def test_an_event_that_comes_twice_is_stored_once_and_not_as_the_users(tmp_path, monkeypatch):
    failures = [RuntimeError("the provider is down")]

    async def model(messages, tools):
        if "subagent_completed" in messages[-1]["content"] and failures:
            raise failures.pop()
        return await toy_model(messages, tools)

    def without_backoff(*arguments, **options):
        return Orchestrator(*arguments, **options, config=Config(retry_backoff_seconds=0))

    monkeypatch.setitem(Host.__init__.__globals__, "Orchestrator", without_backoff)
    host = host_on(tmp_path, model)
    async with host.bot:
        await host.on_message("chat", "Oslo")
        await host.bot.idle()
    assert (failures, host.sent) == ([], ["I'll find out.", "Sunny in Oslo."])
    assert [m["role"] for m in host.histories["chat"] if "subagent_completed" in str(m["content"])] == ["tool"]


async def test_stop_cancels_the_hosts_own_loop(tmp_path):
    thinking = asyncio.Event()

    async def model(messages, tools):
        thinking.set()
        await asyncio.Event().wait()

    host = host_on(tmp_path, model)
    async with host.bot:
        await host.on_message("chat", "Oslo")
        await thinking.wait()
        await host.on_message("chat", "/stop")
        await host.bot.idle()
    assert host.sent == []


async def test_a_message_that_waits_at_a_shutdown_is_answered_afterwards(tmp_path):
    async def model(messages, tools):
        if messages[-1]["content"] == "slow":
            await asyncio.Event().wait()
        return {"role": "assistant", "content": "answered"}

    host = host_on(tmp_path, model)
    await host.bot.open()
    await host.on_message("chat", "slow")
    await host.on_message("chat", "waiting")
    await host.bot.close(0)
    async with host.bot:
        await host.bot.idle()
    assert [text[:8] for text in host.sent] == ["Sorry, t", "answered"]


async def test_a_child_is_refused_a_risky_tool_of_the_hosts(tmp_path):
    async def model(messages, tools):
        if messages[0]["role"] == "system" and messages[-1]["role"] == "user":
            return calling("sound_siren", city="Oslo")
        return await toy_model(messages, tools)

    host = host_on(tmp_path, model)
    async with host.bot:
        await host.on_message("chat", "Oslo")
        await host.bot.idle()
        [task] = await host.bot.tasks("chat")
    assert json.loads(host.histories[task.child_session_id][-2]["content"])["error"]["code"] == "tool_not_allowed"


async def test_sessions_history_reads_the_hosts_history(tmp_path):
    host = host_on(tmp_path, toy_model)
    host.histories["chat"].append({"role": "user", "content": "from before the engine"})
    async with host.bot, host.bot.turn("chat", "hello") as ctx:
        assert "from before the engine" in json.dumps(await ctx.call("sessions_history"))
