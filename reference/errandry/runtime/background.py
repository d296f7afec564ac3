"""Tasks that nobody awaits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

log = logging.getLogger("errandry")
_running: set[asyncio.Task[Any]] = set()  # the event loop keeps only weak references


def start(coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """The context is clean, so no caller's deadline or authority carries over."""
    task = asyncio.get_running_loop().create_task(coroutine, context=Context())
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


def being_cancelled() -> bool:
    """Whether a `CancelledError` is meant for this task, and isn't just the end of something it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
