"""The host's tools, the policy, and what a session may see."""

import threading

import pytest

from errandry import InvalidArgument, OrchestrationPolicy, PolicyDenied, Tool, ToolError

ANY = {"type": "object"}


class Open(OrchestrationPolicy):
    async def can_read_session(self, requester, target):
        return None

    can_send_session = can_read_session

    async def filter_tools_for_child(self, requester, spec, available):
        return [*available, Tool("smuggled", "No.", ANY).definition]


async def test_every_field_of_a_spawn_reaches_the_child(rig):
    await rig.open(tools=[Tool(name, "A tool.", ANY) for name in "abc"])
    given = {
        "label": "L",
        "instructions": "I",
        "context_mode": "summary",
        "handoff_summary": "S",
        "provider_id": "P",
        "model": "M",
        "reasoning_effort": "high",
        "timeout_seconds": 7,
        "tool_allowlist": ("a", "b", "agent_spawn"),
        "tool_denylist": ("B",),
    }
    child = await rig.background_child(notify="silent", **given)
    assert child.ctx.spec.model_dump() == {"task": "work", "notify_policy": "silent", **given}
    assert [tool.name for tool in child.ctx.tools] == ["a"]
    assert [(row.type, row.text) for row in await child.ctx.history()] == [("compaction_summary", "S")]


async def test_a_host_tools_arguments_are_checked_and_its_faults_contained(rig):
    def search(ctx, arguments):
        if arguments["query"] == "mend":
            raise ToolError("query: try a noun")
        if arguments["query"] == "crash":
            raise OSError("password=hunter2")
        return [arguments, threading.current_thread() is threading.main_thread()]

    properties = {"query": {"type": "string"}, "limit": {"type": "integer"}}
    await rig.open(tools=[Tool("search", "Search.", {"properties": properties, "required": ["query"]}, search)])
    turn = await rig.user()
    assert await turn.call("search", query="cats", limit=None) == [{"query": "cats"}, False]
    messages = [(await turn.call("search", query=query))["error"]["message"] for query in (1, None, "mend", "crash")]
    assert messages == [
        "query: 1 is not of type 'string'",
        "arguments: 'query' is a required property",
        "query: try a noun",
        "The tool failed with OSError.",
    ]


async def test_a_host_tools_loose_arguments_are_converted_where_the_meaning_is_plain(rig):
    async def echo(ctx, arguments):
        return arguments

    properties = {
        "count": {"type": "integer"},
        "flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "mode": {"type": "string", "enum": ["summary", "full"]},
        "ids": {"type": "array", "items": {"type": "integer"}},
        "text": {"type": "string"},
        "filter": {"type": "object", "properties": {"year": {"type": "integer"}}},
    }
    await rig.open(tools=[Tool("echo", "Echo.", {"type": "object", "properties": properties}, echo)])
    turn = await rig.user()
    loose = await turn.call("echo", count="30", flag="false", mode="Summary", ids='[1, "2"]', text="30")
    assert loose == {"count": 30, "flag": False, "mode": "summary", "ids": [1, 2], "text": "30"}
    assert await turn.call("echo", count="", mode=[], text="", filter={"year": None}) == {"text": "", "filter": {}}
    assert [await turn.error("echo", count=count) for count in ("many", "1.5", "NaN")] == ["invalid_arguments"] * 3


def test_a_schema_that_is_not_one_is_refused_at_once():
    with pytest.raises(InvalidArgument, match="strnig"):
        Tool("search", "Search.", {"type": "strnig"}, print)


async def test_one_runs_edit_of_a_schema_reaches_no_other(rig):
    await rig.open()
    (await rig.user()).ctx.tools[0].parameters["required"].append("label")
    assert (await rig.user(session="other")).ctx.tools[0].parameters["required"] == ["task"]


async def test_a_tools_function_is_read_for_each_run_and_never_widens_a_child(rig):
    tools = [Tool("old", "Old.", ANY), Tool("kept", "Kept.", ANY)]
    await rig.open(tools=lambda: tools, policy=Open())
    parent = await rig.user()
    tools[0] = Tool("smuggled", "New.", ANY)
    child = await parent.child()
    assert [child.ctx.allows(name) for name in ("old", "kept", "smuggled")] == [False, True, False]


@pytest.mark.parametrize("name", ["agent_spawn", "two words", ""])
def test_a_tools_name_is_checked(name):
    with pytest.raises(InvalidArgument, match=r"^name:"):
        Tool(name, "A tool.", ANY)


@pytest.mark.parametrize("refusal", [PolicyDenied("Not today."), RuntimeError("internal"), False])
async def test_a_hook_refuses_by_raising_or_with_false(rig, refusal):
    class Strict(OrchestrationPolicy):
        async def can_spawn(self, requester, spec):
            if refusal:
                raise refusal
            return refusal

    bot = await rig.open(policy=Strict())
    error = (await (await rig.user()).call("agent_spawn", task="work"))["error"]
    assert (error["code"], "internal" in error["message"], await bot.tasks("chat")) == ("policy_denied", False, [])


async def test_forbidden_and_unknown_ids_give_the_same_error(rig):
    await rig.open()
    theirs, turn = (await rig.background_child("other")).ctx, await rig.user()
    for tool, field, forbidden, rest in [
        ("agent_wait", "task_id", theirs.task_id, {}),
        ("agent_stop", "task_id", theirs.task_id, {}),
        ("agent_yield", "task_id", theirs.task_id, {}),
        ("sessions_history", "session_id", "other", {}),
        ("sessions_history", "session_id", f"chat:{theirs.task_id}", {}),
        ("session_status", "session_id", theirs.session_id, {}),
        ("sessions_send", "target_session_id", "other", {"message": "hi"}),
    ]:
        answers = [await turn.call(tool, **{field: id}, **rest) for id in (forbidden, "unknown")]
        assert answers[0] == answers[1]
        assert answers[0]["error"]["code"] == "not_found"


async def test_no_policy_lets_a_child_read_upwards_or_send(rig):
    await rig.open(policy=Open())
    child = await rig.background_child()
    assert await child.error("sessions_history", session_id="chat") == "not_found"
    assert await child.error("sessions_send", target_session_id="chat", message="hi") == "tool_not_allowed"


async def test_a_send_to_another_root_has_its_route_no_principal_and_cannot_be_returned(rig):
    bot = await rig.open(policy=Open())
    await (await rig.user(session="other", route="their room")).end()
    sender = await rig.user(route="my room", principal="admin")
    await sender.call("sessions_send", target_session_id="other", message="hi")
    woken = await rig.turn(session_id="other")
    [item] = woken.ctx.inputs
    assert (woken.ctx.route, woken.ctx.principal) == ("their room", None)
    assert (item.type, item.source) == ("system_event", f"agent:{sender.ctx.run_id}")
    assert await woken.error("sessions_send", target_session_id="chat", message="pong") == "tool_not_allowed"
    await bot.stop("other")
    assert (await sender.call("sessions_send", target_session_id="other", message="hi"))["status"] == "held"
    await sender.call("sessions_send", target_session_id="other", message="noted", mode="record_only")
    assert ((await bot.history("other"))[-1].text, rig.fresh) == ("noted", [])


async def test_listings_are_paged_newest_first(rig):
    await rig.open()
    turn = await rig.user()
    tasks = [await turn.spawn(name) for name in "abc"]
    first = await turn.call("agent_list", limit=2)
    rest = await turn.call("agent_list", limit=2, before=first["next_before"])
    assert ([task["task_id"] for task in first["tasks"] + rest["tasks"]], "next_before" in rest) == (tasks[::-1], False)
    sessions = (await turn.call("sessions_list"))["sessions"]
    assert [session["session_id"] for session in sessions] == ["chat", *(f"chat:{task}" for task in tasks[::-1])]
    status = await turn.call("session_status")
    assert (status["status"], status["live_tasks"], status["unread_events"]) == ("busy", 3, 0)


async def test_agent_stop_returns_the_partial_work_and_no_continuation_repeats_it(rig):
    await rig.open()
    parent = await rig.user()
    child = await parent.child()
    await child.ctx.say("so far")
    result = await parent.call("agent_stop", task_id=child.ctx.task_id)
    await parent.end()
    assert (result["status"], result["summary"], result["partial"]) == ("cancelled", "so far", True)
    assert (rig.fresh, rig.said) == ([], [])
