"""The core's records as the specification's models."""

from datetime import UTC, datetime

from errandry.core.records import Event, Message, Run, Stop, Task
from errandry.core.values import StoredItem, split_task_session
from errandry.store import codec
from errandry_spec.models import AgentRun, BackgroundTask, Delivery, Item, Outbound, StopReport
from errandry_spec.values import plain
from errandry_statemachines.states import CANCELLED, phase_of, status_of


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _shared(work: Run | Task) -> dict[str, object]:
    return {
        "kind": work.kind,
        "status": status_of(work.state),
        "phase": phase_of(work.state),
        "reason": work.reason,
        "depth": work.depth,
        "principal": work.address.who,
        "created_at": work.created_at,
        "started_at": work.started_at,
        "ended_at": work.ended_at,
        "summary": work.answer.summary if work.answer else "",
        "error": work.error,
        "usage": work.usage,
    }


def run(record: Run) -> AgentRun:
    parts = split_task_session(record.session_id) if record.task_id else None
    return AgentRun.model_validate(
        _shared(record)
        | {
            "run_id": record.id,
            "trigger": record.trigger,
            "session_id": record.session_id,
            "parent_run_id": record.parent_run_id,
            "requester_session_id": parts and parts[0],
            "task_id": record.task_id,
            "route": record.address.where,
            "taken_by": record.taken_by,
        }
    )


def task(record: Task, result: str | None = None) -> BackgroundTask:
    return BackgroundTask.model_validate(
        _shared(record)
        | {
            "task_id": record.id,
            "run_id": record.run_id,
            "runtime": "remote_node" if record.remote else record.kind.value,
            "requester_session_id": record.session_id,
            "child_session_id": record.child_session_id,
            "parent_task_id": record.parent_task_id,
            "retry_of": record.retry_of,
            "group_id": record.group_id,
            "agent": record.agent and record.agent.name,
            "title": record.title,
            "spec": record.spec,
            "result": result,
            "partial": record.partial,
            "data": record.data,
            "delivery_target": record.address.where,
            "updated_at": record.updated_at,
        }
    )


def item(stored: StoredItem) -> Item:
    """A copy throughout, since an event is stored again later and the agent may change what it is given."""
    return Item.model_validate_json(codec.encode(stored))


def outbound(message: Message) -> Outbound:
    return Outbound(
        id=message.id,
        session_id=message.chat_id,
        run_id=message.run_id,
        route=message.address.where,
        kind=message.kind,
        text=message.item.text,
        data=plain(message.data),
        code=message.code,
    )


def delivery(record: Event | Message) -> Delivery:
    return Delivery.model_validate(
        {
            "id": record.id,
            "session_id": record.session_id,
            "kind": record.kind,
            "state": record.state,
            "reason": record.reason,
            "attempts": record.attempts,
            "task_id": record.journal_links()[2],
            "route": record.address.where,
            "principal": record.address.who,
            "item": item(record.item),
        }
    )


def stop_report(session_id: str, stop: Stop) -> StopReport:
    return StopReport(
        session_id=session_id,
        scope=stop.scope,
        cancelled_runs=[run.id for run in stop.runs],
        cancelled_tasks=[task.id for task in stop.tasks if task.state == CANCELLED],
        withdrawn_messages=[message.id for message in stop.messages if message.reason == "withdrawn"],
        held_events=stop.held,
        unconfirmed=[work.id for work in (*stop.runs, *stop.messages) if work.reason == "unconfirmed"],
    )
