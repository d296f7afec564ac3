"""`errandry node`, and nodes on stdio."""

import asyncio
import os
import signal
import sys

import pytest
from remote.harness import AGENT, ERRANDRY, TOKEN, until

from errandry import RemoteNodeRunExecutor
from errandry.executors.remote.channel import over_pipes
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.process import Command


async def on_stdio(site, **options):
    await site.listen(listen=None, command=Command([*ERRANDRY, "node", AGENT, "--stdio"], site.env, **options))


async def test_an_agents_prints_go_to_standard_error(site, caplog):
    with (site.folder / "stderr").open("w") as stderr:
        await on_stdio(site, stderr=stderr)
        await site.submit("await noisy " + "é" * 100)
        assert await site.said() == ["é" * 100]
    printed = (site.folder / "stderr").read_text().splitlines()
    assert printed == ["printed at import", "printed by the agent", "written to descriptor 1", "by a child "]
    assert "broke the protocol" not in caplog.text


async def test_a_large_message_crosses_stdio_both_ways(site):
    await on_stdio(site)
    await site.submit("echo " + "line\n" * 800_000)
    assert await site.said() == ["line\n" * 800_000]


async def test_a_node_on_stdio_that_dies_loses_its_runs_at_once_and_is_restarted(site):
    await on_stdio(site)
    run_id = await site.submit("hang")
    [note] = await until(lambda: site.notes("started"))
    os.kill(note["pid"], getattr(signal, "SIGKILL", signal.SIGTERM))
    assert await site.ending(run_id) == ("lost", "node_lost")
    await site.submit("echo back")
    assert await site.said() == ["turn_lost", "back"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
async def test_a_frozen_node_on_stdio_is_killed(site):
    await on_stdio(site)
    run_id = await site.submit("hang")
    [note] = await until(lambda: site.notes("started"))
    os.kill(note["pid"], signal.SIGSTOP)
    site.clock.advance(30)
    assert await site.ending(run_id) == ("lost", "node_lost")
    await site.executor.wait_for_nodes()
    with pytest.raises(ProcessLookupError):
        os.kill(note["pid"], 0)


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [
        ("raise SystemExit(3)", 30, "exited with status 3"),
        ("print('Welcome!')", 30, "exited with status 0: the message isn't JSON.*Welcome!"),
        ("import time; time.sleep(60)", 0.1, "didn't say hello in time"),
        ("while True: print('y')", 0.3, "didn't say hello in time"),
    ],
)
async def test_a_command_that_is_no_node_gets_a_clear_error(code, seconds, cause):
    with pytest.raises(LinkError, match=cause):
        await RemoteNodeRunExecutor(command=[sys.executable, "-c", code], hello_seconds=seconds).__aenter__()


async def test_a_missing_program_gets_a_clear_error(tmp_path):
    with pytest.raises(LinkError, match="can't start the node"):
        await RemoteNodeRunExecutor(command=[str(tmp_path / "absent")]).__aenter__()


async def test_lines_are_split_whatever_the_chunks_and_a_long_one_is_not_kept():
    reader, frames = asyncio.StreamReader(), []
    reader.feed_data(b"one\r\n\n \n" + b"x" * 2**22 + b"\ntwo\nunfinished")
    reader.feed_eof()
    await over_pipes(reader, None, max_bytes=100).carry(frames.append)
    assert (frames[0], frames[2:]) == (b"one\r", [b"two"])
    assert 100 < len(frames[1]) < 2**18


async def test_a_token_file_as_notepad_saves_it(site):
    await site.listen()
    site.env["ERRANDRY_NODE_TOKEN"] = ""
    (site.folder / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    options = ["--token-file", site.folder / "token", "--capacity", "3", "--capability", "gpu", "--name", "big"]
    await site.process("node", AGENT, "--connect", site.executor.url, *options)
    [node] = await site.executor.wait_for_nodes()
    assert (node.hello.name, node.hello.capacity, node.hello.capabilities) == ("big", 3, ("gpu",))


async def test_the_command_says_what_is_wrong(site):
    await site.listen()
    url = site.executor.url
    assert "ws:// or wss://" in await site.refusal("node", AGENT, "--connect", url.removeprefix("ws://"))
    assert "can't load" in await site.refusal("node", "remote.agents:nobody", "--connect", url)
    assert "can't read a token" in await site.refusal("node", AGENT, "--connect", url, "--token-file", site.folder)
    site.env["ERRANDRY_NODE_TOKEN"] = "another token, and wrong"
    assert "refused the token" in await site.refusal("node", AGENT, "--connect", url)
