import re

import pytest

from errandry_spec.requirements import AREAS, CAPABILITIES, REQUIREMENTS, TAGS, in_area


@pytest.mark.parametrize("area", AREAS)
def test_an_area_is_numbered_from_one_and_has_one_subject(area):
    requirements = in_area(area)
    assert [r.id for r in requirements] == [f"{area}-{n + 1}" for n in range(len(requirements))]
    assert len({r.subject for r in requirements}) == 1


def test_each_requirement_is_one_sentence_with_one_level():
    for requirement in REQUIREMENTS.values():
        assert set(re.findall(r"\b(MUST|SHOULD|MAY)\b", requirement.text)) == {requirement.level}, requirement.id
        assert requirement.text.endswith(".") and ". " not in requirement.text, requirement.id
        assert requirement.area in AREAS
        assert requirement.capability in (None, *CAPABILITIES)


def test_every_tag_has_a_meaning():
    counts = {"S15.": 11, "A": 5, "B": 6, "C": 4}
    assert list(TAGS) == [f"{prefix}{n + 1}" for prefix, count in counts.items() for n in range(count)]
