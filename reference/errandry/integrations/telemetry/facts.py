"""What is reported of the client events, wherever it goes."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from errandry_spec import events
from errandry_spec.events import ClientEvent
from errandry_spec.models import AgentRun


class Metric(NamedTuple):
    name: str
    kind: Literal["level", "counter", "histogram"]
    unit: str
    description: str


QUEUED = Metric("errandry.runs.queued", "level", "{run}", "Runs that have yet to start.")
ACTIVE = Metric("errandry.runs.active", "level", "{run}", "Runs at work.")
WAITING = Metric("errandry.runs.waiting", "level", "{run}", "Started runs that have given their permit up.")
QUEUE_WAIT = Metric("errandry.queue.wait", "histogram", "s", "From a run's acceptance to its start.")
TASKS = Metric("errandry.tasks.ended", "counter", "{task}", "Sub-agents and jobs that have ended.")
TASK_DURATION = Metric("errandry.task.duration", "histogram", "s", "From a task's start to its end.")
TOKENS = Metric("errandry.tokens", "counter", "{token}", "Tokens that ended runs reported.")
DELIVERY_FAILURES = Metric("errandry.delivery.failures", "counter", "{letter}", "New dead letters.")
METRICS = (QUEUED, ACTIVE, WAITING, QUEUE_WAIT, TASKS, TASK_DURATION, TOKENS, DELIVERY_FAILURES)

_MILESTONES = (
    events.RunQueued,
    events.QueueWait,
    events.RunStarted,
    events.RunCancelled,
    events.RunCompleted,
    events.SubagentSpawned,
    events.SubagentCompleted,
)


class Sink(Protocol):
    def tell(self, event: ClientEvent, facts: dict[str, Any]) -> None: ...
    def measure(self, metric: Metric, value: float, **labels: str) -> None: ...


def level_of(event: ClientEvent) -> int:
    if isinstance(event, events.DeliveryFailed):
        return logging.WARNING
    return logging.INFO if isinstance(event, _MILESTONES) else logging.DEBUG


def facts_of(event: ClientEvent) -> dict[str, Any]:
    return event.model_dump(mode="json", exclude={"type", "at", "text", "data"}, exclude_none=True)


class Meter:
    """Turns events into measurements."""

    def __init__(self, sinks: Sequence[Sink]) -> None:
        self._sinks = sinks
        self._places: dict[str, tuple[Metric, str]] = {}  # the level and the lane that each live run counts in

    def begin_with(self, runs: Iterable[AgentRun]) -> None:
        """Runs that were queued before a restart have no event until they start."""
        for run in runs:
            if run.status == "queued":
                self._move(run.run_id, (QUEUED, "cron" if run.kind == "cli" else run.kind.value))

    def close(self) -> None:
        """Take back the levels, since the next opening counts the same runs."""
        for run_id in list(self._places):
            self._move(run_id, None)

    def count(self, event: ClientEvent) -> None:
        match event:
            case events.RunQueued():
                self._move(event.run_id, (QUEUED, event.lane))
            case events.QueueWait():
                self._move(event.run_id, (ACTIVE, event.lane))
                self._measure(QUEUE_WAIT, event.wait_ms / 1000, lane=event.lane)
            case events.RunPhase() if event.run_id in self._places:
                self._move(event.run_id, (WAITING if event.phase == "waiting" else ACTIVE, event.lane))
            case events.SteeringTaken():
                self._move(event.run_id, None)
            case events.RunCompleted():
                self._move(event.run_id, None)
                self._measure(TOKENS, event.token_usage.input_tokens, kind=event.kind.value, direction="input")
                self._measure(TOKENS, event.token_usage.output_tokens, kind=event.kind.value, direction="output")
            case events.SubagentCompleted():
                self._measure(TASKS, 1, kind=event.kind.value, status=event.status.value)
                if event.duration is not None:
                    self._measure(TASK_DURATION, event.duration, kind=event.kind.value)
            case events.DeliveryFailed():
                self._measure(DELIVERY_FAILURES, 1, reason=event.error)

    def _move(self, run_id: str, place: tuple[Metric, str] | None) -> None:
        if before := self._places.pop(run_id, None):
            self._measure(before[0], -1, lane=before[1])
        if place:
            self._places[run_id] = place
            self._measure(place[0], 1, lane=place[1])

    def _measure(self, metric: Metric, value: float, **labels: str) -> None:
        if metric.kind == "histogram":
            value = max(value, 0)  # the clock may have been set back between two openings
        if value or metric.kind == "histogram":
            for sink in self._sinks:
                sink.measure(metric, value, **labels)
