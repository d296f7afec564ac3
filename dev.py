"""Install into .venv what a job needs, at pinned versions, and run it: python dev.py JOB [ARGUMENTS]"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")

# Each job: its extras, and its commands. Further arguments go to the last command.
JOBS: dict[str, tuple[str, list[str]]] = {
    "conformance": ("", ["errandry-conformance"]),
    "test": ("test", ["pytest"]),
    "lint": ("test,lint", ["ruff format --check", "ruff check", "lint-imports --no-logo", "mypy"]),
    "check": ("", ["errandry check"]),
    "site": ("docs", ["mkdocs build --strict"]),
    "bench": ("bench", ["python reference/benchmarks/run.py"]),
}


def install(extras: str) -> None:
    recipe = extras.encode() + (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    installed = VENV / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if not installed.exists():
        print("Installing into .venv ...", file=sys.stderr)
        venv.create(VENV, with_pip=True)
        pip = [BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        project = f".[{extras}]" if extras else "."
        subprocess.run([*pip, "--constraint", "constraints.txt", "--editable", project], cwd=ROOT, check=True)
        installed.touch()


def main(job: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("errandry needs Python 3.11 or later")
    if job not in JOBS:
        sys.exit(f"usage: python dev.py {{{','.join(JOBS)}}} [ARGUMENTS]")
    extras, commands = JOBS[job]
    install(extras)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
    for command in commands:
        program, *words = command.split()
        words += arguments if command is commands[-1] else ()
        # The kit finds a user's executor in the working folder.
        subprocess.run([BIN / program, *words], cwd=None if job == "conformance" else ROOT, env=environment, check=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
