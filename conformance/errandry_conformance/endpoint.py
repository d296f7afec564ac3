"""The scripted model as an OpenAI-compatible chat completions endpoint."""

import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from aiohttp import web

from errandry_conformance.model import BACKOFF_SECONDS, Json, ScriptedModel

_MAX_REQUEST_BYTES = 64 * 2**20


@asynccontextmanager
async def serving(model: ScriptedModel, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve the model, and point this process and its children at it. Gives the base URL."""
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", partial(_complete, model))
    app.router.add_route("*", "/{path:.*}", partial(_not_served, model))
    # With `handler_cancellation`, a client that hangs up cancels its handler.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/v1"
        unproxied = ",".join(filter(None, [host, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
        ScriptedModel.in_process[os.getpid(), url] = model
        try:
            with _environment(OPENAI_BASE_URL=url, OPENAI_API_KEY="scripted", NO_PROXY=unproxied, no_proxy=unproxied):
                yield url
        finally:
            del ScriptedModel.in_process[os.getpid(), url]
    finally:
        await runner.cleanup()


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _refuse(model: ScriptedModel, status: int, why: str) -> web.Response:
    model.last_stray = why
    return web.json_response({"error": {"message": why, "type": "invalid_request_error"}}, status=status)


async def _not_served(model: ScriptedModel, request: web.Request) -> web.Response:
    return _refuse(model, 404, f"the kit serves POST /v1/chat/completions, not {request.method} {request.path}")


async def _complete(model: ScriptedModel, request: web.Request) -> web.StreamResponse:
    try:
        call = model.receive(await request.json())
    except (ValueError, KeyError, TypeError) as error:
        return _refuse(model, 400, f"the request is unusable: {type(error).__name__}: {error}")
    with call.served():
        reply = await call.reply()
        completion = call.completion(reply)
        if reply.status != 200:
            return web.json_response(completion, status=reply.status, headers={"Retry-After": str(BACKOFF_SECONDS)})
        if call.body.get("stream"):
            with_usage = bool((call.body.get("stream_options") or {}).get("include_usage"))
            events = [*map(json.dumps, _chunks(completion, with_usage)), "[DONE]"]
            content_type, pieces = "text/event-stream", [f"data: {event}\n\n" for event in events]
        else:
            body = json.dumps(completion)
            content_type, pieces = "application/json", [body[:10], body[10:20], body[20:]]
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        await response.write("".join(pieces[:2]).encode())
        if reply.stalls:
            await call.stall()
        await response.write_eof("".join(pieces[2:]).encode())
        return response


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _chunks(completion: Json, with_usage: bool) -> Iterator[Json]:
    """Text and each call's arguments come in two pieces, so that a client has to join them."""
    [choice] = completion["choices"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": half} for half in _halves(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        function = call["function"]
        deltas.append({"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
            for half in _halves(function["arguments"])
        ]
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield chunk | {"choices": [], "usage": completion["usage"]}
