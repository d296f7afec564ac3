"""The cases cover the specification."""

from collections import Counter

import pytest

from errandry_conformance.cases import all_cases, select
from errandry_spec.requirements import REQUIREMENTS, TAGS


def test_every_requirement_has_a_case_or_a_reason_but_not_both():
    tested = {id for case in all_cases() for id in case.requirements}
    assert tested == {id for id, requirement in REQUIREMENTS.items() if not requirement.untested}


def test_every_tag_has_a_case_and_every_seam_several():
    counts = Counter(tag for case in all_cases() if not case.needs_node for tag in case.tags)
    assert counts.keys() == TAGS.keys()
    assert all(counts[f"A{n}"] >= 5 for n in range(1, 6))


def test_a_case_has_its_own_id_a_summary_and_one_kind_of_requirement():
    assert len({case.id for case in all_cases()}) == len(all_cases())
    for case in all_cases():
        kinds = {(r.level, r.subject, r.capability) for r in map(REQUIREMENTS.get, case.requirements)}
        assert case.summary and len(kinds) == 1, case.id


@pytest.mark.parametrize("pattern", ["yield-timeout-keeps-child", "yield-3", "YIELD-*", "S15.6", "timeout-keeps"])
def test_a_pattern_is_an_id_a_requirement_a_tag_a_glob_or_a_part(pattern):
    chosen = [case.id for case in select([pattern], on_node=False)]
    assert "yield-timeout-keeps-child" in chosen and len(chosen) < 8


def test_a_tag_does_not_match_those_that_begin_with_it():
    assert all("S15.1" in case.tags for case in select(["S15.1"], on_node=False))
