"""A line that ends in `<!-- include: KIND ARGUMENTS -->` is replaced by what the code says.

The rest of that line is what a reader of the plain Markdown sees instead: usually a link to an exported file.
"""

import re
from collections.abc import Callable

from sitebuild import coverage, fields, machines, reference, sequences

_INCLUDE = re.compile(r"^.*<!-- include: (\w+)(.*) -->$", re.MULTILINE)
_KINDS: dict[str, Callable[..., str]] = {
    "api": reference.api,
    "cli": reference.cli,
    "configuration": reference.configuration,
    "coverage": coverage.tables,
    "events": fields.client_events,
    "machine": machines.machine,
    "model": fields.model,
    "models": fields.models,
    "requirements": coverage.requirements,
    "rules": machines.rules,
    "sequence": sequences.sequence,
    "tool": fields.tool,
    "trace": sequences.trace,
}


def expand(markdown: str) -> str:
    return _INCLUDE.sub(lambda line: f"\n{_KINDS[line[1]](*line[2].split())}\n", markdown)
