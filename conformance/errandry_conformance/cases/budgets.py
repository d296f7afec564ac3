"""Origins and budgets."""

from errandry import Price
from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_error
from errandry_conformance.kit import Kit


@case("BUDGET-1", tags=["A1"], max_tasks_per_origin=1)
async def continuation_shares_its_origins_limit(kit: Kit) -> None:
    """A continuation can't go on spawning, while a new message can."""
    turn = await kit.continuation()
    for _ in range(2):
        expect_error("the spawn", await turn.calls("agent_spawn", task="again"), "origin_limit")
    await turn.answers()
    expect("the notices", kit.host.notices, ["origin_limit"])
    await kit.running_child()


@case("BUDGET-1", tags=["A1"], max_wakes_per_origin=1, features={"signals"})
async def completion_passes_the_limit_on_wakes(kit: Kit) -> None:
    """A child's second signal is refused, and its result still arrives."""
    parent, child = await kit.parent_with_running_child()
    await child.calls("emit_signal", message="first")
    expect_error("the second signal", await child.calls("emit_signal", message="second"), "origin_limit")
    await child.answers("result")
    await parent.answers()
    expect("the inputs", (await kit.next_turn()).texts, ["first", "result"])


@case("BUDGET-2", tags=["B5"], prices={"priced": Price(input_per_million=2, output_per_million=10)})
async def cost_needs_a_price(kit: Kit) -> None:
    """Two children report the same tokens twice, for a model with a price and for one without."""
    for model, cost in (("priced", 4), ("unpriced", None)):
        child = await kit.running_child(notify="silent")
        for _ in range(2):
            await child.ctx.report_usage(500_000, 100_000, model=model)
        await child.answers()
        usage = (await kit.bot.task(child.task_id)).usage
        expect(f"the usage of {model}", (usage.input_tokens, usage.output_tokens, usage.cost), (10**6, 200_000, cost))


@case("BUDGET-3", tags=["B5", "A4"], max_tokens_per_origin=1000)
async def task_is_warned_before_its_budget_ends_it(kit: Kit) -> None:
    """What the child had written comes back as partial."""
    child = await kit.running_child()
    await child.ctx.report_usage(900)
    expect("the warnings", [item.detail for item in await child.ctx.take_steering()], [{"wrap_up": "budget"}])
    await child.ctx.record("assistant_message", "so far")
    await child.ctx.report_usage(200)
    await kit.expect_task(child.task_id, "cancelled", "budget_exceeded")
    event = (await kit.next_turn()).event
    expect("the event's text and mark", (event.text, event.partial), ("so far", True))


@case("BUDGET-4", tags=["A1", "A5"], max_tasks_per_origin=1)
async def yield_timeout_keeps_the_yielders_origin(kit: Kit) -> None:
    """Bob yields for Ada's task, whose origin is used up. His continuation still has his own allowance."""
    child = await kit.running_child(principal="ada")
    await (await kit.user_turn(principal="bob")).yields(task_id=child.task_id, timeout_seconds=30)
    await kit.advance(30)
    expect("the new child's principal", (await (await kit.next_turn()).spawns()).ctx.principal, "bob")
