"""Requirements with their cases, and the tables that lead from one to the other."""

import inspect
import re
from collections.abc import Iterable
from pathlib import Path

from errandry_conformance.cases import all_cases
from errandry_spec.export import statement
from errandry_spec.requirements import AREAS, REQUIREMENTS, TAGS, Requirement, in_area
from sitebuild import ROOT
from sitebuild.markup import table


def pages_by_area() -> dict[str, str]:
    """Which page of the specification includes each area."""
    return {
        area: f"/spec/{page.name}"
        for page in ROOT.glob("spec/*.md")
        for area in re.findall(r"<!-- include: requirements (\w+) -->", page.read_text("utf-8"))
    }


def _case_links(ids: Iterable[str]) -> str:
    return ", ".join(f"[{id}](/docs/coverage.md#case-{id})" for id in ids)


def _tested_by(requirement: Requirement) -> str:
    cases = _case_links(case.id for case in all_cases() if requirement.id in case.requirements)
    return cases or f"No case. {requirement.untested or ''}"


def requirements(area: str) -> str:
    entries = (
        f"**{each.id}** {statement(each)}<small>{_tested_by(each)}</small>\n{{: .requirement #{each.id} }}\n"
        for each in in_area(area)
    )
    return "\n".join([f"### {AREAS[area]}\n", *entries])


def tables() -> str:
    cases, pages = all_cases(), pages_by_area()
    links = {id: f"[{id}]({pages[each.area]}#{id}){{: .id }}" for id, each in REQUIREMENTS.items()}
    tested = {id for case in cases for id in case.requirements}
    parts = [f"{len(cases)} cases test {len(tested)} of the {len(REQUIREMENTS)} requirements.\n"]
    for subject in ("executor", "orchestrator"):
        rows = ((links[id], r.level, _tested_by(r)) for id, r in REQUIREMENTS.items() if r.subject == subject)
        parts += [f"## Requirements of an {subject}\n", table(("Requirement", "Level", "Cases"), rows)]
    tags = ((f"`{tag}`", about, _case_links(c.id for c in cases if tag in c.tags)) for tag, about in TAGS.items())
    parts += ["## Tags\n", table(("Tag", "Stands for", "Cases"), tags), "## Cases\n"]
    for case in cases:
        file = Path(inspect.getfile(case.function)).resolve().relative_to(ROOT).as_posix()
        source = f"[{file}](/{file}#L{inspect.getsourcelines(case.function)[1]})"
        about = ", ".join([*(links[id] for id in case.requirements), *case.tags, source])
        summary = " ".join(case.summary.split())
        parts.append(f"**{case.id}** {summary}<small>{about}</small>\n{{: .requirement #case-{case.id} }}\n")
    return "\n".join(parts)
