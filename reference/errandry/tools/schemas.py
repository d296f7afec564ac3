"""A model's arguments against a host tool's JSON Schema: converted where the meaning is plain, else refused."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from errandry.errors import InvalidArgument, ToolError
from errandry_spec.arguments import is_blank
from errandry_spec.values import plain

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_PASSES = 3  # what was a JSON string may itself need mending


def compiled(tool_name: str, schema: dict[str, Any]) -> "Validator":
    try:
        return _compiled(json.dumps(schema))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"parameters: those of {tool_name} aren't a JSON Schema: {error}") from None


@lru_cache(maxsize=1024)  # a host may make its tools anew for each run
def _compiled(text: str) -> "Validator":
    # Imported late, since it takes longer than all the rest of the package.
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(text)
    dialect = validators.validator_for(schema, Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
    return dialect(schema, registry=Registry())  # the empty registry keeps a `$ref` from being fetched


def accept(schema: "Validator", arguments: object) -> dict[str, Any]:
    """The arguments for the handler, or a field error. Only what the schema refuses is ever changed."""
    if not isinstance(arguments, dict):
        raise ToolError("the arguments should be a JSON object", "invalid_arguments")
    for _ in range(_PASSES):
        faults = {tuple(fault.path): fault for fault in schema.iter_errors(arguments)}
        if not faults:
            return arguments
        # Deepest first, so that no path is changed before its turn.
        if not sum(_mend(arguments, faults[path]) for path in sorted(faults, key=len, reverse=True) if path):
            break
    for fault in schema.iter_errors(arguments):
        where = ".".join(map(str, fault.path)) or "arguments"
        raise ToolError(f"{where[:100]}: {fault.message[-300:]}", "invalid_arguments")
    return arguments


def _mend(arguments: dict[str, Any], fault: "ValidationError") -> bool:
    *above, key = fault.path
    parent: Any = arguments
    for step in above:
        parent = parent[step]
    if is_blank(fault.instance) and isinstance(parent, dict):
        del parent[key]
        return True
    if not isinstance(fault.instance, str):
        return False
    text, broken = fault.instance.strip(), {each.validator: each.validator_value for each in (fault, *fault.context)}
    choices: Any = broken.get("enum", ())
    alike = [choice for choice in choices if isinstance(choice, str) and choice.casefold() == text.casefold()]
    if len(alike) == 1:
        parent[key] = alike[0]
        return True
    if "type" in broken:
        with suppress(ValueError, RecursionError):
            parent[key] = plain(json.loads(text.lower() if text in ("True", "False") else text))
            return True
    return False
