"""Running cases."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from errandry_conformance import agent
from errandry_conformance.case import Case
from errandry_conformance.expectations import Unmet
from errandry_conformance.kit import Kit
from errandry_conformance.results import Result, with_blame
from errandry_conformance.stage import RUNS_PER_CASE, Stage
from errandry_spec.requirements import CAPABILITIES

_PROMPT_SECONDS = 1
_TIMEOUTS_PER_CASE = 12


async def run_cases(
    stage: Stage, cases: Sequence[Case], on_result: Callable[[Result], object] = lambda result: None
) -> list[Result]:
    """The executor's own cases go first, so that the others needn't wait for what it is known not to do."""
    results: dict[str, Result] = {}
    try:
        jobs, unfit = await try_out(stage), None
    except Unmet as unmet:
        jobs, unfit = 1, unmet
    slots = asyncio.Semaphore(jobs)

    async def run(case: Case) -> None:
        async with slots:
            results[case.id] = unmet_result(case, unfit) if unfit else await run_case(stage, case)
        on_result(results[case.id])

    for subject in ("executor", "orchestrator"):
        await asyncio.gather(*(run(case) for case in cases if case.subject == subject and not case.runs_alone))
    for case in cases:
        if case.runs_alone:
            await run(case)
    return with_blame(results[case.id] for case in cases)


async def try_out(stage: Stage) -> int:
    """Wait for a first run, learn whose loop it has, and return how many cases the executor can carry at once."""
    most = stage.settings.jobs
    if stage.wiretap:
        most = min(most, sum(node.hello.capacity for node in stage.wiretap.executor.nodes) // RUNS_PER_CASE or 1)
    async with Kit(stage, lanes={"main": most * RUNS_PER_CASE}) as kit:
        await kit.submit()
        await kit.wait(lambda: kit.turns, "RUN-1")
        try:
            first = await kit.turns[0].thinking(stage.settings.start_timeout)
        except Unmet as unmet:
            stray = stage.model.last_stray
            raise Unmet(unmet.expected, unmet.happened + (stray and f"; {stray}"), unmet.blame or "RUN-1") from None
        if first.body.get("user") == agent.SIGNATURE:
            stage.capabilities |= {"agent", "steering", "usage"}
        for jobs in range(most):
            wanted = (jobs + 1) * RUNS_PER_CASE
            for n in range(len(kit.turns), wanted):
                await kit.submit(session=f"{kit.chat}-{n}")

            def all_arrived(wanted: int = wanted) -> bool:
                return sum(turn.is_thinking for turn in kit.turns) == wanted

            if not await kit.wait(all_arrived, "RUN-4", _PROMPT_SECONDS if jobs else stage.settings.start_timeout):
                stage.broken |= set() if jobs else {"RUN-4"}
                return jobs or 1
    return most


async def run_case(stage: Stage, case: Case) -> Result:
    if case.capability and case.capability not in stage.capabilities:
        meaning = CAPABILITIES[case.capability]
        return case.result(applies=False, message=f"Only for the capability {case.capability}. {meaning}")
    began, limit = time.monotonic(), stage.settings.timeout * (_TIMEOUTS_PER_CASE + 2 * stage.settings.examples)
    kit = Kit(stage, case.requirements, **case.options)
    faults = stage.wiretap and stage.wiretap.faults
    async with kit:
        try:
            async with asyncio.timeout(limit):
                await case.function(kit)
                await kit.check_journal()
        except Unmet as error:
            unmet = error
        except TimeoutError:
            unmet = Unmet(f"the case to end within {limit:g} s", "it didn't")
        except Exception as error:
            unmet = Unmet("the case to reach its end", f"it met {error!r}")
        else:
            return case.result(outcome="passed", seconds=round(time.monotonic() - began, 3))
        if stage.wiretap and stage.wiretap.faults != faults and not case.needs_node:
            unmet = Unmet(unmet.expected, f"{unmet.happened}; meanwhile {stage.wiretap.last_fault}", unmet.blame)
        with suppress(Exception):
            await kit.read_journal()
        stage.broken |= {unmet.blame} if unmet.blame else set(case.requirements)
        return unmet_result(
            case, unmet, seconds=round(time.monotonic() - began, 3), timeline=list(kit.timeline.moments)
        )


def unmet_result(case: Case, unmet: Unmet, **fields: object) -> Result:
    fields |= {"expected": unmet.expected, "happened": unmet.happened, "message": str(unmet)}
    if unmet.blame in (None, *case.requirements):
        return case.result(outcome="failed", **fields)
    return case.result(blocked_by=unmet.blame, **fields)
