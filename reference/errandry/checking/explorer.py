"""Breadth-first search of every interleaving in one world, so that the first counterexample is a shortest one."""

import gc
import re
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import ge
from typing import Any

from errandry.checking.fingerprint import fingerprint
from errandry.checking.model import Model
from errandry.checking.moves import KINDS, Move, possible
from errandry.checking.promises import Broken
from errandry.checking.snapshot import Snapshot
from errandry.checking.worlds import ANY, Bounds
from errandry.core.values import Firing
from errandry_spec.journal import MachineName

NO_DEADLOCK, NO_LIVELOCK, NO_EXCEPTION = "no_deadlock", "no_livelock", "core_never_raises"
Transition = tuple[MachineName, str, str | None, str]  # a journal's machine, trigger, source and target
Allowance = tuple[float, ...]


@dataclass(frozen=True)
class Counterexample:
    invariant: str
    why: str
    steps: list[tuple[str, list[str]]]  # each move, and the firings that it caused

    def __str__(self) -> str:
        lines = []
        for number, (move, firings) in enumerate(self.steps, 1):
            lines += [f"{number:3}. {move}", *(f"       {firing}" for firing in firings)]
        return "\n".join([*lines, f"{self.invariant}: {self.why}"])


@dataclass
class Result:
    world: str
    fingerprints: set[int] = field(default_factory=set)
    moves: int = 0
    depth: int = 0
    seconds: float = 0
    reached: set[Transition] = field(default_factory=set)
    counterexample: Counterexample | None = None

    @property
    def states(self) -> int:
        return len(self.fingerprints)


def _play(model: Model, move: Move) -> None:
    KINDS[move[0]].play(model, *move[1:])
    model.check_between_moves()


def explore(bounds: Bounds) -> Result:
    began = time.process_time()
    search = _Search(bounds)
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000, 1_000, 1_000)  # most garbage is young, and scanning the frontier for more is slow
    try:
        search.run()
    finally:
        gc.set_threshold(*thresholds)
    search.result.seconds = time.process_time() - began
    return search.result


class _Search:
    """A state counts once, however much of the bounds' allowance is left in it.

    It is expanded again only if it is reached with more of some allowance than before.
    """

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self.result = Result(bounds.name)
        self.pool_of = bounds.pools()
        self.numbers: dict[int, int] = {}  # by fingerprint
        self.allowances: list[list[Allowance]] = []
        self.targets: list[dict[int, int]] = []  # by state, then by the move's place among those possible
        self.fair: list[list[int]] = []  # the places of each state's fair moves
        self.first_paths: list[Any] = []  # a path is (path, place), or None
        self.frontier: deque[tuple[int, Snapshot, list[Move], Allowance, Any, int]] = deque()

    def moves(self, model: Model) -> list[Move]:
        return [move for move in possible(model) if move[0] in self.pool_of]

    def run(self) -> None:
        result, path = self.result, None
        try:
            self.visit(self.bounds.start(), self.bounds.allowance(), None, 0)
            while self.frontier:
                state, snapshot, moves, allowance, before, depth = self.frontier.popleft()
                targets, result.depth = self.targets[state], depth
                for place, move in enumerate(moves):
                    pool, path = self.pool_of[move[0]], (before, place)
                    if allowance[pool] < 1:
                        continue
                    left = allowance
                    if allowance[pool] != ANY:
                        left = (*allowance[:pool], allowance[pool] - 1, *allowance[pool + 1 :])
                    if place in targets and self.is_covered(targets[place], left):
                        continue
                    model = snapshot.copy()
                    _play(model, move)
                    result.moves += 1
                    result.reached.update([(f.machine, f.trigger, f.source, f.target) for f in model.firings])
                    model.firings = []
                    targets[place] = self.visit(model, left, path, depth + 1)
        except Broken as broken:
            result.counterexample = self.tell(_places(path), broken.invariant, broken.why)
        except Exception as error:
            result.counterexample = self.tell(_places(path), NO_EXCEPTION, repr(error))
        else:
            result.counterexample = self.find_livelock()
        result.fingerprints = set(self.numbers)

    def is_covered(self, state: int, allowance: Allowance) -> bool:
        return any(all(map(ge, earlier, allowance)) for earlier in self.allowances[state])

    def visit(self, model: Model, allowance: Allowance, path: Any, depth: int) -> int:
        state = self.numbers.setdefault(fingerprint(model), len(self.numbers))
        is_new = state == len(self.allowances)
        if not is_new and self.is_covered(state, allowance):
            return state
        moves = self.moves(model)
        if is_new:
            self.allowances.append([])
            self.targets.append({})
            self.first_paths.append(path)
            self.fair.append([place for place, move in enumerate(moves) if KINDS[move[0]].fair])
            if not self.fair[state] and (stuck := model.unfinished()):
                raise Broken(NO_DEADLOCK, f"nothing more is bound to happen, yet {', '.join(stuck)}")
        self.allowances[state].append(allowance)
        self.frontier.append((state, Snapshot(model), moves, allowance, path, depth))
        return state

    def find_livelock(self) -> Counterexample | None:
        """Fair moves must run out. Peel off each state whose fair moves all lead to peeled ones: the rest can loop."""
        edges = [
            {place: targets[place] for place in fair if place in targets}
            for fair, targets in zip(self.fair, self.targets, strict=True)
        ]
        sources: list[list[int]] = [[] for _ in edges]
        for state, onward in enumerate(edges):
            for target in onward.values():
                sources[target].append(state)
        open_edges = [len(onward) for onward in edges]
        peeled = [state for state, count in enumerate(open_edges) if not count]
        for target in peeled:
            for state in sources[target]:
                open_edges[state] -= 1
                if not open_edges[state]:
                    peeled.append(state)
        if len(peeled) == len(edges):
            return None
        state = next(state for state, count in enumerate(open_edges) if count)
        walk: dict[int, int] = {}
        while state not in walk:
            walk[state] = next(place for place, target in edges[state].items() if open_edges[target])
            state = edges[state][walk[state]]
        way_in, loop = _places(self.first_paths[state]), list(walk.values())[list(walk).index(state) :]
        return self.tell(way_in + loop, NO_LIVELOCK, f"the steps from {len(way_in) + 1} on can repeat for ever")

    def tell(self, places: Sequence[int], invariant: str, why: str) -> Counterexample:
        model, rename = self.bounds.start(), _Renamer()
        steps: list[tuple[str, list[str]]] = []
        for place in places:
            move, model.firings = self.moves(model)[place], []
            try:
                _play(model, move)
            except Exception:
                if len(steps) < len(places) - 1:
                    raise
            steps.append((rename(KINDS[move[0]].tells.format(*move[1:])), [rename(t) for t in _told(model.firings)]))
        return Counterexample(invariant, rename(why), steps)


def _places(path: Any) -> list[int]:
    places = []
    while path:
        path, place = path
        places.append(place)
    return places[::-1]


def _told(firings: Iterable[Firing]) -> Iterable[str]:
    for f in firings:
        change = f"{f.source} -> {f.target}" if f.source else f"new {f.kind or f.machine}, {f.target}"
        yield f"{f.id}: {change}" + (f" ({f.reason})" if f.reason else "")


class _Renamer:
    """Gives ids short names, such as run1."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.counts = Counter[str]()

    def __call__(self, text: str) -> str:
        return re.sub(r"([a-z]+)_[0-9a-f]{14}", self._name, text)

    def _name(self, match: re.Match[str]) -> str:
        if match[0] not in self.names:
            self.counts[match[1]] += 1
            self.names[match[0]] = f"{match[1]}{self.counts[match[1]]}"
        return self.names[match[0]]
