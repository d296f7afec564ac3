"""Batches and groups."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit
from errandry_conformance.turn import Turn


async def batch_of_three(kit: Kit, **arguments: object) -> list[Turn]:
    parent = await kit.user_turn()
    result = await parent.calls("agent_spawn_batch", tasks=[{"task": name} for name in "abc"], **arguments)
    children = [await kit.next_turn(task["child_session_id"]) for task in result["tasks"]]
    await parent.answers()
    return children


@case("GROUP-1", tags=["B3", "S15.3"], features={"batch"}, max_child_agents_per_run=2)
async def batch_is_admitted_whole_or_not_at_all(kit: Kit) -> None:
    """Three tasks meet a limit of two."""
    result = await (await kit.user_turn()).calls("agent_spawn_batch", tasks=[{"task": name} for name in "abc"])
    expect_error("the batch", result, "child_limit")
    expect("the tasks", await kit.bot.tasks(kit.chat), [])


@case("GROUP-2", tags=["B3"], features={"batch"})
async def each_delivers_as_they_come(kit: Kit) -> None:
    """The first result doesn't wait for its siblings, and names them."""
    a, b, c = await batch_of_three(kit)
    await b.answers()
    detail = (await kit.next_turn()).event.detail or {}
    expect("the siblings still running", detail.get("siblings_running"), [a.task_id, c.task_id])


@case("GROUP-3", tags=["B3"], features={"batch"})
async def all_delivers_together(kit: Kit) -> None:
    """Three children end at different times, one by failing."""
    a, b, c = await batch_of_three(kit, completion_policy="all")
    await a.answers()
    await b.fails()
    await kit.advance(60)
    await kit.nothing_starts()
    await c.answers()
    expect("the events", [e.status for e in (await kit.next_turn()).events], ["succeeded", "failed", "succeeded"])


@case("GROUP-3", tags=["B3"], features={"batch"})
async def group_deadline_releases_what_is_ready(kit: Kit) -> None:
    """After the deadline the stragglers go on, and each is delivered alone."""
    a, b, _ = await batch_of_three(kit, completion_policy="all", deadline_seconds=60)
    await a.answers("a")
    await kit.advance(60)
    turn = await kit.next_turn()
    expect("the inputs at the deadline", turn.texts, ["a"])
    await turn.answers()
    await b.answers("b")
    expect("the inputs after it", (await kit.next_turn()).texts, ["b"])
