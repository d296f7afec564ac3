"""Telemetry through the OpenTelemetry API."""

import json
import logging
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import logs, metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from errandry.integrations.telemetry.facts import METRICS, Metric, level_of
from errandry.runtime.background import log
from errandry_spec import events
from errandry_spec.events import ClientEvent
from errandry_spec.runs import RunBrief

_SCOPE = "errandry"
_SECONDS = (0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_SEVERITIES = {logging.INFO: logs.SeverityNumber.INFO, logging.WARNING: logs.SeverityNumber.WARN}


def _attributes(facts: dict[str, Any]) -> dict[str, Any]:
    usage = facts.get("token_usage", {})
    return {
        f"errandry.{name}": json.dumps(value) if name == "target" else value
        for name, value in (facts | usage).items()
        if name not in ("token_usage", "cursor") and value is not None
    }


def _under(parent: trace.SpanContext | None) -> Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context()) if parent else Context()


class Spans:
    """A span for each run that starts. Its parent is what caused it: its spawner, or the child that woke it.

    A span opens as the run is briefed, which may be well before its events are read.
    """

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._open: dict[str, tuple[trace.Span, int]] = {}  # by run, with the time of its start
        self._latest: dict[str, trace.SpanContext] = {}  # by task: its latest run's, and at first its spawner's

    def traceparent(self, brief: RunBrief) -> str | None:
        headers: dict[str, str] = {}
        try:
            TraceContextTextMapPropagator().inject(headers, _under(self._begin(brief)))
        except Exception:
            log.exception("telemetry failed to start the span of %s", brief.run_id)
        return headers.get("traceparent")

    def of(self, run_id: str | None) -> trace.SpanContext | None:
        return self._open[run_id][0].get_span_context() if run_id in self._open else None

    def tell(self, event: ClientEvent, attributes: dict[str, Any]) -> None:
        match event:
            case events.SubagentSpawned() if spawner := self.of(event.parent_run_id):
                self._latest.setdefault(event.task_id, spawner)
            case events.InboxChanged(kind="completion") if event.state not in ("pending", "leased"):
                self._latest.pop(event.task_id or "", None)
            case events.RunStarted() | events.QueueWait() if event.run_id in self._open:
                self._open[event.run_id][0].set_attributes(attributes)
            case events.RunCompleted(duration=float(seconds)):
                self._end(event, max(int(seconds * 1e9), 0), attributes)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].end()

    def _begin(self, brief: RunBrief) -> trace.SpanContext:
        own = brief.task_id
        senders = [self._latest[id] for item in brief.inputs if (id := item.task_id) != own and id in self._latest]
        if brief.trigger == "continuation" and senders:
            parent: trace.SpanContext | None = senders.pop(0)
        else:
            parent = self._latest.get(own or "") or self.of(brief.parent_run_id)
        facts = {"run_id": brief.run_id, "trigger": brief.trigger, "agent": brief.agent and brief.agent.name}
        links, now = [trace.Link(sender) for sender in senders], time.time_ns()
        span = self._tracer.start_span(
            f"run {brief.kind}", _under(parent), attributes=_attributes(facts), links=links, start_time=now
        )
        self._open[brief.run_id] = span, now
        if own:
            self._latest[own] = span.get_span_context()
        return span.get_span_context()

    def _end(self, event: events.RunCompleted, nanoseconds: int, attributes: dict[str, Any]) -> None:
        if event.run_id in self._open:
            span, start = self._open.pop(event.run_id)
        else:  # it was lost in a crash, or cancelled before its brief
            start = int(event.at.timestamp() * 1e9) - nanoseconds
            parent = _under(self._latest.get(event.task_id or ""))
            span = self._tracer.start_span(f"run {event.kind}", parent, start_time=start)
        span.set_attributes(attributes)
        if event.status not in ("succeeded", "cancelled"):
            span.set_status(trace.StatusCode.ERROR, event.reason)
        span.end(start + nanoseconds)


class OpenTelemetry:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        logger_provider: logs.LoggerProvider | None,
    ) -> None:
        self.spans = Spans(trace.get_tracer(_SCOPE, tracer_provider=tracer_provider))
        self._logger = logs.get_logger(_SCOPE, logger_provider=logger_provider)
        meter = metrics.get_meter(_SCOPE, meter_provider=meter_provider)
        self._instruments = {metric: _instrument(meter, metric) for metric in METRICS}

    def tell(self, event: ClientEvent, facts: dict[str, Any]) -> None:
        attributes, level = _attributes(facts), level_of(event)
        if level in _SEVERITIES:
            self._logger.emit(
                event_name=f"errandry.{event.type}",
                timestamp=int(event.at.timestamp() * 1e9),
                context=_under(self.spans.of(facts.get("run_id") or facts.get("parent_run_id"))),
                severity_number=_SEVERITIES[level],
                attributes=attributes,
            )
        self.spans.tell(event, attributes)

    def measure(self, metric: Metric, value: float, **labels: str) -> None:
        self._instruments[metric](value, labels)


def _instrument(meter: metrics.Meter, metric: Metric) -> Callable[[float, dict[str, str]], None]:
    name, kind, unit, description = metric
    if kind == "histogram":
        return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=_SECONDS).record
    if kind == "counter":
        return meter.create_counter(name, unit, description).add
    return meter.create_up_down_counter(name, unit, description).add
