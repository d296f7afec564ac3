"""A run's cancellation token."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from errandry.errors import RunEnded


class CancellationToken:
    """Set once, when the run must stop. Any thread or event loop may use it."""

    def __init__(self) -> None:
        self._reason: Future[str] = Future()
        self._reason.set_running_or_notify_cancel()  # so that a cancelled waiter can't cancel the token

    @property
    def cancelled(self) -> bool:
        return self._reason.done()

    @property
    def reason(self) -> str | None:
        """A code such as `stopped` or `timeout`; None until the token is set."""
        return self._reason.result() if self._reason.done() else None

    def cancel(self, reason: str) -> None:
        """Set the token. This is for the engine and for executors; the first reason stands."""
        with suppress(InvalidStateError):
            self._reason.set_result(reason)

    def raise_if_cancelled(self) -> None:
        """Raise `RunEnded` if the token is set: for blocking code, which can't be interrupted."""
        if self.cancelled:
            raise RunEnded(f"the run was cancelled: {self.reason}")

    def on_cancel(self, callback: Callable[[str], object]) -> None:
        """Call `callback` with the reason, on the thread that sets the token, or now if it is set."""

        def contained(reason: Future[str]) -> None:
            try:
                callback(reason.result())
            except KeyboardInterrupt:
                raise
            except BaseException:  # it runs inside the engine's writer, which every chat depends on
                logging.getLogger("errandry").exception("a cancellation callback raised")

        self._reason.add_done_callback(contained)

    async def wait(self) -> str:
        """Return the reason once the token is set."""
        return await asyncio.wrap_future(self._reason)
