"""Continuations, and the messages that leave a chat."""

from errandry import Undeliverable
from errandry_conformance.case import case
from errandry_conformance.expectations import expect
from errandry_conformance.kit import Kit


@case("CONT-1", tags=["A5", "S15.9"])
async def continuation_writes_no_user_row(kit: Kit) -> None:
    """An event that is presented twice is one typed row."""
    await (await kit.continuation("the result")).fails()
    await kit.advance(2)
    turn = await kit.next_turn()
    await turn.answers()
    expect("the trigger", turn.ctx.trigger, "continuation")
    expect("the user's rows", await kit.rows("user_message"), ["hello"])
    rows = [(row.id, row.type, row.source) for row in await kit.bot.history(kit.chat) if row.text == "the result"]
    expect("the event's rows", rows, [(turn.event.id, "subagent_completed", f"task:{turn.event.task_id}")])


@case("CONT-2", tags=["A5"])
async def reply_goes_to_the_spawns_thread(kit: Kit) -> None:
    """The spawn was in thread A, and the user has since written in thread B."""
    expect("the reply's route", await route_of_reply(kit, spawned_in={"thread": "A"}), {"thread": "A"})


@case("CONT-2", tags=["A5"])
async def reply_without_a_route_takes_the_latest(kit: Kit) -> None:
    """The spawn had no route."""
    expect("the reply's route", await route_of_reply(kit, spawned_in=None), {"thread": "B"})


async def route_of_reply(kit: Kit, spawned_in: object) -> object:
    child = await kit.running_child(route=spawned_in)
    await (await kit.user_turn(route={"thread": "B"})).answers()
    await child.answers()
    await (await kit.next_turn()).answers()
    return kit.host.sent[-1].route


@case("CONT-3", tags=["A5", "C2"])
async def work_keeps_its_principal(kit: Kit) -> None:
    """An admin's child ends during a guest's turn. Tools see the admin in the child and in the continuation."""
    child = await kit.running_child(principal="admin")
    guest = await kit.user_turn(principal="guest")
    expect("the principal in the child", (await child.calls("echo"))["principal"], "admin")
    await child.answers()
    await guest.answers()
    expect("the principal in the continuation", (await (await kit.next_turn()).calls("echo"))["principal"], "admin")


@case("CONT-4", tags=["A5", "S15.5"])
async def history_keeps_cause_before_effect(kit: Kit) -> None:
    """A fast child ends before its parent's turn does."""
    parent, child = await kit.parent_with_running_child()
    await child.answers("fast")
    await parent.answers("Started.")
    await (await kit.next_turn()).answers("Finished.")
    rows = await kit.rows("user_message", "subagent_spawned", "subagent_completed", "assistant_message")
    expect("the history", rows, ["hello", "an errand", "Started.", "fast", "Finished."])


@case("CONT-4", tags=["A4"])
async def cut_calls_get_a_result(kit: Kit) -> None:
    """A stop cuts one tool call short, and a crash another."""
    for cut in (kit.stop, kit.crash):
        await (await kit.user_turn()).opens("work")
        await cut()
    rows = [row for row in await kit.bot.history(kit.chat) if row.call_id]
    expect("the rows", [row.type for row in rows], ["tool_call", "tool_result"] * 2)
    expect("the results' call ids", [row.call_id for row in rows[1::2]], [row.call_id for row in rows[::2]])


@case("OUTBOX-1", tags=["A1"])
async def replies_outlast_an_outage(kit: Kit) -> None:
    """The chat service is down for ten minutes, in which the orchestrator crashes."""
    kit.host.outage = ConnectionError()
    for text in ("one", "two"):
        await (await kit.user_turn()).answers(text)
    await kit.advance(300)
    await kit.crash(down_for=300)
    await kit.settle()
    kit.host.outage = None
    await kit.advance(60)
    expect("the replies", kit.host.replies, ["one", "two"])
    expect("the ids offered", {message.id for message in kit.host.offered}, {message.id for message in kit.host.sent})


@case("OUTBOX-2", tags=["B2"])
async def undeliverable_reply_can_be_replayed(kit: Kit) -> None:
    """The chat refuses a reply for good."""
    kit.host.outage = Undeliverable()
    await (await kit.user_turn()).answers("kept")
    kit.host.outage = None
    await kit.advance(600)
    expect("the outbox", [message.state for message in await kit.bot.outbox(kit.chat)], ["dead_letter"])
    await kit.bot.replay(kit.host.offered[0].id)
    await kit.settle()
    expect("the replies", kit.host.replies, ["kept"])
