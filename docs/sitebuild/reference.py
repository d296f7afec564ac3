"""The reference pages: the API, the settings and the commands."""

import argparse
import json
from collections.abc import Iterator
from enum import EnumType

from pydantic import BaseModel

import errandry
from errandry.cli import build_parser
from errandry_conformance.check_trace import parser as trace_parser
from errandry_conformance.cli import parser as kit_parser
from sitebuild.fields import model, type_of
from sitebuild.markup import table

_FIRST = ("Orchestrator", "RunContext", "Tool")


def api() -> str:
    public = {name: getattr(errandry, name) for name in dict.fromkeys((*_FIRST, *errandry.__all__))}
    classes = {name: member for name, member in public.items() if isinstance(member, type)}
    errors = {name: each for name, each in classes.items() if issubclass(each, Exception)}
    models = {name: each for name, each in classes.items() if issubclass(each, BaseModel)}
    parts = ["## Classes\n"]
    for name, member in public.items():
        if isinstance(member, EnumType):
            values = ", ".join(map("`{}`".format, member))
            parts.append(f"::: errandry.{name}\n\nIts values are the strings {values}.\n")
        elif name not in errors | models:
            parts.append(f"::: errandry.{name}\n")
    parts.append("## Models\n\nThey are immutable pydantic models. A field marked `?` has a default.\n")
    for name, each in models.items():
        fields = model(name) if each.__module__ != "errandry.config" else "See [configuration](configuration.md).\n"
        parts.append(f"### {name}\n\n{each.__doc__}\n\n{fields}")
    rows = ((f"`{name}`", f"`{each.__bases__[0].__name__}`", each.__doc__ or "") for name, each in errors.items())
    return "\n".join([*parts, "## Errors\n", table(("Error", "Is a", "Meaning"), rows)])


def configuration() -> str:
    defaults, rows = errandry.Config().model_dump(mode="json"), []
    for name, field in errandry.Config.model_json_schema()["properties"].items():
        choices = f"Choose from {type_of(field.get('items', field))}." if "enum" in field.get("items", field) else ""
        default = "None" if defaults[name] is None else json.dumps(defaults[name]).removesuffix(".0")
        rows.append((f"`{name}`", f"`{default}`", f"{field['description']} {choices}"))
    return table(("Setting", "Default", "Meaning"), rows)


def commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def cli() -> str:
    parsers = [*commands(build_parser()), kit_parser(), trace_parser()]
    return "\n".join(f"## `{parser.prog}`\n\n```text\n{parser.format_help()}```\n" for parser in parsers)
