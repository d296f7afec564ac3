"""Running the suite in a process of its own, so that no executor can keep the kit from a verdict."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from errandry_conformance.expectations import Unmet
from errandry_conformance.results import STAYS_UP, Report, Result, with_blame
from errandry_conformance.settings import Settings

# Imported by name and not run with `-m`, so that an executor's `multiprocessing` has no main module to import.
_WORKER = "import sys; from errandry_conformance.worker import main; main(*sys.argv[1:])"
_OUTPUT_BYTES = 2000

Progress = AbstractContextManager[tuple[Callable[[str], object], Callable[[int, int], object]]]
"""Gives the functions that show a notice, and how many of the cases are done."""


def supervise(settings: Settings, progress: Callable[[str], Progress]) -> Report:
    """`progress` is called once the worker is under way, so that what it imports costs no time."""
    began = time.monotonic()
    latest: dict[str, Any] = {}
    results: dict[str, Result] = {}
    with (
        TemporaryDirectory(prefix="errandry-", ignore_cleanup_errors=True) as folder,
        _worker(settings, Path(folder)) as worker,
        progress(settings.target) as (on_notice, on_progress),
    ):
        for news in _news(worker, Path(folder)):
            latest |= news
            if "notice" in news:
                on_notice(news["notice"])
            if "result" in news:
                results[news["result"]["id"]] = Result.from_json(news["result"])
                on_progress(len(results), len(latest["plan"]))
    problem, unreached = _why_unfinished(latest)
    cases = [results.get(case["id"]) or Result.from_json(case | unreached) for case in latest.get("plan", ())]
    cases = [replace(c, outcome="failed", blocked_by=None) if c.blocked_by in c.requirements else c for c in cases]
    return Report(
        target=settings.target,
        command=settings.command_line,
        cases=with_blame(cases),
        capabilities=latest.get("capabilities", []),
        problem=problem,
        output=latest["output"],
        seconds=round(time.monotonic() - began, 3),
    )


def _why_unfinished(latest: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """What kept the executor from being tested, if anything, and the fields of the cases that have no result."""
    problem, stack = latest.get("problem", ""), latest["stack"]
    fault = f"blocked the event loop at {stack}" if stack else "ended the process"
    if not problem and not latest.get("started"):
        problem = f"as it was being set up, the executor {fault}"
    if problem:
        return problem, {"message": problem}
    unmet = Unmet("the executor to leave the orchestrator running", f"it {fault}")
    return "", {"blocked_by": STAYS_UP, "expected": unmet.expected, "happened": unmet.happened, "message": str(unmet)}


@contextmanager
def _worker(settings: Settings, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """It writes to files, which a stray process can't hold open as it can a pipe."""
    (folder / "news").touch()
    (folder / "news.stacks").touch()
    with (folder / "output").open("ab") as output:
        worker = subprocess.Popen(
            [sys.executable, "-u", "-P", "-c", _WORKER, json.dumps(asdict(settings)), folder / "news"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {"TMPDIR": str(folder)},
            start_new_session=True,
        )
    try:
        yield worker
    finally:
        _end(worker)


def _news(worker: subprocess.Popen[bytes], folder: Path) -> Iterator[dict[str, Any]]:
    """What the worker tells, and last what it printed."""
    with (folder / "news").open(encoding="utf-8") as news:
        unread, running = "", True
        while running:
            time.sleep(0.02)
            running = worker.poll() is None
            *lines, unread = (unread + news.read()).split("\n")
            yield from map(json.loads, lines)
    # The watchdog lists the main thread last, with its innermost frame first.
    frames = (folder / "news.stacks").read_text(errors="replace").rpartition("first):")[2].strip()
    with (folder / "output").open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        yield {"output": output.read(_OUTPUT_BYTES).decode(errors="replace"), "stack": frames.partition("\n")[0]}


def _end(worker: subprocess.Popen[bytes]) -> None:
    """Let it stop its node, and then kill whatever the executor has left."""
    if sys.platform == "win32":
        if worker.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(worker.pid)], capture_output=True, check=False)
    else:
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(5)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
