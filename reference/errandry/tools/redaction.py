"""History as another session may see it: no reasoning, raw payloads, inline media or signed URLs.

Payloads come as JSON, as JSON inside JSON, cut short, set in prose, or as a Python `repr`, so they are
scanned and not parsed, and whatever isn't private keeps its exact text. Every pattern takes linear time.
"""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from errandry_spec.models import Item
from errandry_spec.values import mend

MAX_SCANNED_CHARS = 32_768
MAX_ROW_CHARS = 2000
REMOVED = "[removed]"
_MAX_NESTED_STRINGS = 8
_SCANNED_PER_SHOWN = 16  # a row that is mostly removed still takes room, which bounds a call's work
_FLAGS = re.ASCII | re.IGNORECASE | re.DOTALL | re.VERBOSE  # ASCII, since CJK text has no spaces to bound a word

_THOUGHT = r"(?:redacted_?)?(?:reasoning|thinking|thoughts?)"
_PRIVATE_KEY = rf"""
    {_THOUGHT}(?:_?(?:content|detail|text|summary|block|signature|delta|item|step|trace)s?)?
    | chain_?of_?thought | encrypted_?content | inline_?data | (?:\w{{1,24}}?)??(?:base64|b64)\w{{0,24}}
    | (?:raw|provider)(?:_?provider)?_?(?:event|payload|response|message|output|chunk|item)s? | raw
"""
_STRING = r""" "(?:[^"\\\n]++|\\.?)*+"? | '(?:[^'\\\n]++|\\.?)*+'? """
_TOKEN = re.compile(
    rf"""
    (?P<mark> ["']?\b(?:
        (?:type|kind|part_kind|role|event)["']?\s*+[:=]\s*+["']
            (?:(?:response\.)?{_THOUGHT}(?:[._][\w.]{{0,40}})?|base64|raw_\w{{0,24}}event)["']
        | thought["']?\s*+[:=]\s*+true\b ))
    | (?P<key> ["']?\b(?:{_PRIVATE_KEY})(?:["']\s*+:\s*+|=)(?=b?["'\[{{(]|[\w.]{{1,80}}+\() )
    | (?P<string>{_STRING}) | (?P<open>[\[{{(]) | (?P<close>[\]}})])
    """,
    _FLAGS,
)
_VALUE_TOKEN = re.compile(rf"(?P<string>{_STRING}) | (?P<open>[\[{{(]) | (?P<close>[\]}})])", _FLAGS)
_MAY_NEST = re.compile(r"""[\\<\[{"'=]""")
_LATE_MARKS = [quote + word for quote in "\"'" for word in ("reasoning", "thinking", "thought", "redacted_")]

_TAG = r"(?:\w{1,12}:)?(?:think|thinking|reasoning|thoughts?|scratchpad)"
_THOUGHTS = re.compile(
    rf"""<({_TAG})(?:\s[^<>]{{0,200}})?>.*?(?:</\1>|\Z) | \[THINK\].*?(?:\[/THINK\]|\Z)
    | <\|channel\|>analysis.*?(?:<\|end\|>|\Z)""",
    _FLAGS,
)
_UNOPENED_THOUGHT = re.compile(rf"\A.*</{_TAG}>", _FLAGS)  # some chat templates write the opening tag themselves
_LAST_LINE = r"(?:\r?\n[\w+/]{1,76}+={0,2}(?![^\r\n]))?"
_INLINE = re.compile(
    rf"""
    (?: (?<![a-z])data:(?:[\w.+-]{{1,40}}\\?/[\w.+-]{{1,100}})?(?:;\s?[\w.=+-]{{1,100}}){{0,8}}, | base64:// )
        (?: <svg.*?(?:</svg>|\Z) | [\w+/=%.~:;,\\-]++(?:(?:\r?\n[\w+/=]{{40,}}+)++{_LAST_LINE})? )
    | blob:https?://[\w.:/-]++ | (?<![\w-])eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+
    """,
    _FLAGS,
)
_IN_URL = r"""[^\s"<>`\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]"""
_LINK = re.compile(rf"(?<![\w.+-])[\w.+-]*+(?::?\\{{0,8}}+/|%3A%2F){_IN_URL}++", _FLAGS)
_SIGNED = re.compile(
    r"""
    (?:[?&\#;]|\\u0026)(?:
        (?:[\w.-]{0,40}[_.-])?(?:sig|sign|signed|hmac|jwt|auth|credentials?|password|expires?|expiry)
        | (?![\w-]{0,8}page)[\w.-]{0,40}?
            (?:signature|token|secret|tempauth|(?:api|access|auth|secret|sub\w{0,9})[_-]?key)(?:id|_*+)
        | r?key | hm | oh | exp | hdnts | key-pair-id
    )=
    | ://[^/?\#@:]{0,256}+:[^/?\#@]{1,2048}+@ | ://[^/?\#@:]{20,2048}+@
    | /bot\d{1,20}: | /s--[\w-]{8,32}--/ | /api/webhooks/\d | hooks\.slack\.com/services/
    """,
    _FLAGS,
)
_URL_OR_BASE64 = re.compile(
    rf"""(?P<url>://{_IN_URL}++)
    | (?<![\w+/-])[\w+/-]{{60,}}+(?:(?:\r?\n[\w+/-]{{60,}}+)++{_LAST_LINE})?={{0,2}}
    | (?<![\w+/-])[\w+/-]{{38,}}+==?(?![\w"']\w)""",
    _FLAGS,
)
_PIECE = re.compile(r"[a-zA-Z0-9+]+")
_DIGEST = re.compile(r"[0-9A-F]{64}|[0-9A-F]{96}|[0-9A-F]{128}")
_BLOB_IN_URL = re.compile(r"[\w+/%-]{256,}", re.ASCII)


def _is_encoded(run: str) -> bool:
    """Base64 is about half capitals, and has few separators. A path, a slug or a hash isn't like that."""
    longest = max(map(len, _PIECE.findall(run)), default=0)
    capitals, small = sum(map(str.isupper, run)), sum(map(str.islower, run))
    if longest < 16 or _DIGEST.fullmatch(run):
        return False
    return (run.endswith("=") and longest >= 60) or (capitals * 3 >= max(small, 1) and (small > 0 or longest >= 60))


def _without_base64(match: re.Match[str]) -> str:
    if match["url"]:  # ids in a URL look random, so only a blob goes
        return _BLOB_IN_URL.sub(lambda blob: REMOVED if _is_encoded(blob[0]) else blob[0], match[0])
    return REMOVED if _is_encoded(match[0]) else match[0]


def _unless_signed(match: re.Match[str]) -> str:
    link = match[0].rstrip("'.,;:!?)]}*\\")
    return REMOVED + match[0][len(link) :] if _SIGNED.search(unquote(unquote(link)).replace("\\/", "/")) else match[0]


def _end_of_value(text: str, start: int, depth: int) -> int:
    """Where a string or a bracket ends, or the `depth` brackets that are open. One that never does takes the rest."""
    for token in _VALUE_TOKEN.finditer(text, start):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth <= 0:
            whole = token.lastgroup == "close" or (len(token[0]) > 1 and token[0][0] == token[0][-1])
            return token.end() if whole else len(text)
    return len(text)


def _clean_string(literal: str, nesting: int) -> str:
    """A string may hold a payload of its own, behind its escapes."""
    quote = literal[0]
    body = literal[1:].removesuffix(quote)
    if not _MAY_NEST.search(body):
        return literal
    try:
        inner = mend(json.loads(f'"{body}"'))
    except ValueError:  # it is Python's, or was cut in an escape
        inner = re.sub(r"""\\([\\"'n])""", lambda escape: escape[1].replace("n", "\n"), body)
    cleaned = clean(inner, nesting + 1) if nesting < _MAX_NESTED_STRINGS else REMOVED
    if cleaned == inner:
        return literal
    return json.dumps(cleaned, ensure_ascii=False) if quote == '"' else repr(cleaned)


def _without_payloads(text: str, nesting: int, rest: str) -> str:
    kept: list[str] = []
    opened: list[int] = []  # where each open bracket is in `kept`
    position = 0
    while token := _TOKEN.search(text, position):
        kind, start = token.lastgroup, token.start()
        kept.append(text[position:start])
        position = token.end()
        if kind == "key":
            kept.append(f'"{REMOVED}": null')
            position = _end_of_value(text, position, 0)
        elif kind == "mark" and opened:  # it says that the object around it is private
            kept[opened.pop() :] = [f'"{REMOVED}"']
            position = _end_of_value(text, position, 1)
        elif kind == "string" and start and text[start - 1].isalnum():  # an apostrophe, or inches
            kept.append(text[start])
            position = start + 1
        else:
            if kind == "open":
                opened.append(len(kept))
            elif kind == "close" and opened:
                opened.pop()
            kept.append(_clean_string(token[0], nesting) if kind == "string" else token[0])
    kept.append(text[position:])
    if opened and any(mark in rest for mark in _LATE_MARKS):  # an object's type may come after its text
        kept[opened[0] :] = [REMOVED]
    return "".join(kept)


def clean(text: str, nesting: int = 0) -> str:
    """The start of a text, without what is private."""
    rest = text[MAX_SCANNED_CHARS:]
    text = _without_payloads(mend(text[:MAX_SCANNED_CHARS]), nesting, rest)
    if (closing := rest.find("</think")) >= 0 and rest.find("<think", 0, closing) < 0:
        text += "</think>"  # the cut fell inside a thought
    text = _UNOPENED_THOUGHT.sub(REMOVED, _THOUGHTS.sub(REMOVED, text))
    text = _LINK.sub(_unless_signed, _INLINE.sub(REMOVED, text))
    return _URL_OR_BASE64.sub(_without_base64, text)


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
