"""A machine as a Graphviz drawing. Colours are left to a style sheet, through each element's class."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from errandry_statemachines.machine import StateMachine

States = tuple[str, ...]


class Arrow(NamedTuple):
    """Each trigger leads from each source to each target. Several states at one end are drawn in a box."""

    sources: States
    targets: States
    triggers: tuple[str, ...]


def _in_order(machine: StateMachine, states: Collection[str]) -> States:
    return tuple(state for state in machine.states if state in states)


def _shared_exits(machine: StateMachine) -> States:
    """The states that save the most arrows by sharing a box."""
    sources: dict[tuple[str, str], set[str]] = defaultdict(set)
    for step in machine.steps:
        sources[step.trigger, step.target].add(step.source)
    saved: Counter[States] = Counter()
    for (_, target), states in sources.items():
        if target not in states:
            saved[_in_order(machine, states)] += len(states) - 1
    return next((states for states, count in saved.most_common(1) if count), ())


def arrows(machine: StateMachine) -> list[Arrow]:
    """Every step, in as few arrows as two boxes allow: one for shared exits, and one for the terminal states."""
    steps = {(step.trigger, step.source, step.target) for step in machine.steps}
    box, ends = _shared_exits(machine), _in_order(machine, machine.terminal)
    triggers: dict[tuple[States, States], dict[str, None]] = defaultdict(dict)
    for trigger, source, target, _ in machine.steps:
        from_box = source in box and target not in box and all((trigger, each, target) in steps for each in box)
        to_any_end = target in ends and all((trigger, source, end) in steps for end in ends)
        triggers[box if from_box else (source,), ends if to_any_end else (target,)][trigger] = None
    return [Arrow(sources, targets, tuple(names)) for (sources, targets), names in triggers.items()]


def dot(machine: StateMachine) -> str:
    """A state has the class `is-STATE`, and an arrow that leaves it `from-STATE`."""
    lines = [
        "bgcolor=transparent compound=true newrank=true ranksep=0.42 nodesep=0.16 pad=0.1",
        'node [shape=box style="rounded,filled" fontname=Helvetica fontsize=14 height=0.45 width=0 margin="0.08,0"]',
        "edge [arrowsize=0.8 fontname=Helvetica fontsize=13]",
    ]
    for state in machine.states:
        marks = ["initial"] * (state in machine.initial) + ["terminal"] * (state in machine.terminal)
        lines.append(f'{state} [label={state} class="is-{state} {" ".join(marks)}"]')
    lines.append(f"{{rank=same {' '.join(_in_order(machine, machine.terminal))}}}")
    drawn = arrows(machine)
    for box in sorted({end for arrow in drawn for end in arrow[:2] if len(end) > 1}):
        lines.append(f'subgraph cluster_{box[0]} {{style="rounded,dashed" margin=12 {" ".join(box)}}}')
    for sources, targets, triggers in drawn:
        label, classes = "\\n".join(f" {trigger} " for trigger in triggers), " ".join(f"from-{s}" for s in sources)
        clipped = "".join(
            f" {end}=cluster_{box[0]}" for end, box in (("ltail", sources), ("lhead", targets)) if box[1:]
        )
        lines.append(f'{sources[-1]} -> {targets[0]} [label="{label}" class="{classes}"{clipped}]')
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
