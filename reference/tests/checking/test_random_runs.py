"""Random runs of the whole engine through its public API, judged by the eight promises after each step.

Set ERRANDRY_RANDOM_RUNS to a number for that many runs from a fresh seed.
"""

import asyncio
import logging
import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import pytest
from checking.planted import FAULTS, planted
from checking.stage import Stage
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from errandry import Config, RetryAfter, RunResult, Undeliverable, Usage
from errandry.checking.promises import Broken
from errandry.config import Feature
from errandry.store.queries import journal_entry
from errandry_statemachines.trace import check_trace

DAY = 86_400
chats = st.sampled_from(["a", "a", "a", "b"])
places = st.sampled_from([("x", "ann"), ("x", "ann"), ("y", "ann"), ("x", "bob"), (None, None)])
picks = st.integers(0, 7)
modes = st.sampled_from(["background", "foreground"])
errands = st.fixed_dictionaries(
    {"task": st.just("look")},
    optional={
        "agent": st.sampled_from(["lead", "reader"]),
        "notify": st.just("silent"),
        "delivery": st.just("steer"),
        "timeout_seconds": st.just(20),
        "idempotency_key": st.just("k"),
        "tool_denylist": st.just(["work"]),
    },
)
configs = st.builds(
    Config,
    features=st.just(frozenset(get_args(Feature))),
    lanes=st.sampled_from([{"main": 1, "subagent": 1, "cron": 1}, {"main": 2, "subagent": 2}]),
    max_depth=st.just(3),
    on_completion=st.sampled_from(["continue", "continue", "notify", "record"]),
    max_attempts=st.sampled_from([1, 2]),
    max_queued_messages=st.just(3),
    max_inbox_events=st.sampled_from([128, 3]),
    max_wakes_per_origin=st.sampled_from([128, 1]),
    max_tasks_per_origin=st.sampled_from([64, 3]),
    max_tokens_per_origin=st.just(100),
)
has_agent = precondition(lambda self: self.stage.puppets)
# Upheavals wipe out work, so they are spaced out to let some build up.
calm_of_late = precondition(lambda self: self.calm >= 5)
has_task = precondition(lambda self: self.stage.task_ids)


def pick(choices, index):
    return choices[-1 - index % len(choices)]


class Faults(logging.Handler):
    """The engine survives a fault in its own code, and only logs it."""

    def __init__(self, stage):
        super().__init__()
        self.stage = stage

    def emit(self, record):
        error = record.exc_info and record.exc_info[1]
        if error and not isinstance(error, ConnectionError) and "Storage" not in type(error).__name__:
            self.stage.faults.append(error)


class RandomRun(RuleBasedStateMachine):
    stage = None

    @initialize(config=configs, slow_chat=st.booleans())
    def open(self, config, slow_chat):
        self.folder = TemporaryDirectory()
        self.loop = asyncio.new_event_loop()
        self.stage = Stage(Path(self.folder.name, "bot.db"), config)
        self.stage.slow_chat = slow_chat
        self.handler = Faults(self.stage)
        logging.getLogger("errandry").addHandler(self.handler)
        self.numbers = count()
        self.hurry, self.calm = None, 0
        self.loop.run_until_complete(self.stage.open())
        self.submit("a", ("x", "ann"), "queue", None)

    def do(self, call=None, puppet=None):
        """Start a call. Unless the run is in a hurry, let all that follows from it happen."""

        async def go():
            if call:
                task = self.stage.start(call)
                if puppet:
                    puppet.calls.append(task)
            turns, self.hurry = self.hurry, None
            for _ in range(turns or 0):
                await asyncio.sleep(0)
            if turns is None:
                await self.stage.settle()

        self.calm += 1
        self.loop.run_until_complete(go())

    def settle(self):
        self.hurry = None
        self.do()

    def act(self, who, request):
        puppet = pick(self.stage.puppets, who)
        self.do(request(puppet.ctx), puppet)

    def call(self, who, name, **arguments):
        self.act(who, lambda ctx: ctx.call(name, arguments))

    def child_of(self, who, which):
        session_id = pick(self.stage.puppets, who).ctx.session_id
        own = [id for id in self.stage.task_ids if self.stage.requesters[id] == session_id]
        return pick(own or self.stage.task_ids, which)

    @rule(turns=st.integers(1, 6))
    def race(self, turns):
        """The next call gets only a few turns of the loop, so the one after it may share its commit."""
        self.hurry = turns

    @rule(
        chat=chats, place=places, mode=st.sampled_from(["queue", "steer", "record"]), key=st.sampled_from([None, "k"])
    )
    def submit(self, chat, place, mode, key):
        self._submit(chat, place, "user", mode=mode, idempotency_key=key)

    @rule(chat=chats, place=places, kind=st.sampled_from(["cron", "cli"]))
    def submit_job(self, chat, place, kind):
        self._submit(chat, place, "job", kind=kind)

    def _ask_for(self, chat, request):
        text = f"{request} {next(self.numbers)}"
        self.stage.witness.asked.append((chat, request))
        if request == "user":
            self.stage.witness.typed.append((chat, text))
        return text

    def _submit(self, chat, place, request, **options):
        async def submit(text):
            run = await self.stage.bot.submit(chat, text, route=place[0], principal=place[1], **options)
            self.stage.see(accepted=[run.run_id])

        self.do(submit(self._ask_for(chat, request)))

    @rule(chat=chats, place=places)
    def host_runs_a_turn(self, chat, place):
        async def turn(text):
            async with self.stage.bot.turn(chat, text, route=place[0], principal=place[1]) as ctx:
                await self.stage.agent(ctx)

        self.do(turn(self._ask_for(chat, "user")))

    @has_agent
    @rule(who=picks, errand=errands, mode=modes)
    def spawn(self, who, errand, mode):
        self.call(who, "agent_spawn", mode=mode, **errand)

    @has_agent
    @rule(who=picks, tasks=st.lists(errands, min_size=2, max_size=3), mode=modes, together=st.booleans())
    def spawn_batch(self, who, tasks, mode, together):
        policy = "all" if together else "each"
        self.call(who, "agent_spawn_batch", tasks=tasks, mode=mode, completion_policy=policy, deadline_seconds=10)

    @has_agent
    @has_task
    @rule(who=picks, which=picks, tool=st.sampled_from(["agent_wait", "agent_yield", "agent_stop"]))
    def name_a_task(self, who, which, tool):
        self.call(who, tool, task_id=self.child_of(who, which))

    @has_agent
    @rule(who=picks, tool=st.sampled_from(["agent_yield", "work", "wipe", "agent_list", "sessions_history"]))
    def call_a_tool(self, who, tool):
        self.call(who, tool)

    @has_agent
    @rule(who=picks, delivery=st.sampled_from(["queue", "steer"]), key=st.sampled_from([None, "k"]))
    def signal(self, who, delivery, key):
        self.call(who, "emit_signal", message="found", delivery=delivery, dedupe_key=key)

    @has_agent
    @rule(who=picks, which=picks, mode=st.sampled_from(["enqueue", "steer", "record_only"]))
    def send(self, who, which, mode):
        targets = ["a", "b", *(f"{self.stage.requesters[id]}:{id}" for id in self.stage.task_ids[-2:])]
        self.call(who, "sessions_send", target_session_id=pick(targets, which), message="note", mode=mode)

    @has_agent
    @rule(who=picks)
    def take_steering(self, who):
        async def take(ctx):
            self.stage.see(shown=[(ctx.run_id, await ctx.take_steering())])

        self.act(who, take)

    @has_agent
    @rule(who=picks)
    def sleep(self, who):
        self.call(who, "sleep", seconds=10)

    @has_agent
    @rule(who=picks, how=st.sampled_from(["say", "ask"]))
    def speak(self, who, how):
        self.act(who, lambda ctx: getattr(ctx, how)("well?"))

    @precondition(lambda self: self.stage.questions)
    @rule()
    def answer(self):
        self.do(self.stage.bot.answer(self.stage.questions.pop(), "yes"))

    @has_agent
    @rule(who=picks, tokens=st.sampled_from([45, 85]))
    def report_usage(self, who, tokens):
        self.act(who, lambda ctx: ctx.report_usage(tokens))

    @has_agent
    @rule(who=picks)
    def cancel_calls(self, who):
        for call in pick(self.stage.puppets, who).calls:
            call.cancel()
        self.do()

    @has_agent
    @rule(who=picks)
    def ignore_cancellation(self, who):
        pick(self.stage.puppets, who).stubborn = True

    @has_agent
    @rule(who=picks, answer=st.sampled_from(["done", None, RunResult(text="done", usage=Usage(input_tokens=60))]))
    def succeed(self, who, answer):
        self._open(pick(self.stage.puppets, who).result, answer)

    @has_agent
    @rule(who=picks, status=st.sampled_from([None, "failed", "lost", "timed_out", "cancelled"]))
    def fail(self, who, status):
        outcome = RunResult(text="half", status=status) if status else ConnectionError()
        self._open(pick(self.stage.puppets, who).result, outcome)

    @precondition(lambda self: self.stage.tools)
    @rule(which=picks)
    def tool_returns(self, which):
        self._open(pick(self.stage.tools, which), None)

    @precondition(lambda self: self.stage.sends)
    @rule(which=picks, error=st.sampled_from([None, None, ConnectionError(), RetryAfter(3), Undeliverable()]))
    def delivery_ends(self, which, error):
        self._open(pick(self.stage.sends, which), error)

    def _open(self, gate, outcome):
        if not gate.done():
            gate.set_exception(outcome) if isinstance(outcome, Exception) else gate.set_result(outcome)
        self.do()

    @has_task
    @rule(which=picks)
    def cancel(self, which):
        self.do(self.stage.bot.cancel(pick(self.stage.task_ids, which)))

    @has_task
    @rule(which=picks)
    def retry(self, which):
        id = pick(self.stage.task_ids, which)
        self._ask_for(self.stage.requesters[id].partition(":")[0], "retry")
        self.do(self.stage.bot.retry(id))

    def dead_letters(self):
        return [id for id, state in self.stage.witness.states.items() if state == "dead_letter"]

    @precondition(dead_letters)
    @rule(which=picks)
    def replay(self, which):
        self.do(self.stage.bot.replay(pick(self.dead_letters(), which)))

    @rule(chat=chats, scope=st.sampled_from(["all", "turn", "reset"]))
    def stop(self, chat, scope):
        stage = self.stage
        if scope == "turn":  # which turn it hits must be plain from outside
            self.settle()
            stage.witness.stopped.update(stage.witness.scope_of_stop(chat, scope))
        hit = stage.witness.scope_of_stop(chat, scope)

        async def stop():
            await (stage.bot.reset(chat) if scope == "reset" else stage.bot.stop(chat, scope))
            stage.see(stop_returned=hit)

        self.do(stop())

    @rule(seconds=st.sampled_from([2, 5, 5, 10, 30, 300, 3600]))
    def time_passes(self, seconds):
        self.loop.call_soon(self.stage.clock.advance, seconds)
        self.do()

    @calm_of_late
    @rule(days=st.sampled_from([0, 15]))
    def prune(self, days):
        self.calm = 0
        self.time_passes(days * DAY)
        self.do(self.stage.bot.prune())

    @calm_of_late
    @rule(commits_left=st.sampled_from([0, 0, 1, 2, float("inf")]), downtime=st.sampled_from([0, 0, 30, 2 * DAY]))
    def restart(self, commits_left, downtime):
        """A shutdown, or a crash: the disk takes no more commits, or only the first of the shutdown's."""
        self.stage.driver.commits_left, self.calm = commits_left, 0
        self.loop.run_until_complete(self.stage.close())
        self.stage.clock.advance(downtime)
        self.loop.run_until_complete(self.stage.open())
        self.do()

    @calm_of_late
    @rule()
    def disk_fails_for_a_moment(self):
        self.stage.driver.commits_left, self.hurry, self.calm = 0, None, -2
        self.submit("b", (None, None), "record", None)
        self.stage.driver.commits_left = float("inf")
        self.time_passes(0.1)
        self.stage.restarted = False

    @invariant()
    def promises_hold(self):
        if not self.loop._ready:
            unblocked = [p for p in self.stage.puppets if all(c.done() and not c.cancelled() for c in p.calls)]
            self.stage.see(working=[p.ctx.run_id for p in unblocked if not p.ctx.cancellation.cancelled])
        if self.stage.faults:
            raise self.stage.faults[0]

    def everything_ends(self):
        """Given agents that answer and a chat that listens, all work ends well before any timeout could end it."""
        stage = self.stage
        stage.slow_chat = False
        for _ in range(400):
            self.settle()
            self.promises_hold()
            unblocked = [p.result for p in stage.puppets if all(call.done() for call in p.calls)]
            if gates := [*unblocked, *stage.sends, *stage.tools]:
                self._open(gates[0], None)
            elif stage.questions:
                self.answer()
            elif stage.witness.unfinished() or stage.unanswered():
                self.time_passes(2)
            else:
                break
        assert not stage.witness.unfinished() and not stage.unanswered()
        self.do(stage.bot.idle())
        assert not stage.unanswered()
        check_trace(map(journal_entry, stage.journal))

    def teardown(self):
        if self.stage is None:
            return
        try:
            if not self.stage.faults:
                self.everything_ends()
        finally:
            logging.getLogger("errandry").removeHandler(self.handler)
            for puppet in self.stage.puppets:
                puppet.stubborn = False
                puppet.result.cancel()
            self.loop.run_until_complete(self.stage.close())
            self.settle()
            self.loop.close()
            self.folder.cleanup()


RUNS = int(os.environ.get("ERRANDRY_RANDOM_RUNS", "0"))
SEEDED = settings(
    max_examples=80,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.timeout(120 + RUNS)
def test_the_promises_hold_in_random_runs():
    chosen = settings(SEEDED, max_examples=RUNS, derandomize=False) if RUNS else SEEDED
    run_state_machine_as_test(RandomRun, settings=chosen)


@pytest.mark.parametrize("name", ["cancellation-is-not-signalled", "result-poses-as-the-user"])
def test_random_runs_catch_a_planted_fault(name):
    with planted(FAULTS[name]), pytest.raises(Broken, match=FAULTS[name].invariant):
        run_state_machine_as_test(
            RandomRun, settings=settings(SEEDED, phases=[Phase.generate], report_multiple_bugs=False)
        )
