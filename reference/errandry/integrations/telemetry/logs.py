"""Telemetry through `logging`: a record for each event, and now and then one with the metrics."""

import asyncio
import json
import logging
from collections import defaultdict
from typing import Any

from errandry.integrations.telemetry.facts import Metric, level_of
from errandry_spec.events import ClientEvent

SUMMARY_SECONDS = 60
_events = logging.getLogger("errandry.events")
_metrics = logging.getLogger("errandry.metrics")


def _write(logger: logging.Logger, level: int, name: str, facts: dict[str, Any]) -> None:
    """As JSON, so that no id can forge a line of the log."""
    if logger.isEnabledFor(level):
        logger.log(level, "%s %s", name, json.dumps(facts), extra={"event": name, "facts": facts})


class Logs:
    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(int)
        self._counts: dict[str, int] = defaultdict(int)  # only of what is averaged
        self._has_news = False

    def tell(self, event: ClientEvent, facts: dict[str, Any]) -> None:
        _write(_events, level_of(event), event.type, facts)

    def measure(self, metric: Metric, value: float, **labels: str) -> None:
        series = ".".join((metric.name, *labels.values()))
        self._sums[series] += value
        self._counts[series] += metric.kind == "histogram"
        self._has_news = True

    def summarise(self) -> None:
        """Levels as they are now; totals and means since the opening."""
        if self._has_news:
            self._has_news = False
            figures = {name: round(total / (self._counts[name] or 1), 6) for name, total in sorted(self._sums.items())}
            _write(_metrics, logging.INFO, "metrics", figures)

    async def summarise_regularly(self) -> None:
        while True:
            await asyncio.sleep(SUMMARY_SECONDS)
            self.summarise()
