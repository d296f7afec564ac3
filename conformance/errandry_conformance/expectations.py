"""How a case fails. These aren't `assert` statements, which `python -O` would turn into passes."""

import reprlib
from collections.abc import Container

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 240
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxset = _SHORT.maxdict = 12
shown = _SHORT.repr


class Unmet(AssertionError):
    """What was expected didn't happen. With `blame`, that breaks the named requirement and not the case's own."""

    def __init__(self, expected: str, happened: str, blame: str | None = None) -> None:
        super().__init__(f"Expected {expected}, but {happened}.")
        self.expected, self.happened, self.blame = expected, happened, blame


def expect(what: str, actual: object, expected: object, *, blame: str | None = None) -> None:
    if actual != expected:
        raise Unmet(f"{what} to be {shown(expected)}", f"got {shown(actual)}", blame)


def expect_in(what: str, whole: Container[str], *parts: str) -> None:
    for part in parts:
        if part not in whole:
            raise Unmet(f"{what} to hold {shown(part)}", f"got {shown(whole)}")


def expect_not_in(what: str, whole: Container[str], *parts: str) -> None:
    for part in parts:
        if part in whole:
            raise Unmet(f"{what} not to hold {shown(part)}", f"got {shown(whole)}")


def expect_error(what: str, result: object, code: str) -> str:
    """A refusal for another reason doesn't count. Returns the error's message."""
    error = result.get("error") if isinstance(result, dict) else None
    if not error or error["code"] != code:
        raise Unmet(f"{what} to be refused with {code}", f"got {shown(result)}")
    return str(error["message"])
