"""Signed URLs. They go whole, since the file that one names is as private as the signature."""

import re
from urllib.parse import unquote

from errandry.tools.redaction.secrets import without_secrets
from errandry.tools.redaction.text import FLAGS, IN_URL, PLACEHOLDER, REMOVED

_LINK = re.compile(rf"(?<![\w.+-])[\w.+-]*+(?::?\\{{0,8}}+/|%3A%2F){IN_URL}++", FLAGS)
_SIGNED = re.compile(
    rf"""
    (?:[?&\#;]|\\u0026)(?:
        (?:[\w.-]{{0,40}}[_.-])?(?:sig|sign|signed|hmac|jwt|auth|credentials?|expires?|expiry)
        | (?![\w-]{{0,8}}page)[\w.-]{{0,40}}?
            (?:signature|token|secret|tempauth|(?:api|access|auth|secret|sub\w{{0,9}})[_-]?key)(?:id|_*+)
        | key(?!=[a-z_]{{1,15}}\b) | rkey | hm | oh | exp | hdnts | key-pair-id
    )=(?!{PLACEHOLDER})[^&']
    | /bot\d{{1,20}}: | /s--[\w-]{{8,32}}--/ | /api/webhooks/\d | hooks\.slack\.com/services/\w
    """,
    FLAGS,
)


def without_signed_links(text: str) -> str:
    return _LINK.sub(_unless_signed, text)


def _unless_signed(match: re.Match[str]) -> str:
    link = match[0].rstrip("'.,;:!?)]}*\\")
    is_private = _SIGNED.search(_decoded(match[0])) or _hides_a_secret(link)
    return REMOVED + match[0][len(link) :] if is_private else match[0]


def _hides_a_secret(link: str) -> bool:
    """A secret that shows only once the link is decoded can't be cut out of it."""
    if "%" not in link:
        return False
    decoded = _decoded(without_secrets(link))
    return without_secrets(decoded) != decoded


def _decoded(link: str) -> str:
    return unquote(unquote(link)).replace("\\/", "/")
