"""What a host calls."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import Field
from pydantic_core import to_json

from errandry.config import Config
from errandry.core import lifecycle, spawning, stopping, submissions, waits
from errandry.core.records import Event, Message, Run, Stop, Task
from errandry.core.values import Address, StoredItem, split_task_session
from errandry.errors import InvalidArgument, InvalidState, NotFound, StorageError
from errandry.executors.context import RunContext, checked, rechecked
from errandry.executors.protocol import Agent, AgentRunExecutor
from errandry.runtime import hosted, nesting, upkeep, views
from errandry.runtime.clock import Clock, SystemClock
from errandry.runtime.edges import Edges
from errandry.runtime.engine import Engine
from errandry.runtime.life import Life
from errandry.runtime.limits import require_fit
from errandry.runtime.observers import Observers
from errandry.runtime.runner import Runner
from errandry.runtime.sender import Deliver, Sender
from errandry.store import backup, queries
from errandry.store.database import Database
from errandry.tools import link, toolbox
from errandry.tools.catalog import AgentSources, Catalog
from errandry.tools.policy import OrchestrationPolicy
from errandry.tools.scope import HistoryReader, Services
from errandry_spec.journal import JournalEntry
from errandry_spec.models import AgentRun, AgentRunKind, BackgroundTask, Delivery, Item, StopReport
from errandry_spec.runs import RunBrief
from errandry_spec.values import Json, Model, Name, Text
from errandry_statemachines.states import HELD, PENDING

if TYPE_CHECKING:
    from errandry_spec.events import ClientEvent

W = TypeVar("W", Run, Task)
_HOOKS = ("can_spawn", "can_read_session", "can_send_session", "filter_tools_for_child")


class _Arguments(Model):
    """Every argument of the host's, checked before it can reach the core."""

    session_id: Text = Field(default="-", min_length=1, max_length=2048)
    id: Name = "-"
    text: Text = ""
    kind: Literal["main", "cron", "cli"] = "main"
    mode: Literal["queue", "steer", "record"] = "queue"
    scope: Literal["all", "turn"] = "all"
    route: Json = None
    principal: Json = None
    data: Json = None
    answer: Json = None
    idempotency_key: Name | None = None
    limit: int | None = Field(default=None, ge=0, le=2**53, strict=True)
    after: int | None = Field(default=None, ge=0, le=2**53, strict=True)
    grace_seconds: float | None = Field(default=None, ge=0)


def _chat_id(session_id: str) -> str:
    chat_id = checked(_Arguments, session_id=session_id).session_id
    if not str.__eq__(chat_id, session_id) or len(chat_id) > 1024:
        raise InvalidArgument("session_id: should be valid Unicode, of at most 1024 characters")
    if split_task_session(chat_id):
        raise InvalidArgument(f"session_id: {chat_id} is a task's session, not a chat's")
    return chat_id


def _id(id: str) -> str:
    return checked(_Arguments, id=id).id


class Orchestrator:
    """The engine, on one SQLite file. Use it with `async with`, or `open` and `close` it.

    Args:
        path: The database file, which is created if there is none.
        agent: Runs one turn. Give this or `executor`.
        deliver: Sends a message to the chat. Without it, replies are only kept in the history.
        config: Limits, timeouts and features.
        executor: Carries runs somewhere other than this event loop.
        tools: The host's tools, or a function that gives them for each run.
        policy: The four hooks; see `OrchestrationPolicy`.
        agents: The named agents: definitions, Markdown files, or folders of them.
        history_reader: The host's own history, for `sessions_history` and forks.
        clock: The source of time; `ManualClock` in tests.
        paused: Accept commands, but start and send nothing.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Database,
        agent: Agent | None = None,
        *,
        deliver: Deliver | None = None,
        config: Config | None = None,
        executor: AgentRunExecutor | None = None,
        tools: toolbox.HostTools = (),
        policy: OrchestrationPolicy | None = None,
        agents: Catalog | AgentSources = (),
        history_reader: HistoryReader | None = None,
        clock: Clock | None = None,
        paused: bool = False,
    ) -> None:
        for name, function in {"agent": agent, "deliver": deliver, "history_reader": history_reader}.items():
            if function is not None and not callable(function):
                raise InvalidArgument(f"{name}: should be a function, not {type(function).__name__}")
        is_executor = isinstance(executor, AgentRunExecutor) and not isinstance(executor, type)
        if not is_executor and (executor is not None or agent is None):
            raise InvalidArgument("give an agent, or an executor: an object with `start` and `cancel`")
        if is_executor and agent is not None:
            raise InvalidArgument("give an agent or an executor, not both: the executor runs an agent of its own")
        if config is not None and not isinstance(config, Config):
            raise InvalidArgument(f"config: should be a Config, not {type(config).__name__}")
        policy = OrchestrationPolicy() if policy is None else policy
        if missing := [hook for hook in _HOOKS if not hasattr(policy, hook)]:
            raise InvalidArgument(f"policy: lacks {', '.join(missing)}; subclass OrchestrationPolicy")
        self.config = rechecked(Config, config) if config else Config()
        self.agents = agents if isinstance(agents, Catalog) else Catalog(agents)
        self.trace: Callable[[RunBrief], str | None] | None = None  # gives a starting run's `traceparent`
        self.opening_cursor = 0  # `events` after this cursor include what recovery did
        self._db = path if isinstance(path, Database) else Database(path)
        self._paused = paused
        self._life: Life | None = None
        clock, host_tools = clock or SystemClock(), toolbox.host_tools(tools, agent)

        def assemble() -> tuple[Engine, Edges]:
            """Anew for each opening, so that nothing of an earlier one, or of its event loop, is left."""
            engine = Engine(self._db, self.config, clock)
            observers = Observers(engine)
            services = Services(engine, observers, host_tools, policy, self.agents, history_reader, self._traceparent)
            runner = Runner(engine, agent, executor, partial(link.context_for, services))
            return engine, Edges(runner, Sender(engine, deliver), observers)

        self._assemble = assemble
        self._engine, self._edges = assemble()  # it refuses every call, as one that has closed does

    async def open(self) -> Self:
        """Take the file, recover, and start what is queued. After a `close` it can be opened again, on any loop.

        Runs and `deliver` start from a copy of the caller's context variables.
        """
        while (earlier := self._life) and not earlier.closed:
            if not earlier.closing:
                raise InvalidState("the orchestrator is already open")
            await earlier.close(0)
        self._engine, self._edges = self._assemble()
        commands = {name: getattr(self, name) for name in ("cancel", "stop", "retry", "replay", "prune")}
        life = self._life = Life(self._engine, self._edges, commands, paused=self._paused)
        self.opening_cursor = await life.opened()
        return self

    async def close(self, grace_seconds: float | None = None) -> None:
        """Start nothing more, give started work the grace period, and cancel the rest. Queued work stays."""
        grace = checked(_Arguments, grace_seconds=grace_seconds).grace_seconds
        if self._life:
            await self._life.close(self.config.cancel_grace_seconds if grace is None else grace)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def submit(
        self,
        session_id: str,
        text: str,
        *,
        kind: Literal["main", "cron", "cli"] = "main",
        route: Any = None,
        principal: Any = None,
        data: Any = None,
        mode: Literal["queue", "steer", "record"] = "queue",
        idempotency_key: str | None = None,
    ) -> AgentRun:
        """Accept a user's message or a job, and return its run once that is on disk.

        `steer` offers the message to the running turn, and `record` stores it with no turn. A key that this
        session has used returns the first run. Raises `QueueFull` if too many messages wait.
        """
        given = {"route": route, "principal": principal, "data": data, "idempotency_key": idempotency_key}
        submission = self._submission(session_id, text, kind=kind, mode=mode, **given)

        async def accept() -> AgentRun:
            return views.run(await self._engine.apply_in_line(submission.chat_id, submissions.submit, submission))

        return await self._engine.durably(accept())

    def turn(
        self, session_id: str, text: str, *, route: Any = None, principal: Any = None, data: Any = None
    ) -> AbstractAsyncContextManager[RunContext]:
        """Run a main turn yourself, in an `async with` block that begins when the session is free.

        Reply with `ctx.say`. If the turn is stopped or times out, the block is cancelled and `RunEnded` raised.
        """
        submission = self._submission(session_id, text, route=route, principal=principal, data=data)
        return hosted.turn(self._engine, self._edges.runner, submission._replace(hosted=True))

    async def wait(self, run_id: str) -> AgentRun:
        """Return the run once it has ended."""
        with self._engine.watch(_id(run_id)) as ended:
            run = await self.run(run_id)
            if run.ended_at:
                return run
            async with nesting.waiting_for(self._engine, run.session_id):
                return views.run(await ended)

    async def stop(self, session_id: str, scope: Literal["all", "turn"] = "all") -> StopReport:
        """`/stop`. Once this returns, stopped work starts nothing and says nothing.

        `all` cancels the turn, queued messages and every task, and holds events until the user writes.
        `turn` cancels only the current turn and its foreground children.
        """
        return await self._stop(session_id, stopping.stop, Stop(checked(_Arguments, scope=scope).scope))

    async def reset(self, session_id: str) -> StopReport:
        """Stop everything, and begin a conversation that never sees this one's history, tasks or events."""
        return await self._stop(session_id, stopping.reset, Stop("all"))

    async def cancel(self, task_id: str) -> BackgroundTask:
        """Cancel a task and all below it, and return it once it has ended. Its requester is told."""
        task_id = _id(task_id)
        with self._engine.watch(task_id) as ended:
            task = await self._engine.durably(self._engine.apply(stopping.cancel_task, task_id))
            if task.ended_at is None:
                await ended
        return await self.task(task_id)

    async def retry(self, task_id: str) -> BackgroundTask:
        """Run an ended task again, as a new task that starts with the old one's history."""
        rows = await self.history((await self.task(task_id)).child_session_id)
        old_history = [StoredItem(**vars(item)) for item in rows]
        return await self.task((await self._engine.apply(spawning.retry, _id(task_id), old_history)).id)

    async def replay(self, id: str) -> None:
        """Give a dead letter, an event or a message, a new set of attempts."""
        await self._engine.durably(self._engine.apply(lifecycle.replay, _id(id)))

    async def answer(self, question_id: str, answer: Any) -> None:
        """Settle a `ctx.ask` with any JSON. `question_id` is the id of its `Outbound`."""
        given = checked(_Arguments, id=question_id, answer=answer)
        require_fit(self.config, answer=given.answer)
        await self._engine.durably(
            self._engine.apply(waits.answer, given.id, given.answer, to_json(given.answer).decode())
        )

    async def run(self, run_id: str) -> AgentRun:
        """A run as it is now."""
        return views.run(await self._stored(Run, run_id))

    async def runs(self) -> list[AgentRun]:
        """Every run that is queued or running, oldest first."""
        await self._engine.durable()
        return [views.run(run) for run in await queries.select(self._db, Run, "ended_at IS NULL ORDER BY +id")]

    async def task(self, task_id: str) -> BackgroundTask:
        """A task as it is now, with its whole result."""
        task = await self._stored(Task, task_id)
        return views.task(task, await queries.result_of(self._db, task))

    async def tasks(self, session_id: str, limit: int | None = None) -> list[BackgroundTask]:
        """The tasks that a session requested, or the newest `limit`, oldest first. A reset hides none."""
        given = checked(_Arguments, session_id=session_id, limit=limit)
        await self._engine.durable()
        return [views.task(task) for task in reversed(await queries.tasks(self._db, given.session_id, limit))]

    async def history(self, session_id: str, limit: int | None = None) -> list[Item]:
        """A session's rows since its last reset, or the newest `limit`, oldest first."""
        given = checked(_Arguments, session_id=session_id, limit=limit)
        await self._engine.durable()
        owner = await queries.owner_of(self._db, given.session_id)
        return await queries.history(self._db, given.session_id, owner.generation, limit) if owner else []

    async def inbox(self, session_id: str) -> list[Delivery]:
        """A session's events that are pending, leased, held or dead letters, oldest first."""
        return [event for event in await self._unsettled(Event, session_id) if event.session_id == session_id]

    async def outbox(self, session_id: str) -> list[Delivery]:
        """A chat's messages that are unsent or dead letters, oldest first."""
        return await self._unsettled(Message, _chat_id(session_id))

    async def unread(self, session_id: str) -> int:
        """How many events wait to be shown to the session's agent."""
        return sum(event.state in (PENDING, HELD) for event in await self.inbox(session_id))

    def events(self, after: int | None = None) -> AsyncIterator["ClientEvent"]:
        """Client events from now on, or after a `cursor`; 0 is the beginning. It ends when the engine closes."""
        self._engine.require_open()
        return self._edges.observers.stream(checked(_Arguments, after=after).after)

    async def journal(self, after: int = 0) -> AsyncIterator[JournalEntry]:
        """Every firing after that `seq`. Each entry's JSON is a line of a trace."""
        checked(_Arguments, after=after)
        await self._engine.durable()
        while entries := await queries.journal(self._db, after):
            for entry in entries:
                yield entry
            after = entries[-1].seq

    async def idle(self) -> None:
        """Return when nothing is queued, running, unsent or due for a retry."""
        nesting.refuse_inside_a_run(self._engine, "`idle`")
        await self._engine.idle()

    async def prune(self) -> int:
        """Delete what has outlived retention, as the engine does hourly. Returns the number of tasks."""
        engine = self._engine
        try:
            return await upkeep.prune(engine)
        except StorageError:
            engine.require_open()  # if it was the closing that cut it short, say so
            raise

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Write all that has been acknowledged to one new file, while the bot goes on.

        It replaces an earlier backup, and no other file.
        """
        await self._engine.durable()
        await backup.write(self._db, path)

    def _traceparent(self, brief: RunBrief) -> str | None:
        return self.trace(brief) if self.trace else None

    def _submission(self, session_id: str, text: str, **arguments: Any) -> submissions.Submission:
        if isinstance(text, str):
            require_fit(self.config, text=text)  # first, so that a huge one isn't copied
        given = checked(_Arguments, text=text, **arguments)
        require_fit(self.config, route=given.route, principal=given.principal, data=given.data)
        if given.kind != "main" and (given.mode != "queue" or not given.text.strip()):
            raise InvalidArgument("a job needs a text, and has no mode but queue")
        address, kind = Address.of(given.route, given.principal), AgentRunKind(given.kind)
        return submissions.Submission(
            _chat_id(session_id), given.text, kind, address, given.data, given.mode, given.idempotency_key
        )

    async def _stop(self, session_id: str, command: Any, request: Stop) -> StopReport:
        chat_id = _chat_id(session_id)
        with self._engine.watch(request) as over:
            await self._engine.apply_in_line(chat_id, command, chat_id, request)
            await over
        return views.stop_report(chat_id, request)

    async def _stored(self, kind: type[W], id: str) -> W:
        id = _id(id)
        await self._engine.durable()
        record = await queries.by_id(self._db, kind, id)
        if record is None:
            raise NotFound(f"no {kind.machine} has the id {id}")
        return record

    async def _unsettled(self, kind: type[Event] | type[Message], session_id: str) -> list[Delivery]:
        given = checked(_Arguments, session_id=session_id)
        await self._engine.durable()
        owner = await queries.owner_of(self._db, given.session_id)
        if owner is None:
            return []
        letters = await queries.unsettled(self._db, kind, owner.chat_id if isinstance(owner, Task) else owner.id)
        return [views.delivery(letter) for letter in letters if letter.generation == owner.generation]
