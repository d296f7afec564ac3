"""Every normative statement, under a stable id. The text is in `requirements.toml`, and nowhere else."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

Level = Literal["MUST", "SHOULD"]
Subject = Literal["executor", "orchestrator"]


@dataclass(frozen=True)
class Requirement:
    """One sentence that an executor or an orchestrator is held to."""

    id: str
    subject: Subject
    text: str
    capability: str | None = None
    """It applies only to an executor with this capability."""
    untested: str | None = None
    """Why no conformance case checks it."""

    @property
    def area(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def level(self) -> Level:
        """The RFC 2119 word of its text. A `MUST NOT` is a MUST."""
        return "MUST" if re.search(r"\bMUST\b", self.text) else "SHOULD"


_DATA = tomllib.loads(files("errandry_spec").joinpath("requirements.toml").read_text("utf-8"))

AREAS: Mapping[str, str] = _DATA["areas"]
"""The title of each area, by the prefix of its ids."""
TAGS: Mapping[str, str] = _DATA["tags"]
"""What each case tag stands for."""
CAPABILITIES: Mapping[str, str] = _DATA["capabilities"]
"""What an executor may or may not be able to do."""
REQUIREMENTS: Mapping[str, Requirement] = {
    id: Requirement(id, subject, **({"text": entry} if isinstance(entry, str) else entry))
    for subject in ("executor", "orchestrator")
    for id, entry in _DATA[subject].items()
}


def in_area(area: str) -> list[Requirement]:
    return [requirement for requirement in REQUIREMENTS.values() if requirement.area == area]
