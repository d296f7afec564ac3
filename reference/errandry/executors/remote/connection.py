"""The engine's side of one connection: the handshake, and an answer to every frame."""

import asyncio
from collections.abc import Callable
from typing import Literal

from errandry.errors import ErrandryError
from errandry.executors.remote import codec
from errandry.executors.remote.channel import Channel
from errandry.executors.remote.codec import WireError
from errandry.executors.remote.fleet import Fleet
from errandry.executors.remote.link import NodeLink
from errandry.runtime.background import log
from errandry_spec import wire
from errandry_spec.wire import ErrorCode

Tap = Callable[[Literal["node", "engine"], bytes, Callable[[bytes], None]], object]
"""Is given each frame's sender, the frame, and a function that passes a frame on: now, later, twice or never."""


class Connection:
    def __init__(self, channel: Channel, fleet: Fleet, tap: Tap | None, hello_seconds: float) -> None:
        self.link: NodeLink | None = None
        self.on_hello: Callable[[], object] = lambda: None
        self.timed_out = False
        self.first_fault: str | None = None
        self._channel = channel
        self._fleet = fleet
        self._tap: Tap = tap or (lambda sender, frame, forward: forward(frame))
        self._hello_seconds = hello_seconds

    async def serve(self) -> None:
        """Return when the connection has closed."""
        self._hello_timer = asyncio.get_running_loop().call_later(self._hello_seconds, self._time_out)
        try:
            await self._channel.carry(lambda frame: self._tap("node", frame, self._receive), throttle=True)
        finally:
            self._hello_timer.cancel()
            if (link := self.link) and link.connection is self:
                link.connection = None
                if link.hello.link_id is None or (link.leaving and not link.runs):
                    link.end("closed its connection")

    def send(self, frame: bytes) -> None:
        self._tap("engine", frame, self._channel.send)

    def close(self) -> None:
        self._channel.close()

    def _time_out(self) -> None:
        self.timed_out = True
        self.close()

    def _receive(self, frame: bytes) -> None:
        if self.link and self.link.connection is not self:
            return
        try:
            message = codec.from_node(frame, self._fleet.welcome.max_message_bytes)
        except WireError as error:
            self._refuse(error.id, error, frame)
            return
        try:
            self._handle(message)
        except ErrandryError as error:
            self._refuse(message.id, error, frame)

    def _handle(self, message: wire.NodeMessage) -> None:
        link = self.link
        if link is None:
            if not isinstance(message, wire.Hello):
                raise WireError(ErrorCode.OUT_OF_ORDER, "the first message should be hello")
            self._greet(message)
            return
        link.heard()
        match message:
            case wire.Act() | wire.Abandon() | wire.Finish():
                link.serve(message)
                return
            case wire.Heartbeat():
                link.forget_answers(message)
            case wire.Claim():
                self._fleet.claim(link, message.params.run_id)
            case wire.Leave():
                link.leaving = True
            case wire.Hello():
                raise WireError(ErrorCode.OUT_OF_ORDER, "a connection has only one hello")
        self.send(codec.success(message.id))

    def _greet(self, hello: wire.Hello) -> None:
        self._hello_timer.cancel()
        self.link = self._fleet.link_for(hello.params)
        self.send(codec.success(hello.id, self._fleet.welcome))
        self.link.attach(self, set(hello.params.runs))
        self._fleet.dispatch()
        self._fleet.joined.set()
        self.on_hello()

    def _refuse(self, id: int | None, error: ErrandryError, frame: bytes) -> None:
        self.send(codec.failure(id, error))
        if isinstance(error, WireError):
            if self.first_fault is None:
                # Before hello a frame holds nobody's text, and is most often a stray print.
                self.first_fault = str(error) if self.link else f"{error}; it sent {frame[:80]!r}"
                log.warning("a node broke the protocol: %r", self.first_fault)
            if error.code == ErrorCode.UNSUPPORTED_VERSION and not self.link:
                self.close()
