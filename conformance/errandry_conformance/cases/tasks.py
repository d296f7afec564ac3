"""Tasks and their completion."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_in, expect_not_in
from errandry_conformance.kit import Kit


@case("TASK-1", tags=["S15.9", "A5"])
async def completion_reaches_the_requester(kit: Kit) -> None:
    """A child's answer starts one continuation, in the chat that asked."""
    child = await kit.running_child()
    await child.answers("found it")
    turn = await kit.next_turn()
    event = turn.event
    facts = event.type, event.task_id, event.status, event.text, event.attempt
    expect("the event", facts, ("subagent_completed", child.task_id, "succeeded", "found it", 1))
    await turn.answers("Here it is.")
    await kit.advance(3600)
    await kit.nothing_starts()
    expect("the replies", kit.host.replies, ["Here it is."])


@case("STATE-2", tags=["A4"])
async def terminal_state_never_changes(kit: Kit) -> None:
    """A task has succeeded. Cancelling it, stopping its chat, its timeout and a crash change nothing."""
    parent, child = await kit.parent_with_running_child()
    await child.answers()
    ended = await kit.bot.task(child.task_id)
    await parent.calls("agent_stop", task_id=child.task_id)
    await kit.bot.cancel(child.task_id)
    await kit.stop()
    await kit.crash(down_for=3600)
    await kit.expect_task(child.task_id, "succeeded", "completed")
    expect("the time of its end", (await kit.bot.task(child.task_id)).ended_at, ended.ended_at)


@case("TASK-2", tags=["S15.8"])
async def childs_failure_spares_its_parent(kit: Kit) -> None:
    """The parent goes on, and hears that the child failed, but not the error's text."""
    parent, child = await kit.parent_with_running_child()
    await child.ends_as(status="failed", error="key sk-secret")
    await kit.expect_task(child.task_id, "failed", "error")
    listed = await parent.calls("agent_list")
    await parent.answers()
    turn = await kit.next_turn()
    expect("the event's status", turn.event.status, "failed")
    expect_not_in("what models and the chat are told", repr([listed, turn.event, kit.host.sent]), "sk-secret")


@case("TASK-3", tags=["A4", "A3"], lanes={"subagent": 1})
async def timeout_counts_from_the_start(kit: Kit) -> None:
    """A child queues for longer than its timeout, and then gets the whole of it."""
    parent, first = await kit.parent_with_running_child(notify="silent")
    queued = await parent.queues("slow", timeout_seconds=60)
    await parent.answers()
    await kit.advance(100)
    await first.answers()
    slow = await kit.next_turn(queued["child_session_id"])
    await kit.advance(59)
    await kit.expect_task(slow.task_id, "working")
    await kit.advance(1)
    await kit.expect_task(slow.task_id, "timed_out", "timeout")
    expect("the event's status", (await kit.next_turn()).event.status, "timed_out")


@case("TASK-4", tags=["A5", "C2"], max_depth=2)
async def middle_agent_waits_for_its_child(kit: Kit) -> None:
    """A grandchild ends while its parent has yielded. The parent resumes, and the chat hears only the parent."""
    middle = await kit.running_child()
    leaf = await middle.spawns()
    await middle.yields()
    await kit.expect_task(middle.task_id, "yielded")
    await leaf.answers("from the leaf")
    resumed = await kit.next_turn(middle.session)
    await kit.nothing_starts()
    expect("the middle agent's inputs", resumed.texts, ["from the leaf"])
    await resumed.answers("from the middle")
    expect("the chat's inputs", (await kit.next_turn()).texts, ["from the middle"])


@case("TASK-4", "TASK-6", tags=["A5"])
async def job_answers_after_its_child(kit: Kit) -> None:
    """A job spawns, and its run ends. Only its continuation's answer is sent, and the chat isn't woken."""
    job = await kit.job(route="reports")
    child = await job.spawns()
    await job.answers("started")
    await child.answers("the child's words")
    continuation = await kit.next_turn(job.session)
    await kit.expect_task(job.task_id, "working")
    await continuation.answers("the report")
    await kit.expect_task(job.task_id, "succeeded")
    await kit.nothing_starts()
    expect("the messages sent", [(m.text, m.route) for m in kit.host.sent], [("the report", "reports")])


@case("TASK-5", tags=["A1"], max_summary_chars=100, max_batch_chars=1000)
async def long_result_is_read_in_pages(kit: Kit) -> None:
    """The event has the start of the result, and `agent_wait` the rest."""
    whole = "".join(f"{n}羊" for n in range(700))
    turn = await kit.continuation(whole)
    expect("the event's text", turn.event.text, whole[:100])
    read, page = "", {"next_offset": 0}
    while "next_offset" in page:
        page = await turn.tries("agent_wait", task_id=turn.event.task_id, offset=page["next_offset"])
        expect("whether a page is within the cap", 0 < len(str(page["text"])) <= 1000, True)
        read += str(page["text"])
    expect("the pages together", read, whole)


@case("TASK-7", tags=["B2"], on_completion="notify")
async def completion_can_be_a_notice(kit: Kit) -> None:
    """With `notify` the event is held, and the user told. A silent spawn's event is neither."""
    await (await kit.running_child(notify="silent")).answers()
    await kit.expect_inbox()
    await (await kit.running_child()).answers()
    await kit.expect_inbox(("held", 0))
    await kit.nothing_starts()
    expect("the notices", kit.host.notices, ["task_ended"])


@case("TASK-8", tags=["A4"])
async def unfinished_text_is_partial(kit: Kit) -> None:
    """A child runs out of steps with some text written."""
    await (await kit.running_child()).ends_as(status="failed", reason="max_steps", text="half")
    event = (await kit.next_turn()).event
    expect("the event's status, text and mark", (event.status, event.text, event.partial), ("failed", "half", True))


@case("TASK-9", max_summary_chars=4)
async def broken_text_is_stored_safely(kit: Kit) -> None:
    """A result has half an emoji, a NUL, and a whole emoji at the cut."""
    child = await kit.running_child()
    await child.ends_as(text="\ud83d\x00羊🐑羊")
    expect("the event's text", (await kit.next_turn()).event.text, "\ufffd\x00羊🐑")
    expect("the whole result", (await kit.bot.task(child.task_id)).result, "\ufffd\x00羊🐑羊")


@case("TASK-6", tags=["A5", "S15.1"])
async def child_never_speaks_to_the_chat(kit: Kit) -> None:
    """What a child says in mid-run is only recorded, and its answer only an event."""
    child = await kit.running_child()
    await child.ctx.say("thinking aloud")
    await child.answers()
    expect("the messages offered to the chat", kit.host.offered, [])
    expect_in("the child's history", await kit.rows("assistant_message", session=child.session), "thinking aloud")
