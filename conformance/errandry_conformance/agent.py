"""The kit's own agent loop, for executors that only carry runs. In another process it needs `OPENAI_BASE_URL`."""

import asyncio
import json
import os
from contextvars import ContextVar
from typing import Any

import aiohttp
from pydantic_core import to_json

from errandry import RunContext, RunEnded, RunResult, replay
from errandry_conformance.model import BACKOFF_SECONDS, Json, ScriptedModel

SIGNATURE = "errandry-conformance"
"""The `user` of its requests, by which the kit knows that the executor carries this loop."""
MAX_STEPS = 20
_left_by: ContextVar[str | None] = ContextVar("left_by", default=None)


async def agent(ctx: RunContext) -> RunResult | str | None:
    """It never drops a model call itself: that is left to the executor."""
    messages = replay.openai_chat(replay.messages(await ctx.history(), ctx.inputs))
    if ctx.spec and ctx.spec.instructions:
        messages.insert(0, {"role": "system", "content": ctx.spec.instructions})
    tools = [
        {"type": "function", "function": tool.model_dump(include={"name", "description", "parameters"})}
        for tool in ctx.tools
    ]
    request = {"model": (ctx.spec and ctx.spec.model) or "scripted", "tools": tools, "user": SIGNATURE}
    for _ in range(MAX_STEPS):
        message = await _think(ctx, request | {"messages": list(messages)})
        if "tool_calls" not in message:
            return message["content"] or None
        messages.append(message)
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == "kit_return":
                return RunResult(**arguments) if arguments else None
            result = await _perform(ctx, name, arguments, call["id"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": to_json(result).decode()})
        if ctx.yielded:
            return message["content"] or None
        messages += replay.openai_chat(replay.more_messages(await ctx.take_steering()))
    return RunResult(status="failed", reason="max_steps")


async def _perform(ctx: RunContext, name: str, arguments: Json, call_id: str) -> Any:
    """The `kit_` tools let a case see the run as the agent does."""
    match name:
        case "kit_brief":
            return ctx.brief.model_dump(mode="json")
        case "kit_request":
            return await getattr(ctx, arguments.pop("method"))(**arguments)
        case "kit_context":
            found = _left_by.get()
            _left_by.set(ctx.run_id)
            return found
    result = await ctx.call(name, arguments, call_id=call_id)
    if result.get("error", {}).get("code") in ("run_ended", "interrupted"):
        raise RunEnded(result["error"]["message"])
    return result


async def _think(ctx: RunContext, request: Json) -> Json:
    while True:
        ctx.cancellation.raise_if_cancelled()
        status, body = await _post(request)
        if status != 429:
            break
        await asyncio.sleep(BACKOFF_SECONDS)
    if status != 200:
        raise RuntimeError(f"the model answered with HTTP {status}: {body['error']['message']}")
    if body["usage"]["total_tokens"]:
        await ctx.report_usage(body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"])
    return dict(body["choices"][0]["message"])


async def _post(request: Json) -> tuple[int, Json]:
    url = os.environ.get("OPENAI_BASE_URL")
    if not url:
        raise RuntimeError("OPENAI_BASE_URL isn't set in the agent's process; it should name the kit's model")
    if model := ScriptedModel.at(url):
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(model.complete(request), model.loop))
    async with aiohttp.ClientSession() as http, http.post(f"{url}/chat/completions", json=request) as response:
        return response.status, await response.json()
