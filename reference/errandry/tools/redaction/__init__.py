"""History as another session may see it: no secrets, reasoning, raw payloads, inline media or signed URLs.

Whatever isn't private keeps its exact text. Every pattern takes linear time.
"""

import json
from collections.abc import Iterable
from typing import Any

from errandry.tools.redaction.encoded import without_base64, without_media
from errandry.tools.redaction.links import without_signed_links
from errandry.tools.redaction.payloads import without_payloads
from errandry.tools.redaction.secrets import without_private_keys, without_secrets
from errandry.tools.redaction.text import REMOVED
from errandry.tools.redaction.thoughts import without_thoughts
from errandry_spec.models import Item
from errandry_spec.values import mend

MAX_SCANNED_CHARS = 32_768
MAX_ROW_CHARS = 2000
_MAX_NESTED_STRINGS = 8
_SCANNED_PER_SHOWN = 16  # a row that is mostly removed still takes room, which bounds a call's work


def clean(text: str, nesting: int = 0) -> str:
    """The start of a text, without what is private."""
    if nesting > _MAX_NESTED_STRINGS:
        return REMOVED
    text, rest = mend(text[:MAX_SCANNED_CHARS]), text[MAX_SCANNED_CHARS:]
    text = without_private_keys(text)  # first, since a key may be spread over many strings
    text = without_payloads(text, rest, lambda string: clean(string, nesting + 1))
    if rest or not _is_json(text):  # JSON's strings are clean by now, and a tag in one has no hold on the next
        text = without_thoughts(text, rest)
    return without_base64(without_secrets(without_signed_links(without_media(text))))


def _is_json(text: str) -> bool:
    try:
        return text.startswith(("{", "[")) and bool(json.loads(text))
    except (ValueError, RecursionError):
        return False


def safe_rows(items: Iterable[Item], room: int, row_chars: int = MAX_ROW_CHARS) -> list[dict[str, Any]]:
    """The newest rows that fit in `room` characters, oldest first."""
    rows = []
    for item in reversed(list(items)):
        if item.type == "reasoning_summary":
            continue
        if room <= 0:
            break
        text = clean(item.text)
        shown = text[: min(row_chars, room)]
        room -= max(len(shown), min(len(item.text), MAX_SCANNED_CHARS) // _SCANNED_PER_SHOWN) + len(item.type)
        # A host's own rows may have anything in these.
        facts = {"id": item.id, "source": item.source, "name": item.name, "task_id": item.task_id}
        row: dict[str, Any] = {name: clean(fact[:1024]) for name, fact in facts.items() if fact is not None}
        marks = {"truncated": len(shown) < len(text) or len(item.text) > MAX_SCANNED_CHARS, "partial": item.partial}
        extra = {"status": item.status and item.status.value, **marks}
        rows.append(row | {"type": item.type, "text": shown} | {name: value for name, value in extra.items() if value})
    return rows[::-1]


def transcript(items: Iterable[Item], room: int) -> str:
    """A fork's view of its parent: one JSON object a line, so that no text can pose as another row."""
    lines: list[str] = []
    for row in reversed(safe_rows(items, room, room // 2)):
        line = json.dumps({key: row[key] for key in ("type", "name", "text") if key in row}, ensure_ascii=False)
        room -= len(line) + 1
        if room < 0:
            break
        lines.append(line)
    return "\n".join(reversed(lines))
