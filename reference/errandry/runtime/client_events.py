"""Client events, derived from the journal. Nothing is built for them while nobody observes."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter

from errandry.core.records import Event, Message, Run, Task
from errandry.runtime.observers import CURSORS_PER_ENTRY
from errandry.store import queries
from errandry.store.database import Database
from errandry_spec.events import ClientEvent
from errandry_spec.journal import CREATE, JournalEntry
from errandry_statemachines.states import CANCELLED, DEAD_LETTER, PHASES

_EVENTS: TypeAdapter[ClientEvent] = TypeAdapter(ClientEvent)
Fields = dict[str, Any]


async def derive(db: Database, entries: Sequence[JournalEntry]) -> list[ClientEvent]:
    """Of a record, only what never changes is read, or what its end has fixed."""

    def ids(machine: str, *, all: bool = True) -> Iterator[str]:
        wanted = (e for e in entries if all or e.target == DEAD_LETTER or (e.kind, e.trigger) == ("signal", CREATE))
        return (entry.id for entry in wanted if entry.machine == machine)

    runs = await queries.by_ids(db, Run, ids("run"))
    tasks = await queries.by_ids(db, Task, [*ids("task"), *(run.task_id for run in runs.values() if run.task_id)])
    letters: dict[str, Event | Message] = {
        **await queries.by_ids(db, Event, ids("event", all=False)),
        **await queries.by_ids(db, Message, ids("message", all=False)),
    }
    events = []
    for entry in entries:
        if entry.machine == "session":
            derived = [{"type": "session_changed", "state": entry.target, "reason": entry.reason}]
        elif entry.machine in ("event", "message"):
            derived = list(_of_letter(entry, letters.get(entry.id)))
        elif entry.id in runs:
            derived = _of_run(entry, runs[entry.id], tasks.get(entry.task_id or ""))
        else:
            derived = [_of_task(entry, tasks[entry.id])] if entry.id in tasks else []  # or it was pruned
        place = {"at": entry.at, "chat_id": entry.chat_id, "session_id": entry.session_id}
        for index, fields in enumerate(derived):
            events.append(_EVENTS.validate_python(fields | place | {"cursor": entry.seq * CURSORS_PER_ENTRY + index}))
    return events


def _ending(entry: JournalEntry, work: Run | Task) -> Fields:
    return {"status": entry.target, "reason": entry.reason, "duration": work.duration}


def _of_run(entry: JournalEntry, run: Run, task: Task | None) -> list[Fields]:
    events: list[Fields]
    if entry.trigger in (CREATE, "release"):
        events = [{"type": "agent_run_queued"}]
    elif entry.trigger == "start":
        model = {"provider_id": task and task.spec.provider_id, "model": task and task.spec.model}
        events = [
            {"type": "agent_queue_wait", "wait_ms": max(entry.at - run.created_at, 0) * 1000},
            {"type": "agent_run_started", "parent_run_id": run.parent_run_id, **model},
        ]
    elif entry.trigger == "take":
        events = [{"type": "steering_taken", "taken_by": entry.run_id}]
    elif entry.target in PHASES:
        events = [{"type": "agent_run_phase", "phase": entry.target}]
    else:
        events = [{"type": "agent_run_cancelled", "reason": entry.reason}] if entry.target == CANCELLED else []
        events.append({"type": "agent_run_completed", "token_usage": run.usage, **_ending(entry, run)})
    shared = {"run_id": run.id, "task_id": run.task_id, "kind": run.kind, "trigger": run.trigger, "lane": run.lane}
    return [event | shared for event in events]


def _of_task(entry: JournalEntry, task: Task) -> Fields:
    shared = {"task_id": task.id, "kind": task.kind, "child_session_id": task.child_session_id}
    if entry.trigger == CREATE:
        return shared | {
            "type": "subagent_spawned",
            "parent_task_id": task.parent_task_id,
            "parent_run_id": task.parent_run_id,
            "child_run_id": task.run_id,
            "context_mode": task.spec.context_mode,
            "agent": task.agent and task.agent.name,
            "group_id": task.group_id,
        }
    if entry.target in PHASES:
        return shared | {"type": "task_phase", "phase": entry.target}
    result = {"summary_chars": len(task.answer.summary) if task.answer else 0, "partial": task.partial}
    return {"type": "subagent_completed", **shared, **result, **_ending(entry, task)}


def _of_letter(entry: JournalEntry, letter: Event | Message | None) -> Iterator[Fields]:
    change = {"kind": entry.kind, "state": entry.target, "reason": entry.reason, "run_id": entry.run_id}
    about = {"event_id": entry.id, "task_id": entry.task_id}
    if entry.machine == "event":
        yield {"type": "inbox_changed", "previous": entry.source, **about, **change}
    else:
        yield {"type": "outbox_changed", "message_id": entry.id, **change}
    if letter and entry.target == DEAD_LETTER:
        failure = {"id": entry.id, "task_id": entry.task_id, "target": letter.address.where, "error": entry.reason}
        yield {"type": "task_delivery_failed", **failure}
    elif letter and (entry.kind, entry.trigger) == ("signal", CREATE):
        yield {"type": "subagent_signal", "text": letter.item.text, **about}
