"""The size limit on what enters the engine."""

from pydantic_core import to_json

from errandry.config import Config
from errandry.errors import TooLarge


def require_fit(config: Config, **values: object) -> None:
    """Each value is a text, or JSON that has been validated."""
    limit = config.max_text_bytes
    for name, value in values.items():
        if isinstance(value, str):
            fits = len(value) <= limit and (value.isascii() or len(value.encode(errors="replace")) <= limit)
        else:
            fits = value is None or len(to_json(value)) <= limit
        if not fits:
            raise TooLarge(f"{name}: is larger than max_text_bytes, which is {limit:,}")
