"""What a run of the suite found."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from errandry_spec.requirements import REQUIREMENTS, Level, Subject

Actor = Literal["case", "orchestrator", "executor", "model", "host"]
Outcome = Literal["passed", "failed", "not_run"]
STAYS_UP = "RUN-12"
"""What an executor breaks if it takes the suite down."""


class Moment(NamedTuple):
    seconds: float
    actor: Actor
    text: str


@dataclass(frozen=True)
class Result:
    """One case's outcome."""

    id: str
    summary: str
    tags: list[str]
    requirements: list[str]
    level: Level
    subject: Subject
    outcome: Outcome = "not_run"
    message: str = ""
    expected: str = ""
    happened: str = ""
    blocked_by: str | None = None
    """The requirement whose breach kept the case from its own check."""
    applies: bool = True
    """False if the executor lacks the capability."""
    known: bool = False
    """The known-failures file lists it."""
    seconds: float = 0
    timeline: list[Moment] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Result":
        return replace(cls(**fields), timeline=[Moment(*moment) for moment in fields["timeline"]])


def with_blame(results: Iterable[Result]) -> list[Result]:
    """A breach that no case of its own has caught still fails: the first case that it blocked stands for it."""
    results = list(results)
    caught = {id for result in results if result.outcome == "failed" for id in result.requirements}
    for index, result in enumerate(results):
        if result.blocked_by and result.blocked_by not in caught:
            breached = REQUIREMENTS[result.blocked_by]
            caught.add(breached.id)
            results[index] = replace(
                result,
                outcome="failed",
                blocked_by=None,
                requirements=[breached.id],
                level=breached.level,
                subject=breached.subject,
            )
    return results


@dataclass(frozen=True)
class Report:
    """The whole run."""

    target: str
    command: str
    """Runs the suite again on the same target."""
    cases: list[Result]
    capabilities: list[str] = field(default_factory=list)
    problem: str = ""
    """Why the executor couldn't be tested at all."""
    output: str = ""
    """The end of what the executor printed."""
    stale: list[str] = field(default_factory=list)
    """Entries of the known-failures file that no longer fail."""
    seconds: float = 0

    @property
    def failed(self) -> list[Result]:
        return [case for case in self.cases if case.outcome == "failed"]

    @property
    def breached(self) -> list[str]:
        """The MUSTs that failed, known failures aside."""
        failed = (case for case in self.failed if case.level == "MUST" and not case.known)
        return list(dict.fromkeys(id for case in failed for id in case.requirements))

    @property
    def untested(self) -> list[Result]:
        """The MUST cases that apply and didn't reach their check, other than through a known failure."""
        known = {id for case in self.failed if case.known for id in case.requirements}
        unreached = (case for case in self.cases if case.outcome == "not_run" and case.blocked_by not in known)
        return [case for case in unreached if case.applies and case.level == "MUST"]

    @property
    def exit_code(self) -> int:
        return 1 if self.breached or self.stale else 2 if self.problem or self.untested else 0

    @property
    def verdict(self) -> str:
        if self.breached:
            by_subject: dict[str, list[str]] = {}
            for id in self.breached:
                by_subject.setdefault(REQUIREMENTS[id].subject, []).append(id)
            faults = "; ".join(f"the {subject} breaks {', '.join(ids)}" for subject, ids in by_subject.items())
            return f"Doesn't conform: {faults}."
        if self.stale:
            return f"The known-failures file is stale. These don't fail: {', '.join(self.stale)}."
        if self.exit_code:
            return f"No verdict: {self.problem or f'{len(self.untested)} MUST cases could not be run.'}"
        if any(case.known and case.level == "MUST" for case in self.failed):
            return "Nothing fails but the known failures."
        return "Conforms."

    def rerun(self, case: Result) -> str:
        return f"{self.command} --case {case.id}"

    def tally(self, subject: Subject) -> str:
        outcomes = [case.outcome for case in self.cases if case.subject == subject]
        counts = (
            f"{outcomes.count(o)} {o.replace('_', ' ')}" for o in ("passed", "failed", "not_run") if o in outcomes
        )
        return ", ".join(counts) or "no cases"
