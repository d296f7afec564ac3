"""The engine's side of one node: the runs placed on it, which outlive any one connection."""

import asyncio
import secrets
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol

from errandry.errors import ErrandryError, RunEnded
from errandry.executors.context import RunContext
from errandry.executors.remote import codec
from errandry.executors.remote.codec import WireError
from errandry.runtime import background
from errandry.runtime.background import log
from errandry.runtime.clock import Clock
from errandry_spec import wire
from errandry_spec.models import RunResult
from errandry_spec.runs import CallTool, TakeSteering
from errandry_spec.wire import ErrorCode


class Outlet(Protocol):
    def send(self, frame: bytes) -> None: ...
    def close(self) -> None: ...


class RemoteRun:
    """A run from `start` to its end: first without a node, then on one."""

    def __init__(self, context: RunContext) -> None:
        loop = asyncio.get_running_loop()
        self.id = context.run_id
        self.context = context
        self.variables = copy_context()  # for the host's tools and hooks, as if the run were local
        self.placed: asyncio.Future[None] = loop.create_future()  # or ended with no node
        self.outcome: asyncio.Future[RunResult] = loop.create_future()
        self.link: NodeLink | None = None
        self.claimable = False
        self.cancel_reason: str | None = None
        self.last_id = -1
        self.in_flight: dict[int, asyncio.Task[Any]] = {}
        self.answers: dict[int, bytes] = {}  # kept until the node says that it has them
        self.taken: dict[int, str] = {}  # for `disown`, by request: a call's id, or the first item of some steering

    def end(self, result: RunResult) -> None:
        if not self.placed.done():
            self.placed.set_result(None)
        if not self.outcome.done():
            self.outcome.set_result(result)

    def cancel(self, reason: str) -> None:
        if self.link is None:
            self.end(RunResult(status="cancelled"))
        elif self.cancel_reason is None:
            self.cancel_reason = reason
            self.link.notify("cancel", wire.CancelParams(run_id=self.id, reason=reason))


class NodeLink:
    """One node, from its first `hello` until it leaves or falls silent."""

    def __init__(
        self, hello: wire.HelloParams, clock: Clock, window_seconds: float, on_end: Callable[["NodeLink"], object]
    ) -> None:
        self.hello = hello
        self.id = hello.link_id or secrets.token_hex(16)
        self.runs: dict[str, RemoteRun] = {}
        self.connection: Outlet | None = None
        self.leaving = False
        self._waiting: set[str] = set()
        self._clock = clock
        self._window = window_seconds
        self._on_end = on_end
        self._heard_at = clock.now()
        self._timer = clock.call_at(self._heard_at + window_seconds, self._check_silence)

    @property
    def room(self) -> int:
        """How many more runs it can be given now."""
        return self.hello.capacity - len(self.runs) + len(self._waiting) if self.connection and not self.leaving else 0

    def drop(self) -> None:
        """Close the connection. A node on WebSocket may resume; one on stdio is killed."""
        connection, self.connection = self.connection, None
        if connection:
            connection.close()

    def end(self, why: str) -> None:
        """Give the node up. Its runs are lost."""
        self._timer.cancel()
        self.drop()
        if lost := [run for run in self.runs.values() if not run.outcome.done()]:
            log.warning("the node %r %s, so %d runs are lost", self.hello.name, why, len(lost))
        for run in lost:
            run.end(RunResult(status="lost", reason="node_lost", error=f"the node {self.hello.name} {why}"))
        self._on_end(self)

    def attach(self, connection: Outlet, held: set[str]) -> None:
        """Make up for every notification that the last connection may have lost."""
        self.drop()
        self.connection, self._heard_at = connection, self._clock.now()
        for run_id in held - self.runs.keys():
            self.notify("cancel", wire.CancelParams(run_id=run_id, reason="run_ended"))
        for run in self.runs.values():
            if run.id in held:
                if run.cancel_reason is not None:
                    self.notify("cancel", wire.CancelParams(run_id=run.id, reason=run.cancel_reason))
                self._tell_waiting(run)
            elif run.last_id >= 0 or run.cancel_reason is not None or run.outcome.done():
                run.end(RunResult(status="lost", reason="node_lost", error="the node no longer holds the run"))
            else:
                self.notify("start", run.context.brief)

    def place(self, run: RemoteRun) -> None:
        run.link, self.runs[run.id] = self, run
        self.notify("start", run.context.brief)
        run.placed.set_result(None)

    def release(self, run: RemoteRun) -> None:
        del self.runs[run.id]
        self._waiting.discard(run.id)

    def set_waiting(self, run: RemoteRun, waiting: bool) -> None:
        (self._waiting.add if waiting else self._waiting.discard)(run.id)
        self._tell_waiting(run)

    def notify(self, method: str, params: object) -> None:
        self._send(codec.notification(method, params))

    def heard(self) -> None:
        self._heard_at = self._clock.now()

    def forget_answers(self, heartbeat: wire.Heartbeat) -> None:
        wanted = set(heartbeat.params.unanswered)
        for run in self.runs.values():
            run.answers = {id: frame for id, frame in run.answers.items() if id in wanted or id > heartbeat.id}

    def serve(self, message: wire.Act | wire.Abandon | wire.Finish) -> None:
        """Carry a run's request out once, however often it comes."""
        run, id = self.runs.get(message.params.run_id), message.id
        if run is None or run.outcome.done():
            # Another node's run and an unknown one get the same error.
            raise RunEnded(f"{message.params.run_id} has ended, or isn't this node's")
        if id <= run.last_id:
            if id in run.answers:
                self._send(run.answers[id])
            elif id not in run.in_flight:
                raise WireError(ErrorCode.OUT_OF_ORDER, f"id: should be above {run.last_id}, this run's last")
            return
        run.last_id = id
        match message:
            case wire.Act():
                self._act(run, message)
            case wire.Abandon():
                task, taken = run.in_flight.get(message.params.request_id), run.taken.get(message.params.request_id)
                if not (task and task.cancel()) and taken:
                    run.context.disown(taken)  # its answer crossed with this, and the agent never saw it
                self._answer(run, id, codec.success(id))
            case wire.Finish():
                run.end(message.params.result)
                self._send(codec.success(id))

    def _act(self, run: RemoteRun, message: wire.Act) -> None:
        request, id = message.params.request, message.id
        if isinstance(request, CallTool):
            call_id = run.taken[id] = request.call_id or f"call_{run.id}_{id}"
            request = request.model_copy(update={"call_id": call_id})

        async def act() -> bytes:
            answer = await run.context.link(request)
            if isinstance(request, TakeSteering) and answer:
                run.taken[id] = answer[0].id
            return codec.success(id, answer)

        run.in_flight[id] = background.start(act(), run.variables)
        run.in_flight[id].add_done_callback(partial(self._acted, run, id))

    def _acted(self, run: RemoteRun, id: int, task: asyncio.Task[bytes]) -> None:
        del run.in_flight[id]
        error = WireError(ErrorCode.ABANDONED, "the request was abandoned") if task.cancelled() else task.exception()
        if error and not isinstance(error, ErrandryError):
            log.error("a request of %s failed", run.id, exc_info=error)
        self._answer(run, id, codec.failure(id, error) if error else task.result())

    def _answer(self, run: RemoteRun, id: int, frame: bytes) -> None:
        run.answers[id] = frame
        self._send(frame)

    def _send(self, frame: bytes) -> None:
        if self.connection:
            self.connection.send(frame)

    def _tell_waiting(self, run: RemoteRun) -> None:
        if run.claimable:  # any other node's room is counted here
            self.notify("waiting", wire.WaitingParams(run_id=run.id, waiting=run.id in self._waiting))

    def _check_silence(self) -> None:
        if self._clock.now() >= self._heard_at + self._window:
            self.end(f"was silent for {self._window:g} s")
        else:
            self._timer = self._clock.call_at(self._heard_at + self._window, self._check_silence)
