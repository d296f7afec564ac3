"""Tables and pages for an operator."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from errandry.cli import render
from errandry.cli.render import block, line
from errandry_spec.journal import JournalEntry
from errandry_spec.models import BackgroundTask, Delivery, Item

_ROOM_FOR_TEXT = 20
_WIDEST_COLUMN = 28
_LONGEST_VALUE = 4000


@dataclass
class Listing:
    """A table whose last column is text. In a narrow window the columns before that give way, from the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [
            min(max(len(heading), *(row[index].cell_len for row in self.rows)), _WIDEST_COLUMN)
            for index, heading in enumerate(self.headings[:-1])
        ]
        while len(widths) > 2 and sum(widths) + len(widths) + _ROOM_FOR_TEXT > options.max_width:
            widths.pop()
        widths.append(max(options.max_width - sum(widths) - len(widths), 1))
        for cells in ([line(heading, "bold") for heading in self.headings], *self.rows):
            shown = [cell.copy() for cell in (*cells[: len(widths) - 1], cells[-1])]
            for cell, width in zip(shown, widths, strict=True):
                cell.truncate(width, overflow="ellipsis", pad=cell is not shown[-1])
            yield line("").append_text(Text(" ").join(shown))


def _age(moment: datetime) -> Text:
    return line(render.span((datetime.now(UTC) - moment).total_seconds()))


def _chat_of(task: BackgroundTask) -> str:
    return task.requester_session_id.split(":task_")[0] if task.parent_task_id else task.requester_session_id


def task_table(tasks: Sequence[BackgroundTask]) -> RenderableType:
    rows = [
        (
            line(task.task_id),
            render.task_state(task),
            _age(task.created_at),
            line(_chat_of(task)),
            line(render.elapsed(task)),
            line("" if task.status == "succeeded" else task.reason or ""),
            render.task_title(task),
        )
        for task in tasks
    ]
    return Listing(("TASK", "STATE", "AGE", "CHAT", "RAN", "REASON", "TITLE"), rows) if rows else line("No tasks.")


def task_trees(tasks: Sequence[BackgroundTask]) -> RenderableType:
    """The newest tree first, like the table."""
    return Group(*reversed(render.task_tree(tasks).renderables)) if tasks else line("No tasks.")


def letter_table(letters: Sequence[Delivery]) -> RenderableType:
    rows = [
        (
            line(letter.id),
            render.state(letter.state),
            line(letter.session_id),
            line(letter.kind),
            line(letter.reason or ""),
            line(str(letter.attempts)),
            _age(letter.item.created_at),
            line(letter.item.text),
        )
        for letter in letters
    ]
    headings = ("ID", "STATE", "SESSION", "KIND", "REASON", "TRIES", "AGE", "TEXT")
    return Listing(headings, rows) if rows else line("Nothing is waiting.")


def _fields(record: BaseModel) -> Iterable[tuple[str, str]]:
    """What is set, with the fields of inner models among the rest."""
    for name, value in record:
        if isinstance(value, BaseModel):
            yield from ((f"{name}.{inner}", text) for inner, text in _fields(value))
        elif isinstance(value, datetime):
            yield name, f"{value.astimezone():%Y-%m-%d %H:%M:%S %z}"
        elif value and not (name == "summary" and isinstance(record, BackgroundTask) and record.result):
            yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def page(record: BaseModel, below: Sequence[BackgroundTask], history: Sequence[Item]) -> RenderableType:
    fields = Table.grid(Column(style="dim", overflow="fold"), Column(overflow="fold"), padding=(0, 1))
    for name, text in _fields(record):
        rest = f"… ({len(text):,} characters; --json has them all)" if len(text) > _LONGEST_VALUE else ""
        fields.add_row(block(name), block(text[:_LONGEST_VALUE] + rest))
    steps = [(_age(item.created_at), line(item.type), line(f"{item.name or ''} {item.text}")) for item in history]
    parts: list[RenderableType] = [fields]
    if below:
        parts += [Text(), render.task_tree(below)]
    if steps:
        parts += [Text(), Listing(("AGE", "STEP", "TEXT"), steps)]
    return Group(*parts)


def journal_line(entry: JournalEntry) -> str:
    change = f"{entry.source} -{entry.trigger}-> {entry.target}" if entry.source else f"new, {entry.target}"
    reason = f" ({entry.reason})" if entry.reason else ""
    at = datetime.fromtimestamp(entry.at)
    return f"{entry.seq:>6} {at:%m-%d %H:%M:%S} {line(entry.id).plain:<22} {change}{reason}"
