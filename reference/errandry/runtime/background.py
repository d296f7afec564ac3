"""Tasks that nobody awaits."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context, copy_context
from typing import Any, TypeVar, cast

T = TypeVar("T")

log = logging.getLogger("errandry")
_running: set[asyncio.Task[Any]] = set()  # the event loop keeps only weak references


def start(coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """The context is clean, so no caller's deadline or authority carries over."""
    return keep(asyncio.get_running_loop().create_task(coroutine, context=Context()))


def keep(task: asyncio.Task[T]) -> asyncio.Task[T]:
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


async def in_thread(function: Callable[[], T]) -> T:
    """Call in a thread of its own: in a shared pool, a few hung calls would block everyone's.

    A thread can't be interrupted, so a cancellation waits for it.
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
    """Anything else that the host's code raises, `SystemExit` included, harms only its own work."""
    cancelled = isinstance(error, asyncio.CancelledError) and cancellations() > cancellations_before
    return cancelled or isinstance(error, KeyboardInterrupt | GeneratorExit)
