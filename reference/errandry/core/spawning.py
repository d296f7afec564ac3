"""Accepting tasks: a run's sub-agents, the host's jobs, and retries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from errandry.core import calls, history, inbox, memory, origins
from errandry.core.chats import chat_of
from errandry.core.records import Call, Key, Origin, Run, Session, Task
from errandry.core.values import Address, StoredItem
from errandry.core.world import World
from errandry.errors import InvalidState, NotFound, QueueFull, ToolError
from errandry_spec.models import AgentDefinition, AgentRunKind, SubagentSpec


class Order(NamedTuple):
    """One sub-agent, as the policy has approved it."""

    spec: SubagentSpec
    tools: tuple[str, ...] = ()
    agent: AgentDefinition | None = None
    context: str | None = None  # the handoff summary, or the forked transcript
    key: str | None = None
    steer: bool = False


def spawn(
    world: World, call: Call, orders: Sequence[Order], foreground: bool = False, gather_for: float | None = None
) -> list[tuple[Task, bool]]:
    """Admit all the orders or none. Returns each one's task, and whether that is new.

    `gather_for` keeps their events back until all have ended, for that long at most.
    """
    run = calls.not_yielded(world, call.run_id)
    keys = [order.key and origins.key_id("spawn", run.session_id, run.origin_id, order.key) for order in orders]
    known, unclaimed = _already_spawned(world, run, orders, keys)
    fresh = [order for order, task in zip(orders, known, strict=True) if task is None]
    if fresh:
        _check(world, run, fresh)
        origins.charge_tasks(world, run, len(fresh))
    run.earlier_spawns = unclaimed
    shared = {
        "foreground_call": call.id if foreground else None,
        "group_id": world.next_id("group") if len(orders) > 1 else None,
        "group_deadline": world.now + gather_for if gather_for else None,
    }
    return [
        (task or _spawn_one(world, run, order, key, shared), task is None)
        for order, key, task in zip(orders, keys, known, strict=True)
    ]


def _already_spawned(
    world: World, run: Run, orders: Sequence[Order], keys: Sequence[str | None]
) -> tuple[list[Task | None], tuple[str, ...]]:
    """For each order, the task that its key or an earlier attempt made; and that attempt's other tasks."""
    if not (run.earlier_spawns or any(keys)):
        return [None] * len(orders), ()
    if len(set(filter(None, keys))) < len(list(filter(None, keys))):
        raise ToolError("idempotency_key: each task of a batch needs its own", "invalid_arguments")
    world.require(*(("keys", key) for key in keys if key), *(("tasks", id) for id in run.earlier_spawns))
    used = [world.find(Key, key) if key else None for key in keys]
    world.require(*(("tasks", key.made) for key in used if key))
    earlier = [task for id in run.earlier_spawns if (task := world.find(Task, id))]
    known = []
    for order, key in zip(orders, used, strict=True):
        task = world.find(Task, key.made) if key else None
        if order.key is None:
            task = next((t for t in earlier if t.spec == order.spec and t.agent == order.agent), None)
        if task in earlier:
            earlier.remove(task)
        known.append(task)
    return known, tuple(task.id for task in earlier)


def _ancestry(parent: Task | None) -> tuple[str, ...]:
    if parent is None:
        return ()
    return (*parent.ancestry, parent.agent.name) if parent.agent else parent.ancestry


def max_depth(world: World, session: Session) -> int:
    return min(world.config.max_depth, session.task.max_depth) if session.task else world.config.max_depth


def _check(world: World, run: Run, orders: Sequence[Order]) -> None:
    parent, quota = run.session.task, world.config.max_child_agents_per_run
    if run.depth >= max_depth(world, run.session):
        raise ToolError("You can't start sub-agents at this depth. Do the work yourself.", "depth_limit")
    delegates = parent.agent.delegates if parent and parent.agent else None
    for agent in (order.agent for order in orders):
        name = agent and agent.name
        if delegates is not None and name not in delegates:
            raise ToolError(f"agent: should be one of {list(delegates)}", "delegate_not_allowed")
        if name in _ancestry(parent):
            raise ToolError(f"agent: {name} is already above you in this chain of tasks", "delegation_cycle")
        if agent and agent.max_depth is not None and run.depth >= agent.max_depth:
            raise ToolError(f"agent: {name} can't run at this depth", "depth_limit")
    if len(run.spawns) + len(orders) > quota:
        message = f"A turn may start {quota} sub-agents, and this one has started {len(run.spawns)}."
        raise ToolError(message, "child_limit")
    inbox.require_slots(world, run.session, len(orders))


def _spawn_one(world: World, run: Run, order: Order, key: str | None, shared: dict[str, Any]) -> Task:
    depth_limit = max_depth(world, run.session)
    task = _accept(
        world,
        run.session,
        run.origin,
        run.address,
        order.spec,
        kind=AgentRunKind.SUBAGENT,
        depth=run.depth + 1,
        max_depth=min(depth_limit, (order.agent and order.agent.max_depth) or depth_limit),
        parent_run_id=run.id,
        agent=order.agent,
        ancestry=_ancestry(run.session.task),
        tools=order.tools,
        steer=order.steer,
        **shared,
    )
    if order.context:
        context = history.new_item(world, "compaction_summary", order.context, f"agent:{run.id}")
        history.append(world, task.child_session_id, task.generation, context)
    history.write(world, run, "subagent_spawned", task.title, task_id=task.id)
    run.spawns.append(task.id)
    if run.trigger == "continuation":
        run.spawned = tuple(run.spawns)
        world.store(run)
    if key:
        origins.use_key(world, key, task.id)
    return task


def _accept(
    world: World, session: Session, origin: Origin, address: Address, spec: SubagentSpec, /, **fields: Any
) -> Task:
    """Create a task with its session and its first run."""
    data = fields.pop("input_data", None)
    parent_task_id = session.task.id if session.task else None
    task = world.create(Task, session, origin, address, spec=spec, parent_task_id=parent_task_id, **fields)
    source = "host" if task.is_job else f"agent:{task.parent_run_id}"
    run = world.create(
        Run,
        memory.attach_task(task),
        origin,
        address,
        kind=task.kind,
        trigger="job" if task.is_job else "spawn",
        depth=task.depth,
        parent_run_id=task.parent_run_id,
        task_id=task.id,
        input=history.new_item(world, "task", spec.task, source, task_id=task.id, principal=address.who, data=data),
    )
    task.run_id = run.id
    task.own.queue[run.id] = run
    return task


def accept_job(world: World, session: Session, kind: AgentRunKind, text: str, address: Address, data: Any) -> Run:
    spec = SubagentSpec(task=text, timeout_seconds=world.config.turn_timeout_seconds)
    origin = origins.new_origin(world)
    task = _accept(world, session, origin, address, spec, kind=kind, max_depth=world.config.max_depth, input_data=data)
    return task.own.queue[task.run_id]


def retry(world: World, task_id: str, old_history: Sequence[StoredItem]) -> Task:
    old = world.find(Task, task_id)
    if old is None:
        raise NotFound(f"no task has the id {task_id}")
    if old.ended_at is None:
        raise InvalidState(f"{task_id} hasn't ended; cancel it first")
    session = chat_of(world, old).session
    if old.parent_task_id:
        parent = world.in_memory(Task, old.parent_task_id)
        if parent is None or parent.ended_at is not None or parent.outcome:
            raise InvalidState(f"{task_id} was part of {old.parent_task_id}, which has ended; retry that")
        session = parent.own
    if not old.is_job and inbox.free_slots(world, session) < 1:
        raise QueueFull(f"the inbox of {session.id} is full")
    first_input = next((item for item in old_history if item.type == "task"), None)
    same = ("kind", "depth", "max_depth", "parent_run_id", "agent", "ancestry", "tools", "steer")
    fields = {name: getattr(old, name) for name in same}
    origin = origins.new_origin(world)
    task = _accept(
        world,
        session,
        origin,
        old.address,
        old.spec,
        retry_of=old.id,
        input_data=first_input and first_input.data,
        **fields,
    )
    for item in old_history:
        history.append(world, task.child_session_id, task.generation, item)
    return task
