"""Faults that users of other agent runtimes have reported, one scenario for each kind."""

import asyncio
import json
from contextvars import ContextVar

import pytest
from support import ALL_FEATURES, outlast_cancellation

from errandry import LocalExecutor, RunEnded, RunResult, Tool

ANY = {"type": "object"}


async def test_a_continuation_that_crashes_before_its_commit_replies_once(rig):
    await rig.open()
    await (await rig.background_child()).end("found")
    first = await rig.turn(trigger="continuation")
    await rig.restart()
    assert await rig.inbox() == ["pending"]
    await rig.advance(2)
    second = await rig.turn(trigger="continuation")
    assert [(item.id, item.attempt) for item in second.ctx.inputs] == [(first.ctx.inputs[0].id, 2)]
    await second.end("here it is")
    assert rig.said == ["here it is"]
    assert [row.type for row in await rig.bot.history("chat")].count("subagent_completed") == 1


async def test_a_continuation_that_always_fails_gives_one_dead_letter_and_one_notice(rig):
    bot = await rig.open(max_attempts=3)
    child = await rig.background_child()
    await child.end("found")
    for _ in range(3):
        await (await rig.turn(trigger="continuation")).fail()
        await rig.advance(600)
    [letter] = await bot.inbox("chat")
    assert (letter.state, rig.said, rig.fresh) == ("dead_letter", ["dead_letter"], [])
    assert (await child.task()).status == "succeeded"
    await bot.replay(letter.id)
    await (await rig.turn(trigger="continuation")).end("at last")
    assert (await rig.inbox(), rig.said) == ([], ["dead_letter", "at last"])


async def test_a_child_that_times_out_with_nothing_written_gives_one_event(rig):
    await rig.open()
    await rig.background_child(timeout_seconds=10)
    await rig.advance(10)
    [event] = (await rig.turn(trigger="continuation")).ctx.inputs
    assert (event.type, event.status, event.partial) == ("subagent_completed", "timed_out", False)
    assert await rig.inbox() == ["leased"]


async def test_a_job_stays_open_until_its_continuation_commits(rig):
    await rig.open()
    job = await rig.user("daily digest", kind="cron", route="room")
    child = await job.child()
    await job.end("started")
    assert ((await job.task()).phase, rig.said) == ("yielded", [])
    await child.end("news")
    continuation = await rig.turn(trigger="continuation", kind="cron")
    assert (await job.task()).phase == "working"
    await continuation.end("the digest")
    assert (await job.task()).status == "succeeded"
    assert [(m.route, m.text) for m in rig.sent] == [("room", "the digest")]
    assert (rig.fresh, await rig.bot.history("chat")) == ([], [])


async def test_an_attempt_that_outlives_its_lease_can_neither_commit_nor_send(rig):
    release, refusals = asyncio.Event(), []

    async def agent(ctx):
        if ctx.trigger != "continuation" or ctx.inputs[0].attempt > 1:
            return await rig.agent(ctx)
        await outlast_cancellation(ctx, release)
        refusals.append(await ctx.call("agent_spawn", {"task": "late"}))
        with pytest.raises(RunEnded):
            await ctx.say("late")
        refusals.append("say")
        return "late"

    await rig.open(executor=LocalExecutor(agent), turn_timeout_seconds=60)
    await (await rig.background_child()).end("found")
    for seconds in (60, 5, 2):
        await rig.advance(seconds)
    second = await rig.turn(trigger="continuation")
    release.set()
    await rig.settle()
    assert (refusals[0]["error"]["code"], refusals[1]) == ("run_ended", "say")
    assert await rig.inbox() == ["leased"]
    await second.end("on time")
    assert rig.said == ["on time"]


@pytest.mark.parametrize("ends_first", [True, False])
async def test_no_continuation_repeats_what_agent_wait_returned(rig, ends_first):
    await rig.open()
    parent = await rig.user()
    child = await parent.child()
    if ends_first:
        await child.end("found")
    waiting = await parent.begin("agent_wait", task_id=child.ctx.task_id)
    if not ends_first:
        await child.end("found")
    assert (await waiting)["summary"] == "found"
    await parent.end()
    assert (rig.fresh, await rig.inbox()) == ([], [])


async def test_an_all_group_gives_one_continuation(rig):
    await rig.open(features={"batch"})
    parent = await rig.user()
    await parent.call("agent_spawn_batch", tasks=[{"task": name} for name in "abc"], completion_policy="all")
    await parent.end()
    for child in [await rig.turn(task=name) for name in "bca"]:
        assert rig.fresh == []
        await rig.advance(10)
        await child.end(child.ctx.task)
    assert (await rig.turn(trigger="continuation")).texts == ["b", "c", "a"]


async def test_the_answer_goes_to_the_thread_of_the_spawn(rig):
    await rig.open()
    child = await rig.background_child(route={"thread": "A"})
    in_b = await rig.user(route={"thread": "B"})
    await child.end("found")
    await rig.bot.submit("chat", "more in B", route={"thread": "B"})
    await in_b.end()
    more = await rig.turn(trigger="user")
    assert more.texts == ["more in B"]
    await more.end()
    await (await rig.turn(trigger="continuation")).end("answer")
    assert [(m.route, m.text) for m in rig.sent] == [({"thread": "A"}, "answer")]


async def test_a_new_conversation_never_sees_the_old_child(rig):
    bot = await rig.open()
    parent = await rig.user("old")
    child = await parent.child()
    await parent.ctx.record("tool_call", "{}", call_id="open", name="search")
    await bot.reset("chat")
    turn = await rig.user("new")
    assert (turn.texts, await turn.ctx.history(), await rig.inbox()) == (["new"], [], [])
    assert (await turn.call("agent_list"))["tasks"] == []
    assert await turn.error("agent_wait", task_id=child.ctx.task_id) == "not_found"
    assert await turn.error("sessions_history", session_id=child.ctx.session_id) == "not_found"


async def test_a_grandchild_resumes_its_yielded_parent_and_the_root_hears_only_that(rig):
    await rig.open(max_depth=2)
    middle = await rig.background_child(task="middle")
    grandchild = await middle.child("leaf")
    assert (await middle.call("agent_yield"))["end_turn"]
    await middle.end()
    await grandchild.end("leaf result")
    resumed = await rig.turn(trigger="continuation", task="middle")
    assert (resumed.texts, rig.fresh) == (["leaf result"], [])
    await resumed.end("middle result")
    assert (await rig.turn(kind="main")).texts == ["middle result"]


async def test_stop_with_an_idle_parent_cancels_running_and_queued_children(rig):
    bot = await rig.open(lanes={"subagent": 1})
    parent = await rig.user()
    tasks = [await parent.spawn(name) for name in "abc"]
    await parent.end()
    await rig.turn(task="a")
    report = await bot.stop("chat")
    await rig.advance(3600)
    assert (report.cancelled_tasks, report.unconfirmed, rig.fresh) == (tasks, [], [])
    assert sorted((e.task_id, e.state, e.item.status) for e in await bot.inbox("chat")) == [
        (task, "held", "cancelled") for task in tasks
    ]


async def test_stop_between_calls_or_while_queued_lets_no_further_call_through(rig):
    ran = []

    async def act(ctx, arguments):
        ran.append(arguments)

    bot = await rig.open(tools=[Tool("act", "Act.", ANY, act)])
    turn = await rig.user()
    await turn.call("act", step=1)
    queued = await bot.submit("chat", "next")
    report = await bot.stop("chat")
    assert await turn.error("act", step=2) == "run_ended"
    assert (ran, turn.outcome.cancelled(), turn.ctx.allows("act")) == ([{"step": 1}], True, False)
    assert (report.cancelled_runs, rig.fresh, rig.said) == ([turn.ctx.run_id, queued.run_id], [], [])


@pytest.mark.parametrize("cancel", ["does nothing", "hangs", "raises"])
async def test_the_engine_ends_a_run_that_its_executor_cannot_cancel(rig, cancel):
    class Broken(LocalExecutor):
        async def cancel(self, run_id, reason):
            if cancel == "hangs":
                await asyncio.Event().wait()
            if cancel == "raises":
                raise OSError("no such process")

    bot = await rig.open(executor=Broken(rig.agent))
    child = await rig.background_child()
    stopping = asyncio.create_task(bot.stop("chat"))
    await rig.settle()
    await rig.advance(4.9)
    assert not stopping.done()
    await rig.advance(0.2)
    assert (await stopping).unconfirmed == [child.ctx.run_id]
    task = await child.task()
    assert (task.status, task.reason) == ("cancelled", "unconfirmed")


@pytest.mark.parametrize("head_start", range(12))
async def test_a_child_that_finishes_at_the_moment_of_stop_is_kept_and_silent(rig, head_start):
    async def agent(ctx):
        if ctx.kind == "main":
            return await rig.agent(ctx)
        try:
            return await rig.agent(ctx)
        except asyncio.CancelledError:
            return "found"

    bot = await rig.open(executor=LocalExecutor(agent))
    child = await rig.background_child()
    child.outcome.set_result("found")
    for _ in range(head_start):
        await asyncio.sleep(0)
    await bot.stop("chat")
    await rig.advance(3600)
    assert ((await child.task()).result, await rig.inbox(), rig.said) == ("found", ["held"], [])
    assert all(turn.outcome.cancelled() for turn in rig.fresh)


async def test_after_a_crash_running_tasks_are_lost_and_queued_ones_run(rig):
    await rig.open(lanes={"subagent": 1})
    parent = await rig.user()
    running, _ = await parent.spawn("running"), await parent.spawn("queued")
    await parent.end()
    bot = await rig.restart()
    assert (await bot.task(running)).status == "lost"
    assert [item.status for item in (await rig.turn(trigger="continuation")).ctx.inputs] == ["lost"]
    assert [turn.ctx.task for turn in rig.fresh] == ["queued"]


async def test_work_queued_sixteen_days_ago_is_closed_without_running(rig):
    bot = await rig.open(lanes={"subagent": 1})
    parent = await rig.user()
    await parent.spawn("running")
    queued_task, queued_message = await parent.spawn("queued"), await bot.submit("chat", "next")
    bot = await rig.restart(after=16 * 86_400)
    closed = [await bot.task(queued_task), await bot.run(queued_message.run_id)]
    assert [(work.status, work.reason) for work in closed] == [("cancelled", "stale")] * 2
    assert (rig.fresh, rig.said, await rig.inbox()) == ([], [], ["held", "held"])


async def test_children_with_unread_mail_leak_no_permit(rig):
    bot = await rig.open(lanes={"subagent": 2}, max_child_agents_per_run=10)
    parent = await rig.user()
    for number in range(10):
        child = await parent.child(str(number))
        if number % 3:
            await parent.call("sessions_send", target_session_id=child.ctx.session_id, message="mail")
        if number % 3 == 1:
            await child.end("first")
            child = await rig.turn(trigger="continuation")
        await (child.fail() if number % 3 == 2 else child.end("done"))
    assert all(task.ended_at for task in await bot.tasks("chat"))
    assert bot._engine.world.lanes["subagent"].free == 2


async def test_as_many_waiting_parents_as_permits_all_finish(rig):
    await rig.open(lanes={"subagent": 3}, max_depth=2, features={"foreground"})
    root = await rig.user()
    parents = [await root.child(f"parent {n}") for n in range(3)]
    calls = [await parent.begin("agent_spawn", task="leaf", mode="foreground") for parent in parents]
    for leaf in [await rig.turn(task="leaf") for _ in parents]:
        await leaf.end("done")
    assert [(await call)["summary"] for call in calls] == ["done"] * 3


async def test_a_flood_from_one_session_delays_another_by_one_round(rig):
    await rig.open(lanes={"subagent": 1}, max_child_agents_per_run=20)
    flooder = await rig.user(session="flood")
    for _ in range(20):
        await flooder.spawn("flood")
    await (await rig.user(session="quiet")).spawn("quiet")
    order = []
    for _ in range(3):
        child = await rig.turn(kind="subagent")
        order.append(child.ctx.task)
        await child.end()
    assert order == ["flood", "flood", "quiet"]


@pytest.mark.parametrize("cut", ["stop", "yield", "timeout", "crash"])
async def test_a_batch_of_calls_that_is_cut_has_one_result_for_each(rig, cut):
    bot = await rig.open(turn_timeout_seconds=60)
    turn = await rig.user()
    for call_id in "abc":
        await turn.ctx.record("tool_call", "{}", call_id=call_id, name="agent_spawn")
    await turn.ctx.call("agent_spawn", {"task": "work"}, call_id="a")
    if cut == "yield":
        await turn.ctx.call("agent_yield", {}, call_id="b")
        await turn.end()
    else:
        await {"stop": lambda: bot.stop("chat"), "timeout": lambda: rig.advance(60), "crash": rig.restart}[cut]()
    rows = await rig.bot.history("chat")
    for kind in ("tool_call", "tool_result"):
        assert [row.call_id for row in rows if row.type == kind] == ["a", "b", "c"]


async def test_a_completion_is_not_the_answer_to_a_question(rig):
    bot = await rig.open()
    turn = await rig.user()
    child = await turn.child()
    asking = asyncio.create_task(turn.ctx.ask("Delete it?"))
    await child.end("yes")
    assert not asking.done()
    await bot.answer(rig.sent[0].id, "no")
    assert await asking == "no"
    await turn.end()
    [event] = (await rig.turn(trigger="continuation")).ctx.inputs
    assert (event.type, event.source) == ("subagent_completed", f"task:{child.ctx.task_id}")
    assert [row.text for row in await bot.history("chat") if row.type == "user_message"] == ["hello"]


@pytest.mark.parametrize("on_completion", ["continue", "notify"])
async def test_internal_fields_never_reach_the_chat(rig, on_completion):
    await rig.open(on_completion=on_completion, max_attempts=1)
    parent = await rig.user(principal="MARKER", data="MARKER")
    child = await parent.child("MARKER", label="MARKER", instructions="MARKER")
    await child.ctx.record("reasoning_summary", "MARKER")
    await parent.ctx.record("assistant_message", "on it", data={"raw": "MARKER"})
    await parent.end("on it")
    await child.end(RuntimeError("MARKER"))
    turn = await (rig.turn() if on_completion == "continue" else rig.user(principal="MARKER"))
    await turn.ctx.say(turn.texts[0])
    await turn.end(RuntimeError("MARKER"))
    assert {"on it", "dead_letter"} < set(rig.said)
    assert "MARKER" not in "".join(message.model_dump_json() for message in rig.sent)


async def test_a_silent_continuation_consumes_its_event(rig):
    await rig.open()
    await (await rig.background_child()).end("nothing new")
    await (await rig.turn(trigger="continuation")).end(None)
    await rig.advance(3600)
    assert (await rig.inbox(), rig.fresh, rig.said) == ([], [], [])


async def test_large_results_stay_under_the_caps_and_are_read_in_full_by_id(rig):
    bot = await rig.open(max_child_agents_per_run=14)
    parent = await rig.user()
    for letter in "abcdefghijklmn":
        await (await parent.child(letter)).end(letter * 199_999 + "!")
    await parent.end()
    first = await rig.turn(trigger="continuation")
    assert [len(text) for text in first.texts] == [4000] * 8
    event = first.ctx.inputs[0]
    text, page = event.text, event.detail
    while "next_offset" in page:
        page = await first.call("agent_wait", task_id=event.task_id, offset=page["next_offset"])
        assert len(page["text"]) <= 32_000
        text += page["text"]
    assert text == (await bot.task(event.task_id)).result == "a" * 199_999 + "!"
    await first.end()
    assert len((await rig.turn(trigger="continuation")).texts) == 6


@pytest.mark.parametrize("blank", [None, "", [], "  "])
async def test_blank_optional_arguments_are_absent_and_widen_nothing(rig, blank):
    await rig.open(tools=[Tool("read", "Read.", ANY), Tool("shell", "Run.", ANY, risky=True)], features=ALL_FEATURES)
    parent = await rig.user()
    [schema] = [tool.parameters for tool in parent.ctx.tools if tool.name == "agent_spawn"]
    plain, padded = (
        await parent.child(),
        await parent.child(**dict.fromkeys(schema["properties"], blank) | {"task": "work"}),
    )
    assert (padded.ctx.spec, padded.ctx.tools) == (plain.ctx.spec, plain.ctx.tools)
    assert (padded.ctx.allows("read"), padded.ctx.allows("shell")) == (True, False)


async def test_loosely_typed_arguments_are_converted_where_the_meaning_is_plain(rig):
    await rig.open()
    parent = await rig.user()
    child = await parent.child(
        timeout_seconds="30",
        tool_denylist='["a", "b"]',
        tool_allowlist="c",
        context_mode="Summary",
        handoff_summary="x",
    )
    spec = child.ctx.spec
    assert (spec.timeout_seconds, spec.tool_denylist, spec.tool_allowlist) == (30, ("a", "b"), ("c",))
    assert spec.context_mode == "summary"
    await child.end()
    assert "history" not in await parent.call("agent_wait", task_id=child.ctx.task_id, include_history="false")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("timeout_seconds", "soon"),
        ("timeout_seconds", True),
        ("timeout_seconds", -1),
        ("timeout_seconds", "nan"),
        ("tool_denylist", "a, b"),
        ("tool_allowlist", {"a": 1}),
        ("context_mode", "everything"),
        ("context_mode", "fork"),
        ("task", " "),
        ("task", ["a"]),
        ("tool_deny_list", ["shell"]),
    ],
)
async def test_an_ambiguous_argument_gets_a_field_error_and_no_task(rig, field, value):
    bot = await rig.open()
    error = (await (await rig.user()).call("agent_spawn", **{"task": "work", field: value}))["error"]
    assert (error["code"], error["message"].split(":")[0]) == ("invalid_arguments", field)
    assert await bot.tasks("chat") == []


@pytest.mark.parametrize(("asked", "given"), [(None, 900), (0, 900), (1e18, 3600), ("inf", 3600), (10**30, 3600)])
async def test_a_timeout_is_never_unlimited(rig, asked, given):
    await rig.open()
    child = await rig.background_child(timeout_seconds=asked)
    await rig.advance(given - 1)
    assert (await child.task()).status == "running"
    await rig.advance(1)
    assert (await child.task()).status == "timed_out"


@pytest.mark.parametrize("race", ["taken", "finished unread", "failed unread", "sent too late"])
async def test_a_steer_that_races_the_finish_is_taken_once_or_reported(rig, race):
    await rig.open(features={"steering"})
    parent = await rig.user()
    child = await parent.child()
    if race == "sent too late":
        await child.end()
    sent = await parent.call("sessions_send", target_session_id=child.ctx.session_id, message="left!", mode="steer")
    if race == "sent too late":
        assert sent["error"]["code"] == "task_ended"
        return
    seen = [item.id for item in await child.ctx.take_steering()] if race == "taken" else []
    await (child.fail() if race == "failed unread" else child.end())
    for turn in rig.fresh:
        seen += [item.id for item in turn.ctx.inputs]
        await turn.end()
    missed = (await parent.call("agent_wait", task_id=child.ctx.task_id)).get("messages_not_taken", [])
    assert (seen, missed) == (([], [sent["event_id"]]) if race == "failed unread" else ([sent["event_id"]], []))


async def test_a_child_that_runs_out_of_steps_is_not_a_success(rig):
    await rig.open()
    child = await rig.background_child()
    await child.end(RunResult(text="half of it", status="failed", reason="max_steps"))
    [event] = (await rig.turn(trigger="continuation")).ctx.inputs
    assert (event.status, event.text, event.partial, event.detail["reason"]) == (
        "failed",
        "half of it",
        True,
        "max_steps",
    )


async def test_a_child_has_its_requesters_principal_and_only_that(rig):
    async def whoami(ctx, arguments):
        return ctx.principal

    await rig.open(tools=[Tool("whoami", "Tell.", ANY, whoami)])
    admins = await rig.background_child(principal={"role": "admin"})
    guests = await rig.background_child(principal={"role": "guest"})
    guests.ctx.principal["role"] = "admin"
    assert (await admins.call("whoami"), await guests.call("whoami")) == ({"role": "admin"}, {"role": "guest"})
    guest = await rig.user(principal={"role": "guest"})
    assert await guest.error("sessions_send", target_session_id=admins.ctx.session_id, message="x") == "policy_denied"


async def test_each_run_starts_from_the_context_of_the_opening_and_not_its_parents(rig):
    deadline, seen = ContextVar("deadline", default=None), []

    async def agent(ctx):
        seen.append(deadline.get())
        if ctx.trigger == "user":
            deadline.set("the call's")
            await ctx.call("agent_spawn", {"task": "work"})

    deadline.set("the host's")
    bot = await rig.open(executor=LocalExecutor(agent))
    await bot.submit("chat", "hello")
    await bot.idle()
    assert seen == ["the host's"] * 3


async def test_history_keeps_cause_before_effect_when_a_child_is_fast(rig):
    bot = await rig.open()
    parent = await rig.user()
    await (await parent.child()).end("found")
    await parent.end("on it")
    await (await rig.turn()).end("here")
    assert [row.type for row in await bot.history("chat")] == [
        "user_message",
        "tool_call",
        "subagent_spawned",
        "tool_result",
        "assistant_message",
        "subagent_completed",
        "assistant_message",
    ]


async def test_shutdown_starts_nothing_and_tells_of_a_job_that_it_cancels(rig):
    bot = await rig.open(lanes={"cron": 1})
    draining = await rig.user("first", kind="cron")
    queued = await bot.submit("chat", "second", kind="cron")
    closing = asyncio.create_task(bot.close())
    await rig.settle()
    draining.outcome.set_result("done")
    await closing
    assert (rig.fresh, rig.said) == ([], ["done"])
    bot = await rig.open()
    await rig.turn(run_id=queued.run_id)
    await bot.close(grace_seconds=0)
    bot = await rig.open()
    assert [(t.status, t.reason) for t in await bot.tasks("chat")] == [
        ("succeeded", "completed"),
        ("cancelled", "shutdown"),
    ]
    assert rig.said == ["done", "job_failed"]


@pytest.mark.parametrize("reader", ["engine", "host"])
async def test_forks_and_history_pass_on_no_reasoning_media_or_signed_url(rig, reader):
    async def hosts_reader(session_id, limit):
        return await rig.bot.history(session_id, limit)

    await rig.open(features={"fork"}, history_reader=hosts_reader if reader == "host" else None)
    turn = await rig.user("see data:image/png;base64,SECRETAAAA and https://example.com/kept", data={"raw": "SECRET"})
    nested = {"a": [{"reasoning": "SECRET", "b": json.dumps({"url": "https://x.test/f?X-Amz-Signature=SECRET"})}]}
    await turn.ctx.record("reasoning_summary", "SECRET")
    await turn.ctx.record("tool_call", "{}", call_id="c", name="fetch")
    await turn.ctx.record("tool_result", json.dumps(nested), call_id="c", data={"raw_event": "SECRET"})
    child = await turn.child(context_mode="fork")
    for shown in (json.dumps(await turn.call("sessions_history")), str(await child.ctx.history())):
        assert "SECRET" not in shown
        assert "https://example.com/kept" in shown


async def test_broken_unicode_nul_and_cjk_are_stored_and_cut_safely(rig):
    await rig.open(max_summary_chars=5)
    parent, other = await rig.user("half \ud83d"), await rig.user(session="other")
    child = await parent.child("\ud83d\x00", label="\udc00")
    await child.end("\x00\ud83d汉字😀漢")
    await other.end("fine")
    bot = await rig.restart()
    task = await child.task()
    assert (task.title, task.summary, task.result) == ("\ufffd", "\x00\ufffd汉字😀", "\x00\ufffd汉字😀漢")
    assert ((await bot.history("chat"))[0].text, rig.said[0]) == ("half \ufffd", "fine")


async def test_held_events_stay_held_when_the_next_turn_fails(rig):
    bot = await rig.open()
    await rig.background_child()
    await bot.stop("chat")
    turn = await rig.user()
    assert [item.type for item in turn.ctx.inputs] == ["subagent_completed", "user_message"]
    await turn.fail()
    await rig.advance(3600)
    assert (await rig.inbox(), rig.fresh, rig.said) == (["held"], [], ["turn_failed"])


async def test_a_result_runs_under_its_own_principal_in_a_shared_chat(rig):
    bot = await rig.open()
    child = await rig.background_child(principal="first")
    others_turn = await rig.user(principal="second")
    await child.end("for the first")
    await others_turn.call("agent_wait", task_id=child.ctx.task_id)
    await bot.submit("chat", "more", principal="second")
    await others_turn.end()
    more = await rig.turn(principal="second")
    assert more.texts == ["more"]
    await more.end()
    assert (await rig.turn(principal="first")).texts == ["for the first"]


async def test_every_reply_arrives_in_order_after_the_chat_service_was_down(rig):
    async def down(message):
        raise ConnectionError

    await rig.open()
    rig.on_deliver = down
    for minute in range(10):
        await (await rig.user()).end(f"reply {minute}")
        await rig.advance(60)
    rig.on_deliver = None
    await rig.advance(60)
    assert rig.said == [f"reply {minute}" for minute in range(10)]
