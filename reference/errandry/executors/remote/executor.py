"""The executor that hands runs to nodes."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from ssl import SSLContext
from typing import Self

from errandry.errors import Closed, InvalidArgument
from errandry.executors.context import RunContext
from errandry.executors.local import LocalExecutor
from errandry.executors.protocol import Agent, AgentRunHandle
from errandry.executors.remote import listener, process
from errandry.executors.remote.channel import Channel
from errandry.executors.remote.connection import Connection, Tap
from errandry.executors.remote.fleet import Fleet
from errandry.executors.remote.link import NodeLink, RemoteRun
from errandry.executors.remote.process import Argv, Command
from errandry.runtime.clock import Clock, SystemClock
from errandry_spec import wire
from errandry_spec.models import AgentRun, AgentRunKind, RunResult

DEFAULT_PORT = 7843
_HEARTBEATS_PER_WINDOW = 6


class RemoteNodeRunExecutor:
    """Runs the agent on nodes that dial in over WebSocket, or on a child process over stdio.

    The orchestrator opens and closes it. Enter it yourself, with `async with`, to keep it open for longer.

    Args:
        local: The agent for the runs that stay in this process. Without it, every run is remote.
        remote: Says whether a run is remote. The default, given `local`, is sub-agents only.
        needs: Gives the capabilities that a run's node must have.
        listen: `HOST:PORT`, or a port on loopback; 0 is any free one. The default is 7843, unless there is a `command`.
        token: What nodes must present. The default is the `ERRANDRY_NODE_TOKEN` environment variable.
        ssl: A server context, for TLS.
        command: Starts a node on stdio, which is restarted whenever it ends.
        window_seconds: How long a node may be silent or cut off before its runs are lost.
        hello_seconds: How long a new connection or process has to say hello.
        max_message_bytes: The largest message from a node.
        clock: Times the window; `ManualClock` in tests.
        tap: Stands between the engine and every node's frames, for transcripts and tests.
    """

    def __init__(
        self,
        local: Agent | None = None,
        *,
        remote: Callable[[RunContext], bool] | None = None,
        needs: Callable[[RunContext], Iterable[str]] = lambda context: (),
        listen: str | int | None = None,
        token: str | None = None,
        ssl: SSLContext | None = None,
        command: Command | Argv | None = None,
        window_seconds: float = 30,
        hello_seconds: float = 30,
        max_message_bytes: int = 32 * 2**20,
        clock: Clock | None = None,
        tap: Tap | None = None,
    ) -> None:
        if local is not None and not callable(local):
            raise InvalidArgument(f"local: should be an agent function, not {type(local).__name__}")
        if remote and local is None:
            raise InvalidArgument("remote: needs `local`, the agent for the runs that it keeps here")
        if isinstance(command, str) or (command is not None and not command):
            raise InvalidArgument("command: should be a list of a program and its arguments")
        if not (window_seconds > 0 and hello_seconds > 0 and max_message_bytes >= 1024):
            raise InvalidArgument(
                "window_seconds and hello_seconds should be above 0, and max_message_bytes 1024 or more"
            )
        if listen is None and command is None:
            listen = DEFAULT_PORT
        self.url: str | None = None
        """What nodes connect to, while the executor is open and listens."""
        self._local = LocalExecutor(local) if local else None
        self._remote = remote or (lambda context: local is None or context.kind == AgentRunKind.SUBAGENT)
        self._needs = needs
        self._listen = None if listen is None else (listener.parse_address(listen), listener.require_token(token), ssl)
        self._command = command if command is None or isinstance(command, Command) else Command(command)
        welcome = wire.Welcome(
            version=wire.VERSION,
            heartbeat_seconds=window_seconds / _HEARTBEATS_PER_WINDOW,
            window_seconds=window_seconds,
            max_message_bytes=max_message_bytes,
        )
        self._fleet = Fleet(welcome, clock or SystemClock())
        self._tap = tap
        self._hello_seconds = hello_seconds
        self._opened = AsyncExitStack()
        self._entries = 0

    @property
    def nodes(self) -> list[NodeLink]:
        """The nodes that are connected now."""
        return [link for link in self._fleet.links.values() if link.connection]

    async def wait_for_nodes(self, count: int = 1) -> list[NodeLink]:
        """Return the connected nodes once there are that many. Runs needn't wait for this: they queue."""
        while len(self.nodes) < count:
            self._fleet.joined.clear()
            await self._fleet.joined.wait()
        return self.nodes

    async def serve(self, channel: Channel) -> None:
        """Serve one node over a transport of your own, which has authenticated it, until that closes."""
        await self._accept(channel).serve()

    async def __aenter__(self) -> Self:
        if not self._entries:
            async with AsyncExitStack() as stack:
                await self._open(stack)
                self._opened = stack.pop_all()
        self._entries += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._entries -= 1
        if not self._entries:
            for run in self._fleet.runs.values():
                run.cancel("shutdown")
                run.end(RunResult(status="lost", reason="shutdown"))
            await self._opened.aclose()

    def is_remote(self, payload: RunContext) -> bool:
        return self._remote(payload)

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        """Return once a node has been given the run."""
        if self._local and not self.is_remote(payload):
            return await self._local.start(run, payload)
        if not self._entries:
            raise Closed("the executor isn't open")
        first = run.run_id not in self._fleet.runs
        remote = self._fleet.add(payload) if first else self._fleet.runs[run.run_id]
        if remote.context.cancellation is not payload.cancellation:
            raise InvalidArgument(f"another orchestrator has given this executor a run with the id {run.run_id}")
        try:
            if first:
                self._offer(remote)
            await remote.placed
        except (Exception, asyncio.CancelledError):
            remote.outcome.cancel()
            raise
        return remote.outcome

    async def cancel(self, run_id: str, reason: str) -> None:
        if run := self._fleet.runs.get(run_id):
            run.cancel(reason)
        elif self._local:
            await self._local.cancel(run_id, reason)

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        if (run := self._fleet.runs.get(run_id)) and run.link:
            run.link.set_waiting(run, waiting)
            self._fleet.dispatch()

    def end_leftovers(self, runs: Sequence[AgentRun]) -> None:
        """Nothing is left: a node that dials a restarted engine is told to cancel what it holds."""

    def _offer(self, run: RemoteRun) -> None:
        needs = self._needs(run.context)
        self._fleet.enqueue(run, frozenset([needs] if isinstance(needs, str) else needs))

    async def _open(self, stack: AsyncExitStack) -> None:
        limit = self._fleet.welcome.max_message_bytes
        stack.callback(setattr, self._fleet, "joined", asyncio.Event())  # the next opening may be on another loop
        stack.callback(self._forget_nodes)
        if self._listen:
            self.url = await stack.enter_async_context(listener.listening(*self._listen, limit, self._accept))
        if self._command:
            await stack.enter_async_context(process.supervising(self._command, limit, self._accept))

    def _accept(self, channel: Channel) -> Connection:
        return Connection(channel, self._fleet, self._tap, self._hello_seconds)

    def _forget_nodes(self) -> None:
        self.url = None
        for link in list(self._fleet.links.values()):
            link.end("was let go")
