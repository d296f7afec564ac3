"""What all the cases of one run of the suite share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from errandry import AgentRunExecutor
from errandry_conformance.model import ScriptedModel
from errandry_conformance.settings import Settings

if TYPE_CHECKING:
    from errandry_conformance.wiretap import Wiretap


RUNS_PER_CASE = 4
"""No case has more runs at once."""


@dataclass
class Stage:
    executor: AgentRunExecutor
    model: ScriptedModel
    settings: Settings
    folder: Path
    capabilities: set[str]
    wiretap: "Wiretap | None" = None
    """Set if the executor under test is a node."""
    broken: set[str] = field(default_factory=set)
    """The requirements that have failed so far. Other cases don't wait long for them."""
