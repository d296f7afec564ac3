"""The scripted model. Each call is held until the case says what to answer."""

import asyncio
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from errandry_conformance.expectations import shown
from errandry_conformance.timeline import Timeline

Json = dict[str, Any]
BACKOFF_SECONDS = 30


@dataclass(frozen=True)
class Reply:
    """What the model does at one step."""

    text: str | None = None
    calls: list[tuple[str, Json]] = field(default_factory=list)
    status: Literal[200, 400, 429] = 200
    tokens: tuple[int, int] = (0, 0)
    stalls: bool = False
    """The response begins, and never ends."""

    def __str__(self) -> str:
        calls = ", ".join(f"{name} {shown(arguments)}" for name, arguments in self.calls)
        if self.status != 200:
            return f"fails with HTTP {self.status}"
        return f"calls {calls}" if calls else f"{'stalls in' if self.stalls else 'answers'} {shown(self.text)}"


REFUSAL = Reply(status=400)


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


@dataclass(eq=False)
class ModelCall:
    """One chat completions request."""

    script: "Script"
    body: Json
    step: int
    state: Literal["held", "stalled", "answered", "dropped"] = "held"

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def text(self) -> str:
        return "\n".join(map(text_of, self.messages))

    @property
    def tools(self) -> dict[str, Json]:
        return {tool["function"]["name"]: tool["function"] for tool in self.body.get("tools") or ()}

    @property
    def in_flight(self) -> bool:
        return self.state in ("held", "stalled")

    @contextmanager
    def served(self) -> Iterator[None]:
        """Leaving the block by an exception means that the caller hung up."""
        try:
            yield
            self.state = "answered"
            self.script.note("is done with the call")
        except BaseException:
            self.state = "dropped"
            self.script.note("sees the call dropped")
            raise

    async def reply(self) -> Reply:
        while (reply := self.script.reply_at(self.step)) is None:
            await self.script.changed()
        return reply

    async def stall(self) -> None:
        self.state = "stalled"
        self.script.note("has sent part of its response")
        while not self.script.closed:
            await self.script.changed()

    def completion(self, reply: Reply) -> Json:
        """The body of the response."""
        if reply.status != 200:
            return {"error": {"message": "The scripted model refuses.", "type": "scripted", "code": None}}
        id = f"{self.script.serial}x{self.step}"
        calls = [
            {"id": f"call_{id}x{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(reply.calls)
        ]
        message = {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})}
        read, written = reply.tokens
        return {
            "id": f"chatcmpl-{id}",
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": self.body.get("model", ""),
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }


class Script:
    """The model's side of one run. A conversation that it has seen before is a retry, and repeats its step."""

    def __init__(self, serial: int, marker: str, name: str, timeline: Timeline) -> None:
        self.serial, self.marker, self._name, self._timeline = serial, marker, name, timeline
        self.calls: list[ModelCall] = []
        self.steps: dict[str, int] = {}
        self.replies: list[Reply] = []
        self.closed = False
        self._thereafter: Reply | None = None
        self._changed = asyncio.Event()

    def note(self, text: str) -> None:
        self._timeline.note("model", f"{self._name}: {text}")

    def receive(self, body: Json, conversation: str) -> ModelCall:
        call = ModelCall(self, body, self.steps.setdefault(conversation, len(self.steps)))
        self.calls.append(call)
        self.note(f"is called for step {call.step + 1}")
        return call

    def reply_at(self, step: int) -> Reply | None:
        if self.closed:
            return REFUSAL
        return self.replies[step] if step < len(self.replies) else self._thereafter

    def add(self, reply: Reply, *, thereafter: Reply | None = None) -> None:
        """Script the next step, and optionally every step after it."""
        self.replies.append(reply)
        self._thereafter = thereafter
        self.note(str(reply))
        self._wake()

    def close(self) -> None:
        """Refuse every call, so that a run which can't be cancelled still ends."""
        self.closed = True
        self._wake()

    async def changed(self) -> None:
        await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class ScriptedModel:
    """Finds a call's script by the marker that the kit puts in each input of a run."""

    in_process: ClassVar[dict[tuple[int, str], "ScriptedModel"]] = {}
    """By process id, which a fork changes, and by the URL of the endpoint."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.last_stray = ""
        self._nonce = f"kit-{secrets.token_hex(3)}"
        self._scripts: list[Script] = []

    @classmethod
    def at(cls, url: str) -> "ScriptedModel | None":
        return cls.in_process.get((os.getpid(), url))

    def new_script(self, name: str, timeline: Timeline) -> Script:
        serial = len(self._scripts)
        self._scripts.append(Script(serial, f"{self._nonce}-{serial}", name, timeline))
        return self._scripts[serial]

    def receive(self, body: Json) -> ModelCall:
        """A loop may replay earlier runs' inputs, so the newest marker counts."""
        conversation = json.dumps(body["messages"])
        serial = max(map(int, re.findall(rf"{self._nonce}-(\d{{1,9}})\.", conversation)), default=-1)
        if not 0 <= serial < len(self._scripts):
            raise ValueError("the conversation holds the text of no run's input")
        return self._scripts[serial].receive(body, conversation)

    async def complete(self, body: Json) -> tuple[int, Json]:
        """A call from this process, without HTTP."""
        call = self.receive(body)
        with call.served():
            reply = await call.reply()
            if reply.stalls:
                await call.stall()
        return reply.status, call.completion(reply)
