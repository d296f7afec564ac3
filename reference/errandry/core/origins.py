"""Limits on all that one user message or one job causes."""

import json

from errandry.core import outbox
from errandry.core.records import Key, Origin, Work
from errandry.core.world import World
from errandry.errors import ToolError


def new_origin(world: World) -> Origin:
    """It is stored only once it has counted something."""
    return Origin(id=world.next_id("origin"))


def save(world: World, origin: Origin) -> None:
    origin.used_at = world.now
    world.store(origin)


def spent(world: World, origin: Origin) -> float:
    """The share of its budget that the origin has used; 0 if there is no budget."""
    tokens, cost = world.config.max_tokens_per_origin, world.config.max_cost_per_origin
    return max(origin.tokens / tokens if tokens else 0, origin.cost / cost if cost else 0)


def tell_user(world: World, work: Work, limit: str) -> None:
    if not work.origin.user_told:
        work.origin.user_told = True
        save(world, work.origin)
        outbox.notify(world, work, "origin_limit", limit=limit)


def _refusal(world: World, work: Work, limit: str) -> ToolError:
    tell_user(world, work, limit)
    return ToolError(f"This request has reached its limit on {limit}. Finish with what you have.", "origin_limit")


def charge_tasks(world: World, work: Work, count: int) -> None:
    if spent(world, work.origin) >= 1:
        raise _refusal(world, work, "spending")
    if work.origin.tasks + count > world.config.max_tasks_per_origin:
        raise _refusal(world, work, "tasks")
    work.origin.tasks += count
    save(world, work.origin)


def limit_on_wakes(world: World, origin: Origin) -> str | None:
    """The limit that bars another wake, if one does."""
    if spent(world, origin) >= 1:
        return "spending"
    return "wakes" if origin.wakes >= world.config.max_wakes_per_origin else None


def charge_wake(world: World, work: Work) -> None:
    if limit := limit_on_wakes(world, work.origin):
        raise _refusal(world, work, limit)
    work.origin.wakes += 1
    save(world, work.origin)


def key_id(*parts: str) -> str:
    """No part can run into the next, whatever it holds."""
    return json.dumps(parts)


def use_key(world: World, id: str, made: str) -> None:
    key = world.records["keys", id] = Key(id=id, made=made, used_at=world.now)
    world.store(key)
