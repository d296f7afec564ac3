"""Inline media, JSON Web Tokens and bare base64."""

import re

from errandry.tools.redaction.text import FLAGS, IN_URL, REMOVED, is_words

_LAST_LINE = r"(?:\r?\n[\w+/]{1,76}+={0,2}(?![^\r\n]))?"
_INLINE = re.compile(
    rf"""
    (?: (?<![a-z])data:(?:[\w.+-]{{1,40}}\\?/[\w.+-]{{1,100}})?(?:;\s?[\w.=+-]{{1,100}}){{0,8}}, | base64:// )
        (?!\.\.\.|%s\b)
        (?: <svg.*?(?:</svg>|\Z) | [\w+/=%.~:;,\\-]++(?:(?:\r?\n[\w+/=]{{40,}}+)++{_LAST_LINE})? )
    | blob:https?://[\w.:/-]++ | (?<![\w-])eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+
    """,
    FLAGS,
)
_URL_OR_BASE64 = re.compile(
    rf"""(?P<url>://{IN_URL}++)
    | (?<![\w+/-])[\w+/-]{{60,}}+(?:(?:\r?\n[\w+/-]{{60,}}+)++{_LAST_LINE})?={{0,2}}
    | (?<![\w+/-])[\w+/-]{{38,}}+==?(?![\w"']\w)""",
    FLAGS,
)
_PIECE = re.compile(r"[a-zA-Z0-9+]+")
_LOOKALIKE = re.compile(
    r"""
    [0-9A-F]{64} | [0-9A-F]{96} | [0-9A-F]{128} | 0[xXbB][0-9A-Fa-f_]+ | [0-9]+=?  # a digest or a number
    | (?!.*AAAA)[A-Z_]+ | _Z[A-Z0-9]\w+ | (?>.*?ABCDEFGHIJKLMNOP).*  # a constant, a C++ symbol or an alphabet
    """,
    re.VERBOSE,
)
_BLOB_IN_URL = re.compile(r"[\w+/%-]{256,}", re.ASCII)


def without_media(text: str) -> str:
    return _INLINE.sub(REMOVED, text)


def without_base64(text: str) -> str:
    return _URL_OR_BASE64.sub(_unless_encoded, text)


def _unless_encoded(match: re.Match[str]) -> str:
    if match["url"]:  # ids in a URL look random, so only a blob goes
        return _BLOB_IN_URL.sub(lambda blob: REMOVED if _is_encoded(blob[0]) else blob[0], match[0])
    return REMOVED if _is_encoded(match[0]) else match[0]


def _is_encoded(run: str) -> bool:
    """Base64 is about half capitals, and has few separators or words. A path, a name or a hash isn't."""
    longest = max(map(len, _PIECE.findall(run)), default=0)
    if longest < 16 or _LOOKALIKE.fullmatch(run) or is_words(run):
        return False
    capitals, small = sum(map(str.isupper, run)), sum(map(str.islower, run))
    return (run.endswith("=") and longest >= 60) or (capitals * 3 >= max(small, 1) and (small > 0 or longest >= 60))
