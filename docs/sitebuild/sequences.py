"""A journal of one chat and one child, as a sequence diagram."""

from itertools import groupby
from typing import NamedTuple

from errandry_spec.journal import CREATE, JournalEntry
from sitebuild import scenarios
from sitebuild.markup import html

LIFELINES = ("Host", "Chat", "Inbox", "Child")
HOST, CHAT, INBOX, CHILD = range(len(LIFELINES))


class Mark(NamedTuple):
    """An arrow from one lifeline to another, or a note on one."""

    source: int
    target: int
    label: str


def _mark(entry: JournalEntry) -> Mark | None:
    """None for an entry that only repeats another of its step, such as the chat becoming busy."""
    place = CHAT if entry.session_id == entry.chat_id else CHILD
    match entry.machine, entry.trigger:
        case "run", "create":
            return Mark(HOST, CHAT, "message") if entry.kind == "user" else None
        case "run", "start":
            return Mark(place, place, "continuation starts" if entry.kind == "continuation" else "run starts")
        case "run", _:
            why = f" ({entry.reason})" if entry.target == "lost" else ""
            return Mark(place, place, f"run {entry.target}{why}")
        case "task", "create":
            return Mark(CHAT, CHILD, "spawn")
        case "task", _ if entry.trigger != "start":
            return Mark(CHILD, CHILD, f"task {entry.target}")
        case "event", "create":
            return Mark(CHILD if entry.kind == "completion" else INBOX, INBOX, f"{entry.kind}: {entry.target}")
        case "event", "lease" | "claim":
            return Mark(INBOX, CHAT, entry.trigger)
        case "event", _:
            return Mark(INBOX, INBOX, entry.target)
        case "message", "lease":
            return Mark(CHAT, HOST, entry.kind or "")
        case "session", "stop":
            return Mark(HOST, CHAT, "/stop")
        case "session", "settle":
            return Mark(CHAT, HOST, entry.target)
    return None


def sequence(name: str) -> str:
    story = scenarios.play(name)
    steps = [list(filter(None, map(_mark, entries))) for _, entries in groupby(story.journal, lambda e: e.step)]
    return html("sequence.html", caption=story.caption, lifelines=LIFELINES, steps=filter(None, steps))


def trace(name: str) -> str:
    """The step that accepts the story's first task."""
    journal = scenarios.play(name).journal
    step = next(entry.step for entry in journal if (entry.machine, entry.trigger) == ("task", CREATE))
    lines = "".join(f"{entry.model_dump_json()}\n" for entry in journal if entry.step == step)
    return f"This is the step of a spawn, from a real journal:\n\n```json\n{lines}```"
