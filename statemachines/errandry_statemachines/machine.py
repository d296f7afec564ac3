"""A table of steps, executed by `transitions`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from transitions import Event, EventData, Machine, Transition


class Cause(NamedTuple):
    """What guards know of the caller who fires a trigger."""

    now: float
    token: str | None = None
    last_attempt: bool = False


Guard = Callable[[Any, Cause], bool]


class IllegalTrigger(Exception):
    """The trigger has no step from this state, or every such step's guard refused."""


class Subject(Protocol):
    state: str


class Step(NamedTuple):
    """One arrow. Of the steps that share a trigger and a source, the first whose guard passes is taken."""

    trigger: str
    source: str
    target: str
    guard: Guard | None = None


class _Transition(Transition):
    """States have no callbacks here. The stock transition would still log two lines at INFO for each firing."""

    def execute(self, event_data: EventData) -> bool:
        for condition in self.conditions:
            if not condition.check(event_data):
                return False
        subject: Any = event_data.model
        subject.state = self.dest
        return True


class _Event(Event):
    """Nor is there a queue, or a callback for the machine. Passing through the stock ones is most of a firing."""

    def trigger(self, model: Any, *args: Any, **kwargs: Any) -> bool:
        event_data = EventData(None, self, self.machine, model, args, kwargs)
        for transition in self.transitions.get(model.state, ()):  # noqa: SIM110
            if transition.execute(event_data):
                return True
        return False


class _Machine(Machine):
    event_cls = _Event
    transition_cls = _Transition


class StateMachine:
    """One machine, shared by all its subjects: each keeps only its own `state`."""

    def __init__(self, title: str, *, initial: Sequence[str], steps: Sequence[Step]) -> None:
        self.title = title
        self.initial = tuple(initial)
        self.steps = tuple(steps)
        self.states = tuple(dict.fromkeys([*initial, *(state for step in steps for state in step[1:3])]))
        self.terminal = frozenset(self.states) - {step.source for step in steps}
        # Subjects aren't registered as models, since adding and removing one is O(n).
        machine = _Machine(model=None, states=self.states, initial=initial[0], auto_transitions=False)
        for step in steps:
            machine.add_transition(step.trigger, step.source, step.target, conditions=step.guard)
        self._events = machine.events

    def fire(self, subject: Subject, trigger: str, cause: Cause) -> None:
        """Move `subject` along one step, or raise `IllegalTrigger` and leave it as it was."""
        if trigger in self._events and self._events[trigger].trigger(subject, subject, cause):
            return
        guards = [s.guard.__name__ for s in self.steps if s[:2] == (trigger, subject.state) and s.guard]
        why = f"{' or '.join(guards)} must hold" if guards else "there is no such step"
        raise IllegalTrigger(f"{self.title} can't {trigger} from {subject.state}: {why}")
