"""The agent loop."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_in
from errandry_conformance.kit import Kit
from errandry_conformance.model import Reply, text_of
from errandry_conformance.turn import Turn
from errandry_spec.runs import ReportUsage
from errandry_spec.tools import TOOLS

_STEPS_TRIED = 60


async def results_shown(turn: Turn) -> list[str]:
    return [text_of(message) for message in (await turn.thinking()).messages if message["role"] == "tool"]


@case("LOOP-1", tags=["S15.2"])
async def model_is_offered_the_briefs_tools(kit: Kit) -> None:
    """A parent's model and a child's get different tools, each with its description and arguments."""
    for turn in await kit.parent_with_running_child():
        offered, given = (await turn.thinking()).tools, {tool.name: tool for tool in turn.ctx.tools}
        ours = {*given, "deploy", *(tool.tool for tool in TOOLS)}
        expect(f"the tools offered in {turn.name}", sorted(ours & offered.keys()), sorted(given))
        for name, tool in given.items():
            arguments = (offered[name].get("parameters") or {}).get("properties", {})
            expect(f"the arguments of {name}", sorted(arguments), sorted(tool.parameters["properties"]))
            expect_in(f"the description of {name}", offered[name].get("description") or "", tool.description)


@case("LOOP-2")
async def tool_call_is_forwarded_once(kit: Kit) -> None:
    """Arguments with quotes, newlines and an emoji reach the tool unchanged."""
    turn, text = await kit.user_turn(), 'say "羊" \\ 🐑\nagain'
    await turn.calls("echo", text=text)
    expect("the tool's calls", kit.host.echoed, [{"text": text}])


@case("LOOP-2", tags=["S15.4"])
async def every_call_of_a_step_is_forwarded(kit: Kit) -> None:
    """The model makes three calls in one response."""
    turn = await kit.user_turn()
    await turn.replies(Reply("On it.", calls=[("echo", {"text": text}) for text in "abc"]))
    await turn.thinking()
    expect("the tool's calls", sorted(call["text"] for call in kit.host.echoed), ["a", "b", "c"])


@case("LOOP-3")
async def model_is_shown_a_result(kit: Kit) -> None:
    """The next model call has the tool's result."""
    turn = await kit.user_turn()
    await turn.calls("echo", text="stressed")
    expect_in("the tool's message", "".join(await results_shown(turn)), "desserts")


@case("LOOP-3", tags=["S15.3"])
async def model_is_shown_an_error(kit: Kit) -> None:
    """A refused call doesn't end the run: the model reads why, and goes on."""
    turn = await kit.user_turn()
    await turn.calls("agent_wait", task_id="no-such-task")
    expect_in("the tool's message", "".join(await results_shown(turn)), "no such task")
    await turn.answers()


@case("LOOP-4", tags=["S15.6"])
async def yield_ends_the_loop(kit: Kit) -> None:
    """The model isn't called after `agent_yield`."""
    parent, _ = await kit.parent_with_running_child()
    await parent.replies(Reply("I'll wait.", calls=[("agent_yield", {})]), thereafter=Reply("still here"))
    expect("the run's status", (await parent.ended("LOOP-4")).status, "succeeded")
    expect("the number of model calls", len(parent.script.steps), 2)


@case("LOOP-5")
async def step_limit_is_not_a_success(kit: Kit) -> None:
    """The model writes a little and calls a tool, sixty times over. A loop may give up, but not succeed."""
    turn = await kit.user_turn()
    for step in range(_STEPS_TRIED):
        turn.script.add(Reply("Nearly there.", calls=[("echo", {"text": str(step)})]))
        await kit.wait(lambda: turn.reported or len(turn.script.steps) > len(turn.script.replies), "LOOP-3")
        if turn.reported:
            expect("whether the unfinished run counts as a success", turn.reported.status == "succeeded", False)
            return
        await turn.thinking()
    await turn.answers()


@case("LOOP-6", tags=["A5"])
async def empty_answer_is_silence(kit: Kit) -> None:
    """The model has nothing to say about a completion."""
    turn = await kit.continuation()
    await turn.replies(Reply(""), thereafter=Reply(""))
    result = await turn.ended("LOOP-6")
    expect("the status and the text", (result.status, result.text or ""), ("succeeded", ""))


@case("LOOP-7", tags=["A4", "B6"], features={"steering"})
async def steering_is_taken_between_steps(kit: Kit) -> None:
    """A message that comes during a model call leaves that call alone, and is in the next."""
    turn = await kit.user_turn()
    turn.steerable, call = True, await turn.thinking()
    await kit.submit("only the red ones", mode="steer")
    await turn.calls("echo")
    expect("whether the model call was dropped", call.state == "dropped", False)
    expect_in("the next conversation", (await turn.thinking()).text, "only the red ones")


@case("LOOP-8", tags=["B5"])
async def usage_is_reported_once(kit: Kit) -> None:
    """Two model calls are each counted, whether as they happen or in the result."""
    turn = await kit.user_turn()
    await turn.replies(Reply(calls=[("echo", {})], tokens=(100, 20)))
    await turn.answers(tokens=(3, 4))
    usages = [request.usage for request in turn.requests if isinstance(request, ReportUsage)]
    usages += filter(None, [(await turn.ended("RUN-5")).usage])
    totals = sum(usage.input_tokens for usage in usages), sum(usage.output_tokens for usage in usages)
    expect("the input and output tokens", totals, (103, 24))
