"""No tool argument and no text crashes the engine, or costs more than its size."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from faults import hostile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ALL_FEATURES, Rig

from errandry_spec.tools import TOOLS
from errandry_statemachines.trace import check_trace

# Sixteen times the input costs 16 times as much if the work is linear, and 256 times if it is quadratic.
GROWTH, MOST = 16, 80
CLOCK_TICK = 0.016  # of the coarsest processor clock

ODD = ["", " ", "\0", "\ud83d", "nan", "inf", "-1", "1e999", "30", "false", "[]", '["\\ud83d"]', "[[[[", "{}", "chat"]
ODD += ["fork", "Summary", "foreground", "steer", "all", "record_only", "chat:task_00000000000000", "<own task>"]
scalars = st.sampled_from([*ODD, None, True, 0, -1, 0.001, 2**63, 10**400, 1e308]) | st.floats() | st.text(max_size=5)
values = st.recursive(
    scalars, lambda it: st.lists(it, max_size=3) | st.dictionaries(st.sampled_from(ODD), it), max_leaves=5
)


def arguments_of(model):
    """Mostly right, so that the odd values reach the code behind the check of required fields."""
    plausible = {"task_id": "<own task>", "target_session_id": "chat", "seconds": 1, "tasks": [{"task": "a"}]}
    required = {name: plausible.get(name, "a") for name, field in model.model_fields.items() if field.is_required()}
    odd = st.dictionaries(st.sampled_from(list(model.model_fields)), scalars | values, max_size=2)
    return st.tuples(st.just(model.tool), odd.map(required.__or__) | values, st.booleans())


calls = st.one_of(*map(arguments_of, TOOLS), st.tuples(st.sampled_from(["host", *ODD]), values, st.booleans()))


async def make_calls(path, batch):
    rig = Rig(path)
    await rig.open(features=ALL_FEATURES, tools=hostile.TOOLS)
    try:
        turn = await rig.user()
        own = await turn.spawn()
        for name, arguments, as_text in batch:
            text = json.dumps(arguments).replace("<own task>", own)
            call = asyncio.create_task(turn.ctx.call(name, text if as_text else json.loads(text)))
            await rig.settle()
            if await turn.state() == "waiting":  # as it should, for a sleep or a wait
                call.cancel()
                continue
            result = await call
            assert not isinstance(result, dict) or result.get("error", {}).get("code") != "tool_failed"
            assert len(json.dumps(result, ensure_ascii=False, allow_nan=False).encode()) < 100_000
        await rig.restart()  # so all that was stored can be read back
        rows = [row.type for row in await rig.bot.history("chat")]
        assert rows.count("tool_call") == rows.count("tool_result")
        assert all(0 < task.spec.timeout_seconds <= 3600 for task in await rig.bot.tasks("chat"))
        check_trace([entry async for entry in rig.bot.journal()])
    finally:
        await rig.crash()


@settings(max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(calls, min_size=8, max_size=8))
def test_any_arguments_get_a_result_or_an_error_that_names_the_cause(tmp_path_factory, batch):
    asyncio.run(make_calls(tmp_path_factory.mktemp("calls") / "bot.db", batch))


@pytest.mark.parametrize("unit", hostile.UNITS, ids=lambda unit: ascii(unit[:20]))
def test_redaction_is_linear(unit):
    small, large = (hostile.redaction_seconds(unit, chars) for chars in (2048, 2048 * GROWTH))
    assert large < small * MOST + CLOCK_TICK * 4


@pytest.mark.parametrize("what", hostile.CALLS)
async def test_a_call_is_linear(rig, what):
    await rig.open(features=ALL_FEATURES, tools=hostile.TOOLS)
    turn = await rig.user()
    small, large = [await hostile.call_seconds(turn, hostile.CALLS[what], n) for n in (1000, 1000 * GROWTH)]
    assert large < small * MOST + CLOCK_TICK * 4


CAPPED = """
import asyncio, json, pathlib, resource, sys, time
from support import Rig

def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value

async def main():
    rig = Rig(pathlib.Path(sys.argv[1]))
    await rig.open()
    turn, loop, huge = await rig.user(), [], "字" * 100_000_000
    loop.append(loop)
    inputs = {
        "huge": {"task": huge}, "huge text": huge, "huge key": {huge: 1}, "deep": {"task": nested(100_000)},
        "deep text": "[" * 1_000_000, "cyclic": {"task": loop}, "wide": {"task": [0] * 10_000_000},
        "one text many times": {"task": ["x" * 1_000_000] * 100_000},
    }
    await turn.call("agent_list")
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, -1))
    began = time.process_time()
    result = await turn.ctx.call("agent_spawn", inputs[sys.argv[2]])
    print(json.dumps([result["error"]["code"], time.process_time() - began, await turn.call("agent_list")]))
    await rig.crash()

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize(
    "what", ["huge", "huge text", "huge key", "deep", "deep text", "cyclic", "wide", "one text many times"]
)
def test_input_past_a_limit_is_refused_quickly_with_128_mib_to_spare(tmp_path, what):
    command = [sys.executable, "-c", CAPPED, tmp_path / "bot.db", what]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False, timeout=30
    )
    assert done.returncode == 0, done.stderr[-500:]
    code, seconds, afterwards = json.loads(done.stdout)
    assert code in ("too_large", "invalid_arguments") and seconds < 2 and afterwards == {"tasks": []}
