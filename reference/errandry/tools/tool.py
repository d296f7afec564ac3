"""The host's tools."""

import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from errandry.errors import InvalidArgument
from errandry.executors.context import RunContext, checked
from errandry.exits import ends_process
from errandry.runtime.background import in_thread
from errandry.tools import schemas
from errandry_spec.models import ToolDefinition
from errandry_spec.tools import TOOLS

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_RESERVED = frozenset(arguments.tool for arguments in TOOLS)
# Within the host's `tools` function a bad tool keeps its error, which if raised would take the good ones with it.
listing_for_a_run = ContextVar("errandry_listing_tools", default=False)


@dataclass(frozen=True)
class Tool:
    """A tool of the host's.

    `parameters` is a JSON Schema, which arguments must satisfy. `handler(ctx, arguments)` returns JSON or
    raises `ToolError`; a plain function runs in a thread. Without a handler the host runs the tool itself,
    after asking `ctx.allows`. Sub-agents don't get a `risky` tool by default.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    handler: Callable[[RunContext, dict[str, Any]], Any] | None = None
    risky: bool = False
    definition: ToolDefinition = field(init=False, repr=False, compare=False)
    schema: "Validator" = field(init=False, repr=False, compare=False)
    fault: InvalidArgument | None = field(init=False, default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        try:
            self._check()
        except InvalidArgument as fault:
            if not listing_for_a_run.get():
                raise
            object.__setattr__(self, "fault", fault)

    def _check(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.:-]{1,128}", self.name):
            raise InvalidArgument(f"name: a tool's name is letters, digits and _ . : -, not {self.name!r}")
        if self.name in _RESERVED:
            raise InvalidArgument(f"name: {self.name} is one of the orchestrator's own tools")
        if self.handler is not None and not callable(self.handler):
            raise InvalidArgument("handler: should be a function")
        fields = {"name": self.name, "description": self.description, "parameters": self.parameters}
        definition = checked(ToolDefinition, **fields, risky=self.risky, callable=self.handler is not None)
        object.__setattr__(self, "definition", definition)
        if self.handler is not None:
            object.__setattr__(self, "schema", schemas.compiled(self.name, self.parameters))

    async def run(self, context: RunContext, arguments: dict[str, Any]) -> Any:
        assert self.handler is not None
        try:
            if inspect.iscoroutinefunction(self.handler):
                return await self.handler(context, arguments)
            result = await in_thread(partial(self.handler, context, arguments))
            return await result if inspect.isawaitable(result) else result
        except SystemExit as error:  # asyncio would take the whole bot down with it
            if ends_process(error):
                raise
            raise RuntimeError("the tool tried to exit") from error
