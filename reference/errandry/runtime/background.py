"""Tasks that nobody awaits, and the host's code that runs in them."""

import asyncio
import logging
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar, cast

from errandry.exits import ends_process

T = TypeVar("T")


def _keep_printable(record: logging.LogRecord) -> bool:
    """Even printing an error of the host's can raise, as it does if its `__getattr__` raises `KeyError`."""
    if record.exc_info:
        try:
            traceback.format_exception(*record.exc_info)
        except Exception:
            record.exc_text = "".join([*traceback.format_tb(record.exc_info[2]), repr(record.exc_info[0])])
            record.exc_info = None
    return True


log = logging.getLogger("errandry")
log.addFilter(_keep_printable)
_running: set[asyncio.Task[Any]] = set()  # the event loop keeps only weak references


def start(coroutine: Coroutine[Any, Any, Any], context: Context | None = None) -> asyncio.Task[Any]:
    """In a copy of `context`, or else a clean one, so that no caller's deadline or authority carries over."""
    return keep(asyncio.get_running_loop().create_task(coroutine, context=context.copy() if context else Context()))


def keep(task: asyncio.Task[T]) -> asyncio.Task[T]:
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


class Steadfast(asyncio.Task[None]):
    """A task that a shutdown depends on. When the host cancels every task, as `asyncio.run` does, it is only told."""

    def __init__(self, coroutine: Coroutine[Any, Any, None], on_cancel: Callable[[], object]) -> None:
        super().__init__(coroutine, context=Context())
        self._on_cancel = on_cancel
        keep(self)

    def cancel(self, msg: object = None) -> bool:
        self._on_cancel()
        return False

    def end(self) -> None:
        super().cancel()


class Strays:
    """Tasks that were told to end, and that nobody waits for any more. But `asyncio.run` would, for ever."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()

    def add(self, task: asyncio.Task[Any]) -> None:
        self.tasks.add(keep(task))
        task.add_done_callback(self.tasks.discard)

    async def end_within(self, seconds: float) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=seconds)
        self.cut_off()

    def cut_off(self) -> None:
        """End them now, whatever they catch."""
        for task in [task for task in self.tasks if not task.done()]:
            log.warning("%s ignored its cancellation, and is cut off", task.get_name())
            with suppress(Exception):
                cast("Coroutine[Any, Any, Any]", task.get_coro()).close()
            asyncio.Future.cancel(task)  # unlike a task's own, this doesn't ask the coroutine


async def on_loop(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, T], undo: Callable[[], object]) -> T:
    """Await a call on that loop, from any. If the caller is cancelled, `undo` runs there, once or twice.

    From another loop, the cancellation may reach the call before it has acted, or after its end.
    """
    here = asyncio.get_running_loop() is loop
    try:
        if here:
            return await call
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_loop(loop, call, undo), loop))
    except asyncio.CancelledError:
        if here:
            undo()
        else:
            with suppress(RuntimeError):  # that loop has closed
                loop.call_soon_threadsafe(undo)
        raise


async def in_thread(function: Callable[[], T], *, outwait: bool = True) -> T:
    """Call in a thread of its own: in a shared pool, a few hung calls would block everyone's.

    A thread can't be interrupted, so a cancellation waits for it, unless `outwait` is off.
    """
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result((function(), None))
        except BaseException as error:  # passed as a value, since asyncio's futures refuse some exceptions
            outcome.set_result((None, error))

    threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    try:
        result, error = await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        if outwait:
            await asyncio.wrap_future(outcome)
        raise
    if error is not None:
        raise error
    return cast("T", result)


def cancellations() -> int:
    """How often this task has been asked to cancel. A host's task may have swallowed some long ago."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def must_pass(error: BaseException, cancellations_before: int = 0) -> bool:
    """Anything else that the host's code raises, its own `SystemExit` included, harms only its own work."""
    if isinstance(error, GeneratorExit):  # when a coroutine is closed, it arises at the very await that caught it
        return error.__traceback__ is None or error.__traceback__.tb_next is None
    if isinstance(error, asyncio.CancelledError):
        return cancellations() > cancellations_before
    return ends_process(error)


def log_failure(error: BaseException, message: str, *arguments: object) -> None:
    """For `except BaseException` round the host's code."""
    if must_pass(error):
        raise error
    log.warning(message, *arguments, exc_info=error)
