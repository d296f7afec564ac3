"""All that agents, the host, the chat service and time can do next."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from errandry.checking.model import ANSWER, Agent, Model
from errandry.checking.promises import judge
from errandry.checking.witness import Seen
from errandry.core import (
    budgets,
    calls,
    cancel,
    lifecycle,
    mail,
    outbox,
    runs,
    spawning,
    steering,
    step,
    stopping,
    submissions,
    waits,
    yields,
)
from errandry.core.records import Call, Run, Session, Stop
from errandry.core.values import Address
from errandry_spec.models import AgentRunKind, RunResult, SubagentSpec, Usage
from errandry_spec.runs import Ask, Say
from errandry_statemachines.states import DEAD_LETTER, HELD

NEVER = 1e6  # seconds: a deadline that no move reaches
HORIZON = 100  # any deadline further off counts as never
ANN, ANN_ELSEWHERE, BOB = Address.of("x", "ann"), Address.of("y", "ann"), Address.of("x", "bob")

Move = tuple[Any, ...]  # a kind's name, and the ids that it is applied to


class Kind(NamedTuple):
    play: Callable[..., object]
    tells: str
    fair: bool  # it can't be put off for ever


KINDS: dict[str, Kind] = {}
ALWAYS = "succeed confirm tick delivered answer tool_returns see_steering drop_steering interrupt reopen"


def _kind(name: str, tells: str, play: Callable[..., object], *, fair: bool = False) -> None:
    KINDS[name] = Kind(play, tells, fair)


# The host


def _submit(chat_id: str, address: Address, **options: Any) -> Callable[[Model], Run | None]:
    submission = submissions.Submission(chat_id, "hello", address=address, **options)
    is_job = submission.kind != AgentRunKind.MAIN

    def play(model: Model) -> Run | None:
        model.witness.asked.append((chat_id, "job" if is_job else "user"))
        model.witness.typed += [] if is_job else [(chat_id, submission.text)]
        run = model.apply(submissions.submit, submission)
        if run and run.id not in model.witness.states:
            judge(model.witness, Seen(accepted=[run.id]))
        model.witness.asked.clear()
        return run

    return play


def _stop(command: Callable[..., None], scope: Any) -> Callable[[Model], None]:
    def play(model: Model) -> None:
        request = Stop(scope)
        model.stops[request] = model.witness.scope_of_stop("a", scope)
        model.witness.stopped.update(model.stops[request])
        model.apply(command, "a", request)

    return play


def _retry(model: Model, task_id: str) -> None:
    model.witness.asked += [("a", "retry"), ("b", "retry")]
    model.apply(spawning.retry, task_id, ())
    model.witness.asked.clear()


def _shut_down(model: Model) -> None:
    model.witness.closing = True
    model.apply(lifecycle.stop_admitting)


def _interrupt(model: Model) -> None:
    model.interrupted = True
    model.apply(lifecycle.interrupt_runs)


def _reopen(model: Model) -> None:
    model.apply(lifecycle.abandon_all)
    model.restart()


def _long_outage(model: Model) -> None:
    model.now += 2 * NEVER
    model.restart()


def _tick(model: Model) -> None:
    model.now += 1
    model.apply(step.tick)


_kind("message", "ann writes in a", _submit("a", ANN))
_kind("message_elsewhere", "ann writes in another thread of a", _submit("a", ANN_ELSEWHERE))
_kind("message_from_bob", "bob writes in a", _submit("a", BOB))
_kind("message_in_b", "bob writes in b", _submit("b", BOB))
_kind("steer", "ann steers in a", _submit("a", ANN, mode="steer"))
_kind("record", "ann's message in a is only recorded", _submit("a", ANN, mode="record"))
_kind("job", "the host submits a job in a", _submit("a", ANN, kind=AgentRunKind.CRON))
_kind("stop", "the host stops a", _stop(stopping.stop, "all"))
_kind("stop_turn", "the host stops a's turn", _stop(stopping.stop, "turn"))
_kind("reset", "the host resets a", _stop(stopping.reset, "all"))
_kind("cancel", "the host cancels {0}", lambda model, id: model.apply(stopping.cancel_task, id))
_kind("retry", "the host retries {0}", _retry)
_kind("replay", "the host replays {0}", lambda model, id: model.apply(lifecycle.replay, id))
_kind("expire", "{0} outlives retention", lambda model, id: model.apply(lifecycle.expire, id, model.now + 1))
_kind("answer", "the host answers {0}", lambda model, id: model.apply(waits.answer, id, "yes", "yes"), fair=True)
_kind("crash", "the process is killed, and restarts", Model.restart)
_kind("long_outage", "the process is killed, and restarts when all is stale", _long_outage)
_kind("shutdown", "a shutdown begins", _shut_down)
_kind("interrupt", "the shutdown's grace period ends", _interrupt, fair=True)
_kind("reopen", "the engine closes, and opens again", _reopen, fair=True)
_kind("tick", "a second passes", _tick, fair=True)

# The chat service


def _delivered(model: Model, id: str) -> None:
    model.witness.delivered.add(id)
    model.apply(outbox.sent, id, model.sends.pop(id))


def _not_sent(reason: str) -> Callable[[Model, str], None]:
    return lambda model, id: model.apply(outbox.not_sent, id, model.sends.pop(id), reason)


_kind("delivered", "{0} is delivered", _delivered, fair=True)
_kind("send_fails", "sending {0} fails", _not_sent("send_failed"))
_kind("undeliverable", "{0} is undeliverable", _not_sent("undeliverable"))

# Agents


def _finish(result: RunResult) -> Callable[[Model, str], None]:
    def play(model: Model, run_id: str) -> None:
        if call := model.agents.pop(run_id).taking:
            model.apply(steering.give_back, call)
        model.apply(runs.finish, run_id, result)

    return play


def _confirm(model: Model, run_id: str) -> None:
    """The worst that an agent can do on its way out."""
    _spawn()(model, run_id)
    model.apply(calls.say, run_id, _REMARK)
    _finish(ANSWER)(model, run_id)


def _patience(model: Model) -> float:
    """The timeout of waits, yields and groups."""
    return model.world.config.max_timeout_seconds


def _open(model: Model, run_id: str, *, needs_permit: bool = False) -> Call:
    call = Call(run_id, needs_permit=needs_permit)
    model.apply(calls.open_call, call, "tool", "{}")
    return call


def _block(model: Model, call: Call, command: Callable[..., object], *arguments: object) -> None:
    agent = model.agents[call.run_id]
    agent.blocked.append(call)
    model.apply(command, call, *arguments)
    run = model.world.in_memory(Run, call.run_id)
    if call in agent.blocked and not (run and call in run.waits):  # it was refused
        agent.blocked.remove(call)
        model.apply(calls.close_call, call, "error")


def _spawn(
    count: int = 1, *, foreground: bool = False, steer: bool = False, notify: Any = "done_only"
) -> Callable[[Model, str], None]:
    def play(model: Model, run_id: str) -> None:
        spec = _spec(model.world.config.subagent_timeout_seconds, notify)
        call = _open(model, run_id) if foreground else Call(run_id)
        orders, gather_for = [spawning.Order(spec, steer=steer)] * count, _patience(model) if count > 1 else None
        spawned = model.apply(spawning.spawn, call, orders, foreground, gather_for)
        if spawned and foreground:
            _block(model, call, waits.for_tasks, [task.id for task, _ in spawned], None)
        elif foreground:
            model.apply(calls.close_call, call, "error")

    return play


@cache
def _spec(timeout: float, notify: Any) -> SubagentSpec:
    return SubagentSpec(task="errand", timeout_seconds=timeout, notify_policy=notify)


def _wait(model: Model, run_id: str, task_id: str) -> None:
    _block(model, _open(model, run_id), waits.for_tasks, [task_id], _patience(model))


def _stop_task(model: Model, run_id: str, task_id: str) -> None:
    _block(model, _open(model, run_id, needs_permit=True), waits.stop_task, task_id)


def _yield(model: Model, run_id: str, task_id: str | None = None) -> None:
    model.apply(yields.start, Call(run_id), task_id, _patience(model))


def _signal(*, steer: bool) -> Callable[[Model, str], object]:
    return lambda model, run_id: model.apply(mail.signal, Call(run_id), "news", None, steer)


def _send(mode: str) -> Callable[[Model, str, str], object]:
    return lambda model, run_id, session_id: model.apply(mail.send, Call(run_id), session_id, "note", mode)


def _take_steering(model: Model, run_id: str) -> None:
    judge(model.witness, Seen(shown=[(run_id, model.apply(steering.take, Call(run_id)) or ())]))


def _begin_to_take(model: Model, run_id: str) -> None:
    call = model.agents[run_id].taking = Call(run_id)
    model.apply(steering.take, call)
    model.witness.unseen |= _taken(call)


def _taken(call: Call) -> set[str]:
    return {event.id for event in call.events} | {message.id for message, _ in call.messages}


def _end_take(*, seen: bool) -> Callable[[Model, str], None]:
    def play(model: Model, run_id: str) -> None:
        agent = model.agents[run_id]
        call, agent.taking = agent.taking, None
        assert call is not None
        if seen:
            model.witness.unseen -= _taken(call)
        else:
            model.apply(waits.abandon, call)

    return play


def _nest(model: Model, run_id: str, chat_id: str) -> None:
    agent, call = model.agents[run_id], Call(run_id)
    _block(model, call, waits.for_turn, chat_id)
    if call in agent.blocked and (message := _submit(chat_id, ANN if chat_id == "a" else BOB)(model)):
        agent.nested = call, message.id


def _tool_returns(model: Model, run_id: str) -> None:
    agent = model.agents[run_id]
    call, agent.tool = agent.tool, None
    assert call is not None
    model.apply(calls.close_call, call, "result")


def _drop_call(model: Model, run_id: str) -> None:
    agent = model.agents[run_id]
    agent.walked_off = run_id not in model.witness.permits
    if agent.nested and agent.nested[0] is agent.blocked[0]:
        agent.nested = None
    model.apply(waits.abandon, agent.blocked.pop(0))


_REMARK, _QUESTION, _USAGE = Say(text="remark"), Ask(text="well?"), Usage(input_tokens=1)

_kind("succeed", "{0} answers", _finish(ANSWER), fair=True)
_kind("fail", "{0} fails", _finish(RunResult(status="failed")), fair=True)
_kind("lose", "{0}'s worker is lost", _finish(RunResult(status="lost")))
_kind("leave", "{0} answers with a call still open", _finish(ANSWER))
_kind("break", "{0} fails with a call still open", _finish(RunResult(status="failed")))
_kind("confirm", "{0} tries to spawn, to speak and to answer, and then stops as told", _confirm)
_kind("spawn", "{0} spawns a child", _spawn())
_kind("spawn_foreground", "{0} spawns a child in the foreground", _spawn(foreground=True))
_kind("spawn_silent", "{0} spawns a silent child", _spawn(notify="silent"))
_kind("spawn_steering", "{0} spawns a child whose result steers", _spawn(steer=True))
_kind("spawn_group", "{0} spawns two children whose results come together", _spawn(2))
_kind("wait", "{0} waits for {1}", _wait)
_kind("stop_task", "{0} stops {1}", _stop_task)
_kind("yield", "{0} yields", _yield)
_kind("yield_for", "{0} yields for {1}", _yield)
_kind("signal", "{0} signals", _signal(steer=False))
_kind("signal_steering", "{0} sends a signal that steers", _signal(steer=True))
_kind("send", "{0} sends to {1}", _send("enqueue"))
_kind("send_steering", "{0} steers {1}", _send("steer"))
_kind("take_steering", "{0} takes its steering", _take_steering)
_kind("begin_to_take", "{0} asks for its steering, and the answer is on its way", _begin_to_take)
_kind("see_steering", "{0} gets that steering", _end_take(seen=True))
_kind("drop_steering", "{0} stops waiting for that steering", _end_take(seen=False))
_kind("nest", "{0} has a message sent in {1}, and waits for its turn", _nest)
_kind("sleep", "{0} sleeps", lambda model, id: _block(model, _open(model, id), waits.sleep, 1))
_kind("say", "{0} says something", lambda model, id: model.apply(calls.say, id, _REMARK))
_kind("ask", "{0} asks a question", lambda model, id: _block(model, Call(id), waits.ask, _QUESTION))
_kind("spend", "{0} spends a token", lambda model, id: model.apply(budgets.report, id, _USAGE))
_kind("tool", "{0} calls a host tool", lambda m, id: _block(m, _open(m, id, needs_permit=True), waits.for_permit))
_kind("tool_returns", "{0}'s host tool returns", _tool_returns, fair=True)
_kind("drop_call", "{0} cancels its open call", _drop_call)

_SUBMISSIONS = ("message", "message_elsewhere", "message_from_bob", "message_in_b", "steer", "record", "job")


def possible(model: Model) -> Iterator[Move]:
    """In an order that is the same for all states with the same fingerprint."""
    world = model.world
    yield from ((name,) for name in (*_SUBMISSIONS, "crash", "long_outage"))
    if world.admitting:
        yield ("shutdown",)
    else:
        yield ("reopen",) if model.interrupted else ("interrupt",)
    if (due := world.alarms.earliest()) is not None and due < model.now + HORIZON:
        yield ("tick",)
    for chat in model.chats():
        if chat.id == "a":
            yield from [("stop",), ("reset",), *([("stop_turn",)] if chat.session.run else [])]
        for session in (chat.session, *(task.own for task in cancel.descendants(chat.session))):
            yield from _in_session(model, session)
        for route in sorted(chat.outbox, key=str):
            for id in filter(model.sends.__contains__, chat.outbox[route]):
                yield from [("delivered", id), ("send_fails", id), ("undeliverable", id)]
    for letter in model.witness.live.values():
        if letter.state == DEAD_LETTER:
            yield from [("replay", letter.id), ("expire", letter.id)]


def _in_session(model: Model, session: Session) -> Iterator[Move]:
    """Moves name only tasks that are live, or whose result is unread."""
    unread = [e.item.task_id for e in session.events.values() if e.kind == "completion"]
    yield from (("retry", id) for id in unread)
    yield from (("cancel", task.id) for task in session.children.values() if not task.outcome)
    yield from (("expire", event.id) for event in session.events.values() if event.state == HELD)
    if session.run and (agent := model.agents.get(session.run.id)):
        yield from _of_agent(model, session.run, agent, [*session.children, *unread])


def _of_agent(model: Model, run: Run, agent: Agent, task_ids: list[Any]) -> Iterator[Move]:
    if agent.told_to_stop:
        yield "confirm", run.id
        return
    names = ["lose", *(["see_steering", "drop_steering"] if agent.taking else [])]
    if agent.tool:
        names.append("tool_returns")
    elif not run.yielded and not any(call.needs_permit for call in agent.blocked):
        names.append("tool")
    if agent.blocked:
        names += ["leave", "break", "drop_call"]
        for wait in run.waits.values():
            if wait.question and not wait.over:
                yield "answer", wait.question.id
    elif run.yielded:
        names += ["succeed", "fail"]
    else:
        names += [] if agent.tool else ["succeed", "fail"]
        names += ["say", "ask", "sleep", "spend"]
        names += (
            ["take_steering", "begin_to_take"] if not agent.taking and steering.is_available(model.world, run) else []
        )
        names += ["yield"] if task_ids else []
        names += ["signal", "signal_steering"] if run.depth else []
        if run.depth < model.world.config.max_depth:
            names += ["spawn", "spawn_foreground", "spawn_silent", "spawn_steering", "spawn_group"]
        yield from ((name, run.id, id) for id in task_ids for name in ("wait", "stop_task", "yield_for"))
        yield from (("nest", run.id, chat_id) for chat_id in "ab")
        if run.depth == 0:
            targets = [task.child_session_id for task in run.session.children.values()]
            targets += [chat.id for chat in model.chats() if chat.id != run.chat_id]
            yield from ((name, run.id, id) for id in targets for name in ("send", "send_steering"))
    yield from ((name, run.id) for name in names)
