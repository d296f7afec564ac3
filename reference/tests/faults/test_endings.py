"""However the host ends, its process exits, and the next opening finds what it should."""

import asyncio
import signal
import sqlite3
import sys
import textwrap
from contextlib import closing

import pytest
from faults.hosts import echo, program, stored_turns, turns

from errandry import Closed, Config, DatabaseInUse, InvalidArgument, InvalidState, Orchestrator, RemoteNodeRunExecutor

# A turn and a job are running, and a message is queued. A grace period of an hour must never be waited out.
BOT = """
started = 0

async def agent(ctx):
    global started
    started += 1
    if ctx.inputs[-1].text == "queued":
        print("a queued message was started")
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.01)
        print("cleaned up")

def make(agent=agent, grace=3600, **options):
    return Orchestrator("bot.db", agent, config=Config(cancel_grace_seconds=grace), **options)

def carrier(agent):
    return {"agent": None, "executor": LocalExecutor(agent)} if sys.argv[1] == "executor" else {"agent": agent}

async def load(bot):
    await bot.submit("chat", "running")
    await bot.submit("chat", "queued")
    await bot.submit("chat", "a job", kind="cron")
    while started < 2:
        await asyncio.sleep(0.001)

async def serve(bot, then):
    async with bot:
        await load(bot)
        then()
        await asyncio.Event().wait()

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def cancel_all():
    for task in asyncio.all_tasks():
        task.cancel()
"""
ENDINGS = {
    "a signal's handler exits": """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        asyncio.run(serve(make(), lambda: asyncio.get_running_loop().call_soon(terminate)))
    """,
    "the loop's handler exits": """
        def then():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit)
            terminate()
        asyncio.run(serve(make(), then))
    """,
    "main returns while the bot runs in a task": """
        async def main():
            loaded = asyncio.Event()
            task = asyncio.create_task(serve(make(), loaded.set))
            await loaded.wait()
        asyncio.run(main())
    """,
    "it is never closed": """
        async def main():
            await load(await make().open())
        asyncio.run(main())
    """,
    "every task is cancelled": """
        try:
            asyncio.run(serve(make(), cancel_all))
        except asyncio.CancelledError:
            pass
    """,
    "each task is cancelled and awaited in turn": """
        async def main():
            await load(await make().open())
            for task in sorted(asyncio.all_tasks() - {asyncio.current_task()}, key=lambda task: task.get_name()):
                task.cancel()
                await asyncio.wait([task])
        asyncio.run(main())
    """,
    "a sibling task fails": """
        async def main():
            loaded = asyncio.Event()
            async def sibling():
                await loaded.wait()
                raise OSError
            await asyncio.gather(serve(make(), loaded.set), sibling())
        try:
            asyncio.run(main())
        except OSError:
            pass
    """,
    "a task group fails": """
        async def main():
            loaded = asyncio.Event()
            async with asyncio.TaskGroup() as group:
                group.create_task(serve(make(grace=0.3), loaded.set))
                await loaded.wait()
                raise OSError
        try:
            asyncio.run(main())
        except* OSError:
            pass
    """,
    "Ctrl-C comes twice": """
        def then():
            os.kill(os.getpid(), signal.SIGINT)
            asyncio.get_running_loop().call_later(0.05, os.kill, os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(serve(make(), then))
        except KeyboardInterrupt:
            pass
    """,
}


def run(folder, source, *arguments):
    return program(folder, BOT + textwrap.dedent(source), *arguments)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("executor", ["", "LocalExecutor"])
async def test_the_process_exits_and_leaves_nothing_to_recover(tmp_path, ending, executor):
    wrap = "make = lambda make=make, **more: make(None, executor=LocalExecutor(agent), **more)\n" if executor else ""
    done = run(tmp_path, wrap + textwrap.dedent(ENDINGS[ending]))
    assert (done.returncode, done.stdout, done.stderr) == (0, "cleaned up\n" * 2, "")
    assert sorted(file.name for file in tmp_path.glob("bot.db-*")) == []
    async with Orchestrator(tmp_path / "bot.db", echo) as bot:
        await bot.idle()
        journal = [entry async for entry in bot.journal()]
        assert (await bot.history("chat"))[-1].text == "queued"
    endings = [(e.target, e.reason) for e in journal if e.machine == "run" and e.trigger in ("settle", "fail", "lose")]
    assert endings == [("cancelled", "shutdown")] * 2
    assert sum((entry.kind, entry.target) == ("notice", "consumed") for entry in journal) == 2


HANDLERS = {
    "a lambda": "lambda *_: sys.exit(7)",
    "a function that drops its arguments": "drops",
    "a wrapped one": "functools.partial(lambda code, number, frame: sys.exit(code), 7)",
    "one with any arguments": "functools.partial(lambda *arguments: sys.exit(arguments[0]), 7)",
}


@pytest.mark.parametrize(
    ("place", "handler"),
    [
        *((place, "a lambda") for place in ("executor", "tool", "deliver", "policy", "clock")),
        *(("agent", h) for h in HANDLERS),
    ],
)
async def test_a_signal_that_lands_in_the_hosts_code_still_exits(tmp_path, place, handler):
    source = f"""
    import functools
    def drops(number, frame):
        del number, frame
        sys.exit(7)
    signal.signal(signal.SIGTERM, {HANDLERS[handler]})

    def land(here):
        if here == sys.argv[1]:
            terminate()
            time.sleep(30)

    async def agent(ctx):
        land("agent"), land("executor")
        await ctx.call("tool")
        await ctx.call("sessions_history")
        return "done"

    async def tool(ctx, arguments):
        land("tool")

    class Policy(OrchestrationPolicy):
        async def can_read_session(self, *sessions):
            land("policy")

    class Clock(ManualClock):  # which is asked in the engine's own tasks
        def call_at(self, when, callback):
            if when > self.now() + 600:
                land("clock")
            return super().call_at(when, callback)

    async def main():
        tools, deliver = [Tool("tool", "A tool.", {{}}, tool)], lambda message: message.code or land("deliver")
        async with make(**carrier(agent), tools=tools, policy=Policy(), deliver=deliver, clock=Clock()) as bot:
            await bot.submit("chat", "hello")
            await asyncio.Event().wait()
    asyncio.run(main())
    """
    done = run(tmp_path, source, place)
    assert done.returncode == 7, done.stderr
    assert await stored_turns(tmp_path / "bot.db") == (place != "clock")  # which comes before the first commit


@pytest.mark.parametrize("place", ["agent", "executor", "tool", "deliver"])
@pytest.mark.parametrize("ending", ["close", "return"])
async def test_code_that_ignores_every_cancellation_doesnt_keep_the_process(tmp_path, place, ending):
    source = """
    async def deaf(*arguments):
        stuck.set()
        while True:
            try:
                await asyncio.sleep(3600)
            except BaseException:
                pass

    async def agent(ctx):
        return await (deaf() if sys.argv[1] in ("agent", "executor") else ctx.call("tool"))

    async def main():
        tools = [Tool("tool", "A tool.", {}, deaf if sys.argv[1] == "tool" else lambda *_: "done")]
        bot = await make(**carrier(agent), grace=0.05, tools=tools, deliver=deaf).open()
        await bot.submit("chat", "hello")
        await stuck.wait()
        if sys.argv[2] == "close":
            await bot.close()
    stuck = asyncio.Event()
    asyncio.run(main())
    """
    done = run(tmp_path, source, place, ending)
    assert done.returncode == 0 and "ignored its cancellation" in done.stderr, done.stderr
    assert await stored_turns(tmp_path / "bot.db") == 1


@pytest.mark.parametrize("lands", ["in asyncio", "elsewhere"])
def test_the_hosts_tasks_are_cut_off_only_if_an_exit_may_have_cost_one_its_wake_up(tmp_path, lands):
    source = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))

    async def worker(woken):
        try:
            await woken
        finally:
            await asyncio.sleep(3.5)  # past the time when the engine gives up
            print("its clean-up was let be")

    def land_in_call_soon(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "call_soon":
            sys.settrace(None)
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, frame)

    async def main():
        await make(grace=0).open()
        task = asyncio.create_task(worker(woken := asyncio.Future()))
        await asyncio.sleep(0)
        if sys.argv[1] == "in asyncio":
            sys.settrace(land_in_call_soon)
            woken.set_result(None)
        terminate()
    asyncio.run(main())
    """
    done = run(tmp_path, source, lands)
    assert (done.returncode, done.stdout) == (7, "" if lands == "in asyncio" else "its clean-up was let be\n")


def test_a_loop_that_is_dropped_with_the_bot_open_doesnt_keep_the_process(tmp_path):
    assert run(tmp_path, "asyncio.new_event_loop().run_until_complete(make().open())").returncode == 0


CRASHES = {
    -signal.SIGTERM: "asyncio.run(serve(make(), terminate))",
    7: """
        async def sibling():
            sys.exit(7)
        async def main():
            await load(await make().open())
            await asyncio.gather(sibling())
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("code", CRASHES)
async def test_an_ending_that_lets_nothing_more_run_is_a_crash_like_any_other(tmp_path, code):
    assert run(tmp_path, CRASHES[code]).returncode == code
    assert await stored_turns(tmp_path / "bot.db") == 2


@pytest.mark.parametrize("ending", ["close", "cancel_all"])
async def test_users_whose_hosted_turns_a_shutdown_drops_are_told(tmp_path, ending):
    source = """
    async def handle(bot, text):
        async with bot.turn("chat", text):
            await asyncio.Event().wait()

    async def main():
        bot = await make(grace=0.05).open()
        handlers = [asyncio.create_task(handle(bot, text)) for text in ("running", "waiting")]
        while len(await bot.runs()) < 2:
            pass
        if sys.argv[1] == "close":
            await bot.close()
            print([type(error).__name__ for error in await asyncio.gather(*handlers, return_exceptions=True)])
    asyncio.run(main())
    """
    done = run(tmp_path, source, ending)
    assert (done.stderr, done.stdout) == ("", "['RunEnded', 'Closed']\n" if ending == "close" else "")
    async with Orchestrator(tmp_path / "bot.db", echo) as bot:
        await bot.idle()
        assert sum([(entry.kind, entry.target) == ("notice", "consumed") async for entry in bot.journal()]) == 2


async def test_closing_doesnt_wait_out_another_connections_write_lock(rig):
    bot = await rig.open(cancel_grace_seconds=0.01)
    turn = await rig.user()
    with closing(sqlite3.connect(rig.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        unanswered = asyncio.create_task(bot.submit("chat", "never acknowledged"))
        await asyncio.wait_for(bot.close(), 30)
        assert turn.ctx.cancellation.reason == "shutdown"
        with pytest.raises(Closed):
            await unanswered
    await rig.open()
    assert rig.said == ["turn_lost"]


# Opening and closing, in any order


@pytest.mark.parametrize("first_ends_by", ["close", "the loop's end"])
@pytest.mark.parametrize("listens", [False, True])
def test_one_orchestrator_works_on_one_loop_after_another(tmp_path, first_ends_by, listens):
    executor = RemoteNodeRunExecutor(echo, listen=0, token="a token for the tests") if listens else None
    bot = Orchestrator(tmp_path / "bot.db", None if listens else echo, executor=executor)

    async def life():
        await bot.open()
        await turns(bot, 1)
        if executor:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(executor.wait_for_nodes(), 0.001)
        rows = await bot.history("chat")
        if first_ends_by == "close":
            await bot.close()
        return len(rows)

    assert [asyncio.run(life()) for _ in range(3)] == [2, 4, 6]


async def test_what_is_out_of_order_does_nothing_or_is_refused(tmp_path):
    bot = Orchestrator(tmp_path / "bot.db", echo)
    await bot.close()
    with pytest.raises(Closed):
        await bot.submit("chat", "too early")
    first, second = await asyncio.gather(bot.open(), bot.open(), return_exceptions=True)
    assert first is bot and isinstance(second, InvalidState)
    with pytest.raises(InvalidState, match="another event loop"):
        await asyncio.to_thread(asyncio.run, bot.close())
    for bad in (-1, float("nan"), "soon"):
        with pytest.raises(InvalidArgument, match="grace_seconds"):
            await bot.close(bad)
    await turns(bot, 1)
    await asyncio.gather(bot.close(), bot.close(), bot.open())  # the opening waits for the closing
    await turns(bot, 1)
    await bot.close()
    opening, _ = await asyncio.gather(bot.open(), bot.close(), return_exceptions=True)
    assert isinstance(opening, Closed)
    assert await stored_turns(tmp_path / "bot.db") == 2


async def test_an_opening_that_failed_can_be_tried_again(tmp_path):
    bot = Orchestrator(tmp_path / "bot.db", echo)
    async with Orchestrator(tmp_path / "bot.db", echo):
        with pytest.raises(DatabaseInUse):
            await bot.open()
    async with bot:
        await turns(bot, 1)


async def test_a_run_can_close_its_own_orchestrator(tmp_path):
    async def agent(ctx):
        await bot.close()

    async with Orchestrator(tmp_path / "bot.db", agent, config=Config(cancel_grace_seconds=0.05)) as bot:
        run = await bot.wait((await bot.submit("chat", "/quit")).run_id)
    assert (run.status, run.reason) == ("cancelled", "shutdown")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
async def test_with_eager_tasks_closing_doesnt_wait_for_a_send_that_is_over(tmp_path):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    async with Orchestrator(tmp_path / "bot.db", echo, config=Config(cancel_grace_seconds=3600)) as bot:
        await turns(bot, 1)
        await bot.idle()
        await asyncio.wait_for(bot.close(), 30)
