"""Checking any orchestrator's journal against the machines, and against the rules between them.

Time is linear. Memory follows the live work and the number of chats, plus a fixed window of ended ids.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from errandry_spec.journal import CREATE, JournalEntry
from errandry_spec.values import explain
from errandry_statemachines.states import DEAD_LETTER, HELD
from errandry_statemachines.tables import BY_JOURNAL_NAME
from errandry_statemachines.trace_ledger import Chat, Ledger, Subject, quoted
from errandry_statemachines.trace_rules import AT_ONCE, AT_STEP_END, RULES, Checks

__all__ = ["RULES", "Line", "TraceChecker", "TraceSummary", "TraceViolation", "check_trace"]

Line = JournalEntry | Mapping[str, Any] | str | bytes

_ARROWS = {
    name: {step[:3] for step in machine.steps} | {(CREATE, None, state) for state in machine.initial}
    for name, machine in BY_JOURNAL_NAME.items()
}
_IDENTITY = ("kind", "chat_id", "session_id", "task_id")


class TraceViolation(AssertionError):
    """The first bad line of a trace. `line` counts from 1, and `rule` is a key of `RULES`."""

    def __init__(self, line: int, rule: str, message: str) -> None:
        super().__init__(line, rule, message)
        self.line, self.rule, self.message = line, rule, message

    def __str__(self) -> str:
        return f"line {self.line}: {self.rule}: {self.message}"


class TraceSummary(NamedTuple):
    """What a trace that breaks no rule held."""

    entries: int
    steps: int
    whole: bool  # False if its head was pruned
    unfinished: list[str]  # ids of live runs and tasks, and of pending or leased events and messages
    unrouted: int  # messages with no `route`, whose order couldn't be checked


class TraceChecker:
    """Takes a trace a line at a time. After a `TraceViolation` it is of no further use."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._line = self._entries = self._steps = self._unrouted = 0
        self._last: JournalEntry | None = None
        self._whole = True
        self._step_is_whole = True
        self._step: list[tuple[int, Subject, JournalEntry]] = []

    def feed(self, line: Line) -> None:
        """Check an entry, or a line of JSON. A blank line is only counted."""
        self._line += 1
        if isinstance(line, str | bytes) and not line.strip():
            return
        entry = self._parse(line)
        self._check_order(entry)
        if (entry.trigger, entry.source, entry.target) not in _ARROWS[entry.machine]:
            arrow = f"{quoted(entry.trigger)} from {quoted(entry.source)} to {quoted(entry.target)}"
            raise self._violation("machine", f"{entry.machine} {quoted(entry.id)} has no step {arrow}")
        subject = self._subject(entry)
        self._judge(AT_ONCE, self._line, subject, entry)
        self._ledger.move(subject, entry, self._line)
        self._step.append((self._line, subject, entry))
        self._entries += 1
        self._unrouted += (entry.machine, entry.trigger, entry.route) == ("message", CREATE, None)

    def finish(self) -> TraceSummary:
        """Judge the last step, which must be complete. Further steps may still be fed."""
        self._close_step()
        unfinished = [
            subject.first.id
            for subject in self._ledger.subjects.values()
            if subject.first.machine != "session" and subject.state not in (HELD, DEAD_LETTER)
        ]
        return TraceSummary(self._entries, self._steps, self._whole, unfinished, self._unrouted)

    def _violation(self, rule: str, message: str) -> TraceViolation:
        return TraceViolation(self._line, rule, message)

    def _parse(self, line: Line) -> JournalEntry:
        try:
            text = isinstance(line, str | bytes)
            entry = JournalEntry.model_validate_json(line) if text else JournalEntry.model_validate(line)  # type: ignore[arg-type]
        except ValidationError as error:
            raise self._violation("format", explain(error).replace(" at line 1 column", " at column")) from None
        if entry.kind is None and entry.machine != "session":
            raise self._violation("format", f"kind: the entry of {entry.machine} {quoted(entry.id)} needs one")
        return entry

    def _check_order(self, entry: JournalEntry) -> None:
        last, self._last = self._last, entry
        if last is None:
            self._whole, self._step_is_whole, self._steps = entry.seq <= 1, entry.step == entry.seq, 1
            if entry.step > entry.seq or (self._whole and not self._step_is_whole):
                raise self._violation("order", f"step {entry.step} doesn't fit the first seq, {entry.seq}")
        elif entry.seq <= last.seq:
            raise self._violation("order", f"seq {entry.seq} follows seq {last.seq}")
        elif entry.step == entry.seq:
            self._close_step()
            self._steps += 1
        elif entry.step != last.step:
            raise self._violation("order", f"step {entry.step} is neither the open step, {last.step}, nor its own seq")

    def _close_step(self) -> None:
        for line, subject, entry in self._step if self._step_is_whole else ():
            self._judge(AT_STEP_END, line, subject, entry)
        self._step, self._step_is_whole = [], True
        self._ledger.close_step()

    def _judge(self, checks: Checks, line: int, subject: Subject, entry: JournalEntry) -> None:
        for rule, check in checks.get((entry.machine, entry.trigger), ()):
            if fault := check(self._ledger, subject, entry):
                raise TraceViolation(line, rule, fault)

    def _subject(self, entry: JournalEntry) -> Subject:
        subject = self._ledger.find(entry.machine, entry.id)
        if subject is None:
            return self._newcomer(entry)
        if entry.source != subject.state:
            claim = "is created again" if entry.trigger == CREATE else f"moves from {entry.source}"
            raise self._violation("continuity", f"{subject} {claim}, but it is {subject.state}")
        for name in _IDENTITY:
            if (was := getattr(subject.first, name)) != (now := getattr(entry, name)):
                raise self._violation("identity", f"{subject} changes its {name} from {quoted(was)} to {quoted(now)}")
        return subject

    def _newcomer(self, entry: JournalEntry) -> Subject:
        ledger, created = self._ledger, entry.trigger == CREATE
        if ending := ledger.recently_ended.get((entry.machine, entry.id)):
            raise self._violation("continuity", f"{entry.machine} {quoted(entry.id)} has already ended as {ending}")
        if entry.machine == "session" and not entry.id == entry.chat_id == entry.session_id:
            raise self._violation("identity", f"session {quoted(entry.id)} should be its own chat_id and session_id")
        chat = ledger.chats.get(entry.chat_id)
        if chat is None:
            complete = created and entry.machine == "session"
            if self._whole and not complete:
                raise self._violation("continuity", f"session {quoted(entry.chat_id)} was never created")
            chat = ledger.chats[entry.chat_id] = Chat(entry.chat_id, complete)
        if chat.complete and not created:
            raise self._violation("continuity", f"{entry.machine} {quoted(entry.id)} was never created, or has ended")
        return ledger.admit(entry, chat, self._line)


def check_trace(lines: Iterable[Line]) -> TraceSummary:
    """Check a whole trace, or one whose head was pruned. Raises `TraceViolation` at the first bad line."""
    checker = TraceChecker()
    for line in lines:
        checker.feed(line)
    return checker.finish()
