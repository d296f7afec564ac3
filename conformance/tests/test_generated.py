"""Generated scenarios find a fault, and shrink it."""

import re

from errandry import LocalExecutor
from errandry_conformance.cases import select
from errandry_conformance.settings import Settings
from errandry_conformance.suite import run_cases
from errandry_conformance.targets import staged


def garbles_continuations(agent):
    async def garbling(ctx):
        answer = await agent(ctx)
        return "garbled" if ctx.trigger == "continuation" else answer

    return LocalExecutor(garbling)


async def test_a_failure_is_shrunk_and_names_its_seed():
    async with staged(Settings(examples=50, seed=1, timeout=20), garbles_continuations) as stage:
        [result] = await run_cases(stage, select(["generated-scenarios"], on_node=False))
    assert (result.outcome, result.requirements) == ("failed", ["RUN-5"])
    story = re.search(r"\(seed 1: (.*)\)", result.happened)[1].split("; ")
    assert sum("spawn" in move for move in story) == 1 and len(story) <= 6
