"""The trace checker: stories that keep the rules, and for every check a story that breaks it."""

import tracemalloc
from itertools import count

import pytest

from errandry_spec.journal import JournalEntry
from errandry_statemachines import BY_JOURNAL_NAME, trace_ledger
from errandry_statemachines.trace import RULES, TraceChecker, TraceViolation, check_trace
from errandry_statemachines.trace_rules import AT_ONCE, AT_STEP_END

MACHINES = {"c": "session", "r": "run", "t": "task", "e": "event", "m": "message"}
KINDS = {"session": None, "run": "user", "task": "subagent", "event": "signal", "message": "reply"}


def journal(story):
    """A story has a step on each line, with `;` between its entries: `id trigger [field=value ...]`.

    An id's first letter gives its machine. A subject keeps its fields, and `to` defaults to the first arrow.
    """
    subjects, entries = {}, []
    for line in story.strip().splitlines():
        step = len(entries) + 1
        for firing in filter(str.strip, line.split(";")):
            id, trigger, *pairs = firing.replace("!", "").split()
            name = MACHINES[id[0]]
            fresh = {"machine": name, "id": id, "to": None, "kind": KINDS[name], "chat_id": "c", "session_id": "c"}
            before = subjects.get(id, fresh | ({"route": "a"} if name == "message" else {}))
            source, machine = None if trigger == "create" else before["to"], BY_JOURNAL_NAME[name]
            target = next((s.target for s in machine.steps if s[:2] == (trigger, source)), machine.initial[0])
            entry = before | {"seq": len(entries) + 1, "step": step, "at": 0, "trigger": trigger, "reason": None}
            entry |= {"from": source, "to": target, "bad": "!" in firing}
            for key, value in (pair.split("=") for pair in pairs):
                entry[key] = None if value == "null" else value
            subjects[id] = entry
            entries.append(entry)
    return entries


TURN = "c create; r1 create; r1 start; c begin\n"
IN_T1 = "session_id=s1 task_id=t1"
SPAWN = f"t1 create run_id=r1; r2 create kind=spawn {IN_T1}"
CHILD = f"{TURN}{SPAWN}; r2 start; t1 start\n"
COMPLETION = "e1 create kind=completion task_id=t1"
LEASED = f"{TURN}e1 create\ne1 lease run_id=r1\n"
TAKEN = f"{TURN}r2 create\nr2 take run_id=r1\n"
TWO_REPLIES = f"{TURN}m1 create run_id=r1; m2 create run_id=r1\n"
STOPPED = "c create; c stop; c settle\n"
JOB = f"t1 create kind=cron; r2 create kind=job {IN_T1}; r2 start; t1 start\n"

GOOD = {
    "round trip": f"""{CHILD} r1 succeed; c end
        r2 succeed; t1 succeed; {COMPLETION}; r3 create kind=continuation; r3 start; c begin; e1 lease run_id=r3
        r3 succeed; e1 consume; c end; m1 create run_id=r3; m1 lease
        m1 consume""",
    "stop": f"""{CHILD} m1 create run_id=r1; m1 lease; m2 create run_id=r1; r3 create; r3 take run_id=r1
        c stop; r1 cancel; r2 cancel; m2 discard
        r4 create
        r2 settle to=cancelled; t1 cancel; {COMPLETION} to=held
        r1 settle to=cancelled; r3 follow to=cancelled
        m1 consume; c settle; c resume; r4 start; c begin; e1 lease run_id=r4
        r4 fail; e1 fail to=held; c end; m3 create kind=notice run_id=r4; m3 lease
        m3 consume""",
    "a job answers in a stopped chat": f"""{STOPPED}{JOB}
        r2 succeed; t1 succeed; {COMPLETION} to=consumed; m1 create {IN_T1}; m1 lease
        m1 consume""",
    "nesting": f"""{CHILD} r1 succeed; c end
        t2 create run_id=r2 {IN_T1}; r3 create kind=spawn session_id=s2 task_id=t2; r3 start; t2 start
        r2 succeed; t1 yield
        r3 fail; t2 fail; e2 create kind=completion session_id=s1 task_id=t2
        r4 create kind=continuation {IN_T1}; r4 start; t1 resume; e2 lease run_id=r4
        r4 succeed; e2 consume; t1 succeed; {COMPLETION} to=held""",
    "routes are independent, and a replay has lost its place": f"""{TWO_REPLIES} m3 create run_id=r1 route=b; m3 lease
        r1 succeed; c end; m1 lease
        m1 fail to=dead_letter; m1 replay; m2 lease
        m2 consume; m3 consume; m1 lease
        m1 consume""",
}
# The entry that must be named is marked with `!`.
BAD = [
    ("format", "c create; !r1 create kind=null"),
    ("format", "c create; !r1 create machine=rocket"),
    ("order", "c create; !r1 create seq=1"),
    ("order", "c create; r1 create; !r2 create step=2"),
    ("order", "!c create step=0"),
    ("machine", "c create; r1 create; !r1 succeed to=succeeded"),
    ("machine", "c create; !r1 create to=active"),
    ("continuity", f"{TURN}!r1 resume from=waiting to=active"),
    ("continuity", f"{TURN}!r1 create"),
    ("continuity", f"{TURN}r1 succeed; c end\n!r1 fail from=active to=failed"),
    ("continuity", f"{TURN}r1 succeed; c end\n!r1 create"),
    ("continuity", "c create; !r1 start from=queued to=active"),
    ("continuity", "!r1 create"),
    ("identity", f"{TURN}!r1 wait session_id=elsewhere"),
    ("identity", "!c create chat_id=other"),
    ("one-turn", f"{TURN}r2 create; !r2 start"),
    ("turn-state", "c create; r1 create; !r1 start"),
    ("turn-state", f"{TURN}!r1 succeed"),
    ("turn-state", "c create; !c begin"),
    ("turn-state", f"{CHILD}!t1 yield"),
    ("turn-state", f"{CHILD}!r2 succeed"),
    ("runs-once", f"{CHILD}r2 lose; t1 yield; !r3 create kind=spawn {IN_T1}"),
    ("runs-once", "c create; r1 create kind=continuation; !r1 start; c begin"),
    ("honest-success", f"{CHILD}r2 fail; !t1 succeed; {COMPLETION}"),
    ("one-completion", f"{CHILD}r2 succeed; !t1 succeed\n{COMPLETION}"),
    ("one-completion", f"{CHILD}!{COMPLETION}"),
    ("one-completion", f"{CHILD}r2 succeed; t1 succeed; {COMPLETION}; !e2 create kind=completion task_id=t1"),
    ("one-completion", f"{CHILD}r2 succeed; t1 succeed; {COMPLETION}\n!e2 create kind=completion task_id=t1"),
    ("one-completion", f"{CHILD}r2 succeed; t1 succeed; !{COMPLETION} session_id=s9"),
    ("no-orphans", f"{CHILD}!t1 cancel; {COMPLETION}"),
    ("no-orphans", f"{TURN}{SPAWN}\n!t1 cancel; {COMPLETION}"),
    ("no-orphans", f"{CHILD}t2 create run_id=r2 {IN_T1}\nr2 fail; !t1 fail; {COMPLETION}"),
    ("no-orphans", f"{CHILD}e2 create session_id=s1\nr2 succeed; !t1 succeed; {COMPLETION}"),
    ("no-orphans", f"{CHILD}r2 succeed; t1 succeed; {COMPLETION}\n!e2 create session_id=s1"),
    ("live-author", f"{TURN}r1 cancel\n!t1 create run_id=r1"),
    ("live-author", f"{TURN}r1 succeed; c end\n!m1 create run_id=r1"),
    ("live-author", f"{TURN}r1 fail; c end; !m1 create run_id=r1"),
    ("live-author", f"{CHILD}!m1 create run_id=r2 {IN_T1}"),
    ("live-author", f"c create; {JOB}r2 fail; t1 fail; {COMPLETION} to=consumed; !m1 create {IN_T1}"),
    ("lease-holder", f"{TURN}e1 create; !e1 lease"),
    ("lease-holder", f"{CHILD}e1 create; !e1 lease run_id=r2"),
    ("lease-holder", f"{LEASED}!e1 release run_id=r0 to=pending"),
    ("lease-holder", f"{LEASED}!r1 succeed; c end"),
    ("consume-on-success", f"{LEASED}!e1 consume"),
    ("consume-on-success", f"{LEASED}r1 fail; !e1 consume; c end"),
    ("consume-on-success", f"{LEASED}r1 succeed; !e1 fail to=pending; c end"),
    ("consume-on-success", f"{LEASED}r1 succeed; !e1 release to=pending; c end"),
    ("lease-returns", f"{TURN}e1 create to=held; e1 lease run_id=r1\nr1 fail; !e1 fail to=pending; c end"),
    ("steering", "c create; r1 create; r2 create; !r2 take run_id=r1"),
    ("steering", f"{TAKEN}!r2 take"),
    ("steering", f"{TAKEN}!r1 succeed; c end"),
    ("steering", f"{TAKEN}r1 fail; !r2 follow to=succeeded; c end"),
    ("steering", f"{TURN}r2 create; !r2 follow"),
    ("stop-cancels", f"{CHILD}!c stop; r1 cancel"),
    ("stop-cancels", f"{LEASED}!c stop; r1 cancel"),
    ("stop-cancels", f"{TURN}r2 create\n!c stop; r1 cancel"),
    ("stop-cancels", f"{TWO_REPLIES}!c stop; r1 cancel; m1 discard"),
    ("stop-silences", f"{STOPPED}r1 create; !r1 start"),
    ("stop-silences", f"{TURN}c stop; r1 cancel\nt1 create kind=cron; r2 create kind=job {IN_T1}; !r2 start"),
    ("stop-silences", f"{STOPPED}!e1 create"),
    ("stop-silences", f"{TURN}c stop; !r1 succeed"),
    ("stop-silences", f"{TWO_REPLIES}m1 lease\nc stop; r1 cancel; m2 discard\nm1 fail to=pending; !m1 lease"),
    ("stop-settles", f"{TURN}c stop; r1 cancel\n!c settle"),
    ("stop-settles", f"{STOPPED}!c resume"),
    (
        "reset-forgets",
        f"""{CHILD}c stop reason=reset; r1 cancel; r2 cancel
        r1 settle; r2 settle; t1 cancel; {COMPLETION} to=held; c settle
        r3 create; c resume; r3 start; c begin; !e1 lease run_id=r3""",
    ),
    ("one-send", f"{TWO_REPLIES}m1 lease; !m2 lease"),
    ("send-order", f"{TWO_REPLIES}m1 lease\nm1 fail to=pending; !m2 lease"),
]


@pytest.mark.parametrize("story", GOOD.values(), ids=GOOD)
def test_a_good_trace_passes_whole_and_with_any_head_pruned(story):
    entries = journal(story)
    assert check_trace(entries) == (len(entries), len({entry["step"] for entry in entries}), True, [], 0)
    for cut in range(1, len(entries)):
        assert check_trace(entries[cut:])[2:4] == (False, [])


@pytest.mark.parametrize(("rule", "story"), BAD, ids=[rule for rule, _ in BAD])
def test_a_broken_rule_is_named_with_its_line(rule, story):
    entries = journal(story)
    with pytest.raises(TraceViolation) as caught:
        check_trace(entries)
    assert (caught.value.rule, [caught.value.line]) == (rule, [n for n, e in enumerate(entries, 1) if e["bad"]])


def test_every_rule_and_every_check_is_broken_by_some_story(monkeypatch):
    idle = set()

    def watched(rule, check):
        idle.add((rule, check))
        return rule, lambda *arguments: (fault := check(*arguments)) and (idle.discard((rule, check)) or fault)

    for checks in (AT_ONCE, AT_STEP_END):
        for key, listed in checks.items():
            monkeypatch.setitem(checks, key, [watched(*each) for each in listed])
    for _, story in BAD:
        with pytest.raises(TraceViolation):
            check_trace(journal(story))
    assert not idle and {rule for rule, _ in BAD} == set(RULES)


@pytest.mark.parametrize(
    ("rule", "tail"),
    [
        ("one-completion", "r2 succeed; t1 succeed"),
        ("continuity", "r1 succeed; c end\nr1 fail from=active to=failed"),
        ("one-turn", "r3 create; r3 start\nr1 wait"),
        ("stop-silences", "c stop\nr1 succeed"),
    ],
)
def test_work_from_a_pruned_head_is_still_judged(rule, tail):
    with pytest.raises(TraceViolation, match=rule):
        check_trace(journal(CHILD + tail)[len(journal(CHILD)) :])


def test_objects_and_json_are_alike_and_blank_lines_count():
    objects = [JournalEntry.model_validate(entry) for entry in journal(f"{TURN}r2 create; r2 start")]
    lines = ["", *(entry.model_dump_json() for entry in objects)]
    for given, line in ((objects, 6), (lines, 7), (map(str.encode, lines), 7)):
        with pytest.raises(TraceViolation, match=f"^line {line}: one-turn: run r2 is started while run r1 has"):
            check_trace(given)


def test_the_summary_tells_what_is_unfinished_and_what_went_unchecked():
    summary = check_trace(journal(f"{CHILD}e1 create to=held; m1 create run_id=r1 route=null; m1 lease"))
    assert (summary.unfinished, summary.unrouted) == (["r1", "t1", "r2", "m1"], 1)


def test_memory_stays_flat_while_work_comes_and_goes(monkeypatch):
    monkeypatch.setattr(trace_ledger, "ENDED_IDS_KEPT", 10)
    first, *trip = journal(GOOD["round trip"].replace("c create;", "c create\n"))
    checker, trips, sizes = TraceChecker(), count(), []
    checker.feed(first)
    tracemalloc.start()
    for _ in range(2):
        for number in (next(trips) for _ in range(100)):
            for entry in trip:
                ids = {k: f"{v}.{number}" for k, v in entry.items() if k.endswith("id") and v not in ("c", None)}
                checker.feed(entry | ids | {key: entry[key] + number * len(trip) for key in ("seq", "step")})
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert checker.finish().unfinished == [] and sizes[1] - sizes[0] < 5000
