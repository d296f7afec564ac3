"""A case, and the list of them."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from errandry_conformance.kit import Kit
from errandry_conformance.results import STAYS_UP, Result
from errandry_spec.requirements import REQUIREMENTS, Level, Subject

CaseFunction = Callable[[Kit], Awaitable[None]]
REGISTERED: list["Case"] = []


@dataclass(frozen=True)
class Case:
    id: str
    summary: str
    requirements: list[str]
    tags: list[str]
    function: CaseFunction
    options: dict[str, Any]

    @property
    def level(self) -> Level:
        return REQUIREMENTS[self.requirements[0]].level

    @property
    def subject(self) -> Subject:
        return REQUIREMENTS[self.requirements[0]].subject

    @property
    def capability(self) -> str | None:
        return REQUIREMENTS[self.requirements[0]].capability

    @property
    def needs_node(self) -> bool:
        return REQUIREMENTS[self.requirements[0]].area == "NODE"

    @property
    def runs_alone(self) -> bool:
        """It disturbs the node's link, or looks back on the other cases."""
        return self.needs_node or self.requirements == [STAYS_UP]

    def result(self, **fields: Any) -> Result:
        return Result(self.id, self.summary, self.tags, self.requirements, self.level, self.subject, **fields)


def case(*requirements: str, tags: Sequence[str] = (), **options: Any) -> Callable[[CaseFunction], CaseFunction]:
    """Register a case under its function's name. `options` set up its `Kit`."""

    def register(function: CaseFunction) -> CaseFunction:
        id, summary = function.__name__.replace("_", "-"), " ".join((inspect.getdoc(function) or "").split())
        REGISTERED.append(Case(id, summary, list(requirements), list(tags), function, options))
        return function

    return register
