"""Telling the end of the process from a slip in the host's code, which harms only that code's own work."""

import signal
import traceback
from itertools import pairwise
from types import FrameType


def ends_process(error: BaseException) -> bool:
    """A signal's handler runs in the middle of whatever was running, so its `sys.exit` can come out of any agent."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    if _holds_a_frame(error.code):  # the handler is `sys.exit` itself
        return True
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A handler is given the frame that it interrupted. That also finds one that is wrapped, or no longer installed.
    return any(
        frame.f_code in handlers or any(value is caller or _holds_a_frame(value) for value in frame.f_locals.values())
        for caller, frame in pairwise(frames)
    )


def _holds_a_frame(value: object) -> bool:
    """Whether these are a handler's arguments: the last is a frame."""
    return type(value) is tuple and len(value) >= 2 and isinstance(value[-1], FrameType)
