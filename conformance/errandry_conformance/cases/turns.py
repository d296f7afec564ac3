"""Sessions and turns."""

from errandry import QueueFull
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_not_in
from errandry_conformance.kit import Kit


@case("TURN-1", tags=["S15.5"])
async def one_session_takes_turns(kit: Kit) -> None:
    """Messages wait for the running turn, and its rows stay together. Another chat doesn't wait."""
    first = await kit.user_turn("one")
    await kit.submit("two")
    await kit.submit("three")
    await kit.nothing_starts()
    await kit.user_turn(session=kit.other_chat)
    await first.answers("1")
    await (await kit.next_turn()).answers("2")
    await (await kit.next_turn()).answers("3")
    expect("the history", await kit.rows("user_message", "assistant_message"), ["one", "1", "two", "2", "three", "3"])


@case("TURN-1", tags=["S15.5", "A1"])
async def completion_waits_for_the_running_turn(kit: Kit) -> None:
    """A child ends while its parent's turn runs. The continuation starts when that turn is over."""
    parent, child = await kit.parent_with_running_child()
    await child.answers("early")
    await kit.nothing_starts()
    await parent.answers()
    expect("the continuation's inputs", (await kit.next_turn()).texts, ["early"])


@case("TURN-2", tags=["A1"], max_queued_messages=2)
async def full_queue_refuses_only_the_newcomer(kit: Kit) -> None:
    """With the user's queue full, one more message is refused, and a completion still gets in."""
    turn, child = await kit.parent_with_running_child()
    await kit.submit("one")
    await kit.submit("two")
    await kit.refuses(kit.submit("three"), QueueFull, "the message too many")
    await child.answers("result")
    for texts in (["result", "one"], ["two"]):
        await turn.answers()
        turn = await kit.next_turn()
        expect("the next turn's inputs", turn.texts, texts)


@case("TURN-3", tags=["C1"])
async def repeated_submission_is_one_run(kit: Kit) -> None:
    """A key is the session's own, and outlives a reset."""
    first = await kit.user_turn(idempotency_key="update-7")
    await first.answers()
    await kit.completes(kit.bot.reset(kit.chat), "the reset")
    expect("the run for a repeated key", (await kit.submit(idempotency_key="update-7")).run_id, first.run_id)
    await kit.nothing_starts()
    await kit.user_turn(session=kit.other_chat, idempotency_key="update-7")


@case("TURN-4", tags=["B2", "A4"], turn_timeout_seconds=60)
async def failed_turn_gets_one_plain_notice(kit: Kit) -> None:
    """One turn fails with a secret in its error, and the next times out."""
    await (await kit.user_turn()).ends_as(status="failed", error="key sk-secret")
    slow = await kit.user_turn()
    await kit.advance(60)
    await kit.expect_run(slow.run_id, "timed_out")
    await kit.advance(3600)
    await kit.nothing_starts()
    expect("the messages sent", [message.code for message in kit.host.sent], ["turn_failed", "turn_timed_out"])
    expect_not_in("the messages sent", repr(kit.host.sent), "sk-secret")
