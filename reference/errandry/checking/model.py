"""One state of a bounded world: the real core, its disk, and what its agents and its host have under way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec.structs import astuple

from errandry.checking.promises import Broken, judge, work_ends_once
from errandry.checking.witness import ENDED, Seen, Witness
from errandry.config import Config
from errandry.core import calls, lifecycle, memory, outbox, runs, step, waits
from errandry.core.effects import AbortSend, CancelRun, Effect, RunWaits, Send, Settled, StartRun
from errandry.core.records import Call, Chat, Event, Origin, Record, Run, Stop, Task, Work
from errandry.core.values import Firing, Yield
from errandry.core.world import Need, NotLoaded, World
from errandry.errors import ErrandryError
from errandry.store.codec import KINDS, decode, encode
from errandry_spec.models import RunResult
from errandry_statemachines.states import DEAD_LETTER, HELD

P = ParamSpec("P")
T = TypeVar("T")

ANSWER = RunResult(text="answer")
_CHATS: tuple[Need, ...] = (("chats", "a"), ("chats", "b"))


@dataclass
class Agent:
    """What the executor knows of a run. It is learnt from effects alone."""

    told_to_stop: bool = False
    walked_off: bool = False  # from a wait, and has no permit again yet: nothing can hold such an agent back
    blocked: list[Call] = field(default_factory=list)
    tool: Call | None = None  # a host tool that is executing
    taking: Call | None = None  # steering that is on its way to it
    nested: tuple[Call, str] | None = None  # its own code waits for the turn of that message

    @property
    def works(self) -> bool:
        return not self.told_to_stop and (self.tool is not None or not (self.blocked or self.walked_off))


class Model:
    """It stands in for the runtime, and commits after every step."""

    def __init__(self, config: Config, *, slow_chat: bool, now: float = 1e9, seq: int = 0) -> None:
        self.world = World(config, tag="c0de", seq=seq, row_seq=seq)
        self.now = now
        self.slow_chat = slow_chat  # if not, `deliver` returns at once
        self.disk: dict[Need, bytes] = {}
        self.witness = Witness(config)
        self.agents: dict[str, Agent] = {}
        self.sends: dict[str, str] = {}  # message id to token
        self.stops: dict[Stop, list[str]] = {}
        self.interrupted = False  # by a shutdown
        self.firings: list[Firing] = []  # of the current move

    def apply(self, command: Callable[Concatenate[World, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Give the core a command, and carry out what follows. A refusal returns None."""
        world, result = self.world, None
        while True:
            try:
                result = step.apply(world, self.now, command, *args, **kwargs)
            except NotLoaded as missing:
                memory.admit(world, self._load(missing.needs))
                world.absent |= missing.needs
                continue
            except ErrandryError:
                pass
            world.absent = set()
            self._commit()
            return result

    def restart(self) -> None:
        """Lose all but the disk."""
        awake = [work for work in self.witness.live.values() if work.state not in (HELD, DEAD_LETTER)]
        needs = {(Chat.table, work.chat_id) for work in awake}
        needs |= {(work.table, work.id) for work in awake if not isinstance(work, Event)}
        stored = [*self._load(needs), *self._origins(awake)]
        old = self.world
        self.world = World(old.config, tag=old.tag, seq=old.seq, row_seq=old.row_seq)
        self.agents, self.sends, self.stops, self.interrupted = {}, {}, {}, False
        step.apply(self.world, self.now, lifecycle.recover, stored)
        self._commit(restarted=True)

    def chats(self) -> list[Chat]:
        return [chat for _, id in _CHATS if (chat := self.world.in_memory(Chat, id))]

    def unfinished(self) -> list[str]:
        """Work that hasn't ended, and calls of the host's that haven't returned."""
        calls = ["`stop` hasn't returned"] * len(self.stops) + ["`idle` wouldn't return"] * bool(self.world.at_work)
        return self.witness.unfinished() or calls

    def check_between_moves(self) -> None:
        working = [id for id, agent in self.agents.items() if agent.works]
        owners = [record for record in self.world.records.values() if isinstance(record, Chat | Task)]
        judge(self.witness, Seen(working=working, yielders=[y.run_id for owner in owners for y in owner.yields]))
        for need, record in self.world.records.items():
            # The texts alone may differ, since whether a default is left out depends on its identity.
            if need not in self.disk or (
                encode(record) != self.disk[need] and astuple(record) != astuple(self._read(need))
            ):
                raise Broken(work_ends_once.__name__, f"a change to {record.id} is in memory, but not on disk")

    def _read(self, need: Need) -> Record:
        return decode(KINDS[need[0]], self.disk[need])

    def _load(self, needs: Iterable[Need]) -> list[Record]:
        """As the store does, it brings a chat with its unread events."""
        found = [self._read(need) for need in sorted(needs) if need in self.disk]
        chats = {record.id: record for record in found if isinstance(record, Chat)}
        unread = [e for e in self.witness.each(Event) if e.chat_id in chats and e.state != DEAD_LETTER]
        origins = self._origins([*unread, *(waiting for chat in chats.values() for waiting in chat.yields)])
        return [*found, *(self._read(("events", event.id)) for event in unread), *origins]

    def _origins(self, work: Iterable[Work | Yield]) -> list[Record]:
        return [self._read(need) for need in {(Origin.table, member.origin_id) for member in work} if need in self.disk]

    def _commit(self, *, restarted: bool = False) -> None:
        changes = self.world.take_changes()
        firings = changes.journal
        self.firings += firings
        work = [record for record in changes.records if isinstance(record, Work)]
        starts = [(effect.run.id, effect.inputs) for effect in changes.effects if isinstance(effect, StartRun)]
        offered = [effect.message.id for effect in changes.effects if isinstance(effect, Send)]
        if changes.records or changes.rows or restarted:
            seen = Seen(firings, work, changes.rows.values(), restarted=restarted, shown=starts, offered=offered)
            seen.removed_rows = changes.removed_rows
            seen.began = [id for id, _ in starts]
            judge(self.witness, seen)
        for record in changes.records:
            if isinstance(record, Work) and record.state in ENDED and not isinstance(record, Task):
                self.disk.pop((record.table, record.id), None)  # no move names it again
            else:
                self.disk[record.table, record.id] = encode(record)
        memory.forget(self.world, changes)
        self._read_back()
        follow_ups = [follow_up for effect in changes.effects if (follow_up := self._perform(effect))]
        for agent in self.agents.values():
            if agent.nested and self.witness.states.get(agent.nested[1]) in ENDED:
                follow_ups.append((waits.turn_is_over, agent.nested[0]))
                agent.nested = None
        for command, *arguments in follow_ups:
            self.apply(command, *arguments)

    def _read_back(self) -> None:
        """A chat that came to rest has left memory. It comes back from the disk, so that all of a state is at hand."""
        world, live = self.world, self.witness.live
        resting = [need for need in _CHATS if need in self.disk and need not in world.records]
        if resting:
            memory.admit(world, self._load(resting))
            world.take_changes()
        for id, work in live.items():
            if current := world.records.get((work.table, id)):
                live[id] = current  # type: ignore[assignment]
            elif hasattr(work, "session"):  # a dead letter, which would drag an old world along
                live[id] = decode(type(work), self.disk[work.table, id])

    def _perform(self, effect: Effect) -> tuple[Any, ...] | None:
        """Returns the command, if any, that the outside gives in answer at once."""
        match effect:
            case StartRun(run, _):
                self.agents[run.id] = Agent()
            case CancelRun(run_id, _) if run_id in self.agents:
                self.agents[run_id].told_to_stop = True
            case RunWaits(run_id, False) if run_id in self.agents:
                self.agents[run_id].walked_off = False
            case Send(message, token) if self.slow_chat:
                self.sends[message.id] = token
            case Send(message, token):
                self.witness.delivered.add(message.id)
                return outbox.sent, message.id, token
            case AbortSend(token):
                for id in [id for id, held in self.sends.items() if held == token]:
                    return outbox.sent, id, self.sends.pop(id)  # a late word, which mustn't count
            case Settled(Call() as call, ending) if (agent := self.agents.get(call.run_id)) and call in agent.blocked:
                agent.blocked.remove(call)
                if ending != "permit":
                    return calls.close_call, call, "result"
                agent.tool = call
            case Settled(Stop() as request, _):
                judge(self.witness, Seen(stop_returned=self.stops.pop(request)))
            case Settled(_, Run() as run) if self.agents.pop(run.id, None):
                return runs.finish, run.id, ANSWER  # it has lost its lease, so this mustn't count either
        return None
