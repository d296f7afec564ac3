"""Literal values given to a name such as `password`, in configuration, source code, queries and command lines.

The name says how likely a secret is, and the value whether it is one: `token: str` and `password = ask()` stay.
"""

import re
import string
from typing import NamedTuple

from errandry.tools.redaction.text import FLAGS, PLACEHOLDER, REMOVED, digit_switches, is_random, is_words

# It finds the last word of a name, which is quick. `_assignment` reads back for the rest.
_NAME = r"""
    (?=[ackpst])(?:pass(?:word|wd|phrase|code)?|pwd?|psk|secret|token|key(?:_base)?|auth(?:orization)?|credentials?)"""
_NAME_AND_SIGN = re.compile(
    _NAME
    + r"""
    (?P<sign>
        ["']?,?\s{1,40}+["']?value(?:["']?:\ ?|=(?=["']))  # a pair of name and value, as Kubernetes and XML have
        | (?:["']|[`*]{1,3}+)?\]?[ \t]{0,40}+
            (?: (?::\ ?[\w\[\]|&.\ ]{1,30}?\ )?=(?![=~])>? | :(?:=|(?:\*\*?|`)(?=\ ))?(?!:) | ：(?:\*\*)? )[ \t]{0,40}+
            (?:[|>]-?\r?\n[ \t]++)?
        | >(?=[^<\n]{1,200}+</)
        | (?P<loose> ["'],\ ?(?:default=)?(?=["'](?![^"'\n]{0,80}+["']:)) | [`*]{0,3}+\ is:?\ | `\ (?:-\ )?(?=`)
            | [`*]{0,3}+\ {0,40}+\|\ {0,40}+(?=(?P<cell>[^\s|]{1,200}+)\ {0,40}+\|) | \ {1,8}+(?!-) )
    )""",
    FLAGS,
)
_NAME_AND_LIST = re.compile(
    _NAME
    + r"""(?P<sign>s?["'`*]{0,3}+\ ?[:=]\*{0,2}+\ ?)(?P<loose>)
    (?P<items> \[(?:[^\[\]{}()]|\[removed\])*+ | (?:\r?\n[ \t]*+-\ [^\r\n]*+)++ )""",
    FLAGS,
)
_ITEM = re.compile(r"""(?P<lead>(?:[\[,]|\n[ \t]*+-\ )\s*+["'`]?)(?P<value>[^\s"'`\\,\[]++)(?!\\)""", FLAGS)
# After these, a space or a comma is as good as an equals sign: Redis's settings, a Dockerfile's, and a default.
_TAKES_A_VALUE = re.compile(
    r"""(?: requirepass | masterauth | (?-i:\bENV\ ++\w++)
    | (?:env|environ\.(?:get|setdefault)|env\.fetch)\(["']\w++ )$""",
    FLAGS,
)
_NAME_CHARS = string.ascii_letters + string.digits + "_.-"
_PUNCTUATION = ".,;:)]}"
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[.-]")
_QUOTED = re.compile(
    r"""[br]?(?P<quote>"{3}|'{3}|["'`])
    (?P<value>(?:(?!(?P=quote) | "[,:]\ ?" | "[\]}]++$ )[^\\\n]|\\.)*+)  # it stays in the JSON string that it is in
    (?:(?P=quote)(?!\w)|\\?\Z)""",
    FLAGS,
)
# It ends at white space, a quote or a closing tag, or where the next field of a query or a connection string starts.
_BARE = re.compile(
    r"""(?:(?![&;,]\w[\w\ ]{1,30}=|,[a-z]{3,30}:|</\w{1,40}>)(?:[^\s"'`\\\x80-\U0010ffff]|\\++/))++""", FLAGS
)

# These hold secrets and little else. A parser has tokens and a table has keys too, so those must look generated.
_SURE_NAME = re.compile(
    r"""(?: pass(?:word|wd|phrase|code) | (?:^|_)(?:pwd|psk) | (?:db|user|admin|smtp|mail|root|auth|require)_?pass
    | secret | masterauth
    | (?:api|secret|access|private|account|signing|encryption|master|license)_?key(?:_base)?
    | (?:api|auth|access|refresh|bearer|bot|session|private|secret)_?token )$""",
    FLAGS,
)
_SECRET_NAME = re.compile(
    rf"{_SURE_NAME.pattern} | (?:token|\w_key|(?:^|_)(?:pass|pw|auth|authorization|credentials?))$", FLAGS
)
_PUBLIC_NAME = re.compile(
    r"""(?:page|next|continuation|public|pub|primary|foreign|sort|cache|idempotency|partition|object|row|s3|file)
    _?(?:token|key)$ | (?:^|_)(?:no|ask|is|has|use)_[a-z]++$""",
    FLAGS,
)
# What may follow a secret's name and be no secret.
_NO_VALUE = re.compile(
    rf"""{PLACEHOLDER} | [\W_]*+$ | (?:![01]|null)[,;)}}] | \[\d++, | https?:// | -----BEGIN
    | (?-i:(?:~|\.{{0,2}}|[a-z]{{3,}}+(?=/[^/]*+/))/[A-Z]?[a-z._-]++(?:/[A-Z]?[a-z0-9._-]*+)*+)$  # a path
    | \d++(?:\.\d++)++$  # a version, an address or an object identifier
    | (?:none|null|nil|undefined|true|false|yes|no|on|off|[01]|str|string|bytes|int|number|bool|boolean|any|object
        |optional|options?|flags?|required|value|default|file|path|username|[a-z]{{1,5}}(?:8|16|32|64|256))$""",
    FLAGS,
)
_CONSTANT = re.compile(r"[A-Z]++(?:_[A-Z]++)++")
_TYPE = re.compile(r"(?:Key|Token|Credentials?|ClientSecret|Secret(?:Str|Bytes))(?:T|Types?)?(?![A-Za-z0-9])")
_EXPRESSION = re.compile(
    r"[&*!$@(\[{]{0,3}(?P<name>[a-z_]\w*+(?P<attribute>(?:(?:\??\.|::|->)[a-z_\#]\w*+)*+))(?P<next>$|[(\[<,;)\]}|])",
    FLAGS,
)
_JUDGED_CHARS = 128  # of a bare value, which may be made of more names and signs
_NAMES_A_SECRET = re.compile("pass|pwd|secret|token|key|auth|cred", FLAGS)
_END_OF_SETTING = re.compile(r"""`|[ \t]*+(?:$|[\r\n\#"']|\\[nr]|--?[a-z]|</)""")
_END_OF_STRING = re.compile(r"""["'`](?:[\s,)\]}]|$)""")


def without_assigned_secrets(text: str) -> str:
    text = _NAME_AND_LIST.sub(_without_secret_items, text)
    kept: list[str] = []
    copied = position = 0
    while found := _NAME_AND_SIGN.search(text, position):
        position = found.end()
        if span := _secret_after(found):
            start, end = span
            is_json_number = found["sign"].startswith('":') and start == position and text[start:end].isdigit()
            kept += [text[copied:start], f'"{REMOVED}"' if is_json_number else REMOVED]
            copied = position = end
    return "".join(kept) + text[copied:]


class _Assignment(NamedTuple):
    lead: str  # its line, up to the name
    name: str  # as it is written
    words: str  # the name in snake case
    sign: str
    is_loose: bool  # it is in a sentence, a table or a list, so the name and the value may be unrelated

    @property
    def is_sure(self) -> bool:
        is_nearly_sure = self.words.endswith(("_token", "pass")) and self.is_setting
        return is_nearly_sure or bool(_SURE_NAME.search(self.words))

    @property
    def is_setting(self) -> bool:
        """An environment variable, a flag or a query parameter, whose value is a literal even without quotes."""
        return self.sign == "=" and (self.name.isupper() or self.name[0] == "-" or self.lead.endswith(("?", "&", ";")))


def _assignment(found: re.Match[str]) -> _Assignment | None:
    line = found.string[max(0, found.start() - 80) : found.start("sign")].rpartition("\n")[2]
    lead = line.rstrip(_NAME_CHARS)
    name = line[len(lead) :]
    words = _WORD_BREAK.sub("_", name).lower()
    label = lead[-12:].replace(" ", "_") + words
    if is_spaced := words in ("key", "token") and bool(_SURE_NAME.search(label)):  # as in "API key"
        words = label
    if not _SECRET_NAME.search(words) or _PUBLIC_NAME.search(words):
        return None
    if lead.endswith(":") and found["sign"] == ":":  # a field in the middle of `name:passwd:uid`
        return None
    is_loose = found["loose"] is not None and name[0] != "-" and not _TAKES_A_VALUE.search(line)
    return _Assignment(lead, name, words, found["sign"], is_loose or is_spaced)


def _without_secret_items(found: re.Match[str]) -> str:
    if not (assignment := _assignment(found)):
        return found[0]

    def unless_plain(item: re.Match[str]) -> str:
        lead, value = item.groups()
        is_literal = lead.rstrip()[-1] not in "[," or (is_random(value) and not _is_code(assignment, value))
        return lead + REMOVED if is_literal and not value.isdigit() and _may_be_secret(assignment, value) else item[0]

    return found[0].removesuffix(found["items"]) + _ITEM.sub(unless_plain, found["items"])


def _secret_after(found: re.Match[str]) -> tuple[int, int] | None:
    text, start = found.string, found.end()
    if not (assignment := _assignment(found)):
        return None
    if _END_OF_STRING.match(text, start) and (assignment.lead + assignment.sign).count(text[start]) % 2:
        return None  # as in `input("Password: ")`
    if quoted := _QUOTED.match(text, start):
        value = quoted["value"]
        return quoted.span("value") if _may_be_secret(assignment, value) and not _is_label(assignment, value) else None
    if found["cell"] and "|" not in assignment.lead:
        return None  # a shell's pipe
    end = found.end("cell") if found["cell"] else len(text)
    if (bare := _BARE.match(text, start, min(end, start + _JUDGED_CHARS))) and _is_bare_secret(assignment, bare):
        return start, start + len((_BARE.match(text, start, end) or bare)[0].rstrip(_PUNCTUATION))
    return None


def _may_be_secret(assignment: _Assignment, value: str) -> bool:
    if _NO_VALUE.match(value):
        return False
    if _CONSTANT.fullmatch(value):  # likely the name of the variable that has the secret
        return assignment.is_sure and assignment.is_setting and assignment.name[0] != "-"
    if assignment.is_sure and not assignment.is_loose:
        return True
    is_mixed = len(value) >= 6 and _has_letters_and_digits(value)
    if assignment.is_sure:
        return is_random(value) or (is_mixed and not assignment.sign.isspace() and "," not in assignment.sign)
    if not re.search("[a-zA-Z0-9]{6}", value) or (assignment.is_loose and "," in assignment.sign):
        return False
    if assignment.is_loose or assignment.words.endswith("key"):
        return len(value) >= 16 and is_random(value)
    return is_random(value) or (is_mixed and value.isalnum() and sum(map(str.isdigit, value)) > 1)


def _is_bare_secret(assignment: _Assignment, bare: re.Match[str]) -> bool:
    """Without quotes, a value may also be code, or the start of a sentence."""
    whole = bare[0].replace("\\", "")  # JSON may escape a slash
    value = whole.rstrip(_PUNCTUATION)
    if _NO_VALUE.match(whole) or not _may_be_secret(assignment, value) or _is_code(assignment, whole):
        return False
    if assignment.name[0] == "-" and value.isalpha() and value.isupper() and len(value) < 12:
        return False  # as in the usage line `--passwd=FILE`
    if assignment.is_setting:
        return assignment.name.isupper() or not _is_label(assignment, value)
    if not is_words(value) or _has_letters_and_digits(value):
        return len(value) >= 4
    if value != whole or _is_variable(assignment, value):
        return False
    return assignment.sign == "=" or bool(_END_OF_SETTING.match(bare.string, bare.end()))


def _is_code(assignment: _Assignment, value: str) -> bool:
    """A call, a subscript, an attribute, or the name of a type such as `Ed25519PrivateKey`."""
    if not (found := _EXPRESSION.match(value)):
        return False
    name, is_applied = found["name"], found["next"] in ("(", "[", "<")
    if assignment.is_setting and not is_applied:
        return name.startswith(("self.", "os.", "process.", "settings.", "config.", "args."))
    if value[found.end("name") :].startswith("()") or (_TYPE.search(name) and digit_switches(name) < 3):
        return True
    return bool(is_applied or found["attribute"]) and not is_random(name) and (is_words(name) or not is_random(value))


def _is_variable(assignment: _Assignment, word: str) -> bool:
    """A guess, since `password = hashed` and `password = swordfish` differ only in the kind of file."""
    if assignment.name.startswith(("self.", "this.")) or _is_label(assignment, word):
        return True
    is_camel_case = word[0].islower() and not word.islower()
    names_a_secret = bool(_NAMES_A_SECRET.search(word)) and (len(word) < 12 or is_camel_case)
    return word.isidentifier() and (len(word) < 5 or "_" in word or names_a_secret)


def _is_label(assignment: _Assignment, value: str) -> bool:
    """The name over again, as in `API_KEY = "api-key"`, or a sentence about it."""
    if " " in value:
        return bool(_NAMES_A_SECRET.search(value)) or value.count(" ") > 7 or value != value.strip()
    letters = re.sub(r"[\W_]", "", value).lower()
    return len(letters) > 2 and letters in assignment.words.replace("_", "")


def _has_letters_and_digits(value: str) -> bool:
    return bool(re.search(r"\d", value) and re.search("[a-zA-Z]", value))
