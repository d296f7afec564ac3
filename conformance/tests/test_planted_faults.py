"""The suite catches each fault that the model checker's tests plant in the core."""

import pytest
from checking.planted import FAULTS, planted

from errandry_conformance.cases import select
from errandry_conformance.settings import Settings
from errandry_conformance.suite import run_case
from errandry_conformance.targets import staged

CAUGHT_BY = {
    "unseen-steering-is-kept": "unseen-steering-gets-its-own-turn",
    "yield-outlives-its-lost-run": "yield-lapses-with-its-lost-run",
    "turns-may-wait-for-each-other": "turns-that-wait-for-turns-do-not-deadlock",
    "failure-consumes-events": "failed-event-is-retried-with-backoff",
    "dead-letter-is-not-reported": "last-failure-makes-a-dead-letter",
    "attempts-never-run-out": "last-failure-makes-a-dead-letter",
    "only-success-is-reported": "childs-failure-spares-its-parent",
    "user-turns-starve-events": "user-traffic-does-not-starve-a-result",
    "one-chat-keeps-the-lane": "flood-does-not-starve-another-chat",
    "restart-keeps-started-runs": "crashed-continuation-is-repeated",
    "turn-stop-leaves-events-pending": "stopping-a-turn-spares-the-rest",
    "stop-leaves-replies-unsent": "stop-withdraws-replies-but-not-notices",
    "stop-spares-queued-messages": "stop-cancels-everything",
    "reset-keeps-old-events": "reset-forgets-the-conversation",
    "reset-is-not-stored": "reset-survives-a-crash",
    "waiting-keeps-the-permit": "foreground-chain-runs-on-one-permit",
    "failure-leaks-the-permit": "every-ending-frees-the-permit",
    "wait-returns-without-a-permit": "wait-returns-only-with-a-permit",
    "cancellation-is-not-signalled": "stop-drops-the-model-call",
    "grace-period-never-ends": "grace-period-bounds-a-stop",
    "cancelled-run-may-still-act": "stopping-run-can-start-and-say-nothing",
    "cancellation-skips-grandchildren": "cancellation-reaches-the-whole-tree-at-once",
    "result-poses-as-the-user": "completion-is-not-the-users-answer",
    "reply-goes-to-the-latest-route": "reply-goes-to-the-spawns-thread",
    "each-attempt-writes-a-row": "continuation-writes-no-user-row",
    "turn-takes-anothers-result": "user-turn-takes-only-its-own-events",
    "sub-agent-speaks-to-the-chat": "child-never-speaks-to-the-chat",
}


async def result_of(case_id):
    [case] = select([case_id], on_node=False)
    async with staged(Settings(timeout=2, capability=["agent", "steering", "usage"])) as stage:
        return await run_case(stage, case)


@pytest.mark.parametrize("name", FAULTS)
async def test_a_case_that_passes_fails_once_the_fault_is_planted(name):
    assert (await result_of(CAUGHT_BY[name])).outcome == "passed"
    with planted(FAULTS[name]):
        assert (await result_of(CAUGHT_BY[name])).outcome == "failed"
