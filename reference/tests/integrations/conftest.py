"""A model server on loopback that is a puppet: the test takes each request and answers it."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic_core import to_json


def as_text(arguments):
    return arguments if isinstance(arguments, str) else to_json(arguments).decode()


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
                "arguments": as_text(arguments),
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


class ResponsesRequest(ModelRequest):
    """The same through the Responses API, whose items are read as chat messages."""

    def __init__(self, body):
        messages = [{"role": "system", "content": body.get("instructions") or ""}]
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "content": item["output"]})
            elif item.get("type") != "function_call":
                messages.append(item | {"role": item["role"].replace("developer", "system")})
            elif messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
        tools = [{"function": tool} for tool in body.get("tools", ())]
        effort = (body.get("reasoning") or {}).get("effort")
        super().__init__(body | {"messages": messages, "tools": tools, "reasoning_effort": effort})
        self.id = f"msg_{next(self.call_ids)}"

    def stream(self, text):
        self._status("created", status="in_progress", output=[])
        self._event("output_text.delta", item_id=self.id, output_index=0, content_index=0, delta=text, logprobs=[])

    def answer(self, text="", /, **calls):
        self.stream(text)
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [{"type": "message", "id": self.id, "role": "assistant", "status": "completed", "content": content}]
        for name, arguments in calls.items():
            ids = {"id": f"fc_{next(self.call_ids)}", "call_id": f"call_{next(self.call_ids)}"}
            output.append({"type": "function_call", "name": name, "arguments": as_text(arguments), **ids})
            for stage in ("added", "done"):
                self._event(f"output_item.{stage}", output_index=len(output) - 1, item=output[-1])
        self._status(
            "completed",
            status="completed",
            output=output,
            usage={"input_tokens": 10, "output_tokens": 3, "total_tokens": 13},
        )
        self.chunks.put_nowait(None)

    def _status(self, type, **fields):
        self._event(type, response={"id": f"resp_{self.id}", "created_at": 1, "model": self.body["model"], **fields})

    def _event(self, type, **fields):
        self.chunks.put_nowait({"type": f"response.{type}", "sequence_number": next(self.call_ids), **fields})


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
        request = (ResponsesRequest if http.path == "/v1/responses" else ModelRequest)(await http.json())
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
    app.router.add_post("/v1/responses", puppet.complete)
    async with TestServer(app) as server:
        puppet.url = str(server.make_url("/v1"))
        monkeypatch.setenv("OPENAI_BASE_URL", puppet.url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
        yield puppet
