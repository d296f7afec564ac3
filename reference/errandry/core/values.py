"""The parts of records that never change once made. None can be in a cycle, so the collector needn't track them."""

import json
import re
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec import Struct
from pydantic_core import from_json

from errandry_spec.journal import MachineName
from errandry_spec.models import ItemType

_TASK_ID = re.compile(r"task_[0-9a-f]{14}")


def split_task_session(session_id: str) -> tuple[str, str] | None:
    """A task's session id is its requester's plus the task's own. A chat's gives None."""
    requester, _, task_id = session_id.rpartition(":")
    return (requester, task_id) if requester and _TASK_ID.fullmatch(task_id) else None


def _canonical(value: object) -> str:
    """In JSON the order of keys means nothing, and 2.0 is 2."""
    text = json.dumps(value, sort_keys=True)
    if ".0" not in text:
        return text
    return json.dumps(json.loads(text, parse_float=lambda f: int(f[:-2]) if f.endswith(".0") else float(f)))


class Address(NamedTuple):
    """Where to answer, and who asked. Both are canonical JSON, so equal text is an equal value."""

    route: str | None = None
    principal: str | None = None

    @classmethod
    def of(cls, route: object, principal: object) -> "Address":
        return cls(*(None if value is None else _canonical(value) for value in (route, principal)))

    @property
    def route_key(self) -> str:
        """Stands for the route in the journal, since a route may be long or private."""
        return blake2b((self.route or "").encode(), digest_size=8).hexdigest()

    @property
    def where(self) -> Any:
        """A fresh copy of the route."""
        return self.route and from_json(self.route)

    @property
    def who(self) -> Any:
        """A fresh copy of the principal, so that nobody's edit changes another's authority."""
        return self.principal and from_json(self.principal)


class StoredItem(Struct, frozen=True, omit_defaults=True, gc=False):
    """The specification's `Item`, unchecked and ten times cheaper. Most are written and never shown."""

    id: str
    type: ItemType
    source: str
    created_at: datetime
    text: str = ""
    data: Any = None
    principal: Any = None
    task_id: str | None = None
    status: str | None = None
    attempt: int | None = None
    call_id: str | None = None
    name: str | None = None
    partial: bool = False
    undelivered: bool = False
    detail: dict[str, Any] | None = None


class Row(Struct, frozen=True, array_like=True, gc=False):
    """A history row. Writing one with the same `seq` replaces it."""

    seq: int
    session_id: str
    generation: int
    item: StoredItem


class Answer(Struct, frozen=True, array_like=True, gc=False):
    """The start of a result. The whole of it is the history row `seq`."""

    seq: int
    summary: str
    chars: int


class Yield(NamedTuple):
    """A promise to wake a session for one task, or any, or else at the deadline."""

    task_id: str | None
    deadline: float
    run_id: str
    address: Address
    origin_id: str
    group_id: str | None = None  # the task's, if its event waits for the rest of that group


class Firing(Struct, frozen=True, array_like=True, gc=False):
    """The specification's `JournalEntry`, as it is stored."""

    seq: int
    step: int
    at: float
    machine: MachineName
    id: str
    source: str | None
    trigger: str
    target: str
    reason: str | None
    kind: str | None
    chat_id: str
    session_id: str
    run_id: str | None
    task_id: str | None
    route: str | None
