"""Bringing stored records into a world, and letting go of those that are done."""

from collections.abc import Sequence
from itertools import chain

from errandry.core.records import Chat, Event, Message, Origin, Record, Run, Session, Task, Work
from errandry.core.world import Changes, World
from errandry_statemachines.states import DEAD_LETTER, LEASED, QUEUED


def _is_live(work: Work) -> bool:
    return work.ended_at is None and work.state != DEAD_LETTER


def admit(world: World, stored: Sequence[Record]) -> None:
    """Add records from disk, each table's in id order. What is in memory is newer, and stays.

    A chat comes with all its live work and that work's origins. A record that comes alone is only read.
    """
    origins = {record.id: record for record in stored if isinstance(record, Origin)}
    sessions: dict[str, Session] = {}
    work: dict[str, Work] = {}

    def origin(id: str) -> Origin:
        return origins.setdefault(id, Origin(id=id))  # one that has counted nothing isn't stored

    for record in stored:
        if isinstance(record, Origin):
            continue
        kept = world.records.setdefault((record.table, record.id), record)
        world.changes.used[kept] = None
        if kept is record and isinstance(record, Chat):
            sessions[record.id] = record.session
            record.yield_origins = {y.origin_id: origin(y.origin_id) for y in record.yields}
        elif isinstance(kept, Work) and _is_live(kept):
            work[kept.id] = kept
    for member in sorted(work.values(), key=_linking_order):
        if member.chat_id in sessions:
            member.session = sessions[member.chat_id if isinstance(member, Message) else member.session_id]
            member.origin = origin(member.origin_id)
            _link(member, sessions, work)


def _linking_order(member: Work) -> tuple[bool, int, str]:
    """Tasks come first, and a parent's id sorts before its children's, so each session exists in time."""
    return not isinstance(member, Task), member.place if isinstance(member, Message) else 0, member.id


def _link(member: Work, sessions: dict[str, Session], work: dict[str, Work]) -> None:
    session = member.session
    match member:
        case Task():
            sessions[member.child_session_id] = attach_task(member)
        case Run(taken_by=str(taker)):
            _run(work, taker).followers += (member,)
        case Run() if member.state == QUEUED:
            session.queue[member.id] = member
        case Run():
            session.run = member
        case Event():
            session.events[member.id] = member
            if member.state == LEASED and member.lease:
                _run(work, member.lease).leases[member.id] = member
        case Message():
            session.chat.outbox.setdefault(member.address.route, {})[member.id] = member


def _run(work: dict[str, Work], run_id: str) -> Run:
    run = work[run_id]
    assert isinstance(run, Run)
    return run


def attach_task(task: Task) -> Session:
    task.session.children[task.id] = task
    task.own = Session(task.child_session_id, task.session.chat, task)
    return task.own


def forget(world: World, committed: Changes) -> None:
    """Drop what is on disk and isn't live, unless a later step has used it again."""
    pending = world.changes
    for record in chain(committed.records, committed.used):
        if record in pending.records or record in pending.used:
            continue
        if isinstance(record, Chat):
            if record.id not in world.at_work:
                world.records.pop((record.table, record.id), None)
                for event in record.session.events.values():
                    world.records.pop((event.table, event.id), None)
        elif not (isinstance(record, Work) and _is_needed(world, record)):
            world.records.pop((record.table, record.id), None)


def _is_needed(world: World, work: Work) -> bool:
    if _is_live(work):
        return ("chats", work.chat_id) in world.records
    # The run that spawned a task is likely to ask for its result.
    spawner = world.in_memory(Run, work.parent_run_id or "") if isinstance(work, Task) else None
    return spawner is not None and spawner.ended_at is None


def release_spawned(world: World, run: Run) -> None:
    """Have the tasks that were kept for an ended run let go of."""
    for task_id in run.spawns:
        if task := world.in_memory(Task, task_id):
            world.changes.used[task] = None
