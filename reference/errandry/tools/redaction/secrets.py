"""Secrets that show by their own shape, or by their place in a URL, a header or a command. Only the secret goes."""

import re

from errandry.tools.redaction.assignments import without_assigned_secrets
from errandry.tools.redaction.text import FLAGS, PLACEHOLDER, REMOVED, STRING_END, digit_switches, is_random, is_words

# A key's lines may be indented, escaped, or quoted one by one in source code.
_GAP = r"""(?:[\s"',>\#]|\\++[nr"']|\\\s|\+(?=\s))"""
_KEY_CHAR = r"(?:[a-z0-9+/=]|\\++/)"
_PRIVATE_KEY = re.compile(
    rf"""
    (?P<head> -----BEGIN[A-Z0-9\ ]{{0,20}}\ PRIVATE\ KEY(?:\ BLOCK)?----- {_GAP}*+
        (?: (?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{{0,100}}+ {_GAP}*+ ){{0,4}} )
    (?: {_KEY_CHAR}{{16,}}+ (?:{_GAP}++{_KEY_CHAR}{{16,}}+)*+
        (?:(?:{_GAP}++{_KEY_CHAR}++){{1,2}}(?={_GAP}*+(?:-----END|\Z)))?
    | {_KEY_CHAR}++(?={_GAP}*+-----END) )
    """,
    FLAGS,
)
# By line: models and payments, code and packages, chat and mail, clouds.
_PREFIXED = re.compile(
    r"""
    (?<![A-Za-z0-9_])(?:
        (?: sk-(?!ssh-|ecdsa-) | [sr]k_(?:live|test)_ | whsec_ | gsk_ | xai- | pplx- | r8_ | hf_ | nvapi- | tvly-
        | gh[pousr]_ | github_pat_ | gl(?:pat|rt|dt|ptt)- | npm_ | pypi- | dckr_pat_ | ATATT
        | xox[a-z][-.] | xapp- | SG\.[\w-]{16,32}\. | \d{6,12}:(?=AA) | ntn_ | lin_api_
        | AIza | ya29\. | GOCSPX- | do[opr]_v1_ | dapi | hv[sb]\. | shp(?:at|ca|pa|ss)_ | sbp_ | AGE-SECRET-KEY-
        ) (?P<body>[\w-]{16,}+)
        | (?:AKIA|ASIA)[A-Z0-9]{16}\b
    )""",
    re.ASCII | re.VERBOSE,
)
_ARGUMENT = (
    f"(?!{STRING_END})" + r"""(?P<quote>["'])?(?P<secret>(?(quote)[^"'\n]{1,200}+|[^\s"'`\\-][^\s"'`\\]{0,200}+))"""
)
# In each of these, the group `secret` is what goes. The first of a pair is text that every match has, which
# is much quicker to look for.
_PLACES = [
    (hint, re.compile(pattern, FLAGS))
    for hint, pattern in [
        # A password may hold a bare "@" or "/". Digits and then a path are a port.
        ("@", r"""(?::\\*+/\\*+/)[^\s/:"<>\[?\#]{0,256}+:(?!\d{1,5}\\*+[/?\#,])
            (?P<secret>[^\s/"`]{1,2048}(?=@)|(?:(?!://)[^\s@"`]){1,256}+(?=@))"""),
        ("@", r"://(?P<secret>[\w%.~+=-]{20,2048}+)(?::[\w-]{0,20})?@"),
        ("@tcp(", r"""\w:(?P<secret>[^\s:"'`]{1,200})@tcp\("""),
        ("curl", r"""\bcurl\b[^\n]{0,200}?\s(?-i:-u|--user)[\ =]?["']?[^\s:"']{1,100}+:(?P<secret>[^\s"'`\\]++)"""),
        ("-p", rf"\b(?:mysql|mariadb)\w{{0,8}}\ [^\n|;]{{0,100}}?(?<=\ )(?-i:-p){_ARGUMENT}"),
        ("-p", rf"\b(?:sshpass|docker\ login\b[^\n|;]{{0,100}}?)\ (?-i:-p)\ ?{_ARGUMENT}"),
        ("redis-cli", rf"\bredis-cli\b[^\n|;]{{0,100}}?\ -a\ {_ARGUMENT}"),
        (" by '", r"\b(?:(?-i:IDENTIFIED)|user\ \S{1,80}+\ identified)\ by\ '(?P<secret>[^'\n]{1,200}+)'"),
        ("password '", r"\b(?:(?:with|login|encrypted)\ password|(?-i:PASSWORD))\ '(?P<secret>[^'\n]{1,200}+)'"),
        ("login", r"\b(?:machine\ \S{1,100}+\s++)login\ \S{1,100}+\s++password\ (?P<secret>[^\s\"\\]++)"),
        # A line of .pgpass: host, port, database, user and password.
        (":", r"""(?<![^\n"'`])\ {0,8}+[\w.*/-]{1,100}+:(?:\d{4,5}|\*)(?::(?:[a-z_][\w.@-]{0,62}+|\*)){2}:
            (?P<secret>(?:[^\s:"'`\\]|\\[:\\]){1,200}+)\ *+(?![^\r\n"'`])"""),
        ("cookie", r"""\bcookie["']?\]?\ ?[:=]\ ?["']?(?=[\w.-]{1,100}+=[^\s=])
            (?P<secret>(?:[^\s"'`\\;]|(?<==)"[^\s"]{1,2048}+"(?![,\]}])|;\ ?(?=[\w.-]{1,100}+=))++)"""),
    ]
]  # fmt: skip
_SCHEME = re.compile(
    r"""(?: (?P<header>authorization["']?\]?\ ?[:=,]\ ?["']?)(?:basic|bearer|token|bot|api-?key|negotiate|ntlm)
    | bearer )\ ++(?P<secret>[\w.~+/:|-]++=*+)(?P<more>\ [a-z])?""",
    FLAGS,
)
_PLACEHOLDER = re.compile(PLACEHOLDER, FLAGS)


def without_private_keys(text: str) -> str:
    return _PRIVATE_KEY.sub(rf"\g<head>{REMOVED}", text) if "PRIVATE KEY" in text else text


def without_secrets(text: str) -> str:
    lower = text.lower()
    for hint, pattern in _PLACES:
        if hint in lower:
            text = pattern.sub(_unless_placeholder, text)
    if "bearer" in lower or "authorization" in lower:
        text = _SCHEME.sub(_unless_prose, text)
    return _PREFIXED.sub(_unless_name, without_assigned_secrets(text))


def _unless_placeholder(match: re.Match[str]) -> str:
    if _PLACEHOLDER.match(match["secret"]):
        return match[0]
    return (
        match.string[match.start() : match.start("secret")] + REMOVED + match.string[match.end("secret") : match.end()]
    )


def _unless_prose(match: re.Match[str]) -> str:
    """A scheme's name is also a word, as in "the bearer of" or "Authorization: Basic is the default"."""
    secret = match["secret"]
    is_prose = (match["more"] and secret.isalpha()) or secret.lower().strip(".") in ("token", "auth", "scheme")
    return _unless_placeholder(match) if is_random(secret) or (match["header"] and not is_prose) else match[0]


def _unless_name(match: re.Match[str]) -> str:
    """Names such as `npm_config_user_agent` and `sk-learn-compatible-models` have the same prefixes."""
    body = match["body"] or ""
    longest = max(map(len, re.split("[_-]", body)))
    is_name = body and is_words(body) and longest < 20 and digit_switches(body) < 2
    return match[0] if is_name or _PLACEHOLDER.match(body) else REMOVED
