"""`errandry worker`: run an agent on the runs of a Temporal task queue."""

import argparse
from importlib.util import find_spec
from typing import Any

from errandry.cli.commands.node import add_node_arguments, credentials, until_signalled
from errandry.errors import InvalidState
from errandry.executors.loading import load_callable


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("worker", help="run an agent on the runs of a Temporal task queue")
    parser.add_argument(
        "--connect", metavar="URL", required=True, help="the engine's listener, as ws://HOST:PORT or wss://..."
    )
    parser.add_argument("--server", metavar="HOST:PORT", help="Temporal (default: $TEMPORAL_ADDRESS or 127.0.0.1:7233)")
    parser.add_argument("--namespace", help="(default: $TEMPORAL_NAMESPACE or default)")
    parser.add_argument("--task-queue", default="errandry", help="the queue to serve (default: errandry)")
    add_node_arguments(parser)
    parser.set_defaults(run=run)


async def run(arguments: argparse.Namespace) -> None:
    if find_spec("temporalio") is None:
        raise InvalidState("a worker needs the temporal extra; in errandry's clone, run: pip install '.[temporal]'")
    from errandry.integrations.temporal import TemporalWorker

    agent = load_callable(arguments.agent)
    worker = TemporalWorker(agent, task_queue=arguments.task_queue, capacity=arguments.capacity, name=arguments.name)
    where = {"server": arguments.server, "namespace": arguments.namespace, **credentials(arguments)}
    await until_signalled(worker.serve(arguments.connect, **where), lambda: worker.leave(arguments.grace))
