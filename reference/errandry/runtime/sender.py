"""Calling the host's `deliver`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context

from errandry.core import outbox
from errandry.core.records import Message
from errandry.errors import RetryAfter, Undeliverable
from errandry.runtime import background, views
from errandry.runtime.engine import Engine
from errandry_spec.models import Outbound

Deliver = Callable[[Outbound], Awaitable[object] | None]


class Sender:
    def __init__(self, engine: Engine, deliver: Deliver | None) -> None:
        self._engine = engine
        self._deliver = deliver
        self._context = copy_context()
        self.in_flight: dict[str, asyncio.Task[None]] = {}

    def send(self, message: Message, token: str) -> None:
        sending = background.start(self._send(message, token), self._context)
        if not sending.done():  # as it may be already, if the host's loop starts tasks eagerly
            self.in_flight[token] = sending

    def abort(self, token: str) -> None:
        if sending := self.in_flight.pop(token, None):
            sending.cancel()
            self._engine.strays.add(sending)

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
            seconds = getattr(error, "seconds", None)  # a subclass may have set anything, or nothing
            tell(outbox.not_sent, message.id, token, "retry_after", seconds if type(seconds) in (int, float) else None)
        except Undeliverable:
            tell(outbox.not_sent, message.id, token, "undeliverable")
        except BaseException as error:
            background.log_failure(error, "deliver failed for %s, which will be offered again", message.id)
            tell(outbox.not_sent, message.id, token, "send_failed")
        finally:
            self.in_flight.pop(token, None)
