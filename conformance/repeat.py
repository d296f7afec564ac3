"""Run the suite many times over one transport, and fail unless every run conforms with the same outcomes."""

import argparse
import json
import os
import re
import secrets
import shlex
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

KIT = [sys.executable, "-m", "errandry_conformance"]
ERRANDRY = str(Path(sysconfig.get_path("scripts"), "errandry"))
NODE = [ERRANDRY, "node", "errandry_conformance.agent:agent", "--capacity", "24"]
TRANSPORTS = {
    "local": [],
    "stdio": ["--command", shlex.join([*NODE, "--stdio"])],
    "websocket": ["--listen", "0"],
    "command": ["--command"],
}


@contextmanager
def running(argv: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(argv, text=True, errors="replace", **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_once(arguments: list[str]) -> tuple[dict[str, Any], str]:
    """Gives the JSON report, and the terminal's."""
    env = os.environ | {"ERRANDRY_NODE_TOKEN": secrets.token_hex(16)}
    with TemporaryDirectory() as folder, ExitStack() as stack:
        path = Path(folder, "report.json")
        kit = stack.enter_context(running([*KIT, *arguments, "--json", str(path)], stdout=subprocess.PIPE, env=env))
        assert kit.stdout is not None
        lines = []
        for line in kit.stdout:
            lines.append(line)
            if waiting := re.match(r"Waiting for a node at (\S+) with OPENAI_BASE_URL=(\S+)", line):
                node = [*NODE, "--connect", waiting[1]]
                stack.enter_context(running(node, env=env | {"OPENAI_BASE_URL": waiting[2]}, stderr=subprocess.DEVNULL))
        return json.loads(path.read_text("utf-8")), "".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments are passed on to the kit.")
    parser.add_argument("transport", choices=TRANSPORTS, help="`command` takes the node's command line next")
    parser.add_argument("--times", type=int, default=50)
    parser.add_argument("--busy", type=int, default=os.cpu_count(), help="processes that spin meanwhile")
    options, rest = parser.parse_known_args()
    seconds, outcomes, conforming = [], set(), 0
    with ExitStack() as stack:
        for _ in range(options.busy):
            stack.enter_context(running([sys.executable, "-c", "while True: pass"]))
        for _ in range(options.times):
            began = time.monotonic()
            report, shown = run_once([*TRANSPORTS[options.transport], *rest])
            seconds.append(time.monotonic() - began)
            outcomes.add(tuple(case["outcome"] for case in report["cases"]))
            conforming += report["exit_code"] == 0
            if report["exit_code"] or any(case["outcome"] == "failed" for case in report["cases"]):
                print(shown, flush=True)
    passed = [case["outcome"] for case in report["cases"]].count("passed")
    print(
        f"{options.transport}: {conforming} of {options.times} runs conform, with {len(outcomes)} set of outcomes;"
        f" {passed} of {len(report['cases'])} cases passed in the last;"
        f" median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s, {options.busy} busy processes"
    )
    return 0 if conforming == options.times and len(outcomes) == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
