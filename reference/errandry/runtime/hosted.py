"""A main turn that the host runs itself, inside `async with`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from errandry.core import stopping, submissions
from errandry.core.records import Run
from errandry.core.world import World
from errandry.errors import RunEnded
from errandry.executors.context import RunContext
from errandry.executors.protocol import AgentRunHandle, as_failure
from errandry.runtime import background, nesting
from errandry.runtime.engine import Engine
from errandry.runtime.runner import Runner
from errandry_spec.models import AgentRun, RunResult
from errandry_statemachines.states import SUCCEEDED


class _Block:
    """The executor whose agent is the host's block of code."""

    def __init__(self) -> None:
        self.cancellations = background.cancellations()
        loop = asyncio.get_running_loop()
        self.context: asyncio.Future[RunContext] = loop.create_future()
        self.result: asyncio.Future[RunResult] = loop.create_future()
        self.task: asyncio.Task[object] | None = None  # set while the block runs
        self.interrupted = False

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        self.context.set_result(payload)
        return asyncio.shield(self.result)

    async def cancel(self, run_id: str, reason: str) -> None:
        if self.task and not self.interrupted:
            self.interrupted = True
            self.task.cancel(reason)

    def leave(self) -> bool:
        """Take back our own cancellation. Returns whether it was the only one."""
        task, self.task = self.task, None
        return task is not None and self.interrupted and task.uncancel() <= self.cancellations


@asynccontextmanager
async def turn(engine: Engine, runner: Runner, submission: submissions.Submission) -> AsyncIterator[RunContext]:
    async with nesting.waiting_for(engine, submission.chat_id), _own_turn(engine, runner, submission) as context:
        outer = nesting.caller.get()
        nesting.enter(context.run_id)
        try:
            yield context
        finally:
            nesting.caller.set(outer)


@asynccontextmanager
async def _own_turn(engine: Engine, runner: Runner, submission: submissions.Submission) -> AsyncIterator[RunContext]:
    block = _Block()

    def give_up(run_id: str) -> None:
        if not block.result.done():
            engine.tell(stopping.give_up_turn, run_id)
            block.result.set_result(RunResult(status="cancelled"))

    with ExitStack() as cleanup:

        def submit(world: World) -> tuple[Run, asyncio.Future[Run]]:
            # In the command itself, so that the run can't start before its executor is known.
            run = submissions.submit(world, submission)
            runner.hosted[run.id] = block
            cleanup.callback(runner.hosted.pop, run.id)
            cleanup.callback(give_up, run.id)
            return run, cleanup.enter_context(engine.watch(run.id))

        run, ended = await engine.apply_in_line(submission.chat_id, submit)
        either: list[asyncio.Future[Any]] = [block.context, ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if ended.done() or block.context.result().cancellation.cancelled:
            block.result.set_result(RunResult(status="cancelled"))
        else:
            block.task = asyncio.current_task()
            try:
                yield block.context.result()
            except asyncio.CancelledError:
                if not block.leave():
                    raise
                block.result.set_result(RunResult(status="cancelled"))
            except Exception as error:
                block.leave()
                block.result.set_result(as_failure(error))
                await ended
                raise
            except BaseException:  # an exit, or a generator that is closed: the turn is given up
                block.leave()
                raise
            else:
                block.leave()
                block.result.set_result(RunResult())
        await ended
        if run.state != SUCCEEDED:
            raise RunEnded(f"the turn ended as {run.state}: {run.reason}")
