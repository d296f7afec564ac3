"""When two states are the same one.

Ids are replaced by the order in which a walk meets them, and times by how far off they are. Texts, counters that no
decision reads, and all that has ended are left out. A field that the core gains is compared as it is.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

from pydantic_core import to_json

from errandry.checking.model import Model
from errandry.checking.moves import HORIZON, NEVER
from errandry.core.records import Chat, Event, Message, Origin, Run, Session, Task, Work
from errandry.core.values import Yield
from errandry_statemachines.states import DEAD_LETTER, HELD, LEASED

_IMPLIED_BY_THE_WALK = "id chat_id session_id task_id parent_task_id taken_by lease open_calls place"
_NEVER_DECIDES = """created_at updated_at ended_at started_at input item answer error usage data code run_id
    parent_run_id retry_of signal_times not_taken"""
_TRANSLATED = """generation origin_id deadline due_at stale_at group_deadline group_id spawned yields spec reply
    foreground_call claimed_by_call row_seq came_from reason attempts"""
_NOT_PLAIN = {*_IMPLIED_BY_THE_WALK.split(), *_NEVER_DECIDES.split(), *_TRANSLATED.split()}
_PLAIN: dict[type, Callable[[Any], object]] = {
    kind: attrgetter(*(name for name in kind.__struct_fields__ if name not in _NOT_PLAIN))
    for kind in (Chat, Run, Task, Event, Message)
}
_SMALL_LIMIT = 10  # a count towards a higher limit decides nothing in these worlds


def fingerprint(model: Model) -> int:
    """Of 64 bits: among a million states, the odds that any two collide are about one in 37 million."""
    return int.from_bytes(blake2b(to_json(_Walk(model).whole()), digest_size=8).digest())


class _Walk:
    def __init__(self, model: Model) -> None:
        self.model, self.witness, self.config = model, model.witness, model.world.config
        self.names: dict[str | None, int] = {None: 0}
        self.queued: list[tuple[str, str]] = []  # lanes and runs

    def name(self, id: str | None) -> int:
        return self.names.setdefault(id, len(self.names))

    def time(self, moment: float | None) -> float | None:
        if moment is None:
            return None
        left = moment - self.model.now
        return 0 if left <= 0 else left if left < HORIZON else NEVER

    def whole(self) -> object:
        model, world = self.model, self.model.world
        chats = tuple([self.chat(chat) for chat in model.chats()])
        dead = tuple([self.letter(work) for work in self.witness.live.values() if work.state == DEAD_LETTER])
        lanes = tuple(
            [
                (lane.free, *[(chat_id, *[self.name(s.id) for s in line]) for chat_id, line in lane.queue.items()])
                for lane in world.lanes.values()
            ]
        )
        by_age = [self.name(id) for _, id in sorted(self.queued)]  # a restart lines them up in this order
        return chats, dead, lanes, by_age, sorted(world.at_work), world.admitting, model.interrupted

    def chat(self, chat: Chat) -> object:
        lines = [
            tuple([self.message(message) for message in chat.outbox[route].values()])
            for route in sorted(chat.outbox, key=str)
        ]
        session = self.session(chat.session)
        stops = {tuple(sorted(self.name(w.id) for w in stop.awaited if w.ended_at is None)) for stop in chat.stops}
        return chat.id, _PLAIN[Chat](chat), chat.id in self.witness.silenced, session, tuple(lines), sorted(stops)

    def session(self, session: Session) -> object:
        run = session.run
        self.queued += [(session.lane, id) for id in session.queue]
        return (
            self.name(session.id),
            tuple([self.task(task) for task in session.children.values()]),
            tuple([self.event(event) for event in session.events.values()]),
            tuple([self.run(queued) for queued in session.queue.values()]),
            run and (self.run(run), self.started(run)),
            tuple([self.waiting(waiting, session) for waiting in session.owner.yields]),
            self.time(session.alarm),
        )

    def waiting(self, waiting: Yield, session: Session) -> object:
        origin = session.task.origin if session.task else session.chat.yield_origins[waiting.origin_id]
        turn_goes_on = session.run is not None and waiting.run_id == session.run.id
        awaited = self.name(waiting.task_id), self.name(waiting.group_id)
        return awaited, self.time(waiting.deadline), waiting.address, turn_goes_on, self.origin(origin)

    def origin(self, origin: Origin) -> object:
        return (
            self.name(origin.id),
            origin.tasks if self.config.max_tasks_per_origin < _SMALL_LIMIT else 0,
            origin.wakes if self.config.max_wakes_per_origin < _SMALL_LIMIT else 0,
            origin.tokens,
            origin.user_told,
            origin.may_send,
        )

    def work(self, work: Work) -> object:
        return (
            self.name(work.id),
            _PLAIN[type(work)](work),
            work.generation == work.session.chat.generation,
            work.id in self.witness.stopped,
            work.id in self.witness.unseen,
            self.witness.overtaken.get(work.id),
            self.origin(work.origin),
        )

    def task(self, task: Task) -> object:
        return (
            self.work(task),
            task.reason,
            task.spec.notify_policy,
            bool(task.foreground_call),
            bool(task.reply),
            self.name(task.group_id),
            self.time(task.deadline),
            self.time(task.group_deadline),
            self.session(task.own),
        )

    def run(self, run: Run) -> object:
        return self.work(run), run.reason, self.time(run.deadline)

    def started(self, run: Run) -> object:
        agent = self.model.agents.get(run.id)
        waits = [
            (
                call.needs_permit,
                wait.over,
                wait.steering,
                wait.behind,
                self.time(wait.deadline),
                self.name(wait.question.id if wait.question else None),
                *[self.name(task.id) for task in wait.tasks],
            )
            for call, wait in run.waits.items()
        ]
        return (
            run.permit,
            run.woken_to_wrap_up,
            self.spawns(run.spawns),
            len(run.earlier_spawns),
            tuple(waits),
            tuple([self.run(follower) for follower in run.followers]),
            agent and (agent.told_to_stop, agent.walked_off, len(agent.blocked), bool(agent.tool)),
            agent and agent.taking and [bool(agent.taking.warning)],
            agent and agent.nested and self.name(agent.nested[1]),
        )

    def spawns(self, task_ids: Sequence[str]) -> object:
        return tuple([self.name(id) for id in task_ids])

    def event(self, event: Event) -> object:
        holder = event.session.run
        return (
            self.work(event),
            self.name(event.item.task_id),
            self.name(event.group_id),
            self.spawns(event.spawned),
            self.time(event.due_at),
            event.attempts,
            event.row_seq is None,
            event.state == LEASED and (event.came_from, bool(holder and event.claimed_by_call in holder.calls)),
            event.state == HELD and event.reason in ("notify", "record"),
        )

    def message(self, message: Message) -> object:
        return (
            self.name(message.id),
            _PLAIN[Message](message),
            self.name(message.run_id if message.run_id in self.witness.live else None),
            self.time(message.deadline if message.state == LEASED else message.due_at),
            self.time(message.stale_at),
            message.generation == message.session.chat.generation,
            message.id in self.model.sends,
            message.id in self.witness.stopped,
            message.id in self.witness.replayed,
        )

    def letter(self, letter: Work) -> object:
        chat = self.model.world.in_memory(Chat, letter.chat_id)
        is_current = chat is not None and letter.generation == chat.generation
        of_event = isinstance(letter, Event) and (letter.session_id == letter.chat_id, len(letter.spawned))
        return letter.chat_id, _PLAIN[type(letter)](letter), is_current, of_event
