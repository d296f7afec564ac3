"""Client events."""

from errandry_conformance.case import case
from errandry_conformance.expectations import expect, expect_in
from errandry_conformance.kit import Kit
from errandry_spec.events import ClientEvent, RunStarted


async def events_after(kit: Kit, cursor: int) -> list[ClientEvent]:
    events: list[ClientEvent] = []

    async def read() -> None:
        async for event in kit.bot.events(cursor):
            events.append(event)

    (await kit.begin(read())).cancel()
    return events


@case("EVENT-1", tags=["C4", "A5"], features={"signals"})
async def client_can_draw_the_whole_errand(kit: Kit) -> None:
    """A spawn, a signal, a completion and a continuation each have their event."""
    parent, child = await kit.parent_with_running_child()
    await child.calls("emit_signal", message="halfway")
    await child.answers()
    await parent.answers()
    await kit.next_turn()
    events = await events_after(kit, 0)
    triggers = [event.trigger for event in events if isinstance(event, RunStarted)]
    expect("the triggers", triggers, ["user", "spawn", "continuation"])
    about_tasks = [event.type for event in events if event.type.startswith("subagent_")]
    expect("the task's events", about_tasks, ["subagent_spawned", "subagent_signal", "subagent_completed"])


@case("EVENT-2", tags=["C4"])
async def client_resumes_from_a_cursor(kit: Kit) -> None:
    """It may have stopped at any event, and the orchestrator has restarted since."""
    await (await kit.user_turn()).answers()
    await kit.crash()
    events = await events_after(kit, 0)
    expect_in("the events", [event.type for event in events], "agent_run_queued", "agent_run_completed")
    for index, event in enumerate(events):
        expect(f"the events after {event.type}", await events_after(kit, event.cursor), events[index + 1 :])


@case("EVENT-3", tags=["B4"])
async def unread_counts_pending_and_held(kit: Kit) -> None:
    """An event is counted while pending and while held, and not once a turn has it."""
    _, child = await kit.parent_with_running_child()
    counts = [await kit.bot.unread(kit.chat)]
    for step in (child.answers, kit.stop, kit.user_turn):
        await step()
        counts.append(await kit.bot.unread(kit.chat))
    expect("the counts", counts, [0, 1, 1, 0])
