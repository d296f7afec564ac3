"""Time, which is injected."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the Unix epoch. It never goes back."""

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running event loop, soon if `when` has passed."""

    def catch_up(self) -> None:
        """No deadline is pending, so this is the moment to make up for lost time."""


class SystemClock:
    """The wall clock, read once and then carried on, so that a step of it fires or delays no deadline."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return self._offset + time.monotonic()

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(when - self.now(), callback)

    def catch_up(self) -> None:
        """After a suspend or a late time sync. Else the next restart would take fresh work for stale."""
        self._offset = max(self._offset, time.time() - time.monotonic())


class _ManualTimer:
    def __init__(self, timers: "dict[_ManualTimer, float]", callback: Callable[[], object]) -> None:
        self._timers = timers
        self.callback = callback

    def cancel(self) -> None:
        self._timers.pop(self, None)


class ManualClock:
    """For tests: time passes only in `advance`."""

    def __init__(self, now: float = 1_800_000_000) -> None:
        self._now = now
        self._timers: dict[_ManualTimer, float] = {}

    def now(self) -> float:
        return self._now

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        if when <= self._now:
            return asyncio.get_running_loop().call_soon(callback)
        timer = _ManualTimer(self._timers, callback)
        self._timers[timer] = when
        return timer

    def catch_up(self) -> None:
        """It is never behind."""

    def advance(self, seconds: float) -> None:
        """Jump ahead. A deadline that the jump sets, such as a grace period, counts from the new time."""
        self._now += seconds
        for timer in sorted(self._timers, key=self._timers.__getitem__):
            if self._timers.get(timer, float("inf")) <= self._now:
                timer.cancel()
                timer.callback()


async def sleep(clock: Clock, seconds: float) -> None:
    over = asyncio.Event()
    timer = clock.call_at(clock.now() + seconds, over.set)
    try:
        await over.wait()
    finally:
        timer.cancel()
