"""One atomic step: a command, and all that follows from it."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from errandry.core import outbox, runs, stopping, tasks, turns, waits, yields
from errandry.core.records import Session
from errandry.core.world import NotLoaded, World
from errandry.errors import ErrandryError
from errandry_statemachines.states import STOPPED, STOPPING

P = ParamSpec("P")
T = TypeVar("T")


def apply(
    world: World, now: float, command: Callable[Concatenate[World, P], T], *args: P.args, **kwargs: P.kwargs
) -> T:
    world.now, world.step = now, world.seq + 1
    try:
        outcome = command(world, *args, **kwargs)
    except (ErrandryError, NotLoaded):
        _settle(world)  # even a refusal may have sent a notice
        raise
    _settle(world)
    return outcome


def tick(world: World) -> None:
    """The command for the passing of time."""
    while session := world.alarms.pop_due(world.now):
        world.touch(session)


def _settle(world: World) -> None:
    """Permits go out only when all else is still, so nothing starts that this same step cancels."""
    while world.touched:
        while world.touched:
            for session in list(world.touched):
                del world.touched[session]
                _look(world, session)
        for lane in world.lanes.values():
            while lane.free and lane.queue:
                turns.use_permit(world, lane.admit())


def _look(world: World, session: Session) -> None:
    """Do whatever the session's state and the time call for. Doing it twice is harmless."""
    chat, task = session.chat, session.task
    alarm, session.alarm = session.alarm, None
    if session.run:
        runs.look(world, session.run)
    if task is None:
        if chat.outbox:
            outbox.look(world, chat)
        if chat.stops or chat.state in (STOPPING, STOPPED):
            stopping.look(world, chat)
    elif task.ended_at is None:
        tasks.look(world, task)
    if session.run and session.run.waits:
        waits.look(world, session.run)
    if session.owner.yields:
        yields.look(world, session)
    lane = world.lanes[session.lane]
    if turns.wants_permit(world, session):
        lane.join(session)
    elif lane.queue:
        lane.leave(session)
    if session.alarm != alarm:
        world.alarms.update(session)
    world.changes.used[chat] = None
    if chat.at_rest:
        world.at_work.discard(chat.id)
    else:
        world.at_work.add(chat.id)
