"""A bot's child, such as a worker of `multiprocessing`, must not keep the file from the bot's next life."""

import os
import subprocess
import sys

import pytest

from errandry import DatabaseInUse, Orchestrator

# The child answers each line of its standard input, and ends when that does.
BOT = """
import asyncio, os, sys
from errandry import Orchestrator

async def agent(ctx):
    pass

async def main():
    async with Orchestrator(sys.argv[1], agent):
        if os.fork() == 0:
            while line := os.read(0, 100):
                os.write(1, line)
            os._exit(0)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def agent(ctx):
    return "back"


def child_is_alive(bot):
    bot.stdin.write(b"there?\n")
    return bot.stdout.readline() == b"there?\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the bot forks")
async def test_a_child_that_outlives_a_killed_bot_does_not_hold_its_file(tmp_path):
    file, sent = tmp_path / "bot.db", []
    with subprocess.Popen([sys.executable, "-c", BOT, file], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bot:
        try:
            assert child_is_alive(bot)
            with pytest.raises(DatabaseInUse):  # nor does the fork release the bot's own lock
                await Orchestrator(file, agent).__aenter__()
        finally:
            bot.kill()
            bot.wait()
        async with Orchestrator(file, agent, deliver=sent.append) as again:
            await again.submit("chat", "hello")
            await again.idle()
        assert child_is_alive(bot)
    assert [message.text for message in sent] == ["back"]
