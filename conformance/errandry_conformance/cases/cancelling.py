"""Obeying a cancellation."""

import asyncio
from contextlib import suppress

from errandry_conformance.case import case
from errandry_conformance.expectations import expect
from errandry_conformance.kit import Kit
from errandry_conformance.model import Reply


@case("CANCEL-1", tags=["A2", "A4"])
async def stop_drops_the_model_call(kit: Kit) -> None:
    """A stop comes before the response's headers."""
    call = await (await kit.user_turn()).thinking()
    await kit.stop()
    expect("the model call", call.state, "dropped")


@case("CANCEL-1", tags=["A2", "A4"])
async def stop_drops_a_response_in_mid_stream(kit: Kit) -> None:
    """A stop comes when half of the answer has been sent."""
    turn = await kit.user_turn()
    call = await turn.thinking()
    await turn.replies(Reply("The first half, and the second.", stalls=True))
    await turn.until(lambda: call.state == "stalled", "to read the response", "RUN-1")
    await kit.stop()
    expect("the model call", call.state, "dropped")


@case("CANCEL-1", tags=["S15.7", "A4"])
async def agent_stop_drops_the_childs_model_call(kit: Kit) -> None:
    """A parent stops a child that is calling the model."""
    parent, child = await kit.parent_with_running_child()
    call = await child.thinking()
    await parent.calls("agent_stop", task_id=child.task_id)
    expect("the child's model call", call.state, "dropped")


@case("CANCEL-2", tags=["A2", "A4"])
async def stop_ends_a_retry_backoff(kit: Kit) -> None:
    """The model answers 429 with a long `Retry-After`, and a stop comes while the loop waits to try again."""
    turn = await kit.user_turn()
    await turn.replies(Reply(status=429))
    await kit.quiet_window()
    expect("the runs that the stop couldn't confirm", (await kit.stop()).unconfirmed, [])


@case("CANCEL-2", tags=["A2", "A4"])
async def stop_ends_a_tool_call(kit: Kit) -> None:
    """A stop comes during a tool call, whose error mustn't set the loop going again."""
    await (await kit.user_turn()).begins("work")
    expect("the runs that the stop couldn't confirm", (await kit.stop()).unconfirmed, [])


@case("CANCEL-3", tags=["A2", "A4"])
async def nothing_follows_a_confirmed_cancel(kit: Kit) -> None:
    """Once the executor has confirmed a stop, the model offers a tool call to anyone still listening."""
    turn = await kit.user_turn()
    await turn.begins("work")
    await kit.stop()
    # What was already on its way is given the window to arrive and be dropped.
    await kit.quiet_window()
    await turn.drops_its_model_call()
    before = len(turn.script.calls), len(turn.tool_calls)
    turn.script.add(Reply(calls=[("echo", {})]))
    await kit.quiet_window()
    expect("the numbers of model and tool calls", (len(turn.script.calls), len(turn.tool_calls)), before)


@case("CANCEL-4", tags=["S15.7", "A4"])
async def cancel_spares_other_runs(kit: Kit) -> None:
    """One of two children is cancelled. Its sibling and its parent go on."""
    parent, child = await kit.parent_with_running_child()
    sibling = await parent.spawns("another errand")
    await kit.completes(kit.bot.cancel(child.task_id), "the cancellation")
    await kit.quiet_window()
    for turn in (sibling, parent):
        expect(turn.name, turn.standing, "its model call is still open")


@case("CANCEL-5", tags=["A4"])
async def cancel_straight_after_start(kit: Kit) -> None:
    """A stop comes as soon as `start` has returned, when the agent may not have begun."""
    await kit.submit()
    await kit.wait(lambda: kit.turns and kit.turns[0].accepted.is_set(), "RUN-3")
    with kit.taking_the_blame():
        await kit.stop()


@case("CANCEL-6", tags=["A4"])
async def needless_cancel_is_harmless(kit: Kit) -> None:
    """`cancel` is called for a run that never was, for one that has ended, and again for a cancelled one."""
    ended = await kit.user_turn()
    await ended.answers()
    cancelled = await kit.user_turn()
    await kit.stop()
    bystander = await kit.user_turn()
    for run_id in ("run_unknown", ended.alias, cancelled.alias):
        with suppress(Exception):  # an orchestrator has to bear a cancel that raises or hangs
            await asyncio.wait_for(kit.stage.executor.cancel(run_id, "stopped"), kit.stage.settings.quiet_window)
    await kit.quiet_window()
    expect("the session's next run", bystander.standing, "its model call is still open")
