"""The whole engine on a real file, with agents and a chat service that do only what a test tells them to."""

import asyncio
import sqlite3
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

from errandry import AgentDefinition, ErrandryError, ManualClock, OrchestrationPolicy, Orchestrator, Tool
from errandry.checking.promises import Broken, judge
from errandry.checking.witness import Seen, Witness
from errandry.core.records import Event, Message, Run, Task
from errandry.core.values import Row
from errandry.store.codec import decode, decode_firings
from errandry.store.database import Database
from errandry.store.driver import InlineDriver
from errandry_spec.models import Item

AGENTS = [
    AgentDefinition(name="lead", description="Delegates.", delegates=("reader",)),
    AgentDefinition(name="reader", description="Reads.", tools=("work", "agent_spawn", "sleep"), max_depth=2),
]


class OpenPolicy(OrchestrationPolicy):
    async def can_send_session(self, requester_session_id, target_session_id):
        """Chats may write to each other."""


class WatchedDriver(InlineDriver):
    """Shows each commit to the stage. Once its `commits_left` are used up, it writes nothing more."""

    def __init__(self, stage):
        self.stage = stage
        self.commits_left = float("inf")

    async def connect(self, uri):
        self.stage.restarted = True
        await super().connect(uri)

    async def fetch(self, sql, parameters=()):
        return await super().fetch("PRAGMA synchronous = OFF" if "synchronous" in sql else sql, parameters)

    async def transact(self, transaction):
        if self.commits_left <= 0:
            raise sqlite3.OperationalError("disk I/O error")
        self.commits_left -= 1
        rows = await super().transact(transaction)
        try:
            self.stage.read_commit(self._db)
        except Exception as error:  # the engine would take it for a failed commit
            self.stage.faults.append(error)
        return rows


class Puppet:
    """An agent in mid-turn."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.result = asyncio.get_running_loop().create_future()
        self.calls = []
        self.stubborn = False


class Stage:
    def __init__(self, path, config):
        self.path, self.config = path, config
        self.clock = ManualClock()
        self.witness = Witness(config)
        self.puppets, self.sends, self.tools = [], [], []
        self.questions, self.task_ids, self.requesters = [], [], {}
        self.faults = []
        self.slow_chat = False
        self.journal = []
        self._docs, self._offered, self._seq = {}, {}, 0
        self.restarted = False
        self._background = set()

    async def open(self):
        self.driver = WatchedDriver(self)
        work = Tool("work", "Takes a while.", {"type": "object"}, self._work)
        self.bot = Orchestrator(
            Database(self.path, self.driver),
            self.agent,
            deliver=self._deliver,
            config=self.config,
            tools=[work, Tool("wipe", "Is risky.", {"type": "object"}, self._work, risky=True)],
            policy=OpenPolicy(),
            agents=AGENTS,
            clock=self.clock,
        )
        await self.bot.open()
        self.see(restarted=self.restarted)  # in case recovery wrote nothing
        self.restarted = False

    async def close(self):
        """With no real time to spare: whatever outlasts the grace period is cut off by the injected clock."""
        self.witness.closing = True
        closing = asyncio.ensure_future(self.bot.close(grace_seconds=0))
        await self.settle()
        if not closing.done():
            self.clock.advance(self.config.cancel_grace_seconds)
        await closing

    async def settle(self):
        """Run the loop until nothing in it is ready."""
        ready = asyncio.get_running_loop()._ready
        for _ in range(10_000):
            await asyncio.sleep(0)
            if not ready:
                return
        raise AssertionError("the engine never comes to rest")

    def start(self, call):
        """Make a call and go on. A refusal is an answer; any other exception is a fault."""

        async def guarded():
            try:
                with suppress(ErrandryError, ConnectionError):  # the second is what failing agents raise
                    await call
            except Exception as error:
                self.faults.append(error)

        task = asyncio.ensure_future(guarded())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda _: call.close())
        return task

    def unanswered(self):
        return [task for task in self._background if not task.done()]

    def see(self, **seen):
        try:
            judge(self.witness, Seen(**seen))
        except Broken as broken:
            self.faults.append(broken)

    def read_commit(self, db):
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'journal'").fetchall():
            return
        records, stored = {}, set()
        for kind in (Run, Task, Event, Message):
            for id, doc in db.execute(f"SELECT id, doc FROM {kind.table}"):
                stored.add(id)
                if self._is_new(id, doc):
                    records[id] = decode(kind, doc)
        if gone := self.witness.live.keys() - stored:
            self.faults.append(Broken("work_ends_once", f"{gone} left the disk without ending"))
        rows = [
            Row(seq, session_id, generation, Item.model_validate_json(doc))
            for seq, session_id, generation, doc in db.execute("SELECT * FROM history")
            if self._is_new(seq, doc)
        ]
        kept = {seq for (seq,) in db.execute("SELECT seq FROM history")}
        self.see(removed_rows=self.witness.user_rows.keys() - kept)
        firings = decode_firings(db.execute("SELECT doc FROM journal WHERE seq > ?", [self._seq]))
        self._seq = firings[-1].seq if firings else self._seq
        self.requesters |= {f.id: f.session_id for f in firings if f.machine == "task"}
        self.task_ids = list(self.requesters)
        self.journal += firings
        for id in records.keys() & self.witness.live.keys():
            self.witness.live[id] = records[id]
        steps = [list(step) for _, step in groupby(firings, attrgetter("step"))]
        for step in steps:
            named = [records[id] for id in dict.fromkeys(f.id for f in step) if id in records]
            mine = [row for row in rows if any(row.item.id == f.id for f in step)]
            rows = [row for row in rows if row not in mine]
            self.see(firings=step, records=named, rows=mine, ends_commit=False, restarted=self.restarted)
            self.restarted = False
        self.see(records=list(records.values()), rows=rows)

    def _is_new(self, key, doc):
        old, self._docs[key] = self._docs.get(key), doc
        return old != doc

    async def agent(self, ctx):
        puppet = Puppet(ctx)
        self.see(began=[ctx.run_id], shown=[(ctx.run_id, ctx.inputs)])
        self._offered[ctx.run_id] = tools = {tool.name for tool in ctx.tools}
        if ctx.depth and (gained := tools - self._offered[ctx.brief.parent_run_id] - {"emit_signal"}):
            self.faults.append(Broken("authority_never_grows", f"{ctx.run_id} has {gained}, which its parent lacks"))
        self.puppets.append(puppet)
        try:
            while True:
                try:
                    return await asyncio.shield(puppet.result)
                except asyncio.CancelledError:
                    if not puppet.stubborn:
                        raise
        finally:
            self.puppets.remove(puppet)
            for call in puppet.calls:
                call.cancel()

    async def _gate(self, gates):
        gate = asyncio.get_running_loop().create_future()
        gates.append(gate)
        try:
            await gate
        finally:
            gates.remove(gate)

    async def _work(self, ctx, arguments):
        self.see(working=[ctx.run_id])
        await self._gate(self.tools)

    async def _deliver(self, message):
        self.see(offered=[message.id])
        if message.kind == "question":
            self.questions.append(message.id)
        if self.slow_chat:
            await self._gate(self.sends)
        self.witness.delivered.add(message.id)
