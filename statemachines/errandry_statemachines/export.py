"""`python -m errandry_statemachines.export` rewrites every generated file under `spec/`."""

import argparse
from pathlib import Path
from typing import Any

from errandry_spec import export
from errandry_statemachines.machine import StateMachine
from errandry_statemachines.states import phase_of
from errandry_statemachines.tables import BY_JOURNAL_NAME, MACHINES
from errandry_statemachines.trace import RULES


def describe(machine: StateMachine) -> dict[str, Any]:
    """Steps keep their order, since the first whose guard passes is taken."""
    return {
        "title": machine.title,
        "journal_names": [name for name, each in BY_JOURNAL_NAME.items() if each is machine],
        "states": list(machine.states),
        "initial": list(machine.initial),
        "phases_of_running": [state for state in machine.states if phase_of(state)],
        "terminal": [state for state in machine.states if state in machine.terminal],
        "steps": [
            {"trigger": trigger, "from": source, "to": target, "guard": guard and guard.__name__}
            for trigger, source, target, guard in machine.steps
        ],
        "guards": {step.guard.__name__: step.guard.__doc__ for step in machine.steps if step.guard},
    }


def files() -> dict[str, str]:
    """The text of each file, by its path under `spec/`."""
    machines = {"machines": [describe(machine) for machine in MACHINES], "trace_rules": RULES}
    return export.files() | {"json/machines.json": export.as_json(machines)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m errandry_statemachines.export", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("spec"), help="where to write; spec by default")
    folder = parser.parse_args(argv).folder
    if not folder.is_dir():
        parser.error(f"there is no folder {folder}; run this at the project's root, or name a folder")
    for name, text in files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
