"""The prose of the specification keeps step with the code."""

import json
import re
from pathlib import Path

import pytest

import errandry
from errandry.core.outbox import NOTICES
from errandry_spec.requirements import AREAS, TAGS
from errandry_spec.runs import RunBrief
from errandry_spec.tools import TOOLS

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.stem: path.read_text("utf-8") for path in ROOT.glob("spec/*.md") if path.stem != "requirements"}
PROSE = "\n".join(PAGES.values())
ENGINE = "\n".join(path.read_text("utf-8") for path in Path(errandry.__file__).parent.rglob("*.py"))


def first_column(page, heading):
    section = PAGES[page].split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return {
        code for row in re.findall(r"^\| (.*?) \|", section, re.MULTILINE)[1:] for code in re.findall(r"`(\w+)`", row)
    }


def test_each_area_of_requirements_is_on_one_page():
    assert sorted(re.findall(r"<!-- include: requirements (\w+) -->", PROSE)) == sorted(AREAS)


def test_each_tool_has_a_section():
    assert re.findall(r"<!-- include: tool (\w+) -->", PAGES["tools"]) == [arguments.tool for arguments in TOOLS]


def test_each_decision_has_a_rationale():
    assert re.findall(r"^## (\w\d):", PAGES["rationale"], re.MULTILINE) == [tag for tag in TAGS if tag[0] != "S"]


def test_the_example_brief_is_whole_and_valid():
    example = PAGES["executors"].split("```json")[1].split("```")[0]
    assert RunBrief.model_validate_json(example).model_dump(mode="json") == json.loads(example)


def test_the_notices_are_the_engines():
    assert first_column("codes", "Notices") == set(NOTICES)


def test_each_tool_error_that_the_engine_raises_is_listed():
    raised = set(re.findall(r'raise ToolError\((?:[^\n]*|\n[^\n]*), "(\w+)"\s*\)', ENGINE))
    assert "child_limit" in raised
    assert raised <= first_column("tools", "Errors")


@pytest.mark.parametrize(
    ("page", "heading"), [("tools", "Errors"), ("codes", "Runs and tasks"), ("codes", "Events"), ("codes", "Messages")]
)
def test_each_listed_code_is_in_the_engine(page, heading):
    codes = first_column(page, heading)
    assert codes
    assert [code for code in codes if f'"{code}"' not in ENGINE] == []


def test_each_limit_that_is_named_is_a_setting():
    named = set(
        re.findall(r"`(max_\w+|\w+_(?:timeout|grace|backoff|after)_seconds)`", PROSE.replace(PAGES["wire"], ""))
    )
    assert named - set(errandry.Config.model_fields) == {"max_steps"}  # a reason
