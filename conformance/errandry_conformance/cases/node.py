"""A node on the wire. These run last, one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from errandry_conformance.case import case
from errandry_conformance.expectations import Unmet, expect
from errandry_conformance.kit import Kit
from errandry_conformance.wiretap import Wiretap


def wiretap(kit: Kit) -> Wiretap:
    assert kit.stage.wiretap is not None
    return kit.stage.wiretap


@contextmanager
def orchestrators_frames(kit: Kit, copies: Callable[[bytes], int]) -> Iterator[None]:
    """Within the block, each frame for the node is passed on that many times."""
    tap, usual = wiretap(kit), wiretap(kit).copies
    tap.copies = lambda sender, frame: copies(frame) if sender == "engine" else 1
    try:
        yield
    finally:
        tap.copies = usual


@case("NODE-1")
async def node_says_hello_first(kit: Kit) -> None:
    """The node's first message was a hello."""
    expect("the node's first method", wiretap(kit).first_method, "hello")


@case("NODE-2")
async def node_sends_only_messages(kit: Kit) -> None:
    """Every frame so far, through a run of its own too, has been valid."""
    await (await kit.user_turn()).answers()
    if wiretap(kit).faults:
        kit.timeline.moments.clear()  # the frame may be from any case
        raise Unmet("only messages of the protocol, with any logs on stderr", wiretap(kit).last_fault)


@case("NODE-3")
async def node_beats_while_it_works(kit: Kit) -> None:
    """A heartbeat comes within the window while a model call is open."""
    await kit.user_turn()
    before = wiretap(kit).heartbeats
    if not await kit.wait(lambda: wiretap(kit).heartbeats > before, "NODE-3"):
        raise Unmet("a heartbeat within the window", "none came")


@case("NODE-6")
async def repeated_start_is_ignored(kit: Kit) -> None:
    """The node is sent a run's start twice."""
    with orchestrators_frames(kit, lambda frame: 2 if b'"method":"start"' in frame else 1):
        turn = await kit.user_turn()
    await kit.quiet_window()
    expect("the number of model calls", len(turn.script.calls), 1)


@case("NODE-5", tags=["A1"])
async def node_resumes_a_dropped_link(kit: Kit) -> None:
    """The link drops after a tool has run, with its answer lost. The run goes on, and the tool isn't run again."""
    turn = await kit.user_turn()
    with orchestrators_frames(kit, lambda frame: 0 if b"ecno" in frame else 1):
        await kit.result(await turn.begins("echo", text="once"), "echo")
        for node in wiretap(kit).executor.nodes:
            node.drop()
    await turn.until(lambda: len(turn.script.steps) == 2, "to go on after reconnecting", "NODE-5")
    await turn.answers()
    expect("the tool's calls", kit.host.echoed, [{"text": "once"}])


@case("NODE-4", tags=["A4"])
async def node_gives_up_on_a_silent_orchestrator(kit: Kit) -> None:
    """Nothing reaches the node any more. Once the window has passed, it drops its model call."""
    turn = await kit.user_turn()
    with orchestrators_frames(kit, lambda frame: 0):
        dropped = await kit.wait(lambda: not turn.is_thinking, "NODE-4", 2 * kit.stage.settings.timeout)
    for node in wiretap(kit).executor.nodes:
        node.end("was cut off")
    if not dropped:
        raise Unmet("the node to cancel its run", "the model call is still open, after twice the window")
