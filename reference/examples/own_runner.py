"""A bot that keeps its own runner, history and tool registry, and adopts the engine in three steps."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from errandry import Item, Orchestrator, Outbound, RunContext, Tool, replay

# What the bot had already. None of it knows of the engine.

Message = dict[str, Any]  # in the form of Chat Completions
Model = Callable[[list[Message], list[Message]], Awaitable[Message]]


async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}."


async def sound_siren(city: str) -> str:
    """Sound a city's storm siren."""
    return f"The siren of {city} is sounding."


REGISTRY = {"weather": weather, "sound_siren": sound_siren}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


async def run_loop(
    model: Model, history: list[Message], tools: list[Message], call: Callable[[str, str], Awaitable[Any]]
) -> str | None:
    while (reply := await model(history, tools)).get("tool_calls"):
        step = [reply]  # stored whole, so that a cancellation leaves no call without its result
        for each in reply["tool_calls"]:
            result = await call(each["function"]["name"], each["function"]["arguments"])
            step.append({"role": "tool", "tool_call_id": each["id"], "content": json.dumps(result)})
        history += step
    history.append(reply)
    return reply["content"] or None


# What the engine adds.


class Host:
    def __init__(self, db: str, model: Model, send: Callable[[Outbound], Awaitable[None]]) -> None:
        self.model = model
        self.histories: dict[str, list[Message]] = defaultdict(list)  # a real bot has these two in its database
        self.stored_ids: set[str] = set()
        # With no handler, a tool stays the host's to run. The engine only decides who may use it.
        tools = [Tool(name, f.__doc__ or "", CITY, risky=f is sound_siren) for name, f in REGISTRY.items()]
        self.bot = Orchestrator(db, self.run, deliver=send, tools=tools, history_reader=self.read_history)

    async def on_message(self, chat: str, text: str) -> None:
        """Step 1: the handler passes the message on, and the engine calls `run` when its turn comes."""
        if text == "/stop":
            await self.bot.stop(chat)
        else:
            await self.bot.submit(chat, text, route={"chat": chat})

    async def run(self, ctx: RunContext) -> str | None:
        """Step 2: the same loop serves users' turns, sub-agents, and the turns that bring their results."""
        history = self.histories[ctx.session_id]
        if ctx.kind == "subagent" and not history:
            history.append({"role": "system", "content": (ctx.spec and ctx.spec.instructions) or "Do the task."})
            history += replay.openai_chat(replay.messages(await ctx.history()))  # a handoff, a fork or a retry's past
        fresh = [item for item in ctx.inputs if item.id not in self.stored_ids]  # a failed turn's events come again
        self.stored_ids.update(item.id for item in fresh)
        history += replay.openai_chat(replay.more_messages(fresh))

        async def call(name: str, arguments: str) -> Any:
            if name in REGISTRY and ctx.allows(name):
                return await REGISTRY[name](**json.loads(arguments))
            return await ctx.call(name, arguments)  # the engine's tools, and its refusal of any other

        async def model(messages: list[Message], tools: list[Message]) -> Message:
            return {"role": "assistant", "content": ""} if ctx.yielded else await self.model(messages, tools)

        tools = [tool.model_dump(include={"name", "description", "parameters"}) for tool in ctx.tools]
        return await run_loop(model, history, tools, call)

    async def read_history(self, session_id: str, limit: int) -> list[Item]:
        """Step 3: `sessions_history` and forks read the host's history."""
        now = datetime.now(UTC)
        return [
            Item(id=f"m{number}", type="user_message", text=message["content"], source="user", created_at=now)
            if message["role"] == "user"
            else Item(id=f"m{number}", type="assistant_message", text=message["content"], source="host", created_at=now)
            for number, message in enumerate(self.histories.get(session_id, []))
            if message["role"] in ("user", "assistant") and message["content"]
        ][-limit:]


# A stand-in for a model, so that this runs offline.


def calling(name: str, **arguments: Any) -> Message:
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


async def toy_model(messages: list[Message], tools: list[Message]) -> Message:
    last = messages[-1]
    if last["role"] == "user":
        if any(tool["name"] == "agent_spawn" for tool in tools):
            return calling("agent_spawn", task=last["content"])
        return calling("weather", city=last["content"].split()[-1].rstrip("?"))
    result = json.loads(last["content"])
    return {"role": "assistant", "content": result if isinstance(result, str) else result.get("text", "I'll find out.")}


async def main() -> None:
    async def send(message: Outbound) -> None:
        print(message.route, message.text)

    host = Host("own_runner.db", toy_model, send)
    async with host.bot:
        await host.on_message("chat:1", "What is the weather in Oslo?")
        await host.bot.idle()


if __name__ == "__main__":
    asyncio.run(main())
