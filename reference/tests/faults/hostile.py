"""Inputs built to be slow, and what they cost in processor time as they grow.

cd reference/tests && python -m faults.hostile
"""

import asyncio
import itertools
import json
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from support import ALL_FEATURES, Rig

from errandry import Tool
from errandry.tools import redaction

# Each is repeated to fill the text: it opens something that never closes, or nearly matches a pattern.
UNITS = [
    *"{[(\"'\\/aA=< ",
    *[
        "a'",
        '\\"',
        '"a" ',
        "'[",
        '{"raw":',
        '"raw" ',
        '{"type":"thinking"}',
        '"type" ',
        "a/",
        "a://",
        "://a:",
        "/?a",
        "%25",
    ],
    *[
        "<think ",
        "</think",
        "data:",
        "data:;a",
        "eyJaaaaaaaa-",
        "Ab" * 29 + " ",
        "Ab" * 30 + "\n",
        "?" + "a" * 40,
        "字",
    ],
    *[
        "token=",
        "password=a(",
        'secret="',
        "key ",
        "pwd: a ",
        "secret" + " " * 50,
        "token: a|",
        "?pwd=%41&",
        "a/?pwd=%41 ",
    ],
    *["sk-", "sk-word-", "1234567:", "Bearer ", "authorization:", "cookie: a=", 'cookie:a="', "curl ", "mysql -p "],
    *["://a:b", "://a:" + "/" * 60 + "@ ", "://a:b@", "a:@tcp(", "a:", "machine a login ", "docker login -p"],
    *["-----BEGIN PRIVATE" + " KEY-----" + tail for tail in ("", " " * 200, "\\" * 200, "a " * 100, "A" * 20 + "\n")],
    *["a <think> ", "a </think> ", ".</think>", '"<think>"', "'" + "{.}" * 12 + "<think>" + "\\n" * 19],
    *["raw=[", "raw=A(a=", "raw=[a] ", "thinking={}", '({"type":"thinking"', "(" * 50 + 'type="thinking")' * 50],
    *["**password:** ", "|password", "| API key | a1 ", "ENV A_SECRET ", 'env("secret", "', 'secret" value="'],
    *["api_keys=[", "api_keys:\n- ", "tokens=[a1,", "a:5432:a:a:", "\n*:*:*:*:a ", '"raw":"a",'],
    "An ordinary sentence, with a link to https://example.com/a?b=c. ",
    json.dumps({"id": 1, "body": json.dumps({"text": "an ordinary result"})}),
]
# Each of these comes once, before a unit, so that one match has the whole text to run through.
OPENINGS = ["password=", 'password="', "://a:", "Cookie: a=", "sk-", "<think>", "-----BEGIN PRIVATE" + " KEY-----"]
OPENINGS += ["api_keys=[", "api_keys:"]
FILLINGS = ["a", "ABCDEFGHIJKLMNOP", "aB1", " ", "\\", "a.", "@", "{", "'a1',", "\n- a"]
SCHEMA = {
    "type": "object",
    "properties": {"rows": {"type": "array", "items": {"type": "integer"}}},
    "additionalProperties": {"type": "string"},
}
TOOLS = [Tool("host", "A tool of the host's.", SCHEMA, lambda ctx, arguments: len(arguments))]
CALLS = {
    "a long task": lambda n: ("agent_spawn", {"task": "字" * n, "notify": "silent"}),
    "a long choice": lambda n: ("agent_spawn", {"task": "a", "mode": "a -" * n}),
    "a long number": lambda n: ("agent_list", {"limit": "9" * n}),
    "a long list as text": lambda n: ("agent_spawn", {"task": "a", "tool_denylist": json.dumps(["a"] * n)}),
    "a list that never closes": lambda n: ("agent_spawn", {"task": "a", "tool_denylist": "[" * n}),
    "a batch of bad tasks": lambda n: ("agent_spawn_batch", {"tasks": [{"a": 1}] * n}),
    "unknown keys": lambda n: ("agent_list", {f"k{i}": 1 for i in range(n)}),
    "unknown keys as text": lambda n: ("agent_list", json.dumps({f"k{i}": 1 for i in range(n)})),
    "a host tool's nulls": lambda n: ("host", {f"k{i}": None for i in range(n)}),
    "a host tool's rows": lambda n: ("host", {"rows": [1] * n}),
}


def redaction_seconds(unit, chars, opening=""):
    """With the cap on scanned text lifted, since it would hide the growth."""
    text, times = opening + unit * (chars // len(unit)), []
    with patch.object(redaction, "MAX_SCANNED_CHARS", chars):
        for _ in range(2):
            began = time.process_time()
            redaction.clean(text)
            times.append(time.process_time() - began)
    return min(times)


async def call_seconds(turn, make, n):
    call, times = make(n), []
    for _ in range(2):
        began = time.process_time()
        await turn.ctx.call(*call)
        times.append(time.process_time() - began)
    return min(times)


async def main():
    def show(what, small, large):
        print(f"{what:<44}{small * 1000:9.1f} ms{large * 1000:9.1f} ms{large / max(small, 1e-6):7.1f}x")

    print("Redaction of 32,768 characters, and of ten times that")
    for unit in UNITS:
        show(ascii(unit[:30]), redaction_seconds(unit, 32_768), redaction_seconds(unit, 327_680))
    for opening, unit in itertools.product(OPENINGS, FILLINGS):
        show(ascii(opening + unit * 3), *(redaction_seconds(unit, chars, opening) for chars in (32_768, 327_680)))
    print("A call with 10,000 members, and with ten times that")
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder, "bot.db"))
        await rig.open(features=ALL_FEATURES, tools=TOOLS)
        turn = await rig.user()
        for what, make in CALLS.items():
            show(what, await call_seconds(turn, make, 10_000), await call_seconds(turn, make, 100_000))
        await rig.crash()


if __name__ == "__main__":
    asyncio.run(main())
