"""Running cases one at a time from synchronous code, such as a test runner's."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from errandry_conformance.case import Case
from errandry_conformance.expectations import Unmet
from errandry_conformance.results import Result
from errandry_conformance.settings import Settings
from errandry_conformance.stage import Stage
from errandry_conformance.suite import run_case, try_out, unmet_result
from errandry_conformance.targets import Factory, Untestable, staged


class Rig:
    """The executor is set up once, and again only if the target changes."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # which leaves the current loop alone
        self._opened = AsyncExitStack()
        self._target: Factory | Settings | None = None
        self._stage: Stage | Unmet | Untestable = Untestable("the fixture gave None")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._runner:
            self._runner.run(self._opened.aclose())

    def run(self, target: Factory | Settings, case: Case) -> Result:
        if case.needs_node and not (isinstance(target, Settings) and target.is_node):
            return case.result(applies=False, message="The executor isn't a node.")
        if target != self._target:
            self._target, self._stage = target, self._runner.run(self._set_up(target))
        if isinstance(self._stage, Untestable):
            return case.result(message=str(self._stage))
        if isinstance(self._stage, Unmet):
            return unmet_result(case, self._stage)
        return self._runner.run(run_case(self._stage, case))

    async def _set_up(self, target: Factory | Settings) -> Stage | Unmet | Untestable:
        await self._opened.aclose()
        settings, factory = (target, None) if isinstance(target, Settings) else (Settings(), target)
        try:
            stage = await self._opened.enter_async_context(staged(replace(settings, jobs=1), factory))
            await try_out(stage)
        except (Unmet, Untestable) as error:
            return error
        return stage
