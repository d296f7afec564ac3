"""The process in which the suite meets the executor, which may block it, end it or print anything.

Its arguments are the settings as JSON, and the file to which it appends its news as JSON lines.
"""

import asyncio
import faulthandler
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import IO, NoReturn

from errandry_conformance.cases import select
from errandry_conformance.settings import Settings
from errandry_conformance.suite import run_cases
from errandry_conformance.targets import Untestable, staged

BLOCKED_TIMEOUTS = 3


async def _work(settings: Settings, tell: Callable[..., None], stacks: IO[str]) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    allowed = settings.start_timeout + settings.timeout

    def feed_watchdog() -> None:
        # Its thread needs no GIL. It prints every stack, and ends the process.
        faulthandler.dump_traceback_later(allowed, exit=True, file=stacks)

    def keep_feeding() -> None:
        feed_watchdog()
        loop.call_later(0.25, keep_feeding)

    keep_feeding()
    try:
        cases = select(settings.case, on_node=settings.is_node)
    except LookupError as error:
        tell(problem=str(error))
        return
    tell(plan=[asdict(case.result()) for case in cases])
    try:
        async with staged(settings, tell=lambda text: tell(notice=text)) as stage:
            allowed = settings.timeout * BLOCKED_TIMEOUTS + 1
            feed_watchdog()
            tell(started=True)
            await run_cases(stage, cases, lambda result: tell(result=asdict(result)))
            tell(capabilities=sorted(stage.capabilities))
            loop.call_later(settings.timeout, task.cancel)  # the executor's own shutdown may hang
    except Untestable as error:
        tell(problem=str(error))


def main(settings: str, news_path: str) -> NoReturn:
    logging.getLogger("errandry").setLevel(logging.CRITICAL)  # cases make runs, sends and cancels fail on purpose
    faulthandler.enable()
    gc.set_threshold(50_000)  # the process is short-lived, and saves a twentieth of its time
    with open(news_path, "a", buffering=1, encoding="utf-8") as news, open(f"{news_path}.stacks", "w") as stacks:
        work = _work(Settings(**json.loads(settings)), lambda **fields: print(json.dumps(fields), file=news), stacks)
        try:
            # Not `asyncio.run` and a normal exit, which would wait for the executor's tasks and threads.
            asyncio.new_event_loop().run_until_complete(work)
        except SystemExit as error:
            print(f"SystemExit({error.code!r})", file=sys.stderr)
        except asyncio.CancelledError:
            print("The kit stopped waiting for the executor to shut down.", file=sys.stderr)
        except (Exception, KeyboardInterrupt):
            sys.excepthook(*sys.exc_info())
    os._exit(0)
