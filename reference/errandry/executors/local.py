"""Running an agent in this process."""

import asyncio
from collections.abc import Awaitable

from errandry.executors.context import RunContext
from errandry.executors.protocol import Agent, AgentRunHandle, as_failure
from errandry.exits import ends_process
from errandry_spec.models import AgentRun, RunResult


async def take_turn(agent: Agent, context: RunContext) -> RunResult | str | None:
    with context.traced():
        turn = agent(context)
        if not isinstance(turn, Awaitable):
            raise TypeError("an agent should be an `async def` function")
        return await turn


class LocalExecutor:
    """Runs the agent as a task on the current event loop, in a copy of its caller's `contextvars` context."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tasks: dict[str, asyncio.Task[RunResult | str | None]] = {}

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        task = self._tasks[run.run_id] = asyncio.create_task(self._run(payload), name=run.run_id)
        return task

    async def cancel(self, run_id: str, reason: str) -> None:
        # Only once: a second cancellation would cut the agent's clean-up short.
        if task := self._tasks.pop(run_id, None):
            task.cancel(reason)

    async def _run(self, context: RunContext) -> RunResult | str | None:
        try:
            return await take_turn(self._agent, context)
        except SystemExit as error:  # asyncio would take the whole bot down with it
            if ends_process(error):
                raise
            return as_failure(error)
        finally:
            self._tasks.pop(context.run_id, None)
