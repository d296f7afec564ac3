"""The Telegram example, with real aiogram against a stand-in Bot API on loopback."""

import asyncio
import json
import runpy
from collections import defaultdict
from datetime import datetime, time
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

pytest.importorskip("aiogram")
pytest.importorskip("pydantic_ai")

from aiogram import Bot
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "telegram_bot.py"))
ANN, BOB, STRANGER, GROUP = 1, 2, 3, -100


def user(id):
    return {"id": id, "is_bot": False, "first_name": f"User{id}"}


def message(id, chat, **fields):
    kind = "private" if chat > 0 else "supergroup"
    return {"message_id": id, "date": 1, "chat": {"id": chat, "type": kind}, **fields}


class BotApi:
    def __init__(self):
        self.ids = count(1)
        self.updates = asyncio.Queue()
        self.calls = defaultdict(asyncio.Queue)
        self.faults = []  # for the next calls of sendMessage; None lets one through

    def write(self, text, sender=ANN, chat=None, topic=None, id=None):
        fields = {"from": user(sender), "text": text, "message_thread_id": topic, "is_topic_message": bool(topic)}
        self.updates.put_nowait({"message": message(id or next(self.ids), chat or sender, **fields)})

    async def press(self, question, label, sender):
        [row] = json.loads(question["reply_markup"])["inline_keyboard"]
        data = next(button["callback_data"] for button in row if button["text"] == label)
        assert len(data.encode()) <= 64
        press = {"id": "1", "from": user(sender), "chat_instance": "1", "data": data, "message": message(1, GROUP)}
        self.updates.put_nowait({"callback_query": press})
        return (await self.next("answerCallbackQuery"))["text"]

    async def next(self, method="sendMessage"):
        return await asyncio.wait_for(self.calls[method].get(), 30)

    async def serve(self, request):
        method, fields, result = request.match_info["method"], dict(await request.post()), True
        if method == "getMe":
            result = user(42) | {"is_bot": True, "username": "test_bot"}
        elif method == "getUpdates":
            result = [await self.updates.get() | {"update_id": next(self.ids)}]
        elif method == "sendMessage":
            too_long = len(fields["text"].encode("utf-16-le")) > 2 * 4096
            if fault := 400 if too_long else self.faults and self.faults.pop(0):
                wait = {"parameters": {"retry_after": 1}} if fault == 429 else {}
                return web.json_response({"ok": False, "error_code": fault, "description": "no", **wait}, status=fault)
            result = message(next(self.ids), int(fields["chat_id"]))
        self.calls[method].put_nowait(fields)
        return web.json_response({"ok": True, "result": result})


@pytest.fixture
async def api(model, tmp_path):
    api, app = BotApi(), web.Application()
    app.router.add_post("/{token}/{method}", api.serve)
    async with TestServer(app) as server:
        telegram = Bot("42:token", AiohttpSession(api=TelegramAPIServer.from_base(str(server.make_url("")))))
        api.bot = example["TelegramBot"](telegram, "openai-chat:m", tmp_path / "bot.db", [ANN, BOB])
        running = asyncio.create_task(api.bot.run())
        await api.next("getMe")
        yield api
        for chat in (ANN, GROUP):
            await api.bot.engine.stop(f"tg:{chat}")
        await api.bot.dispatcher.stop_polling()
        await running


async def test_a_result_goes_to_the_topic_that_asked(api, model):
    api.write("dig", ANN, GROUP, topic=7)
    (await model.next()).answer(agent_spawn={"task": "dig"})
    (await model.next()).answer("<b>started")
    assert await api.next() == {"chat_id": str(GROUP), "message_thread_id": "7", "text": "<b>started"}
    api.write("hello", BOB, GROUP, topic=8)
    turn = await model.next()
    assert turn.last == "User2: hello"
    turn.answer("hi")
    assert (await api.next())["message_thread_id"] == "8"
    (await model.next(child=True)).answer("bones")
    (await model.next()).answer("found bones")
    assert (await api.next()).items() >= {"message_thread_id": "7", "text": "found bones"}.items()
    assert [task.principal for task in await api.bot.engine.tasks(f"tg:{GROUP}")] == [ANN]


async def test_typing_then_a_draft_then_a_stop(api, model):
    api.write("a story")
    turn = await model.next()
    assert (await api.next("sendChatAction"))["action"] == "typing"
    turn.stream("Once upon")
    assert (await api.next("sendMessageDraft"))["text"] == "Once upon"
    api.write("/stop@test_bot")
    assert (await api.next())["text"].startswith("Stopped.")
    await turn.dropped.wait()


async def test_a_long_reply_survives_a_flood_limit_whole_and_once(api, model):
    text = "".join(f"{n}😀汉字" for n in range(1500))
    api.faults = [None, 429]
    api.write("go")
    (await model.next()).answer(text)
    assert "".join([(await api.next())["text"] for _ in range(3)]) == text
    await api.bot.engine.idle()
    assert api.calls["sendMessage"].empty() and not api.faults


async def test_a_blocked_bot_leaves_a_dead_letter(api, model):
    api.faults = [403]
    api.write("go")
    (await model.next()).answer("hi")
    await api.bot.engine.idle()
    assert [letter.state for letter in await api.bot.engine.outbox(f"tg:{ANN}")] == ["dead_letter"]


@pytest.mark.parametrize(("label", "outcome", "renames"), [("Allow", "Allowed.", 1), ("Deny", "Denied.", 0)])
async def test_only_the_asker_can_approve(api, model, label, outcome, renames):
    api.write("rename us", ANN, GROUP)
    (await model.next()).answer(rename_group={"title": "Cats"})
    question = await api.next()
    assert "Cats" in question["text"]
    assert "someone else" in await api.press(question, "Allow", BOB)
    assert await api.press(question, label, ANN) == outcome
    await model.next()
    assert api.calls["setChatTitle"].qsize() == renames
    assert "no longer open" in await api.press(question, "Allow", ANN)


async def test_a_stranger_and_a_repeated_update_start_nothing(api, model):
    api.write("once", id=500)
    api.write("once", id=500)
    api.write("let me in", STRANGER)
    assert (await api.next())["text"] == f"This bot is private. Your id is {STRANGER}."
    (await model.next()).answer("hi")
    await api.bot.engine.idle()
    assert [row.text for row in await api.bot.engine.history(f"tg:{ANN}")] == ["once", "hi"]
    assert await api.bot.engine.history(f"tg:{STRANGER}") == []


async def test_the_daily_job_runs_once_a_day(api, model):
    for day, hour, jobs in [(1, 7, 0), (1, 8, 1), (1, 9, 1), (2, 8, 2)]:
        await api.bot.submit_daily_job(datetime(2027, 1, day, hour), time(8))
        assert len(await api.bot.engine.tasks(f"tg:{ANN}")) == jobs
    (await model.next()).answer("Good morning.")
    assert await api.next() == {"chat_id": str(ANN), "text": "Good morning."}


def test_a_long_text_is_cut_between_lines():
    assert [len(part) for part in example["split"](("x" * 2999 + "\n") * 2)] == [3000, 3000]
