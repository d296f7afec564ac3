"""Running the suite in a process of its own, so that no executor can keep the kit from a verdict."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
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


def supervise(
    settings: Settings, on_notice: Callable[[str], object], on_progress: Callable[[int, int], object]
) -> Report:
    began = time.monotonic()
    latest: dict[str, Any] = {}
    results: dict[str, Result] = {}
    with (
        TemporaryDirectory(prefix="errandry-", ignore_cleanup_errors=True) as folder,
        closing(_news(settings, Path(folder))) as stream,
    ):
        for news in stream:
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


def _news(settings: Settings, folder: Path) -> Generator[dict[str, Any], None, None]:
    """What the worker tells, and last what it printed. Files can't be held open by a stray process, as pipes can."""
    news_path, output_path = folder / "news", folder / "output"
    news_path.touch()
    with output_path.open("a+b") as output, news_path.open(encoding="utf-8") as news:
        worker = subprocess.Popen(
            [sys.executable, "-u", "-P", "-c", _WORKER, json.dumps(asdict(settings)), news_path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {"TMPDIR": str(folder)},
            start_new_session=True,
        )
        try:
            unread, running = "", True
            while running:
                time.sleep(0.02)
                running = worker.poll() is None
                *lines, unread = (unread + news.read()).split("\n")
                yield from map(json.loads, lines)
        finally:
            _end(worker)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        # The watchdog lists the main thread last, with its innermost frame first.
        stack = news_path.with_suffix(".stacks")
        frames = stack.read_text(errors="replace").rpartition("first):")[2].strip() if stack.exists() else ""
        yield {"output": output.read().decode(errors="replace"), "stack": frames.partition("\n")[0]}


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
