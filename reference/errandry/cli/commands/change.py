"""`cancel`, `stop`, `retry`, `replay` and `prune`."""

from argparse import Namespace
from typing import Any

from errandry.cli import listings, owner
from errandry.cli.options import add_command, as_json
from errandry.store.database import Database
from errandry_spec.values import mend


def register(commands: Any) -> None:
    for command, metavar in ((cancel, "TASK"), (stop, "SESSION"), (retry, "TASK"), (replay, "ID"), (prune, None)):
        parser = add_command(commands, command.__name__, command)
        if metavar:
            parser.add_argument("id", type=mend, metavar=metavar)
        if command is stop:
            scope = "`turn` spares background tasks and queued messages (default: all)"
            parser.add_argument("--scope", choices=("all", "turn"), default="all", help=scope)


async def cancel(db: Database, arguments: Namespace) -> None:
    """Cancel a task and all below it. Its requester is told."""
    task = await owner.change(db, "cancel", arguments.id)
    _report(arguments, task, f"{task['task_id']} has ended: {task['status']} ({task['reason']}).")


async def stop(db: Database, arguments: Namespace) -> None:
    """Stop a chat's work, as its user's /stop does."""
    await listings.require_chat(db, arguments.id)
    report = await owner.change(db, "stop", arguments.id, arguments.scope)
    counts = [f"{name.replace('_', ' ')}: {len(ids)}" for name, ids in report.items() if isinstance(ids, list) and ids]
    _report(arguments, report, f"Stopped; {', '.join(counts) or 'nothing was going on'}.")


async def retry(db: Database, arguments: Namespace) -> None:
    """Run an ended task again, as a new task that has its history."""
    task = await owner.change(db, "retry", arguments.id)
    _report(arguments, task, f"{task['task_id']} retries {task['retry_of']}; it is {task['status']}.")


async def replay(db: Database, arguments: Namespace) -> None:
    """Give a dead letter, an event or a message, a new set of attempts."""
    await owner.change(db, "replay", arguments.id)
    _report(arguments, {"replayed": arguments.id}, f"{arguments.id} will be tried again.")


async def prune(db: Database, arguments: Namespace) -> None:
    """Delete what has outlived the bot's retention_days, as a running bot does hourly."""
    deleted = await owner.change(db, "prune")
    _report(arguments, {"deleted_tasks": deleted}, f"Tasks deleted: {deleted}.")


def _report(arguments: Namespace, result: object, sentence: str) -> None:
    print(as_json(result) if arguments.json else sentence)
