"""`/stop`, `reset`, and the host's cancellation of one task or one turn."""

from errandry.core import cancel, inbox, outbox
from errandry.core.effects import Settled
from errandry.core.records import Chat, Run, Stop, Task
from errandry.core.world import World
from errandry.errors import NotFound
from errandry_statemachines.states import CANCELLED, HELD, QUEUED, STOPPED, STOPPING


def stop(world: World, chat_id: str, request: Stop, reason: str = "stopped") -> None:
    """Cancel all that is in scope in this one step. `request` is settled when all of it has ended."""
    chat = world.find(Chat, chat_id)
    if chat is None:
        world.emit(Settled(request, None))
        return
    session, turn = chat.session, chat.session.run
    if request.scope == "all":
        world.fire(chat, "stop", reason)
        chat.yields = ()
        tops, runs = list(session.children.values()), list(session.queue.values())
        events = [event for event in session.events.values() if event.state != HELD]
    else:
        tops, runs = cancel.foreground_children(turn) if turn else [], []
        events = list(turn.leases.values()) if turn else []
    request.tasks = [task for top in tops for task in (top, *cancel.descendants(top.own))]
    for each in (session, *(task.own for task in request.tasks)):
        request.runs += [each.run, *each.run.followers] if each.run else []
        request.runs += runs if each is session else each.queue.values()
    speakers = {run.id for run in request.runs}
    replies = [
        message
        for message in outbox.unsent(chat)
        if message.kind != "notice" and (request.scope == "all" or message.run_id in speakers)
    ]
    for work in (*request.runs, *request.tasks):
        work.stopped = True
        world.save(work)
    for event in events:
        inbox.hold(world, event, reason)
    for task in tops:
        cancel.halt_task(world, task, CANCELLED, reason)
    for run in (turn, *runs) if turn else runs:
        cancel.cancel_run(world, run, reason)
    for message in replies:
        outbox.withdraw(world, message)
    request.held, request.messages = [event.id for event in events], replies
    request.awaited = [*tops, *replies, *([turn] if turn else [])]
    chat.stops += (request,)
    world.touch(session)


def reset(world: World, chat_id: str, request: Stop) -> None:
    """A stop, and a new generation that never sees the old one's events, tasks or history."""
    stop(world, chat_id, request, "reset")
    if chat := world.find(Chat, chat_id):
        inbox.discard_all(world, chat.session, "reset")
        chat.generation += 1
        request.held = []


def look(world: World, chat: Chat) -> None:
    for request in chat.stops:
        while request.awaited and request.awaited[-1].ended_at is not None:
            request.awaited.pop()
        if not request.awaited:
            chat.stops = tuple(other for other in chat.stops if other is not request)
            world.emit(Settled(request, None))
    if chat.state == STOPPING and not chat.stops and not chat.stopped_work_remains:
        world.fire(chat, "settle")
        for job in chat.session.children.values():
            world.touch(job.own)
    if chat.state == STOPPED and chat.has_user_message:
        world.fire(chat, "resume")


def cancel_task(world: World, task_id: str) -> Task:
    task = world.find(Task, task_id)
    if task is None:
        raise NotFound(f"no task has the id {task_id}")
    if task.ended_at is None:
        cancel.halt_task(world, task, CANCELLED, "cancelled_by_host")
    return task


def give_up_turn(world: World, run_id: str) -> None:
    """The host no longer wants a turn that it was to run itself."""
    run = world.in_memory(Run, run_id)
    if run is None or run.ended_at is not None:
        return
    if not world.closing:
        run.stopped = True
        cancel.cancel_run(world, run, "cancelled_by_host")
    else:  # it is the shutdown that ends the turn, so its user is told
        never_started = run.state == QUEUED
        cancel.cancel_run(world, run, "shutdown")
        if never_started:
            outbox.notify(world, run, "turn_lost")
