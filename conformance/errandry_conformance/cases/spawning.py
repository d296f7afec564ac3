"""Spawning."""

from errandry import AgentDefinition
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error, expect_in, expect_not_in
from errandry_conformance.kit import Kit


@case("SPAWN-1", tags=["S15.1"])
async def child_has_a_session_of_its_own(kit: Kit) -> None:
    """The child starts with an empty history, and its steps stay out of its parent's."""
    parent, child = await kit.parent_with_running_child(task="read the logs")
    expect("whether the sessions are the same", child.session == parent.session, False)
    expect("the child's history", await child.ctx.history(), [])
    await child.calls("echo", text="private step")
    expect_in("the child's calls", str(await kit.rows("tool_call", session=child.session)), "private step")
    expect_not_in("the parent's history", repr(await kit.bot.history(kit.chat)), "private step")


@case("SPAWN-2", tags=["S15.2", "C2"])
async def child_cannot_spawn(kit: Kit) -> None:
    """A child lacks `agent_spawn`, even if its allowlist names it."""
    _, child = await kit.parent_with_running_child(tool_allowlist=["agent_spawn", "echo"])
    expect("the child's tools", [tool.name for tool in child.ctx.tools], ["echo"])
    expect_error("the child's spawn", await child.tries("agent_spawn", task="deeper"), "tool_not_allowed")
    await kit.nothing_starts()


@case("SPAWN-3", tags=["S15.3"], max_child_agents_per_run=2)
async def children_per_run_are_limited(kit: Kit) -> None:
    """The limit counts children in all, not at a time, and starts afresh with the next turn."""
    parent, child = await kit.parent_with_running_child()
    await child.answers()
    await parent.spawns("second")
    expect_error("the third spawn", await parent.calls("agent_spawn", task="third"), "child_limit")
    expect("the number of tasks", len(await kit.bot.tasks(kit.chat)), 2)
    await parent.answers()
    await (await kit.next_turn()).spawns("third")


@case("SPAWN-4", tags=["C3"], features={"foreground"})
async def bad_spawn_gets_a_field_error(kit: Kit) -> None:
    """The modes `async`, `inline` and `parallel` don't exist, and other bad arguments fare the same."""
    turn = await kit.user_turn()
    bad = [("mode", "async"), ("mode", "inline"), ("mode", "parallel"), ("timeout_seconds", "soon"), ("task", " ")]
    for field, value in bad:
        result = await turn.tries("agent_spawn", **{"task": "an errand", field: value})
        expect_in("the error", expect_error(f"{field}={value!r}", result, "invalid_arguments"), field)
    expect("the tasks", await kit.bot.tasks(kit.chat), [])


@case("SPAWN-5")
async def sloppy_arguments_are_mended(kit: Kit) -> None:
    """Blanks are absent, and never widen the child's tools. Numbers, lists and choices may come as text."""
    turn = await kit.user_turn()
    blank = await turn.tries("agent_spawn", task="a", label=None, model="", tool_allowlist=[], context_mode="")
    plain = await kit.next_turn(blank["child_session_id"])
    expect_not_in("the child's tools", [tool.name for tool in plain.ctx.tools], "deploy", "agent_spawn")
    texts = {"timeout_seconds": "30", "tool_allowlist": '["echo"]', "context_mode": "Summary", "handoff_summary": "s"}
    spec = (await kit.bot.task((await turn.tries("agent_spawn", task="b", **texts))["task_id"])).spec
    expect("the spec", (spec.timeout_seconds, spec.tool_allowlist, spec.context_mode), (30, ("echo",), "summary"))


@case("SPAWN-6", tags=["A4"], lanes={"subagent": 1})
async def timeout_is_never_unlimited(kit: Kit) -> None:
    """A timeout that is null, zero or huge."""
    turn = await kit.user_turn()
    for asked, given in ((None, 900), (0, 900), (10**12, 3600)):
        spawned = await turn.tries("agent_spawn", task=f"for {asked}", timeout_seconds=asked)
        expect(f"the timeout for {asked}", (await kit.bot.task(spawned["task_id"])).spec.timeout_seconds, given)


@case("SPAWN-7", tags=["C1"])
async def spawn_key_returns_the_first_task(kit: Kit) -> None:
    """A chat's own turn has no parent, and its keys still count. A new message is a new origin."""
    parent, child = await kit.parent_with_running_child(idempotency_key="k")
    expect(
        "the task for the same key", (await parent.queues("reworded", idempotency_key="k"))["task_id"], child.task_id
    )
    await kit.nothing_starts()
    await parent.answers()
    await (await kit.user_turn()).spawns(idempotency_key="k")
    expect("the number of tasks", len(await kit.bot.tasks(kit.chat)), 2)


_AGENTS = [
    AgentDefinition(name="shallow", description="Works alone.", max_depth=1),
    AgentDefinition(name="deep", description="Delegates.", max_depth=9),
]


@case("SPAWN-8", tags=["C2", "S15.2"], max_depth=2, agents=_AGENTS)
async def lesser_depth_limit_applies(kit: Kit) -> None:
    """One agent's limit is below the global one, and another's is above it. Neither can delegate to itself."""
    parent = await kit.user_turn()
    shallow, deep = await parent.spawns(agent="shallow"), await parent.spawns(agent="deep")
    expect_error("the shallow agent's spawn", await shallow.tries("agent_spawn", task="x"), "tool_not_allowed")
    expect_error("a cycle", await deep.tries("agent_spawn", task="x", agent="deep"), "delegation_cycle")
    expect_error("a spawn at depth 2", await (await deep.spawns()).tries("agent_spawn", task="x"), "tool_not_allowed")
