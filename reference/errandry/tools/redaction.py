"""History as another session may see it: no reasoning, raw payloads, inline media or signed URLs.

Every pattern scans in linear time, and only a bounded start of each text is scanned.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from errandry_spec.models import Item
from errandry_spec.values import mend

MAX_SCANNED_CHARS = 32_768
MAX_ROW_CHARS = 2000
_MAX_DEPTH = 32
REMOVED = "[removed]"

_KEY = (
    r"(?:redacted_)?(?:reasoning|thinking|thought)\w{0,24}|encrypted_?content"
    r"|raw(?:_?(?:event|payload|response|message)s?)?|(?:\w{0,24}_)?(?:base64|b64)(?:_\w{0,24})?"
)
_PRIVATE_KEY = re.compile(_KEY, re.IGNORECASE)
# JSON that is cut short or set in prose can't be walked, so all that follows such a key goes.
_PRIVATE_TAIL = re.compile(
    rf"""["'](?:(?:{_KEY})\\*+["']\s*+:|type\\*+["']\s*+:\s*+\\*+["'](?:{_KEY})\\*+["']).*""", re.IGNORECASE | re.DOTALL
)
_THOUGHTS = re.compile(r"<(think|thinking|reasoning|thought)>.*?(?:</\1>|\Z)", re.IGNORECASE | re.DOTALL)
_DATA_URL = re.compile(
    r"""\b(?:data:[\w/+.;=\\-]{0,128},|base64://)[^\s"')]*+(?:\r?\n[\w+/=]{16,}+)*+""", re.IGNORECASE
)
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n)?)++={0,2}", re.ASCII)
_URL = re.compile(r"""\b(?:https?|wss?|ftp|s3|gs):\\*+/\\*+/[^\s"'<>]++""", re.IGNORECASE)
_SIGNED = re.compile(
    r"[?&#;][\w.-]{0,40}?(?:sig|sign|signature|token|key|keyid|secret|expires?|expiry|credential|auth|policy|hm|jwt)="
    r"|//[^/@]{1,256}@|/bot\d{1,20}:",
    re.IGNORECASE,
)


def _is_encoded(run: str) -> bool:
    """Not a hash or a long identifier, which a reader may need."""
    return len(run) > 128 or ("=" in run or (run != run.lower() and run != run.upper() and "_" not in run))


def _clean_json(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return clean(value, depth)
    if depth > _MAX_DEPTH:
        return REMOVED
    if isinstance(value, list):
        return [_clean_json(member, depth + 1) for member in value]
    if isinstance(value, dict):
        if _PRIVATE_KEY.fullmatch(str(value.get("type"))[:100]):
            return REMOVED
        return {
            _clean_prose(key): _clean_json(member, depth + 1)
            for key, member in value.items()
            if not _PRIVATE_KEY.fullmatch(key)
        }
    return value


def _clean_prose(text: str) -> str:
    text = _PRIVATE_TAIL.sub(REMOVED, _THOUGHTS.sub(REMOVED, text))
    text = _URL.sub(lambda url: REMOVED if _SIGNED.search(url[0]) else url[0], _DATA_URL.sub(REMOVED, text))
    return _BASE64.sub(lambda run: REMOVED if _is_encoded(run[0]) else run[0], text)


def clean(text: str, depth: int = 0) -> str:
    """JSON is walked, with the JSON inside its strings, since tool results are mostly that."""
    text = text[:MAX_SCANNED_CHARS]
    if text.lstrip().startswith(("{", "[")):
        try:
            return json.dumps(_clean_json(from_json(text), depth + 1), ensure_ascii=False)
        except ValueError:
            pass
    return _clean_prose(text)


def safe_rows(items: Iterable[Item], room: int, row_chars: int = MAX_ROW_CHARS) -> list[dict[str, Any]]:
    """The newest rows that fit in `room` characters, oldest first."""
    rows = []
    for item in reversed(list(items)):
        if item.type == "reasoning_summary":
            continue
        if room <= 0:
            break
        text = clean(mend(item.text[:MAX_SCANNED_CHARS]))
        shown = text[: min(row_chars, room)]
        room -= len(shown) + len(item.type)
        facts = {"name": item.name, "task_id": item.task_id, "status": item.status and item.status.value}
        marks = {"truncated": len(shown) < len(text) or len(item.text) > MAX_SCANNED_CHARS, "partial": item.partial}
        extra = {name: value for name, value in (facts | marks).items() if value}
        rows.append({"id": item.id, "type": item.type, "source": item.source, "text": shown, **extra})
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
