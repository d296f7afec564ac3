"""The eight promises, as invariants over what a witness sees. Each yields the ways in which it is broken."""

from collections.abc import Callable, Iterator

from errandry.checking.witness import ENDED, STARTED, Seen, Witness
from errandry.core.records import Event, Message, Run, Task
from errandry.core.values import Firing
from errandry_spec.journal import CREATE
from errandry_statemachines.states import (
    ACTIVE,
    CONSUMED,
    DEAD_LETTER,
    DISCARDED,
    LEASED,
    PENDING,
    QUEUED,
    STOPPING,
    SUCCEEDED,
    WAITING,
)

MAX_USER_TURNS_AHEAD = 4


class Broken(AssertionError):
    """A promise doesn't hold."""

    def __init__(self, invariant: str, why: str) -> None:
        super().__init__(f"{invariant}: {why}")
        self.invariant, self.why = invariant, why


def work_ends_once(w: Witness, seen: Seen) -> Iterator[str]:
    """Accepted work is on disk, and ends in exactly one terminal state, which never changes."""
    for f in seen.firings:
        before = w.states.get(f.id)
        if before in ENDED or before != f.source:
            yield f"{f.id} was {before}, and now goes from {f.source} to {f.target}"
        w.states[f.id] = f.target
        if f.machine != "session" and f.id not in w.live:
            yield f"{f.id} is in the journal, but isn't stored"
        if f.target in ENDED and not f.reason:
            yield f"{f.id} ended with no reason"
        dropped = f.kind == "user" and f.source == QUEUED and f.trigger == "cancel" and f.id not in w.stopped
        if dropped and f.reason not in ("stale", "restart", "cancelled_by_host"):
            yield f"{f.id}, a user's message, was dropped as {f.reason}"
        if f.machine == "task" and f.target in ENDED:
            session_id = f"{f.session_id}:{f.id}"
            for work in w.live.values():
                if work.session_id == session_id and isinstance(work, Run | Task) and w.states[work.id] not in ENDED:
                    yield f"{f.id} ended before {work.id}, which is part of it"
    for work in seen.records if seen.ends_commit else ():
        if work.state != w.states.get(work.id):
            yield f"{work.id} is stored as {work.state}, but the journal has {w.states.get(work.id)}"
    for id in seen.accepted:
        if id not in w.states:
            yield f"{id} was acknowledged before it was on disk"
    for id in seen.yielders:
        if w.states[id] in ENDED - {SUCCEEDED}:
            yield f"the yield of {id} still stands, though that run is {w.states[id]}"


def one_completion_per_task(w: Witness, seen: Seen) -> Iterator[str]:
    """Every task writes exactly one completion event, in the transaction that ends it."""
    ended = [(f.id, f.session_id, f.target) for f in seen.firings if f.machine == "task" and f.target in ENDED]
    for f in seen.firings:
        if f.kind == "completion" and f.trigger == CREATE and (event := w.get(Event, f.id)):
            if (told := (f.task_id, f.session_id, event.item.status)) in ended:
                ended.remove(told)
            else:
                yield f"{f.id} tells of an end of {f.task_id} that didn't happen in this step"
    for task_id, _, _ in ended:
        yield f"{task_id} ended with no completion event"


def nothing_lost_or_doubled(w: Witness, seen: Seen) -> Iterator[str]:
    """An event is consumed once, or reported as a dead letter, or discarded for a reason. Replies go in order."""
    for row in seen.rows:
        event = w.live.get(row.item.id)
        if event and event.session_id == row.session_id and w.rows.setdefault(event.id, row.seq) != row.seq:
            yield f"{event.id} has two history rows"
    for f in seen.firings:
        if f.id in w.unseen:
            w.unseen.remove(f.id)
            if f.target in (CONSUMED, SUCCEEDED):
                yield f"{f.id} is {f.target}, though the agent that took it never saw it"
        if f.machine == "event":
            yield from _event_faults(w, seen, f)
        elif f.machine == "message":
            yield from _message_faults(w, f)
        elif f.machine == "run" and f.target in ENDED and seen.ends_commit:
            yield from (f"{e.id} is still leased to {f.id}, which has ended" for e in w.each(Event) if e.lease == f.id)
    for id in seen.offered:
        if w.states.get(id) != LEASED:
            yield f"{id} was passed to `deliver` while {w.states.get(id)}"


def _event_faults(w: Witness, seen: Seen, f: Firing) -> Iterator[str]:
    holder_succeeded = f.source == LEASED and w.states.get(f.run_id or "") == SUCCEEDED
    if f.source and (f.target == CONSUMED) != holder_succeeded:
        yield f"{f.id} is {f.target}, though its run {f.run_id} is {w.states.get(f.run_id or '')}"
    if f.target == CONSUMED and f.source and f.id not in w.rows:
        yield f"{f.id} was consumed, but never written to the history"
    if f.target == CONSUMED and not f.source and f.kind == "completion":
        task = w.get(Task, f.task_id)
        if task and task.kind == "subagent" and task.spec.notify_policy != "silent":
            yield f"{f.id} was consumed without being presented"
    if f.target == DEAD_LETTER:
        notices = (w.get(Message, other.id) for other in seen.firings if other.trigger == CREATE)
        if sum(bool(n and n.code == "dead_letter" and n.data["event_id"] == f.id) for n in notices) != 1:
            yield f"{f.id} is a dead letter, and there isn't exactly one notice of it"
    if f.target == DISCARDED and (f.kind, f.reason) != ("status", "origin_limit"):
        requester = next((t for t in w.each(Task) if t.child_session_id == f.session_id), None)
        if f.reason not in ("reset", "retention") and not (requester and requester.outcome):
            yield f"{f.id} was discarded as {f.reason}, though its session lives on"


def _message_faults(w: Witness, f: Firing) -> Iterator[str]:
    if f.trigger == "replay":
        w.replayed.add(f.id)
    elif f.target == LEASED:
        route = w.live[f.id].address.route
        for other in w.each(Message):
            if other.id != f.id and other.chat_id == f.chat_id and other.address.route == route:
                goes_first = other.id < f.id and w.replayed.isdisjoint((other.id, f.id))
                if w.states[other.id] == LEASED or (w.states[other.id] == PENDING and goes_first):
                    yield f"{f.id} was sent while {other.id} was {w.states[other.id]}"
    elif f.target == CONSUMED and f.id not in w.delivered:
        yield f"{f.id} counts as delivered, but `deliver` never returned"
    elif f.target == DISCARDED and f.kind != "question" and f.id not in w.stopped and f.reason != "retention":
        yield f"{f.id} was dropped, though no stop withdrew it"


def stop_means_stop(w: Witness, seen: Seen) -> Iterator[str]:
    """Once a stop returns, stopped work starts nothing and says nothing, even across a restart."""
    for f in seen.firings if w.stopped or w.silenced else ():
        if f.trigger == CREATE and (f.run_id in w.stopped or f.task_id in w.stopped):
            if f.kind == "completion":
                w.stopped.add(f.id)
            elif f.kind != "status":  # which answers a later turn's yield
                yield f"stopped work went on to create {f.id}"
        elif f.id in w.stopped:
            holder = w.get(Run, f.run_id)
            if f.trigger in ("wake", "replay") or (f.trigger == "claim" and f.run_id not in w.stopped):
                w.stopped.remove(f.id)  # someone has asked for it by name
            elif f.trigger == "start" or (f.machine == "message" and f.target == LEASED):
                yield f"{f.id} started after it was stopped"
            elif f.machine == "event" and f.target == LEASED and holder and holder.trigger == "continuation":
                yield f"{f.id} woke the agent after it was stopped"
        elif f.machine == "run" and f.session_id in w.silenced and f.kind == "continuation":
            if f.trigger == CREATE:
                yield f"{f.session_id} was woken after a stop, before its user wrote"
        elif f.machine == "session" and f.trigger == "resume":
            if not any(run.session_id == f.id and run.trigger == "user" for run in w.each(Run)):
                yield f"{f.id} left `stopped` with no message from its user"
            w.silenced.discard(f.id)
    for id in seen.stop_returned:
        if id in w.stopped and w.states[id] not in (*ENDED, DEAD_LETTER) and not w.get(Event, id):
            yield f"a stop returned while {id} was {w.states[id]}"
    for id in seen.working:
        if id in w.stopped or w.states.get(id) not in (ACTIVE, WAITING):
            yield f"the agent of {id} was never told to stop"


def one_turn_and_fair_lanes(w: Witness, seen: Seen) -> Iterator[str]:
    """A session runs one turn at a time, a lane no more than its permits, and nothing is overtaken for ever."""
    if seen.restarted:
        w.closing = False
        w.overtaken = {id: chats for id, chats in w.overtaken.items() if w.get(Event, id)}
    for f in seen.firings:
        if f.machine == "event":
            w.overtaken.pop(f.id, None)
        elif f.machine == "run" and f.target == ACTIVE:
            w.permits.add(f.id)
            yield from _admission_faults(w, seen, f)
        elif f.machine == "run" and (f.target == WAITING or f.target in ENDED):
            w.permits.discard(f.id)
    for id in seen.working:
        if id not in w.permits:
            yield f"the agent of {id} works without a permit"


def _admission_faults(w: Witness, seen: Seen, f: Firing) -> Iterator[str]:
    runs = w.each(Run)
    lane = next(run.lane for run in runs if run.id == f.id)
    holders = [run.id for run in runs if run.lane == lane and run.id in w.permits]
    if len(holders) > w.config.lanes[lane]:
        yield f"the {lane} lane has {w.config.lanes[lane]} permits, and {', '.join(holders)} all hold one"
    for run in runs:
        if run.session_id == f.session_id and run.id != f.id and w.states[run.id] in STARTED:
            yield f"{f.id} and {run.id} run at once in one session"
        if run.task_id and run.lane == lane and w.states[run.id] == QUEUED:
            served = w.overtaken.pop(run.id, ())
            if run.chat_id != f.chat_id and w.states[run.chat_id] != STOPPING and not w.closing:
                if f.chat_id in served:
                    yield f"{f.chat_id} was served twice while {run.id} waited"
                w.overtaken[run.id] = (*served, f.chat_id)
    for event in w.each(Event) if f.kind == "user" and f.trigger == "start" else ():
        if event.session_id == f.session_id and w.states[event.id] == PENDING and event.due_at <= f.at:
            w.overtaken[event.id] = turns = (*w.overtaken.get(event.id, ()), f.chat_id)
            if len(turns) > MAX_USER_TURNS_AHEAD:
                yield f"{event.id} was ready while {len(turns)} user turns began"


def only_users_speak_as_users(w: Witness, seen: Seen) -> Iterator[str]:
    """Only what the host submitted as a user message is ever stored, or shown, as one."""
    w.typed += [w.user_rows.pop(seq) for seq in seen.removed_rows if seq in w.user_rows]
    for row in seen.rows:
        if row.item.type == "user_message" or row.item.source == "user":
            if (row.session_id, row.item.text) in w.typed:
                w.typed.remove((row.session_id, row.item.text))
                w.rows[row.item.id] = row.seq
                w.user_rows[row.seq] = row.session_id, row.item.text
            else:
                yield f"{row.item.text!r} is stored as a user's message, which no user sent"
    for run_id, items in seen.shown:
        for item in items:
            if (item.type == "user_message" or item.source == "user") and (item.id not in w.rows or item.attempt):
                yield f"{run_id} was shown {item.text!r} as a user's message, which no user sent"
    for f in seen.firings:
        if f.kind == "user" and f.trigger == CREATE and not _was_asked(w, f.chat_id, "user"):
            yield f"{f.id} is a user's turn, though no user wrote"


def authority_never_grows(w: Witness, seen: Seen) -> Iterator[str]:
    """A child has no more tools, depth, budget or visibility than its parent. Work keeps its principal and route."""
    for work in seen.records:
        if w.addresses.setdefault(work.id, work.address) != work.address:
            yield f"{work.id} changed its principal or its route"
    for f in seen.firings:
        if f.machine == "session" or not (f.trigger in (CREATE, "take") or f.target == LEASED):
            continue
        work, run, task = w.live[f.id], w.get(Run, f.run_id), w.get(Task, f.task_id)
        if f.kind == "status":  # it tells whoever yielded about a task, which may be someone else's
            task = None
        kin = next((k for k in w.live.values() if k.origin_id == work.origin_id), None)
        for source in (run, task, kin):
            if source and source.address.principal != work.address.principal:
                yield f"{f.id} is for {work.address.principal}, but {source.id}, of its cause, is another's"
        # A result that a call returns goes wherever the caller answers.
        source = None if f.trigger == "claim" else run or task
        if source and source.address.route and work.address.route not in (None, source.address.route):
            yield f"{f.id} belongs to route {work.address.route}, but {source.id} to {source.address.route}"
        if isinstance(work, Task):
            yield from _child_faults(w, work, run, task)
        elif run and isinstance(work, Event) and (run.session_id, run.generation) != (f.session_id, work.generation):
            yield f"{run.id} was shown {f.id}, which belongs to another conversation"
        elif run and f.kind == "reply" and run.depth:
            yield f"{run.id}, a sub-agent, speaks to the chat"


def _child_faults(w: Witness, child: Task, run: Run | None, parent: Task | None) -> Iterator[str]:
    if run and child.depth != run.depth + 1:
        yield f"{child.id} has depth {child.depth}, and its parent {run.depth}"
    if max(child.depth, child.max_depth) > (parent.max_depth if parent else w.config.max_depth):
        yield f"{child.id} may go deeper than its parent allows"
    if parent and parent.tools is not None and (child.tools is None or set(child.tools) - set(parent.tools)):
        yield f"{child.id} has tools that {parent.id} lacks"
    if run and child.origin_id != run.origin_id and not child.retry_of:
        yield f"{child.id} has a budget apart from its parent's"


def nothing_runs_twice(w: Witness, seen: Seen) -> Iterator[str]:
    """Started work is never run again unless someone asks. The one exception is a continuation turn."""
    for id in seen.began:
        if id in w.begun:
            yield f"the agent of {id} was called twice"
        w.begun.add(id)
    for f in seen.firings:
        if f.trigger != CREATE:
            continue
        if f.machine == "task" and (task := w.get(Task, f.id)):
            request = "retry" if task.retry_of else None if w.get(Run, f.run_id) else "job"
            if request and not _was_asked(w, f.chat_id, request):
                yield f"nobody asked for {f.id}"
        elif f.kind in ("spawn", "job") and getattr(w.get(Task, f.task_id), "run_id", None) != f.id:
            yield f"{f.task_id} is run from the start again, as {f.id}"
        elif f.kind == "continuation" and not any(e.run_id == f.id and e.target == LEASED for e in seen.firings):
            yield f"{f.id} is a continuation with no event"
    if seen.restarted:
        fresh = {f.id for f in seen.firings if f.trigger == "start"}
        for run in w.each(Run):
            if w.states[run.id] in STARTED and run.id not in fresh:
                yield f"{run.id} goes on after a restart"


def _was_asked(w: Witness, chat_id: str, request: str) -> bool:
    if found := (chat_id, request) in w.asked:
        w.asked.remove((chat_id, request))
    return found


PROMISES: tuple[Callable[[Witness, Seen], Iterator[str]], ...] = (
    work_ends_once,  # first, since it brings the witness's states up to date for the rest
    one_completion_per_task,
    nothing_lost_or_doubled,
    stop_means_stop,
    one_turn_and_fair_lanes,
    only_users_speak_as_users,
    authority_never_grows,
    nothing_runs_twice,
)


def judge(w: Witness, seen: Seen) -> None:
    """Raise `Broken` for the first promise that doesn't hold, or else remember what was seen."""
    for f in seen.firings:
        if f.trigger == "stop":
            w.stopped.update(w.scope_of_stop(f.id, "all"))
            w.silenced.add(f.id)
    for work in seen.records:
        w.live[work.id] = work
    for promise in PROMISES:
        for why in promise(w, seen):
            raise Broken(promise.__name__, why)
    for work in seen.records:
        if w.states[work.id] in ENDED:
            w.forget(work.id)
