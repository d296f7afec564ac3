"""Every other interface, on a usual input and on a far larger one. Each function returns milliseconds."""

import io
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from workload import UNLIMITED, agent, round_trips

from errandry import Config, Orchestrator, RunContext, Tool, cli
from errandry.tools import redaction
from errandry_statemachines.trace import check_trace

Timings = dict[str, float]
EVERYTHING = Config(
    **UNLIMITED,
    features={"fork", "foreground", "batch", "steering", "signals", "sleep"},
    max_wakes_per_origin=10**9,
    max_signals_per_minute=10**9,
)


async def _median_ms(action: Callable[[], Any], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = action()
        result = await result if isinstance(result, Awaitable) else result
        times.append(time.perf_counter() - began)
        assert not (isinstance(result, dict) and "error" in result), result
    return statistics.median(times) * 1000


def _calls(ctx: RunContext, calls: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Callable[[], Any]]:
    return {name: lambda call=call: ctx.call(*call) for name, call in calls.items()}


async def listings(folder: Path, scale: int) -> Timings:
    """One session has 200 ended tasks and 800 history rows, times `scale`."""
    path = folder / "bot.db"

    async def command(*words: str) -> None:
        arguments = cli.build_parser().parse_args([*words, "--db", str(path)])
        with redirect_stdout(io.StringIO()):
            await arguments.run(arguments)

    async with Orchestrator(path, agent, config=EVERYTHING) as bot:
        await round_trips(bot, 1, 200 * scale)
        async with bot.turn("0", "list") as ctx:
            actions = _calls(ctx, {name: (name, {}) for name in ("agent_list", "sessions_list", "sessions_history")})
            actions["ctx.history(20)"] = lambda: ctx.history(20)
            for name in ("tasks", "inbox", "journal"):
                actions[f"errandry {name}"] = lambda name=name: command(name)
            return {name: await _median_ms(action) for name, action in actions.items()}


async def tools(folder: Path, scale: int) -> Timings:
    """Each text has 300 characters, and each batch 5 tasks, times `scale`."""
    text, timings = "lorem ipsum dolor sit amet 汉字 " * 10 * scale, {}

    async def echo(ctx: RunContext, arguments: dict[str, Any]) -> Any:
        return arguments

    async def worker(ctx: RunContext) -> str | None:
        if ctx.task == "signal":
            timings["emit_signal"] = await _median_ms(lambda: ctx.call("emit_signal", {"message": text}))
        return await agent(ctx)

    host_tools = [Tool("echo", "Echo.", {"type": "object", "properties": {"text": {"type": "string"}}}, echo)]
    async with (
        Orchestrator(folder / "bot.db", worker, config=EVERYTHING, tools=host_tools) as bot,
        bot.turn("chat", text) as ctx,
    ):

        async def spawn_and_stop() -> Any:
            spawned = await ctx.call("agent_spawn", {"task": "park", "instructions": text})
            return await ctx.call("agent_stop", {"task_id": spawned["task_id"]})

        await ctx.call("agent_spawn", {"task": "signal", "mode": "foreground"})
        actions = _calls(
            ctx,
            {
                "agent_spawn": ("agent_spawn", {"task": text}),
                "agent_spawn, foreground": ("agent_spawn", {"task": text, "mode": "foreground"}),
                "agent_spawn, fork": ("agent_spawn", {"task": text, "context_mode": "fork"}),
                "agent_spawn_batch": (
                    "agent_spawn_batch",
                    {"tasks": [{"task": "x"}] * 5 * scale, "mode": "foreground"},
                ),
                "sessions_send": ("sessions_send", {"target_session_id": "chat", "message": text}),
                "session_status": ("session_status", {}),
                "sleep": ("sleep", {"seconds": 0}),
                "A host's tool": ("echo", {"text": text}),
            },
        )
        actions |= {
            "agent_spawn, then agent_stop": spawn_and_stop,
            "ctx.record": lambda: ctx.record("assistant_message", text),
            "ctx.say": lambda: ctx.say(text),
            "ctx.take_steering": ctx.take_steering,
        }
        for name, action in actions.items():
            timings[name] = await _median_ms(action)
        timings["agent_yield"] = await _median_ms(lambda: ctx.call("agent_yield"), repeats=1)
    return timings


async def readers(folder: Path, scale: int) -> Timings:
    """A tool result of 3 kB, and a trace of 320 round trips, times `scale`."""
    result = json.dumps([{"url": "https://example.com/a?sig=1", "text": "some words " * 10}] * 18 * scale)
    async with Orchestrator(folder / "bot.db", agent, config=EVERYTHING) as bot:
        await round_trips(bot, 64, 5 * scale)
        trace = [entry.model_dump_json() async for entry in bot.journal()]
    return {
        "Redaction": await _median_ms(lambda: redaction.clean(result)),
        "check-trace": await _median_ms(lambda: check_trace(trace), repeats=3),
    }


async def adapters(folder: Path, scale: int) -> Timings:
    """A turn on a model that answers at once, after 20 history rows, times `scale`."""
    import agents
    import openai
    import pydantic_ai
    from aiohttp import test_utils, web
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from errandry.integrations import openai_agents as sdk_adapter
    from errandry.integrations import pydantic_ai as pai_adapter

    async def complete(request: web.Request) -> web.Response:
        choice = {"index": 0, "delta": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    agents.set_tracing_disabled(True)
    app, timings = web.Application(), {}
    app.router.add_post("/chat/completions", complete)
    async with test_utils.TestServer(app) as server:
        client = openai.AsyncOpenAI(base_url=str(server.make_url("/")), api_key="unused")
        adapted = {
            "pydantic-ai": pai_adapter.adapt(
                pydantic_ai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)))
            ),
            "OpenAI Agents": sdk_adapter.adapt(
                agents.Agent("bot", model=agents.OpenAIChatCompletionsModel("m", client))
            ),
        }
        for name, loop in adapted.items():
            async with Orchestrator(folder / f"{name}.db", loop) as bot:
                for chat in range(7):
                    for _ in range(10 * scale):
                        async with bot.turn(str(chat), "a question") as ctx:
                            await ctx.record("assistant_message", "an answer")
                chats = iter(range(7))

                async def turn(bot: Orchestrator = bot, chats: Any = chats) -> None:
                    run = await bot.wait((await bot.submit(str(next(chats)), "hello")).run_id)
                    assert run.summary == "ok", run.error

                timings[f"A turn of the {name} adapter"] = await _median_ms(turn, repeats=7)
    return timings
