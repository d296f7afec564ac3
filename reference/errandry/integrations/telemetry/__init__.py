"""Events, metrics and spans, through `logging` and OpenTelemetry. None holds a user's or a model's text."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from errandry.integrations.telemetry.facts import Meter, Sink, facts_of
from errandry.integrations.telemetry.logs import Logs
from errandry.orchestrator import Orchestrator
from errandry.runtime import background
from errandry.runtime.background import log
from errandry_spec.events import ClientEvent

if TYPE_CHECKING:
    from opentelemetry.logs import LoggerProvider
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = ["observed"]


@asynccontextmanager
async def observed(
    bot: Orchestrator,
    *,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
    logger_provider: "LoggerProvider | None" = None,
) -> AsyncIterator[Orchestrator]:
    """Open the orchestrator, and report on it from its recovery to its shutdown.

    OpenTelemetry is used if it is installed, with its global providers unless others are given.
    """
    logs = Logs()
    sinks: list[Sink] = [logs]
    async with AsyncExitStack() as stack:
        try:
            from errandry.integrations.telemetry.otel import OpenTelemetry
        except ImportError as error:
            log.info("telemetry goes only to the log, without the extra `otel`: %s", error)
        else:
            otel = OpenTelemetry(tracer_provider, meter_provider, logger_provider)
            sinks.append(otel)
            bot.trace = otel.spans.traceparent
            stack.callback(otel.spans.close)
            stack.callback(setattr, bot, "trace", None)
        meter = Meter(sinks)
        stack.callback(meter.close)
        stack.callback(logs.summarise)
        stack.callback(background.start(logs.summarise_regularly()).cancel)
        reporting = None
        try:
            async with bot:
                events = bot.events(bot.opening_cursor)
                meter.begin_with(await bot.runs())
                reporting = background.start(_report(events, meter, sinks))
                yield bot
        finally:
            if reporting:  # the stream ends soon after the orchestrator closes
                await asyncio.wait([reporting])


async def _report(events: AsyncIterator[ClientEvent], meter: Meter, sinks: list[Sink]) -> None:
    async for event in events:
        if event.type == "progress":
            continue
        try:
            meter.count(event)
            facts = facts_of(event)
            for sink in sinks:
                sink.tell(event, facts)
        except Exception:
            log.exception("telemetry failed on %s", event.type)
