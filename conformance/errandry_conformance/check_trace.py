"""`errandry-conformance check-trace FILE`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import TextIO

from errandry_statemachines.trace import RULES, TraceSummary, TraceViolation, check_trace

MAX_LINE_CHARS = 2**20
VALID, INVALID, UNREADABLE = 0, 1, 2


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="errandry-conformance check-trace",
        description="Check an orchestrator's journal against the machines and the rules between them.",
        epilog="Exits 0 if no rule is broken, 1 if one is, and 2 if the file isn't a readable trace.",
    )
    parser.add_argument("file", help="the journal as JSON Lines in UTF-8, or - for standard input")
    parser.add_argument("--at-rest", action="store_true", help="also fail if work is unfinished at the end")
    return parser


def _lines(stream: TextIO) -> Iterator[str]:
    for number, line in zip(count(1), iter(partial(stream.readline, MAX_LINE_CHARS + 1), "")):
        if len(line) > MAX_LINE_CHARS:
            raise TraceViolation(number, "format", f"the line is longer than {MAX_LINE_CHARS:,} characters")
        if (number == 1 and line.strip().startswith("[")) or line.rstrip() == "{":
            raise TraceViolation(number, "format", "a trace has one whole JSON object on each line, and no array")
        yield line.rstrip("\n")


def _describe(summary: TraceSummary) -> Iterator[str]:
    yield f"{summary.entries:,} entries in {summary.steps:,} steps break no rule."
    if not summary.whole:
        yield "The trace doesn't start at seq 1, so work that began before it is checked only from there on."
    if summary.unrouted:
        yield f"Messages with no route, whose order wasn't checked: {summary.unrouted:,}."
    if summary.unfinished:
        yield f"Unfinished at the end: {len(summary.unfinished):,}, the oldest being {summary.unfinished[0][:120]!r}."


def _say(stream: TextIO, text: str) -> None:
    print(text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8"), file=stream)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    piped = arguments.file == "-"
    name = "<stdin>" if piped else arguments.file
    try:
        with open(sys.stdin.fileno() if piped else name, encoding="utf-8-sig", closefd=not piped) as stream:
            summary = check_trace(_lines(stream))
    except TraceViolation as bad:
        unreadable = bad.rule == "format"
        report = f"{name}:{bad.line}: {bad.rule}: {bad.message}\n  The rule: {RULES[bad.rule]}"
        _say(sys.stderr if unreadable else sys.stdout, report)
        return UNREADABLE if unreadable else INVALID
    except UnicodeDecodeError:
        _say(sys.stderr, f"{name}: isn't UTF-8 text; save or export the trace as JSON Lines in UTF-8")
        return UNREADABLE
    except OSError as error:
        _say(sys.stderr, f"{name}: {error.strerror}")
        return UNREADABLE
    if not summary.entries:
        _say(sys.stderr, f"{name}: holds no entries, so nothing was checked")
        return UNREADABLE
    _say(sys.stdout, f"{name}: " + "\n".join(_describe(summary)))
    return INVALID if arguments.at_rest and summary.unfinished else VALID
