"""All that happens in one case, and waiting for it."""

import asyncio
import time
from collections.abc import Callable

from errandry_conformance.results import Actor, Moment

_TICK = 0.05
MAX_MOMENTS = 400


class Timeline:
    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self._began = time.monotonic()
        self._news = asyncio.Event()

    def note(self, actor: Actor, text: str) -> None:
        self.moments.append(Moment(round(time.monotonic() - self._began, 4), actor, text))
        del self.moments[:-MAX_MOMENTS]
        self._news.set()

    async def wait(self, holds: Callable[[], object], seconds: Callable[[], float]) -> bool:
        """Whether `holds` came true in time. Time is counted in ticks, so a busy machine stretches it."""
        waited, began = 0.0, time.monotonic()
        while not holds():
            if max(waited, (time.monotonic() - began) / 4) >= seconds():
                return False
            self._news.clear()
            try:
                async with asyncio.timeout(_TICK):
                    await self._news.wait()
            except TimeoutError:
                waited += _TICK
        return True
