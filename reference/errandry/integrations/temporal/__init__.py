"""Runs on a fleet of workers, placed by Temporal. Needs the `temporal` extra.

Temporal carries only a run's id. The worker that takes it claims the run from the engine over the wire protocol,
which carries the brief, the run's requests, its cancellation and its result.
"""

from errandry.integrations.temporal.executor import TemporalExecutor
from errandry.integrations.temporal.server import TemporalUnreachable
from errandry.integrations.temporal.worker import TemporalWorker

__all__ = ["TemporalExecutor", "TemporalUnreachable", "TemporalWorker"]
