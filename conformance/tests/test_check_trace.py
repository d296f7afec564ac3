"""`errandry-conformance check-trace`, on the engine's own journal."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from errandry import Orchestrator
from errandry_conformance.check_trace import MAX_LINE_CHARS, main


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    async def agent(ctx):
        if ctx.trigger == "user":
            await ctx.call("agent_spawn", {"task": "look"})
        return "done"

    async def export():
        async with Orchestrator(tmp_path_factory.mktemp("trace") / "bot.db", agent) as bot:
            await bot.submit("群\u2028:42", "hello")
            await bot.idle()
            return [entry.model_dump_json() async for entry in bot.journal()]

    return asyncio.run(export())


@pytest.fixture
def check(tmp_path, capsys):
    def check(content, *options):
        path = tmp_path / "trace.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return main([str(path), *options]), "".join(capsys.readouterr()).replace(str(path), "FILE")

    return check


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "{}\r", "  {} \n\n"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_engines_journal_passes_however_it_was_saved(lines, check, form, start):
    code, said = check(start + "".join(map(form.format, lines)).rstrip(), "--at-rest")
    assert code == 0 and said.startswith(f"FILE: {len(lines)} entries in ")


def test_a_missing_completion_is_named_with_its_line_and_rule(lines, check):
    at = next(number for number, line in enumerate(lines) if '"completion"' in line)
    code, said = check("\n".join(lines[:at]))
    assert code == 1 and said.startswith(f"FILE:{at}: one-completion: task task_") and "The rule: A task" in said


def test_a_pruned_head_and_unfinished_work_are_told(lines, check):
    code, said = check("\n".join(lines[5:]))
    assert code == 0 and "doesn't start at seq 1" in said
    unfinished = "\n".join(lines[:4])
    assert check(unfinished)[0] == 0
    code, said = check(unfinished, "--at-rest")
    assert code == 1 and "Unfinished at the end: 1" in said


UNREADABLE = {
    "holds no entries": lambda lines: "\n",
    "FILE:3: format: Invalid JSON": lambda lines: "\n".join(lines[:3])[:-9],
    "FILE:1: format: seq: Field required": lambda lines: lines[0].replace("seq", "number"),
    "FILE:1: format: a trace has one whole JSON object on each line": lambda lines: f"[{','.join(lines)}]",
    "on each line": lambda lines: json.dumps(json.loads(lines[0]), indent=2),
    "longer than": lambda lines: "x" * (MAX_LINE_CHARS + 1),
    "recursion limit": lambda lines: '{"a":' * 100_000,
    "isn't UTF-8": lambda lines: "\n".join(lines).encode("utf-16"),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_what_isnt_a_trace_gets_its_cause(lines, check, cause):
    code, said = check(UNREADABLE[cause](lines))
    assert code == 2 and cause in said


def test_a_missing_file(tmp_path, capsys):
    assert main([str(tmp_path / "none")]) == 2 and "No such file" in capsys.readouterr().err


def test_a_traces_text_cant_drive_the_terminal(lines, check):
    code, said = check(json.dumps(json.loads(lines[0]) | {"trigger": "\x1b[2J" + "x" * 9999}))
    assert code == 1 and "\x1b" not in said and len(said) < 500


def test_standard_input(lines):
    program = "import sys; from errandry_conformance.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "check-trace", "-"]
    done = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True, check=False)
    assert (done.returncode, done.stdout[:8]) == (0, b"<stdin>:")


def test_a_reader_that_has_left_gets_no_traceback(lines):
    reader, writer = os.pipe()
    os.close(reader)
    program = "from errandry_conformance.cli import main; raise SystemExit(main(['check-trace', '-']))"
    with open(writer) as closed:
        done = subprocess.run(
            [sys.executable, "-c", program], input="\n".join(lines).encode(), stdout=closed, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (141, b"")
