"""Signals, steering, sleep and questions."""

import asyncio

from errandry import InvalidState, Undeliverable
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit
from errandry_conformance.turn import Turn


async def steering(turn: Turn) -> list[str]:
    return [item.text for item in await turn.ctx.take_steering()]


@case("SIGNAL-1", tags=["C1"], features={"signals"})
async def signals_are_deduplicated_by_key(kit: Kit) -> None:
    """Two signals share a key, and two have none."""
    parent, child = await kit.parent_with_running_child()
    for arguments in ({"dedupe_key": "k"}, {"dedupe_key": "k"}, {}, {}):
        await child.calls("emit_signal", message="keyed" if arguments else "plain", **arguments)
    await parent.answers()
    events = [(event.type, event.text) for event in (await kit.next_turn()).events]
    expect("the events", events, [("subagent_signal", text) for text in ("keyed", "plain", "plain")])


@case("SIGNAL-2", tags=["A4", "A5"], features={"steering"})
async def steering_is_taken_once_by_its_own_user(kit: Kit) -> None:
    """Ada's correction joins her turn, and ends with it. Bob's gets a turn of its own."""
    turn = await kit.user_turn(principal="ada")
    taken = await kit.submit("from ada", mode="steer", principal="ada")
    await kit.submit("from bob", mode="steer", principal="bob")
    expect("what two takes get", [await steering(turn), await steering(turn)], [["from ada"], []])
    await turn.answers()
    await kit.expect_run(taken.run_id, "succeeded")
    expect("the next inputs", (await kit.next_turn()).texts, ["from bob"])


@case("SIGNAL-2", tags=["S15.11"], features={"steering"})
async def steering_races_a_childs_finish(kit: Kit) -> None:
    """A message that the child didn't take gets a turn. One sent after its end is refused."""
    parent, child = await kit.parent_with_running_child()
    message = {"target_session_id": child.session, "message": "also this", "mode": "steer"}
    await parent.calls("sessions_send", **message)
    await child.answers()
    turn = await kit.next_turn(child.session)
    expect("the child's next inputs", turn.texts, ["also this"])
    await turn.answers()
    expect_error("a send to the ended task", await parent.calls("sessions_send", **message), "task_ended")


@case("SIGNAL-7", tags=["A1", "A4"], features={"steering"})
async def unseen_steering_gets_its_own_turn(kit: Kit) -> None:
    """A take of a message and a child's result is cancelled. They keep their place ahead of a later message."""
    turn, child = await kit.parent_with_running_child(delivery="steer")
    await child.answers("found")
    await kit.submit("and also", mode="steer")
    await kit.submit("later")
    taking = asyncio.create_task(turn.ctx.take_steering())
    await asyncio.sleep(0)  # it has taken both, and waits for the disk
    taking.cancel()
    await turn.answers()
    expect("the next inputs", (await kit.next_turn()).texts, ["found", "and also"])
    expect("the user's rows", await kit.rows("user_message"), ["hello", "and also"])


@case("SIGNAL-3", tags=["B6"], features={"steering", "sleep"})
async def sleep_wakes_on_steering(kit: Kit) -> None:
    """A steer ends a sleep, and the next sleep too while it is untaken. A queued message ends none."""
    turn = await kit.user_turn()
    sleep = await turn.begins("sleep", seconds=600)
    await kit.submit("later")
    await kit.expect_run(turn.run_id, "waiting")
    await kit.submit("now", mode="steer")
    expect("what woke the sleep", (await kit.result(sleep, "sleep"))["woken_by"], "input")
    expect("what woke the next", (await turn.calls("sleep", seconds=600))["woken_by"], "input")


@case("SIGNAL-4", tags=["B6"], features={"steering", "sleep"})
async def childs_sleep_ignores_the_user(kit: Kit) -> None:
    """The user steers the parent, and the child sleeps on until the parent steers it."""
    parent, child = await kit.parent_with_running_child()
    sleep = await child.begins("sleep", seconds=600)
    await kit.submit("for the parent", mode="steer")
    await kit.expect_run(child.run_id, "waiting")
    await parent.calls("sessions_send", target_session_id=child.session, message="for the child", mode="steer")
    await kit.result(sleep, "sleep")
    expect("the child's steering", await steering(child), ["for the child"])


@case("SIGNAL-5", tags=["A3", "A5"])
async def only_the_host_answers_a_question(kit: Kit) -> None:
    """A child asks. The user writes "yes", which settles nothing."""
    child = await kit.running_child(route="thread")
    asking = await kit.begin(child.ctx.ask("may I?"))
    expect("the messages sent", [(m.kind, m.route) for m in kit.host.sent], [("question", "thread")])
    await (await kit.user_turn("yes", route="thread")).answers()
    await kit.expect_run(child.run_id, "waiting")
    await kit.bot.answer(kit.host.sent[0].id, "no")
    expect("the answer", await kit.result(asking, "the question"), "no")


@case("SIGNAL-6", tags=["B2", "A3"], lanes={"subagent": 1})
async def undeliverable_question_cannot_be_replayed(kit: Kit) -> None:
    """The question is refused while its run has no permit to go on with."""
    parent, asker = await kit.parent_with_running_child()
    queued = await parent.queues("another")
    kit.host.outage = Undeliverable()
    asking = await kit.begin(asker.ctx.ask("may I?"))
    await kit.refuses(kit.bot.replay(kit.host.offered[0].id), InvalidState, "the replay")
    await (await kit.next_turn(queued["child_session_id"])).answers()
    expect("the question's error", asking.done() and type(asking.exception()), Undeliverable)
