"""The tools that look at sessions, and send between them."""

from typing import Any

from errandry.core import mail, tasks
from errandry.core.records import Call, Chat, Task
from errandry.tools.policy import session_approval
from errandry.tools.scope import Scope
from errandry.tools.tasks import own_tasks, rows_wanted
from errandry_spec.tools import SessionsHistory, SessionsList, SessionsSend, SessionStatus
from errandry_statemachines.states import CONSUMED, HELD, LEASED, status_of


async def sessions_list(scope: Scope, call: Call, arguments: SessionsList) -> dict[str, Any]:
    found, more = await own_tasks(scope, arguments)
    own = {"session_id": scope.run.session_id, "kind": scope.run.kind.value, "status": "running", "is_current": True}
    children = [
        {"session_id": t.child_session_id, "kind": t.kind.value, "status": status_of(t.state), "title": t.title}
        for t in found
    ]
    return {"sessions": children if arguments.before else [own, *children], **more}


async def sessions_history(scope: Scope, call: Call, arguments: SessionsHistory) -> dict[str, Any]:
    session_id = arguments.session_id or scope.run.session_id
    return {"session_id": session_id, "messages": await scope.safe_history(session_id, rows_wanted(arguments.limit))}


async def session_status(scope: Scope, call: Call, arguments: SessionStatus) -> dict[str, Any]:
    session_id = arguments.session_id or scope.run.session_id
    owner = await scope.readable(session_id)
    status = tasks.report(owner) if isinstance(owner, Task) else {"status": owner.state}
    if isinstance(owner, Chat) or owner.ended_at is None:
        session = owner.session if isinstance(owner, Chat) else owner.own
        status |= {
            "queued_messages": len(session.queue),
            "unread_events": sum(event.state != LEASED for event in session.events.values()),
            "live_tasks": len(session.children),
        }
    return {"session_id": session_id, **status}


async def sessions_send(scope: Scope, call: Call, arguments: SessionsSend) -> dict[str, Any]:
    target = arguments.target_session_id
    await session_approval(scope.services.policy.can_send_session(scope.run.session_id, target))
    event = await scope.engine.apply(mail.send, call, target, arguments.message, arguments.mode)
    status = "recorded" if event.state == CONSUMED else "held" if event.state == HELD else "queued"
    return {"event_id": event.id, "target_session_id": target, "status": status}
