"""The one writer: commands go to the core at once, and their changes to the disk in groups."""

import asyncio
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from errandry.config import Config
from errandry.core import lifecycle, memory, step
from errandry.core.effects import Effect, Settled
from errandry.core.records import Run
from errandry.core.world import Changes, Need, NotLoaded, World
from errandry.errors import Closed, ErrandryError, InvalidState, StorageError
from errandry.runtime import background
from errandry.runtime.background import log
from errandry.runtime.clock import Clock, Timer, sleep
from errandry.store import codec, queries
from errandry.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")

_AT_REST, _COMMITTED = object(), object()


class Edges(Protocol):
    def perform(self, effect: Effect) -> None: ...
    def committed(self) -> None: ...
    def recovered(self, leftovers: Sequence[Run]) -> None: ...
    def fence(self) -> None:
        """Cancel all that is in flight. The engine has forgotten it."""


@dataclass
class _Deferred:
    """A command that waits for rows, or behind one of the same line that does."""

    run: Callable[[], Any]
    line: str | None
    needs: set[Need]
    outcome: asyncio.Future[Any]


def _resolve(futures: Iterable[asyncio.Future[Any]], value: object) -> None:
    for future in futures:
        if future.done():
            continue
        if isinstance(value, ErrandryError):
            future.set_exception(value)
            future.exception()  # a watcher may leave without looking
        else:
            future.set_result(value)


class Engine:
    """Nothing that a command did may be shown to anyone until `durable` has returned."""

    def __init__(self, db: Database, config: Config, clock: Clock) -> None:
        self.db = db
        self.config = config
        self.clock = clock
        self.world = World(config, tag="")
        self._outage: ErrandryError | None = Closed("the orchestrator isn't open")
        self._work = asyncio.Event()
        self._next_commit: list[asyncio.Future[None]] = []
        self._this_commit: list[asyncio.Future[None]] | None = None
        self._deferred: list[_Deferred] = []
        self._blocked_lines: set[str | None] = set()
        self._watchers: dict[object, set[asyncio.Future[Any]]] = {}
        self._timer: tuple[float, Timer] | None = None

    async def open(self, edges: Edges, *, paused: bool = False) -> None:
        self._edges, self._thread = edges, threading.get_ident()
        self.world.admitting = self.world.sending = not paused
        await self._recover()
        self._writer = background.start(self._write_forever())

    async def close(self) -> None:
        """Whatever isn't on disk by now is lost, as in a crash."""
        self._writer.cancel()
        self._drop_everything(Closed("the orchestrator was closed"))
        await asyncio.wait([self._writer])

    def step(self, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Apply a command that names only live work."""
        self.require_open()
        self._work.set()
        if not self.world.at_work:  # so no deadline can fire early
            self.clock.catch_up()
        try:
            return step.apply(self.world, self.clock.now(), command, *args, **kwargs)
        except (ErrandryError, NotLoaded):
            raise
        except Exception as error:
            # Memory may be half changed, so none of it may be stored: start again from the disk.
            log.exception("a fault in the core")
            self._outage = StorageError(f"the engine is recovering from an internal fault: {error!r}")
            raise self._outage from error

    def tell(self, command: Callable[Concatenate[World, P], object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Apply a report that recovery makes up for, should the engine be down."""
        with suppress(StorageError, Closed):
            self.step(command, *args, **kwargs)

    async def apply(self, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Apply a command, after loading the rows that it names."""
        return await self.apply_in_line(None, command, *args, **kwargs)

    async def apply_in_line(
        self, line: str | None, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `apply`. Commands of one line apply in the order given, even if some must wait for rows."""
        self.require_open()
        needs: set[Need] = set()
        if line is None or line not in self._blocked_lines:
            try:
                return self.step(command, *args, **kwargs)
            except NotLoaded as missing:
                needs = missing.needs
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._deferred.append(_Deferred(lambda: self.step(command, *args, **kwargs), line, needs, outcome))
        self._blocked_lines.add(line)
        return await outcome

    async def durable(self) -> None:
        """Return once every change made so far is on disk."""
        self.require_open()
        waiters = self._next_commit if self._work.is_set() else self._this_commit
        if waiters is None:
            await asyncio.sleep(0)  # a caller's tight loop mustn't starve the rest
        else:
            waiters.append(asyncio.get_running_loop().create_future())
            await waiters[-1]

    async def durably(self, decision: Awaitable[T]) -> T:
        """Even a refusal waits for the disk, since it tells of earlier changes."""
        try:
            answer = await decision
        except Exception:
            await self.durable()
            raise
        await self.durable()
        return answer

    @contextmanager
    def watch(self, key: object) -> Iterator[asyncio.Future[Any]]:
        """A future for the value that `key` is next settled with. Enter before the command that settles it."""
        future = asyncio.get_running_loop().create_future()
        self._watchers.setdefault(key, set()).add(future)
        try:
            yield future
        finally:
            if watchers := self._watchers.get(key):
                watchers.discard(future)
                if not watchers:
                    del self._watchers[key]

    async def next_commit(self) -> None:
        with self.watch(_COMMITTED) as committed:
            self.require_open()
            await committed

    async def idle(self) -> None:
        with self.watch(_AT_REST) as at_rest:
            self.require_open()
            self._work.set()
            await at_rest

    def require_open(self) -> None:
        if self._outage:
            raise type(self._outage)(*self._outage.args)
        if threading.get_ident() != self._thread:
            raise InvalidState("call the orchestrator on the loop that opened it; see asyncio.run_coroutine_threadsafe")

    async def _recover(self) -> None:
        seq, row_seq = await queries.counters(self.db)
        stored = await queries.load_live(self.db)
        leftovers = [run for run in stored if isinstance(run, Run) and run.started_at is not None]
        world = World(self.config, tag=secrets.token_hex(2), seq=seq, row_seq=row_seq)
        world.admitting, world.sending = self.world.admitting, self.world.sending
        step.apply(world, self.clock.now(), lifecycle.recover, stored)
        self.world, self._outage = world, None
        self._work.set()
        self._edges.recovered(leftovers)

    async def _write_forever(self) -> None:
        failures = 0
        while True:
            try:
                if failures:
                    await sleep(self.clock, min(0.1 * 2 ** min(failures - 1, 16), 10))
                    await self.db.reconnect()
                    await self._recover()
                while True:
                    await self._work.wait()
                    await self._commit_group()
                    failures = 0
            except Exception as error:
                failures += 1
                log.error("storage failed, so every run is cancelled and the database will be reopened: %s", error)
                self._drop_everything(StorageError(f"{error}; whether the call took effect is unknown"))

    async def _commit_group(self) -> None:
        self.require_open()
        self._work.clear()
        self._set_timer()
        changes = self.world.take_changes()
        self._this_commit, self._next_commit = self._next_commit, []
        if changes.records or changes.rows:
            await self.db.transact(codec.statements(changes))
        self.require_open()
        self._announce(changes)
        if self._deferred:
            await self._run_deferred()
        # Only now: until the rows above were in, nothing could leave memory and make them stale.
        memory.forget(self.world, changes)
        if not (self.world.at_work or self._work.is_set()):
            _resolve(self._watchers.pop(_AT_REST, ()), None)

    def _announce(self, changes: Changes) -> None:
        for effect in changes.effects:
            self._edges.perform(effect)
            if isinstance(effect, Settled):
                _resolve(self._watchers.pop(effect.key, ()), effect.value)
        waiters, self._this_commit = self._this_commit, None
        _resolve(waiters or (), None)
        _resolve(self._watchers.pop(_COMMITTED, ()), None)
        if changes.journal:
            self._edges.committed()

    async def _run_deferred(self) -> None:
        needs = {need for command in self._deferred for need in command.needs}
        stored = await queries.load(self.db, needs)
        self.require_open()
        memory.admit(self.world, stored)
        self.world.absent = needs
        commands, self._deferred, self._blocked_lines = self._deferred, [], set()
        for command in commands:
            if not command.outcome.done() and not self._try(command):
                self._deferred.append(command)
                self._blocked_lines.add(command.line)
        self.world.absent = set()
        self._work.set()

    def _try(self, command: _Deferred) -> bool:
        if command.line is not None and command.line in self._blocked_lines:
            return False
        try:
            command.outcome.set_result(command.run())
        except NotLoaded as missing:
            command.needs |= missing.needs
        except ErrandryError as error:
            _resolve([command.outcome], error)
        return command.outcome.done()

    def _set_timer(self) -> None:
        due = self.world.alarms.earliest()
        if due is not None and (self._timer is None or due < self._timer[0]):
            self._cancel_timer()
            self._timer = due, self.clock.call_at(due, self._ring)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer[1].cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self.tell(step.tick)

    def _drop_everything(self, error: ErrandryError) -> None:
        self._outage = error
        self._cancel_timer()
        self._edges.fence()
        watchers = [future for futures in self._watchers.values() for future in futures]
        deferred = [command.outcome for command in self._deferred]
        _resolve([*(self._this_commit or ()), *self._next_commit, *deferred, *watchers], error)
        self._this_commit, self._next_commit = None, []
        self._deferred, self._blocked_lines, self._watchers = [], set(), {}
