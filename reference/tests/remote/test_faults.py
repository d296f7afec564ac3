"""Nodes killed, frozen and cut off in mid-run."""

import asyncio
import random
import signal
import sys

import pytest
from remote.harness import AGENT, until

from errandry import RunEnded

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.mark.parametrize("seed", range(3))
async def test_connections_cut_at_random_lose_and_repeat_nothing(site, seed):
    started = []

    async def agent(ctx):
        started.append(ctx.run_id)
        if ctx.kind == "subagent":
            return ctx.task
        if ctx.trigger == "continuation":
            return ctx.inputs[0].text
        for step in range(10):
            await ctx.say(f"{ctx.session_id} {step}")
        await ctx.call("agent_spawn", {"task": f"{ctx.session_id} 10"})
        return None

    await site.listen()
    network, chance = await site.network(), random.Random(seed)
    network.lifetime = lambda: chance.choice([chance.randrange(1500), chance.randrange(30_000)])
    await site.node(agent, network.url, capacity=3)
    for session in "abcdefgh":
        await site.submit(session=session)
    said = await site.said()
    for session in "abcdefgh":
        assert [text for text in said if text[0] == session] == [f"{session} {step}" for step in range(11)]
    assert len(started) == len(set(started)) == 24
    assert network.connections > 5


async def run_behind_a_network(site, **options):
    await site.listen(**options)
    network = await site.network()
    node = await site.node(url=network.url)
    await site.submit()
    return network, node, await node.next()


async def test_a_connection_that_dies_silently_is_replaced_within_the_window(site):
    network, node, ctx = await run_behind_a_network(site, window_seconds=2)
    network.silent = True
    saying = asyncio.create_task(ctx.say("through"))
    await until(lambda: not node.uplink.connected.is_set())
    network.silent = False
    await saying
    ctx.outcome.set_result("done")
    assert await site.said() == ["through", "done"]


async def test_a_node_that_is_cut_off_cancels_its_runs_and_never_repeats_them(site):
    network, node, ctx = await run_behind_a_network(site, window_seconds=1)
    network.silent = True
    with pytest.raises(RunEnded, match="link to the engine was lost"):
        await ctx.say("never heard")
    assert ctx.cancellation.reason == "link_lost" and ctx.outcome.cancelled()

    network.silent = False  # the node is back before the engine has given its old link up
    network.cut()
    await node.uplink.connected.wait()
    site.clock.advance(1)
    assert await site.ending(ctx.run_id) == ("lost", "node_lost")
    following = await site.submit()
    assert (await node.next()).run_id == following


async def test_a_restarted_engine_has_its_old_runs_cancelled(site):
    network, node, ctx = await run_behind_a_network(site)
    address = site.executor.url.removeprefix("ws://")
    network.silent = True  # a killed engine has no last words
    await site.crash()
    await site.listen(listen=address)
    network.silent = False
    network.cut()
    assert await ctx.cancellation.wait() == "run_ended"
    assert await site.ending(ctx.run_id) == ("lost", "restart")
    following = await site.submit()
    assert (await node.next()).run_id == following


async def test_a_message_that_can_never_get_through_is_not_resent_for_ever(site):
    await site.listen(max_message_bytes=1024)
    node = await site.node()
    await site.submit()
    ctx = await node.next()
    # As behind a proxy whose limit is below the engine's.
    node.uplink._welcome = node.uplink._welcome.model_copy(update={"max_message_bytes": 10_000})
    with pytest.raises(RunEnded):
        await ctx.say("x" * 5000)
    await node.uplink.connected.wait()
    following = await site.submit(session="other")
    assert (await node.next()).run_id == following


async def hanging_child(site, *options):
    """A node's process, with a sub-agent in mid-run."""
    process = await site.process("node", AGENT, "--connect", site.executor.url, *options)
    await site.ending(await site.submit("spawn hang"))
    await until(lambda: len(site.notes("started")) == 2)
    return process, site.notes("started")[1]["run_id"]


async def test_a_killed_nodes_run_is_lost_and_its_parent_told_once(site):
    await site.listen()
    process, run_id = await hanging_child(site)
    process.kill()
    await until(lambda: not site.executor.nodes)
    site.clock.advance(30)
    assert await site.ending(run_id) == ("lost", "node_lost")
    node = await site.node()
    continuation = await node.next()
    continuation.outcome.set_result("told")
    assert [item.status for item in continuation.inputs] == ["lost"]
    assert await site.said() == ["told"]


@posix
async def test_a_frozen_node_cancels_its_lost_run_when_it_thaws(site):
    await site.listen()
    process, run_id = await hanging_child(site)
    process.send_signal(signal.SIGSTOP)
    site.clock.advance(30)
    assert await site.ending(run_id) == ("lost", "node_lost")
    process.send_signal(signal.SIGCONT)
    [told] = await site.said()
    assert told.startswith("lost:")
    await until(lambda: site.notes("cancelled:run_ended"))
    assert len(site.notes("started")) == 2


@posix
async def test_sigterm_lets_runs_finish_and_takes_no_more(site):
    await site.listen()
    process = await site.process("node", AGENT, "--connect", site.executor.url)
    await site.submit("ask ready?")
    await until(lambda: site.sent)
    process.terminate()
    await until(lambda: site.executor.nodes[0].leaving)
    await site.submit("echo not here", session="other")
    await site.bot.answer(site.sent[0].id, "finished")
    assert await process.wait() == 0
    await until(lambda: len(site.sent) == 2)
    assert site.sent[1].text == "finished" and len(site.notes("started")) == 1


@posix
async def test_a_run_that_outlasts_the_grace_period_is_reported_lost(site):
    await site.listen()
    process, run_id = await hanging_child(site, "--grace", "0")
    process.terminate()
    assert await site.ending(run_id) == ("lost", "node_shutdown")
    assert await process.wait() == 0
