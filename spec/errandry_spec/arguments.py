"""How a model's tool arguments are read: leniently where the meaning is plain, else with a field error."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema, from_json

from errandry_spec.values import Model


def is_blank(value: object) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [value] if re.fullmatch(r"[\w.-]+", value) else from_json(value)


def _as_choice(value: object) -> object:
    return re.sub(r"[ -]", "_", value.strip().lower()) if isinstance(value, str) else value


def _as_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


AsList = BeforeValidator(_as_list)
AsChoice = BeforeValidator(_as_choice)
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_as_number)]


class _PlainSchema(GenerateJsonSchema):
    """Several providers refuse `anyOf` with null; an optional argument is simply not required."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        return {key: value for key, value in generated.items() if key not in ("title", "description")}


class Arguments(Model):
    """The arguments of one tool. A subclass's docstring is what the model is told of the tool."""

    tool: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError("the arguments should be a JSON object")
        if len(given) > 100:
            raise ValueError("there are far more arguments than the tool has")
        return {name: value for name, value in given.items() if not is_blank(value)}

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The JSON Schema, without references, which several providers refuse."""
        schema = cls.model_json_schema(schema_generator=_PlainSchema)
        definitions = schema.pop("$defs", {})
        for argument in schema["properties"].values():
            if reference := argument.get("items", {}).get("$ref"):
                argument["items"] = definitions[reference.rpartition("/")[2]]
        return schema
