"""The host's tools."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from errandry.errors import InvalidArgument, ToolError
from errandry.executors.context import RunContext, checked
from errandry.runtime.background import in_thread
from errandry_spec.models import ToolDefinition
from errandry_spec.tools import TOOLS

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_RESERVED = frozenset(arguments.tool for arguments in TOOLS)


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

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.:-]{1,128}", self.name):
            raise InvalidArgument(f"name: a tool's name is letters, digits and _ . : -, not {self.name!r}")
        if self.name in _RESERVED:
            raise InvalidArgument(f"name: {self.name} is one of the orchestrator's own tools")
        if self.handler is not None and not callable(self.handler):
            raise InvalidArgument("handler: should be a function")
        fields = {"name": self.name, "description": self.description, "parameters": self.parameters}
        definition = checked(ToolDefinition, **fields, risky=self.risky, callable=self.handler is not None)
        object.__setattr__(self, "definition", definition)

    @cached_property
    def _validator(self) -> "Validator":
        # Imported late, since it takes longer than all the rest of the package.
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        # The empty registry keeps a `$ref` from being fetched over the network.
        return validators.validator_for(self.parameters, Draft202012Validator)(self.parameters, registry=Registry())

    def accept(self, arguments: object) -> dict[str, Any]:
        """The arguments for the handler, or a field error. A null that the schema refuses counts as absent."""
        if not isinstance(arguments, dict):
            raise ToolError("the arguments should be a JSON object", "invalid_arguments")
        if None in arguments.values():
            refused = {fault.path[0] for fault in self._validator.iter_errors(arguments) if fault.path}
            arguments = {name: value for name, value in arguments.items() if value is not None or name not in refused}
        for fault in self._validator.iter_errors(arguments):
            where = ".".join(map(str, fault.path)) or "arguments"
            raise ToolError(f"{where[:100]}: {fault.message[-300:]}", "invalid_arguments")
        return arguments

    async def run(self, context: RunContext, arguments: dict[str, Any]) -> Any:
        assert self.handler is not None
        try:
            if inspect.iscoroutinefunction(self.handler):
                return await self.handler(context, arguments)
            result = await in_thread(partial(self.handler, context, arguments))
            return await result if inspect.isawaitable(result) else result
        except SystemExit as error:  # asyncio would take the whole bot down with it
            raise RuntimeError("the tool tried to exit") from error
