import asyncio
import logging
import sys

import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import ALL_FEATURES, Rig

from errandry import Config, Orchestrator, RunResult, Undeliverable
from errandry.executors.remote.executor import RemoteNodeRunExecutor
from errandry.integrations.telemetry import observed

SECRET = "SECRET"
KEY_FIELDS = {
    "agent_run_queued": {"run_id", "session_id", "lane", "kind"},
    "agent_run_started": {"run_id", "task_id", "provider_id", "model"},
    "agent_run_completed": {"run_id", "status", "duration", "token_usage"},
    "subagent_spawned": {"parent_run_id", "child_run_id", "task_id", "context_mode"},
    "subagent_completed": {"task_id", "child_session_id", "status", "summary_chars"},
    "agent_run_cancelled": {"run_id", "reason"},
    "agent_queue_wait": {"lane", "wait_ms"},
    "task_delivery_failed": {"task_id", "target", "error"},
}


class Backend:
    def __init__(self):
        self.spans, self.reader, self.logs = InMemorySpanExporter(), InMemoryMetricReader(), InMemoryLogRecordExporter()
        self.tracing, logger_provider = TracerProvider(), LoggerProvider()
        self.tracing.add_span_processor(SimpleSpanProcessor(self.spans))
        logger_provider.add_log_record_processor(SimpleLogRecordProcessor(self.logs))
        self.providers = {
            "tracer_provider": self.tracing,
            "meter_provider": MeterProvider(metric_readers=[self.reader]),
            "logger_provider": logger_provider,
        }

    def observe(self, rig, **settings):
        rig.bot = Orchestrator(rig.path, rig.agent, deliver=rig.deliver, config=Config(**settings), clock=rig.clock)
        return observed(rig.bot, **self.providers)

    def metrics(self):
        data = self.reader.get_metrics_data()
        return {
            ".".join((metric.name, *point.attributes.values())): (
                point.value if hasattr(point, "value") else round(point.sum / point.count, 6)
            )
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    async def reaches(self, levels):
        """Telemetry follows the engine at its own pace."""
        async with asyncio.timeout(10):
            while {name: n for name, n in self.metrics().items() if ".runs." in name and n} != levels:
                await asyncio.sleep(0)


@pytest.fixture
def backend():
    return Backend()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "bot.db")


async def test_every_event_and_metric_is_reported_both_ways_and_holds_no_text(rig, backend, caplog):
    caplog.set_level(logging.DEBUG, "errandry")

    async def refuse(message):
        raise Undeliverable(SECRET)

    rig.on_deliver = refuse
    async with backend.observe(rig, lanes={"subagent": 1}, features=ALL_FEATURES, cancel_grace_seconds=0) as bot:
        parent = await rig.user(SECRET)
        first = await parent.child(SECRET, label=SECRET, model="m", provider_id="p", notify="silent")
        second = await parent.spawn(SECRET, timeout_seconds=10, notify="silent")
        await parent.ctx.report_usage(5, 1)
        await first.ctx.report_usage(70, 30)
        await first.ctx.progress(SECRET)
        await first.call("emit_signal", message=SECRET)
        await rig.advance(4)
        await first.end(SECRET)
        await rig.turn(task_id=second)
        await rig.advance(10)
        await bot.stop("chat")
        await bot.submit("chat", SECRET, kind="cron", route={"chat": 1})
        await (await rig.turn(kind="cron")).end(RunResult(text=SECRET, data=SECRET))
        await bot.idle()

    records = [record for record in caplog.records if record.name == "errandry.events"]
    emitted = [each.log_record for each in backend.logs.get_finished_logs()]
    for name, fields in KEY_FIELDS.items():
        assert any(r.event == name and r.levelno >= logging.INFO and fields <= r.facts.keys() for r in records), name
        attributes = {f"errandry.{field}".replace("token_usage", "input_tokens") for field in fields}
        assert any(e.event_name == f"errandry.{name}" and attributes <= e.attributes.keys() for e in emitted), name
    [summary] = [record.facts for record in caplog.records if record.name == "errandry.metrics"]
    assert summary == backend.metrics()
    assert {name.removeprefix("errandry."): value for name, value in summary.items() if value} == {
        "queue.wait.subagent": 2,
        "task.duration.subagent": 7,
        "tasks.ended.cron.succeeded": 1,
        "tasks.ended.subagent.succeeded": 1,
        "tasks.ended.subagent.timed_out": 1,
        "tokens.main.input": 5,
        "tokens.main.output": 1,
        "tokens.subagent.input": 70,
        "tokens.subagent.output": 30,
        "delivery.failures.undeliverable": 1,
    }
    spans = [span.to_json() for span in backend.spans.get_finished_spans()]
    assert "subagent_signal" in caplog.text
    assert SECRET not in str([caplog.text, [r.facts for r in records], [dict(e.attributes) for e in emitted], spans])


async def test_levels_count_the_runs_of_each_lane_and_what_a_crash_left(rig, backend):
    await rig.open(lanes={"subagent": 1})
    parent = await rig.user()
    for _ in range(4):
        await parent.spawn(notify="silent")
    await rig.crash()
    async with backend.observe(rig, lanes={"subagent": 1}, cancel_grace_seconds=0):
        levels = {"errandry.runs.active.subagent": 1, "errandry.runs.queued.subagent": 2}
        await backend.reaches(levels)
        turn = await rig.user()
        await backend.reaches(levels | {"errandry.runs.active.main": 1})
        waiting = await turn.begin("agent_wait", task_id=await turn.spawn())
        await backend.reaches(levels | {"errandry.runs.waiting.main": 1, "errandry.runs.queued.subagent": 3})
        waiting.cancel()
    await backend.reaches({})
    assert backend.metrics()["errandry.tasks.ended.subagent.lost"] == 1
    failed = [span.name for span in backend.spans.get_finished_spans() if span.status.description == "restart"]
    assert sorted(failed) == ["run main", "run subagent"]


def delegating(tracer, children=1):
    async def agent(ctx):
        with tracer.start_as_current_span(f"model in {ctx.trigger}"):
            for _ in range(children if ctx.trigger == "user" else 0):
                await ctx.call("agent_spawn", {"task": "work"})

    return agent


def lineage(spans, name):
    by_id = {span.context.span_id: span for span in spans}
    for span in (span for span in spans if span.name == name):
        line = [span]
        while line[-1].parent:
            line.append(by_id[line[-1].parent.span_id])
        yield [each.name for each in line]


async def test_a_message_is_one_trace_with_the_agents_spans_in_it(tmp_path, backend):
    agent = delegating(backend.tracing.get_tracer("host"), children=3)
    bot = Orchestrator(tmp_path / "bot.db", agent, config=Config(lanes={"subagent": 1}))
    async with observed(bot, **backend.providers):
        await asyncio.gather(*(bot.submit(f"chat {number}", "go") for number in range(20)))
        await bot.idle()
    spans = backend.spans.get_finished_spans()
    assert len({span.context.trace_id for span in spans}) == 20
    assert list(lineage(spans, "model in spawn")) == [["model in spawn", "run subagent", "run main"]] * 60
    woken = {tuple(line) for line in lineage(spans, "model in continuation")}
    assert woken == {("model in continuation", "run main", "run subagent", "run main")}
    continuations = [span for span in spans if span.attributes.get("errandry.trigger") == "continuation"]
    assert sum(1 + len(span.links) for span in continuations) == 60


async def test_a_broken_backend_harms_no_run(rig, backend):
    class Broken(SpanProcessor):
        def on_start(self, span, parent_context=None):
            raise RuntimeError("broken")

    backend.tracing.add_span_processor(Broken())
    async with backend.observe(rig):
        for text in ("one", "two"):
            await (await rig.user()).end(text)
    assert rig.said == ["one", "two"]


async def test_logging_needs_no_extra_and_an_id_forges_no_line(rig, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "errandry")
    monkeypatch.delitem(sys.modules, "errandry.integrations.telemetry.otel", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    async with observed(Orchestrator(rig.path, rig.agent)) as rig.bot:
        turn = await rig.user(session="a\nERROR forged")
        assert turn.ctx.brief.traceparent is None
        await turn.end()
    assert "agent_run_completed" in caplog.text
    assert "\nERROR forged" not in caplog.text


NODE = """
from opentelemetry.sdk.trace import TracerProvider

async def agent(ctx):
    with TracerProvider().get_tracer("node").start_as_current_span("model") as span:
        return f"{span.context.trace_id} {span.parent and span.parent.span_id}"
"""


async def test_spans_on_a_node_nest_under_the_runs_span(tmp_path, backend, monkeypatch):
    (tmp_path / "on_node.py").write_text(NODE)
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", "from errandry.cli import main; main()", "node", "--stdio", "on_node:agent"]
    executor = RemoteNodeRunExecutor(delegating(backend.tracing.get_tracer("host")), command=command)
    async with executor, observed(Orchestrator("bot.db", executor=executor), **backend.providers) as bot:
        await bot.submit("chat", "go")
        await bot.idle()
        [task] = await bot.tasks("chat")
    spans = backend.spans.get_finished_spans()
    [child] = [span.context for span in spans if span.name == "run subagent"]
    assert (task.runtime, task.summary) == ("remote_node", f"{child.trace_id} {child.span_id}")
    assert list(lineage(spans, "run subagent")) == [["run subagent", "run main"]]
