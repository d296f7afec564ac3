"""The audit can fail: each check catches a log, or a file, that was falsified to break its promise."""

import asyncio
import copy

import pytest
from faults.audit import Audit
from faults.load import Load

from errandry_statemachines.trace import TraceViolation, check_trace


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    path, log = tmp_path_factory.mktemp("audit") / "bot.db", []

    async def live():
        load = Load(path, "audit", log.append)
        async with load.bot:
            while not {"stopped", "said", "ended"} <= {record["what"] for record in log} or len(log) < 1500:
                await load.users(20)
            await load.bot.idle()

    asyncio.run(live())
    return Audit(path, log).check()


def each(records, **changes):
    for record in records:
        record.update(changes)


def everything_starts_after_the_stops(audit):
    audit.log["started"] += [start | {"at": 10**9} for start in audit.log["started"]]


FALSEHOODS = {
    "acknowledged and lost": lambda audit: audit.log["accepted"].append({"id": "run_0", "at": 0}),
    "one key, two runs": lambda audit: each(audit.log["accepted"], key="same"),
    "a terminal state changed": lambda audit: each(audit.log["ended"], status="lost"),
    "started before that was on disk": lambda audit: audit.log["started"].append({"id": "run_0"}),
    "rows and journal differ": lambda audit: each(audit.tasks.values(), state="lost"),
    "completions differ": lambda audit: each(audit.events.values(), kind="signal"),
    "consumed unseen": lambda audit: audit.log["shown"].clear(),
    "presented after it was consumed": lambda audit: audit.log["shown"].extend(
        [shown | {"run": "run_0"} for shown in audit.log["shown"]]
    ),
    "each dead letter gets one notice": lambda audit: each(
        audit.messages.values(), code="dead_letter", data={"event_id": "event_0"}
    ),
    "a reply is lost or doubled": lambda audit: each(audit.log["said"], text="never stored"),
    "marked as sent, and never was": lambda audit: audit.log["delivered"].clear(),
    "sent after": lambda audit: audit.log["offered"].reverse(),
    "after a stop": everything_starts_after_the_stops,
    "two turns at once": lambda audit: each(audit.log["started"], overlaps=True),
    "a user row is forged": lambda audit: each(audit.history, type="user_message"),
    "a user's words are lost": lambda audit: audit.history.clear(),
    "more tools": lambda audit: each(audit.log["started"], tools=["shell"]),
    "too deep": lambda audit: each(audit.log["started"], depth=3),
    "another principal": lambda audit: each((s for s in audit.log["started"] if s["depth"]), principal="eve"),
    "run twice": lambda audit: audit.log["started"].append(audit.log["started"][0]),
}


@pytest.mark.parametrize("complaint", FALSEHOODS)
def test_the_audit_catches(honest, complaint):
    audit = copy.deepcopy(honest, {id(honest.journal): honest.journal})
    FALSEHOODS[complaint](audit)
    with pytest.raises(AssertionError, match=complaint):
        audit.check()


def test_the_trace_checker_passes_any_tail_of_a_real_journal(honest):
    journal = honest.journal
    ends = [number for number, entry in enumerate(journal) if entry.seq == entry.step]
    for start in range(1, len(journal) - 1, 5):
        end = next((end for end in ends if end > start + 100), len(journal))
        assert not check_trace(journal[start:end]).whole


def test_the_trace_checker_notices_a_dropped_entry(honest):
    journal = honest.journal
    moves = [entry for entry in journal if entry.machine in ("run", "task") and entry.source in ("active", "working")]
    for dropped in moves[:40]:
        with pytest.raises(TraceViolation):
            check_trace(entry for entry in journal if entry is not dropped)
