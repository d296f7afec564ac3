"""What crosses sessions has no reasoning, raw event, base64 or signed URL, at any depth; the rest survives."""

import base64
import hashlib
import json
import random
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errandry import Item
from errandry.tools.redaction import MAX_SCANNED_CHARS, clean, safe_rows, transcript

SECRET = "s3cr3t"
BLOB = base64.b64encode(random.Random(1).randbytes(400)).decode()
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)

PAYLOADS = [
    {"reasoning_content": SECRET},
    {"reasoning": {"summary": [{"text": f"a ] b }} {SECRET}"}]}},
    {"reasoningDetails": [SECRET]},
    {"thinking": f'it\'s "quoted" {SECRET}', "signature": "x"},
    {"summary": [{"text": SECRET, "type": "summary_text"}], "type": "reasoning"},
    {"type": "redacted_thinking", "data": SECRET},
    {"delta": SECRET, "type": "response.reasoning_summary_text.delta"},
    {"text": SECRET, "thought": True},
    {"content": SECRET, "part_kind": "thinking"},
    {"encrypted_content": SECRET},
    {"raw_event": {"user": {"phone": SECRET}}},
    {"rawResponse": [1, {"a": SECRET}]},
    {"raw_provider_payload": SECRET},
    {"provider_response": {"id": SECRET}},
    {"data": SECRET, "type": "raw_response_event"},
    {"source": {"data": SECRET, "type": "base64"}},
    {"b64_json": SECRET},
    {"imageBase64": SECRET},
    {"inlineData": {"data": SECRET}},
]
URLS = [
    f"https://b.s3.example/k?X-Amz-Expires=60&X-Amz-Signature={SECRET}",
    f"https://b.s3.example/k?response-content-disposition=filename*=UTF-8''a.pdf&Signature={SECRET}",
    f"https://a.blob.example/c/f.png?se=2027-01-01&sp=r&sig={SECRET}",
    f"https://cdn.example/attachments/1/2/a.png?ex=65d903de&is=65c68ede&hm={SECRET}",
    f"https://media.example/download?appid=1407&fileid=x&rkey={SECRET}",
    f"https://cdn.example/v.mp4?__token__={SECRET}",
    f"https://cdn.example/v.mp4?a=1&amp;auth_key={SECRET}",
    f"https://cdn.example/p.jpg?oh={SECRET}&oe=65",
    f"https://files.example/报告.pdf?accessToken={SECRET}",
    f"https://app.example/cb#access_token={SECRET}",
    f"https://api.example/file/bot123456:{SECRET}/photos/1.jpg",
    f"https://chat.example/api/webhooks/123/{SECRET}",
    f"https://img.example/s--{SECRET}ab--/a.jpg",
    f"https://proxy.example/?url={quote(f'https://a.example/x?sig={SECRET}', safe='')}",
    f"postgres://bot:{SECRET}@db.example/main",
    f"files.example/get?token={SECRET}",
    f"blob:https://app.example/{SECRET}",
    f"https://a.example/d/eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjE3fQ.{SECRET}",
]
TEXTS = [
    *URLS,
    f"data:image/png;base64,{SECRET}",
    f"data:text/plain;charset=utf-8; base64,{SECRET}==",
    f'data:image/svg+xml;utf8,<svg id="a b">{SECRET}</svg>',
    f"base64://{SECRET}",
    f"<think>{SECRET}</think>",
    f'<Thinking mode="deep">use {{"a": [1]}}\n{SECRET}</thinking>',
    f"<|channel|>analysis<|message|>{SECRET}<|end|>",
    f"ThinkingBlock(signature='x', thinking='{SECRET}', type='thinking')",
    f"Message(content='hi', reasoning_content=\"it's {SECRET}\")",
    f"Update(raw_event=Event(user='{SECRET}'))",
]
ORDINARY = [
    'It\'s 5" wide (roughly), isn\'t it? She said "yes" :) [1] and my reasoning: it fits.',
    "https://example.com/search?q=laptops&design=slim&algorithm=fast&sort_key=price&monkey=1&page=2#top",
    "https://example.com/list?pageToken=abc&author=ann&email=ann@example.com",
    "https://code.example/Owner/Repo/blob/0123456789abcdef0123456789abcdef01234567/src/Main/Java/AbstractFactory.java",
    "https://docs.example/document/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms/edit",
    "https://news.example/2027/01/02/" + "-".join(["a", "rather", "long", "headline"] * 8),
    "ssh://git@code.example/owner/repo.git and https://social.example/@ann",
    "/Users/Ann/Library/Developer/Xcode/DerivedData/Build/Products/Debug/README/Resources",
    "AbstractSingletonProxyFactoryBeanConfigurationPostProcessorDelegateImplementation",
    "A_VERY_LONG_CONSTANT_NAME_THAT_GOES_ON_AND_ON_AND_ON_FOR_MORE_THAN_SIXTY=1",
    hashlib.sha512(b"a").hexdigest() + " " + hashlib.sha256(b"a").hexdigest().upper(),
    "-" * 200 + "\n" + "=" * 200 + "\n" + "x" * 300 + "\n" + "1234567890" * 20,
    "the data:1,2,3 and metadata:text/plain,utf8",
    '{"price":1.10,"raw":true,"reasoning_effort":"high","usage":{"reasoning_tokens":12},"thoughtful":"yes"}',
    '[\n  {"type": "text", "text": "caf\\u00e9 \\"au lait\\""}\n]',
    "请比较这三台笔记本电脑，谢谢。" * 10,
]
# The ways in which a payload gets into a row's text. Each keeps the words "before" and "after".
WRAPPINGS = {
    "json": lambda value: json.dumps({"a": "before", "b": [value], "c": "after"}),
    "indented": lambda value: json.dumps(["before", value, "after"], indent=2),
    "escaped": lambda value: json.dumps(["before", value, "after"]).replace("/", "\\/").replace("&", "\\u0026"),
    "repr": lambda value: repr({"a": "before", "b": (value,), "c": "after"}),
    "prose": lambda value: f"It's 5\" before:\n```json\n{json.dumps(value)}\n```\nand after.",
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_what_is_private_goes_and_what_is_around_it_stays(wrap):
    for private in [*PAYLOADS, *TEXTS]:
        cleaned = clean(wrap(private))
        assert SECRET not in cleaned and "before" in cleaned and "after" in cleaned, cleaned


@pytest.mark.parametrize("frame", ["see {} now", "[a]({}), b", "图片{}，请看", "<{}>", "'{}'"])
def test_a_url_goes_from_prose_and_takes_nothing_with_it(frame):
    for url in [*URLS[:-1], f"data:image/png;base64,{BLOB}"]:
        assert clean(frame.format(url)) == frame.format("[removed]"), url


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_survives_exactly(text):
    for wrapped in [text, *(wrap(text) for wrap in WRAPPINGS.values())]:
        assert clean(wrapped) == wrapped


@seeded
@given(st.sampled_from([*PAYLOADS, *TEXTS]), st.lists(st.sampled_from(list(WRAPPINGS)), min_size=1, max_size=6))
def test_no_nesting_hides_it(value, wrappings):
    for name in wrappings:
        value = WRAPPINGS[name](value)
    assert SECRET not in clean(value)


def test_json_stays_json():
    cleaned = clean(json.dumps({"n": 1, "all": [*PAYLOADS, *TEXTS], "inner": json.dumps(PAYLOADS)}))
    assert len(json.loads(json.loads(cleaned)["inner"])) == len(PAYLOADS)


def test_a_thought_with_one_tag_goes():
    assert clean(f"{SECRET}</think>The answer.") == "[removed]The answer."
    assert clean(f"Well <think>{SECRET}") == "Well [removed]"


def test_a_payload_goes_wherever_it_is_cut():
    text = json.dumps({"result": json.dumps({"raw_event": {"a": [f"x\n{SECRET}"]}, "thinking": f"\u00e9 {SECRET}"})})
    assert not [end for end in range(len(text)) if SECRET in clean(text[:end])]


def test_a_type_or_a_tag_that_comes_after_the_scanned_part_still_counts():
    assert clean(f"{SECRET} " * MAX_SCANNED_CHARS + "</think>The answer.") == "[removed]"
    assert SECRET not in clean(json.dumps({"text": f"{SECRET} " * MAX_SCANNED_CHARS, "type": "reasoning"}))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_bare_base64_goes_whole(encode):
    chance = random.Random(2)
    for data in [bytes(300), b"plain words " * 30, *(chance.randbytes(size) for size in range(120, 400))]:
        assert clean(f"the file:\n{encode(data).decode().strip()}\nis a photo") == "the file:\n[removed]\nis a photo"


FRAGMENTS = [*"{}[]()\"'\\:,=/<>%& \n", "\ud83d", "\\ud83d", "\0", "raw", "type", "thinking", "data:", "://", "A" * 60]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=60).map("".join))
def test_any_text_gives_rows_that_can_be_stored(text):
    item = Item(id=text, type="tool_result", text=text, source=text, name=text, created_at=datetime.now(UTC))
    [row] = json.loads(json.dumps(safe_rows([item], 1000), ensure_ascii=False).encode())
    assert len(row["text"]) <= 1000
    assert len(transcript([item], 100).encode().decode()) <= 100


async def test_nothing_private_crosses_sessions(rig):
    """Field fault 34 and S15.10, through a fork, `sessions_history` and `include_history`."""
    await rig.open(features={"fork"})

    async def plant(turn):
        await turn.ctx.record("reasoning_summary", SECRET)
        await turn.ctx.record("assistant_message", f"visible {URLS[0]} {BLOB}", data={"note": SECRET})
        await turn.ctx.record("tool_call", json.dumps(TEXTS), call_id="c", name="fetch")
        await turn.ctx.record("tool_result", json.dumps({"body": json.dumps(PAYLOADS)}), call_id="c")

    parent = await rig.user(data={"photo": SECRET})
    await plant(parent)
    child = await parent.child(context_mode="fork")
    forked = [item.text for item in await child.ctx.history()]
    await plant(child)
    await child.end("done")
    read = await parent.call("sessions_history", session_id=child.ctx.session_id)
    waited = await parent.call("agent_wait", task_id=child.ctx.task_id, include_history=True)
    for shown in map(json.dumps, (forked, read, waited)):
        assert "visible" in shown and SECRET not in shown and BLOB[:20] not in shown
