"""Reasoning between tags. A tag that is only mentioned, in a sentence or in code, opens and closes nothing."""

import re
from collections.abc import Iterator
from itertools import islice

from errandry.tools.redaction.text import FLAGS, REMOVED, STRING_END

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|reasoning|thoughts?|scratchpad)"
_TAG = re.compile(
    rf"""<(?P<slash>\\?/)?(?P<name>{_NAME})(?:\s[^<>]{{0,200}})?> | \[(?P<bracket_slash>/)?(?-i:THINK)\]
    | <\|channel\|>analysis(?:<\|message\|>)? | (?P<end><\|end\|>)""",
    FLAGS,
)
_LATE_TAG = re.compile(r"</?think")
_ESCAPED_CHAR = re.compile(r"\\++u([0-9a-f]{4})")
_NEAR = 40  # how far the text beside a tag is read
_MAX_LATE_TAGS = 100

# An escape, a template's field or punctuation, which is all that code has in the place of a thought.
_FILLER = r"""(?:\\\w|\{[\w.]{1,30}\}|%s|[^\w\s"'`\u201d\u2019])"""
_NO_WORDS = re.compile(rf"""(?:{_FILLER}|[\s"'`]){{0,200}}+""")
_QUOTE_BEFORE = re.compile(rf"""(?:^|[\s(\[{{,=:+/]|[^\x00-\x7f])[rfb]{{0,2}}\\*["'`\u201c\u2018]{_FILLER}*+\Z""")
_QUOTE_AFTER = re.compile(rf"""{_FILLER}*+["'`\u201d\u2019](?![a-zA-Z])""")
_STRING_END = re.compile(rf"{_FILLER}*+{STRING_END}")
_NOUN_AFTER = re.compile(r"\s(?:tag|block|token|marker|element|section)s?\b| ?(?:标签|タグ)")
_LINK_BEFORE = re.compile(r"\b(?:an?|[Tt]he|and|or|with|of|by|in|inside|between|before|after|until|closing)\s\Z")
_LINK_AFTER = re.compile(r" (?:is|was|and|or|to|in|at|as|for|from|when|before|after|(?:open|start|mark|close|end)s) ")
_MID_SENTENCE = re.compile(r"(?:[\w,] |[(/`|^*]|[^\W\x00-\x7f])\Z")


def without_thoughts(text: str, rest: str) -> str:
    """`rest` is what follows the text, and isn't shown."""
    if _closes_late(rest):
        text += ".</think>"
    kept: list[str] = []
    position = 0
    for opening, closing in _thoughts(text):
        start, body_start = opening.span() if opening else (0, 0)
        body_end, end = closing.span() if closing else (len(text), len(text))
        if not _NO_WORDS.fullmatch(text, body_start, body_end):
            if not opening:
                kept.clear()
            kept += [text[position:start], REMOVED]
            position = end
    return "".join(kept) + text[position:]


def _thoughts(text: str) -> Iterator[tuple[re.Match[str] | None, re.Match[str] | None]]:
    """Each thought's tags. It lacks the first if a chat template wrote that, and the second if it was cut short."""
    opening: re.Match[str] | None = None
    is_surely_open = False
    for tag in _TAG.finditer(text):
        if _is_named(tag):
            continue
        if not _closes(tag):
            if not is_surely_open:
                opening, is_surely_open = tag, not _is_in_a_sentence(tag)
        elif opening and _family(opening) == _family(tag):
            yield opening, tag
            opening, is_surely_open = None, False
        elif not (is_surely_open or tag["end"] or _is_in_a_sentence(tag)):
            yield None, tag
            opening = None
    if is_surely_open:
        yield opening, None


def _closes_late(rest: str) -> bool:
    """Whether the text was cut inside a thought."""
    for found in islice(_LATE_TAG.finditer(rest), _MAX_LATE_TAGS):
        if (tag := _TAG.match(rest, found.start())) and not _is_named(tag) and not _is_in_a_sentence(tag):
            return _closes(tag)
    return False


def _closes(tag: re.Match[str]) -> bool:
    return bool(tag["slash"] or tag["bracket_slash"] or tag["end"])


def _family(tag: re.Match[str]) -> str:
    return (tag["name"] or tag[0][0]).lower()


def _beside(tag: re.Match[str]) -> tuple[str, str]:
    sides = tag.string[max(0, tag.start() - _NEAR) : tag.start()], tag.string[tag.end() : tag.end() + _NEAR]
    before, after = (_ESCAPED_CHAR.sub(lambda escape: chr(int(escape[1], 16)), side) for side in sides)
    return before, after


def _is_named(tag: re.Match[str]) -> bool:
    """Surely a mention: it is in quotes, is called a tag, or is joined to its sentence by a word such as "the"."""
    before, after = _beside(tag)
    if _QUOTE_AFTER.match(after) and _QUOTE_BEFORE.search(before):
        return True
    is_joined = bool(_NOUN_AFTER.match(after) or _LINK_AFTER.match(after))
    if not _closes(tag):
        return is_joined or bool(_STRING_END.match(after))
    if before.endswith("\n") or after[:1].isalnum():  # where a model ends a thought
        return bool(_NOUN_AFTER.match(after) or (_LINK_BEFORE.search(before) and not after[:1].isalnum()))
    ends_a_clause = before.endswith(" ") and after.startswith(("?", ",", ".", ";", ")"))
    return is_joined or ends_a_clause or bool(_LINK_BEFORE.search(before))


def _is_in_a_sentence(tag: re.Match[str]) -> bool:
    """Likely a mention, so it counts only as one of a pair."""
    before, after = _beside(tag)
    if _closes(tag) and after.startswith(("\r", "\n")):
        return False
    if not before.isascii() and not after.isascii() and not _closes(tag):  # Chinese has no spaces to go by
        return bool(_MID_SENTENCE.search(before))
    return bool(_MID_SENTENCE.search(before)) and not after[:1].isalnum()
