"""Copies of a state. The core changes its records in place, so each move needs its own."""

import io
import pickle
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from errandry.checking.model import Model
from errandry.config import Config
from errandry.core.records import Chat, Event, Links, Message, Run, Task
from errandry.core.values import Address, Answer, Firing, Row, StoredItem
from errandry_spec.models import AgentRunKind, Spend, SubagentSpec

_IMMUTABLE = (Config, SubagentSpec, Spend, StoredItem, Address, Answer, Row, Firing, AgentRunKind)


@cache
def _find_class(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _with_links(record: Any) -> tuple[Any, ...]:
    """A struct's own pickle holds only its fields."""
    slots = {name: getattr(record, name) for name in Links.__slots__ if hasattr(record, name)}
    return *record.__reduce__(), (getattr(record, "__dict__", None), slots)


_LINKED: dict[type, Any] = dict.fromkeys((Chat, Run, Task, Event, Message), _with_links)


class _Unpickler(pickle.Unpickler):
    find_class = staticmethod(_find_class)  # importing each class anew would take much of a copy's time


class Snapshot:
    """A pickle, with the immutable values set aside for all copies to share."""

    __slots__ = ("_pickled", "_shared")
    in_use: ClassVar[list[object]] = []  # those of the snapshot that is being copied

    def __init__(self, model: Model) -> None:
        self._shared: list[object] = []
        buffer = io.BytesIO()
        pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = dict.fromkeys(_IMMUTABLE, self._set_aside) | _LINKED
        pickler.dump(model)
        self._pickled = buffer.getvalue()

    def _set_aside(self, value: object) -> tuple[Any, ...]:
        self._shared.append(value)
        return _shared_value, (len(self._shared) - 1,)

    def copy(self) -> Model:
        Snapshot.in_use = self._shared
        model: Model = _Unpickler(io.BytesIO(self._pickled)).load()
        return model


def _shared_value(index: int) -> object:
    return Snapshot.in_use[index]
