"""Tables of fields, from the JSON Schemas that are exported."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from errandry_spec import events, export
from sitebuild.markup import table

Schema = Mapping[str, Any]


@cache
def _definitions() -> dict[str, Schema]:
    documents = (export.schemas(*modules) for modules in export.SCHEMA_FILES.values())
    return {name: schema for document in documents for name, schema in document["$defs"].items()}


def _literal(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def type_of(schema: Schema) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        referred = _definitions().get(name, {})
        return type_of(referred) if "enum" in referred else name
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return ", ".join(map(_literal, choices))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(type_of, options))
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map to {type_of(values)}"
    return "time" if schema.get("format") == "date-time" else str(schema.get("type", "JSON"))


def _fields(schema: Schema, without: Schema | None = None) -> str:
    rows = []
    for name, field in schema.get("properties", {}).items():
        if name not in (without or {}):
            default = f"Default {_literal(field['default'])}." if field.get("default") else ""
            label = f"`{name}`" if name in schema.get("required", ()) or "const" in field else f"`{name}`?"
            rows.append((label, type_of(field), f"{field.get('description', '')} {default}"))
    return table(("Field", "Type", "Notes"), rows) if rows else ""


def model(name: str) -> str:
    return _fields(_definitions()[name])


def models(*names: str) -> str:
    return "\n".join(f"### {name}\n\n{_definitions()[name]['description']}\n\n{model(name)}" for name in names)


def tool(name: str) -> str:
    [definition] = (each for each in export.tool_definitions() if each["name"] == name)
    return f"> {definition['description']}\n\n{_fields(definition['parameters'])}"


def client_events() -> str:
    """Fields that several events share are listed once, with their base."""
    definitions = export.schemas(events)["$defs"]  # apart, since a run's request is named Progress too
    schemas = {event: definitions[event.__name__] for event in export.models_in(events)}
    sections = []
    for base in (event for event in schemas if "type" not in event.model_fields):
        inherited = {} if base is events.Event else events.Event.model_fields
        rows = [
            (
                type_of(schema["properties"]["type"]),
                schema["description"],
                "<br>".join(
                    f"`{name}`: {type_of(field)}. {field.get('description', '')}"
                    for name, field in schema["properties"].items()
                    if name != "type" and name not in base.model_fields
                ),
            )
            for event, schema in schemas.items()
            if event.__base__ is base and "type" in event.model_fields
        ]
        sections += [f"### {base.__name__}\n", f"{schemas[base]['description']}\n", _fields(schemas[base], inherited)]
        sections.append(table(("`type`", "When", "Further fields"), rows))
    return "\n".join(sections)
