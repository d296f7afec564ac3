"""The command, on executors that a user might write, and on some that would take the kit down with them."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from xml.etree import ElementTree

import pytest

EXECUTORS = """
import asyncio, concurrent.futures, contextlib, os, subprocess, sys, threading, time
from errandry import LocalExecutor

class Threads:
    def __init__(self, agent):
        self.agent, self.runs = agent, {}

    async def start(self, run, payload):
        result = concurrent.futures.Future()

        async def carry():
            self.runs[run.run_id] = asyncio.get_running_loop(), asyncio.current_task()
            try:
                result.set_result(await self.agent(payload))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=asyncio.run, args=[carry()]).start()
        return asyncio.wrap_future(result)

    async def cancel(self, run_id, reason):
        loop, task = self.runs[run_id]
        loop.call_soon_threadsafe(task.cancel)

@contextlib.asynccontextmanager
async def managed(agent):
    yield Threads(agent)
    open("closed", "w").close()

class Deaf(Threads):
    async def cancel(self, run_id, reason):
        pass

class Blocks(Threads):
    async def start(self, run, payload):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        open("pid", "w").write(str(child.pid))
        time.sleep(60)

class Crashes(Threads):
    async def start(self, run, payload):
        print("my last words")
        os._exit(0)

class Exits(Threads):
    async def start(self, run, payload):
        sys.exit(0)

class Hostile(LocalExecutor):
    async def _run(self, context):
        print("\\x1b]0;title\\x07 [bold]junk")
        raise RuntimeError("<script>alert(1)</script> \\x1b[2J \\x00 \\uffff")

def raises(agent):
    raise ValueError("no licence")

async def hangs(agent):
    await asyncio.Event().wait()

def not_one(agent):
    return 7
"""


@pytest.fixture
def kit(tmp_path):
    (tmp_path / "mine.py").write_text(EXECUTORS)

    def run(*arguments):
        command = [sys.executable, "-m", "errandry_conformance", "--json", "report.json", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        path = tmp_path / "report.json"
        report = json.loads(path.read_text("utf-8")) if path.exists() else None
        return done.returncode, done.stdout + done.stderr, report

    return run


def has_ended(pid):
    """A killed process lingers until it is reaped."""
    for _ in range(100):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
        if state[:1] in ("", "Z"):
            return True
        time.sleep(0.05)
    return False


def test_a_thread_executor_passes_every_case(kit, tmp_path):
    code, shown, report = kit("--executor", "mine:managed")
    assert code == 0 and {case["outcome"] for case in report["cases"]} == {"passed"}, shown
    assert {"id", "tags", "requirements", "level", "subject", "outcome", "message"} <= report["cases"][0].keys()
    assert (tmp_path / "closed").exists()


def test_a_cancel_that_does_nothing_fails_and_says_how_to_rerun(kit, tmp_path):
    arguments = "--executor", "mine:Deaf", "--timeout", "1", "--case", "S15.7"
    code, shown, report = kit(*arguments, "--junit", "junit.xml", "--html", "page.html")
    assert (code, report["breached"]) == (1, ["CANCEL-1"])
    assert {case["blocked_by"] for case in report["cases"] if case["subject"] == "orchestrator"} == {"CANCEL-1"}
    assert "MUST drop" in shown and "Expected" in shown and "the call is still open" in shown
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("failures"), int(suite.get("tests"))) == ("1", len(report["cases"]))
    assert "subagent 2: cancel, cancelled_by_agent" in (tmp_path / "page.html").read_text("utf-8")
    rerun = next(line for line in shown.splitlines() if "Rerun" in line)
    code, _, report = kit(*shlex.split(rerun)[2:])
    assert (code, [case["id"] for case in report["cases"]]) == (1, ["agent-stop-drops-the-childs-model-call"])


def test_known_failures_pass_and_stale_ones_fail(kit, tmp_path):
    (tmp_path / "known.txt").write_bytes(b"\xef\xbb\xbf# soon\r\n stop-drops-the-model-call  # why\r\n\r\n")
    arguments = "--known-failures", "known.txt", "--timeout", "1", "--case", "stop-drops-the-model-call"
    assert kit("--executor", "mine:Deaf", *arguments, "--case", "STOP-1")[0] == 0
    code, _, report = kit(*arguments)
    assert (code, report["stale"]) == (1, ["stop-drops-the-model-call"])


@pytest.mark.parametrize(("name", "said"), [("Crashes", "my last words"), ("Exits", "SystemExit(0)")])
def test_ending_the_process_is_a_failure(kit, name, said):
    code, shown, report = kit("--executor", f"mine:{name}")
    assert (code, report["breached"]) == (1, ["RUN-12"])
    assert said in shown and "passed" not in {case["outcome"] for case in report["cases"]}


@pytest.mark.skipif(os.name == "nt", reason="it asks ps about the process")
def test_blocking_the_loop_is_a_failure_that_leaves_no_process(kit, tmp_path):
    code, _, report = kit("--executor", "mine:Blocks", "--timeout", "0.5", "--case", "RUN-12")
    assert (
        code == 1 and "blocked the event loop" in (message := report["cases"][0]["message"]) and "in start" in message
    )
    assert has_ended(int((tmp_path / "pid").read_text()))


@pytest.mark.skipif(os.name == "nt", reason="it asks ps about the process")
def test_terminating_the_kit_leaves_no_node(tmp_path):
    node = shlex.join(
        [sys.executable, "-c", "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"]
    )
    pid = tmp_path / "pid"
    with subprocess.Popen([sys.executable, "-m", "errandry_conformance", "--command", node], cwd=tmp_path) as kit:
        while kit.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.02)
        kit.terminate()
    assert kit.returncode == 130 and has_ended(int(pid.read_text()))


def test_an_executors_text_stays_text(kit, tmp_path):
    code, shown, _ = kit("--executor", "mine:Hostile", "--junit", "junit.xml", "--html", "page.html")
    assert code == 1 and "[bold]junk" in shown and "\x1b" not in shown
    assert "<script>" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get("message")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--executor", "nowhere:thing"], "No module named 'nowhere'"),
        (["--executor", "mine:raises"], "no licence"),
        (["--executor", "mine:hangs", "--start-timeout", "0.2"], "took over 0.2 s"),
        (["--executor", "mine:not_one"], "not an executor"),
        (["--command", "no-such-program-here"], "can't start"),
        (["--command", ""], "command"),
        (["--command", shlex.join([sys.executable, "-c", "print('Hello!')"])], "Hello!"),
        (
            ["--command", shlex.join([sys.executable, "-c", "import time; time.sleep(60)"]), "--start-timeout", "0.3"],
            "hello in time",
        ),
        (["--listen", "0", "--start-timeout", "0.2"], "no node said hello"),
        (["--case", "no-such-case"], "no case matches"),
        (["--timeout", "nan"], "number of seconds"),
        (["--html", "no/such/folder.html"], "folder that exists"),
    ],
)
def test_what_cannot_be_tested_has_no_verdict(kit, arguments, cause):
    code, shown, report = kit(*arguments)
    assert code == 2 and cause in shown and "Traceback" not in shown, shown
    assert report is None or {case["outcome"] for case in report["cases"]} <= {"not_run"}


def test_the_transcript_shows_both_sides(kit, tmp_path):
    errandry = os.path.join(sysconfig.get_path("scripts"), "errandry")
    node = shlex.join([errandry, "node", "errandry_conformance.agent:agent", "--stdio"])
    assert kit("--command", node, "--case", "NODE-6", "--transcript", "wire.txt")[0] == 0
    lines = (tmp_path / "wire.txt").read_text("utf-8").splitlines()
    assert "node: " in lines[0] and '"hello"' in lines[0] and any("engine (repeated): " in line for line in lines)


def test_one_fixture_runs_the_cases_under_pytest(kit, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import mine, pytest\n"
        "@pytest.fixture\n"
        "def errandry_executor():\n"
        "    return mine.Threads if not HOSTILE else mine.Hostile\n"
        "import os; HOSTILE = 'HOSTILE' in os.environ\n"
    )
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_nothing_is_loaded():\n    assert not {'errandry', 'pydantic'} & sys.modules.keys()\n"
    )

    def run(*arguments, **env):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "errandry_conformance.pytest_plugin", *arguments]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | env
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert "4 passed, 1 skipped" in run("test_mine.py", "-k", "YIELD-1 or YIELD-2 or YIELD-3 or YIELD-4 or NODE-1")
    assert "RUN-1: An executor MUST" in run("test_mine.py", "-k", "YIELD-1", HOSTILE="1")
    assert "1 passed" in run("test_other.py")
