from types import SimpleNamespace

import pytest

from errandry_statemachines import LEASE, MACHINES, RUN, Cause, IllegalTrigger

NOW = Cause(now=10)


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.title)
def test_a_trigger_outside_the_table_is_an_error_and_changes_nothing(machine):
    legal = {(step.source, step.trigger) for step in machine.steps}
    for state in machine.states:
        for trigger in {"no_such_trigger", *(step.trigger for step in machine.steps)}:
            if (state, trigger) not in legal:
                subject = SimpleNamespace(state=state)
                with pytest.raises(IllegalTrigger, match="no such step"):
                    machine.fire(subject, trigger, NOW)
                assert vars(subject) == {"state": state}


def test_a_guard_that_refuses_is_named():
    run = SimpleNamespace(state="queued", permit=False)
    with pytest.raises(IllegalTrigger, match="has_permit must hold"):
        RUN.fire(run, "start", NOW)
    assert run.state == "queued"


@pytest.mark.parametrize(
    ("came_from", "last_attempt", "target"),
    [("pending", False, "pending"), ("held", False, "held"), ("held", True, "dead_letter")],
)
def test_the_first_step_whose_guard_passes_is_taken(came_from, last_attempt, target):
    event = SimpleNamespace(state="leased", lease="run_1", came_from=came_from)
    LEASE.fire(event, "fail", Cause(10, "run_1", last_attempt))
    assert event.state == target


@pytest.mark.parametrize("trigger", ["consume", "fail", "release"])
def test_a_stale_token_cannot_end_a_lease(trigger):
    event = SimpleNamespace(state="leased", lease="run_2", came_from="held")
    with pytest.raises(IllegalTrigger):
        LEASE.fire(event, trigger, Cause(10, "run_1", last_attempt=True))
    assert event.state == "leased"
