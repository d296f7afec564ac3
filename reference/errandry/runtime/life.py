"""One opening of an orchestrator, from taking the file to letting it go, however the host ends.

A task of its own sees it through, so no caller's cancellation can leave it half open or half closed. Real time bounds
every wait here, whatever the injected clock does.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from errandry.core import lifecycle
from errandry.errors import Closed, ErrandryError, InvalidState
from errandry.executors.protocol import RemoteExecutor
from errandry.exits import landed_in_asyncio
from errandry.runtime import background, upkeep
from errandry.runtime.background import Steadfast, log
from errandry.runtime.edges import Edges
from errandry.runtime.engine import Engine
from errandry.runtime.observers import cursor_after
from errandry.runtime.watchers import resolve
from errandry.store import queries

OVERTIME_SECONDS = 1  # past the grace period: for cancelled runs to confirm, and again for the last commit
_EXECUTOR_SECONDS = 5
_STRAY_SECONDS = 0.2


class Life:
    def __init__(self, engine: Engine, edges: Edges, commands: upkeep.Commands, *, paused: bool) -> None:
        self._engine = engine
        self._edges = edges
        self._loop = asyncio.get_running_loop()
        self._grace: asyncio.Future[float] = self._loop.create_future()  # set when it is told to close
        self._host_ends: asyncio.Future[None] = self._loop.create_future()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._opened = AsyncExitStack()
        self._opening = background.start(self._open(commands, paused), edges.runner.context)
        self._task = Steadfast(self._live(), self._hurry)

    @property
    def closing(self) -> bool:
        return self._grace.done()

    @property
    def closed(self) -> bool:
        return self._closed.done()

    async def opened(self) -> int:
        """Returns the cursor from before recovery. If this fails or is cancelled, nothing stays open."""
        try:
            await asyncio.wait([self._opening])
            if self._opening.cancelled():
                raise Closed("the orchestrator was closed while it was opening")
            cursor: int = self._opening.result()
        except BaseException:
            with suppress(ErrandryError):
                await self.close(0)
            raise
        return cursor

    async def close(self, grace_seconds: float) -> None:
        """The first call sets the grace period. It goes on even if its caller is cancelled, or is one of the runs."""
        if self.closed:
            return
        if asyncio.get_running_loop() is not self._loop:
            raise InvalidState("the orchestrator is still open on another event loop, and can be closed only there")
        self._begin_to_close(grace_seconds)
        await asyncio.shield(self._closed)

    def _begin_to_close(self, grace_seconds: float) -> None:
        if not self.closing:
            self._grace.set_result(grace_seconds)
            self._opening.cancel()
            self._engine.tell(lifecycle.stop_admitting)

    def _hurry(self) -> None:
        """Every task is being cancelled, agents included. Before any of them wakes, say that this is a shutdown."""
        if not self._host_ends.done():
            self._host_ends.set_result(None)
            self._edges.runner.host_ends = True
            self._begin_to_close(0)
            self._engine.tell(lifecycle.interrupt_runs)
            patience = self._engine.config.cancel_grace_seconds + 3 * OVERTIME_SECONDS
            self._loop.call_later(patience, self._give_up, landed_in_asyncio(sys.exception()))

    def _give_up(self, on_every_task: bool) -> None:
        """A shutdown is over by now, unless an exit from a signal's handler has left a task that nothing will wake."""
        self._engine.close()
        for task in asyncio.all_tasks() if on_every_task else (self._opening, self._task):
            self._engine.strays.add(task)
        self._engine.strays.cut_off()
        resolve([self._closed], None)

    async def _open(self, commands: upkeep.Commands, paused: bool) -> int:
        engine, stack = self._engine, self._opened
        stack.push_async_callback(engine.db.close)
        await engine.db.own()
        await queries.store_setting(engine.db, "config", engine.config.model_dump_json())
        if remote := self._edges.runner.remote:
            await remote.__aenter__()
            stack.push_async_callback(self._leave, remote)
        stack.push_async_callback(self._edges.observers.close)
        cursor = cursor_after(await queries.last_seq(engine.db))
        stack.callback(engine.close)
        await engine.open(self._edges, self._hurry, paused=paused)
        await engine.durable()
        chores = [upkeep.serve_requests(engine, commands), *([] if paused else [upkeep.prune_hourly(engine)])]
        for chore in map(background.start, chores):
            stack.callback(chore.cancel)
            stack.callback(engine.strays.add, chore)
        return cursor

    async def _live(self) -> None:
        try:
            async with self._opened:
                await asyncio.wait([self._grace])
                await asyncio.wait([self._opening])
                with suppress(ErrandryError):  # the engine is down, and the next opening recovers
                    await self._drain(self._grace.result())
        except Exception:
            log.exception("the orchestrator didn't close cleanly; the next opening recovers")
        finally:
            resolve([self._closed], None)
        strays = self._engine.strays
        while strays.tasks and not self._host_ends.done():  # they may take their time, for as long as the host lives
            await asyncio.wait([*strays.tasks, self._host_ends], return_when=asyncio.FIRST_COMPLETED)
        await strays.end_within(_STRAY_SECONDS)

    async def _drain(self, grace: float) -> None:
        engine, runner, sender = self._engine, self._edges.runner, self._edges.sender
        began, to_confirm = time.monotonic(), engine.config.cancel_grace_seconds

        def all_is_done() -> bool:
            return engine.all_written and not runner.live and not sender.in_flight

        engine.step(lifecycle.stop_admitting)
        await self._wait(lambda: all_is_done() or self._host_ends.done(), began + grace)
        if runner.live or not engine.all_written:
            engine.step(lifecycle.interrupt_runs)
            overtime = min(to_confirm, OVERTIME_SECONDS)
            deadline = max(began + to_confirm, time.monotonic() + overtime)
            await self._wait(lambda: all(live.reported for live in runner.live.values()), deadline)
            await self._wait(all_is_done, min(deadline, time.monotonic() + overtime))  # their users are being told
        engine.step(lifecycle.abandon_all)
        await self._wait(lambda: engine.all_written, time.monotonic() + OVERTIME_SECONDS)

    async def _wait(self, is_over: Callable[[], bool], deadline: float) -> None:
        while not is_over() and (left := deadline - time.monotonic()) > 0:
            with self._engine.watch_commits() as committed:
                self._engine.require_open()
                await asyncio.wait([committed], timeout=min(left, 0.05))  # a blocked disk commits nothing

    async def _leave(self, remote: RemoteExecutor) -> None:
        """In an ordinary task, since an executor's timeouts work by cancelling."""
        leaving = background.start(remote.__aexit__(None, None, None), self._edges.runner.context)
        await asyncio.wait([leaving], timeout=_EXECUTOR_SECONDS)
        if leaving.cancel():
            self._engine.strays.add(leaving)
        elif not leaving.cancelled():
            leaving.result()
