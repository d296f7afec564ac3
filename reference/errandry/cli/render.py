"""Text for a terminal. What a user or a model wrote is shown, and never obeyed."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import IO

from rich.console import Console, Group
from rich.text import Text
from rich.tree import Tree

from errandry_spec.models import BackgroundTask

# Controls but for tab and newline, the marks that reorder text, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_BREAK = re.compile("\r\n|[\u2028\u2029]")
_LONGEST_LINE = 1000  # more than a terminal shows, and quick to measure
_STYLES = {
    "green": ("succeeded", "consumed"),
    "cyan": ("working", "active", "leased"),
    "yellow": ("yielded", "waiting", "cancelling", "cancelled", "held"),
    "red": ("failed", "timed_out", "lost", "dead_letter"),
}


def new_console(file: IO[str] | None = None) -> Console:
    """A console that reads no markup or emoji codes, even in a plain string."""
    return Console(file=file, markup=False, emoji=False, highlight=False)


def clean(text: str) -> str:
    """Replace each character that a terminal would act on with U+FFFD, so that nothing is hidden either."""
    return _UNSAFE.sub("\ufffd", _LINE_BREAK.sub("\n", text))


def block(text: str, style: str = "") -> Text:
    """The whole text, wrapped to the window."""
    return Text(clean(text), style, overflow="fold")


def line(text: str, style: str = "") -> Text:
    """The text on one line, cut to the window."""
    return Text(" ".join(clean(text[:_LONGEST_LINE]).split()), style, no_wrap=True, overflow="ellipsis")


def state(name: str) -> Text:
    return line(name, next((style for style, names in _STYLES.items() if name in names), ""))


def task_state(task: BackgroundTask) -> Text:
    return state(task.phase or task.status)


def span(seconds: float) -> str:
    """A length of time in its largest unit."""
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size:.0f}{unit}" for unit, size in units if seconds >= size), f"{max(seconds, 0):.0f}s")


def elapsed(task: BackgroundTask) -> str:
    """How long the task has worked; empty if it never started."""
    return span(((task.ended_at or datetime.now(UTC)) - task.started_at).total_seconds()) if task.started_at else ""


def task_title(task: BackgroundTask) -> Text:
    return line(f"{task.agent}: {task.title}" if task.agent else task.title)


def task_tree(tasks: Iterable[BackgroundTask], *, ids: bool = True) -> Group:
    """One line for each task, oldest first, under its parent if that is among them."""
    roots: list[Tree] = []
    nodes: dict[str, Tree] = {}
    for task in sorted(tasks, key=lambda task: task.task_id):
        parts = (line(task.task_id if ids else "", "dim"), task_state(task), line(elapsed(task), "dim"))
        label = line("").append_text(Text(" ").join(part for part in (*parts, task_title(task)) if part))
        node = nodes[task.task_id] = Tree(label, guide_style="dim")
        parent = nodes.get(task.parent_task_id or "")
        (parent.children if parent else roots).append(node)
    return Group(*roots)
