"""The model checker can fail, tells a failure briefly, and counts states honestly."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from checking.planted import FAULTS, planted

from errandry.checking import report, worlds
from errandry.checking.explorer import explore
from errandry.checking.fingerprint import fingerprint
from errandry.checking.model import Model
from errandry.checking.moves import KINDS, possible
from errandry.checking.promises import PROMISES
from errandry.checking.snapshot import Snapshot
from errandry.checking.worlds import ANY, Bounds
from errandry.cli import main

SMALL = Bounds("small", {"message": 1, "spawn": 1, "fail": ANY, "stop crash": 1})


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_breaks_the_expected_invariant(fault):
    with planted(fault):
        found = explore(*worlds.named([fault.world])).counterexample
    assert found and found.invariant == fault.invariant, str(found)


def test_every_seam_and_every_promise_has_planted_faults():
    seams = Counter(fault.seam for fault in FAULTS.values())
    assert all(seams[f"A{number}"] >= 2 for number in range(1, 6))
    assert {promise.__name__ for promise in PROMISES} <= {fault.invariant for fault in FAULTS.values()}


def test_a_fault_that_no_longer_applies_is_an_error():
    outdated = FAULTS["failure-consumes-events"]._replace(old="words that are gone")
    with pytest.raises(LookupError, match="no longer applies"), planted(outdated):
        pass


def test_a_counterexample_is_a_shortest_sequence():
    with planted(FAULTS["only-success-is-reported"]):
        found = explore(replace(SMALL, allows={"message": 2, "spawn": 2, "fail": ANY})).counterexample
    assert [move for move, _ in found.steps] == ["ann writes in a", "run1 spawns a child", "run2 fails"]
    assert str(found).endswith("one_completion_per_task: task1 ended with no completion event")


def test_ids_and_the_time_of_day_make_no_state_distinct(monkeypatch):
    """This fails if a record gains an id, a counter or a time that the fingerprint takes as it is."""
    bounds = Bounds("varied", {"message": 1, "spawn spawn_group": 1, "signal yield wait fail stop": 1}, slow_chat=True)
    first, config = explore(bounds), bounds.start().world.config
    monkeypatch.setattr(Bounds, "start", lambda self: Model(config, slow_chat=True, now=1.5e9, seq=777))
    assert explore(bounds).fingerprints == first.fingerprints
    assert first.states > 20 and first.counterexample is None


def test_work_that_has_ended_makes_no_state_distinct():
    """Endless messages, stops, resets and crashes would otherwise never run out of states."""
    endless = Bounds("endless", {"message stop reset crash fail": ANY}, {"max_queued_messages": 1})
    result = explore(endless)
    assert result.counterexample is None
    assert result.states < 30 < result.moves


def futures_of_merged_states(bounds, walks):
    """On random walks: pairs of the moves and next states that two states with one fingerprint have."""
    chance, known, kinds = random.Random(0), {}, bounds.pools()
    for _ in range(walks):
        model = bounds.start()
        for _ in range(12):
            snapshot, future, copies = Snapshot(model), [], []
            for kind, *ids in (move for move in possible(model) if move[0] in kinds):
                copies.append(snapshot.copy())
                KINDS[kind].play(copies[-1], *ids)
                future.append((kind, fingerprint(copies[-1])))
            if (earlier := known.setdefault(fingerprint(model), future)) is not future:
                yield earlier, future
            model = chance.choice(copies)


@pytest.mark.parametrize("bounds", worlds.QUICK, ids=lambda bounds: bounds.name)
def test_states_that_count_as_one_have_the_same_future(bounds):
    pairs = list(futures_of_merged_states(bounds, walks=5))
    assert pairs
    assert [first for first, _ in pairs] == [second for _, second in pairs]


def test_every_kind_of_move_is_allowed_in_some_world():
    assert {kind for bounds in worlds.FULL for kind in bounds.pools()} == set(KINDS)


def test_a_transition_that_no_world_takes_is_named():
    missing = report.unreached([explore(SMALL)])
    assert "Inbox lease: replay, from dead_letter to pending" in missing
    assert "AgentRun: start, from queued to active" not in missing


def test_the_command_explores_one_world(capsys):
    assert main(["check", "--world", "busy-user", "--jobs", "1"]) == 0
    assert "No violation in" in capsys.readouterr().out


def test_the_command_names_the_worlds_when_given_an_unknown_one(capsys):
    assert main(["check", "--world", "nowhere"]) == 1
    assert "busy-user" in capsys.readouterr().err
