import asyncio
import sys

import pytest
from remote.harness import AGENT, TOKEN, Puppet, until
from temporal.fleet import free_port

from errandry import AgentDefinition, ManualClock, Orchestrator
from errandry.integrations.temporal import TemporalExecutor, TemporalUnreachable


async def test_a_sub_agent_runs_on_a_worker_and_only_ids_reach_temporal(fleet, site):
    here = Puppet()
    bot = await fleet.open(here)
    worker = await fleet.worker()
    await bot.submit("private-chat", "private message", route="private route", principal="private name")
    parent = await here.next()
    await parent.call("agent_spawn", {"task": "private task", "label": "private label"})
    child = await worker.next()
    await child.record("reasoning_summary", "private thought")
    child.outcome.set_exception(ValueError("private error"))
    assert await site.ending(child.run_id) == ("failed", "error")
    assert (await bot.task(child.task_id)).runtime == "remote_node"

    [found] = await until(lambda: fleet.search(f"WorkflowId STARTS_WITH '{child.task_id}'"))
    workflow = fleet.client.get_workflow_handle(found.id)
    assert await fleet.closed(workflow) == "FAILED"
    history = b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    assert child.run_id.encode() in history
    assert b"private" not in history and TOKEN.encode() not in history
    assert worker.runs.empty()


async def test_a_named_agent_names_its_task_queue(fleet, site):
    here, queue = Puppet(), f"{fleet.queue}-gpu"
    await fleet.open(
        here, engine={"agents": [AgentDefinition(name="painter", description="Paints.", task_queue=queue)]}
    )
    plain, gpu = await fleet.worker(), await fleet.worker(task_queue=queue)
    await site.submit()
    parent = await here.next()
    await parent.call("agent_spawn", {"task": "paint", "agent": "painter"})
    await parent.call("agent_spawn", {"task": "read"})
    assert ((await gpu.next()).task, (await plain.next()).task) == ("paint", "read")


async def test_one_slot_is_enough_for_runs_that_wait_for_their_children(fleet, site):
    await fleet.open(engine={"max_depth": 2})
    await fleet.process("--capacity", "1")
    await site.submit("await await echo deep")
    assert await site.said() == ["deep"]


async def test_a_full_worker_leaves_runs_on_the_queue(fleet, site):
    await fleet.open()
    full = await fleet.worker(capacity=1)
    await site.submit(session="a")
    await full.next()
    second = await site.submit(session="b")
    await fleet.workflow(second)
    assert (await (await fleet.worker()).next()).run_id == second
    assert full.runs.empty()


async def test_stop_reaches_a_worker_and_clears_the_queue(fleet, site):
    here = Puppet()
    bot = await fleet.open(here)
    worker = await fleet.worker(capacity=1)
    await site.submit()
    parent = await here.next()
    await parent.call("agent_spawn", {"task": "runs"})
    running = await worker.next()
    queued = await parent.call("agent_spawn", {"task": "waits for the slot"})
    workflows = [await fleet.workflow(id) for id in (running.run_id, (await bot.task(queued["task_id"])).run_id)]
    report = await bot.stop("chat")
    assert (len(report.cancelled_tasks), report.unconfirmed, running.cancellation.reason) == (2, [], "stopped")
    assert await fleet.closed(workflows[0]) == "COMPLETED"
    assert await fleet.closed(workflows[1]) in ("TERMINATED", "COMPLETED")  # the freed slot may get there first
    assert worker.runs.empty()


async def test_waiting_for_a_worker_spares_the_timeout(fleet, site):
    clock = ManualClock()
    await fleet.open(engine={"clock": clock, "turn_timeout_seconds": 10})
    run_id = await site.submit()
    await fleet.workflow(run_id)
    clock.advance(800)
    ctx = await (await fleet.worker()).next()
    await ctx.history()
    clock.advance(9)
    ctx.outcome.set_result("in time")
    assert await site.said() == ["in time"]


async def test_a_dead_workers_run_is_lost_and_not_retried(fleet, site):
    await fleet.open()
    doomed = await fleet.process()
    run_id = await site.submit("hang")
    await until(lambda: site.notes("started"))
    doomed.kill()
    await until(lambda: not site.executor.nodes)
    site.clock.advance(30)
    assert await site.ending(run_id) == ("lost", "node_lost")
    workflow = await fleet.workflow(run_id)
    assert await fleet.closed(workflow) == "TERMINATED"
    events = (await workflow.fetch_history()).events
    [scheduled] = [event for event in events if event.HasField("activity_task_scheduled_event_attributes")]
    assert scheduled.activity_task_scheduled_event_attributes.retry_policy.maximum_attempts == 1


async def test_a_run_that_is_offered_again_does_not_start_again(fleet, site):
    await fleet.open()
    first = await fleet.worker(capacity=1)
    await site.submit()
    ctx = await first.next()
    second = await fleet.worker()
    offer = {"run_id": ctx.run_id, "window_seconds": 30}
    again = await fleet.client.execute_workflow("errandry.run", offer, id=fleet.queue, task_queue=fleet.queue)
    assert again == "not_claimed" and second.runs.empty()
    ctx.outcome.set_result("once")
    assert await site.said() == ["once"]


async def test_a_run_that_a_worker_took_and_never_claimed_is_offered_anew(fleet, site):
    dropping = True

    def tap(sender, frame, forward):
        if not (dropping and b'"claim"' in frame):
            forward(frame)
        else:
            doomed.kill()

    await fleet.open(tap=tap, window_seconds=2)
    doomed = await fleet.process()
    run_id = await site.submit()
    await doomed.wait()
    dropping = False
    assert (await (await fleet.worker()).next()).run_id == run_id


async def test_runs_left_by_a_killed_engine_are_ended(fleet, site):
    await fleet.open()
    run_id = await site.submit()
    workflow = await fleet.workflow(run_id)
    for chore in site.executor._chores:  # a killed engine tidies nothing
        chore.cancel()
    await site.crash()
    assert (await workflow.describe()).status.name == "RUNNING"
    await fleet.open()
    assert await fleet.closed(workflow) == "TERMINATED"
    assert await site.ending(run_id) == ("lost", "restart")


async def test_an_operator_can_cancel_a_run_in_temporal(fleet, site):
    await fleet.open(window_seconds=2)
    worker = await fleet.worker(capacity=1)
    running = await site.submit(session="a")
    await worker.next()
    queued = await site.submit(session="b")
    await (await fleet.workflow(queued)).terminate()
    await (await fleet.workflow(running)).cancel()
    assert [await site.ending(id) for id in (running, queued)] == [("cancelled", "cancelled_in_temporal")] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
async def test_sigterm_lets_a_workers_runs_finish(fleet, site):
    await fleet.open()
    process = await fleet.process()
    run_id = await site.submit("ask ready?")
    await until(lambda: site.sent)
    process.terminate()
    await until(lambda: site.executor.nodes[0].leaving)
    await site.bot.answer(site.sent[0].id, "finished")
    assert await site.said() == ["ready?", "finished"]
    assert await process.wait() == 0
    await fleet.worker()
    assert await fleet.closed(await fleet.workflow(run_id)) == "COMPLETED"


async def test_an_unreachable_server_is_a_clear_error_at_start_up(fleet, site):
    nowhere = f"127.0.0.1:{free_port()}"
    for server, namespace in ((nowhere, "default"), (fleet.server.address, "absent")):
        executor = TemporalExecutor(server=server, namespace=namespace, listen=0, token=TOKEN)
        with pytest.raises(TemporalUnreachable, match=f"namespace {namespace} of Temporal at {server}"):
            await Orchestrator(site.folder / "bot.db", executor=executor).open()
    await fleet.open()
    said = await site.refusal("worker", AGENT, "--connect", site.executor.url, "--server", nowhere)
    assert f"Temporal at {nowhere}" in said


async def test_an_outage_fails_new_runs_after_a_bounded_wait_and_spares_started_ones(fleet, site):
    bot = await fleet.open(outage_seconds=0.5, window_seconds=2)
    worker = await fleet.worker()
    await site.submit(session="started")
    started = await worker.next()
    workflow = await fleet.workflow(started.run_id)
    fleet.server.kill()
    run = await bot.wait(await site.submit())
    assert (run.status, run.reason) == ("failed", "temporal_unreachable") and fleet.server.address in run.error

    await fleet.server.start()
    assert await fleet.closed(workflow) == "FAILED"  # for the heartbeats that it missed
    await asyncio.wait([started.outcome], timeout=1.5)  # long enough for the worker to hear of that
    started.outcome.set_result("unharmed")
    assert await site.said() == ["turn_failed", "unharmed"]
