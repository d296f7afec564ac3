"""A run's cancellation token."""

import asyncio
import logging
import threading
from collections.abc import Callable

from errandry.errors import RunEnded
from errandry.exits import ends_process

Callback = Callable[[str], object]
_lock = threading.Lock()  # one for all, since it is seldom taken and every live run has a token


class CancellationToken:
    """Set once, when the run must stop. Any thread or event loop may use it."""

    __slots__ = ("_callbacks", "_reason")

    def __init__(self) -> None:
        self._reason: str | None = None
        self._callbacks: tuple[Callback, ...] = ()

    @property
    def cancelled(self) -> bool:
        return self._reason is not None

    @property
    def reason(self) -> str | None:
        """A code such as `stopped` or `timeout`; None until the token is set."""
        return self._reason

    def cancel(self, reason: str) -> None:
        """Set the token. This is for the engine and for executors; the first reason stands."""
        with _lock:
            self._reason = reason if self._reason is None else self._reason
            callbacks, self._callbacks = self._callbacks, ()
        for callback in callbacks:
            _call(callback, reason)

    def raise_if_cancelled(self) -> None:
        """Raise `RunEnded` if the token is set: for blocking code, which can't be interrupted."""
        if self.cancelled:
            raise RunEnded(f"the run was cancelled: {self.reason}")

    def on_cancel(self, callback: Callback) -> None:
        """Call `callback` with the reason, on the thread that sets the token, or now if it is set."""
        with _lock:
            if self._reason is None:
                self._callbacks += (callback,)
                return
        _call(callback, self._reason)

    async def wait(self) -> str:
        """Return the reason once the token is set."""
        loop, is_set = asyncio.get_running_loop(), asyncio.Event()

        def wake(reason: str) -> None:
            loop.call_soon_threadsafe(is_set.set)

        self.on_cancel(wake)
        try:
            await is_set.wait()
        finally:
            with _lock:
                self._callbacks = tuple(callback for callback in self._callbacks if callback is not wake)
        return self._reason or ""


def _call(callback: Callback, reason: str) -> None:
    try:
        callback(reason)
    except BaseException as error:  # it may run inside the engine's writer, which every chat depends on
        if ends_process(error):
            raise
        logging.getLogger("errandry").exception("a cancellation callback raised")
