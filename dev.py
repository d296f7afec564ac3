"""Install into .venv what a job needs, at pinned versions, and run it: python dev.py JOB [ARGUMENTS]"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = "Scripts" if os.name == "nt" else "bin"

# Each job: its extras, and its commands. Further arguments go to the last command.
JOBS: dict[str, tuple[str, list[str]]] = {
    "conformance": ("", ["errandry-conformance"]),
    "test": ("test", ["pytest"]),
    "lint": ("test,lint", ["ruff format --check", "ruff check", "lint-imports --no-logo", "mypy"]),
    "check": ("", ["errandry check"]),
    "site": ("docs", ["mkdocs build --strict"]),
    "bench": ("bench", ["python reference/benchmarks/run.py"]),
    "lowest": ("", ["python .ci/quickstart.py", "errandry-conformance"]),
    "lowest-test": ("test", ["pytest"]),
}


def install(folder: Path, extras: str, pins: Path) -> None:
    recipe = extras.encode() + (ROOT / "pyproject.toml").read_bytes() + pins.read_bytes()
    installed = folder / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if not installed.exists():
        print(f"Installing into {folder.name} ...", file=sys.stderr)
        python = folder / SCRIPTS / "python"
        if not shutil.which("python", path=python.parent):
            venv.create(folder, with_pip=True)
        elif not shutil.which("pip3", path=python.parent):  # uv made it, maybe with another Python
            subprocess.run([python, "-m", "ensurepip"], stdout=subprocess.DEVNULL, check=True)
        pip = [python, "-m", "pip", "install", "-qq", "--disable-pip-version-check"]  # errors only
        project = f".[{extras}]" if extras else "."
        subprocess.run([*pip, "--constraint", pins.name, "--editable", project], cwd=ROOT, check=True)
        installed.touch()


def main(job: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("errandry needs Python 3.11 or later")
    if job not in JOBS:
        sys.exit(f"usage: python dev.py {{{','.join(JOBS)}}} [ARGUMENTS]")
    extras, commands = JOBS[job]
    suffix = f"-{job}" if job.startswith("lowest") else ""  # these have their own pins, so their own environments
    folder = ROOT / f".venv{suffix}"
    install(folder, extras, ROOT / f"constraints{suffix}.txt")
    scripts = folder / SCRIPTS
    environment = os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}"}
    where = None if job == "conformance" else ROOT  # the kit finds a user's executor in the working folder
    for command in commands:
        program, *words = command.split()
        words += arguments if command is commands[-1] else ()
        subprocess.run([scripts / program, *words], cwd=where, env=environment, check=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
