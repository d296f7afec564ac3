"""Every code sample in the README, the manual and the specification."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from errandry.cli import build_parser
from errandry_conformance import check_trace, cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("spec/*.md"))]
EXAMPLES = {path.read_text("utf-8") for path in ROOT.glob("reference/examples/*.py")}
FENCE = re.compile(
    r"^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```$(?:\s+It prints:\s+```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


class Sample(NamedTuple):
    place: str
    code: str
    output: str | None


def samples(*languages):
    """An example file is left to its own tests, whether it is included or, as in the README, copied exactly."""
    for page in PAGES:
        text = page.read_text("utf-8")
        for block in FENCE.finditer(text):
            is_example = block["code"] in EXAMPLES or block["code"].lstrip().startswith("--8<--")
            if block["language"] in languages and not is_example:
                line = text.count("\n", 0, block.start()) + 1
                yield Sample(
                    f"{page.relative_to(ROOT).as_posix()}:{line}", textwrap.dedent(block["code"]), block["output"]
                )


def command_lines():
    for sample in samples("sh", "bash", "shell", "console"):
        for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )*(errandry\b.*)", sample.code.replace("\\\n", " "), re.MULTILINE):
            yield Sample(sample.place, re.split(r"\s[|>&]", line)[0], None)


def each(found):
    found = list(found)
    assert found
    return pytest.mark.parametrize("sample", found, ids=[sample.place for sample in found])


def run(folder, *arguments):
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=keyless, capture_output=True, encoding="utf-8", timeout=100
    )


@each(samples("python", "py"))
def test_a_program_runs_and_prints_what_its_page_says(sample, tmp_path):
    (tmp_path / "sample.py").write_text(sample.code, "utf-8")
    done = run(tmp_path, "-X", "utf8", "sample.py")
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr  # the engine logs an agent's error and carries on
    assert sample.output in (None, done.stdout)


@each(samples("json"))
def test_json_is_well_formed(sample):
    is_json_lines = all(line.startswith("{") for line in sample.code.splitlines())
    for document in sample.code.splitlines() if is_json_lines else [sample.code]:
        assert isinstance(json.loads(document), dict | list)


@each(command_lines())
def test_a_command_line_is_accepted(sample):
    program, *arguments = shlex.split(sample.code, comments=True)
    parser = {"errandry": build_parser, "errandry-conformance": cli.parser}[program]()
    if arguments[:1] == ["check-trace"]:
        parser, arguments = check_trace.parser(), arguments[1:]
    assert parser.parse_known_args(arguments)[1] == []


def test_the_sample_executor_conforms(tmp_path):
    [sample] = (sample for sample in samples("python") if "write-an-executor" in sample.place)
    (tmp_path / "threads.py").write_text(sample.code, "utf-8")
    done = run(tmp_path, "-m", "errandry_conformance", "--executor", "threads:ThreadExecutor", "--case", "executor")
    assert done.returncode == 0, done.stdout + done.stderr
