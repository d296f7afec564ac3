"""The default executor."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context

from errandry.executors.context import RunContext
from errandry.executors.protocol import Agent, AgentRunHandle, as_failure
from errandry_spec.models import AgentRun, RunResult

Turn = asyncio.Task[RunResult | str | None]


class LocalExecutor:
    """Runs the agent as a task on the current event loop, in a clean `contextvars` context."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tasks: dict[str, Turn] = {}
        self._cancelled: set[Turn] = set()  # the event loop keeps only weak references

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        return self.launch(run.run_id, lambda: payload)

    def launch(self, run_id: str, context: Callable[[], RunContext]) -> Turn:
        """`start`, for the engine: it takes no task to call, and no `AgentRun`."""
        task = self._tasks[run_id] = asyncio.get_running_loop().create_task(
            self._run(run_id, context), name=run_id, context=Context()
        )
        return task

    async def cancel(self, run_id: str, reason: str) -> None:
        # Only once: a second cancellation would cut the agent's clean-up short.
        if task := self._tasks.pop(run_id, None):
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)
            task.cancel(reason)

    async def _run(self, run_id: str, make_context: Callable[[], RunContext]) -> RunResult | str | None:
        try:
            context = make_context()
            with context.traced():
                turn = self._agent(context)
                if not isinstance(turn, Awaitable):
                    raise TypeError("an agent should be an `async def` function")
                return await turn
        except SystemExit as error:  # asyncio would take the whole bot down with it
            return as_failure(error)
        finally:
            self._tasks.pop(run_id, None)
