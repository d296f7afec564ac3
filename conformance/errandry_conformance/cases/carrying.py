"""Carrying a run."""

import json
from typing import Any

from errandry import AgentDefinition, RunResult, Usage
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_in
from errandry_conformance.kit import Kit
from errandry_conformance.model import REFUSAL, Reply, text_of
from errandry_conformance.turn import Turn


async def agent_does(turn: Turn, tool: str, **arguments: Any) -> Any:
    """Have the kit's loop use one of its own tools, and give what came of it."""
    await turn.replies(Reply(calls=[(tool, arguments)]))
    return await shown_last(turn)


async def shown_last(turn: Turn) -> Any:
    await turn.until(lambda: len(turn.script.steps) > len(turn.script.replies), "to get an answer", None)
    return json.loads(text_of((await turn.thinking()).messages[-1]))


@case("RUN-1", tags=["S15.9"], on_completion="record")
async def model_sees_every_input(kit: Kit) -> None:
    """The model is shown a task, a user's message, and an event that comes with that message."""
    child = await kit.running_child(task="count the sheep")
    expect_in("the child's conversation", (await child.thinking()).text, "count the sheep")
    await child.answers("forty sheep")
    turn = await kit.user_turn("how many?")
    expect_in("the conversation", (await turn.thinking()).text, "forty sheep", turn.marker(0), "how many?")


@case("RUN-2", tags=["S15.8"])
async def failed_run_is_not_run_again(kit: Kit) -> None:
    """A run fails after a tool call, and isn't started over."""
    turn = await kit.user_turn()
    await turn.calls("echo", text="charge the card")
    await turn.replies(REFUSAL, thereafter=REFUSAL)
    await turn.ended("RUN-6")
    await kit.quiet_window()
    expect("the number of different conversations sent", len(turn.script.steps), 2)
    expect("the number of times the tool ran", len(kit.host.echoed), 1)


@case("RUN-3", tags=["S15.4"])
async def start_returns_before_the_run_ends(kit: Kit) -> None:
    """`start` has returned while the model is still thinking."""
    turn = await kit.user_turn()
    expect("the executor's result so far", turn.reported, None)


@case("RUN-4", tags=["S15.4", "A3"])
async def children_run_in_parallel(kit: Kit) -> None:
    """A parent and three children all have a model call open at the same moment."""
    parent = await kit.user_turn()
    children = [await parent.spawns(f"part {n}") for n in range(3)]
    expect("which runs are calling the model", [run.is_thinking for run in (parent, *children)], [True] * 4)


@case("RUN-5", tags=["S15.4", "S15.9"])
async def each_run_gets_its_own_answer(kit: Kit) -> None:
    """Two runs end in the opposite order to their starts."""
    parent, child = await kit.parent_with_running_child()
    await child.answers("the child's answer")
    await parent.answers("the parent's answer")


@case("RUN-5")
async def long_answer_arrives_whole(kit: Kit) -> None:
    """An answer of 200 kB, with several scripts, quotes and line separators, is unchanged."""
    await (await kit.user_turn()).answers('羊 🐑 é "q" \\ \u2028\n\t' * 8000 + "end")


@case("RUN-6", tags=["S15.8"])
async def refused_model_call_fails_the_run(kit: Kit) -> None:
    """A child's model call gets HTTP 400."""
    await (await kit.running_child()).fails()


@case("RUN-7", tags=["S15.8"])
async def failure_spares_other_runs(kit: Kit) -> None:
    """A child fails while its parent is calling the model."""
    parent, child = await kit.parent_with_running_child()
    await child.fails()
    await kit.quiet_window()
    expect("the parent", parent.standing, "its model call is still open")


@case("RUN-8", tags=["B5"])
async def run_result_is_passed_on(kit: Kit) -> None:
    """An agent returns nothing; another returns a `RunResult` with every field set."""
    usage = Usage(input_tokens=3, output_tokens=4, model="small")
    full = RunResult(text="half", status="failed", reason="max_steps", error="why", usage=usage, data={"k": [1]})
    for result in (RunResult(), full):
        turn = await kit.user_turn()
        await turn.replies(Reply(calls=[("kit_return", result.model_dump(exclude_defaults=True))]))
        expect("the result", (await turn.ended("RUN-8")).model_dump(), result.model_dump())


@case("RUN-9", tags=["B1", "C2"], agents=[AgentDefinition(name="scout", description="Looks.", resource_scope="web")])
async def brief_reaches_the_agent(kit: Kit) -> None:
    """A named agent's child sees the route, principal, spec, inputs and tools that the orchestrator sent."""
    child = await kit.running_child({"thread": 7}, {"user": "ada"}, agent="scout", label="look", timeout_seconds=60)
    seen = await agent_does(child, "kit_brief")
    for field, sent in child.payload.brief.model_dump(mode="json").items():
        expect(f"the agent's {field}", seen[field], sent)


@case("RUN-10", tags=["C4"])
async def requests_are_relayed(kit: Kit) -> None:
    """The agent records a row, reads it back, speaks, reports progress and gets an answer to a question."""
    turn = await kit.user_turn()
    await agent_does(turn, "kit_request", method="record", type="reasoning_summary", text="hmm", data={"k": 1})
    rows = await agent_does(turn, "kit_request", method="history")
    expect("the rows read back", [(row["text"], row["data"]) for row in rows], [("hmm", {"k": 1})])
    await agent_does(turn, "kit_request", method="progress", data={"percent": 5})
    await agent_does(turn, "kit_request", method="say", text="one moment")
    await turn.replies(Reply(calls=[("kit_request", {"method": "ask", "text": "may I?"})]))
    await turn.until(lambda: any(message.kind == "question" for message in kit.host.sent), "to ask", None)
    await kit.bot.answer(kit.host.sent[-1].id, {"approved": True})
    expect("the answer that the agent got", await shown_last(turn), {"approved": True})
    expect("the messages sent", [message.text for message in kit.host.sent], ["one moment", "may I?"])
    expect("the progress", [r.data for r in turn.requests if r.method == "progress"], [{"percent": 5}])


@case("RUN-11", tags=["B1"])
async def runs_share_no_context(kit: Kit) -> None:
    """A parent sets a context variable, which neither its child nor the next turn sees."""
    parent = await kit.user_turn()
    await agent_does(parent, "kit_context")
    expect("the variable in the child", await agent_does(await parent.spawns(), "kit_context"), None)
    await parent.answers()
    expect("the variable in the next turn", await agent_does(await kit.user_turn(), "kit_context"), None)


@case("RUN-12")
async def executor_stays_up(kit: Kit) -> None:
    """After the other cases, the kit's process is alive and the executor still takes a run."""
    with kit.taking_the_blame():
        await kit.user_turn()
