"""The specification's data as files, for programs in other languages."""

import json
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from errandry_spec import events, journal, models, runs, tools


class _Untitled(GenerateJsonSchema):
    """A field's title would only repeat its name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def models_in(module: ModuleType) -> list[type[BaseModel]]:
    """The public models that a module defines, in its order."""
    return [
        member
        for name, member in vars(module).items()
        if isinstance(member, type)
        and issubclass(member, BaseModel)
        and member.__module__ == module.__name__
        and not name.startswith("_")
    ]


def schemas(*modules: ModuleType) -> dict[str, Any]:
    """One JSON Schema document, with each model under `$defs`."""
    found: Iterable[type[BaseModel]] = (model for module in modules for model in models_in(module))
    _, document = models_json_schema([(model, "validation") for model in found], schema_generator=_Untitled)
    return {"$schema": _Untitled.schema_dialect, **document}


def tool_definitions() -> list[dict[str, Any]]:
    return [{"name": t.tool, "description": t.description(), "parameters": t.parameters()} for t in tools.TOOLS]


def files() -> dict[str, str]:
    """The text of each file, by its path under `spec/`."""
    return {
        "json/models.json": as_json(schemas(models, runs, journal)),
        "json/events.json": as_json(schemas(events)),
        "json/tools.json": as_json(tool_definitions()),
    }
