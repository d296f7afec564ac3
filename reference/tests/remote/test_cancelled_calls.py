"""What a call took, and its caller never saw, goes back. It is the same on a node as in the engine's process."""

import asyncio
import threading
from contextvars import ContextVar

import pytest
from remote.harness import Puppet, cancelled, until

from errandry import LocalExecutor, Tool


class Post:
    """Between the engine and a node. It can keep the engine's frames in transit."""

    def __init__(self):
        self.kept, self.keeping = [], False

    def __call__(self, sender, frame, forward):
        if sender == "engine" and self.keeping and b'"result"' in frame:
            self.kept.append(lambda: forward(frame))
        else:
            forward(frame)

    def release(self):
        self.keeping = False
        for forward in self.kept:
            forward()


@pytest.fixture(params=["local", "node"])
async def place(request, site):
    """Gives the agent, and a way to start a call that has taken effect, but whose answer is still on its way."""
    post, options = Post(), {"features": {"steering"}}
    if request.param == "local":
        await site.open(LocalExecutor(puppet := Puppet()), **options)
    else:
        await site.listen(tap=post, engine=options)
        puppet = (await site.node()).puppet

    async def in_transit(call):
        post.keeping, task = True, asyncio.create_task(call)
        await (asyncio.sleep(0) if request.param == "local" else until(lambda: post.kept))
        asyncio.get_running_loop().call_later(0.05, post.release)
        return task

    return puppet, in_transit


async def with_a_result_waiting(site, puppet):
    await site.submit()
    turn = await puppet.next()
    task_id = (await turn.call("agent_spawn", {"task": "work", "delivery": "steer"}))["task_id"]
    (await puppet.next()).outcome.set_result("found")
    await until(lambda: site.bot.unread("chat"))
    return turn, task_id


@pytest.mark.parametrize("the_take", ["is cancelled", "is left unanswered"])
async def test_unseen_steering_gets_a_turn(site, place, the_take):
    puppet, in_transit = place
    turn, _ = await with_a_result_waiting(site, puppet)
    message = await site.bot.submit("chat", "and also", mode="steer")
    taking = await in_transit(turn.take_steering())
    if the_take == "is cancelled":
        taking.cancel()
    turn.outcome.set_result("first")
    later = await puppet.next()
    assert (later.run_id, [item.text for item in later.inputs]) == (message.run_id, ["found", "and also"])
    later.outcome.set_result("second")
    assert await site.said() == ["first", "second"]
    spoken = [row.text for row in await site.bot.history("chat") if row.type.endswith("_message")]
    assert spoken == ["hello", "first", "and also", "second"]
    await cancelled(taking)


async def test_unseen_steering_comes_with_the_next_take(site, place):
    puppet, in_transit = place
    turn, _ = await with_a_result_waiting(site, puppet)
    message = await site.bot.submit("chat", "and also", mode="steer")
    await cancelled(await in_transit(turn.take_steering()))
    assert [item.text for item in await turn.take_steering()] == ["found", "and also"]
    turn.outcome.set_result("one answer")
    assert await site.said() == ["one answer"]
    assert (await site.bot.run(message.run_id)).taken_by == turn.run_id


@pytest.mark.parametrize("the_wait", ["is cancelled", "is left unanswered"])
async def test_an_unseen_result_gets_a_turn(site, place, the_wait):
    puppet, in_transit = place
    turn, task_id = await with_a_result_waiting(site, puppet)
    waiting = await in_transit(turn.call("agent_wait", {"task_id": task_id}))
    if the_wait == "is cancelled":
        waiting.cancel()
    turn.outcome.set_result(None)
    assert [item.text for item in (await puppet.next()).inputs] == ["found"]
    await cancelled(waiting)


async def test_a_result_that_was_seen_stays_taken_when_a_later_call_with_its_id_is_cancelled(site, place):
    puppet, in_transit = place
    turn, task_id = await with_a_result_waiting(site, puppet)
    assert (await turn.call("agent_wait", {"task_id": task_id}, call_id="call_0"))["summary"] == "found"
    await cancelled(await in_transit(turn.call("agent_list", call_id="call_0")))
    turn.outcome.set_result("done")
    assert await site.said() == ["done"]


async def test_a_take_that_another_thread_cancels_before_it_has_begun_takes_nothing(site, place):
    async def take_and_give_up():
        taking = asyncio.create_task(turn.take_steering())
        await asyncio.sleep(0)
        await cancelled(taking)

    puppet, _ = place
    await site.submit()
    turn = await puppet.next()
    await site.bot.submit("chat", "and also", mode="steer")
    (thread := threading.Thread(target=asyncio.run, args=[take_and_give_up()])).start()
    thread.join()  # which holds this loop up, so it finds the call and its cancellation together
    await turn.history()
    turn.outcome.set_result(None)
    assert [item.text for item in (await puppet.next()).inputs] == ["and also"]


async def test_a_result_whose_call_fails_after_taking_it_gets_a_turn(site):
    async def broken_reader(session_id, limit):
        raise OSError

    await site.open(LocalExecutor(puppet := Puppet()), features={"steering"}, history_reader=broken_reader)
    turn, task_id = await with_a_result_waiting(site, puppet)
    assert "error" in await turn.call("agent_wait", {"task_id": task_id, "include_history": True})
    turn.outcome.set_result(None)
    assert [item.text for item in (await puppet.next()).inputs] == ["found"]


@pytest.mark.parametrize("the_tool", ["is cancelled", "returns"])
async def test_what_a_tool_took_reaches_the_agent_with_its_answer_or_goes_back(site, the_tool):
    async def tool(ctx, arguments):
        await ctx.call("agent_wait", arguments)
        await ctx.take_steering()
        has_taken.set()
        await may_return.wait()

    has_taken, may_return = asyncio.Event(), asyncio.Event()
    await site.open(LocalExecutor(puppet := Puppet()), features={"steering"}, tools=[Tool("tool", "Waits.", {}, tool)])
    turn, task_id = await with_a_result_waiting(site, puppet)
    await site.bot.submit("chat", "and also", mode="steer")
    call = asyncio.create_task(turn.call("tool", {"task_id": task_id}))
    await has_taken.wait()
    may_return.set() if the_tool == "returns" else call.cancel()
    await asyncio.wait([call])
    left = [item.text for item in await turn.take_steering()]
    assert left == ([] if the_tool == "returns" else ["found", "and also"])


async def test_an_unseen_warning_to_wrap_up_comes_again(site):
    await site.open(LocalExecutor(puppet := Puppet()), max_tokens_per_origin=10)
    await site.bot.submit("chat", "a job", kind="cron")
    job = await puppet.next()
    await job.report_usage(9)
    taking = asyncio.create_task(job.take_steering())
    await asyncio.sleep(0)
    await cancelled(taking)
    assert [item.detail for item in await job.take_steering()] == [{"wrap_up": "budget"}]
    assert [row.type for row in await site.bot.history(job.session_id)] == ["task", "system_event"]


async def test_the_tools_of_a_run_on_a_node_start_from_the_context_of_the_opening(site):
    variable = ContextVar("variable", default="unset")
    variable.set("the opening's")
    await site.listen(engine={"tools": [Tool("look", "Looks.", {}, lambda *_: variable.get())]})
    node = await site.node()
    await site.submit()
    assert await (await node.next()).call("look") == "the opening's"
