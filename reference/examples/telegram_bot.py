"""A Telegram bot with sub-agents, on aiogram and pydantic-ai. docs/how-to/telegram.md explains it.

TELEGRAM_TOKEN=... python telegram_bot.py --model PROVIDER:MODEL --user YOUR_ID
"""

import argparse
import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import datetime, time
from itertools import count

import pydantic_ai
from aiogram import Bot, Dispatcher, F, exceptions
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.filters import Command
from aiogram.types import CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, Message

from errandry import Config, NotFound, Orchestrator, Outbound, QueueFull, RetryAfter, RunContext, Undeliverable
from errandry.integrations.pydantic_ai import adapt
from errandry_spec.events import ClientEvent

MAX_LENGTH = 4096  # of a message, in UTF-16 code units
DRAFT_SECONDS, TYPING_SECONDS = 1.0, 4.0
DAILY_TASK = "Send a short thought for the day."


def split(text: str) -> Iterator[str]:
    """Parts that each fit a message, cut after a line or a word where one ends in the second half."""
    start = 0
    while start < len(text):
        part = text[start : start + MAX_LENGTH].encode("utf-16-le")[: 2 * MAX_LENGTH].decode("utf-16-le", "ignore")
        if start + len(part) < len(text):
            part = part[: part.rfind("\n", len(part) // 2) + 1 or part.rfind(" ", len(part) // 2) + 1 or None]
        start += len(part)
        if part.strip():  # Telegram refuses a blank message
            yield part


class TelegramBot:
    """A chat is a session, a topic is a route, and a sender is a principal."""

    def __init__(self, telegram: Bot, model: str, db: str, users: list[int]) -> None:
        agent = pydantic_ai.Agent(
            model,
            deps_type=RunContext,
            instructions="You are a helpful assistant in Telegram. Write plain text, with no Markdown.",
            tools=[pydantic_ai.Tool(self.rename_group, requires_approval=True)],
        )
        self.telegram = telegram
        self.users = users
        self.engine = Orchestrator(db, adapt(agent), deliver=self.deliver, config=Config(features={"steering"}))
        self.parts_sent: dict[str, int] = {}  # of each message, so that a retry goes on where it stopped
        self.asked: dict[str, int] = {}  # who may answer each question
        self.drafts: dict[str, str] = {}
        self.previews: dict[str, asyncio.Task[None]] = {}
        self.draft_ids = count(1)

        self.dispatcher = Dispatcher()
        on_message = self.dispatcher.message.register
        on_message(self.on_stranger, ~F.from_user.id.in_(users))
        on_message(self.on_stop, Command("stop"))
        on_message(self.on_new, Command("new"))
        on_message(self.on_text, F.text)
        self.dispatcher.callback_query.register(self.on_button)

    async def run(self, daily_at: time | None = None) -> None:
        async with self.telegram, self.engine, asyncio.TaskGroup() as group:
            helpers = [group.create_task(self.watch(self.engine.events()))]
            if daily_at:
                helpers.append(group.create_task(self.every_day(daily_at)))
            # One update at a time, so that each is on disk before Telegram is told that it arrived.
            await self.dispatcher.start_polling(self.telegram, handle_as_tasks=False, close_bot_session=False)
            for helper in (*helpers, *self.previews.values()):
                helper.cancel()

    async def rename_group(self, step: pydantic_ai.RunContext[RunContext], title: str) -> str:
        """Change the title of this group."""
        try:
            await self.telegram.set_chat_title(step.deps.route["chat_id"], title)
        except exceptions.TelegramAPIError as error:
            return error.message
        return "Renamed."

    # From Telegram

    async def on_stranger(self, message: Message) -> None:
        if message.chat.type == "private":
            await message.answer(f"This bot is private. Your id is {message.chat.id}.")

    async def on_text(self, message: Message) -> None:
        assert message.from_user and message.text
        topic = message.message_thread_id if message.is_topic_message else None
        try:
            await self.engine.submit(
                f"tg:{message.chat.id}",
                message.text if message.chat.type == "private" else f"{message.from_user.first_name}: {message.text}",
                route={"chat_id": message.chat.id, "message_thread_id": topic},
                principal=message.from_user.id,
                mode="steer",
                idempotency_key=str(message.message_id),
            )
        except QueueFull:
            await message.reply("I have too many messages waiting, so please send this one again later.")

    async def on_stop(self, message: Message) -> None:
        report = await self.engine.stop(f"tg:{message.chat.id}")
        await message.answer(f"Stopped. Tasks cancelled: {len(report.cancelled_tasks)}.")

    async def on_new(self, message: Message) -> None:
        await self.engine.reset(f"tg:{message.chat.id}")
        await message.answer("This is a new conversation.")

    async def on_button(self, press: CallbackQuery) -> None:
        choice, _, question_id = (press.data or "").partition(":")
        if self.asked.get(question_id, press.from_user.id) != press.from_user.id:
            await press.answer("This question is for someone else.")
            return
        outcome = "This question is no longer open."
        if self.asked.pop(question_id, None):
            with suppress(NotFound):
                await self.engine.answer(question_id, choice == "yes")
                outcome = "Allowed." if choice == "yes" else "Denied."
        await press.answer(outcome)
        if isinstance(press.message, Message):
            await press.message.delete_reply_markup()

    # To Telegram

    async def deliver(self, message: Outbound) -> None:
        self.end_preview(message.run_id)
        buttons = None
        if message.kind == "question" and message.run_id:
            self.asked[message.id] = (await self.engine.run(message.run_id)).principal
            choices = {"Allow": f"yes:{message.id}", "Deny": f"no:{message.id}"}
            row = [InlineKeyboardButton(text=text, callback_data=data) for text, data in choices.items()]
            buttons = InlineKeyboardMarkup(inline_keyboard=[row])
        parts = list(split(message.text))
        try:
            for index in range(self.parts_sent.get(message.id, 0), len(parts)):
                markup = buttons if index == len(parts) - 1 else None
                await self.telegram.send_message(**message.route, text=parts[index], reply_markup=markup)
                self.parts_sent[message.id] = index + 1
        except exceptions.TelegramRetryAfter as error:
            raise RetryAfter(error.retry_after) from error
        except (exceptions.TelegramForbiddenError, exceptions.TelegramBadRequest) as error:
            raise Undeliverable(error.message) from error
        self.parts_sent.pop(message.id, None)

    async def watch(self, events: AsyncIterator[ClientEvent]) -> None:
        async for event in events:
            if event.type == "progress" and event.session_id == event.chat_id:  # and so not a sub-agent's
                run_id = event.run_id
                if event.data["type"] == "text":
                    self.drafts[run_id] = self.drafts.get(run_id, "") + event.data["text"]
                elif event.data["type"] == "step":
                    self.end_preview(run_id)
                    self.previews[run_id] = asyncio.create_task(self.preview(run_id))
            elif event.type == "agent_run_completed" or event.type == "agent_run_phase":
                self.end_preview(event.run_id)

    async def preview(self, run_id: str) -> None:
        """Show "typing" and, in a private chat, the text so far. Neither is worth a retry."""
        route, draft_id = (await self.engine.run(run_id)).route, next(self.draft_ids)
        while True:
            draft = self.drafts.get(run_id, "")[-MAX_LENGTH // 2 :].strip()
            pause = DRAFT_SECONDS if route["chat_id"] > 0 else TYPING_SECONDS
            try:
                if draft and route["chat_id"] > 0:
                    await self.telegram.send_message_draft(**route, draft_id=draft_id, text=draft)
                else:
                    await self.telegram.send_chat_action(**route, action="typing")
            except exceptions.TelegramAPIError as error:
                pause = getattr(error, "retry_after", TYPING_SECONDS)
            await asyncio.sleep(pause)

    def end_preview(self, run_id: str | None) -> None:
        self.drafts.pop(run_id or "", None)
        if preview := self.previews.pop(run_id or "", None):
            preview.cancel()

    # The daily job

    async def every_day(self, at: time) -> None:
        while True:
            await self.submit_daily_job(datetime.now(), at)
            await asyncio.sleep(60)

    async def submit_daily_job(self, now: datetime, at: time) -> None:
        """The key makes it once a day, however often this is called and whenever the bot restarts."""
        owner, day = self.users[0], str(now.date())
        if now.time() >= at:
            await self.engine.submit(
                f"tg:{owner}", DAILY_TASK, kind="cron", route={"chat_id": owner}, principal=owner, idempotency_key=day
            )


def main() -> None:
    parser = argparse.ArgumentParser(description="A Telegram bot with sub-agents. Its token is in TELEGRAM_TOKEN.")
    parser.add_argument("--model", required=True, help="PROVIDER:MODEL, as pydantic-ai names it")
    parser.add_argument("--user", type=int, action="append", default=[], help="a user who may use the bot; repeat it")
    parser.add_argument("--daily-at", type=time.fromisoformat, metavar="HH:MM", help="run a job for the first user")
    parser.add_argument("--db", default="telegram.db")
    parser.add_argument("--api", default="https://api.telegram.org", help="another Bot API server")
    given = parser.parse_args()
    if not (token := os.environ.get("TELEGRAM_TOKEN", "").strip()):
        parser.error("set TELEGRAM_TOKEN to the token that @BotFather gave you")
    if given.daily_at and (given.daily_at.tzinfo or not given.user):
        parser.error("--daily-at takes a local time, and needs a --user")
    logging.basicConfig()
    telegram = Bot(token, AiohttpSession(api=TelegramAPIServer.from_base(given.api)))
    asyncio.run(TelegramBot(telegram, given.model, given.db, given.user).run(given.daily_at))


if __name__ == "__main__":
    main()
