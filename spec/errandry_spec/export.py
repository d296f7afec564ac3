"""The specification's data as files, for programs in other languages."""

import json
from dataclasses import asdict
from types import ModuleType
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from errandry_spec import events, journal, models, runs, tools, wire
from errandry_spec.requirements import AREAS, CAPABILITIES, REQUIREMENTS, Requirement, in_area

SCHEMA_FILES: dict[str, tuple[ModuleType, ...]] = {
    "json/models.json": (models, runs, journal),
    "json/events.json": (events,),
    "json/wire.json": (wire,),
}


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
    found = (model for module in modules for model in models_in(module))
    _, document = models_json_schema([(model, "validation") for model in found], schema_generator=_Untitled)
    return {"$schema": _Untitled.schema_dialect, **document}


def tool_definitions() -> list[dict[str, Any]]:
    return [{"name": t.tool, "description": t.description(), "parameters": t.parameters()} for t in tools.TOOLS]


def statement(requirement: Requirement) -> str:
    """The requirement as Markdown, without its id."""
    scope = f" *Only with the capability `{requirement.capability}`.*" if requirement.capability else ""
    return requirement.text + scope


def _requirements_page() -> str:
    lines = ["<!-- Generated from errandry_spec/requirements.toml. -->", "# Requirements", ""]
    lines += ["Some apply only to an executor that declares a capability:", ""]
    lines += [f"- `{name}`: {meaning}" for name, meaning in CAPABILITIES.items()]
    for area, title in AREAS.items():
        lines += ["", f"## {area}", "", f"{title}.", ""]
        lines += [f"- **{each.id}** {statement(each)}" for each in in_area(area)]
    return "\n".join(lines) + "\n"


def files() -> dict[str, str]:
    """The text of each file, by its path under `spec/`."""
    requirements = [asdict(each) | {"level": each.level} for each in REQUIREMENTS.values()]
    return {
        "requirements.md": _requirements_page(),
        "json/requirements.json": as_json({"areas": AREAS, "capabilities": CAPABILITIES, "requirements": requirements}),
        **{name: as_json(schemas(*modules)) for name, modules in SCHEMA_FILES.items()},
        "json/tools.json": as_json(tool_definitions()),
    }
