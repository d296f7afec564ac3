"""Mixed load on a real engine, which tells a witness of every acknowledgement, start and delivery."""

import asyncio
import random
from contextlib import suppress
from itertools import count

from support import ALL_FEATURES

from errandry import (
    Config,
    InvalidState,
    NotFound,
    Orchestrator,
    QueueFull,
    RetryAfter,
    RunEnded,
    StorageError,
    Tool,
    Undeliverable,
)

CHATS = [f"chat{number}" for number in range(6)]
CONFIG = Config(
    features=ALL_FEATURES,
    lanes={"main": 3, "subagent": 4, "cron": 1},
    max_depth=2,
    max_attempts=3,
    max_queued_messages=4,
    max_tasks_per_origin=6,
    max_wakes_per_origin=4,
    retry_backoff_seconds=0.005,
    cancel_grace_seconds=0.02,
)


class ProviderDown(Exception):
    pass


class Load:
    """One life of a bot. Every text is unique, so the witness can tell a repeat from a look-alike."""

    def __init__(self, path, seed, witness, config=CONFIG, **options):
        self.random = random.Random(seed)
        self.witness = witness
        self.texts = (f"{seed}/{number}" for number in count())
        self.turns = {}
        self.tasks = []
        tools = [
            Tool(name, "A tool of the host's.", {"type": "object"}, self.tool, risky=name == "shell")
            for name in ("search", "shell")
        ]
        self.bot = Orchestrator(path, self.agent, deliver=self.deliver, config=config, tools=tools, **options)

    def tell(self, what, **facts):
        self.witness({"what": what, **facts})

    def pick(self, **weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    async def pause(self):
        await asyncio.sleep(self.random.choice([0, 0, 0.001, 0.005]))

    async def user(self, commands=None):
        """Give that many commands, or go on for ever."""
        for _ in count() if commands is None else range(commands):
            with suppress(QueueFull, InvalidState, NotFound, StorageError):
                await self.command(self.random.choice(CHATS))
            await asyncio.sleep(self.random.uniform(0, 0.02))

    async def users(self, commands=None):
        await asyncio.gather(*(self.user(commands) for _ in range(4)))

    async def rest(self):
        """Return once the engine is up, and has nothing left to do."""
        async with asyncio.timeout(30):
            while True:
                with suppress(StorageError):
                    return await self.bot.idle()
                await asyncio.sleep(0.005)

    async def command(self, chat):
        bot = self.bot
        match self.pick(submit=24, stop=2, reset=0.5, stop_turn=1, cancel=2, retry=1, replay=2):
            case "submit":
                await self.submit(chat)
            case "stop" | "reset" as how:
                stop = next(self.texts)
                self.tell("stopping", stop=stop, chat=chat)
                await getattr(bot, how)(chat)
                self.tell("stopped", stop=stop)
            case "stop_turn":
                await bot.stop(chat, "turn")
            case "cancel" if self.tasks:
                task = await bot.cancel(self.random.choice(self.tasks[-8:]))
                self.tell("ended", id=task.task_id, status=task.status)
            case "retry" if self.tasks:
                task = await bot.retry(self.random.choice(self.tasks))
                self.tell("accepted", id=task.task_id)
            case "replay":
                dead = [it for it in [*await bot.inbox(chat), *await bot.outbox(chat)] if it.state == "dead_letter"]
                for letter in [letter for letter in dead if letter.kind != "question"][:1]:
                    self.tell("replaying", id=letter.id)
                    await bot.replay(letter.id)

    async def submit(self, chat):
        text, how = next(self.texts), self.pick(queue=6, steer=2, record=1, cron=1)
        arguments = {"kind": how} if how == "cron" else {"mode": how}
        arguments |= {"route": {"thread": self.random.randrange(2)}, "principal": self.pick(ann=3, bob=1)}
        self.tell("submitting", text=text, job=how == "cron")
        for _ in range(self.random.choice([1, 1, 2])):
            run = await self.bot.submit(chat, text, idempotency_key=text, **arguments)
            self.tell("accepted", id=run.run_id, key=text)

    async def agent(self, ctx):
        before = self.turns.get(ctx.session_id)
        self.turns[ctx.session_id] = ctx
        self.tell(
            "started",
            id=ctx.run_id,
            task=ctx.task_id,
            parent=ctx.brief.parent_run_id,
            depth=ctx.depth,
            principal=ctx.principal,
            tools=[tool.name for tool in ctx.tools],
            overlaps=bool(before and not before.cancellation.cancelled),
        )
        self.show(ctx, ctx.inputs)
        try:
            for _ in range(self.random.randrange(4)):
                if not ctx.yielded:
                    await self.act(ctx)
            return await self.end(ctx)
        finally:
            if self.turns.get(ctx.session_id) is ctx:
                del self.turns[ctx.session_id]

    def show(self, ctx, items):
        for item in items:
            self.tell("shown", run=ctx.run_id, id=item.id, type=item.type)

    async def act(self, ctx):
        match self.pick(spawn=5, batch=1, tool=2, say=2, steering=2, signal=1, send=1, ask=0.5, sleep=1):
            case "spawn":
                errand = {"task": next(self.texts), "mode": self.pick(background=3, foreground=1)}
                errand |= {"delivery": self.pick(queue=3, steer=1), "context_mode": self.pick(isolated=5, fork=1)}
                errand |= {"timeout_seconds": self.random.choice([0.02, 60, 60, 60])}
                if task_id := self.note(ctx, await ctx.call("agent_spawn", errand)):
                    tool = self.pick(none=5, agent_wait=2, agent_yield=2, agent_stop=1)
                    if tool != "none":
                        self.note(ctx, await ctx.call(tool, {"task_id": task_id}))
            case "batch":
                batch = {"tasks": [{"task": next(self.texts)} for _ in range(2)], "completion_policy": "all"}
                for result in (await ctx.call("agent_spawn_batch", batch)).get("tasks", ()):
                    self.note(ctx, result)
            case "tool":
                await ctx.call(self.pick(search=1, shell=1))
            case "say":
                await ctx.say(text := next(self.texts))
                if ctx.kind != "subagent":
                    self.tell("said", text=text)
            case "steering":
                self.show(ctx, await ctx.take_steering())
            case "signal" | "send" as how:
                target = {"target_session_id": ctx.session_id} if how == "send" else {}
                tool = "sessions_send" if target else "emit_signal"
                if event_id := (await ctx.call(tool, {"message": next(self.texts), **target})).get("event_id"):
                    self.tell("accepted", id=event_id)
            case "ask":
                with suppress(TimeoutError):
                    await asyncio.wait_for(ctx.ask(next(self.texts)), 0.05)
            case "sleep":
                await ctx.call("sleep", {"seconds": 0.005})

    def note(self, ctx, result):
        if task_id := result.get("task_id"):
            self.tasks.append(task_id)
            self.tell("accepted", id=task_id)
            if result["status"] not in ("queued", "running"):
                self.tell("ended", id=task_id, status=result["status"], run=ctx.run_id)
        return task_id

    async def end(self, ctx):
        match self.pick(answer=12, silent=2, fail=4 if ctx.trigger == "continuation" else 1, linger=0.5):
            case "answer":
                await self.pause()
                self.tell("answering", run=ctx.run_id, text=(text := next(self.texts)))
                return text
            case "fail":
                raise ProviderDown
            case "linger":  # past any cancellation's grace period, and then it tries to speak
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.03)
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.03)
                with suppress(RunEnded):
                    await ctx.say(next(self.texts))
        return None

    async def tool(self, ctx, arguments):
        self.tell("tool_ran", run=ctx.run_id)
        await self.pause()

    async def deliver(self, message):
        facts = {"id": message.id, "line": [message.session_id, message.route], "text": message.text}
        self.tell("offered", kind=message.kind, **facts)
        await self.pause()
        match self.pick(sent=30, down=2, later=1, never=0.5):
            case "down":
                raise ConnectionError
            case "later":
                raise RetryAfter(0.005)
            case "never":
                raise Undeliverable
        self.tell("delivered", **facts)
        if message.kind == "question":
            with suppress(NotFound):
                await self.bot.answer(message.id, "yes")
