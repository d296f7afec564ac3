"""What a run writes as it works: tool calls, each paired with one result, and rows of its own."""

import json

from errandry.core import history, outbox
from errandry.core.records import Call, Run
from errandry.core.world import World
from errandry.errors import InvalidArgument, RunEnded, ToolError
from errandry_spec.models import AgentRunKind
from errandry_spec.runs import Record, Say
from errandry_statemachines.states import CANCELLING, QUEUED

INTERRUPTED = json.dumps(
    {"error": {"code": "interrupted", "message": "The call was cut short. It may or may not have taken effect."}}
)


def started(world: World, run_id: str) -> Run | None:
    """The run, if it has started and hasn't ended. Its id is its fencing token."""
    run = world.in_memory(Run, run_id)
    return run if run and run.ended_at is None and run.state != QUEUED else None


def live(world: World, run_id: str) -> Run:
    """The run, which may still write what it has, though it may be cancelling."""
    run = started(world, run_id)
    if run is None:
        raise RunEnded(f"{run_id} has ended")
    return run


def acting(world: World, run_id: str) -> Run:
    """The run, which may still start things and speak."""
    run = live(world, run_id)
    if run.state == CANCELLING:
        raise RunEnded(f"{run_id} was cancelled: {run.reason}")
    return run


def not_yielded(world: World, run_id: str) -> Run:
    run = acting(world, run_id)
    if run.yielded:
        raise ToolError("You have yielded, so your turn is over. Call no more tools.", "turn_ended")
    return run


def open_call(world: World, call: Call, name: str, arguments: str) -> None:
    run = acting(world, call.run_id)
    if call.id in run.calls:
        raise ToolError(f"call_id: {call.id} is already in flight", "duplicate_call")
    call.id = call.id or world.format_id("call", world.row_seq + 1)
    run.calls[call.id] = call
    if call.id not in run.open_calls:  # a loop may have recorded its whole batch first
        run.open_calls[call.id] = name
        history.write(world, run, "tool_call", arguments, call_id=call.id, name=name)
    _calls_changed(world, run)


def close_call(world: World, call: Call, result: str) -> None:
    run = started(world, call.run_id)
    if run and run.calls.get(call.id) is call:
        del run.calls[call.id]
        _pair(world, run, call.id, result)


def close_open_calls(world: World, run: Run) -> None:
    run.calls.clear()
    for call_id in list(run.open_calls):
        _pair(world, run, call_id, INTERRUPTED)


def _pair(world: World, run: Run, call_id: str, result: str, data: object = None) -> None:
    name = run.open_calls.pop(call_id)
    history.write(world, run, "tool_result", result, call_id=call_id, name=name, data=data)
    run.called_since_said = True
    _calls_changed(world, run)


def _calls_changed(world: World, run: Run) -> None:
    world.store(run)
    if run.waits:  # whether it only waits depends on its calls
        world.touch(run.session)


def record(world: World, run_id: str, row: Record) -> None:
    run = live(world, run_id)
    if row.type == "tool_result":
        if row.call_id not in run.open_calls or row.call_id in run.calls:
            raise InvalidArgument(f"call_id: {row.call_id} isn't a recorded tool_call that lacks its result")
        _pair(world, run, row.call_id, row.text, row.data)
        return
    if row.call_id and row.name:
        if row.call_id in run.open_calls:
            raise InvalidArgument(f"call_id: {row.call_id} is already recorded, and has no result yet")
        run.open_calls[row.call_id] = row.name
    written = history.write(world, run, row.type, row.text, data=row.data, call_id=row.call_id, name=row.name)
    if row.type == "assistant_message" and row.text:
        run.last_said, run.answer = written, history.answer_in(world, written)
        run.called_since_said = False
    world.store(run)


def say(world: World, run_id: str, said: Say) -> None:
    run = acting(world, run_id)
    if not said.text.strip() and said.data is None:
        return
    row = history.write(world, run, "assistant_message", said.text, data=said.data)
    run.last_said, run.answer = None, history.answer_in(world, row)
    world.save(run)
    if run.kind != AgentRunKind.SUBAGENT:
        outbox.send(world, run, "reply", row, said.data)
