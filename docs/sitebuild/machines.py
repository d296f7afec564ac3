"""A machine's drawing, the buttons that step through it, and its table."""

import re

import pygraphviz  # type: ignore[import-untyped]

from errandry_statemachines import LEASE, RUN, SESSION, TASK, StateMachine, diagrams
from errandry_statemachines.trace import RULES
from sitebuild.markup import html, table

_MACHINES = {"run": RUN, "task": TASK, "lease": LEASE, "session": SESSION}


def _drawing(machine: StateMachine) -> str:
    svg: str = pygraphviz.AGraph(diagrams.dot(machine)).draw(format="svg", prog="dot").decode()
    return re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :], flags=re.DOTALL)


def rules() -> str:
    return table(("Rule", "Statement"), ((f"`{name}`", statement) for name, statement in RULES.items()))


def machine(name: str) -> str:
    shown = _MACHINES[name]
    rows = (
        (f"`{source}`", f"`{trigger}`", f"`{target}`", guard.__doc__ or "" if guard else "")
        for trigger, source, target, guard in sorted(shown.steps, key=lambda step: shown.states.index(step.source))
    )
    steps = table(("From", "Trigger", "To", "Only if"), rows)
    return f"{html('machine.html', machine=shown, drawing=_drawing(shown))}\n\n## Transitions\n\n{steps}"
