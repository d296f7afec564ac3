"""A real Temporal server on loopback, and workers as processes.

`errandry-conformance --executor temporal.fleet:executor`, run in the folder above, tests Temporal with them.
"""

import asyncio
import os
import socket
import subprocess
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from remote.harness import TOKEN, Site, until

from errandry.integrations.temporal import TemporalExecutor, TemporalUnreachable
from errandry.integrations.temporal.server import connect

SETTINGS = {  # no update check, and no rate limit in the way
    "frontend.enableServerVersionCheck": "false",
    "frontend.rps": 100_000,
    "frontend.namespaceRPS": 100_000,
    "history.rps": 100_000,
    "matching.rps": 100_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "history.transferProcessorMaxPollRPS": 10_000,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """It keeps its state in a file, so it can be killed and started again."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process = None

    async def start(self):
        """Returns a client."""
        if self.process is None:
            command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
            command += ["--db-filename", self.folder / "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
            command += ["--disable-config-file", "--disable-config-env"]
            command += [f"--dynamic-config-value={key}={value}" for key, value in SETTINGS.items()]
            with (self.folder / "temporal.log").open("a") as log:
                env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
                self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        return await until(self._client, 60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    async def _client(self):
        assert self.process.poll() is None, (self.folder / "temporal.log").read_text()
        with suppress(TemporalUnreachable):
            return await connect(self.address, "default")


@asynccontextmanager
async def executor(agent, workers=2, **options):
    """Every run goes through Temporal, to workers that import `agent`."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, site = Server(folder), Site(folder, stack)
        stack.callback(server.kill)
        temporal = TemporalExecutor(server=await server.start(), listen=0, token=TOKEN, **options)
        await stack.enter_async_context(temporal)
        for _ in range(workers):
            where = ["--connect", temporal.url, "--server", server.address, "--namespace", "default"]
            await site.process("worker", f"{agent.__module__}:{agent.__name__}", *where, "--capacity", "64")
        await asyncio.wait_for(temporal.wait_for_nodes(workers), 60)
        yield temporal
