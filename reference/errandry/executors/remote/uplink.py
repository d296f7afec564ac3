"""A node's side of the link: requests that survive a reconnection, and the watch on the engine's silence."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, Protocol

from errandry.errors import RunEnded, TooLarge
from errandry.executors.remote import codec
from errandry.executors.remote.channel import Channel
from errandry.executors.remote.codec import LinkError, WireError
from errandry.runtime.background import log
from errandry_spec import wire

_FIRST_HELLO_SECONDS = 30


class Holder(Protocol):
    def held(self) -> Iterable[str]: ...
    def notified(self, message: wire.Start | wire.Cancel | wire.Waiting) -> None: ...
    def link_lost(self) -> None: ...


class Pending(NamedTuple):
    id: int
    frame: bytes
    answer: asyncio.Future[Any]


class Uplink:
    def __init__(self, hello: wire.HelloParams, holder: Holder) -> None:
        self.connected = asyncio.Event()
        self.on_change: Callable[[], object] = lambda: None
        self._hello = hello
        self._holder = holder
        self._link_id = secrets.token_hex(16)
        self._ids = count(1)
        self._pending: dict[int, Pending] = {}
        self._channel: Channel | None = None
        self._welcome: wire.Welcome | None = None  # while there is a link, connected or not
        self._heard_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def patience(self) -> float:
        """How long one attempt to connect may take, so that the window has room for another."""
        return self._welcome.window_seconds / 4 if self._welcome else _FIRST_HELLO_SECONDS

    def request(self, method: str, params: object) -> Pending:
        """Send now or on the next connection. The answer raises `RunEnded` if the link is lost first."""
        id = next(self._ids)
        pending = Pending(id, codec.request(id, method, params), asyncio.get_running_loop().create_future())
        if self._welcome:
            try:
                codec.require_fit(pending.frame, self._welcome.max_message_bytes)
            except WireError as error:
                raise TooLarge(str(error)) from None
        self._pending[id] = pending
        self._send(pending.frame)
        return pending

    async def leave(self) -> None:
        """Return once no more runs will come, on this link or a later one."""
        self._hello = self._hello.model_copy(update={"capacity": 0})
        with suppress(RunEnded):
            await self.request("leave", wire.NoParams()).answer

    async def serve(self, channel: Channel, *, redials: bool) -> None:
        """Use one connection until it closes. Raises `LinkError` if the engine refuses this node."""
        self._lapse_if_silent()
        self._channel, self._hello_id = channel, next(self._ids)
        hello = self._hello.model_copy(update={"link_id": self._link_id, "runs": tuple(self._holder.held())})
        channel.send(codec.request(self._hello_id, "hello", hello))
        self._redials = redials
        self._hello_timer = asyncio.get_running_loop().call_later(self.patience, channel.close)
        try:
            await channel.carry(self._receive)
        finally:
            self._hello_timer.cancel()
            self._disconnect()

    def give_up(self) -> None:
        """End the link. The next connection makes a new one, so that no run is ever started again."""
        self._disconnect()
        if self._timer:
            self._timer.cancel()
        self._link_id, self._welcome = secrets.token_hex(16), None
        self._holder.link_lost()
        pending, self._pending = self._pending, {}
        for request in pending.values():
            _settle(request.answer, RunEnded("the link to the engine was lost"))

    def _disconnect(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
        self.connected.clear()

    def _send(self, frame: bytes) -> None:
        if self._channel and self.connected.is_set():
            self._channel.send(frame)

    def _receive(self, frame: bytes) -> None:
        if self._lapse_if_silent():  # this process was frozen, and the frame is stale
            return
        self._heard_at = time.monotonic()
        match message := codec.from_engine(frame):
            case wire.Success() if message.id == self._hello_id:
                self._welcomed(wire.Welcome.model_validate(message.result))
            case wire.Failure() if message.id == self._hello_id and not self.connected.is_set():
                raise LinkError(f"the engine refused this node: {message.error.message}")
            case wire.Failure(id=None):
                log.warning("the engine refused a message: %r", message.error.message)
            case wire.Success() | wire.Failure():
                value = codec.as_exception(message.error) if isinstance(message, wire.Failure) else message.result
                if request := self._pending.pop(message.id or 0, None):
                    _settle(request.answer, value)
            case _:
                self._holder.notified(message)

    def _welcomed(self, welcome: wire.Welcome) -> None:
        self._hello_timer.cancel()
        if self._timer:
            self._timer.cancel()
        self._welcome = welcome
        self.connected.set()
        for request in self._pending.values():
            self._send(request.frame)
        self._set_timer(welcome)
        self.on_change()

    def _set_timer(self, welcome: wire.Welcome) -> None:
        delay = min(welcome.heartbeat_seconds, self._heard_at + welcome.window_seconds - time.monotonic())
        self._timer = asyncio.get_running_loop().call_later(delay, self._beat, welcome)

    def _beat(self, welcome: wire.Welcome) -> None:
        if self._lapse_if_silent():
            return
        if self._redials and self.connected.is_set() and time.monotonic() - self._heard_at > welcome.window_seconds / 2:
            self._disconnect()  # a dead connection can look open, and there is still time for another
        self._send(codec.request(next(self._ids), "heartbeat", wire.HeartbeatParams(unanswered=tuple(self._pending))))
        self._set_timer(welcome)

    def _lapse_if_silent(self) -> bool:
        if self._welcome is None or time.monotonic() - self._heard_at < self._welcome.window_seconds:
            return False
        log.warning("the engine was silent for %g s, so this node's runs are cancelled", self._welcome.window_seconds)
        self.give_up()
        return True


def _settle(answer: asyncio.Future[Any], value: object) -> None:
    if answer.done():
        return
    if isinstance(value, BaseException):
        answer.set_exception(value)
        answer.exception()  # not every answer is awaited
    else:
        answer.set_result(value)
