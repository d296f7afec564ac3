"""Stop and reset."""

from errandry import RunEnded
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.host import OpenPolicy
from errandry_conformance.kit import Kit


@case("STOP-1", tags=["A2", "A4"], max_depth=2, lanes={"subagent": 2})
async def stop_cancels_everything(kit: Kit) -> None:
    """A turn, a queued message, a child, its child and a queued child are all cancelled. None starts later."""
    parent, child = await kit.parent_with_running_child()
    grandchild = await child.spawns()
    queued = await parent.queues("queued")
    message = await kit.submit("queued")
    report = await kit.stop()
    tasks = {child.task_id, grandchild.task_id, queued["task_id"]}
    runs = {parent.run_id, child.run_id, grandchild.run_id, queued["run_id"], message.run_id}
    expect("the report", ({*report.cancelled_tasks}, {*report.cancelled_runs}, report.unconfirmed), (tasks, runs, []))
    for task_id in tasks:
        await kit.expect_task(task_id, "cancelled", "stopped")
    for run_id in runs:
        await kit.expect_run(run_id, "cancelled", "stopped")
    await kit.nothing_starts()


@case("STOP-1", tags=["A2"])
async def stop_spares_other_chats(kit: Kit) -> None:
    """The stopped chat is idle but for a child. Another chat's turn goes on."""
    child = await kit.running_child()
    other = await kit.user_turn(session=kit.other_chat)
    await kit.stop()
    await kit.expect_task(child.task_id, "cancelled")
    await other.answers()


@case("STOP-2", tags=["A2"])
async def stop_holds_events(kit: Kit) -> None:
    """One event is leased, one pending, and one is caused by the stop. The user's next turn gets all three."""
    parent = await kit.user_turn()
    leased, pending, _ = [await parent.spawns(name) for name in "abc"]
    await parent.answers()
    await leased.answers()
    await kit.next_turn()
    await pending.answers()
    await kit.stop()
    await kit.expect_inbox(*[("held", 0)] * 3)
    events = [(event.status, event.attempt) for event in (await kit.user_turn()).events]
    expect("the next turn's events", events, [("succeeded", 1), ("succeeded", 1), ("cancelled", 1)])


@case("STOP-3", tags=["A2", "A4"])
async def stopping_run_can_start_and_say_nothing(kit: Kit) -> None:
    """A turn that is slow to notice the stop tries to spawn, to use a tool, to speak and to answer."""
    turn = await kit.user_turn()
    stop = await kit.stop_unnoticed_by(turn)
    expect_error("a late spawn", await turn.tries("agent_spawn", task="late"), "run_ended")
    expect_error("a late tool call", await turn.tries("echo"), "run_ended")
    await kit.refuses(turn.ctx.say("late"), RunEnded, "a late message")
    await turn.ends_as(text="late")
    await kit.result(stop, "the stop")
    await kit.nothing_starts()
    expect("the messages sent", kit.host.sent, [])


@case("STOP-3", tags=["A2"])
async def stop_survives_a_crash(kit: Kit) -> None:
    """The orchestrator crashes before the stop is confirmed. The restart completes it, and the yield is gone."""
    parent, child = await kit.parent_with_running_child()
    await parent.yields(timeout_seconds=30)
    await kit.stop_unnoticed_by(child)
    await kit.crash()
    await kit.advance(3600)
    await kit.expect_task(child.task_id, "cancelled")
    await kit.expect_inbox(("held", 0))
    await kit.nothing_starts()
    expect("the messages sent", kit.host.sent, [])


@case("STOP-4", tags=["A2"])
async def stop_withdraws_replies_but_not_notices(kit: Kit) -> None:
    """A reply and a notice wait for the chat service when the stop comes."""
    kit.host.outage = ConnectionError()
    await (await kit.user_turn()).answers("unsent")
    await (await kit.user_turn()).fails()
    expect("the messages withdrawn", (await kit.stop()).withdrawn_messages, [kit.host.offered[0].id])
    kit.host.outage = None
    await kit.advance(60)
    expect("the messages sent", [message.code for message in kit.host.sent], ["turn_failed"])
    expect("the undelivered rows", [row.text for row in await kit.bot.history(kit.chat) if row.undelivered], ["unsent"])


@case("STOP-4", tags=["A2", "A4"], features={"foreground"})
async def stop_waits_for_a_send_in_flight(kit: Kit) -> None:
    """A foreground child's question is stuck in the chat service when its parent's turn is stopped."""
    _, child = await (await kit.user_turn()).spawns_in_foreground()
    kit.host.sends_hang = True
    await kit.begin(child.ctx.ask("may I?"))
    stop = await kit.begin(kit.bot.stop(kit.chat, "turn"))
    expect("whether the stop returned with the send in flight", stop.done(), False)
    await kit.advance(5)
    expect("what is unconfirmed", (await kit.result(stop, "the stop")).unconfirmed, [kit.host.offered[0].id])


@case("STOP-5", tags=["A2"])
async def held_events_stay_held_after_a_failure(kit: Kit) -> None:
    """After a stop the user writes, and that turn fails. The stopped work doesn't wake."""
    await kit.running_child()
    await kit.stop()
    turn = await kit.user_turn()
    expect("the event's status", turn.event.status, "cancelled")
    await turn.fails()
    await kit.advance(3600)
    await kit.expect_inbox(("held", 1))
    await kit.nothing_starts()


@case("STOP-6", tags=["A2"])
async def message_during_a_stop_waits(kit: Kit) -> None:
    """The user writes while a child has yet to confirm."""
    child = await kit.running_child()
    stop = await kit.stop_unnoticed_by(child)
    await kit.submit("never mind")
    await kit.nothing_starts()
    await child.ends_as()
    await kit.result(stop, "the stop")
    turn = await kit.next_turn()
    expect("the turn's inputs", (turn.event.status, turn.texts[-1]), ("cancelled", "never mind"))


@case("STOP-7", tags=["A2", "A4"], features={"foreground"})
async def stopping_a_turn_spares_the_rest(kit: Kit) -> None:
    """The turn's foreground child and its event go with it. Its background child and a queued message don't."""
    turn = await kit.continuation()
    background = await turn.spawns()
    _, foreground = await turn.spawns_in_foreground()
    await kit.submit("next", principal="someone else")
    report = await kit.stop("turn")
    expect("the report", (report.cancelled_tasks, report.held_events), ([foreground.task_id], [turn.event.id]))
    await (await kit.next_turn()).answers()
    await kit.expect_inbox(("held", 0), ("held", 0))
    await background.answers("still wanted")
    expect("the continuation's inputs", (await kit.next_turn()).texts, ["still wanted"])


@case("STOP-8", tags=["A2"])
async def reset_forgets_the_conversation(kit: Kit) -> None:
    """The user resets with one result unread and one child running."""
    parent, running = await kit.parent_with_running_child()
    await (await parent.spawns("another")).answers()
    await kit.completes(kit.bot.reset(kit.chat), "the reset")
    turn = await kit.user_turn("afresh")
    expect("the inputs and the history", (turn.texts, await turn.ctx.history()), (["afresh"], []))
    expect("the tasks listed", (await turn.calls("agent_list"))["tasks"], [])
    expect_error("a wait for the old task", await turn.tries("agent_wait", task_id=running.task_id), "not_found")
    await turn.answers()
    await kit.nothing_starts()


@case("STOP-9", tags=["A2", "S15.11"], policy=OpenPolicy())
async def stopped_chat_wakes_only_for_its_user(kit: Kit) -> None:
    """A job runs and answers, and another chat's message is held."""
    await kit.user_turn()
    await kit.stop()
    await (await kit.job()).answers("the report")
    expect("the replies", kit.host.replies, ["the report"])
    sender = await kit.user_turn(session=kit.other_chat)
    await sender.calls("sessions_send", target_session_id=kit.chat, message="wake up")
    await kit.expect_inbox(("held", 0))
    await kit.nothing_starts()
    expect("the user's next inputs", (await kit.user_turn("back")).texts, ["wake up", "back"])


@case("STATE-4", tags=["A2", "A4"], features={"foreground"})
async def idle_after_an_unconfirmed_stop(kit: Kit) -> None:
    """A turn and its foreground child both outlast the grace period, and end in one step."""
    parent = await kit.user_turn()
    _, child = await parent.spawns_in_foreground()
    parent.on_cancel = child.on_cancel = "does nothing"
    await kit.begin(kit.bot.stop(kit.chat, "turn"))
    idle = await kit.begin(kit.bot.idle())
    expect("whether it is idle within the grace period", idle.done(), False)
    await kit.advance(5)
    await kit.result(idle, "idle")


@case("STOP-8", tags=["A2"])
async def reset_survives_a_crash(kit: Kit) -> None:
    """A reset comes while a stop is unconfirmed, and the orchestrator crashes before either is over."""
    await kit.stop_unnoticed_by(await kit.user_turn("forget me"))
    await kit.begin(kit.bot.reset(kit.chat))
    await kit.crash()
    expect("the next turn's history", await (await kit.user_turn()).ctx.history(), [])
