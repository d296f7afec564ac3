"""The lower bounds in pyproject.toml are the versions that `dev.py lowest` and `dev.py lowest-test` install."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
TOOLING = ("bench", "lint")  # these run only at the versions in constraints.txt
RAISED_BY_EXTRAS = {"jinja2", "pydantic"}


def versions(lines, operator):
    """Each package's lowest version with that operator; None if it has none."""
    found = {}
    for requirement in (Requirement(line) for line in lines if not line.startswith(("#", "errandry["))):
        named = [Version(each.version) for each in requirement.specifier if each.operator == operator]
        found.setdefault(canonicalize_name(requirement.name), []).extend(named)
    return {name: min(named, default=None) for name, named in found.items()}


def pins(file):
    return versions((ROOT / file).read_text("utf-8").splitlines(), "==")


def test_the_base_dependencies_are_pinned_at_their_floors():
    assert versions(PROJECT["dependencies"], ">=").items() - pins("constraints-lowest.txt").items() == set()


def test_they_stay_there_beside_the_extras_unless_one_needs_more():
    above = versions(PROJECT["dependencies"], ">=").items() - pins("constraints-lowest-test.txt").items()
    assert {name for name, _ in above} <= RAISED_BY_EXTRAS


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_an_extra_is_pinned_at_its_floors(extra):
    floors = versions(PROJECT["optional-dependencies"][extra], ">=")
    assert None not in floors.values()
    if extra not in TOOLING:
        assert floors.items() - pins("constraints-lowest-test.txt").items() == set()


@pytest.mark.parametrize("file", sorted(path.name for path in ROOT.glob("constraints*.txt")))
def test_pins_hold_no_address(file):
    assert "://" not in (ROOT / file).read_text("utf-8")
