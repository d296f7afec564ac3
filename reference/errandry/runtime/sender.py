"""Calling the host's `deliver`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable

from errandry.core import outbox
from errandry.core.records import Message
from errandry.errors import RetryAfter, Undeliverable
from errandry.runtime import background, views
from errandry.runtime.background import log
from errandry.runtime.engine import Engine
from errandry_spec.models import Outbound

Deliver = Callable[[Outbound], Awaitable[object] | None]


class Sender:
    def __init__(self, engine: Engine, deliver: Deliver | None) -> None:
        self._engine = engine
        self._deliver = deliver
        self.in_flight: dict[str, asyncio.Task[None]] = {}

    def send(self, message: Message, token: str) -> None:
        self.in_flight[token] = background.start(self._send(message, token))

    def abort(self, token: str) -> None:
        if sending := self.in_flight.pop(token, None):
            sending.cancel()

    def fence(self) -> None:
        for token in list(self.in_flight):
            self.abort(token)

    async def _send(self, message: Message, token: str) -> None:
        tell = self._engine.tell
        try:
            if message.withdrawn:  # since it was leased
                tell(outbox.not_sent, message.id, token, "withdrawn")
                return
            if self._deliver and inspect.isawaitable(sending := self._deliver(views.outbound(message))):
                await sending
            tell(outbox.sent, message.id, token)
        except RetryAfter as error:
            tell(outbox.not_sent, message.id, token, "retry_after", error.seconds)
        except Undeliverable:
            tell(outbox.not_sent, message.id, token, "undeliverable")
        except BaseException as error:
            if background.must_pass(error):
                raise
            log.warning("deliver failed for %s, which will be offered again", message.id, exc_info=True)
            tell(outbox.not_sent, message.id, token, "send_failed")
        finally:
            self.in_flight.pop(token, None)
