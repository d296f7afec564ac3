import asyncio
import shutil

import pytest
from remote.harness import AGENT, TOKEN, Puppet, cancelled, open_site, until
from temporal.fleet import Server

from errandry.integrations.temporal import TemporalExecutor, TemporalWorker


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if shutil.which("temporal") is None:
        pytest.skip("the `temporal` program isn't on PATH; conda-forge has it as temporalio-cli")
    server = Server(tmp_path_factory.mktemp("temporal"))
    yield server
    server.kill()


@pytest.fixture
async def site(server, tmp_path):
    async with open_site(tmp_path) as site:
        yield site


@pytest.fixture
async def fleet(server, site):
    return Fleet(server, await server.start(), site)


class Fleet:
    """Each test has task queues of its own."""

    def __init__(self, server, client, site):
        self.server = server
        self.client = client
        self.site = site
        self.queue = site.folder.name

    async def open(self, local=None, *, engine=None, **options):
        options = {"listen": 0, "token": TOKEN, "clock": self.site.clock, "task_queue": self.queue, **options}
        executor = TemporalExecutor(local, server=self.server.address, namespace="default", **options)
        return await self.site.open(executor, **(engine or {}))

    async def worker(self, **options):
        """A worker in this process, whose agent is the puppet that is returned."""
        puppet = Puppet()
        worker = puppet.worker = TemporalWorker(puppet, **{"task_queue": self.queue, **options})
        serving = asyncio.create_task(worker.serve(self.site.executor.url, token=TOKEN, server=self.server.address))
        self.site.stack.push_async_callback(cancelled, serving)
        return puppet

    async def process(self, *options):
        where = ["--connect", self.site.executor.url, "--server", self.server.address, "--namespace", "default"]
        return await self.site.process("worker", AGENT, *where, "--task-queue", self.queue, *options)

    async def workflow(self, run_id):
        """The handle of a run's workflow, once there is one."""
        run = await self.site.bot.run(run_id)
        workflow_id = self.site.executor.workflow_id(run.task_id, run_id)
        await until(lambda: self.search(f"WorkflowId = '{workflow_id}'"))
        return self.client.get_workflow_handle(workflow_id)

    async def search(self, query):
        return [found async for found in self.client.list_workflows(f"TaskQueue = '{self.queue}' AND {query}")]

    async def closed(self, workflow):
        """How the workflow ends."""

        async def status():
            described = await workflow.describe()
            return described.close_time and described.status.name

        return await until(status)
