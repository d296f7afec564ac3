"""Restart and shutdown."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect
from errandry_conformance.kit import Kit


@case("RESTART-1", tags=["A2"], lanes={"subagent": 1})
async def crash_loses_started_work_and_keeps_queued(kit: Kit) -> None:
    """A turn and a child are running, and a message and a child are queued."""
    parent, child = await kit.parent_with_running_child()
    queued = await parent.queues("queued")
    await kit.submit("next")
    await kit.crash()
    await kit.expect_run(parent.run_id, "lost", "restart")
    await kit.expect_task(child.task_id, "lost")
    await kit.next_turn(queued["child_session_id"])
    turn = await kit.next_turn()
    expect("the next turn's inputs", (turn.event.status, turn.texts[-1]), ("lost", "next"))
    await kit.nothing_starts()
    expect("the notices", kit.host.notices, ["turn_lost"])


@case("RESTART-2", tags=["A1", "A2"])
async def crashed_continuation_is_repeated(kit: Kit) -> None:
    """The event is pending again, and the reply is sent once."""
    lost = await kit.continuation()
    await kit.crash()
    await kit.expect_inbox(("pending", 1))
    await kit.advance(2)
    turn = await kit.next_turn()
    expect("the event's id", turn.event.id, lost.event.id)
    await turn.answers("once")
    await kit.crash()
    await kit.advance(600)
    expect("the messages sent", [message.text for message in kit.host.sent], ["once"])


@case("RESTART-3", tags=["A2"], lanes={"subagent": 1})
async def stale_work_is_closed(kit: Kit) -> None:
    """A restart finds work that was queued sixteen days ago."""
    parent, _ = await kit.parent_with_running_child()
    queued, message = await parent.queues("queued"), await kit.submit("queued")
    await kit.crash(down_for=16 * 86_400)
    await kit.expect_task(queued["task_id"], "cancelled", "stale")
    await kit.expect_run(message.run_id, "cancelled", "stale")
    await kit.nothing_starts()


@case("RESTART-4", "RESTART-5", tags=["A2", "A4"], lanes={"cron": 1})
async def shutdown_leaves_queued_work_queued(kit: Kit) -> None:
    """A continuation and a job are running, and a job is queued. The running job's user is told."""
    await kit.continuation()
    await kit.job()
    queued = await kit.submit("queued", kind="cron")
    await kit.shut_down_and_restart()
    expect("the event's attempt", (await kit.next_turn()).event.attempt, 1)
    await (await kit.next_turn(queued.session_id)).answers()
    await kit.expect_task(queued.task_id or "", "succeeded")
    expect("the notices", kit.host.notices, ["job_failed"])
