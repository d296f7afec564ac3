"""What the patterns share: their flags, the marker, and how to tell a made-up value from words."""

import re

REMOVED = "[removed]"
FLAGS = re.ASCII | re.IGNORECASE | re.DOTALL | re.VERBOSE  # ASCII, since CJK text has no spaces to bound a word
IN_URL = r"""[^\s"<>`\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]"""
STRING_END = r"""["'](?:[\]})]|[,:]\s*+["'])"""  # a quote that closes a string, and so opens no value
# What a template, a manual or a mask puts in the place of a value.
PLACEHOLDER = r"""(?:
    \$?\{\{?\ ?[\w.\[\]'"():\ -]{0,60}\} | <?\$\{ | \$\( | \$(?-i:[A-Z_]++|[a-z_]++)(?![\w!@\#$%^*+=]) | \$\d\b
    | %[srd]\b | %\(\w{1,40}\) | %(?-i:[A-Z_]{3,40})% | <[a-z][a-z\ _-]{0,40}> | \[removed | \.\.\. | … | \*\*\*
    | x{3,40}\b | your[_\ -]
)"""

_WORD = re.compile(
    r"""
    (?=[A-Z]?[a-z]{0,3}[aeiouy]|[AEIOU][a-z]) (?: [A-Z][a-z]{2,} | [a-z]{3,} )  # it has a vowel near its start
    | (?: A[nst] | I[dfnst] | O[fnr] | [DGNT]o | B[ey] | Up )(?![a-z]) | [Hh]ttps? | [Hh]tml
    | (?<![A-Za-z0-9])(?: [A-Z]{2,15} | [a-z]{2,4} )(?![A-Za-z0-9])
    """,
    re.VERBOSE,
)
_SEPARATORS = re.compile(r"[_./ -]")


def is_words(text: str) -> bool:
    """Most of a name or a path is in words. In random letters and digits, about a fifth seems to be."""
    return sum(map(len, _WORD.findall(text))) >= 0.55 * len(_SEPARATORS.sub("", text))


def digit_switches(text: str) -> int:
    """How often a letter follows a digit, which is seldom in a name."""
    return len(re.findall(r"\d[a-zA-Z]", text))


def is_random(text: str) -> bool:
    """Whether this looks like a generated key, and not like a name or a phrase."""
    if len(text) < 8 or " " in text or not text.isascii():
        return False
    switches = digit_switches(text)
    return switches >= 3 or ((switches > 0 or len(text) >= 16 or text[-1].isdigit()) and not is_words(text))
