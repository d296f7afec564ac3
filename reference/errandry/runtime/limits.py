"""The size limit on what enters the engine."""

from pydantic_core import to_json

from errandry.config import Config
from errandry.errors import TooLarge


def require_fit(config: Config, **values: object) -> None:
    """Each value is a text, or JSON that has been validated. One that is far too large is never encoded."""
    limit = config.max_text_bytes
    for name, value in values.items():
        if value is not None and (_characters(value) > limit or _bytes(value) > limit):
            raise TooLarge(f"{name}: is larger than max_text_bytes, which is {limit:,}")


def _characters(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(len, value)) + sum(map(_characters, value.values()))
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0


def _bytes(value: object) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    return len(to_json(value))
