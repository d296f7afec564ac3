"""A model server on loopback that is a puppet: the test takes each request and answers it."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic_core import to_json


class ModelRequest:
    call_ids = itertools.count()

    def __init__(self, body):
        self.body = body
        self.messages = body["messages"]
        self.tools = {tool["function"]["name"] for tool in body.get("tools", ())}
        self.system = "\n".join(m["content"] for m in self.messages if m["role"] == "system")
        self.roles = [m["role"] for m in self.messages if m["role"] != "system"]
        self.last = self.messages[-1]["content"]
        self.chunks = asyncio.Queue()
        self.dropped = asyncio.Event()

    def stream(self, text):
        self._send({"role": "assistant", "content": text})

    def answer(self, text="", /, **calls):
        """Each keyword calls that tool, with an object or with raw text."""
        self.stream(text)
        for index, (name, arguments) in enumerate(calls.items()):
            function = {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else to_json(arguments).decode(),
            }
            call = {"index": index, "id": f"call_{next(self.call_ids)}", "type": "function", "function": function}
            self._send({"tool_calls": [call]})
        self._send({}, "tool_calls" if calls else "stop")
        if self.body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
            self.chunks.put_nowait({"choices": [], "usage": usage})
        self.chunks.put_nowait(None)

    def cut_off(self, finish_reason):
        self._send({}, finish_reason)
        self.chunks.put_nowait(None)

    def refuse(self, status, message):
        self.chunks.put_nowait(web.json_response({"error": {"message": message}}, status=status))

    def _send(self, delta, finish_reason=None):
        self.chunks.put_nowait({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


class ModelServer:
    def __init__(self):
        self.url = None
        self.waiting = []
        self._changed = asyncio.Condition()

    async def next(self, child=False):
        """The next request of a sub-agent's, or of any other run's."""
        async with asyncio.timeout(30), self._changed:
            request = await self._changed.wait_for(
                lambda: next((r for r in self.waiting if ("You are a sub-agent" in r.system) == child), None)
            )
        self.waiting.remove(request)
        return request

    async def complete(self, http):
        request = ModelRequest(await http.json())
        async with self._changed:
            self.waiting.append(request)
            self._changed.notify_all()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            while (chunk := await request.chunks.get()) is not None:
                if isinstance(chunk, web.Response):
                    return chunk
                chunk |= {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": request.body["model"]}
                await response.prepare(http)
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        except asyncio.CancelledError:
            request.dropped.set()
            raise
        await response.write(b"data: [DONE]\n\n")
        return response


@pytest.fixture
async def model(monkeypatch):
    puppet, app = ModelServer(), web.Application(client_max_size=2**25)
    app.router.add_post("/v1/chat/completions", puppet.complete)
    async with TestServer(app) as server:
        puppet.url = str(server.make_url("/v1"))
        monkeypatch.setenv("OPENAI_BASE_URL", puppet.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
        yield puppet
