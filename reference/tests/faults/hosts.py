"""Bots in processes of their own, and the commands that an operator runs beside them."""

import asyncio
import shutil
import subprocess
import sys
import textwrap

from errandry import Orchestrator

ERRANDRY = [sys.executable, "-c", "import sys, errandry.cli; sys.exit(errandry.cli.main())"]
PRELUDE = """
import asyncio, glob, os, shutil, signal, sqlite3, subprocess, sys, time
from errandry import *

async def echo(ctx):
    return ctx.inputs[-1].text

async def turns(bot, count):
    for number in range(count):
        await bot.wait((await bot.submit("chat", f"message {number}")).run_id)
"""


def program(folder, source, *arguments):
    """Run it to its end, which must come."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


async def errandry(path, *arguments):
    done = await asyncio.to_thread(
        subprocess.run, [*ERRANDRY, *arguments, "--db", path], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def echo(ctx):
    return ctx.inputs[-1].text


async def turns(bot, count, text="hello"):
    for _ in range(count):
        await bot.wait((await bot.submit("chat", text)).run_id)


async def stored_turns(path):
    async with Orchestrator(path, echo) as bot:
        await bot.idle()
        return sum(row.type == "user_message" for row in await bot.history("chat"))


def files_of(path):
    return sorted(path.parent.glob(f"{path.name}*"))


def as_a_crash_leaves_it(path, folder):
    """Copy the files of a bot that is at rest."""
    folder.mkdir()
    for file in files_of(path):
        shutil.copy(file, folder)
    return folder / path.name
