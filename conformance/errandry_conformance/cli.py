"""`errandry-conformance`. Whatever loads the engine is imported late, so that the worker can start first."""

import argparse
import math
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from errandry_conformance import known_failures
from errandry_conformance.results import Report
from errandry_conformance.settings import Settings
from errandry_conformance.supervisor import Progress, supervise
from errandry_spec.requirements import CAPABILITIES

_INTERRUPTED = 130


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="errandry-conformance",
        description="Test an executor against the specification. With no option, it tests errandry:LocalExecutor. "
        "A factory or a command finds the kit's scripted model in OPENAI_BASE_URL and OPENAI_API_KEY.",
        epilog="Exits 0 on conformance, 1 on a failed MUST, and 2 if a MUST couldn't be tested. "
        "`errandry-conformance check-trace FILE` checks an orchestrator's journal.",
    )
    add = parser.add_argument_group("what to test").add_mutually_exclusive_group().add_argument
    add("--executor", metavar="MODULE:FACTORY", help="FACTORY(agent) gives an executor, or an async context manager")
    add("--command", metavar="CMD", help="start a node that speaks the wire protocol on stdio")
    add("--listen", metavar="ADDRESS", help="wait at PORT or HOST:PORT for a node to dial in over WebSocket")

    add = parser.add_argument_group("which cases").add_argument
    add("--case", action="append", metavar="PATTERN", help="an id, tag, requirement or subject, or a glob; repeatable")
    add("--list", action="store_true", help="list the cases, and run none")
    add(
        "--capability", action="append", choices=CAPABILITIES, help="one that the executor or its hello doesn't declare"
    )
    add("--known-failures", type=Path, metavar="FILE", help="ids of cases that fail, one to a line")
    add("--seed", type=int, help="for the generated cases (default: %(default)s)")
    add("--examples", type=_count, metavar="N", help="how many scenarios to generate (default: %(default)s)")

    add = parser.add_argument_group("reports").add_argument
    add("--json", type=_writable, metavar="FILE", help="write every result as JSON")
    add("--junit", type=_writable, metavar="FILE", help="write JUnit XML")
    add("--html", type=_writable, metavar="FILE", help="write one page with the requirements and each failure")
    add("--transcript", metavar="FILE", help="write every frame on a node's link")
    add("-v", "--verbose", action="store_true", help="show every case, and each failure's whole timeline")

    add = parser.add_argument_group("tuning").add_argument
    add("--model-address", metavar="ADDRESS", help="where the scripted model listens (default: a free loopback port)")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for each thing the executor does (default: %(default)s)")
    add("--start-timeout", type=_seconds, metavar="SECONDS", help="for it to come up (default: %(default)s)")
    add("--quiet-window", type=_seconds, metavar="SECONDS", help="to see that it does nothing (default: %(default)s)")
    add("--jobs", type=_count, metavar="N", help="the most cases at once (default: %(default)s)")
    parser.set_defaults(**vars(Settings()))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        code = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        from errandry.cli import after_broken_pipe

        return after_broken_pipe()
    return code


def _run(argv: list[str]) -> int:
    if argv[:1] == ["check-trace"]:
        from errandry_conformance import check_trace

        return check_trace.main(argv[1:])
    options = parser().parse_args(argv)
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    if settings.transcript and not settings.is_node:
        parser().error("--transcript needs --command or --listen; --verbose shows a failure's timeline")
    try:
        known = known_failures.read(options.known_failures) if options.known_failures else []
        if options.list:
            from errandry_conformance.cases import select
            from errandry_conformance.reports.terminal import show_cases

            show_cases([case.result() for case in select(settings.case, on_node=True)])
            return 0
    except (OSError, UnicodeError, LookupError) as error:
        parser().error(str(error))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        report = supervise(settings, _progress)
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
    return _publish(known_failures.applied(report, known, every_case=not settings.case), options)


def _progress(target: str) -> Progress:
    from errandry_conformance.reports import terminal

    return terminal.progress(target)


def _publish(report: Report, options: argparse.Namespace) -> int:
    from errandry_conformance.reports import files, terminal

    for path, render in ((options.json, files.as_json), (options.junit, files.as_junit), (options.html, files.as_html)):
        if path:
            path.write_text(render(report), encoding="utf-8", errors="replace")
    terminal.show(report, verbose=options.verbose)
    return report.exit_code


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"should be a whole number above 0, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 3600:
        raise argparse.ArgumentTypeError(f"should be a number of seconds above 0 and up to 3600, not {text!r}")
    return seconds


def _writable(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} should be a file in a folder that exists")
    return path
