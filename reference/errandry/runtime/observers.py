"""Streams of client events. Each reads the journal at its own pace, so a slow one holds nothing up."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from errandry.core.records import Run
from errandry.errors import StorageError
from errandry.runtime import views
from errandry.runtime.engine import Engine
from errandry.store import queries

if TYPE_CHECKING:  # only a host that observes loads the events' models
    from errandry_spec.events import ClientEvent, Progress

CURSORS_PER_ENTRY = 2  # one journal entry gives two events at most
MAX_PROGRESS_BACKLOG = 1024
MAX_PAGES_READ_AT_CLOSE = 20


def cursor_after(seq: int) -> int:
    """The cursor that follows every event of that journal entry."""
    return (seq + 1) * CURSORS_PER_ENTRY - 1


class Stream(AsyncIterator["ClientEvent"]):
    def __init__(self, engine: Engine, after: int) -> None:
        self._engine = engine
        self._after = after
        self._read_up_to = after // CURSORS_PER_ENTRY - (after % CURSORS_PER_ENTRY == 0)
        self._ready: deque[ClientEvent] = deque()
        self._reading = asyncio.Lock()
        self.progress: deque[Progress] = deque(maxlen=MAX_PROGRESS_BACKLOG)
        self.news = asyncio.Event()
        self.closed = False

    async def __anext__(self) -> "ClientEvent":
        while True:
            # Progress comes after every stored event that preceded it.
            bound = self._ready[0].cursor if self._ready else (self._read_up_to + 1) * CURSORS_PER_ENTRY
            if self.progress and self.progress[0].cursor < bound:
                return self.progress.popleft()
            if self._ready:
                return self._ready.popleft()
            if self.closed:
                raise StopAsyncIteration
            self.news.clear()
            if not await self.read_page() and not self._ready:
                await self.news.wait()

    async def read_page(self) -> bool:
        from errandry.runtime import client_events

        async with self._reading:
            with suppress(StorageError):  # the commit that ends an outage is news
                entries = await queries.journal(self._engine.db, self._read_up_to)
                events = await client_events.derive(self._engine.db, entries)
                self._ready.extend(event for event in events if event.cursor > self._after)
                self._read_up_to = entries[-1].seq if entries else self._read_up_to
                return bool(entries)
        return False

    async def aclose(self) -> None:
        self.closed = True
        self.news.set()


class Observers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._streams: WeakSet[Stream] = WeakSet()

    def _cursor(self) -> int:
        return cursor_after(self._engine.world.seq)

    def stream(self, after: int | None) -> Stream:
        stream = Stream(self._engine, self._cursor() if after is None else after)
        self._streams.add(stream)
        return stream

    def wake(self) -> None:
        for stream in self._streams:
            stream.news.set()

    def progress(self, run: Run, data: Any) -> None:
        if not self._streams:
            return
        from errandry_spec.events import Progress

        at = views.moment(self._engine.clock.now())
        for stream in self._streams:
            stream.progress.append(
                Progress(
                    cursor=self._cursor(),
                    at=at,
                    chat_id=run.chat_id,
                    session_id=run.session_id,
                    run_id=run.id,
                    data=data,
                )
            )
        self.wake()

    async def close(self) -> None:
        """Read each stream's last events while the file is still open."""
        for stream in list(self._streams):
            for _ in range(MAX_PAGES_READ_AT_CLOSE):
                if stream.closed or not await stream.read_page():
                    break
            await stream.aclose()
