"""The named agents that a model can choose from."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

from errandry.errors import InvalidArgument
from errandry_spec.models import AgentDefinition


class Catalog:
    """`agents` is replaced whole and never changed, so a run keeps the catalogue that it started with."""

    def __init__(self, sources: Iterable[AgentDefinition] = ()) -> None:
        self.agents: Mapping[str, AgentDefinition] = MappingProxyType({})
        self.reload(sources)

    def reload(self, sources: Iterable[AgentDefinition]) -> None:
        agents: dict[str, AgentDefinition] = {}
        for agent in sources:
            if agents.setdefault(agent.name, agent) is not agent:
                raise InvalidArgument(f"agents: two are named {agent.name}")
        self.agents = MappingProxyType(agents)
