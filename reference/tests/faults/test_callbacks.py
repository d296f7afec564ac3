"""A `deliver`, policy hook, tool, observer or agent that raises or hangs harms only its own work."""

import asyncio
import threading

import pytest
from faults.audit import Audit
from faults.load import Load
from support import outlast_cancellation

from errandry import OrchestrationPolicy, RetryAfter, Tool


class Unprintable(Exception):
    def __str__(self):
        raise AttributeError


class Inscrutable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class NotAnException(BaseException):
    pass


ERRORS = {
    "error": lambda: ValueError("\ud83d\0"),
    "unprintable": Unprintable,
    "inscrutable": Inscrutable,
    "exit": SystemExit,
    "cancelled": asyncio.CancelledError,
    "stop iteration": StopIteration,
    "base": NotAnException,
    "generator exit": GeneratorExit,
    "group": lambda: BaseExceptionGroup("both", [asyncio.CancelledError(), ValueError()]),
}
HOOKS = {
    "can_spawn": ("agent_spawn", {"task": "work"}),
    "filter_tools_for_child": ("agent_spawn", {"task": "work"}),
    "can_read_session": ("sessions_history", {}),
    "can_send_session": ("sessions_send", {"target_session_id": "chat", "message": "hi"}),
}


@pytest.fixture(params=ERRORS)
def raises(request):
    def raises(*arguments):
        raise ERRORS[request.param]()

    return raises


@pytest.fixture(params=["hangs", "ignores cancellation"])
async def hangs(request):
    release = asyncio.Event()

    async def hangs(*arguments):
        await (release.wait() if request.param == "hangs" else outlast_cancellation(None, release))

    yield hangs
    release.set()


def later(function):
    async def call(*arguments):
        await asyncio.sleep(0)
        function()

    return call


def tool(handler, name="bad"):
    return Tool(name, "A tool.", {"type": "object"}, handler)


def policy(hook, function):
    """A policy whose one hook misbehaves for one chat."""
    made = OrchestrationPolicy()
    usual = getattr(made, hook)
    setattr(made, hook, lambda session, *rest: function() if session == "chat" else usual(session, *rest))
    return made


async def others_are_served(rig):
    child = await rig.background_child(session="other")
    await child.end("found")
    await (await rig.turn(session_id="other")).end("served")
    assert rig.said[-1] == "served"


async def stop_ends_it(rig, turn):
    stopping = asyncio.create_task(rig.bot.stop("chat"))
    await rig.settle()
    await rig.advance(5)
    assert turn.ctx.run_id in (await stopping).cancelled_runs
    assert await turn.state() == "cancelled"


async def test_a_deliver_that_raises_is_offered_the_message_again(rig, raises):
    await rig.open()
    rig.on_deliver = later(raises)
    await (await rig.user()).end("first")
    rig.on_deliver = None
    await others_are_served(rig)
    await rig.advance(2)
    assert rig.said == ["served", "first"]


async def test_a_deliver_that_hangs_holds_up_only_its_route(rig, hangs):
    await rig.open()
    rig.on_deliver = hangs
    await (await rig.user(route="a")).end("first")
    rig.on_deliver = None
    await (await rig.user(route="a")).end("second")
    await (await rig.user(route="b")).end("another route")
    await others_are_served(rig)
    await rig.advance(60)
    await rig.advance(2)
    assert rig.said == ["another route", "served", "first", "second"]


@pytest.mark.parametrize("seconds", ["inf", "nan", -1, 1e300])
async def test_any_retry_after_leaves_a_file_that_opens(rig, seconds):
    async def busy(message):
        raise RetryAfter(seconds)

    await rig.open()
    rig.on_deliver = busy
    await (await rig.user()).end("late")
    rig.on_deliver = None
    await rig.restart()
    await rig.advance(600)
    assert rig.said == ["late"]


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_policy_hook_that_raises_has_refused(rig, hook, raises):
    await rig.open(policy=policy(hook, later(raises)))
    turn = await rig.user()
    assert "error" in await turn.ctx.call(*HOOKS[hook])
    assert not await rig.bot.tasks("chat") and not await rig.inbox()
    await others_are_served(rig)


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_policy_hook_that_hangs_holds_only_its_call(rig, hook, hangs):
    await rig.open(policy=policy(hook, hangs))
    turn = await rig.user()
    call = await turn.begin(HOOKS[hook][0], **HOOKS[hook][1])
    await others_are_served(rig)
    await stop_ends_it(rig, turn)
    call.cancel()
    assert not await rig.bot.tasks("chat")


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_a_tool_that_raises_gives_an_error_and_the_turn_goes_on(rig, kind, raises):
    await rig.open(tools=[tool(later(raises) if kind == "async" else raises)])
    turn = await rig.user()
    assert await turn.error("bad") in ("tool_failed", "interrupted")
    await turn.end("sorry")
    assert rig.said == ["sorry"]
    assert [row.type for row in await rig.bot.history("chat")][1:3] == ["tool_call", "tool_result"]


async def test_a_tool_that_hangs_is_stopped_with_its_run(rig, hangs):
    await rig.open(tools=[tool(hangs)])
    turn = await rig.user()
    call = await turn.begin("bad")
    await others_are_served(rig)
    await stop_ends_it(rig, turn)
    call.cancel()


async def test_blocked_threads_hold_up_neither_other_tools_nor_the_answer(rig):
    release = threading.Event()
    await rig.open(tools=[tool(lambda *_: release.wait()), tool(lambda *_: "fine", "good")])
    turn = await rig.user()
    try:
        calls = [await turn.begin("bad") for _ in range(40)]  # more than any default pool has threads
        assert await (await rig.user(session="other")).call("good") == "fine"
        for call in calls:
            call.cancel()
        await turn.end("the tool is stuck")
        await rig.advance(5)
        assert rig.said == ["the tool is stuck"]
    finally:
        release.set()


async def test_a_tool_list_that_raises_fails_only_that_turn(rig, raises):
    faults = [raises]
    await rig.open(tools=lambda: faults.pop()() if faults else [])
    run = await rig.bot.wait((await rig.bot.submit("chat", "hello")).run_id)
    assert run.status == "failed"
    await others_are_served(rig)


async def test_an_agent_that_raises_fails_at_once(rig, raises):
    rig.agent = later(raises)
    await rig.open()
    run = await rig.bot.submit("chat", "hello")
    await rig.settle()
    assert (await rig.bot.run(run.run_id)).status == "failed"
    assert rig.said == ["turn_failed"]


async def test_a_cancel_callback_that_raises_doesnt_spoil_the_stop(rig, raises):
    await rig.open()
    turn = await rig.user()
    turn.ctx.cancellation.on_cancel(raises)
    bystander = await rig.user(session="bystander")
    await stop_ends_it(rig, turn)
    assert await bystander.state() == "active"


async def test_observers_that_raise_or_hang_cost_the_others_nothing(tmp_path):
    log = []
    load = Load(tmp_path / "bot.db", "observers", log.append)

    async def observe(events, on_event):
        return [await on_event(event) or event.cursor async for event in events]

    async with load.bot as bot:
        handlers = later(lambda: None), later(lambda: 1 / 0), lambda event: asyncio.Event().wait()
        sound, raising, hanging = (asyncio.create_task(observe(bot.events(0), handler)) for handler in handlers)
        await load.users(20)
        await bot.idle()
        afterwards = bot.events(0)
    hanging.cancel()
    assert isinstance(raising.exception(), ZeroDivisionError)
    assert await sound == [event.cursor async for event in afterwards] != []
    Audit(tmp_path / "bot.db", log).check()
