"""`errandry chat` and the embedding example, each as a process."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

pytest.importorskip("pydantic_ai")
pytest.importorskip("prompt_toolkit")

CHAT = ("-c", "import sys, errandry.cli; sys.exit(errandry.cli.main())", "chat")


@pytest.fixture
async def start(model, tmp_path):
    started = []

    async def start(*arguments, typed=""):
        options = {
            "stdin": PIPE,
            "stdout": PIPE,
            "stderr": PIPE,
            "cwd": tmp_path,
            "env": os.environ | {"PYTHONUTF8": "1"},
        }
        started.append(await asyncio.create_subprocess_exec(sys.executable, *arguments, **options))
        return asyncio.create_task(finish(started[-1], typed))

    async def finish(process, typed):
        out, err = await process.communicate(typed.encode())
        return process.returncode, out.decode().splitlines(), err.decode().splitlines()

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def delegate(model):
    (await model.next()).answer(agent_spawn={"task": "调查"})
    (await model.next()).answer("On it.")
    (await model.next(child=True)).answer("the light one")
    continuation = await model.next()
    assert "the light one" in continuation.last
    continuation.answer("Buy the light one.")


async def test_the_embedding_example(start, model):
    program = await start(str(Path(__file__).parents[2] / "examples" / "embed.py"))
    await delegate(model)
    assert (await program)[:2] == (0, ["On it.", "Buy the light one."])


async def test_chat_delegates_and_obeys_commands(start, model):
    program = await start(
        *CHAT, "--model", "m", "--base-url", model.url, typed="\ufeff比较\r\n/tasks\n/stop\n/new\nagain\n"
    )
    await delegate(model)
    fresh = await model.next()
    assert fresh.roles == ["user"]
    fresh.answer("[red]\x1b[2J")
    code, (first, second, task, *rest), errors = await program
    assert (code, first, second, errors) == (0, "On it.", "Buy the light one.", [])
    assert task.startswith("succeeded") and task.endswith("调查")
    assert rest == ["Nothing was running.", "This is a new conversation.", "[red]\ufffd[2J"]


async def test_chat_says_why_a_server_refused(start, model):
    program = await start(*CHAT, "--model", "m", "--base-url", model.url, typed="hello\n")
    (await model.next()).refuse(401, "wrong key")
    assert await program == (1, [], ["The model's server answered 401 (wrong key)."])


async def test_chat_says_that_a_server_is_dead(start, unused_tcp_port):
    url = f"http://127.0.0.1:{unused_tcp_port}/v1/"
    program = await start(*CHAT, "--model", "m", "--base-url", url, typed="hello\n")
    assert await program == (1, [], [f"No answer from {url}. Is the server running?"])


async def test_chat_names_a_missing_key(start, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    code, said, [error] = await (await start(*CHAT, "--model", "openai:m"))
    assert (code, said) == (1, []) and "OPENAI_API_KEY" in error


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux isn't installed")
async def test_chat_in_a_narrow_terminal(model):
    def tmux(*arguments):
        command = ["tmux", "-u", "-L", f"errandry-test-{os.getpid()}", "-f", os.devnull, *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8").stdout

    async def shows(text):
        async with asyncio.timeout(60):
            while text not in (screen := tmux("capture-pane", "-p")):
                await asyncio.sleep(0.05)
        return screen

    tmux("new-session", "-d", "-x", "30", "-y", "20", sys.executable, *CHAT, "--model", "m", "--base-url", model.url)
    try:
        await shows("\n>")
        tmux("send-keys", "你好", "Enter")
        (await model.next()).answer(agent_spawn={"task": "调查三台笔记本电脑的价格和重量"})
        (await model.next()).stream("正在写")
        child = await model.next(child=True)
        draft, task, prompt = (await shows("正在写\nworking")).strip().splitlines()[-3:]
        assert (draft, task[-1], prompt) == ("正在写", "…", ">")
        tmux("send-keys", "C-c")
        await shows("Tasks cancelled: 1.")
        await child.dropped.wait()
    finally:
        tmux("kill-server")


async def test_chat_ends_at_ctrl_c_while_its_input_stays_open(model, tmp_path):
    arguments = (*CHAT, "--model", "openai-chat:scripted")
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=PIPE, stdout=PIPE, cwd=tmp_path)
    process.stdin.write(b"/tasks\n")
    assert await process.stdout.readline() == b"No tasks yet.\n"
    process.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(process.wait(), 60) == 130
