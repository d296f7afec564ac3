"""Usage, prices, and what happens as an origin's budget runs out."""

from errandry.config import Price
from errandry.core import calls, cancel, origins
from errandry.core.records import Run
from errandry.core.world import World
from errandry_spec.models import Spend, Usage
from errandry_statemachines.states import CANCELLED, QUEUED


def _cost(usage: Usage, price: Price) -> float:
    return (usage.input_tokens * price.input_per_million + usage.output_tokens * price.output_per_million) / 1e6


def count(world: World, run: Run, usage: Usage) -> None:
    task, prices = run.session.task, world.config.prices
    price = prices.get(usage.model or (task and task.spec.model) or "")
    cost = _cost(usage, price) if price else None
    for spender in (run, task) if task else (run,):
        before = spender.usage
        spender.usage = Spend(
            input_tokens=before.input_tokens + usage.input_tokens,
            output_tokens=before.output_tokens + usage.output_tokens,
            cost=before.cost if cost is None else (before.cost or 0) + cost,
        )
        world.save(spender)
    run.origin.tokens += usage.input_tokens + usage.output_tokens
    # An unknown model mustn't slip past the budget.
    run.origin.cost += max((_cost(usage, p) for p in prices.values()), default=0) if cost is None else cost
    origins.save(world, run.origin)


def enforce(world: World, run: Run) -> None:
    """Warn the origin's tasks as the budget runs low. Once it is spent, each ends at its own next report.

    The report that finds a task not yet told spares it, once, so that it can wrap up.
    """
    spent = origins.spent(world, run.origin)
    if spent < world.config.wrap_up_fraction:
        return
    if spent >= 1 and not run.stopped and run.generation == run.session.chat.generation:
        origins.tell_user(world, run, "spending")
    for task in cancel.descendants(run.session.chat.session):
        if task.origin is not run.origin:
            continue
        is_reporting = task.own.run is run
        if spent >= 1 and (task.state == QUEUED or (is_reporting and (task.wrapping_up or task.overspent))):
            cancel.halt_task(world, task, CANCELLED, "budget_exceeded")
        elif is_reporting or task.wrap_up is None:
            task.wrap_up = task.wrap_up or "budget"
            task.overspent = is_reporting and spent >= 1
            world.save(task)
            world.touch(task.own)


def report(world: World, run_id: str, usage: Usage) -> None:
    run = calls.live(world, run_id)
    count(world, run, usage)
    enforce(world, run)
