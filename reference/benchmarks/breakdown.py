"""Where a round trip's time goes, by sampling the event loop's innermost frame. It needs Unix timers."""

import gc
import signal
import time
from collections import Counter
from pathlib import Path
from types import FrameType

from workload import CONFIG, agent, round_trips

from errandry import Orchestrator

# The first that begins a frame's module name claims it.
PARTS = {
    "selectors": "Waiting for the writer's thread",
    "errandry.store": "Encoding rows",
    "pydantic": "Building and checking models",
    "errandry_spec": "Building and checking models",
    "transitions": "Firing the machines",
    "errandry_statemachines": "Firing the machines",
    "errandry.core": "The core's decisions",
    "errandry": "The runtime, the tools and the context",
    "asyncio": "asyncio",
}


class _Sampler:
    def __init__(self) -> None:
        self.spent: Counter[str] = Counter()
        self._since = time.perf_counter()
        self._collecting = False

    def sample(self, number: int, frame: FrameType | None) -> None:
        while frame and not self._collecting and frame.f_code.co_filename != __file__:
            module = frame.f_globals.get("__name__", "")
            if part := next((part for name, part in PARTS.items() if module.startswith(name)), None):
                now = time.perf_counter()
                self.spent[part] += now - self._since
                self._since = now
                return
            frame = frame.f_back

    def time_collection(self, phase: str, info: object) -> None:
        """No signal is handled during a collection, so its time would go to whatever ran next."""
        if phase == "start":
            self._collecting, self._began = True, time.perf_counter()
        else:
            took = time.perf_counter() - self._began
            self.spent["Python's garbage collector"] += took
            self._since, self._collecting = self._since + took, False


async def microseconds(folder: Path, total: int, through: str) -> dict[str, float]:
    async with Orchestrator(folder / "bot.db", agent, config=CONFIG) as bot:
        await round_trips(bot, 1, 10)
        sampler = _Sampler()
        gc.callbacks.append(sampler.time_collection)
        signal.signal(signal.SIGALRM, sampler.sample)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        await round_trips(bot, 64, total // 64, through)
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.callbacks.remove(sampler.time_collection)
    return {part: seconds / total * 1e6 for part, seconds in sampler.spent.most_common()}
