"""What a case is given: an orchestrator of its own above the executor, and the scripted model below it."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self, TypeVar

from errandry import AgentRun, Config, ManualClock, Orchestrator, RunContext, StopReport
from errandry.store.database import Database
from errandry_conformance.expectations import Unmet, expect, shown
from errandry_conformance.host import Disk, Host
from errandry_conformance.stage import Stage
from errandry_conformance.timeline import Timeline
from errandry_conformance.turn import Turn
from errandry_conformance.witness import Witness
from errandry_spec.journal import JournalEntry
from errandry_statemachines.trace import TraceViolation, check_trace

T = TypeVar("T")

_PASSES_AT_REST = 8  # of the event loop, with no activity; no chain of the orchestrator's callbacks is longer
_SECONDS_FOR_THE_BROKEN = 0.25
_serials = itertools.count(1)


class Kit:
    """`options` are fields of `Config`, and the orchestrator's `agents` and `policy`."""

    def __init__(self, stage: Stage, requirements: Collection[str] = (), **options: Any) -> None:
        self.stage = stage
        self.timeline = Timeline()
        self.host = Host(self.timeline)
        self.clock = ManualClock()
        self.chat, self.other_chat = (f"chat{next(_serials)}" for _ in range(2))
        self.turns: list[Turn] = []
        self.journal: list[JournalEntry] = []
        self._requirements = requirements
        self._extras = {name: options.pop(name) for name in ("agents", "policy") if name in options}
        self.config = Config(**options)
        self._disk = Disk()
        self._begun: list[asyncio.Task[Any]] = []

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        for task in self._begun:
            task.cancel()
        await self._dismiss()
        await asyncio.gather(*self._begun, return_exceptions=True)

    # What the host and its users do

    async def submit(self, text: str = "hello", session: str | None = None, **arguments: Any) -> AgentRun:
        self.timeline.note("case", f"submit {shown(text)} to {session or self.chat} {arguments or ''}")
        return await self.bot.submit(session or self.chat, text, **arguments)

    async def user_turn(self, text: str = "hello", session: str | None = None, **arguments: Any) -> Turn:
        await self.submit(text, session, **arguments)
        return await self.next_turn(session)

    async def job(self, text: str = "a job", **arguments: Any) -> Turn:
        return await self.next_turn((await self.submit(text, kind="cron", **arguments)).session_id)

    async def parent_with_running_child(self, **spawn: Any) -> tuple[Turn, Turn]:
        parent = await self.user_turn()
        return parent, await parent.spawns(**spawn)

    async def running_child(self, route: Any = None, principal: Any = None, **spawn: Any) -> Turn:
        """A child whose parent's turn has ended in silence."""
        parent = await self.user_turn(route=route, principal=principal)
        child = await parent.spawns(**spawn)
        await parent.ends_as()
        return child

    async def continuation(self, result: str = "the result") -> Turn:
        """The turn that a child's completion starts."""
        await (await self.running_child()).answers(result)
        return await self.next_turn()

    async def completions(self, *results: str) -> None:
        """A turn's children end with these results, and then the turn does."""
        parent = await self.user_turn()
        for result in results:
            await (await parent.spawns(f"find {result}")).answers(result)
        await parent.ends_as()

    async def stop_unnoticed_by(self, turn: Turn) -> asyncio.Task[StopReport]:
        """Begin a stop that this run's executor seems to ignore."""
        turn.on_cancel = "does nothing"
        self.timeline.note("case", "stop all")
        return await self.begin(self.bot.stop(self.chat))

    async def stop(self, scope: Literal["all", "turn"] = "all") -> StopReport:
        self.timeline.note("case", f"stop {scope}")
        return await self.completes(self.bot.stop(self.chat, scope), "the stop")

    async def advance(self, seconds: float) -> None:
        await self.settle()
        self.timeline.note("case", f"{seconds:g} s pass")
        self.clock.advance(seconds)
        await self.settle()

    async def crash(self, down_for: float = 0) -> None:
        """As `kill -9` and a restart: a new orchestrator opens what the old one had committed."""
        await self.settle()
        self.timeline.note("case", f"the orchestrator crashes, and is down for {down_for:g} s")
        committed = await self._disk.copy()
        await self._dismiss()
        self._disk = committed
        self.clock.advance(down_for)
        await self._open()

    async def shut_down_and_restart(self) -> None:
        self.timeline.note("case", "the orchestrator shuts down")
        closing = asyncio.create_task(self.bot.close(0))
        self._begun.append(closing)
        while not closing.done():
            await self._executor_catches_up()
            await asyncio.wait([closing], timeout=0.01)
        await closing
        await self._open()

    # What follows from it

    async def next_turn(self, session: str | None = None) -> Turn:
        """The session's oldest run that the case hasn't seen, once that is calling the model."""
        await self.settle()
        session = session or self.chat
        turn = next((turn for turn in self.turns if turn.session == session and not turn.claimed), None)
        if turn is None:
            raise Unmet(f"a run to start in {session}", "none did")
        turn.claimed = True
        await turn.thinking()
        return turn

    async def nothing_starts(self) -> None:
        await self.settle()
        expect("the inputs of new runs", [turn.texts for turn in self.turns if not turn.claimed], [])

    async def quiet_window(self) -> None:
        """Give the executor time to do what it shouldn't."""
        await asyncio.sleep(self.stage.settings.quiet_window)

    async def expect_task(self, task_id: str, status: str, reason: str | None = None) -> None:
        await self.settle()
        task = await self.bot.task(task_id)
        expect(f"the status of the task {shown(task.title)}", task.phase or task.status.value, status)
        if reason:
            expect(f"the reason of the task {shown(task.title)}", task.reason, reason)

    async def expect_run(self, run_id: str, status: str, reason: str | None = None) -> None:
        await self.settle()
        run = await self.bot.run(run_id)
        expect(f"the status of {run_id}", run.phase or run.status.value, status)
        if reason:
            expect(f"the reason of {run_id}", run.reason, reason)

    async def expect_inbox(self, *events: tuple[str, int]) -> None:
        """The state of each unsettled event, and the attempts charged to it."""
        await self.settle()
        inbox = [(event.state, event.attempts) for event in await self.bot.inbox(self.chat)]
        expect("the states and attempts in the inbox", inbox, list(events))

    async def rows(self, *types: str, session: str | None = None) -> list[str]:
        """The texts of the history's rows of these types."""
        return [row.text for row in await self.bot.history(session or self.chat) if row.type in types]

    async def begin(self, call: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Make a call that may wait."""
        task = asyncio.create_task(call)
        self._begun.append(task)
        await self.settle()
        return task

    async def result(self, call: asyncio.Future[T], what: str) -> T:
        await self.settle()
        if not call.done():
            raise Unmet(f"{what} to return", "it is still waiting")
        return call.result()

    async def completes(self, call: Coroutine[Any, Any, T], what: str) -> T:
        return await self.result(await self.begin(call), what)

    async def refuses(self, call: Coroutine[Any, Any, object], error: type[Exception], what: str) -> None:
        with suppress(error):
            raise Unmet(f"{what} to raise {error.__name__}", f"got {shown(await self.completes(call, what))}")

    async def settle(self) -> None:
        """Return once all that has been set off is done, so that the orchestrator needs no timeouts."""
        behind = True
        while behind:
            passes, seen = 0, self._activity()
            while passes < _PASSES_AT_REST:
                await asyncio.sleep(0)
                before, seen = seen, self._activity()
                passes = passes + 1 if seen == before else 0
            behind = await self._executor_catches_up()
        if self._commits_read != self._disk.commits:
            await self.read_journal()

    def _activity(self) -> int:
        """It rises whenever the orchestrator uses its disk, or hears from the executor of a start or an end."""
        return self._disk.uses + sum(turn.accepted.is_set() + turn.outcome.done() for turn in self.turns)

    async def wait(self, holds: Callable[[], object], blame: str | None, seconds: float | None = None) -> bool:
        """Whether the executor did it in time."""

        def patience() -> float:
            known = blame in self.stage.broken and blame not in self._requirements
            return _SECONDS_FOR_THE_BROKEN if known else seconds or self.stage.settings.timeout

        return await self.timeline.wait(holds, patience)

    @contextmanager
    def taking_the_blame(self) -> Iterator[None]:
        """What the executor does in other cases, and fails to do in this block, breaks this case's requirement."""
        try:
            yield
        except Unmet as unmet:
            unmet.blame = unmet.blame if unmet.blame in self.stage.broken else None
            raise

    async def check_journal(self) -> None:
        await self.settle()
        try:
            check_trace(self.journal)
        except TraceViolation as violation:
            raise Unmet("a journal that the machines allow", str(violation).rstrip("."), "STATE-1") from None

    async def _executor_catches_up(self) -> bool:
        """Wait for it to accept each new run, and to confirm each cancellation. Returns whether it was behind."""
        for turn in self.turns:
            if not turn.accepted.is_set() and not turn.cancelled:
                await turn.thinking()
                return True
            if turn.token.cancelled and not turn.outcome.done():
                await turn.drops_its_model_call()
                if not await self.wait(turn.outcome.done, "CANCEL-2"):
                    raise Unmet(f"{turn.name} to end on being cancelled", turn.standing, "CANCEL-2")
                return True
        return False

    async def read_journal(self) -> None:
        self._commits_read = self._disk.commits
        async for entry in self.bot.journal(len(self.journal)):
            self.journal.append(entry)
            because = f" ({entry.reason})" if entry.reason else ""
            self.timeline.note("orchestrator", f"{entry.id}: {entry.source or 'new'} > {entry.target}{because}")

    def _hand_over(self, run: AgentRun, ctx: RunContext) -> Turn:
        self.turns.append(Turn(self, run, ctx))
        return self.turns[-1]

    async def _open(self) -> None:
        self._commits_read = -1
        self._witness = Witness(self.stage.executor, self._hand_over)
        self.bot = Orchestrator(
            Database(self.stage.folder / self.chat, self._disk),  # the file stays empty
            executor=self._witness,
            deliver=self.host.deliver,
            tools=self.host.tools,
            config=self.config,
            clock=self.clock,
            **self._extras,
        )
        await self.bot.open()

    async def _dismiss(self) -> None:
        """Throw the orchestrator away, and free the executor of its runs."""
        self._witness.dismissed = True
        outage, offered = self.host.outage, list(self.host.offered)
        self.host.outage = ConnectionError("the process is gone")
        for turn in self.turns:
            if turn.cancelled:
                turn.abandon()
        await self.bot.close(0)
        await self._disk.destroy()
        self.host.outage, self.host.offered = outage, offered
        for turn in self.turns:
            turn.abandon()
        await self.wait(lambda: all(turn.reported for turn in self.turns), "CANCEL-2", 2)
