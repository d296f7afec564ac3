"""What the orchestrator's tools work with."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from errandry.core import mail
from errandry.core.records import Call, Chat, Run, Task
from errandry.core.world import World
from errandry.errors import RunEnded
from errandry.runtime.background import in_thread
from errandry.runtime.engine import Engine
from errandry.runtime.observers import Observers
from errandry.store import queries
from errandry.tools.catalog import Catalog
from errandry.tools.policy import OrchestrationPolicy, session_approval
from errandry.tools.tool import Tool
from errandry_spec.models import AgentDefinition, Item, ToolDefinition
from errandry_spec.runs import RunBrief

P = ParamSpec("P")
T = TypeVar("T")
_SCANNED_INLINE_CHARS = 32_768

HistoryReader = Callable[[str, int], Awaitable[Sequence[Item] | None]]
"""Gives a session's newest rows, up to a limit and oldest first; or None to use the engine's own."""


@dataclass(frozen=True)
class Services:
    """What all runs share."""

    engine: Engine
    observers: Observers
    tools: Callable[[], Mapping[str, Tool]]
    policy: OrchestrationPolicy
    catalog: Catalog
    history_reader: HistoryReader | None
    trace: Callable[[RunBrief], str | None]


@dataclass(slots=True)
class Scope:
    """One run, with the tools and named agents that it started with."""

    services: Services
    engine: Engine
    run: Run
    tools: Mapping[str, ToolDefinition]
    agents: Mapping[str, AgentDefinition]

    async def wait(
        self, command: Callable[Concatenate[World, Call, P], T], call: Call, /, *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, Any]:
        """Open an engine wait. Returns what the command returned and what ended the wait, maybe not yet on disk."""
        with self.engine.watch(call) as over:
            opened = await self.engine.apply(command, call, *args, **kwargs)
            ending = call.ending or await over
        if ending is None:
            raise RunEnded(f"{self.run.id} was cancelled or has ended")
        return opened, ending

    async def shared_history(self, session_id: str, generation: int, limit: int) -> Sequence[Item]:
        """Rows for another session to see, which the caller must redact."""
        reader = self.services.history_reader
        items = await reader(session_id, limit) if reader else None
        if items is not None:
            return [Item.model_validate(item) for item in items[-limit:]]
        await self.engine.durable()
        return await queries.history(self.engine.db, session_id, generation, limit)

    async def readable(self, session_id: str) -> Chat | Task:
        """The owner of a session that this run may read."""
        await session_approval(self.services.policy.can_read_session(self.run.session_id, session_id))
        return await self.engine.apply(mail.visible_owner, self.run.id, session_id)

    async def safe_history(self, session_id: str, limit: int) -> list[dict[str, Any]]:
        from errandry.tools import redaction  # its patterns are slow to compile

        owner = await self.readable(session_id)
        rows = await self.shared_history(session_id, owner.generation, limit)
        return await self.redacted(redaction.safe_rows, rows)

    async def redacted(self, view: Callable[[Sequence[Item], int], T], rows: Sequence[Item]) -> T:
        """Much text is scanned in a thread, so that other chats aren't stalled."""
        scan = partial(view, rows, self.engine.config.max_batch_chars)
        return await in_thread(scan) if sum(len(row.text) for row in rows) > _SCANNED_INLINE_CHARS else scan()
