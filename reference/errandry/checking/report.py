"""Exploring many worlds, each in a process of its own, and printing what was found."""

import asyncio
import signal
import time
from collections.abc import Iterable, Sequence
from multiprocessing import get_context

from errandry.checking.explorer import Result, explore
from errandry.checking.worlds import Bounds
from errandry_statemachines import BY_JOURNAL_NAME, MACHINES

_ROW = "{:<28} {:>10} {:>11} {:>6} {:>8}"


def unreached(results: Iterable[Result]) -> list[str]:
    """The machines' transitions that no world took."""
    reached = {(BY_JOURNAL_NAME[name], *step) for result in results for name, *step in result.reached}
    return [
        f"{machine.title}: {step.trigger}, from {step.source} to {step.target}"
        for machine in MACHINES
        for step in machine.steps
        if (machine, step.trigger, step.source, step.target) not in reached
    ]


async def check(worlds: Sequence[Bounds], jobs: int | None = None, *, every_transition: bool = True) -> bool:
    """Returns whether all is well. It stops at the first counterexample."""
    began, results = time.monotonic(), []
    print(_ROW.format("world", "states", "moves", "depth", "seconds"), flush=True)
    # Ctrl-C is for this process alone, which then ends the others.
    with get_context("spawn").Pool(jobs or None, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        finished: asyncio.Queue[Result | BaseException] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(outcome: Result | BaseException) -> None:
            loop.call_soon_threadsafe(finished.put_nowait, outcome)

        for bounds in worlds:
            pool.apply_async(explore, [bounds], callback=put, error_callback=put)
        for _ in worlds:
            result = await finished.get()
            if isinstance(result, BaseException):
                raise result
            results.append(result)
            figures = f"{result.states:,}", f"{result.moves:,}", result.depth, f"{result.seconds:.1f}"
            print(_ROW.format(result.world, *figures), flush=True)
            if result.counterexample:
                print(f"\nA counterexample in the world {result.world}:\n{result.counterexample}")
                return False
    distinct = len(set().union(*(result.fingerprints for result in results)))
    print(f"\nNo violation in {distinct:,} distinct states, in {time.monotonic() - began:.0f} s.")
    if not every_transition:
        return True
    missing, total = unreached(results), sum(len(machine.steps) for machine in MACHINES)
    print(f"Reached {total - len(missing)} of the machines' {total} transitions.", *missing, sep="\n  not reached: ")
    return not missing
