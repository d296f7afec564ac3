"""A terminal bot that searches your folders, with one sub-agent for each. It needs no model.

Type some words to search for them, or /tasks, /stop or /quit. Kill it in mid-search and start it again: it
finishes the search.
"""

import argparse
import asyncio
import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from errandry import Config, ErrandryError, Orchestrator, Outbound, QueueFull, RunContext, RunResult, Tool
from errandry.cli import render

SESSION = "terminal"
LARGEST_FILE = 16 * 2**20
LINES_SHOWN = 10
console = render.new_console()


def files_in(folder: str) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def text_of(file: Path) -> str | None:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= LARGEST_FILE and b"\0" not in (content := file.read_bytes()):
            return content.decode(errors="replace")
    return None


def search(ctx: RunContext, arguments: dict[str, Any]) -> str:
    """A plain function, so it runs in a thread. Nothing can interrupt that: it has to watch the token."""
    folder, words = arguments["folder"], arguments["words"]
    wanted, matches, skipped, shown = words.casefold(), 0, 0, list[str]()
    for file in files_in(folder):
        if ctx.cancellation.cancelled:
            break
        text = text_of(file)
        skipped += text is None
        if text and wanted in text.casefold():
            lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if wanted in line.casefold()]
            matches += len(lines)
            for number, line in lines[: LINES_SHOWN - len(shown)]:
                shown.append(f"  {file.relative_to(folder)}:{number}: {line.strip()[:120]}")
    note = f" (binary, huge or unreadable files skipped: {skipped})" if skipped else ""
    return "\n".join([f'Lines with "{words}" in {folder}: {matches}{note}', *shown])


SEARCH = Tool("search", "Find words in a folder.", {"type": "object", "required": ["folder", "words"]}, search)


class SearchBot:
    def __init__(self, db: str, folders: list[str]) -> None:
        self.folders = folders
        config = Config(max_child_agents_per_run=64)
        self.bot = Orchestrator(db, self.agent, deliver=self.deliver, tools=[SEARCH], config=config)

    async def agent(self, ctx: RunContext) -> RunResult | str | None:
        if ctx.kind == "subagent":
            result = await ctx.call("search", ctx.task)
            return result if isinstance(result, str) else RunResult(status="failed", error=result["error"]["message"])
        reply = []
        for item in ctx.inputs:
            if item.type == "user_message":
                reply += [await self.spawn(ctx, folder, item.text) for folder in self.folders]
            elif item.status == "succeeded":
                reply.append(item.text)
            elif item.task_id and (task := await self.bot.task(item.task_id)).reason != "stopped":
                # The engine never runs started work again unasked. A search changes nothing, so ask.
                if task.reason in ("restart", "shutdown") and ctx.trigger == "continuation":
                    reply.append(await self.spawn(ctx, **json.loads(task.spec.task)))
                else:
                    reply.append(f"The search for {task.title} didn't finish: {task.reason}.")
        return "\n".join(reply) or None

    async def spawn(self, ctx: RunContext, folder: str, words: str) -> str:
        task, label = json.dumps({"folder": folder, "words": words}), f'"{words[:60]}" in {folder[-100:]}'
        result = await ctx.call("agent_spawn", {"task": task, "label": label})
        return f"Can't search {folder}: {result['error']['message']}" if "error" in result else f"Looking for {label}."

    async def deliver(self, message: Outbound) -> None:
        console.print(render.block(message.text), soft_wrap=True)  # a file may hold escape sequences

    async def converse(self) -> None:
        async with self.bot as bot:
            console.print("Type words to search for, or /tasks, /stop or /quit.")
            async for text in typed_lines():
                if text == "/quit":
                    return
                if text == "/stop":
                    report = await bot.stop(SESSION)
                    console.print(f"Searches stopped: {len(report.cancelled_tasks)}.")
                elif text == "/tasks":
                    console.print(render.task_tree(await bot.tasks(SESSION, limit=20)))
                elif text:
                    try:
                        await bot.submit(SESSION, text)
                    except QueueFull:
                        console.print("Too many searches are waiting. Try that one again later.")
            await bot.idle()  # the input has ended, as a pipe's does


async def typed_lines() -> AsyncIterator[str]:
    """From a daemon thread, which doesn't keep the program from ending."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def read() -> None:
        with suppress(RuntimeError), open(0, errors="replace", closefd=False) as keyboard:  # the loop may have closed
            for line in keyboard:
                loop.call_soon_threadsafe(lines.put_nowait, line.strip())
            loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) is not None:
        yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    parser.add_argument("--db", default="folder_search.db", metavar="FILE")
    arguments = parser.parse_args()
    if missing := [folder for folder in arguments.folders if not os.path.isdir(folder)]:
        parser.error(f"{missing[0]} isn't a folder")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(SearchBot(arguments.db, [os.path.abspath(each) for each in arguments.folders]).converse())
    except ErrandryError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
