from itertools import product

import pytest

from errandry_statemachines import MACHINES, RUN, diagrams


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.title)
def test_the_arrows_stand_for_exactly_the_steps(machine):
    drawn = [
        step for arrow in diagrams.arrows(machine) for step in product(arrow.triggers, arrow.sources, arrow.targets)
    ]
    assert sorted(drawn) == sorted(step[:3] for step in machine.steps)


def test_shared_exits_and_endings_take_one_arrow():
    arrows = diagrams.arrows(RUN)
    assert (("active", "waiting"), ("failed",), ("fail",)) in arrows
    assert [set(arrow.targets) for arrow in arrows if "follow" in arrow.triggers] == [RUN.terminal]
