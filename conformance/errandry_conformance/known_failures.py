"""The file of cases that are known to fail: one id to a line, with `#` for comments."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from errandry_conformance.results import Report


def read(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise UnicodeError(f"{path} should be saved as UTF-8") from None
    return [id for line in lines if (id := line.partition("#")[0].strip())]


def applied(report: Report, known: Sequence[str], *, every_case: bool) -> Report:
    """An entry is stale if its case passed, or if there is no such case."""
    outcomes = {case.id: case.outcome for case in report.cases}
    stale = [id for id in known if outcomes.get(id) == "passed" or (every_case and outcomes and id not in outcomes)]
    cases = [replace(case, known=case.outcome == "failed" and case.id in known) for case in report.cases]
    return replace(report, cases=cases, stale=stale)
