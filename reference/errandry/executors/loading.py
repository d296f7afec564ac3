"""Finding what a command line names as `MODULE:NAME`."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from errandry.errors import InvalidArgument


def load_callable(reference: str) -> Callable[..., Any]:
    """Modules in the working folder are found, as with `python -m`."""
    if ":" not in reference:
        raise InvalidArgument(f"{reference} should have the form MODULE:NAME")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(reference)
    except Exception as error:
        raise InvalidArgument(f"can't load {reference}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InvalidArgument(f"{reference} is a {type(found).__name__}, not a function or a class")
    return found
