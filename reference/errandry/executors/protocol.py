"""What the engine needs of an executor."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, Self, runtime_checkable

from errandry.errors import InvalidArgument
from errandry.executors.context import RunContext, rechecked
from errandry_spec.models import AgentRun, RunResult

AgentRunHandle = Awaitable[RunResult | str | None]
"""Gives the agent's answer or raises its exception, once the agent has really stopped."""

Agent = Callable[[RunContext], AgentRunHandle]
_SILENCE = RunResult.model_construct()  # which builds no validator at import


@runtime_checkable
class AgentRunExecutor(Protocol):
    """Carries runs. Both methods are called on the engine's event loop, and mustn't block it."""

    async def start(self, run: AgentRun, payload: RunContext) -> AgentRunHandle:
        """Start the agent on `payload`, once, and return without waiting for it."""

    async def cancel(self, run_id: str, reason: str) -> None:
        """Interrupt the run, whatever it is awaiting. The id may be unknown, or cancelled already."""


@runtime_checkable
class RemoteExecutor(AgentRunExecutor, Protocol):
    """An executor whose `start` may wait for a worker. A `cancel` must end that wait.

    The orchestrator enters it before opening, and leaves it after draining.
    """

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...

    def end_leftovers(self, runs: Sequence[AgentRun]) -> None:
        """These had started when the engine last went down, and recovery has ended them."""

    def is_remote(self, payload: RunContext) -> bool:
        """If so, the run's timeout counts from when `start` returns, and the ledger says `remote_node`."""

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        """A waiting run mustn't count against a worker's capacity, or its children may never be placed."""


def as_result(answer: object) -> RunResult:
    """What an agent returned, as a result of the engine's own."""
    if answer is None:
        return _SILENCE
    if isinstance(answer, str):
        return RunResult(text=answer)
    error = f"an agent returns a str, a RunResult or None, not {type(answer).__name__}"
    if isinstance(answer, RunResult):
        try:
            return rechecked(RunResult, answer)
        except InvalidArgument as invalid:
            error = f"the RunResult was changed after it was made: {invalid}"
    return RunResult(status="failed", reason="invalid_result", error=error)


def as_failure(error: BaseException, reason: str = "error") -> RunResult:
    """What an agent raised, as a result."""
    try:
        text = "".join(traceback.format_exception_only(error)).strip()
    except Exception:  # from the error's own methods
        text = type(error).__name__
    return RunResult(status="failed", reason=reason, error=text)
