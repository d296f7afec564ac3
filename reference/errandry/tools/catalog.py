"""The named agents that a model can choose from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

from errandry.errors import InvalidArgument
from errandry.executors.context import rechecked
from errandry_spec.models import AgentDefinition

AgentSource = AgentDefinition | str | os.PathLike[str]
AgentSources = AgentSource | Iterable[AgentSource]


class Catalog:
    """Named agents. `agents` is replaced whole and never changed, so a run keeps what it started with.

    Args:
        sources: A definition, a Markdown file, a folder of such files, or a list of any of these.
        models: Replaces the model names that definitions use, such as `sonnet`. None stands for no override.
    """

    def __init__(self, sources: AgentSources = (), *, models: Mapping[str, str | None] | None = None) -> None:
        self.agents: Mapping[str, AgentDefinition] = MappingProxyType({})
        self._models = dict(models or {})
        self._sources: list[AgentDefinition | Path] = []
        self.reload(sources)

    def reload(self, sources: AgentSources | None = None) -> None:
        """Read the same sources again, or new ones. A fault raises `InvalidArgument`, and changes nothing."""
        listed = self._sources if sources is None else _listed(sources)
        agents: dict[str, AgentDefinition] = {}
        places: dict[str, str] = {}
        for place, agent in _definitions(listed):
            if places.setdefault(agent.name, place) != place:
                raise InvalidArgument(f"{place}: name: {agent.name} is also the name in {places[agent.name]}")
            aliased = agent.model_copy(update={"model": self._models.get(agent.model or "", agent.model)})
            try:
                agents[agent.name] = rechecked(AgentDefinition, aliased)
            except InvalidArgument as error:
                raise InvalidArgument(f"{place}: {error}") from None
        self._sources, self.agents = listed, MappingProxyType(agents)


def _listed(sources: AgentSources) -> list[AgentDefinition | Path]:
    """Paths are made absolute, so that a reload doesn't depend on the working folder."""
    if isinstance(sources, AgentDefinition | str) or not isinstance(sources, Iterable):
        sources = [sources]
    listed: list[AgentDefinition | Path] = []
    for source in sources:
        if isinstance(source, AgentDefinition):
            listed.append(source)
        elif isinstance(source, str | os.PathLike) and source != "":
            listed.append(Path(source).expanduser().absolute())
        else:
            raise InvalidArgument(f"agents: should hold AgentDefinition objects or paths, not {source!r:.80}")
    return listed


def _definitions(sources: list[AgentDefinition | Path]) -> Iterator[tuple[str, AgentDefinition]]:
    """Each definition, with where it came from."""
    for index, source in enumerate(sources):
        if isinstance(source, AgentDefinition):
            yield f"agents[{index}]", source
        else:
            from errandry.tools import agent_files  # only a host with files pays for importing YAML

            yield from ((str(file), agent_files.read(file)) for file in agent_files.find(source))
