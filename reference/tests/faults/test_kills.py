"""`kill -9` and other endings, in short. `faults.kills` has the command for a long run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="each life of the bot is forked")


def kill(*arguments):
    command = [sys.executable, "-m", "faults.kills", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_kills_under_load_and_during_recovery_break_no_promise():
    totals = kill("--kills", "40")
    assert totals["kills"] == 40
    assert totals["kills while opening"] and totals["runs lost"] and totals["delivered"]
    assert all(
        totals[what] for what in ("sys.exit in a handler", "copied", "operated", "tasks pruned", "backups restored")
    )


def test_a_kill_while_the_file_is_being_created_leaves_one_that_opens():
    assert kill("--kills", "30", "--per-database", "1")["kills while opening"]
