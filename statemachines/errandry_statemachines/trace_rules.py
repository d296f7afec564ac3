"""The rules between the machines. A check returns what is wrong, or None.

Some are judged as an entry comes, on the state before it. The rest wait for the end of its step, since
a step is atomic and its entries may pass through states that nobody can see.
"""

from collections.abc import Callable

from errandry_spec.journal import CREATE, JournalEntry, MachineName
from errandry_statemachines.states import (
    ACTIVE,
    BUSY,
    CANCELLING,
    DEAD_LETTER,
    LEASED,
    PENDING,
    STOPPED,
    STOPPING,
    SUCCEEDED,
    WAITING,
    WORKING,
)
from errandry_statemachines.tables import BY_JOURNAL_NAME
from errandry_statemachines.trace_ledger import STARTED, Ledger, Subject, quoted

RULES = {
    "format": "Each line is a journal entry, and all but a session's have a `kind`.",
    "order": "`seq` rises, and `step` is the `seq` of the first entry of the same step.",
    "machine": "Each entry is a step of its machine, or a creation in one of its initial states.",
    "continuity": "A subject is created once, moves from the state that it was left in, and never moves once ended.",
    "identity": "A subject's kind, chat, session and task never change.",
    "one-turn": "A session has one started run at a time.",
    "turn-state": "A task is working exactly while it has a started run. So is a chat busy, unless it is stopping.",
    "runs-once": "A task has one first run. Each other run is a continuation, which starts with an event.",
    "honest-success": "A task succeeds only if its first run did.",
    "one-completion": "A task writes exactly one completion event, to its requester, in the step that ends it.",
    "no-orphans": "No run, task or unread event outlives the task whose session it is in.",
    "live-author": "Only a run at work, and not cancelled, spawns, asks or replies. A sub-agent never replies.",
    "lease-holder": "An event is leased to the started run of its session, and the lease ends with that run.",
    "consume-on-success": "An event is consumed if its run succeeds, and charged an attempt only if its run fails.",
    "lease-returns": "A lease that fails or is released returns to the state that it was taken from.",
    "steering": "A message is taken by its session's started run, and unless released, ends with and like that run.",
    "stop-cancels": "A stop's own step cancels every run, holds the chat's events and withdraws its waiting replies.",
    "stop-silences": "What a stop hit never starts, succeeds or is sent again. A stopped chat takes no turn or event.",
    "stop-settles": "A chat is stopped only once all that the stop hit has ended, and only a user message resumes it.",
    "reset-forgets": "No event from before a reset, or of a task from before it, is presented after it.",
    "one-send": "A route has one send in flight.",
    "send-order": "A route's messages are sent in the order written. A replayed dead letter has lost its place.",
}

Check = Callable[[Ledger, Subject, JournalEntry], str | None]
Checks = dict[tuple[str, str], list[tuple[str, Check]]]  # by machine and trigger
AT_ONCE: Checks = {}
AT_STEP_END: Checks = {}


def _on(checks: Checks, rule: str, machine: MachineName, *triggers: str) -> Callable[[Check], Check]:
    """Apply a check to those triggers of a machine, or to all of them."""
    known = {CREATE, *(step.trigger for step in BY_JOURNAL_NAME[machine].steps)}
    assert rule in RULES and known.issuperset(triggers)

    def register(check: Check) -> Check:
        for trigger in triggers or known:
            checks.setdefault((machine, trigger), []).append((rule, check))
        return check

    return register


def _endings(machine: MachineName) -> set[str]:
    table = BY_JOURNAL_NAME[machine]
    return {step.trigger for step in table.steps if step.target in table.terminal}


def _own_session(ledger: Ledger, task: Subject) -> str:
    return ledger.own_sessions.get(task.first.id, "")


def _not_at_work(ledger: Ledger, subject: Subject, run_id: str | None, *also: str) -> str | None:
    """Why that isn't a run of the subject's session that may still act."""
    run = ledger.find("run", run_id)
    if run is None:
        unseen = run_id is not None and not subject.chat.complete and ("run", run_id) not in ledger.recently_ended
        return None if unseen else f"{subject} names run {quoted(run_id)}, which has ended or never was"
    if run.first.session_id != subject.first.session_id:
        return f"{subject} names {run}, which is of another session"
    return None if run.state in (ACTIVE, WAITING, *also) else f"{subject} names {run}, which is {run.state}"


@_on(AT_ONCE, "stop-silences", "run", "start")
def _starts_despite_stop(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    task, state = ledger.find("task", entry.task_id), run.chat.state
    if state == STOPPING or (state == STOPPED and run.is_chats_own):
        return f"{run} starts while its chat is {state}"
    return f"{run} starts, though it was stopped" if run.hit or (task and task.hit) else None


@_on(AT_ONCE, "stop-silences", "run", "succeed", "release")
@_on(AT_ONCE, "stop-silences", "task", "succeed")
@_on(AT_ONCE, "stop-silences", "message", "lease", "claim")
def _goes_on_despite_stop(ledger: Ledger, subject: Subject, entry: JournalEntry) -> str | None:
    return f"{subject} can't {entry.trigger}, since it was stopped" if subject.hit else None


@_on(AT_STEP_END, "stop-silences", "event", CREATE, "wake", "replay")
def _wakes_stopped_chat(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    if event.is_chats_own and event.state == PENDING and event.chat.state in (STOPPING, STOPPED):
        return f"{event} is pending, not held, though its chat is {event.chat.state}"
    return None


@_on(AT_STEP_END, "stop-cancels", "session", "stop")
def _stop_misses(ledger: Ledger, chat: Subject, entry: JournalEntry) -> str | None:
    for work in ledger.step.hit.pop(entry.id, ()):
        machine = work.first.machine
        # These end later: a task after its runs, a taken message with its taker, and a send in flight.
        ending = machine == "task" or (machine, work.state) in (("run", CANCELLING), ("message", LEASED))
        if work.hit and not ending and not (machine == "run" and work.holder):
            return f"the stop leaves {work} {work.state}"
    return None


@_on(AT_ONCE, "stop-settles", "session", "settle")
def _settles_early(ledger: Ledger, chat: Subject, entry: JournalEntry) -> str | None:
    work = ledger.stopping.first(entry.id)
    return f"{chat} is stopped while {work} is still {work.state}" if work else None


@_on(AT_ONCE, "stop-settles", "session", "resume")
def _resumes_unasked(ledger: Ledger, chat: Subject, entry: JournalEntry) -> str | None:
    run = ledger.queued.first(entry.id)
    asked = run.first.kind == "user" if run else not chat.chat.complete
    return None if asked else f"{chat} resumes with no user message queued"


@_on(AT_ONCE, "reset-forgets", "event", "lease", "claim")
def _outlives_reset(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    return f"{event} is from before a reset" if event.born_at < event.chat.reset_at else None


@_on(AT_ONCE, "one-turn", "run")
def _second_turn(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    other = ledger.turns.first(entry.session_id, besides=run)
    if other and (entry.target in STARTED or entry.source in STARTED):
        return f"{run} is started while {other} has the session"
    return None


@_on(AT_STEP_END, "turn-state", "run", "start", *_endings("run"))
@_on(AT_STEP_END, "turn-state", "task", "start", "yield", "resume")
@_on(AT_STEP_END, "turn-state", "session", "begin", "end")
def _owner_disagrees(ledger: Ledger, subject: Subject, entry: JournalEntry) -> str | None:
    owner: Subject | None = subject
    if entry.machine == "run":
        owner = ledger.find("session", entry.chat_id) if subject.is_chats_own else ledger.find("task", entry.task_id)
    never_started = entry.machine == "run" and not STARTED & {entry.source, entry.target}
    if owner is None or owner.state == STOPPING or never_started:
        return None
    turn = ledger.turns.first(owner.first.id if owner.first.machine == "session" else _own_session(ledger, owner))
    if turn and owner.state not in (BUSY, WORKING) and not owner.ended:
        return f"{owner} is {owner.state} while {turn} is {turn.state}"
    if turn is None and owner.state in (BUSY, WORKING):
        return f"{owner} is {owner.state} with no started run"
    return None


@_on(AT_ONCE, "runs-once", "run", CREATE)
def _runs_again(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    task = ledger.find("task", entry.task_id)
    if task and entry.kind != "continuation" and (task.first_run or not task.born_at):
        return f"{run} is a second first run of {task}"
    return None


@_on(AT_STEP_END, "runs-once", "run", "start")
def _continues_for_nothing(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    if entry.kind == "continuation" and entry.id not in ledger.step.given_events:
        return f"{run} is a continuation, and starts with no event"
    return None


@_on(AT_STEP_END, "honest-success", "task", "succeed")
def _succeeds_falsely(ledger: Ledger, task: Subject, entry: JournalEntry) -> str | None:
    run = task.first_run
    return f"{task} succeeds, though its first {run} is {run.state}" if run and run.state != SUCCEEDED else None


@_on(AT_ONCE, "one-completion", "event", CREATE)
def _completes_twice(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    other = entry.kind == "completion" and ledger.step.completions.get(entry.task_id)
    return f"{event} repeats {other}, the completion of task {quoted(entry.task_id)}" if other else None


@_on(AT_STEP_END, "one-completion", "event", CREATE)
def _completes_nothing(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    if entry.kind != "completion":
        return None
    task = ledger.find("task", entry.task_id)
    if task is None or not task.ended:
        return f"{event} is a completion, but task {quoted(entry.task_id)} doesn't end in this step"
    return None if task.first.session_id == entry.session_id else f"{event} doesn't go to the requester of {task}"


@_on(AT_STEP_END, "one-completion", "task", *_endings("task"))
def _ends_untold(ledger: Ledger, task: Subject, entry: JournalEntry) -> str | None:
    return None if entry.id in ledger.step.completions else f"{task} ends with no completion event in the same step"


@_on(AT_STEP_END, "no-orphans", "task", *_endings("task"))
def _leaves_orphan(ledger: Ledger, task: Subject, entry: JournalEntry) -> str | None:
    own = _own_session(ledger, task)
    left = ledger.turns.first(own) or ledger.queued.first(own) or ledger.outstanding.first(own)
    return f"{task} ends while {left} is {left.state}" if left else None


@_on(AT_STEP_END, "no-orphans", "run", CREATE)
@_on(AT_STEP_END, "no-orphans", "task", CREATE)
@_on(AT_STEP_END, "no-orphans", "event", CREATE, "replay")
def _born_orphan(ledger: Ledger, work: Subject, entry: JournalEntry) -> str | None:
    if work.is_chats_own or work.ended or work.state == DEAD_LETTER or not work.chat.complete:
        return None
    owned = entry.session_id in ledger.owned
    return None if owned else f"{work} is in session {quoted(entry.session_id)}, which no live task has"


@_on(AT_ONCE, "live-author", "task", CREATE)
def _spawned_late(ledger: Ledger, task: Subject, entry: JournalEntry) -> str | None:
    return None if entry.run_id is None else _not_at_work(ledger, task, entry.run_id)  # the host's has no run


@_on(AT_ONCE, "live-author", "message", CREATE)
def _speaks_late(ledger: Ledger, message: Subject, entry: JournalEntry) -> str | None:
    if entry.kind == "notice":
        return None
    task = ledger.find("task", entry.task_id)
    if entry.kind == "reply" and task and task.first.kind == "subagent":
        return f"{message} is a reply of {task}, a sub-agent"
    if entry.run_id is None and entry.task_id is not None:  # a job's answer
        may_answer = task.state == SUCCEEDED if task else not message.chat.complete
        return None if may_answer else f"{message} is of task {quoted(entry.task_id)}, which hasn't just succeeded"
    return _not_at_work(ledger, message, entry.run_id, SUCCEEDED)


@_on(AT_ONCE, "lease-holder", "event", "lease", "claim")
@_on(AT_ONCE, "steering", "run", "take")
def _given_to_nobody(ledger: Ledger, subject: Subject, entry: JournalEntry) -> str | None:
    return _not_at_work(ledger, subject, entry.run_id)


@_on(AT_ONCE, "lease-holder", "event", "consume", "fail", "release")
@_on(AT_ONCE, "steering", "run", "follow", "release")
def _wrong_holder(ledger: Ledger, subject: Subject, entry: JournalEntry) -> str | None:
    if subject.holder is None or entry.run_id != subject.holder:
        return f"{subject} names run {quoted(entry.run_id)}, but run {quoted(subject.holder)} has it"
    return None


def _outlives_holder(machine: MachineName) -> Check:
    def check(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
        held = ledger.held_by.first(entry.id) if run.ended else None
        return f"{run} ends, and still has {held}" if held and held.first.machine == machine else None

    return check


_on(AT_STEP_END, "lease-holder", "run", *_endings("run"))(_outlives_holder("event"))
_on(AT_STEP_END, "steering", "run", *_endings("run"))(_outlives_holder("run"))


@_on(AT_STEP_END, "consume-on-success", "event", "consume", "fail")
def _verdict_differs(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    run = ledger.find("run", entry.run_id)
    if run and run.ended and (run.state == SUCCEEDED) == (entry.trigger == "consume"):
        return None
    return f"{event} can't {entry.trigger}: run {quoted(entry.run_id)} is {run.state if run else 'not ending'}"


@_on(AT_ONCE, "consume-on-success", "event", "release", "hold", "discard")
def _unconsumed(ledger: Ledger, event: Subject, entry: JournalEntry) -> str | None:
    run = ledger.find("run", event.holder) if entry.source == LEASED else None
    return f"{event} isn't consumed, though {run} succeeded" if run and run.state == SUCCEEDED else None


@_on(AT_ONCE, "lease-returns", "event", "fail", "release")
@_on(AT_ONCE, "lease-returns", "message", "fail", "release")
def _returns_elsewhere(ledger: Ledger, letter: Subject, entry: JournalEntry) -> str | None:
    if letter.came_from and entry.target not in (letter.came_from, DEAD_LETTER):
        return f"{letter} becomes {entry.target}, though it was taken from {letter.came_from}"
    return None


@_on(AT_ONCE, "steering", "run", "take", "start", "cancel", "record")
def _taken_already(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    return run.holder and f"{run} can't {entry.trigger}: run {quoted(run.holder)} has taken it"


@_on(AT_STEP_END, "steering", "run", "follow")
def _follows_nobody(ledger: Ledger, run: Subject, entry: JournalEntry) -> str | None:
    taker = ledger.find("run", entry.run_id)
    if taker and taker.state == run.state:
        return None
    return f"{run} ends as {run.state}, and run {quoted(entry.run_id)}, which took it, doesn't"


@_on(AT_ONCE, "one-send", "message", "lease", "claim")
def _second_send(ledger: Ledger, message: Subject, entry: JournalEntry) -> str | None:
    other = ledger.in_flight.first(message.line)
    return f"{message} is sent while {other} is in flight" if other else None


@_on(AT_ONCE, "send-order", "message", "lease", "claim")
def _overtakes(ledger: Ledger, message: Subject, entry: JournalEntry) -> str | None:
    head = ledger.unsent.first(message.line)
    return f"{message} is sent before the older {head}" if message.in_order and head is not message else None
