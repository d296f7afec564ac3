"""A real engine whose agent is a puppet: the test takes each turn, acts through it, and ends it."""

import asyncio

from errandry import Config, ManualClock, Orchestrator

ALL_FEATURES = {"fork", "foreground", "batch", "steering", "signals", "sleep"}


def is_open(bot):
    return bool(bot and bot._life and not bot._life.closing)


async def crash(bot):
    """Close with no draining and no last words, which leaves the records as `kill -9` does."""
    if is_open(bot):
        bot._engine.close()
    await bot.close()


class Turn:
    def __init__(self, rig, ctx):
        self.rig = rig
        self.ctx = ctx
        self.outcome = asyncio.get_running_loop().create_future()

    @property
    def texts(self):
        return [item.text for item in self.ctx.inputs]

    async def call(self, tool, /, **arguments):
        return await self.ctx.call(tool, arguments)

    async def error(self, tool, /, **arguments):
        return (await self.call(tool, **arguments))["error"]["code"]

    async def begin(self, tool, /, **arguments):
        """Start a call that blocks."""
        call = asyncio.create_task(self.call(tool, **arguments))
        await self.rig.settle()
        return call

    async def spawn(self, task="work", **arguments):
        return (await self.call("agent_spawn", task=task, **arguments))["task_id"]

    async def child(self, task="work", **arguments):
        return await self.rig.turn(task_id=await self.spawn(task, **arguments))

    async def end(self, result=None):
        if isinstance(result, BaseException):
            self.outcome.set_exception(result)
        else:
            self.outcome.set_result(result)
        await self.rig.settle()

    async def fail(self):
        await self.end(RuntimeError("the provider is down"))

    async def state(self):
        run = await self.rig.bot.run(self.ctx.run_id)
        return run.phase or run.status

    async def task(self):
        return await self.rig.bot.task(self.ctx.task_id)


class Rig:
    def __init__(self, path):
        self.path = path
        self.clock = ManualClock()
        self.fresh = []  # turns that have started, and that the test hasn't taken
        self.sent = []
        self.on_deliver = None
        self.bot = None

    async def agent(self, ctx):
        turn = Turn(self, ctx)
        self.fresh.append(turn)
        return await turn.outcome

    async def deliver(self, message):
        if self.on_deliver:
            await self.on_deliver(message)
        self.sent.append(message)

    async def open(self, **options):
        self.options = options
        settings = {name: value for name, value in options.items() if name in Config.model_fields}
        rest = {name: value for name, value in options.items() if name not in settings}
        agent, config = None if "executor" in rest else self.agent, Config(**settings)
        self.bot = await Orchestrator(
            self.path, agent, deliver=self.deliver, config=config, clock=self.clock, **rest
        ).open()
        await self.settle()
        return self.bot

    async def crash(self):
        await crash(self.bot)
        self.fresh.clear()

    async def restart(self, after=0):
        await self.crash()
        self.clock.advance(after)
        return await self.open(**self.options)

    async def settle(self):
        """Return when only the test, or time, can make anything more happen."""
        engine, before = self.bot._engine, None
        while before != (before := (engine.world.seq, engine.world.row_seq)) or engine._deferred:
            for _ in range(2):
                await engine.durable()
                await engine.db.fetch("SELECT 1")
                for _ in range(10):
                    await asyncio.sleep(0)

    async def advance(self, seconds):
        self.clock.advance(seconds)
        await self.settle()

    async def turn(self, **facts):
        await self.settle()
        matching = [t for t in self.fresh if all(getattr(t.ctx, name) == value for name, value in facts.items())]
        assert matching, f"no new turn has {facts}"
        self.fresh.remove(matching[0])
        return matching[0]

    async def user(self, text="hello", session="chat", **arguments):
        run = await self.bot.submit(session, text, **arguments)
        return await self.turn(run_id=run.run_id)

    async def background_child(self, session="chat", route=None, principal=None, **arguments):
        """A running child whose parent's turn has ended."""
        parent = await self.user(session=session, route=route, principal=principal)
        child = await parent.child(**arguments)
        await parent.end()
        return child

    async def inbox(self, session="chat"):
        return [event.state for event in await self.bot.inbox(session)]

    @property
    def said(self):
        return [message.code or message.text for message in self.sent]


async def outlast_cancellation(ctx, release):
    """Ignore every cancellation until the test lets go."""
    while not release.is_set():
        try:
            await release.wait()
        except asyncio.CancelledError:
            continue
