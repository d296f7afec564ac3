"""Authority and visibility."""

import json

from errandry import AgentDefinition
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error, expect_in, expect_not_in
from errandry_conformance.host import OpenPolicy
from errandry_conformance.kit import Kit
from errandry_conformance.turn import Turn

_PRIVATE = {
    "base64": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB",
    "signature": "f00dfeed",
    "raw event": "RAWEVENT",
    "reasoning": "MYREASONING",
    "data": "OPAQUEDATA",
    "password in a URL": "pw%2Fx",
    "password in a query": "hunter2",
    "key": "sk-" + "q7Zk2Vd9Lm4Xw8Rt1Bn6Hc3J",  # in two parts, for secret scanners
}
_ORDINARY = [
    "Some models write <think> before they answer, and this sentence goes on.",
    "raw=input(); password = get_password()",
    "class HTTPSConnectionPoolXMLRPCRequestHandlerAWSS3BucketIAMPolicyFactoryBean",
]


async def record_private_rows(turn: Turn) -> None:
    nested = {
        "parts": [{"image": f"data:image/png;base64,{_PRIVATE['base64']}"}, {"reasoning": _PRIVATE["reasoning"]}],
        "link": f"https://files.example/a.png?X-Amz-Signature={_PRIVATE['signature']}",
        "raw_event": {"body": _PRIVATE["raw event"]},
        "database": f"postgres://app:{_PRIVATE['password in a URL']}@host",
        "meeting": f"https://meet.example/j/1?pwd={_PRIVATE['password in a query']}",
        "environment": f"OPENAI_API_KEY={_PRIVATE['key']}",
        "finding": "the visible finding",
    }
    await turn.ctx.record("reasoning_summary", _PRIVATE["reasoning"])
    await turn.ctx.record("assistant_message", json.dumps({"inner": json.dumps(nested)}), data=_PRIVATE["data"])
    await turn.ctx.record("assistant_message", "\n".join(_ORDINARY))


def expect_redacted(what: str, text: str) -> None:
    expect_in(what, text, "the visible finding", *_ORDINARY)
    expect_not_in(what, text, *_PRIVATE.values())


@case("ACCESS-1", tags=["C2", "S15.2"], max_depth=2)
async def child_never_has_more_tools(kit: Kit) -> None:
    """A child lacks the risky tool and a denied one, and can't give either to its own child."""
    child = await kit.running_child(tool_denylist=["work"])
    grandchild = await child.spawns(tool_allowlist=["work", "deploy", "echo"])
    expect("the grandchild's tools", [tool.name for tool in grandchild.ctx.tools], ["echo"])
    for name in ("work", "deploy"):
        expect_error(f"the child's call of {name}", await child.tries(name), "tool_not_allowed")


@case("ACCESS-2", tags=["C2"])
async def forbidden_ids_look_unknown(kit: Kit) -> None:
    """Another chat reaches for this chat and its task, and a child for its parent."""
    _, child = await kit.parent_with_running_child()
    stranger = await kit.user_turn(session=kit.other_chat)
    attempts = [
        (stranger, "agent_stop", "task_id", child.task_id, {}),
        (stranger, "agent_wait", "task_id", child.task_id, {}),
        (stranger, "sessions_history", "session_id", child.session, {}),
        (stranger, "session_status", "session_id", kit.chat, {}),
        (stranger, "sessions_send", "target_session_id", kit.chat, {"message": "m"}),
        (child, "sessions_history", "session_id", kit.chat, {}),
    ]
    for turn, tool, field, id, more in attempts:
        forbidden = await turn.tries(tool, **{field: id}, **more)
        expect_error(f"{tool} by {turn.name}", forbidden, "not_found")
        expect(f"the error of {tool} for an unknown id", await turn.tries(tool, **{field: "nope"}, **more), forbidden)
    expect("the stranger's tasks", (await stranger.calls("agent_list"))["tasks"], [])
    await kit.expect_task(child.task_id, "working")


@case("ACCESS-3", tags=["S15.10"])
async def history_is_redacted(kit: Kit) -> None:
    """A child's rows hold secrets, reasoning, a raw event and private URLs, deep in JSON, beside prose and code."""
    parent, child = await kit.parent_with_running_child()
    await record_private_rows(child)
    expect_redacted("the history", json.dumps(await parent.calls("sessions_history", session_id=child.session)))


@case("ACCESS-3", tags=["S15.10", "S15.1"], features={"fork"})
async def fork_is_redacted(kit: Kit) -> None:
    """A fork gets its parent's rows, without what is private in them."""
    parent = await kit.user_turn()
    await record_private_rows(parent)
    expect_redacted("the fork's history", repr(await (await parent.spawns(context_mode="fork")).ctx.history()))


@case("ACCESS-4", tags=["S15.11", "A5"])
async def sent_message_is_an_agents_event(kit: Kit) -> None:
    """A parent sends to its child, once for a turn and once only for the record."""
    parent, child = await kit.parent_with_running_child()
    for mode in ("record_only", "enqueue"):
        await parent.calls("sessions_send", target_session_id=child.session, message=mode, mode=mode)
    await child.answers()
    turn = await kit.next_turn(child.session)
    expect("the trigger and the inputs", (turn.ctx.trigger, turn.texts), ("continuation", ["enqueue"]))
    rows = [(r.type, r.source) for r in await kit.bot.history(child.session) if r.text in ("record_only", "enqueue")]
    expect("the rows", rows, [("system_event", f"agent:{parent.run_id}")] * 2)


@case("ACCESS-5", tags=["S15.11", "C2"], policy=OpenPolicy())
async def send_to_another_chat_carries_no_authority(kit: Kit) -> None:
    """The policy allows it. The turn that it starts can't send back."""
    await (await kit.user_turn(session=kit.other_chat, route="theirs", principal="bob")).answers()
    sender = await kit.user_turn(route="ours", principal="admin")
    await sender.calls("sessions_send", target_session_id=kit.other_chat, message="ping")
    turn = await kit.next_turn(kit.other_chat)
    expect("the route and the principal", (turn.ctx.route, turn.ctx.principal), ("theirs", None))
    pong = await turn.tries("sessions_send", target_session_id=kit.chat, message="pong")
    expect_error("the send back", pong, "tool_not_allowed")


_BROWSER = AgentDefinition(
    name="browser", description="Browses.", resource_scope="profile", skills=("web",), memory="m"
)


@case("ACCESS-6", tags=["B1"], agents=[_BROWSER])
async def resource_scope_is_shared_only_by_name(kit: Kit) -> None:
    """A parent and its plain child have a scope each. Two runs of an agent that names one share it."""
    parent, plain = await kit.parent_with_running_child()
    named = [await parent.spawns(task, agent="browser") for task in "ab"]
    scopes = [turn.ctx.resource_scope for turn in (parent, plain, *named)]
    expect("the scopes", scopes, [parent.run_id, plain.run_id, "profile", "profile"])


@case("ACCESS-7", tags=["C2", "B1"], agents=[_BROWSER], max_depth=2)
async def skills_and_memory_are_not_inherited(kit: Kit) -> None:
    """A named agent has them, and its plain child doesn't."""
    named = await kit.running_child(agent="browser")
    plain = await named.spawns()
    expect("the definitions", (named.ctx.agent, plain.ctx.agent), (_BROWSER, None))
    expect("the plain child's scope", plain.ctx.resource_scope, plain.run_id)
