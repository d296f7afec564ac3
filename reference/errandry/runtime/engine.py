"""The one writer: commands go to the core at once, and their changes to the disk in groups."""

import asyncio
import gc
import secrets
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from errandry.config import Config
from errandry.core import lifecycle, memory, step
from errandry.core.effects import CancelRun, Effect, Settled
from errandry.core.records import Call, Run
from errandry.core.world import Need, NotLoaded, World
from errandry.errors import Closed, ErrandryError, InvalidState, StorageError
from errandry.runtime.background import Steadfast, Strays, log
from errandry.runtime.clock import Clock, Timer, sleep
from errandry.runtime.watchers import Watch, Watchers, resolve
from errandry.store import queries, writes
from errandry.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")

_AT_REST, _COMMITTED = object(), object()
_WORTH_SPLITTING = 32  # effects: enough work for the loop to fill the time of another commit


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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Recovery makes many objects and no garbage. Scanning them again and again would add half to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Engine:
    """Nothing that a command did may be shown to anyone until `durable` has returned."""

    def __init__(self, db: Database, config: Config, clock: Clock) -> None:
        self.db = db
        self.config = config
        self.clock = clock
        self.world = World(config, tag="")
        self.strays = Strays()
        self._outage: ErrandryError | None = Closed("the orchestrator isn't open")
        self._work = asyncio.Event()
        self._call_goes_on = False
        self._being_written: list[Effect] | None = None
        self._on_disk: deque[Effect] = deque()  # and not yet performed
        self._deferred: list[_Deferred] = []
        self._blocked_lines: set[str | None] = set()
        self._watchers = Watchers()
        self._writer: Steadfast | None = None
        self._timer: tuple[float, Timer] | None = None

    async def open(self, edges: Edges, on_host_end: Callable[[], object], *, paused: bool = False) -> None:
        """`on_host_end` is called if the host cancels the writer, or an exit is raised in it."""
        self._edges, self._loop, self._thread = edges, asyncio.get_running_loop(), threading.get_ident()
        self.world.admitting = self.world.sending = not paused
        await self._recover()
        self._writer = Steadfast(self._write_forever(on_host_end), on_host_end)

    def close(self) -> None:
        """Whatever isn't on disk by now is lost, as in a crash."""
        if writer := self._writer:
            self._writer = None
            writer.end()
            self.strays.add(writer)
            self._drop_everything(Closed("the orchestrator was closed"))

    @property
    def all_written(self) -> bool:
        return not (self._work.is_set() or self._on_disk or self._being_written is not None)

    def step(self, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Apply a command that names only live work."""
        self.require_open()
        self._work.set()
        if not self.world.at_work:  # so no deadline can fire early
            self.clock.catch_up()
        effects = self.world.changes.effects
        earlier = len(effects)
        try:
            outcome = step.apply(self.world, self.clock.now(), command, *args, **kwargs)
        except (ErrandryError, NotLoaded):
            raise
        except BaseException as error:
            # Memory may be half changed, so none of it may be stored: start again from the disk.
            self._outage = StorageError(f"the engine is recovering from an interrupted step: {error!r}")
            if not isinstance(error, Exception):  # from a signal's handler
                raise
            log.exception("a fault in the core")
            raise self._outage from error
        for effect in effects[earlier:]:
            if isinstance(effect, CancelRun):
                self._loop.call_soon(self._edges.perform, effect)
            # Its answer waits for the disk anyway, so the call goes on now and its result joins this commit.
            # Settling it again after the commit finds nobody, since a call waits only once.
            elif isinstance(effect, Settled) and isinstance(effect.key, Call) and effect.value is not None:
                self._watchers.settle(effect.key, effect.value)
                self._call_goes_on = True
        return outcome

    def tell(self, command: Callable[Concatenate[World, P], object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Apply a report that recovery makes up for, should the engine be down."""
        with suppress(StorageError, Closed):
            self.step(command, *args, **kwargs)

    def apply(self, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        """Apply a command, after loading the rows that it names."""
        return self.apply_in_line(None, command, *args, **kwargs)

    async def apply_in_line(
        self, line: str | None, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `apply`. Commands of one line apply in the order given, even if some must wait for rows."""
        needs: set[Need] = set()
        if line is not None and line in self._blocked_lines:
            self.require_open()
        else:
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
        effects = self.world.changes.effects if self._work.is_set() else self._being_written
        if effects is None:
            await asyncio.sleep(0)  # a caller's tight loop mustn't starve the rest
        else:
            written = asyncio.get_running_loop().create_future()
            self._watchers[written] = {written}
            effects.append(Settled(written, None))
            await written

    async def durably(self, decision: Awaitable[T]) -> T:
        """Even a refusal waits for the disk, since it tells of earlier changes."""
        try:
            answer = await decision
        except Exception:
            await self.durable()
            raise
        await self.durable()
        return answer

    def watch(self, key: object) -> Watch:
        """Enter it before the command that settles `key`."""
        return Watch(self._watchers, key)

    def watch_commits(self) -> Watch:
        return self.watch(_COMMITTED)

    async def next_commit(self) -> None:
        with self.watch_commits() as committed:
            self.require_open()
            await committed

    async def idle(self) -> None:
        with self.watch(_AT_REST) as at_rest:
            self.require_open()
            self._work.set()
            await at_rest

    def check_the_file(self) -> None:
        """Start again from the disk if a file has been deleted or replaced."""
        try:
            self.db.require_in_place()
        except StorageError as error:
            self._outage = self._outage or error
            self._work.set()

    def require_open(self) -> None:
        if self._outage:
            raise type(self._outage)(*self._outage.args)
        if threading.get_ident() != self._thread:
            raise InvalidState("call the orchestrator on the loop that opened it; see asyncio.run_coroutine_threadsafe")

    async def _recover(self) -> None:
        seq, row_seq = await queries.counters(self.db)
        world = World(self.config, tag=secrets.token_hex(2), seq=seq, row_seq=row_seq)
        with _collector_paused():
            stored = await queries.load_live(self.db)
            leftovers = [run for run in stored if isinstance(run, Run) and run.started_at is not None]
            old = self.world
            world.admitting, world.sending, world.closing = old.admitting, old.sending, old.closing
            step.apply(world, self.clock.now(), lifecycle.recover, stored)
        self.world, self._outage = world, None
        self._work.set()
        self._edges.recovered(leftovers)

    async def _write_forever(self, on_host_end: Callable[[], object]) -> None:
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
            except (SystemExit, KeyboardInterrupt):  # from a signal's handler
                self._drop_everything(Closed("the process is exiting"))
                on_host_end()
                raise

    async def _commit_group(self) -> None:
        if self._call_goes_on:
            await asyncio.sleep(0)
            self._call_goes_on = False
        self.require_open()
        self._work.clear()
        self._set_timer()
        changes = self.world.take_changes()
        self._being_written = changes.effects
        if changes.to_write:
            underway = self._perform_all if self._on_disk else None
            await self.db.transact(writes.statements(changes), underway, self._while_locked_out)
        self.require_open()
        self._being_written = None
        self._on_disk += changes.effects
        if changes.journal:
            self._edges.committed()
        if self._deferred or len(self._on_disk) < _WORTH_SPLITTING or not changes.to_write:
            self._perform_all()
        else:
            await self._overlap()
        if self._deferred:
            await self._run_deferred()
        # Only now: until the rows above were in, nothing could leave memory and make them stale.
        memory.forget(self.world, changes)
        if not (self.world.at_work or self._work.is_set()):
            self._watchers.settle(_AT_REST, None)

    async def _while_locked_out(self) -> None:
        """Go on deciding, so that neither a timeout nor a stop behind a deferred command waits for the lock."""
        self._perform_all()
        self._set_timer()
        if self._deferred:
            await self._run_deferred()

    async def _overlap(self) -> None:
        """Keep effects back until the next commit is under way, so that the loop and the disk work at once.

        If there is nothing to commit, half of them go ahead to make something.
        """
        if not self._work.is_set():
            self._work.set()
            self._perform(len(self._on_disk) // 2)
            await asyncio.sleep(0)

    def _perform_all(self) -> None:
        self._perform(len(self._on_disk))

    def _perform(self, count: int) -> None:
        for _ in range(count):
            effect = self._on_disk.popleft()
            if isinstance(effect, Settled):
                self._watchers.settle(effect.key, effect.value)
            self._edges.perform(effect)
        self._watchers.settle(_COMMITTED, None)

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
            resolve([command.outcome], error)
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
        self._being_written = None
        self._on_disk.clear()
        self._watchers.fail_all(error)
        resolve([command.outcome for command in self._deferred], error)
        self._deferred, self._blocked_lines = [], set()
