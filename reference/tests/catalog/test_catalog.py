import asyncio

import pytest

from errandry import AgentDefinition, Catalog, InvalidArgument, Orchestrator, Tool


def write(file, fields="", body=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"---\ndescription: d\n{fields}\n---\n{body}")
    return file


def test_objects_files_and_folders_mix(tmp_path):
    one = write(tmp_path / "team/a.md")
    write(tmp_path / "team/deep/B.MD")
    for other in ("README.md", "CLAUDE.md", "._a.md", "notes.txt"):
        (tmp_path / "team" / other).write_text("Not an agent.")
    catalog = Catalog([AgentDefinition(name="c", description="d"), str(tmp_path / "team"), one])
    assert list(catalog.agents) == ["c", "a", "B"]


def test_a_name_used_twice_names_both_places(tmp_path):
    write(tmp_path / "a.md")
    write(tmp_path / "b.md", "name: a")
    with pytest.raises(InvalidArgument, match=r"b\.md: name: a is also the name in .*a\.md"):
        Catalog(tmp_path)


@pytest.mark.parametrize(("source", "message"), [("nowhere", "nowhere: "), ([{}], "agents: "), ("", "agents: ")])
def test_a_bad_source(source, message):
    with pytest.raises(InvalidArgument, match=message):
        Catalog(source)


def test_model_names_can_be_replaced(tmp_path):
    for model in ("sonnet", "haiku", "other"):
        write(tmp_path / f"{model}.md", f"model: {model}")
    agents = Catalog(tmp_path, models={"sonnet": "large", "haiku": None}).agents
    assert {name: agent.model for name, agent in agents.items()} == {"sonnet": "large", "haiku": None, "other": "other"}


def test_a_bad_reload_changes_nothing(tmp_path, monkeypatch):
    write(tmp_path / "team/a.md", "tools: Read")
    monkeypatch.chdir(tmp_path)
    catalog = Catalog("team")
    monkeypatch.chdir(tmp_path / "team")
    write(tmp_path / "team/a.md", "tools: Grep")
    write(tmp_path / "team/b.md", "tolls: Read")
    for sources in (None, "nowhere"):
        with pytest.raises(InvalidArgument):
            catalog.reload(sources)
        assert [agent.tools for agent in catalog.agents.values()] == [("Read",)]
    write(tmp_path / "team/b.md", "tools: Read")
    catalog.reload()
    assert [agent.tools for agent in catalog.agents.values()] == [("Grep",), ("Read",)]


async def test_a_run_keeps_its_catalogue_across_a_reload(tmp_path):
    file = write(tmp_path / "agents/a.md", body="old")
    started, reloaded, seen = asyncio.Event(), asyncio.Event(), []

    async def agent(ctx):
        if ctx.kind == "subagent":
            seen.append(ctx.spec.instructions)
        elif ctx.trigger == "user":
            started.set()
            await reloaded.wait()
            await ctx.call("agent_spawn", {"task": "t", "agent": "a"})

    async with Orchestrator(tmp_path / "bot.db", agent, agents=file.parent) as bot:
        await bot.submit("chat", "one")
        await started.wait()
        write(file, body="new")
        bot.agents.reload()
        reloaded.set()
        await bot.submit("chat", "two")
        await bot.idle()
    assert seen == ["old", "new"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("", {"read", "mcp__git__push"}),
        ("tools: shell, absent", {"shell"}),
        ("tools: mcp__git", {"mcp__git__push"}),
        ("tools: s*, read", {"read"}),
        ("disallowedTools: mcp__git", {"read"}),
        ("tools: read, shell\ndisallowedTools: Shell(rm *)", {"read"}),
    ],
)
async def test_a_file_limits_the_tools_of_its_child(tmp_path, fields, expected):
    tools = [Tool(name, "d", {}, risky=name == "shell") for name in ("read", "shell", "mcp__git__push")]
    seen = []

    async def agent(ctx):
        if ctx.kind == "subagent":
            seen.append({tool.name for tool in tools if ctx.allows(tool.name)})
        elif ctx.trigger == "user":
            await ctx.call("agent_spawn", {"task": "t", "agent": "a"})

    async with Orchestrator(tmp_path / "bot.db", agent, tools=tools, agents=[write(tmp_path / "a.md", fields)]) as bot:
        await bot.submit("chat", "go")
        await bot.idle()
    assert seen == [expected]
