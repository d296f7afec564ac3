import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errandry import AgentDefinition, Catalog, InvalidArgument

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"
DELEGATION = ("agent_spawn", "agent_spawn_batch", "agent_yield", "agent_wait", "agent_list", "agent_stop")
CLEAN = "---\nname: critic\ndescription: 审查 code\ntools: Read, Grep\n---\n\nBe brief.\n\n---\nBe kind.\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "critic.md"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        [agent] = Catalog(file).agents.values()
        return agent

    return load


def front(fields):
    return f"---\n{fields}\n---\n"


def test_the_examples():
    agents = Catalog(EXAMPLES).agents
    assert agents["researcher"].tools == ("web_search", "read_page", *DELEGATION)
    assert (agents["researcher"].delegates, agents["researcher"].model) == (("fact-checker",), None)
    assert agents["fact-checker"].reasoning_effort == "low"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("---\nname", "--- \n# a comment\n\nname").rstrip(),
        CLEAN.replace("name: critic\n", ""),
        *(
            CLEAN.replace("tools: Read, Grep", tools)
            for tools in (
                "tools: [Read, 'Grep']",
                "tools: [\n  Read,\n  Grep\n]",
                "tools:\n  - Read\n  - Grep",
                "tools:\n- Read\n# not Bash\n- Grep",
                '"tools": "Read,Grep,"',
                "Tools:Read Grep  # no more",
                "tools：Read，Grep",
                "tools:\tRead, Grep",
                "tools: Read, Grep\nmodel: inherit\ncolor: #f00\nversion: 1.0\nx-team: a\nmemory:",
                "mcpServers:\n  - db:\n      tools: all\ntools: Read, Grep",
            )
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, content):
    instructions = "Be brief.\n\n---\nBe kind."
    assert load(content) == AgentDefinition(
        name="critic", description="审查 code", tools=("Read", "Grep"), instructions=instructions
    )


DIALOGUE = 'Reviews.\n\nExamples:\n<example>\nContext: a patch\nuser: "look"\n# note\nassistant: "ok"\n</example>'


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: a test fails", "Use when: a test fails"),
        ("Fixes bug #12 in C:\\new", "Fixes bug #12 in C:\\new"),
        ('"Quoted: text" # why', "Quoted: text"),
        ('"Fast" reviews', '"Fast" reviews'),
        ("[beta]", "[beta]"),
        ("no", "no"),
        (">\n  Two\n  lines", "Two lines"),
        ("Two\n  lines", "Two lines"),
        ("|\n  Tools: any\n  will do", "Tools: any\nwill do"),
        ('Reviews.\\n<example>user: "look"</example>', 'Reviews.\n<example>user: "look"</example>'),
        ("Cut short: <example>user", "Cut short: <example>user"),
        (DIALOGUE, DIALOGUE),
    ],
)
def test_a_description_is_read_as_meant(load, written, meant):
    agent = load(front(f"description: {written}\ntools: Read"))
    assert (agent.description, agent.tools) == (meant, ("Read",))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("model: opus", {"model": "opus", "tools": None, "delegates": None}),
        ("tools:", {"tools": ()}),
        ("tools: []", {"tools": ()}),
        ("tools: *", {"tools": None}),
        ("tools: All tools", {"tools": None}),
        ("tools: Agent", {"tools": DELEGATION, "delegates": None}),
        ("tools: Agent()", {"delegates": ()}),
        ("tools: Task(a, b), Read, Task(c)", {"tools": (*DELEGATION, "Read"), "delegates": ("a", "b", "c")}),
        ("tools: [Agent(a, b)]", {"delegates": ("a", "b")}),
        ("tools: Read\ndelegates: a", {"tools": ("Read", *DELEGATION), "delegates": ("a",)}),
        ("disallowedTools: Write, Bash(git push *)", {"tools": None, "disallowed_tools": ("Write", "Bash")}),
        ("disallowed-tools: task", {"disallowed_tools": DELEGATION}),
        ("disallowedTools: mcp__git", {"disallowed_tools": ("mcp__git", "mcp__git__*")}),
        ("maxDepth: 2\nresource_scope: web", {"max_depth": 2, "resource_scope": "web"}),
        ("taskQueue: gpu", {"task_queue": "gpu"}),
        ("skills: a, b\nmemory: user", {"skills": ("a", "b"), "memory": "user"}),
    ],
)
def test_fields(load, written, meant):
    assert load(front(f"description: d\n{written}")).model_dump(include=set(meant)) == meant


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("tool: Read", "tool: no such field; did you mean tools?"),
        ("allowed-tools: Read", "allowed-tools: no such field; did you mean tools?"),
        ("disalowedTools: Bash", "disalowedTools: no such field; did you mean disallowed_tools?"),
        ("工具: Read", "工具: no such field"),
        ("  tools: Read", "tools: on line 3 it is part of the field above"),
        ("color: red\n  disallowedTools: Bash", "disallowedTools: on line 4"),
        ("<example>\ntools: Read\n</example>", "tools: on line 4"),
        ("tools Read", "line 3: 'tools Read' should be"),
        ("tools = Read", "line 3"),
        ("tools: Read\nTools: Bash", "Tools: is given twice"),
        ("tools: Bash(git diff:*)", "tools: Bash(git diff:*) can't be enforced"),
        ("tools: Agent(a, Read", "tools: '(' isn't a name"),
        ("tools: [Read", "tools: isn't valid YAML"),
        ("tools:\n  bash: false", "tools: should be names"),
        ("disallowedTools: “Bash”", "disallowedTools: '“Bash”' isn't a name"),
        ("tools: Agent(a)\ndelegates: b", "delegates: give them here or in Agent(...)"),
        ("max_depth: deep", "max_depth: Input should be a valid integer"),
        ("name: two words", "name: String should match"),
    ],
)
def test_a_bad_field_is_named_with_its_file(load, written, message):
    with pytest.raises(InvalidArgument, match=re.escape(f"critic.md: {message}")):
        load(front(f"description: d\n{written}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "front matter"),
        ("---\ndescription: never closed", "front matter"),
        (front("name: a"), "description: Field required"),
        (CLEAN.encode("utf-16"), "isn't UTF-8"),
        pytest.param(CLEAN + "x" * 2**20, "is larger than", id="huge"),
        pytest.param(front("tools: " + "[" * 600), "tools: isn't valid YAML", id="deep"),
    ],
)
def test_a_bad_file_is_named(load, content, message):
    with pytest.raises(InvalidArgument, match=f"critic.md: {message}"):
        load(content)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(["tools", "disallowedTools"]), st.data())
def test_no_slip_in_a_key_drops_its_limit(tmp_path_factory, key, data):
    at = data.draw(st.integers(0, len(key)))
    slip = data.draw(st.text("abstolx _-:;.'<\t", max_size=1))
    line = f"{key}:"[:at] + slip + f"{key}:"[at + data.draw(st.integers(0, 1)) :]
    file = tmp_path_factory.getbasetemp() / "slip.md"
    file.write_text(front(f"description: Use when: asked\n{line} Bash"))
    try:
        agent = Catalog(file).agents["slip"]
    except InvalidArgument:
        return
    assert "Bash" in (agent.tools or () if key == "tools" else agent.disallowed_tools)


def test_a_guard_that_only_claude_code_enforces_is_reported(load, caplog):
    agent = load(front("description: d\nhooks:\n  PreToolUse:\n    - matcher: Bash\npermissionMode: plan\ntools: Bash"))
    assert agent.tools == ("Bash",)
    assert "critic.md: hooks has no effect" in caplog.text
    assert "permissionMode has no effect" in caplog.text
