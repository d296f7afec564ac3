"""Waiting for a task, and yielding."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit


@case("WAIT-1", tags=["A1", "S15.9"])
async def awaited_result_is_not_repeated(kit: Kit) -> None:
    """One child ends during the wait, and one before it. No continuation repeats either."""
    parent, late = await kit.parent_with_running_child()
    early = await parent.spawns("another")
    await early.answers("early")
    wait = await parent.begins("agent_wait", task_id=late.task_id)
    await late.answers("late")
    expect("the first result", (await kit.result(wait, "agent_wait"))["summary"], "late")
    expect("the second result", (await parent.calls("agent_wait", task_id=early.task_id))["summary"], "early")
    await parent.answers()
    await kit.expect_inbox()
    await kit.nothing_starts()


@case("WAIT-1", tags=["A1"])
async def awaited_result_survives_a_failed_turn(kit: Kit) -> None:
    """The turn that read a result fails, so the result is presented again."""
    parent, child = await kit.parent_with_running_child()
    await child.answers("precious")
    await parent.calls("agent_wait", task_id=child.task_id)
    await parent.fails()
    await kit.advance(2)
    expect("the continuation's inputs", (await kit.next_turn()).texts, ["precious"])


@case("WAIT-2", tags=["S15.6"])
async def wait_timeout_keeps_child(kit: Kit) -> None:
    """A wait that times out returns the status."""
    parent, child = await kit.parent_with_running_child()
    wait = await parent.begins("agent_wait", task_id=child.task_id, timeout_seconds=30)
    await kit.advance(30)
    expect("the status", (await kit.result(wait, "agent_wait"))["status"], "running")
    await child.answers()


@case("WAIT-3", tags=["A3"], features={"foreground"})
async def abandoned_wait_frees_its_child(kit: Kit) -> None:
    """A foreground spawn's call is cancelled. The child goes on, and its result starts a continuation."""
    parent = await kit.user_turn()
    call, child = await parent.spawns_in_foreground()
    call.cancel()
    await kit.expect_run(parent.run_id, "active")
    await parent.answers()
    await child.answers("late")
    expect("the continuation's inputs", (await kit.next_turn()).texts, ["late"])


@case("YIELD-1", tags=["S15.6"])
async def calls_after_a_yield_are_refused(kit: Kit) -> None:
    """The turn's text is still delivered."""
    parent, _ = await kit.parent_with_running_child()
    expect("end_turn", (await parent.tries("agent_yield")).get("end_turn"), True)
    expect_error("a call after the yield", await parent.tries("echo"), "turn_ended")
    await parent.answers("Working on it.")
    expect("the replies", kit.host.replies, ["Working on it."])


@case("YIELD-2", tags=["S15.9"], on_completion="record")
async def yield_is_woken_whatever_the_setting(kit: Kit) -> None:
    """Completions are only recorded, but for the one that was yielded for."""
    parent, wanted = await kit.parent_with_running_child()
    other = await parent.spawns("another")
    await parent.yields(task_id=wanted.task_id)
    await other.answers()
    await kit.nothing_starts()
    await wanted.answers("wanted")
    expect("the continuation's inputs", (await kit.next_turn()).texts, ["wanted"])


@case("YIELD-3", tags=["S15.6"])
async def yield_timeout_keeps_child(kit: Kit) -> None:
    """A yield that times out wakes the parent and leaves the child running."""
    parent, child = await kit.parent_with_running_child()
    await parent.yields(timeout_seconds=30)
    await kit.advance(29)
    await kit.nothing_starts()
    await kit.advance(1)
    turn = await kit.next_turn()
    expect("the event's status", turn.event.status, "running")
    await turn.answers()
    await child.answers("at last")
    expect("the next inputs", (await kit.next_turn()).texts, ["at last"])


@case("YIELD-4")
async def yield_for_nothing_is_an_error(kit: Kit) -> None:
    """With no task, the turn goes on."""
    turn = await kit.user_turn()
    expect_error("the yield", await turn.calls("agent_yield"), "nothing_to_wait_for")
    expect("a later call's error", (await turn.calls("echo")).get("error"), None)


@case("YIELD-5", tags=["A2"], on_completion="record", lanes={"subagent": 1})
async def yield_lapses_with_its_lost_run(kit: Kit) -> None:
    """A turn yields for a queued child, and is lost in a crash. The child's result then wakes nobody."""
    parent, _ = await kit.parent_with_running_child()
    queued = await parent.queues("queued")
    await parent.tries("agent_yield", task_id=queued["task_id"])
    await kit.crash()
    await (await kit.next_turn(queued["child_session_id"])).answers()
    await kit.nothing_starts()
    await kit.expect_inbox(("held", 0), ("held", 0))
