"""An engine with a remote executor, nodes of every kind, and a network that fails."""

import asyncio
import itertools
import json
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from support import crash, is_open

from errandry import Config, ManualClock, Orchestrator, RemoteNodeRunExecutor, Undeliverable
from errandry.executors.remote.dialing import dial
from errandry.executors.remote.node import Node
from errandry_statemachines.trace import check_trace

TOKEN = "a token for the tests"
ERRANDRY = [sys.executable, "-c", "import sys, errandry.cli; sys.exit(errandry.cli.main())"]
AGENT = "remote.agents:agent"


async def until(condition, seconds=30):
    """For what happens in another process, or in real time."""
    async with asyncio.timeout(seconds):
        while not (value := await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.01)
    return value


async def cancelled(task):
    task.cancel()
    await asyncio.wait([task])


class Puppet:
    """An agent whose runs the test takes, acts through and ends."""

    def __init__(self):
        self.runs = asyncio.Queue()

    async def __call__(self, ctx):
        ctx.outcome = asyncio.get_running_loop().create_future()
        self.runs.put_nowait(ctx)
        return await ctx.outcome

    async def next(self):
        return await asyncio.wait_for(self.runs.get(), 30)


class RawNode:
    """A node whose every frame the test writes."""

    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count(100)
        self.unread = []

    async def send(self, method, params, id=None):
        id = next(self.ids) if id is None else id
        await self.socket.send_json({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    async def take(self, **facts):
        while not (found := [m for m in self.unread if facts.items() <= m.items()]):
            self.unread.append(await self.socket.receive_json(timeout=30))
        self.unread.remove(found[0])
        return found[0]

    async def ask(self, method, params, id=None):
        """The result, or the error's code."""
        answer = await self.take(id=await self.send(method, params, id))
        return answer["error"]["code"] if "error" in answer else answer["result"]

    async def hello(self, **params):
        return await self.ask("hello", {"version": 1, "capacity": 8, **params})

    async def started(self):
        return (await self.take(method="start"))["params"]["run_id"]

    async def say(self, run_id, text, id=None):
        return await self.ask("act", {"run_id": run_id, "request": {"method": "say", "text": text}}, id)

    async def finish(self, run_id, text):
        return await self.ask("finish", {"run_id": run_id, "result": {"text": text}})


class Network:
    """A TCP relay in front of the engine."""

    def __init__(self, port):
        self.port = port
        self.silent = False  # swallows bytes, and leaves connections looking open
        self.lifetime = lambda: float("inf")  # how many bytes a new connection carries before it is cut
        self.connections = 0
        self.writers = set()

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()

    async def relay(self, node_reader, node_writer):
        engine_reader, engine_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.connections += 1
        self.writers |= {node_writer, engine_writer}
        left = self.lifetime()

        async def pump(reader, writer):
            nonlocal left
            with suppress(OSError):
                while (data := await reader.read(2**16)) and (left := left - len(data)) > 0:
                    if not self.silent:
                        writer.write(data)
            node_writer.transport.abort()
            engine_writer.transport.abort()

        await asyncio.gather(pump(node_reader, engine_writer), pump(engine_reader, node_writer))
        self.writers -= {node_writer, engine_writer}


class Site:
    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.clock = ManualClock()  # the executor's; the engine's is real unless a test passes one
        self.sent = []
        self.unreachable = False
        self.bot = None
        self.env = {
            "AGENT_LOG": str(folder / "agent.log"),
            "ERRANDRY_NODE_TOKEN": TOKEN,
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }

    async def deliver(self, message):
        if self.unreachable:
            raise Undeliverable("the user has blocked the bot")
        self.sent.append(message)

    async def listen(self, local=None, *, engine=None, **options):
        options = {"listen": 0, "token": TOKEN, "clock": self.clock, **options}
        return await self.open(RemoteNodeRunExecutor(local, **options), **(engine or {}))

    async def open(self, executor, **options):
        settings = {name: options.pop(name) for name in list(options) if name in Config.model_fields}
        config = Config(**{"cancel_grace_seconds": 30, **settings})
        bot = Orchestrator(self.folder / "bot.db", executor=executor, deliver=self.deliver, config=config, **options)
        self.executor, self.bot = executor, await bot.open()
        return bot

    async def crash(self):
        await crash(self.bot)

    async def node(self, agent=None, url=None, ssl=None, **options):
        """A node in this process, once it is connected. Its agent is a puppet by default."""
        puppet = Puppet()
        node = Node(agent or puppet, **options)
        node.puppet, node.next = puppet, puppet.next
        node.dialing = asyncio.create_task(dial(node, url or self.executor.url, token=TOKEN, ssl=ssl))
        self.stack.push_async_callback(cancelled, node.dialing)
        await asyncio.wait_for(node.uplink.connected.wait(), 30)
        return node

    async def raw(self, hello=True, token=TOKEN, **params):
        session = await self.stack.enter_async_context(aiohttp.ClientSession())
        socket = await session.ws_connect(self.executor.url, headers={"Authorization": f"Bearer {token}"})
        node = RawNode(socket)
        if hello:
            await node.hello(**params)
        return node

    async def network(self):
        network = Network(int(self.executor.url.rpartition(":")[2]))
        server = await asyncio.start_server(network.relay, "127.0.0.1", 0)
        self.stack.callback(server.close)
        self.stack.callback(network.cut)
        network.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return network

    async def process(self, *arguments, stderr=None):
        process = await asyncio.create_subprocess_exec(
            *ERRANDRY, *arguments, env=os.environ | self.env, stdout=asyncio.subprocess.DEVNULL, stderr=stderr
        )

        async def kill():
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

        self.stack.push_async_callback(kill)
        return process

    async def refusal(self, *arguments):
        """What a command that fails says."""
        process = await self.process(*arguments, stderr=asyncio.subprocess.PIPE)
        said = (await process.communicate())[1].decode()
        assert process.returncode and "Traceback" not in said, said
        return said

    async def submit(self, text="hello", session="chat"):
        return (await self.bot.submit(session, text)).run_id

    async def ending(self, run_id):
        run = await asyncio.wait_for(self.bot.wait(run_id), 60)
        return run.status, run.reason

    async def said(self):
        await asyncio.wait_for(self.bot.idle(), 60)
        return [message.code or message.text for message in self.sent]

    def notes(self, what):
        log = Path(self.env["AGENT_LOG"])
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [note for note in map(json.loads, lines) if note["what"] == what]


@asynccontextmanager
async def open_site(folder):
    """Whatever a test does, its journal must follow the machines and the rules between them."""
    async with AsyncExitStack() as stack:
        site = Site(folder, stack)
        try:
            yield site
            if is_open(site.bot):
                check_trace([entry async for entry in site.bot.journal()])
        finally:
            if is_open(site.bot):
                await site.crash()
