import asyncio
import json
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from faults.hosts import errandry

# The example as it is, but a folder has no end of files for as long as the gate exists.
GATED = """
import os, sys, time
sys.path.insert(0, sys.argv.pop(1))
import folder_search

def files_in(folder, real=folder_search.files_in):
    os.write(1, b"searching\\n")
    while os.path.exists("gate"):
        time.sleep(0.005)
        yield folder_search.Path("gate")
    yield from real(folder)

folder_search.files_in = files_in
folder_search.main()
"""


class Terminal:
    def __init__(self, process):
        self.process = process

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    async def sees(self, text, times=1):
        while times:
            line = (await self.process.stdout.readline()).decode()
            assert line, f"it ended without saying {text}"
            times -= text in line

    async def rest(self):
        self.process.stdin.close()
        output = await self.process.stdout.read()
        assert await self.process.wait() == 0
        return output.decode()


@pytest.fixture
async def start(tmp_path):
    for folder, text in {"a": "hay\nA Needle\x1b[2J here\n", "b": "needle\nneedle\n"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "notes.txt").write_text(text)
    (tmp_path / "b" / "picture").write_bytes(b"needle\0")
    processes = []

    async def start(*folders):
        command = (sys.executable, "-c", GATED, Path(__file__).parents[2] / "examples", *(folders or "ab"))
        processes.append(await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdin=PIPE, stdout=PIPE))
        return Terminal(processes[-1])

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
async def searching(tmp_path, start):
    """A bot with both its searches under way at once."""
    (tmp_path / "gate").touch()
    terminal = await start()
    terminal.type("needle")
    await terminal.sees("searching", times=2)
    return terminal


async def test_it_finishes_its_searches_after_being_killed(tmp_path, start, searching):
    searching.process.kill()
    await searching.process.wait()
    (tmp_path / "gate").unlink()
    output = await (await start()).rest()
    assert output.count(f'Lines with "needle" in {tmp_path / "a"}: 1') == 1
    assert output.count(f'Lines with "needle" in {tmp_path / "b"}: 2 (binary') == 1
    assert "notes.txt:2: A Needle" in output
    assert "\x1b" not in output


async def test_stopped_searches_stay_stopped_even_across_a_restart(tmp_path, start, searching):
    searching.type("/stop")
    await searching.sees("Searches stopped: 2.")
    assert await searching.rest() == ""  # with the gate still there, it can only exit if its threads have stopped
    (tmp_path / "gate").unlink()
    terminal = await start()
    terminal.type("hay")
    output = await terminal.rest()
    assert "notes.txt:1: hay" in output
    assert "needle" not in output


async def test_a_search_of_the_folder_that_holds_its_database_loses_nothing(tmp_path, start):
    terminal = await start(".")
    for number in range(6):
        terminal.type(f"needle {number}")
        await terminal.sees("Lines with")
        await errandry(tmp_path / "folder_search.db", "tasks")
    terminal.process.kill()
    await terminal.process.wait()
    tasks = json.loads(await errandry(tmp_path / "folder_search.db", "tasks", "--json"))
    assert [task["status"] for task in tasks] == ["succeeded"] * 6
