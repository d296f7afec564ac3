"""What the adapters share: all of a turn but the framework's own loop."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypedDict

from pydantic import Field

from errandry import replay
from errandry.errors import InvalidArgument, TooLarge
from errandry.executors.context import RunContext, as_text, checked, tool_error
from errandry.tools.tool import Tool
from errandry_spec.models import AgentRunKind, RunResult, ToolDefinition
from errandry_spec.values import Model

YIELD = "agent_yield"
ABOUT_CHILDREN = "You are a sub-agent with one task. Your final answer goes to the agent that asked, not to a person."
DENIED = json.dumps(tool_error("denied", "The user didn't approve this call."))
TURN_OVER = json.dumps(tool_error("turn_ended", "Your turn is over. Call no more tools."))
BLOCKED = "A guardrail refused some input, which is left out."
NOT_KEPT = "(too large to keep)"


class Options(TypedDict, total=False):
    """The options that both adapters take."""

    risky: Iterable[str]
    """The agent's own tools that sub-agents don't get by default. One that needs approval is risky already."""
    max_steps: int
    """Model calls in one run; 50 by default."""
    history_rows: int | None
    """How many of a chat's newest rows the model is shown; 200 by default, and None for all."""
    events: replay.EventForm
    """`envelope` is for a provider that refuses a call which its model didn't make."""


class _Settings(Model):
    risky: frozenset[str] = frozenset()
    max_steps: int = Field(default=50, ge=1)
    history_rows: int | None = Field(default=200, ge=0)
    events: replay.EventForm = "tool"


class CutShort(Exception):
    """Ends the framework's loop as a failure. The text, or else the last that was recorded, is partial work."""

    def __init__(self, reason: str, error: str, text: str | None = None) -> None:
        super().__init__(error)
        self.result = RunResult(status="failed", reason=reason, error=error, text=text)


class Turn:
    """One run, as a framework's hooks report it and ask about it."""

    def __init__(self, ctx: RunContext, settings: _Settings) -> None:
        self.ctx = ctx
        self.max_steps = settings.max_steps
        self.engine_tools = [tool for tool in ctx.tools if tool.callable]
        if settings.events == "tool":
            self.engine_tools.append(replay.EVENT_DEFINITION)
        self.said = ""  # the latest text that came with tool calls
        self.streamed: list[str] = []  # the text of the response in flight
        self._settings = settings
        self._steps = 0
        self._newest_input = ctx.inputs
        self._unrecorded: dict[str, tuple[str, str]] = {}  # the name and the arguments, by call id
        self._open: set[str] = set()

    @property
    def instructions(self) -> str:
        """What follows the agent's own instructions."""
        is_child = self.ctx.kind == AgentRunKind.SUBAGENT
        spawn = self.ctx.spec and self.ctx.spec.instructions
        return "\n\n".join(part for part in (is_child and ABOUT_CHILDREN, spawn) if part)

    def has(self, name: str) -> bool:
        """The engine can't judge a tool that it wasn't told of, so no sub-agent has one."""
        given = (tool.name for tool in (*self.ctx.tools, *self.engine_tools))
        return self.ctx.kind != AgentRunKind.SUBAGENT or name in given

    @property
    def over(self) -> bool:
        return self.ctx.yielded or self.ctx.cancellation.cancelled

    async def conversation(self) -> list[replay.Message]:
        # A task's history isn't cut, since its first row is the task.
        history = await self.ctx.history(None if self.ctx.task_id else self._settings.history_rows)
        blocked = {id for row in history if (row.type, row.text) == ("system_event", BLOCKED) for id in row.data or ()}
        history = [row for row in history if row.id not in blocked]
        return replay.messages(history, self.ctx.inputs, events=self._settings.events)

    async def block_newest_input(self) -> None:
        """Keep it out of later turns, where it would reach the model after all, or be refused again."""
        await self.ctx.record("system_event", BLOCKED, data=[row.id for row in self._newest_input])

    async def next_step(self) -> list[replay.Message]:
        """Call it before each model call. It returns the steering, which is taken only if a model will see it."""
        self.ctx.cancellation.raise_if_cancelled()
        if self._steps == self.max_steps:
            raise CutShort("max_steps", f"no answer in {self.max_steps} model calls")
        self._steps += 1
        self.streamed.clear()
        steering = await self.ctx.take_steering() if self._steps > 1 else []
        self._newest_input = steering or self._newest_input
        await self.ctx.progress({"type": "step"})
        return replay.more_messages(steering, events=self._settings.events)

    async def stream(self, text: str) -> None:
        if text:
            self.streamed.append(text)
            await self.ctx.progress({"type": "text", "text": text})

    async def responded(self, text: str, calls: dict[str, tuple[str, str]]) -> None:
        """A final answer isn't recorded here: the framework may yet reject it, and the engine records it."""
        self._unrecorded = dict(calls)
        if calls and text.strip():
            self.said = text
            self.streamed.clear()
            if all(name != YIELD for name, _ in calls.values()):  # or else it is the answer
                await self.ctx.record("assistant_message", text)

    async def call(self, name: str, arguments: Any, call_id: str | None) -> str:
        """Run one of the engine's tools. The engine checks the arguments and records the call."""
        self._unrecorded.pop(call_id or "", None)
        await self.ctx.progress({"type": "tool", "name": name})
        return as_text(await self.ctx.call(name, arguments, call_id=call_id or None))

    async def tool_started(self, call_id: str) -> None:
        """Record a call of the framework's own, before it can take effect."""
        if call_id and call_id in self._unrecorded:
            name, arguments = self._unrecorded.pop(call_id)
            self._open.add(call_id)
            await self.ctx.record("tool_call", arguments, call_id=call_id, name=name[:200] or "_")
            await self.ctx.progress({"type": "tool", "name": name})

    async def tool_ended(self, call_id: str, result: object) -> None:
        """Record a result, and also its call if the framework refused to start that."""
        await self.tool_started(call_id)
        if call_id in self._open:
            self._open.remove(call_id)
            try:
                await self.ctx.record("tool_result", as_text(result), call_id=call_id)
            except TooLarge:
                await self.ctx.record("tool_result", NOT_KEPT, call_id=call_id)

    async def approved(self, name: str, arguments: str) -> bool:
        """Ask the user. Only `True` approves."""
        question = f"Allow {name} with {arguments}?"
        return not self.over and await self.ctx.ask(question, data={"tool": name, "arguments": arguments}) is True


class Adapter:
    """A framework's agent as the engine's `agent`. `tools` tells the engine of the tools that it has already."""

    def __init__(self, loop: Callable[[Turn], Awaitable[object]], own: Iterable[ToolDefinition], options: Options):
        self._loop = loop
        self._settings = settings = checked(_Settings, **options)
        named = {tool.name: tool for tool in own}
        if unknown := settings.risky - named.keys():
            raise InvalidArgument(f"risky: the agent has no tool {', '.join(sorted(unknown))}; it has {list(named)}")
        self.tools = [
            Tool(name, tool.description, tool.parameters, risky=tool.risky or name in settings.risky)
            for name, tool in named.items()
        ]

    async def __call__(self, ctx: RunContext) -> RunResult:
        turn = Turn(ctx, self._settings)
        try:
            output = await self._loop(turn)
        except CutShort as cut:
            return cut.result
        except asyncio.CancelledError:
            if not (ctx.cancellation.cancelled and turn.streamed):
                raise
            return RunResult(status="cancelled", text="".join(turn.streamed))
        if output is None or isinstance(output, str):
            # "I'll look into it" often comes with the spawn, and nothing after it.
            return RunResult(text=output or (turn.said if ctx.task_id is None else None))
        text = as_text(output)
        return RunResult(text=text, data=json.loads(text))
