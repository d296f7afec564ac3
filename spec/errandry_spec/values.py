"""Text and JSON as every party can store and send them."""

import math
import re
import threading
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, ValidationError

MAX_JSON_DEPTH = 64
MAX_JSON_VALUES = 1_000_000
MAX_JSON_CHARACTERS = 2**27
_BUILDING = threading.RLock()
_SURROGATE = re.compile("[\ud800-\udfff]")


def mend(text: str) -> str:
    """Replace lone surrogates, which UTF-8 can't hold, with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def plain(value: object) -> Any:
    """Copy `value` as plain JSON with mended strings, or raise `ValueError`."""
    return _Copier().copy(value, 0)


class _Copier:
    """It counts as it goes, since one object that is referred to many times can stand for a huge text."""

    values = characters = 0

    def copy(self, node: object, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_JSON_VALUES:
            raise ValueError(f"holds more than {MAX_JSON_VALUES:,} values")
        if isinstance(node, str):
            return self._text(node)
        if isinstance(node, int) and node.bit_length() > 1024:
            raise ValueError("holds a number that is too large")
        if node is None or isinstance(node, int) or (isinstance(node, float) and math.isfinite(node)):
            return node
        if depth == MAX_JSON_DEPTH:
            raise ValueError(f"is nested more than {MAX_JSON_DEPTH} levels deep")
        if isinstance(node, list | tuple):
            return [self.copy(member, depth + 1) for member in node]
        if isinstance(node, Mapping):
            return {self._text(key): self.copy(member, depth + 1) for key, member in node.items()}
        raise ValueError(f"holds {node if isinstance(node, float) else type(node).__name__}, which is not JSON")

    def _text(self, text: object) -> str:
        if not isinstance(text, str):
            raise ValueError("holds an object key that is not a string")
        self.characters += len(text)
        if self.characters > MAX_JSON_CHARACTERS:
            raise ValueError(f"holds more than {MAX_JSON_CHARACTERS:,} characters")
        return mend(text)


def explain(error: ValidationError) -> str:
    """One line that names each bad field. It never repeats the input, which may be large or private."""
    faults = error.errors(include_url=False, include_input=False)
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg'].removeprefix('Value error, ')}".lstrip(": ")
        for fault in faults[:10]
    )


Text = Annotated[str, Field(strict=True), AfterValidator(mend)]
Json = Annotated[Any, AfterValidator(plain)]
Name = Annotated[str, StringConstraints(strict=True, min_length=1, max_length=1024)]
Code = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class Model(BaseModel):
    """The base of every model: immutable, and with no room for a misspelt field."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """A validator is built at first use, to keep imports quick. pydantic doesn't guard that against threads."""
        with _BUILDING:
            return super().model_rebuild(**options)
