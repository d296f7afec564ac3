"""`bot.turn`, `bot.wait` and `bot.idle`, when it is a run's own code that calls them.

Such a run waits for other runs, so it gives its permit up as in any engine wait. Else a few could hold a whole lane.
"""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from errandry.core import calls, waits
from errandry.core.records import Call, Run
from errandry.errors import Closed, InvalidState, RunEnded, StorageError
from errandry.runtime.engine import Engine


class Caller(NamedTuple):
    run_id: str
    within: tuple[str, ...]  # the calls of host tools whose handlers this is
    tasks: list[Callable[[], object]]  # weak, since a task holds its context

    def is_awaited(self) -> bool:
        """Whether the run surely waits for the current task, unlike one that it has started and may have left."""
        return any(task() is asyncio.current_task() for task in self.tasks)


caller: ContextVar[Caller | None] = ContextVar("errandry_caller", default=None)


def enter(run_id: str, within: tuple[str, ...] = ()) -> None:
    """This task, and those that it starts, are that run's code."""
    caller.set(Caller(run_id, within, [weakref.ref(asyncio.current_task())]))


def also(handle: object) -> None:
    """The run whose code this is waits for an executor's task too."""
    if isinstance(handle, asyncio.Task) and (found := caller.get()):
        found.tasks.append(weakref.ref(handle))


def _calling_run(engine: Engine) -> tuple[Run, Caller] | None:
    found = caller.get()
    run = found and calls.started(engine.world, found.run_id)
    return (run, found) if run and found else None


def refuse_inside_a_run(engine: Engine, what: str) -> None:
    if (found := _calling_run(engine)) and found[1].is_awaited():
        raise InvalidState(f"{what} returns only once {found[0].id} has ended, so that run would wait for itself")


@asynccontextmanager
async def waiting_for(engine: Engine, session_id: str) -> AsyncIterator[None]:
    """Wrap a wait for a turn of that session. Raises `InvalidState` if the turn could never come."""
    found = _calling_run(engine)
    # A task that a run has started may queue for that run's own session, since the run needn't wait for it.
    if not found or (found[0].session_id == session_id and not found[1].is_awaited()):
        yield
        return
    run, code = found
    call = Call(run.id, within=code.within)
    with engine.watch(call) as has_permit:

        async def resume() -> None:
            if call in run.waits:
                with suppress(StorageError, Closed):  # which have cancelled the run
                    engine.step(waits.turn_is_over, call)
                    await has_permit

        with suppress(RunEnded):  # a cancelled run has little time left, and nothing to give up
            engine.step(waits.for_turn, call, session_id)
        try:
            yield
        except Exception:
            await resume()
            raise
        else:
            await resume()
        finally:
            if call in run.waits:
                engine.tell(waits.abandon, call)
