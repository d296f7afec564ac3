"""The host that a case plays: its chat service, its tools and its disk."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from errandry import OrchestrationPolicy, Outbound, RunContext, Tool
from errandry.store.driver import InlineDriver, Transaction
from errandry_conformance.expectations import shown
from errandry_conformance.model import Json
from errandry_conformance.timeline import Timeline

_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}


class Host:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.offered: list[Outbound] = []
        self.sent: list[Outbound] = []
        self.outage: Exception | None = None
        """What the chat service raises while it is down."""
        self.sends_hang = False
        self.echoed: list[Json] = []
        self.work_may_end = asyncio.Event()
        self.work: Callable[[], Awaitable[object]] = self.work_may_end.wait
        """What the tool `work` does."""
        self.works_cancelled = 0
        self.tools = [
            Tool("echo", "Returns the text reversed, and who asked.", _TEXT, self._echo),
            Tool("work", "Takes a long time.", _TEXT, self._work),
            Tool("deploy", "Does something risky.", _TEXT, self._echo, risky=True),
        ]

    @property
    def replies(self) -> list[str]:
        return [message.text for message in self.sent if message.kind == "reply"]

    @property
    def notices(self) -> list[str | None]:
        return [message.code for message in self.sent if message.kind == "notice"]

    async def deliver(self, message: Outbound) -> None:
        self.offered.append(message)
        verb = "can't send" if self.outage else "sends"
        self._timeline.note("host", f"{verb} the {message.kind} {shown(message.text)} to {message.route}")
        if self.outage:
            raise self.outage.with_traceback(None)
        if self.sends_hang:
            await asyncio.Event().wait()
        self.sent.append(message)

    async def _echo(self, ctx: RunContext, arguments: Json) -> Json:
        self.echoed.append(arguments)
        return {"reversed": arguments.get("text", "")[::-1], "principal": ctx.principal}

    async def _work(self, ctx: RunContext, arguments: Json) -> Json:
        try:
            await self.work()
        except asyncio.CancelledError:
            self.works_cancelled += 1
            raise
        return {"done": True}


class OpenPolicy(OrchestrationPolicy):
    async def can_send_session(self, requester_session_id: str, target_session_id: str) -> None:
        """Any chat may send to any other."""


class Disk(InlineDriver):
    """A database in memory. With no thread, its orchestrator is at rest as soon as the event loop is."""

    uses = 0
    commits = 0
    _exists = False

    async def connect(self, uri: str) -> None:
        if not self._exists:
            await super().connect("file::memory:")
        self._exists = True

    async def close(self) -> None:
        """What was committed stays, until `destroy`."""

    async def destroy(self) -> None:
        await super().close()

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        self.uses += 1
        return await super().fetch(sql, parameters)

    async def transact(self, transaction: Transaction) -> list[Any]:
        self.uses += 1
        rows = await super().transact(transaction)
        self.commits += 1
        return rows

    async def copy(self) -> "Disk":
        copy = Disk()
        await copy.connect("")
        self._db.backup(copy._db)
        return copy
