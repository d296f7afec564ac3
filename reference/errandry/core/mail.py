"""What agents tell each other: a child's signals, and `sessions_send`."""

from errandry.core import calls, history, inbox, origins
from errandry.core.records import Call, Chat, Event, Key, Origin, Run, Session, Task
from errandry.core.values import Address, split_task_session
from errandry.core.world import World
from errandry.errors import ToolError
from errandry_statemachines.states import CONSUMED


def no_such_session() -> ToolError:
    """A forbidden session and an unknown one give the same error, so ids can't be probed."""
    return ToolError("There is no such session. sessions_list shows those that you can use.", "not_found")


def _check_length(world: World, message: str) -> None:
    if len(message) > world.config.max_batch_chars:
        raise ToolError(f"message: should have at most {world.config.max_batch_chars} characters", "invalid_arguments")


def signal(world: World, call: Call, message: str, dedupe_key: str | None, steer: bool | None) -> tuple[str, bool]:
    """Returns the event's id, and whether the key had been used."""
    run = calls.not_yielded(world, call.run_id)
    task, limit = run.session.task, world.config.max_summary_chars
    if task is None or task.is_job:
        raise ToolError("Only a sub-agent has a requester to signal.", "tool_not_allowed")
    key_id = dedupe_key and origins.key_id("signal", task.id, dedupe_key)
    if key_id and (key := world.find(Key, key_id)):
        return key.made, True
    if len(message) > limit:
        raise ToolError(f"message: should have at most {limit} characters", "invalid_arguments")
    recent = tuple(at for at in task.signal_times if at > world.now - 60)
    if len(recent) >= world.config.max_signals_per_minute:
        raise ToolError("Too many signals this minute. Put the rest in your final answer.", "rate_limited")
    inbox.require_slots(world, task.session)
    origins.charge_wake(world, run)
    task.signal_times = (*recent, world.now)
    world.save(task)
    item = history.new_item(
        world,
        "subagent_signal",
        message,
        f"task:{task.id}",
        id=world.next_id("event"),
        task_id=task.id,
        principal=task.address.who,
        detail={"title": task.title},
    )
    steer = task.steer if steer is None else steer
    event = inbox.post(world, task.session, task.origin, task.address, "signal", item, steer=steer)
    if key_id:
        origins.use_key(world, key_id, event.id)
    return event.id, False


def send(world: World, call: Call, target_id: str, message: str, mode: str) -> Event:
    """Send to a session that the policy has approved."""
    run = calls.not_yielded(world, call.run_id)
    if run.depth or not run.origin.may_send:
        raise ToolError("This turn can't send to other sessions.", "tool_not_allowed")
    _check_length(world, message)
    target = _target(world, run, target_id)
    inbox.require_slots(world, target)
    origins.charge_wake(world, run)
    if target is run.session:
        origin, address = run.origin, run.address
    elif target.task:
        origin, address = target.task.origin, target.task.address
    else:
        origin, address = Origin(id=world.next_id("origin"), may_send=False), Address(target.chat.route)
        origins.save(world, origin)
    item = history.new_item(
        world, "system_event", message, f"agent:{run.id}", id=world.next_id("event"), principal=address.who
    )
    if mode == "record_only":
        history.append(world, target.id, target.owner.generation, item)
        return inbox.post(world, target, origin, address, "message", item, state=CONSUMED, reason="recorded")
    if target.task:
        target.task.not_taken += (item.id,)
        world.save(target.task)
    return inbox.post(world, target, origin, address, "message", item, steer=mode == "steer")


def _target(world: World, run: Run, target_id: str) -> Session:
    if target_id == run.session_id:
        return run.session
    owner = visible_owner(world, run.id, target_id)
    if isinstance(owner, Chat):
        return owner.session
    if owner.session_id != run.session_id:
        raise no_such_session()
    if owner.ended_at is not None or owner.outcome:
        raise ToolError("That task has ended, so the message was not delivered.", "task_ended")
    if owner.address.principal != run.address.principal:
        raise ToolError("That task works for someone else, so you can't direct it.", "policy_denied")
    return owner.own


def visible_owner(world: World, run_id: str, session_id: str) -> Chat | Task:
    """The chat or the task whose session that is, unless it is from before a reset."""
    run = calls.acting(world, run_id)
    parts = split_task_session(session_id)
    if run.depth and run.session_id not in (session_id, parts and parts[0]):
        raise no_such_session()  # whatever the policy says, a child sees no more than its parent
    owner = world.find(Task, parts[1]) if parts else world.find(Chat, session_id)
    if isinstance(owner, Task):
        chat = world.find(Chat, owner.chat_id)
        if owner.child_session_id != session_id or chat is None or owner.generation != chat.generation:
            raise no_such_session()
    if owner is None:
        raise no_such_session()
    return owner
