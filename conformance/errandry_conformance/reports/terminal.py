"""The report in a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from errandry.cli.render import block, line, new_console
from errandry_conformance.results import STAYS_UP, Report, Result
from errandry_spec.requirements import AREAS, REQUIREMENTS, TAGS

_MARKS = {"passed": (".", "green"), "failed": ("F", "bold red"), "not_run": ("-", "yellow")}
_LAST_MOMENTS = 6


@contextmanager
def progress(target: str) -> Iterator[tuple[Callable[[str], object], Callable[[int, int], object]]]:
    console = new_console()
    console.print(block(f"Testing {target}", "bold"))
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        cases = bar.add_task("", total=None)
        yield (
            lambda notice: console.print(block(notice), soft_wrap=True),
            lambda done, total: bar.update(cases, completed=done, total=total),
        )


def show_cases(cases: Sequence[Result]) -> None:
    console = new_console()
    for case in cases:
        names = Text.assemble((case.id, "bold"), "  ", " ".join([*case.requirements, *case.tags]))
        console.print(names, soft_wrap=True)
        console.print(Padding.indent(block(case.summary), 4))
    console.print("\nTags", style="bold")
    for tag, meaning in TAGS.items():
        if any(tag in case.tags for case in cases):
            console.print(f"{tag:7} {meaning}", soft_wrap=True)


def show(report: Report, *, verbose: bool) -> None:
    console = new_console()
    if not report.problem:
        console.print(Padding(_every_case(report) if verbose else _by_area(report), (1, 0), expand=False))
        explained: set[str] = set()
        for case in report.failed:
            _show_failure(
                console, report, case, None if verbose else 0 if explained & {*case.requirements} else _LAST_MOMENTS
            )
            explained.update(case.requirements)
        for why, count in Counter(_why_not_run(case) for case in report.cases if case.outcome == "not_run").items():
            console.print(block(f"{count} {why}", "yellow"))
        console.print(f"Executor: {report.tally('executor')}. Orchestrator: {report.tally('orchestrator')}.")
    if report.output.strip() and (verbose or report.problem or {"RUN-1", STAYS_UP} & {*report.breached}):
        console.print("\nThe end of the executor's output:", style="bold")
        console.print(Padding.indent(block(report.output.strip(), "dim"), 2), "")
    style = ("bold green", "bold red", "bold yellow")[report.exit_code]
    console.print(Text.assemble(block(report.verdict, style), (f" ({report.seconds:.1f} s)", "dim")), soft_wrap=True)


def _why_not_run(case: Result) -> str:
    if case.blocked_by:
        return f"not run, for want of {case.blocked_by}."
    return f"not {'run' if case.applies else 'applicable'}. {case.message}"


def _by_area(report: Report) -> Table:
    marks: dict[str, Text] = {}
    for case in report.cases:
        marks.setdefault(REQUIREMENTS[case.requirements[0]].area, Text()).append(*_MARKS[case.outcome])
    table = Table.grid(padding=(0, 2))
    for area, title in AREAS.items():
        if area in marks:
            table.add_row(Text(area, "bold"), title, marks[area])
    return table


def _every_case(report: Report) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for case in report.cases:
        outcome = Text(case.outcome.replace("_", " "), _MARKS[case.outcome][1])
        table.add_row(outcome, case.id, " ".join(case.requirements), Text(f"{case.seconds:.2f} s", "dim"))
    return table


def _show_failure(console: Console, report: Report, case: Result, moments: int | None) -> None:
    label = "KNOWN FAILURE" if case.known else "FAILED" if case.level == "MUST" else "WARNING"
    console.print(Text.assemble((label, "bold red" if label == "FAILED" else "bold yellow"), " ", (case.id, "bold")))
    if not case.known:
        table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
        for id in case.requirements:
            table.add_row(id, block(REQUIREMENTS[id].text))
        table.add_row("Expected", block(case.expected))
        table.add_row("Happened", block(case.happened))
        for index, moment in enumerate(case.timeline if moments is None else case.timeline[::-1][:moments][::-1]):
            draw = block if moments is None else line
            table.add_row("" if index else "Timeline", draw(f"{moment.actor}: {moment.text}", "dim"))
        console.print(Padding.indent(table, 2))
        console.print(Text.assemble(("  Rerun     ", "bold"), block(report.rerun(case))), soft_wrap=True)
    console.print()
