"""Exits that a signal's handler raises. It runs in the middle of whatever was running, so they arise anywhere."""

import signal
import traceback
from itertools import pairwise
from types import FrameType


def ends_process(error: BaseException) -> bool:
    """Unlike an agent's or a tool's own `sys.exit`, which harms only its own work."""
    return _interrupted_frame(error) is not None


def landed_in_asyncio(error: BaseException | None) -> bool:
    """If so, the event loop may have dropped some task's wake-up, and `asyncio.run` would wait for it for ever."""
    frame = _interrupted_frame(error)
    return frame is not None and frame.f_globals.get("__package__") == "asyncio"


def _interrupted_frame(error: BaseException | None) -> FrameType | None:
    if not isinstance(error, SystemExit | KeyboardInterrupt):
        return None
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in pairwise(frames):
        # A handler is given the frame that it interrupted. That also finds one that is wrapped, or no longer installed.
        if frame.f_code in handlers or any(it is caller or _ends_with_a_frame(it) for it in frame.f_locals.values()):
            return caller
    # Python's own handler for Ctrl-C has no frame, and nor has `sys.exit` if it is itself the handler.
    return frames[-1] if frames and (isinstance(error, KeyboardInterrupt) or _ends_with_a_frame(error.code)) else None


def _ends_with_a_frame(value: object) -> bool:
    """As a handler's arguments do."""
    return type(value) is tuple and len(value) >= 2 and isinstance(value[-1], FrameType)
