"""Records as JSON, and back."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel

from errandry.core.records import Chat, Event, Key, Message, Origin, Record, Run, Table, Task
from errandry.core.values import Firing
from errandry.errors import StorageError

R = TypeVar("R", bound=Record)

KINDS: dict[Table, type[Record]] = {kind.table: kind for kind in (Chat, Run, Task, Event, Message, Origin, Key)}


def _encodable(value: object) -> object:
    """msgspec asks here about models, and about subclasses that a host may pass, such as NumPy's floats."""
    match value:
        case BaseModel():
            return {name: field for name, field in vars(value).items() if field is not None}
        case str():
            return str.__str__(value)
        case int():
            return int.__int__(value)
        case float():
            return float.__float__(value)
    raise TypeError(f"{type(value).__name__} can't be stored")


def _model_of(model: type[BaseModel], fields: object) -> BaseModel:
    return model.model_validate(fields)


encode = msgspec.json.Encoder(enc_hook=_encodable).encode


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_model_of)


def _decode(kind: object, table: str, doc: str | bytes) -> Any:
    try:
        return _decoder(kind).decode(doc)
    except (msgspec.DecodeError, ValueError, TypeError) as error:
        raise StorageError(f"a row of {table} is damaged, {str(doc)[:32]!r}...: {error}") from None


def decode(kind: type[R], doc: str | bytes) -> R:
    record: R = _decode(kind, kind.table, doc)
    return record


def decode_firings(rows: Iterable[tuple[str]]) -> list[Firing]:
    return [firing for (doc,) in rows for firing in _decode(list[Firing], "journal", doc)]
