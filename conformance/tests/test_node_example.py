"""The Node.js example, which was written from the specification alone, conforms."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "node"

# These need the capability `agent` or `resume`, which a stdio node with its own loop can't have.
INAPPLICABLE = {"RUN-8", "RUN-9", "RUN-10", "RUN-11", "NODE-5"}


@pytest.mark.skipif(shutil.which("node") is None, reason="Node.js isn't installed")
def test_node_example_conforms(tmp_path: Path) -> None:
    report = tmp_path / "report.json"
    kit = [sys.executable, "-m", "errandry_conformance"]
    done = subprocess.run(
        [*kit, "--command", "node executor.mjs", "--json", str(report)],
        cwd=EXAMPLE,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    # The exit code alone would let a failed SHOULD or an undeclared capability through.
    cases = [
        case
        for case in json.loads(report.read_text(encoding="utf-8"))["cases"]
        if case["subject"] == "executor" and not set(case["requirements"]) <= INAPPLICABLE
    ]
    assert cases
    assert {case["id"]: case["message"] for case in cases if case["outcome"] != "passed"} == {}
