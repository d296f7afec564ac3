"""The cases. Each module is one area of the specification."""

import importlib
import pkgutil
from collections.abc import Sequence
from fnmatch import fnmatchcase

from errandry_conformance.case import REGISTERED, Case
from errandry_spec.requirements import AREAS, REQUIREMENTS


def all_cases() -> list[Case]:
    """In the order of the specification's areas."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return sorted(REGISTERED, key=lambda case: list(AREAS).index(REQUIREMENTS[case.requirements[0]].area))


def select(patterns: Sequence[str], *, on_node: bool) -> list[Case]:
    """A pattern is a glob for an id, a tag, a requirement or a subject; failing that, part of an id."""
    cases = [case for case in all_cases() if on_node or not case.needs_node]
    chosen: set[str] = set()
    for pattern in map(str.lower, patterns):
        matching = [
            case.id
            for case in cases
            if any(fnmatchcase(n.lower(), pattern) for n in (case.id, case.subject, *case.tags, *case.requirements))
        ] or [case.id for case in cases if pattern in case.id]
        if not matching:
            raise LookupError(f"no case matches {pattern}; --list shows them")
        chosen.update(matching)
    return [case for case in cases if case.id in chosen or not patterns]
