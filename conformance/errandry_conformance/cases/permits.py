"""Lanes and permits."""

from functools import partial

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit
from errandry_conformance.turn import Turn


@case("PERMIT-1", tags=["A3", "S15.4"], lanes={"subagent": 2})
async def lane_runs_as_many_as_it_has_permits(kit: Kit) -> None:
    """Two of three children run, and the third when one of them ends."""
    parent, first = await kit.parent_with_running_child()
    await parent.spawns("second")
    third = await parent.queues("third")
    await kit.nothing_starts()
    await first.answers()
    await kit.next_turn(third["child_session_id"])


@case("PERMIT-2", tags=["A3"], lanes={"subagent": 1}, max_child_agents_per_run=7)
async def every_ending_frees_the_permit(kit: Kit) -> None:
    """On one permit, children succeed, fail, time out, are stopped and go unconfirmed. Then exactly one is free."""
    parent = await kit.user_turn()

    async def child() -> Turn:
        return await kit.next_turn(
            (await parent.tries("agent_spawn", task="t", timeout_seconds=10))["child_session_id"]
        )

    await (await child()).answers()
    await (await child()).fails()
    await child()
    await kit.advance(10)
    await parent.tries("agent_stop", task_id=(await child()).task_id)
    (await child()).on_cancel = "does nothing"
    await kit.advance(10)
    await kit.advance(5)
    await child()
    await parent.tries("agent_spawn", task="one too many")
    await kit.nothing_starts()


@case("PERMIT-2", tags=["A3", "A4"], lanes={"main": 1})
async def waiting_run_frees_no_second_permit(kit: Kit) -> None:
    """A run is stopped while it waits without a permit. The lane still has exactly one."""
    parent, child = await kit.parent_with_running_child()
    await parent.begins("agent_wait", task_id=child.task_id)
    await kit.stop()
    await kit.user_turn(session=kit.other_chat)
    await kit.submit()
    await kit.nothing_starts()


@case("PERMIT-3", tags=["A3", "S15.5"], lanes={"main": 1})
async def waiting_run_gives_up_its_permit_only(kit: Kit) -> None:
    """While a turn waits, another chat runs on its permit, and its own next message doesn't."""
    parent, child = await kit.parent_with_running_child()
    await kit.submit("next")
    await parent.begins("agent_wait", task_id=child.task_id)
    await kit.expect_run(parent.run_id, "waiting")
    await kit.nothing_starts()
    await kit.user_turn(session=kit.other_chat)


@case("PERMIT-3", tags=["A3"], lanes={"main": 1})
async def run_with_other_work_keeps_its_permit(kit: Kit) -> None:
    """A wait beside a host's tool isn't only waiting, until that tool returns."""
    parent, child = await kit.parent_with_running_child()
    await kit.submit(session=kit.other_chat)
    await parent.opens("work")
    await parent.opens("agent_wait", task_id=child.task_id)
    await kit.nothing_starts()
    kit.host.work_may_end.set()
    await kit.next_turn(kit.other_chat)


@case("PERMIT-3", tags=["A3"], lanes={"subagent": 1}, max_depth=3, features={"foreground"})
async def foreground_chain_runs_on_one_permit(kit: Kit) -> None:
    """Three sub-agents each wait for the next."""
    turn, waiting = await kit.user_turn(), []
    for _ in range(3):
        call, child = await turn.spawns_in_foreground()
        waiting.append((turn, call))
        turn = child
    for parent, call in reversed(waiting):
        await turn.answers(f"from {turn.name}")
        expect("the spawn's result", (await kit.result(call, "the spawn"))["summary"], f"from {turn.name}")
        turn = parent


@case("PERMIT-4", tags=["A3"], lanes={"main": 1})
async def wait_returns_only_with_a_permit(kit: Kit) -> None:
    """The child ends while another chat has the only permit."""
    parent, child = await kit.parent_with_running_child()
    wait = await parent.begins("agent_wait", task_id=child.task_id)
    other = await kit.user_turn(session=kit.other_chat)
    await child.answers()
    expect("whether the wait has returned", wait.done(), False)
    await other.answers()
    expect("the wait's status", (await kit.result(wait, "agent_wait"))["status"], "succeeded")


@case("PERMIT-5", tags=["A1", "A3"], lanes={"subagent": 1})
async def flood_does_not_starve_another_chat(kit: Kit) -> None:
    """One chat has three children queued when another asks for one, which then waits one round."""
    flooder, child = await kit.parent_with_running_child()
    flood = [await flooder.queues(f"flood {n}") for n in range(3)]
    modest = await (await kit.user_turn(session=kit.other_chat)).queues("modest")
    for spawned in (flood[0], modest, flood[1]):
        await child.answers()
        child = await kit.next_turn(spawned["child_session_id"])


async def have_answered(kit: Kit, session: str) -> None:
    await kit.bot.wait((await kit.submit("from a tool", session)).run_id)


@case("PERMIT-6", tags=["A3"], lanes={"main": 1})
async def turns_that_wait_for_turns_do_not_deadlock(kit: Kit) -> None:
    """On one permit, a turn's tool waits for a turn in another chat. That one's tool can't wait for the first chat."""
    outer = await kit.user_turn()
    kit.host.work = partial(have_answered, kit, kit.other_chat)
    work = await outer.opens("work")
    inner = await kit.next_turn(kit.other_chat)
    kit.host.work = partial(have_answered, kit, kit.chat)
    expect_error("a wait that would close the circle", await inner.tries("work"), "tool_failed")
    await inner.answers()
    expect("the first tool's result", await kit.result(work, "work"), {"done": True})


@case("PERMIT-6", tags=["A3"])
async def parent_cannot_wait_for_a_child_that_waits_for_it(kit: Kit) -> None:
    """A child's tool waits for a turn in its parent's chat. The parent is told to end its turn instead of waiting."""
    parent, child = await kit.parent_with_running_child()
    kit.host.work = partial(have_answered, kit, kit.chat)
    work = await child.opens("work")
    expect_error("the parent's wait", await parent.tries("agent_wait", task_id=child.task_id), "waits_for_you")
    await parent.answers()
    await (await kit.next_turn()).answers()
    expect("the tool's result", await kit.result(work, "work"), {"done": True})
