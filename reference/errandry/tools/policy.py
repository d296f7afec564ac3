"""The host's say in spawning, reading, sending and a child's tools."""

from collections.abc import Awaitable, Sequence

from errandry.core.mail import no_such_session
from errandry.core.values import split_task_session
from errandry.errors import PolicyDenied, ToolError
from errandry.runtime.background import log
from errandry_spec.models import SubagentSpec, ToolDefinition


class OrchestrationPolicy:
    """The safe default. Override what you need; a hook refuses by raising `PolicyDenied`.

    No hook can give a child more than its parent has.
    """

    async def can_spawn(self, requester_session_id: str, spec: SubagentSpec) -> None:
        """Any spawn within the configured limits."""

    async def can_read_session(self, requester_session_id: str, target_session_id: str) -> None:
        """Only itself and its own children."""
        _require_own(requester_session_id, target_session_id)

    async def can_send_session(self, requester_session_id: str, target_session_id: str) -> None:
        """Only itself and its own children."""
        _require_own(requester_session_id, target_session_id)

    async def filter_tools_for_child(
        self, requester_session_id: str, spec: SubagentSpec, available_tools: Sequence[ToolDefinition]
    ) -> Sequence[ToolDefinition]:
        """All but the risky ones. One that the child's named agent lists isn't marked as risky here."""
        return [tool for tool in available_tools if not tool.risky]


def _require_own(requester_session_id: str, target_session_id: str) -> None:
    parts = split_task_session(target_session_id)
    if requester_session_id not in (target_session_id, parts and parts[0]):
        raise PolicyDenied


async def approval(hook: Awaitable[object]) -> object:
    """A hook that fails, or answers False, has refused."""
    try:
        answer = await hook
    except ToolError:
        raise
    except Exception as error:
        log.warning("a policy hook raised, which counts as a refusal", exc_info=True)
        raise PolicyDenied from error
    if answer is False:
        raise PolicyDenied
    return answer


async def session_approval(hook: Awaitable[object]) -> None:
    try:
        await approval(hook)
    except ToolError:
        raise no_such_session() from None
