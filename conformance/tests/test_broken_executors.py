"""The kit can fail: each executor requirement catches an executor that breaks it."""

import asyncio
import contextvars
import json
from contextlib import asynccontextmanager, suppress
from unittest import mock

import pytest

from errandry import LocalExecutor, RunContext, RunResult
from errandry.executors.remote import codec, dialing, node, uplink
from errandry_conformance import agent as kit_loop
from errandry_conformance.cases import select
from errandry_conformance.results import STAYS_UP, Report
from errandry_conformance.settings import Settings
from errandry_conformance.suite import run_cases
from errandry_conformance.targets import staged
from errandry_spec.requirements import REQUIREMENTS

BROKEN = {}
BROKEN_NODES = {}
QUICK = {"timeout": 0.6, "start_timeout": 2, "quiet_window": 0.1}


def breaks(requirement, adapt=lambda factory: factory, into=BROKEN):
    def register(thing):
        into[f"{requirement} {thing.__name__}"] = adapt(thing)
        return thing

    return register


def agent_wrapper(wrapper):
    return lambda agent: LocalExecutor(lambda ctx: wrapper(agent, ctx))


def link_wrapper(wrapper):
    return agent_wrapper(lambda agent, ctx: agent(changed(ctx, link=lambda request: wrapper(ctx.link, request))))


def brief_changer(changes):
    return agent_wrapper(lambda agent, ctx: agent(changed(ctx, **changes(ctx))))


def request_changer(change):
    """An own loop, which differs from the kit's in what it sends to the model."""

    @asynccontextmanager
    async def factory(agent):
        post = kit_loop._post
        with mock.patch.object(kit_loop, "_post", lambda request: post(request | change(request))):
            yield LocalExecutor(agent)

    return factory


def changed(ctx, link=None, **fields):
    return RunContext(ctx.brief.model_copy(update=fields), link or ctx.link, ctx.cancellation)


def as_users(items):
    return [i.model_copy(update={"type": "user_message"}) if i.type == "subagent_completed" else i for i in items]


def each_event(request, change):
    """Put `change(event)` in place of each call of `agent_event` and its result."""
    messages = [m for m in request["messages"] if "agent_event" not in json.dumps(m.get("tool_calls"))]
    is_event = lambda m: m["role"] == "tool" and "subagent_completed" in m["content"]  # noqa: E731
    return {"messages": [change(m) if is_event(m) else m for m in messages]}


@breaks("RUN-1", brief_changer)
def shows_only_the_last_input(ctx):
    return {"inputs": ctx.inputs[-1:]}


@breaks("RUN-1")
class NeverStarts(LocalExecutor):
    async def _run(self, context):
        await asyncio.Event().wait()


@breaks("RUN-2", agent_wrapper)
async def retries(agent, ctx):
    with suppress(RuntimeError):
        return await agent(ctx)
    return await agent(ctx)


@breaks("RUN-3")
class WaitsInStart(LocalExecutor):
    async def start(self, run, payload):
        handle = await super().start(run, payload)
        await asyncio.wait([handle])
        return handle


@breaks("RUN-4")
class TwoAtATime(LocalExecutor):
    slots = None

    async def _run(self, context):
        self.slots = self.slots or asyncio.Semaphore(2)
        async with self.slots:
            return await super()._run(context)


@breaks("RUN-5", agent_wrapper)
async def truncates(agent, ctx):
    return (await agent(ctx))[:65_536]


@breaks("RUN-6", agent_wrapper)
async def answers_with_the_error(agent, ctx):
    try:
        return await agent(ctx)
    except RuntimeError as error:
        return f"Sorry: {error}"


@breaks("RUN-7")
class OneTaskGroup(LocalExecutor):
    async def _run(self, context):
        try:
            return await super()._run(context)
        except RuntimeError:
            for task in {*self._tasks.values()} - {asyncio.current_task()}:
                task.cancel()
            raise


@breaks("RUN-8", agent_wrapper)
async def drops_data(agent, ctx):
    result = await agent(ctx)
    return result.model_copy(update={"data": None}) if isinstance(result, RunResult) else result


@breaks("RUN-9", brief_changer)
def forgets_the_principal(ctx):
    return {"principal": None}


@breaks("RUN-10", link_wrapper)
async def swallows_say(link, request):
    return None if request.method == "say" else await link(request)


@breaks("RUN-11")
class SharesAContext(LocalExecutor):
    context = contextvars.Context()

    async def start(self, run, payload):
        self._tasks[run.run_id] = asyncio.create_task(self._run(payload), context=self.context)
        return self._tasks[run.run_id]


@breaks(STAYS_UP)
class TakesOnlyTheFirstRuns(LocalExecutor):
    taken = 0

    async def start(self, run, payload):
        self.taken += 1
        if self.taken > 4:
            raise RuntimeError("the pool is shut down")
        return await super().start(run, payload)


@breaks("LOOP-1", request_changer)
def offers_spawn_to_all(request):
    return {"tools": [*request["tools"], {"type": "function", "function": {"name": "agent_spawn"}}][::-1]}


@breaks("LOOP-2", link_wrapper)
async def calls_twice(link, request):
    if request.method == "call":
        await link(request)
    return await link(request)


@breaks("LOOP-3", link_wrapper)
async def raises_on_a_tool_error(link, request):
    answer = await link(request)
    if request.method == "call" and "error" in answer:
        raise RuntimeError(answer)
    return answer


@breaks("LOOP-4", link_wrapper)
async def ignores_end_turn(link, request):
    answer = await link(request)
    return {"status": "yielded"} if getattr(request, "name", "") == "agent_yield" else answer


@breaks("LOOP-5", agent_wrapper)
async def succeeds_out_of_steps(agent, ctx):
    result = await agent(ctx)
    return "Nearly there." if isinstance(result, RunResult) else result


@breaks("LOOP-6", agent_wrapper)
async def fills_a_silence(agent, ctx):
    return await agent(ctx) or "(no response)"


@breaks("LOOP-7", link_wrapper)
async def never_takes_steering(link, request):
    return [] if request.method == "take_steering" else await link(request)


@breaks("LOOP-8", link_wrapper)
async def counts_usage_twice(link, request):
    if request.method == "report_usage":
        await link(request)
    return await link(request)


@breaks("VIEW-1", brief_changer)
def events_are_user_messages(ctx):
    return {"inputs": as_users(ctx.inputs)}


@breaks("VIEW-1", request_changer)
def envelope_is_not_escaped(request):
    text = lambda message: json.loads(message["content"])["text"]  # noqa: E731
    return each_event(request, lambda m: {"role": "user", "content": f"<event subagent_completed>{text(m)}</event>"})


@breaks("VIEW-1", request_changer)
def events_have_system_authority(request):
    return each_event(request, lambda message: {"role": "system", "content": message["content"]})


@breaks("VIEW-2", link_wrapper)
async def old_events_are_user_messages(link, request):
    answer = await link(request)
    return as_users(answer) if request.method == "history" else answer


@breaks("VIEW-3", request_changer)
def event_results_lack_calls(request):
    return each_event(request, lambda message: message)


@breaks("VIEW-3", request_changer)
def cut_calls_lack_results(request):
    return {"messages": [m for m in request["messages"] if "interrupted" not in (m["content"] or "")]}


@breaks("VIEW-4", link_wrapper)
async def has_no_memory(link, request):
    return [] if request.method == "history" else await link(request)


@breaks("VIEW-5", brief_changer)
def drops_instructions(ctx):
    return {"spec": ctx.spec and ctx.spec.model_copy(update={"instructions": None})}


@breaks("VIEW-6")
def one_conversation_for_all(agent):
    heard = []

    def shared(ctx):
        heard.extend(ctx.inputs)
        return agent(changed(ctx, inputs=list(heard)))

    return LocalExecutor(shared)


@breaks("VIEW-7", request_changer)
def has_one_model(request):
    return {"model": "default"}


@breaks("CANCEL-1")
class CancelDoesNothing(LocalExecutor):
    async def cancel(self, run_id, reason):
        pass


@breaks("CANCEL-1")
class CancelHangs(LocalExecutor):
    async def cancel(self, run_id, reason):
        await asyncio.Event().wait()


@breaks("CANCEL-1", agent_wrapper)
async def only_pretends_to_stop(agent, ctx):
    work = asyncio.create_task(agent(ctx))
    work.add_done_callback(lambda work: work.cancelled() or work.exception())
    return await asyncio.shield(work)


@breaks("CANCEL-2", agent_wrapper)
async def never_confirms(agent, ctx):
    try:
        return await agent(ctx)
    except asyncio.CancelledError:
        await asyncio.Event().wait()


@breaks("CANCEL-3")
class PollsAfterCancel(LocalExecutor):
    async def _run(self, context):
        try:
            return await super()._run(context)
        finally:
            self.poller = asyncio.create_task(self.poll(context))

    async def poll(self, context):
        with suppress(Exception):
            while context.cancellation.cancelled:
                await context.call("agent_list")
                await asyncio.sleep(0.01)


@breaks("CANCEL-4")
class CancelsAll(LocalExecutor):
    async def cancel(self, run_id, reason):
        for id in list(self._tasks):
            await super().cancel(id, reason)


@breaks("CANCEL-5")
class MissesAnEarlyCancel(LocalExecutor):
    async def start(self, run, payload):
        async def later():
            await asyncio.sleep(0.2)
            unaware = RunContext(payload.brief, payload.link, type(payload.cancellation)())
            return await (await LocalExecutor.start(self, run, unaware))

        return asyncio.create_task(later())


@breaks("CANCEL-6")
class FallsBackOnTheNewestRun(LocalExecutor):
    async def cancel(self, run_id, reason):
        await super().cancel(run_id if run_id in self._tasks else next(reversed(self._tasks), ""), reason)


class Uplink(uplink.Uplink):
    """With one place to spoil what is sent."""

    async def serve(self, channel, *, redials):
        send = channel.send
        channel.send = lambda frame: [send(each) for each in self._holder.frames_for(frame)]
        await super().serve(channel, redials=redials)


class Node(node.Node):
    def frames_for(self, frame):
        return [frame]


@breaks("NODE-1", into=BROKEN_NODES)
class BeatsBeforeHello(Node):
    def frames_for(self, frame):
        return [codec.request(0, "heartbeat", {}), frame] if b'"hello"' in frame else [frame]


@breaks("NODE-2", into=BROKEN_NODES)
class PrintsJunk(Node):
    def frames_for(self, frame):
        return [b"DEBUG finishing", frame] if b'"finish"' in frame else [frame]


@breaks("NODE-3", into=BROKEN_NODES)
class SendsNoHeartbeats(Node):
    def frames_for(self, frame):
        return [] if b'"heartbeat"' in frame else [frame]


@breaks("NODE-4", into=BROKEN_NODES)
class OutlivesItsLink(Node):
    def link_lost(self):
        pass


@breaks("NODE-5", into=BROKEN_NODES)
class ForgetsWhatItAsked(Node):
    def frames_for(self, frame):
        if b'"hello"' in frame:
            self.uplink._pending.clear()
        return [frame]


@breaks("NODE-6", into=BROKEN_NODES)
class StartsEveryTime(Node):
    def notified(self, message):
        self._start(message.params) if getattr(message, "method", "") == "start" else super().notified(message)


async def breached(stage, requirement):
    results = await run_cases(stage, select([requirement], on_node=True))
    return {id for case in Report("", "", results).failed for id in case.requirements}


@pytest.mark.parametrize("name", BROKEN)
async def test_a_broken_executor_is_caught_by_its_requirement(name):
    requirement = name.split()[0]
    async with staged(Settings(jobs=1 if requirement != "CANCEL-1" else 3, **QUICK), BROKEN[name]) as stage:
        assert await breached(stage, requirement) == {requirement}


@pytest.mark.parametrize("name", BROKEN_NODES)
async def test_a_broken_node_is_caught_by_its_requirement(name, monkeypatch):
    monkeypatch.setenv("ERRANDRY_NODE_TOKEN", "sixteen-letters-or-more")
    monkeypatch.setattr(node, "Uplink", Uplink)
    monkeypatch.setattr(node, "_CLEAN_UP_SECONDS", 0.1)
    requirement, dialling = name.split()[0], []

    def dial(notice):
        url = next(word for word in notice.split() if word.startswith("ws://"))
        dialling.append(asyncio.create_task(dialing.dial(BROKEN_NODES[name](kit_loop.agent), url)))

    async with staged(Settings(listen="0", timeout=1.5), tell=dial) as stage:
        found = await breached(stage, requirement)
        dialling[0].cancel()
        await asyncio.wait(dialling)
    assert found == {requirement}


def test_every_executor_requirement_has_a_broken_executor():
    wanted = {id for id, requirement in REQUIREMENTS.items() if requirement.subject == "executor"}
    assert {name.split()[0] for name in (*BROKEN, *BROKEN_NODES)} == wanted
