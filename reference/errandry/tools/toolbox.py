"""Which tools a run has, and how the orchestrator's own are shown to its model."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from errandry.config import Config, Feature
from errandry.core import spawning
from errandry.core.records import Run
from errandry.core.world import World
from errandry.errors import InvalidArgument, ToolError
from errandry.runtime.background import log
from errandry.tools.tool import Tool, listing_for_a_run
from errandry_spec.arguments import Arguments
from errandry_spec.models import AgentDefinition, AgentRunKind, ToolDefinition
from errandry_spec.tools import TOOLS

HostTools = Iterable[Tool] | Callable[[], Iterable[Tool]]

ARGUMENTS = {arguments.tool: arguments for arguments in TOOLS}
_TOOL_FEATURES: dict[str, Feature] = {"agent_spawn_batch": "batch", "emit_signal": "signals", "sleep": "sleep"}
_CHOICE_FEATURES: dict[str, Feature] = {"fork": "fork", "foreground": "foreground", "steer": "steering"}
_CHOICE_FIELDS = ("context_mode", "mode", "delivery")


def host_tools(source: HostTools, agent: object) -> Callable[[], Mapping[str, Tool]]:
    """An adapted agent's own tools count as the host's, so that the same limits apply to them."""
    brought = getattr(agent, "tools", None)
    own = {tool.name: tool for tool in brought if isinstance(tool, Tool)} if isinstance(brought, list) else {}
    if inspect.iscoroutinefunction(source) or inspect.isasyncgenfunction(source):
        raise InvalidArgument("tools: should be a plain function, not an async one")
    if callable(source):
        return lambda: own | _sound_ones(source)
    fixed = own | _by_name(source, _refuse)
    return lambda: fixed


def _sound_ones(source: Callable[[], Iterable[Tool]]) -> dict[str, Tool]:
    token = listing_for_a_run.set(True)
    try:
        return _by_name(source(), lambda fault: log.warning("a tool is left out: %s", fault))
    finally:
        listing_for_a_run.reset(token)


def _refuse(fault: InvalidArgument) -> None:
    raise fault


def _by_name(listed: Iterable[Tool], on_fault: Callable[[InvalidArgument], None]) -> dict[str, Tool]:
    if not isinstance(listed, Iterable):
        raise InvalidArgument("tools: should be a list of Tool, or a function that returns one")
    tools: dict[str, Tool] = {}
    for tool in listed:
        if not isinstance(tool, Tool):
            on_fault(InvalidArgument(f"tools: should hold Tool objects, not {type(tool).__name__}"))
        elif tool.fault:
            on_fault(tool.fault)
        elif tools.setdefault(tool.name, tool) is not tool:
            on_fault(InvalidArgument(f"tools: two are named {tool.name}"))
    return tools


@lru_cache(maxsize=256)
def useless(depth: int, max_depth: int) -> frozenset[str]:
    """The tools that are of no use at this depth. A signal goes only upwards, and a child can't send."""
    delegating = [name for name in ARGUMENTS if name.startswith("agent_") and depth >= max_depth]
    return frozenset([*delegating, "sessions_send" if depth else "emit_signal"])


def offered(
    world: World, run: Run, host: Mapping[str, Tool], agents: Mapping[str, AgentDefinition]
) -> dict[str, ToolDefinition]:
    task = run.session.task
    delegates = task.agent.delegates if task and task.agent else None
    choices = tuple((a.name, a.description) for a in agents.values() if delegates is None or a.name in delegates)
    tools = _own_tools(world.config.features, choices, run.depth, spawning.max_depth(world, run.session))
    if host:
        tools = tools | {name: tool.definition for name, tool in host.items()}
    if task and task.kind == AgentRunKind.SUBAGENT:
        return {name: tools[name] for name in task.tools or () if name in tools}
    return tools


def signal_tool(config: Config) -> list[ToolDefinition]:
    """The one tool that a child may have although its parent, at the root, has no use for it."""
    return [_own_tools(config.features, (), 1, 1)["emit_signal"]] if "signals" in config.features else []


@lru_cache(maxsize=256)
def _own_tools(
    features: frozenset[Feature], agents: tuple[tuple[str, str], ...], depth: int, max_depth: int
) -> dict[str, ToolDefinition]:
    return {
        name: ToolDefinition(
            name=name,
            description=arguments.description(),
            parameters=_trimmed(arguments.parameters(), features, agents),
        )
        for name, arguments in ARGUMENTS.items()
        if name not in useless(depth, max_depth) and (name not in _TOOL_FEATURES or _TOOL_FEATURES[name] in features)
    }


def _is_on(choice: object, features: frozenset[Feature]) -> bool:
    return choice not in _CHOICE_FEATURES or _CHOICE_FEATURES[str(choice)] in features


def _trimmed(schema: dict[str, Any], features: frozenset[Feature], agents: tuple[tuple[str, str], ...]) -> Any:
    """A model isn't shown what is turned off."""
    properties = schema["properties"]
    for name, argument in list(properties.items()):
        if name == "tasks":
            _trimmed(argument["items"], features, agents)
        elif name == "agent":
            argument["enum"] = [agent for agent, _ in agents]
            argument["description"] += "".join(f"\n- {agent}: {description}" for agent, description in agents)
            if not agents:
                del properties[name]
        elif name in _CHOICE_FIELDS:
            argument["enum"] = [choice for choice in argument["enum"] if _is_on(choice, features)]
            if len(argument["enum"]) == 1:
                del properties[name]
    return schema


def require_features(config: Config, arguments: Arguments) -> None:
    for each in (arguments, *vars(arguments).get("tasks", ())):
        for name in _CHOICE_FIELDS:
            if not _is_on(choice := each.__dict__.get(name), config.features):
                raise ToolError(
                    f"{name}: {choice} is turned off here; leave it out or choose another", "invalid_arguments"
                )
