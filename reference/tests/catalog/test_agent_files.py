import logging
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from errandry import AgentDefinition, Catalog, InvalidArgument, Orchestrator, Tool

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
        ("tools: ['edit/editFiles']", {"tools": ("edit/editFiles", "editFiles")}),
        ("tools: [git/push]", {"tools": ("git/push", "mcp__git__push")}),
        ("tools: [acme/docs/*]", {"tools": ("acme/docs/*", "mcp__docs__*")}),
        ("tools: ['My shell/run']", {"tools": ("My_shell/run", "mcp__My_shell__run")}),
        ("tools: [agent/runSubagent]\nagents: ['*']", {"tools": DELEGATION, "delegates": None}),
        ("tools: [read]\nagents: [a]", {"tools": ("read",), "delegates": ("a",)}),
        ("agents: []", {"delegates": ()}),
        ("agents: Plan B, c", {"delegates": ("Plan-B", "c")}),
        ("tools: ['Maps (beta)/*']", {"tools": ("Maps_beta_/*", "mcp__Maps_beta___*")}),
        ("name: SQL ↔ C# - Helper (beta)", {"name": "SQL-C-Helper-beta"}),
        ("model: []", {"model": None}),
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
        ("name: '???'", "name: String should match"),
        ("  agents: []", "agents: on line 3"),
        ("agents: [a]\ndelegates: b", "agents: give them here"),
        ("tools: ['Bash(ls src/*)']", "tools: Bash(ls src/*) can't be enforced"),
        ("disallowedTools: Write/Edit", "disallowedTools: Write/Edit can't be enforced"),
        ("disallowedTools: edit/*", "disallowedTools: edit/* can't be enforced"),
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


@pytest.mark.parametrize(
    ("written", "is_reported"),
    [
        ("disable-model-invocation: true", True),
        ("disable-model-invocation: false", False),
        ("infer: false", True),
        ("github:\n  toolsets: [issues]\n  permissions:\n    issues: read", True),
        ("mcp-servers:\n  db:\n    tools: [query]", True),
        ("mcp-servers:\n  db:\n    command: db", False),
    ],
)
def test_a_guard_that_only_vs_code_enforces_is_reported(load, caplog, written, is_reported):
    load(front(f"description: d\n{written}"))
    assert ("has no effect" in caplog.text) == is_reported


VS_CODE = """---
name: Release Planner
description: 'Plans a release: what''s in it, and when.'
argument-hint: Say which release
target: vscode
user-invocable: false
model: ['Large 2 (copilot)', 'Small 1 (copilot)']
tools:
  [
    'edit/editFiles',
    'search/*',
    'tracker/*',
    'docs/shell',
    'agent',
  ]
agents: ['Note Taker']
handoffs:
  - label: Write it up
    agent: Note Taker
    prompt: Write up the plan above.
    send: false
---
Plan it.
"""


async def test_a_folder_from_vs_code_limits_its_children(tmp_path, caplog):
    (tmp_path / "plan.agent.md").write_text(VS_CODE)
    (tmp_path / "Note Taker.agent.md").write_text(front("description: d"))
    (tmp_path / "old.chatmode.md").write_text(front("description: d"))
    catalog = Catalog(tmp_path)
    planner = catalog.agents["Release-Planner"]
    assert list(catalog.agents) == ["Note-Taker", "old", "Release-Planner"]
    assert (planner.model, planner.delegates, caplog.text) == ("Large 2 (copilot)", ("Note-Taker",), "")
    names, seen = ("editFiles", "createFile", "shell", "mcp__tracker__list", "mcp__docs__read"), []

    async def agent(ctx):
        if ctx.kind == "subagent":
            seen.extend(name for name in names if ctx.allows(name))
        elif ctx.trigger == "user":
            await ctx.call("agent_spawn", {"task": "t", "agent": "Release-Planner"})

    tools = [Tool(name, "d", {}) for name in names]
    async with Orchestrator(tmp_path / "bot.db", agent, tools=tools, agents=catalog) as bot:
        await bot.submit("chat", "go")
        await bot.idle()
    assert seen == ["editFiles", "mcp__tracker__list"]


@pytest.mark.parametrize(
    ("name", "content", "level"),
    [
        ("notes.md", "# Notes\n\nName: Ann\n\n---\n\nMore.\n\n---\n", logging.WARNING),
        ("empty.md", "", logging.WARNING),
        ("how-to.md", f"Write one so:\n```\n{CLEAN}```\n", logging.WARNING),
        ("fix.prompt.md", front("mode: agent"), logging.WARNING),
        ("README.md", f"Write one so:\n{CLEAN}", logging.INFO),
    ],
)
def test_a_file_that_is_no_agent_is_skipped_unless_it_is_named(tmp_path, caplog, name, content, level):
    caplog.set_level(logging.INFO, "errandry")
    (tmp_path / "critic.md").write_text(CLEAN, "utf-8")
    (tmp_path / name).write_text(content, "utf-8")
    assert list(Catalog(tmp_path).agents) == ["critic"]
    assert [record.levelno for record in caplog.records if f"{name}: skipped" in record.message] == [level]
    with pytest.raises(InvalidArgument, match=name):
        Catalog(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.removeprefix("---\n"),
        CLEAN.replace("---", "—"),
        CLEAN.replace("---\n", "--- ", 1),
        f"# Critic\n\n{CLEAN}",
        f"```markdown\n{CLEAN}```",
        "---\ndescription: never closed",
    ],
)
def test_an_agent_with_broken_fences_is_not_skipped(tmp_path, content):
    (tmp_path / "critic.md").write_text(content, "utf-8")
    with pytest.raises(InvalidArgument, match=r"critic\.md: front matter"):
        Catalog(tmp_path)
