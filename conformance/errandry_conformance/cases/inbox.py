"""The inbox and its leases."""

from errandry import RunEnded
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit
from errandry_conformance.turn import Turn


@case("INBOX-1", tags=["A1", "B2"], max_inbox_events=2, features={"signals"})
async def spawn_reserves_its_completions_slot(kit: Kit) -> None:
    """Two live children fill the inbox. Spawns, signals and sends are refused, and both completions get in."""
    parent = await kit.user_turn()
    children = [await parent.spawns(name) for name in "ab"]
    expect_error("a third spawn", await parent.tries("agent_spawn", task="c"), "inbox_full")
    expect_error("a signal", await children[0].tries("emit_signal", message="m"), "inbox_full")
    expect_error("a send", await parent.tries("sessions_send", target_session_id=kit.chat, message="m"), "inbox_full")
    for child in children:
        await child.answers()
    await kit.expect_inbox(("pending", 0), ("pending", 0))
    expect_error("a spawn with both unread", await parent.tries("agent_spawn", task="c"), "inbox_full")


@case("INBOX-2", tags=["A1", "A5"])
async def silent_continuation_consumes_its_event(kit: Kit) -> None:
    """Saying nothing is a success. The event is leased until then."""
    turn = await kit.continuation()
    await kit.expect_inbox(("leased", 0))
    await turn.ends_as()
    await kit.expect_inbox()
    await kit.advance(3600)
    await kit.nothing_starts()
    expect("the messages sent", kit.host.sent, [])


@case("INBOX-3", tags=["A1"], turn_timeout_seconds=60)
async def failed_event_is_retried_with_backoff(kit: Kit) -> None:
    """A continuation fails, its retry times out, and the third attempt answers."""
    first = await kit.continuation()
    await first.fails()
    second = await retry_after(kit, seconds=2, attempts=1)
    await kit.advance(60)
    third = await retry_after(kit, seconds=4, attempts=2)
    presented = [(turn.event.id, turn.event.attempt) for turn in (first, second, third)]
    expect("the ids and attempts", presented, [(first.event.id, attempt) for attempt in (1, 2, 3)])
    await third.answers("at last")
    expect("the messages sent", [message.text for message in kit.host.sent], ["at last"])


async def retry_after(kit: Kit, seconds: float, attempts: int) -> Turn:
    await kit.advance(seconds - 0.5)
    await kit.expect_inbox(("pending", attempts))
    await kit.advance(0.5)
    return await kit.next_turn()


@case("INBOX-4", tags=["A1"])
async def failed_events_are_retried_alone(kit: Kit) -> None:
    """Two events fail together. They are due during a user's turn, skip the next one, and come one by one."""
    await kit.completions("a", "b")
    await (await kit.next_turn()).fails()
    turn = await kit.user_turn()
    await kit.advance(2)
    await kit.submit("next")
    for texts in (["next"], ["a"], ["b"]):
        await turn.answers()
        turn = await kit.next_turn()
        expect("the next inputs", turn.texts, texts)


@case("INBOX-4", tags=["A1"])
async def fresh_and_failed_events_do_not_mix(kit: Kit) -> None:
    """Of three siblings' events, the second has failed when all three are ready."""
    parent = await kit.user_turn()
    children = [await parent.spawns(name) for name in "abc"]
    for child, name in zip(children, "abc", strict=True):
        await child.answers(name)
    await parent.calls("agent_wait", task_id=children[1].task_id)
    await kit.submit("meanwhile", principal="someone else")
    await parent.fails()
    turn = await kit.next_turn()
    await kit.advance(2)
    for texts in (["a", "c"], ["b"]):
        await turn.answers()
        turn = await kit.next_turn()
        expect("the next inputs", turn.texts, texts)


@case("INBOX-5", tags=["A1", "B2"], max_attempts=2, max_inbox_events=1)
async def last_failure_makes_a_dead_letter(kit: Kit) -> None:
    """The task stays succeeded, the user is told once, the slot is free, and a replay works."""
    turn = await kit.continuation("unlucky")
    await turn.fails()
    await kit.advance(2)
    await (await kit.next_turn()).fails()
    await kit.advance(3600)
    await kit.expect_inbox(("dead_letter", 2))
    await kit.expect_task(turn.event.task_id or "", "succeeded")
    expect("the notices", kit.host.notices, ["dead_letter"])
    await (await kit.running_child(notify="silent")).answers()
    await kit.bot.replay(turn.event.id)
    expect("the replayed inputs", (await kit.next_turn()).texts, ["unlucky"])


@case("INBOX-5", tags=["B2"], max_attempts=1)
async def dead_letter_fails_a_yielded_task(kit: Kit) -> None:
    """A job's continuation can't read its child's result, so the job ends and doesn't hang."""
    job = await kit.job()
    child = await job.spawns()
    await job.yields()
    await child.answers()
    await (await kit.next_turn(job.session)).fails()
    await kit.expect_task(job.task_id, "failed", "dead_letter")
    expect("the notices", kit.host.notices, ["dead_letter"])


@case("INBOX-6", tags=["A1", "C1", "S15.3"], max_child_agents_per_run=1)
async def retry_does_not_spawn_twice(kit: Kit) -> None:
    """A continuation spawns and then fails. Its retry makes the same spawn, and then another."""
    turn = await kit.continuation()
    child = await turn.spawns("follow up")
    await turn.fails()
    await kit.advance(2)
    retry = await kit.next_turn()
    expect("the retry's task", (await retry.queues("follow up"))["task_id"], child.task_id)
    expect_error("another spawn", await retry.calls("agent_spawn", task="something else"), "child_limit")


@case("INBOX-7", tags=["A1", "A5"])
async def user_turn_takes_only_its_own_events(kit: Kit) -> None:
    """Ada's result is ready. Bob's turn doesn't get it, nor does Ada's in another thread; her next one does."""
    turn = await kit.user_turn(route="A", principal="ada")
    await (await turn.spawns()).answers("for ada")
    messages = [("A", "bob", ["hi"]), ("B", "ada", ["hi"]), ("A", "ada", ["for ada", "hi"])]
    for route, principal, _ in messages:
        await kit.submit("hi", route=route, principal=principal)
    for route, principal, texts in messages:
        await turn.answers()
        turn = await kit.next_turn()
        expect(f"the inputs of {principal} in {route}", turn.texts, texts)


@case("INBOX-8", tags=["A1", "B4"])
async def user_traffic_does_not_starve_a_result(kit: Kit) -> None:
    """Someone else keeps writing while a result waits."""
    turn = await kit.user_turn(principal="ada")
    await (await turn.spawns()).answers()
    for _ in range(6):
        await kit.submit(principal="bob")
    triggers = []
    for _ in range(5):
        await turn.answers()
        turn = await kit.next_turn()
        triggers.append(turn.ctx.trigger)
    expect("the triggers", triggers, ["user"] * 4 + ["continuation"])


@case("INBOX-9", tags=["A1"], max_batch_chars=10)
async def batch_is_capped_but_never_empty(kit: Kit) -> None:
    """An event over the cap goes alone, and two small ones together."""
    await kit.completions("far too long to fit", "one", "two")
    for texts in (["far too long to fit"], ["one", "two"]):
        turn = await kit.next_turn()
        expect("the inputs", turn.texts, texts)
        await turn.answers()


@case("INBOX-9", tags=["A1", "A5"])
async def continuation_has_one_origin(kit: Kit) -> None:
    """The results of two messages are ready together."""
    first = await kit.running_child()
    turn, second = await kit.parent_with_running_child()
    await first.answers("first")
    await second.answers("second")
    for text in ("first", "second"):
        await turn.answers()
        turn = await kit.next_turn()
        expect("the inputs", turn.texts, [text])


@case("INBOX-10", tags=["A1", "A4"], turn_timeout_seconds=60)
async def outlived_attempt_is_fenced(kit: Kit) -> None:
    """An attempt ignores its timeout, and finishes after the next one has begun."""
    stale = await kit.continuation()
    stale.on_cancel = "does nothing"
    for seconds in (60, 5, 2):
        await kit.advance(seconds)
    retry = await kit.next_turn()
    expect_error("the stale attempt's call", await stale.tries("echo"), "run_ended")
    await kit.refuses(stale.ctx.say("too late"), RunEnded, "the stale attempt's message")
    await stale.ends_as(text="too late")
    await kit.expect_inbox(("leased", 1))
    await retry.answers("in time")
    expect("the replies", kit.host.replies, ["in time"])
