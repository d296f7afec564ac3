"""Scenarios that Hypothesis generates, and shrinks if one fails."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from errandry import QueueFull
from errandry_conformance.case import case
from errandry_conformance.expectations import Unmet, expect
from errandry_conformance.kit import Kit
from errandry_conformance.results import Moment
from errandry_conformance.stage import Stage
from errandry_conformance.turn import Turn

# A move, and which of the runs that are calling the model makes it. The simplest come first, for shrinking.
Scenario = list[tuple[str, int]]
_MOVES = ("answer", "write", "spawn", "echo", "fail", "spawn", "write", "yield", "cancel", "advance", "stop", "crash")
_MOST_CALLS = 5  # in one run, so as to stay below any loop's limit on steps
_SHRINKING_TIMEOUTS = 3


class Failure(NamedTuple):
    unmet: Unmet
    story: list[str]
    moments: list[Moment]


@case("STATE-1", tags=["A1", "A2", "A3", "A4", "A5"])
async def generated_scenarios(kit: Kit) -> None:
    """Random messages, spawns, endings, stops, timeouts and crashes give journals that the machines allow."""
    loop, failures = asyncio.get_running_loop(), list[Failure]()
    settings, give_up_at = kit.stage.settings, float("inf")

    def attempt(scenario: Scenario) -> None:
        nonlocal give_up_at
        if time.monotonic() > give_up_at:
            return
        stage = replace(kit.stage, settings=replace(settings, timeout=settings.timeout / 5)) if failures else kit.stage
        if failure := asyncio.run_coroutine_threadsafe(_play(stage, scenario), loop).result():
            if not failures or failure.unmet.blame == failures[0].unmet.blame:
                failures.append(failure)
            shrinking = 0 if failure.unmet.blame in stage.broken else _SHRINKING_TIMEOUTS * settings.timeout
            give_up_at = min(give_up_at, time.monotonic() + shrinking)
            raise failure.unmet

    def search() -> None:
        import hypothesis  # late, since it is slow to import and only this case needs it
        from hypothesis import strategies as st

        hypothesis.configuration.set_hypothesis_home_dir(kit.stage.folder / "hypothesis")
        stretch = st.lists(st.tuples(st.sampled_from(_MOVES), st.integers(0, 3)), max_size=12)
        # Several lists joined, since one is mostly short, and a least length would get in the way of shrinking.
        scenarios = st.tuples(*[stretch] * 5).map(lambda stretches: list(chain.from_iterable(stretches)))
        tuned = hypothesis.settings(
            max_examples=settings.examples,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
        )
        with suppress(Unmet, hypothesis.errors.Flaky):  # which giving up looks like
            hypothesis.seed(settings.seed)(tuned(hypothesis.given(scenarios)(attempt)))()

    try:
        await asyncio.to_thread(search)
    finally:
        give_up_at = 0
    if failures:
        unmet, story, kit.timeline.moments = min(reversed(failures), key=lambda failure: len(failure.story))
        raise Unmet(unmet.expected, f"{unmet.happened} (seed {settings.seed}: {'; '.join(story)})", unmet.blame)


async def _play(stage: Stage, scenario: Scenario) -> Failure | None:
    story: list[str] = []
    async with Kit(stage, lanes={"main": 1, "subagent": 3}, max_depth=2, max_attempts=2) as kit:
        try:
            for move, choice in scenario:
                await _move(kit, move, choice, story)
                await kit.settle()
            story.append("stop")
            await kit.stop()
            await kit.check_journal()
            expect("the runs left after the last stop", await kit.bot.runs(), [])
            await kit.completes(kit.bot.idle(), "idle")
        except Unmet as unmet:
            return Failure(unmet, story, list(kit.timeline.moments))
    return None


async def _move(kit: Kit, move: str, choice: int, story: list[str]) -> None:
    live = [turn for turn in kit.turns if not turn.outcome.done()]
    if move in ("advance", "stop", "crash"):
        story.append(move)
        await (kit.advance(10**choice) if move == "advance" else kit.stop() if move == "stop" else kit.crash())
    elif move == "write" or not live:
        story.append("write")
        with suppress(QueueFull):
            await kit.submit(principal=choice % 2)
    else:
        turn = live[choice % len(live)]
        move = move if _can(turn, move) else "answer"
        story.append(f"{turn.name}: {move}")
        await _act(kit, turn, move)


def _can(turn: Turn, move: str) -> bool:
    if move == "cancel":
        return bool(turn.task_id)
    tool = {"spawn": "agent_spawn", "yield": "agent_yield", "echo": "echo"}.get(move)
    return tool is None or (turn.ctx.allows(tool) and len(turn.tool_calls) < _MOST_CALLS)


async def _act(kit: Kit, turn: Turn, move: str) -> None:
    match move:
        case "spawn":
            await turn.calls("agent_spawn", task="an errand")
        case "echo":
            await turn.calls("echo")
        case "yield":
            await turn.tries("agent_yield", timeout_seconds=50)
            await turn.answers()
        case "cancel":
            await kit.completes(kit.bot.cancel(turn.task_id), "the cancellation")
        case "fail":
            await turn.fails()
        case _:
            await turn.answers(f"from {turn.name}")
