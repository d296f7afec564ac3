"""The whole suite passes on each transport of the Python node."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from errandry_conformance.cases import select

REPEAT = Path(__file__).parents[1] / "repeat.py"


@pytest.mark.parametrize(("transport", "not_run"), [("local", 0), ("stdio", 1), ("websocket", 0)])
def test_every_case_passes(transport, not_run):
    command = [sys.executable, REPEAT, transport, "--times", "1", "--busy", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    total = len(select([], on_node=transport != "local"))
    assert re.search(r"(\d+) of (\d+) cases", done.stdout).groups() == (str(total - not_run), str(total))
