"""The cancellation tree."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect
from errandry_conformance.kit import Kit


@case("TREE-1", tags=["S15.7", "A4"], lanes={"subagent": 1})
async def agent_stop_records_cancelled(kit: Kit) -> None:
    """A parent stops a queued child and a running one. No continuation repeats the news."""
    parent, child = await kit.parent_with_running_child()
    for task_id in ((await parent.queues("queued"))["task_id"], child.task_id):
        expect("the status returned", (await parent.calls("agent_stop", task_id=task_id))["status"], "cancelled")
        await kit.expect_task(task_id, "cancelled", "cancelled_by_agent")
    await parent.answers()
    await kit.nothing_starts()


@case("TREE-2", tags=["A4"], max_depth=3)
async def cancellation_reaches_the_whole_tree_at_once(kit: Kit) -> None:
    """The top task is slow to confirm. Those below it are signalled anyway, and a tool call is cancelled."""
    top = await kit.running_child()
    middle = await top.spawns()
    leaf = await middle.spawns()
    await leaf.begins("work")
    top.on_cancel = "does nothing"
    await kit.begin(kit.bot.cancel(top.task_id))
    expect("which tokens are set", [turn.cancelled for turn in (top, middle, leaf)], [True] * 3)
    expect("the tool calls cancelled", kit.host.works_cancelled, 1)
    await kit.expect_task(middle.task_id, "cancelled")
    await kit.expect_task(top.task_id, "working")


@case("TREE-2", tags=["A4"], max_depth=2)
async def children_end_with_their_parent_task(kit: Kit) -> None:
    """A sub-agent fails with a background child running."""
    middle = await kit.running_child()
    leaf = await middle.spawns()
    await middle.fails()
    await kit.expect_task(leaf.task_id, "cancelled", "parent_ended")
    expect("the chat's event", (await kit.next_turn()).event.status, "failed")


@case("TREE-3", tags=["A4", "A2"])
async def grace_period_bounds_a_stop(kit: Kit) -> None:
    """Three runs' cancels do nothing, hang and raise."""
    parent, first = await kit.parent_with_running_child()
    second = await parent.spawns("another")
    first.on_cancel, second.on_cancel = "hangs", "raises"
    stop = await kit.stop_unnoticed_by(parent)
    await kit.advance(4.5)
    expect("whether the stop returned within the grace period", stop.done(), False)
    await kit.advance(0.5)
    runs = {parent.run_id, first.run_id, second.run_id}
    expect("the unconfirmed runs", {*(await kit.result(stop, "the stop")).unconfirmed}, runs)
    for run_id in runs:
        await kit.expect_run(run_id, "cancelled", "unconfirmed")


@case("TREE-4", tags=["A4", "A2"])
async def finish_races_a_stop(kit: Kit) -> None:
    """One child finishes just before the stop, and one just after. Both texts are kept, and nothing speaks."""
    parent, before = await kit.parent_with_running_child()
    after = await parent.spawns("another")
    await before.answers("before")
    stop = await kit.stop_unnoticed_by(after)
    await after.ends_as(text="after")
    await kit.result(stop, "the stop")
    tasks = [await kit.bot.task(child.task_id) for child in (before, after)]
    outcomes = [(task.status.value, task.result, task.partial) for task in tasks]
    expect("the tasks", outcomes, [("succeeded", "before", False), ("cancelled", "after", True)])
    await kit.nothing_starts()
    expect("the messages sent", kit.host.sent, [])


@case("TREE-5", tags=["A4"], features={"foreground"}, turn_timeout_seconds=60)
async def only_background_children_outlive_a_turn(kit: Kit) -> None:
    """A turn with a child of each kind times out, and then another fails."""
    for ending in ("timeout", "failure"):
        parent, background = await kit.parent_with_running_child(notify="silent")
        _, foreground = await parent.spawns_in_foreground(notify="silent")
        await (kit.advance(60) if ending == "timeout" else parent.fails())
        await kit.expect_task(foreground.task_id, "cancelled", "parent_ended")
        await background.answers()


@case("TREE-6", tags=["A4", "S15.7"])
async def waiter_gets_a_result(kit: Kit) -> None:
    """The host cancels a task that a turn is waiting for."""
    parent, child = await kit.parent_with_running_child()
    wait = await parent.begins("agent_wait", task_id=child.task_id)
    await kit.completes(kit.bot.cancel(child.task_id), "the cancellation")
    expect("the wait's status", (await kit.result(wait, "agent_wait"))["status"], "cancelled")
    await parent.answers()
