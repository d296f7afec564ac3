"""The terminal side of `errandry chat`: finished text scrolls, and live work stays above the prompt."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.patch_stdout import patch_stdout

from errandry.cli import render
from errandry.config import Config
from errandry.errors import InvalidArgument, QueueFull, TooLarge
from errandry.executors.protocol import Agent
from errandry.orchestrator import Orchestrator
from errandry.runtime.background import in_thread
from errandry_spec.events import ClientEvent
from errandry_spec.models import BackgroundTask, Outbound

SESSION = "terminal"
HELP = "/stop stops all work, /new starts over, /tasks lists the tasks, /quit leaves."
CONFIG = Config(features={"batch", "steering"}, max_attempts=3)
TASKS_LISTED = 30


async def converse(agent: Agent, db: str | None) -> int:
    screen = Screen()
    async with AsyncExitStack() as stack:
        path = db or Path(stack.enter_context(TemporaryDirectory())) / "chat.db"
        screen.bot = Orchestrator(path, agent, deliver=screen.deliver, config=CONFIG)
        await stack.enter_async_context(screen.bot)
        stack.push_async_callback(screen.bot.stop, SESSION)
        if sys.stdin.isatty() and sys.stdout.isatty():
            await screen.interact()
            return 0
        await screen.read_pipe()
        return int(screen.failed)


class Screen:
    bot: Orchestrator

    def __init__(self) -> None:
        self.failed = False
        self._console = render.new_console()
        self._draft: str | None = None  # what the running turn has written so far
        self._live: dict[str, BackgroundTask] = {}

    async def interact(self) -> None:
        self._show(HELP, "dim")
        prompt: PromptSession[str] = PromptSession(self._live_area, erase_when_done=True, refresh_interval=0.1)
        with patch_stdout(raw=True):
            watching = asyncio.create_task(self._watch(self.bot.events()))
            try:
                while await self._obey(await self._read(prompt)):
                    pass
            finally:
                watching.cancel()

    async def read_pipe(self) -> None:
        """Each line is answered in full before the next is read."""
        # In a daemon thread, and apart from `sys.stdin`: at its exit Python would wait for either.
        pipe = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        try:
            while line := await in_thread(pipe.readline, outwait=False):
                if not await self._obey(line.decode("utf-8-sig")):
                    return
                await self.bot.idle()
        except UnicodeDecodeError:
            raise InvalidArgument("the input should be UTF-8") from None

    async def deliver(self, message: Outbound) -> None:
        if message.kind != "notice":
            self._show(message.text)
            return
        self.failed = True
        cause = (await self.bot.run(message.run_id)).error if message.code == "turn_failed" and message.run_id else ""
        self._complain(cause or message.text)

    async def _read(self, prompt: PromptSession[str]) -> str:
        try:
            text = await prompt.prompt_async()
        except KeyboardInterrupt:
            return "/stop" if self._live or self._draft is not None else "" if prompt.default_buffer.text else "/quit"
        except EOFError:
            return "/quit"
        if text.strip():
            self._show(f"\n> {text}", "bold")
        return text

    async def _obey(self, line: str) -> bool:
        """Returns whether to go on."""
        text = line.strip()
        # A Chinese input method types a full-width slash.
        match text.lower().replace("\uff0f", "/"):
            case "":
                pass
            case "/quit" | "/exit":
                return False
            case "/stop":
                report = await self.bot.stop(SESSION)
                stopped = f"Stopped. Tasks cancelled: {len(report.cancelled_tasks)}." if report.cancelled_tasks else ""
                self._show(stopped or ("Stopped." if report.cancelled_runs else "Nothing was running."), "dim")
            case "/new":
                await self.bot.reset(SESSION)
                self._show("This is a new conversation.", "dim")
            case "/tasks":
                tasks = await self.bot.tasks(SESSION, TASKS_LISTED)
                self._console.print(
                    render.task_tree(tasks, ids=False) if tasks else render.line("No tasks yet.", "dim")
                )
            case command if command.startswith("/") and command[1:].isalpha():
                self._show(HELP, "dim")
            case _:
                try:
                    await self.bot.submit(SESSION, text, mode="steer")
                except (QueueFull, TooLarge) as error:
                    self._complain(f"Not sent: {error}")
        return True

    async def _watch(self, events: AsyncIterator[ClientEvent]) -> None:
        async for event in events:
            if event.session_id != SESSION:
                continue
            if event.type == "progress":
                self._draft = (self._draft or "") + event.data["text"] if event.data["type"] == "text" else ""
            elif event.type == "agent_run_completed":
                self._draft = None
            elif event.type == "subagent_spawned" or event.type == "task_phase":
                self._live[event.task_id] = await self.bot.task(event.task_id)
            elif event.type == "subagent_completed":
                self._live.pop(event.task_id, None)
                task = await self.bot.task(event.task_id)
                self._console.print(render.task_tree([task], ids=False))
                if task.error:
                    self._complain(task.error)

    def _live_area(self) -> ANSI:
        """The draft and the task tree, each kept to a third of the window."""
        console, window = self._console, get_app().output.get_size()
        console.size = window.columns, window.rows  # rich would believe a stale COLUMNS
        room, tasks = max(console.height // 3, 1), list(self._live.values())
        with console.capture() as area:
            if self._draft is not None:
                draft = render.block(self._draft[-room * console.width :] or "thinking…", "dim")
                for line in list(draft.wrap(console, console.width - 1))[-room:]:
                    console.print(line)
            if tasks:
                console.print(render.task_tree(tasks[:room], ids=False), width=console.width - 1)
            if len(tasks) > room:
                console.print(render.line(f"and {len(tasks) - room} more", "dim"))
        return ANSI(f"{area.get()}> ")

    def _show(self, text: str, style: str = "") -> None:
        self._console.print(render.block(text, style), soft_wrap=not self._console.is_terminal)

    def _complain(self, text: str) -> None:
        render.new_console(sys.stderr).print(render.block(" ".join(text[:300].split()), "red"), soft_wrap=True)
