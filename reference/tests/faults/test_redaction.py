"""What crosses sessions has no secret, reasoning, raw event, base64 or signed URL, at any depth; the rest survives."""

import base64
import hashlib
import json
import random
import textwrap
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from faults import hostile, redaction_rates
from hypothesis import given, settings
from hypothesis import strategies as st

from errandry import Item, Orchestrator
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
    {"raw": {"id": SECRET}},
    {"raw": json.dumps({"id": SECRET})},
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
    f"https://proxy.example/?to={quote(f'postgres://bot:{SECRET}@db.example', safe='')}",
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
    f"Update(raw_event=Event('{SECRET}'))",
    f"Update(id=1, raw='user={SECRET}')",
    f"Update(id=1, raw='{SECRET}{' and so on' * 8}')",
    f"well <think> {SECRET} </think> done",
    f"好的<think>想 {SECRET} 想</think>答案",
    f"<think>\nThe `</think>` tag ends this. {SECRET}\n</think>",
    f"The <think> tag, as in: <think>{SECRET}</think>",
    f"[THINK]{SECRET}[/THINK]",
]
# Tokens are put together here, so that no secret scanner takes this file for a leak.
KEY = "q7Zk2Vd9" + "Lm4Xw8Rt" + "1Bn6Hc3J" + "y5Fp0GsA"
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\n{}\n-----END RSA PRIVATE" + " KEY-----"
# A secret, and the places where it goes and all else stays.
SECRETS = {
    "pw%2Fx": ["postgres://app:{}@host", "redis://:{}@host:6379/0", "https://a.example/j/1?pwd={}&lang=en"],
    "p@ss": ["postgres://app:{}@host/db?notify=ann@example.com", "app:{}@tcp(db:3306)/shop"],
    "a/b#c": ["amqp://app:{}@host"],
    "swordfish": [
        *["DB_PASSWORD={}", "password: {}", "password = {}", "db.password={}", "?pwd={}", "MY_TOKEN={} make"],
        *["host=db password={} sslmode=require", "Server=db;Pwd={};Encrypt=true", "<password>{}</password>"],
        *['login(password="{}")', "'passwd' => '{}',", 'secret: str = "{}"', "- name: DB_PASSWORD\n  value: {}"],
        *["run --password {} --force", "run --password={}", "curl -u ann:{} a.example", "mysql -u root -p{} shop"],
        *["sshpass -p {} ssh host", "CREATE USER a IDENTIFIED BY '{}';", "Authorization: Bearer {}"],
    ],
    "Xk29fjQp1": [
        *["**Password:** {}", "**Password**: {}", "`DB_PASSWORD`: `{}`", "**`DB_PASSWORD`** is `{}`"],
        *["*Password:* {}", "`DB_PASSWORD` `{}`", "`DB_PASSWORD` - `{}`", "`DB_PASSWORD:` `{}`"],
        *["| password | {} |", "|password|{}|note|", "| **API key** | `{}` | live |", "requirepass {}"],
        *['<add key="SmtpPassword" value="{}" />', '<property name="password" value="{}"/>'],
    ],
    "q8Zr4LmN0pW2xV7cT5": ["API key: {}", "- **API key**: `{}`", "Secret key: {}", "the access token is {}."],
    "k9Xv2Lq8Zr4Mn0Pw": [
        *['{{"api_keys": ["{}"]}}', '{{"api_keys": [\n  "old",\n  "{0}",\n  "{0}"\n]}}', "tokens: [{0}, {0}]"],
        *["api_keys:\n  - {0}\n  - '{0}' # new\nhosts:\n  - db1.example", "**API keys:**\n- `{}`"],
    ],
    "tablePw123": ["| password | {} |", "passwords = ['{}']"],
    "pgpassPw11": ["db.internal:5432:app:ann:{}", "# mine\n*:*:*:ann:{}\n"],
    "dockerEnvPw1": ["ENV DB_PASSWORD {}"],
    "fallbackPw1": ['os.getenv("DB_PASSWORD", "{}")', "os.environ.get('API_KEY', default='{}')"],
    "foobared": ["requirepass {}", "masterauth {}", "redis-server --requirepass {}", "**Password:** {}"],
    "my.pass.word": ["DB_PASSWORD={}", "?pass={}&user=ann"],
    "SuperSecretPass": ["password={}", "password: {}"],
    "s3cr3t": ['{{"token": "{}"}}'],
    "correct horse battery": ['passphrase = "{}"'],
    "hunter2": ["my password is {}, I think", "password: {} # old", "password: |\n  {}\nuser: ann"],
    "sid=abc; theme=dark": ["Cookie: {}", "curl -H 'Cookie: {}' a.example"],
    KEY: ["token: {}", "MAPS_KEY={}", "X-Api-Key: {}", "use Bearer {} here", "https://{}@code.example/a.git"],
    "sk-" + "abc123": ["OPENAI_API_KEY={}"],
    "sk-" + KEY: ["OPENAI_API_KEY={}", "try {}.", "(key {})"],
    "ghp" + "_" + KEY: ["try `{}`"],
    "AKIA" + KEY[:16].upper(): ["id {} failed"],
    "\n".join(textwrap.wrap(BLOB, 64)): [PEM],
    BLOB[:30]: [PEM.partition("\n-----END")[0]],
}
MENTIONS = [
    "Models such as this one emit <think> before they answer, and the rest of this text matters.",
    "Strip everything up to </think> from the reply.",
    "Reasoning sits between <think> and </think>, so drop it.",
    "Use `<think>` to open and `</think>` to close. The <thinking> tag is similar.",
    "What does <think> do? And </think>?",
    "<think> marks the start. </think> ends it.",
    "The format is <think>...</think> and then the answer",
    "模型会先输出<think>标签，然后是</think>标签。",
    'answer = re.sub(r"<think>.*?</think>", "", text).split("</think>")[-1]',
    'prompt = f"<think>\\n{thought}\\n</think>" if text.startswith("<think>") else text',
    "text.replace(/<think>[\\s\\S]*?<\\/think>/g, '')",
]
CODE = [
    "raw=input()\nprint(raw)",
    'raw=input("Name: ")\nraw=b"abc"\nparse(raw=f(x), b64=base64.b64encode(data), thinking=options["thinking"])',
    'create(thinking={"type": "enabled", "budget_tokens": 1024}, reasoning=Reasoning(effort="high"))',
    'parts.append({"type": "thinking", "thinking": part.text})',
    'parse(raw=[line.split(",") for line in lines])',
    "class HTTPSConnectionPoolXMLRPCRequestHandlerAWSS3BucketIAMPolicyFactoryBean(Base): ...",
    "class TestIfAUserCanLogInToAnAppOnAMacOrAPCAndIsOKToGoOnToTheNextStepOfIt: ...",
    "src/Main/UI/XMLHTTPRequestFactoryBeanImpl/AWS/S3/IAMRolePolicyAttachmentV2/README",
    'password = get_password()\ntoken: str\napi_key = os.environ["API_KEY"]\nself.password = password',
    "def login(user: str, password: str | None = None, private_key: Ed25519PrivateKey = None): ...",
    "connect(password=password, token=self.token, secret=config.secret, api_key=key)",
    'password = input("Password: ") or getpass("Password: ")',
    'headers = {"Authorization": f"Bearer {token}"}',
    "API_KEY=${API_KEY} PASSWORD=$PASSWORD TOKEN=<your token> SECRET=$(cat file) PWD=/home/ann",
    "postgres://app:${PASSWORD}@host and https://api.example/?token={token} and http://host:8080/@ann",
    '{"max_tokens": 1024, "next_page_token": "q7Zk2Vd9Lm4Xw8Rt", "key": "PROJ-1234", "password": null}',
    "password: The password to log in with. Pass the --password option, or ask the bearer of the token.",
    "_REQUESTCANCELEXTERNALWORKFLOWEXECUTIONINITIATEDEVENTATTRIBUTES.fields",
    'block = {"type": "thinking", "thinking": item.get("text", "")}',
    "{password:!0,range:!0,getKey:oi,filterStrings:ri,perPage:100}",
    "DIGEST_KEY = '1.2.840.113549.1.9.4' and --secret=projects/shop/secrets/db/versions/2",
    'Buffer.from(body, isBase64 ? "base64" : "utf-8"); switch (a) { case "base64": { f("x") } }',
    "n.implicitKey=!1,!p&&!f&&N(t);r.password=null,t.at(-1)",
    "name:passwd:uid:gid and --passwd=FICHIER and sk-ssh-ed25519-cert-v01@openssh.com",
    "Load the library identified by 'name'.",
    "npm_config_user_agent_string and sk-learn-compatible-estimators",
    "if line == '-----BEGIN RSA PRIVATE" + " KEY-----': start()",
]
ORDINARY = [
    "| Name | Password | Notes |\n|---|---|---|\n| password | string | x |\n| `api_key` | `str` | The key |",
    "**Password:** must be long.\n- `password`: The password.\nAPI key: missing\nAccess token: expired",
    "- **api_key:** explicit `api_key`, if there is one",
    "echo $PASSWORD | sha256sum | cut -c1-8",
    "Primary key: order_2027\nUse the requirepass directive, or ENV DB_PASSWORD in a Dockerfile.",
    'secrets:\n  - db_password\n{"tokens": [15339, 12345678, "hello"], "sort_keys": ["sha256sum"]}',
    'api_keys = [first_key1, self.key2]; os.getenv("DB_PASSWORD", ""); os.getenv("TOKEN", "none")',
    '<add key="PasswordLength" value="12" /><property name="password" value="${db.password}"/>',
    "2001:4860:abcd:ef01:2345:6789:abcd:ef01\nmain.c:1234:12:error:oops\nann:x:1000:1000:Ann:/home/ann:/bin/sh",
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


@pytest.mark.parametrize(("secret", "place"), [(secret, place) for secret in SECRETS for place in SECRETS[secret]])
def test_a_secret_goes_and_takes_nothing_with_it(secret, place):
    text, expected = place.format(secret), place.format("[removed]")
    assert clean(text) == clean(expected) == expected
    for wrap in (WRAPPINGS["json"], WRAPPINGS["repr"]):
        assert clean(wrap(wrap(text))) == wrap(wrap(expected))


def test_a_token_needs_no_spaces_around_it():
    assert clean(f"密钥sk-{KEY}，谢谢") == "密钥[removed]，谢谢"


@pytest.mark.parametrize(
    "text", ["raw=", "mysql -p", "--password", "Password: ", "key_secret='", "x<think>", "{</think>x"]
)
def test_the_end_of_one_string_does_not_reach_into_the_next(text):
    whole = json.dumps({"a": text, "b": "after"})
    assert clean(whole) == whole


def test_json_with_a_secret_stays_json():
    cleaned = clean(json.dumps({"password": 12345678, "apiKey": 'a"b', "note": "password=", "user": "ann"}))
    assert json.loads(cleaned) == {"password": "[removed]", "apiKey": "[removed]", "note": "password=", "user": "ann"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '{"verdict":"deny","reasoning":"Order is older than 30 days","raw":"PING 12"}',
            '{"verdict":"deny","reasoning":"[removed]","raw":"PING 12"}',
        ),
        ('{"raw": {"id": 1}, "raw_event": "PING 12"}', '{"raw": "[removed]", "raw_event": "[removed]"}'),
        ("{'thinking': ['a'], 'n': 1}", "{'thinking': '[removed]', 'n': 1}"),
        ("Update(raw_event=Event(id=1), raw='PING 12')", "Update(raw_event='[removed]', raw='PING 12')"),
        ('{"raw": "password: hunter2"}', '{"raw": "password: [removed]"}'),
    ],
)
def test_a_private_field_keeps_its_name(text, expected):
    assert clean(text) == clean(expected) == expected


@pytest.mark.parametrize("opening", hostile.OPENINGS)
def test_one_long_value_takes_linear_time(opening):
    for unit in hostile.FILLINGS:
        small, large = (hostile.redaction_seconds(unit, chars, opening) for chars in (2048, 32_768))
        assert large < small * 80 + 0.07, unit


def test_the_measurement_counts_what_changes_and_what_leaks(tmp_path):
    (tmp_path / "a.md").write_text("Plain words.\n")
    (tmp_path / "b.py").write_text('user = "ann"\npassword = "hunter2"\n')
    total, changed, passages = redaction_rates.changes([tmp_path])
    assert total == {"files": 2, "lines": 3, "characters": 39}
    assert changed == {"files": 1, "lines": 1, "characters": len("hunter2")}
    kinds = {"key": ([lambda chance: KEY], ["token={}", "id={}"])}
    assert redaction_rates.leaks(kinds, passages, repeats=2) == ({"key": 4}, {("key", 0, "id={}"): 2})
    assert not redaction_rates.leaks(redaction_rates.TUNING, passages, repeats=2)[1]


@pytest.mark.parametrize("text", [*ORDINARY, *MENTIONS, *CODE])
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:pw%2Fx@host", "postgres://app:[removed]@host"),
        ("https://meet.example/j/1?pwd=hunter2", "https://meet.example/j/1?pwd=[removed]"),
        ("OPENAI_API_KEY=sk-" + KEY, "OPENAI_API_KEY=[removed]"),
        *((text, text) for text in (MENTIONS[0], MENTIONS[1], CODE[0], CODE[5], CODE[6], CODE[8])),
    ],
)
async def test_an_agent_reads_its_childs_history(tmp_path, text, expected):
    read = []

    async def agent(ctx):
        if ctx.kind == "subagent":
            return text
        child = await ctx.call("agent_spawn", {"task": "work", "notify": "silent"})
        await ctx.call("agent_wait", {"task_id": child["task_id"]})
        read.append(await ctx.call("sessions_history", {"session_id": child["child_session_id"]}))
        return "done"

    async with Orchestrator(tmp_path / "bot.db", agent) as bot:
        await bot.submit("chat", "hello")
        await bot.idle()
    assert read[0]["messages"][-1]["text"] == expected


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
