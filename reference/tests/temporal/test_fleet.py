import json
import os
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from remote.harness import until

from errandry_statemachines.trace import check_trace

CHILDREN = int(os.environ.get("ERRANDRY_FLEET_CHILDREN", "60"))


@pytest.mark.timeout(600)
def test_the_conformance_suite_passes_with_workers_in_processes_of_their_own(server, tmp_path):
    options = ["--executor", "temporal.fleet:executor", "--timeout", "30", "--json", tmp_path / "report.json"]
    subprocess.run([sys.executable, "-m", "errandry_conformance", *options], cwd=Path(__file__).parents[1], check=True)
    assert {case["outcome"] for case in json.loads((tmp_path / "report.json").read_text())["cases"]} == {"passed"}


@pytest.mark.timeout(120 + CHILDREN)
async def test_children_end_once_although_a_worker_is_killed_and_the_server_restarted(fleet, site):
    presented, spawns = [], count()

    async def parent(ctx):
        if ctx.trigger == "user":
            for _ in range(5):  # one child is still at work whenever its worker is killed
                await ctx.call("agent_spawn", {"task": "hang" if next(spawns) == CHILDREN // 5 else "work 0.3"})
        presented.extend(item.task_id for item in ctx.inputs if item.type == "subagent_completed")

    bot = await fleet.open(parent, clock=None, window_seconds=8, engine={"lanes": {"subagent": CHILDREN}})
    workers = [await fleet.process("--capacity", "4", "--name", str(number)) for number in range(3)]
    await site.executor.wait_for_nodes(3)
    sessions = [f"chat {number}" for number in range(CHILDREN // 5)]
    for session in sessions:
        await site.submit(session=session)

    [doomed] = await until(lambda: site.notes("hanging"), 120)
    next(worker for worker in workers if worker.pid == doomed["pid"]).kill()
    await until(lambda: len(site.notes("started")) > CHILDREN // 2, 120)
    fleet.server.kill()
    assert len(site.notes("started")) < CHILDREN
    await fleet.server.start()
    await bot.idle()

    tasks = [task for session in sessions for task in await bot.tasks(session)]
    outcomes = Counter(str(task.status) for task in tasks)
    print(outcomes)
    assert len(tasks) == CHILDREN and set(outcomes) == {"succeeded", "lost"} and outcomes["lost"] <= 4
    starts = Counter(note["run_id"] for note in site.notes("started"))
    assert set(starts.values()) == {1} and {task.run_id for task in tasks if task.status == "succeeded"} <= set(starts)
    assert len({note["pid"] for note in site.notes("started")}) == 3
    assert sorted(presented) == sorted(task.task_id for task in tasks)
    journal = [entry async for entry in bot.journal()]
    assert not check_trace(journal).unfinished
    consumed = [entry.id for entry in journal if entry.target == "consumed"]
    assert len(consumed) == len(set(consumed)) == CHILDREN

    async def none_is_running():
        return not await fleet.search("ExecutionStatus = 'Running'")

    await until(none_is_running, 60)
