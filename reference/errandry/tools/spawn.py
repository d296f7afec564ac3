"""`agent_spawn` and `agent_spawn_batch`."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any, cast

from errandry.core import spawning, waits
from errandry.core.records import Call
from errandry.errors import ToolError
from errandry.tools import toolbox
from errandry.tools.policy import approval
from errandry.tools.scope import Scope
from errandry.tools.tasks import result_of
from errandry_spec.models import AgentDefinition, SubagentSpec, ToolDefinition
from errandry_spec.tools import AgentSpawn, AgentSpawnBatch, Errand

MAX_FORKED_ROWS = 200


async def agent_spawn(scope: Scope, call: Call, arguments: AgentSpawn) -> dict[str, Any]:
    [result] = await _spawn(scope, call, [arguments], arguments.mode == "foreground", None)
    return result


async def agent_spawn_batch(scope: Scope, call: Call, arguments: AgentSpawnBatch) -> dict[str, Any]:
    config = scope.engine.config
    deadline = config.timeout(arguments.deadline_seconds, config.subagent_timeout_seconds)
    gather_for = deadline if arguments.completion_policy == "all" else None
    return {"tasks": await _spawn(scope, call, arguments.tasks, arguments.mode == "foreground", gather_for)}


async def _spawn(
    scope: Scope, call: Call, errands: Sequence[Errand], foreground: bool, gather_for: float | None
) -> list[dict[str, Any]]:
    orders = [await _order(scope, errand) for errand in errands]
    spawned = await scope.engine.apply(spawning.spawn, call, orders, foreground, gather_for)
    if foreground:
        await scope.wait(waits.for_tasks, call, [task.id for task, _ in spawned], None)
    results = []
    for (task, is_new), errand in zip(spawned, errands, strict=True):
        result: dict[str, Any] = {"task_id": task.id, "run_id": task.run_id, "child_session_id": task.child_session_id}
        result |= {"status": "queued"} if is_new and not foreground else result_of(task)
        if not is_new:
            result["already_spawned"] = True
        if withheld := [name for name in errand.tool_allowlist if name not in (task.tools or ())]:
            result["tools_withheld"] = withheld
        results.append(result)
    return results


async def _order(scope: Scope, errand: Errand) -> spawning.Order:
    run = scope.run
    agent = scope.agents.get(errand.agent or "")
    if errand.agent and agent is None:
        raise ToolError(f"agent: should be left out, or one of {list(scope.agents)}", "invalid_arguments")
    spec = _spec(scope, errand, agent)
    # Hooks get copies, since this one is stored, and even a frozen model can be changed by force.
    await approval(scope.services.policy.can_spawn(run.session_id, spec.model_copy()))
    context = spec.handoff_summary
    if spec.context_mode == "fork":
        from errandry.tools import redaction  # its patterns are slow to compile

        rows = await scope.shared_history(run.session_id, run.generation, MAX_FORKED_ROWS)
        context = await scope.redacted(redaction.transcript, rows)
    tools = await _tools(scope, spec, agent)
    return spawning.Order(spec, tools, agent, context, errand.idempotency_key, errand.delivery == "steer")


def _spec(scope: Scope, errand: Errand, agent: AgentDefinition | None) -> SubagentSpec:
    config = scope.engine.config
    mode = errand.context_mode or ("summary" if errand.handoff_summary else "isolated")
    profile = agent or errand
    return SubagentSpec(
        task=errand.task,
        label=errand.label,
        instructions="\n\n".join(filter(None, [profile.instructions if agent else None, errand.instructions])) or None,
        context_mode=mode,
        handoff_summary=errand.handoff_summary if mode == "summary" else None,
        provider_id=profile.provider_id or errand.provider_id,
        model=profile.model or errand.model,
        reasoning_effort=profile.reasoning_effort or errand.reasoning_effort,
        timeout_seconds=config.timeout(errand.timeout_seconds, config.subagent_timeout_seconds),
        tool_allowlist=errand.tool_allowlist,
        tool_denylist=errand.tool_denylist,
        notify_policy=errand.notify,
    )


def _matches(name: str, patterns: Collection[str]) -> bool:
    return bool(patterns) and any(fnmatchcase(name, pattern) for pattern in patterns)


async def _tools(scope: Scope, spec: SubagentSpec, agent: AgentDefinition | None) -> tuple[str, ...]:
    """The parent's tools, which every party can only narrow."""
    run, listed = scope.run, agent.tools if agent else None
    denied = {name.strip().casefold() for name in (*spec.tool_denylist, *(agent.disallowed_tools if agent else ()))}
    useless = toolbox.useless(run.depth + 1, spawning.max_depth(scope.engine.world, run.session))
    available = {
        tool.name: tool.model_copy(update={"risky": False}) if tool.name in (listed or ()) else tool
        for tool in (*scope.tools.values(), *(toolbox.signal_tool(scope.engine.config) if run.depth == 0 else ()))
        if tool.name not in useless
        and not _matches(tool.name.casefold(), denied)
        and (not spec.tool_allowlist or tool.name in spec.tool_allowlist)
        and (listed is None or _matches(tool.name, listed))
    }
    hook = scope.services.policy.filter_tools_for_child
    kept = await approval(hook(run.session_id, spec.model_copy(), list(available.values())))
    return tuple(tool.name for tool in cast("Sequence[ToolDefinition]", kept) if tool.name in available)
