"""Reasoning, raw provider payloads and media that a key or a type names as such.

Payloads come as JSON, as JSON inside JSON, cut short, set in prose, or as a Python `repr`, so they are scanned and
not parsed. Source code uses the same names, but gives them variables, calls and settings where a payload has data.
"""

import json
import re
from collections.abc import Callable

from errandry.tools.redaction.text import FLAGS, REMOVED, STRING_END
from errandry_spec.values import mend

_THOUGHT = r"(?:redacted_?)?(?:reasoning|thinking|thoughts?)"
_PRIVATE_KEY = rf"""
    {_THOUGHT}(?:_?(?:content|detail|text|summary|block|signature|delta|item|step|trace)s?)?
    | chain_?of_?thought | encrypted_?content | inline_?data | (?:\w{{1,24}}?)??(?:base64|b64)\w{{0,24}}
    | (?P<raw> (?:raw|provider)(?:_?provider)?_?(?:event|payload|response|message|output|chunk)s?
        | (?:raw|provider)_?items? | raw )
"""
_STRING = r""" "(?:[^"\\\n]++|\\.?)*+"? | '(?:[^'\\\n]++|\\.?)*+'? """
# A `repr` names a class and then its fields. Any other call is code.
_OBJECT = r"""(?:\w{1,40}\.){0,4}(?-i:_?[A-Z]\w{0,80}+|namespace|dict)\((?:\s*+\w{1,80}+=|[\[{]|["'])"""
# These look like a key, but are an assignment, a branch of a conditional, or a label in a `switch`.
_STATEMENT = re.compile(r"""(?:(?:^[ \t]*|[;`] ?)raw=|(?:\?|\bcase) ?["']\w+["']\s*:\s*)\Z""", re.MULTILINE)
_TOKEN = re.compile(
    rf"""
    (?P<mark> ["']?\b(?:
        (?:type|kind|part_kind|role|event)["']?\s*+[:=]\s*+["']
            (?:(?:response\.)?{_THOUGHT}(?:[._][\w.]{{0,40}})?|base64|raw_\w{{0,24}}event)["']
        | thought["']?\s*+[:=]\s*+true\b ))
    | (?P<key> ["']?\b(?:{_PRIVATE_KEY})(?:["']\s*+:\s*+|=(?!{STRING_END}))(?=b?["'\[{{(]|{_OBJECT}) )
    | (?P<string>{_STRING}) | (?P<open>[\[{{(]) | (?P<close>[\]}})])
    """,
    FLAGS,
)
_VALUE_TOKEN = re.compile(rf"(?P<string>{_STRING}) | (?P<open>[\[{{(]) | (?P<close>[\]}})])", FLAGS)
_LITERAL = re.compile(
    rf"""
    (?P<setting> ["']?\b(?:type|effort|display|m(?:edia|ime)_?type)["']?\s*+[:=]\s*+f?(?:{_STRING})
        | (?P<quote>["'])(?: enabled|disabled|adaptive|auto|none|minimal|low|medium|x?high|max|concise|detailed
            |reasoning(?:_effort|_content)?|thinking|\.\.\.|\{{[\w.]{{1,40}}\}}|(?:\\n|\ )*+ )(?P=quote)
        | \b\d )
    | ["']\w{{1,40}}["']\s*+: | (?<=[\w)\]])\[(?:"[^"\n]{{0,40}}"|'[^'\n]{{0,40}}'|\d++)\]  # a key, or a subscript
    | \.(?:get|pop)\((?:{_STRING})
    | (?P<text>{_STRING})
    """,
    FLAGS,
)
_COMPREHENSION = re.compile(r"""\[[a-z_][^\n]{0,120}?\ for\ [\w, ]{1,40}\ in\ """, FLAGS)
_PLAIN = re.compile(r"""(["'])(?:[^\\<\[{("'=]|\[removed\]){0,80}\1""")  # too short and flat to be a payload
_MAX_CODE_CHARS = 500  # a longer value is taken for data unread, which keeps nested ones from being read again
_MAY_NEST = re.compile(r"""[\\<\[{"'=]""")
_LATE_MARKS = [quote + word for quote in "\"'" for word in ("reasoning", "thinking", "thought", "redacted_")]


def without_payloads(text: str, rest: str, clean: Callable[[str], str]) -> str:
    """`rest` is what follows the text, and isn't shown. `clean` is given what each quoted string holds."""
    kept: list[str] = []
    opened: list[tuple[int, int]] = []  # where each open bracket is in `kept`, and in the text
    position = 0
    while token := _TOKEN.search(text, position):
        kind, start = token.lastgroup, token.start()
        kept.append(text[position:start])
        position = token.end()
        if kind == "key" and not _is_statement(token, in_brackets=bool(opened)):
            end = _end_of_value(text, position, 0)
            kept.append(token[0] + _unless_data(token, text[position:end]))
            position = end
        elif kind == "mark" and opened:  # it says that the object around it is private
            index, bracket = opened.pop()
            end = _end_of_value(text, position, 1)
            if end - bracket > _MAX_CODE_CHARS or _is_data(text[bracket:start] + text[position:end]):
                kept[index:] = [f'"{REMOVED}"']
            else:
                kept.append(text[start:end])
            position = end
        elif kind == "string" and start and text[start - 1].isalnum():  # an apostrophe, or inches
            kept.append(text[start])
            position = start + 1
        else:
            if kind == "open":
                opened.append((len(kept), start))
            elif kind == "close" and opened:
                opened.pop()
            kept.append(_clean_string(token[0], clean) if kind == "string" else token[0])
    kept.append(text[position:])
    if opened and any(mark in rest for mark in _LATE_MARKS):  # an object's type may come after its text
        kept[opened[0][0] :] = [REMOVED]
    return "".join(kept)


def _is_statement(key: re.Match[str], in_brackets: bool) -> bool:
    if in_brackets and key[0] == "raw=":  # a field of a `repr` that is spread over lines
        return False
    return bool(_STATEMENT.search(key.string, max(0, key.start() - 40), key.end()))


def _unless_data(key: re.Match[str], value: str) -> str:
    if (key["raw"] == "raw" and _PLAIN.fullmatch(value)) or not _is_data(value, is_raw=bool(key["raw"])):
        return value
    quote = '"' if '"' in key[0][1:] or value.startswith('"') else "'"
    return quote + REMOVED + quote


def _is_data(value: str, is_raw: bool = False) -> bool:
    """Whether it holds text. In a raw event any literal counts, since a number may be somebody's id."""
    if len(value) > _MAX_CODE_CHARS:
        return True
    literals = () if _COMPREHENSION.match(value) else _LITERAL.finditer(value)
    return any(literal["text"] or (is_raw and literal["setting"]) for literal in literals)


def _end_of_value(text: str, start: int, depth: int) -> int:
    """Where a string or a bracket ends, or the `depth` brackets that are open. One that never does takes the rest."""
    for token in _VALUE_TOKEN.finditer(text, start):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth <= 0:
            whole = token.lastgroup == "close" or (len(token[0]) > 1 and token[0][0] == token[0][-1])
            return token.end() if whole else len(text)
    return len(text)


def _clean_string(literal: str, clean: Callable[[str], str]) -> str:
    """A string may hold a payload of its own, behind its escapes."""
    quote = literal[0]
    body = literal[1:].removesuffix(quote)
    if not _MAY_NEST.search(body):
        return literal
    try:
        inner = mend(json.loads(f'"{body}"'))
    except ValueError:  # it is Python's, or was cut in an escape
        inner = re.sub(r"""\\([\\"'n])""", lambda escape: escape[1].replace("n", "\n"), body)
    cleaned = clean(inner)
    if cleaned == inner:
        return literal
    if inner == body and quote not in cleaned:  # it needs no escapes, and may be no string at all
        return quote + cleaned + literal[1 + len(body) :]
    return json.dumps(cleaned, ensure_ascii=False) if quote == '"' else repr(cleaned)
