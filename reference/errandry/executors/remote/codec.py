"""Messages to frames and back. A frame is the UTF-8 JSON of one message."""

import json
from typing import Any, NoReturn, get_args

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from errandry.errors import ErrandryError, InvalidArgument, RunEnded, TooLarge, Undeliverable
from errandry_spec import wire
from errandry_spec.models import Item
from errandry_spec.values import explain, mend
from errandry_spec.wire import ErrorCode

Item.model_rebuild()  # a model's schema is built when first used, but `to_json` doesn't count as a use

_CHUNK_BYTES = 2**16
_SMALL_BYTES = 2**10
_MOST_FIELDS = 32
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,'))
_REQUESTS: dict[str, type[wire.NodeMessage]] = {model.__name__.lower(): model for model in get_args(wire.NodeMessage)}
_NOTIFICATIONS: dict[str, type[wire.EngineMessage]] = {
    "start": wire.Start,
    "cancel": wire.Cancel,
    "waiting": wire.Waiting,
}
_CODES: dict[type[BaseException], ErrorCode] = {
    RunEnded: ErrorCode.RUN_ENDED,
    TooLarge: ErrorCode.TOO_LARGE,
    Undeliverable: ErrorCode.UNDELIVERABLE,
    InvalidArgument: ErrorCode.INVALID_PARAMS,
}


class WireError(ErrandryError):
    """One end of the wire refused what the other sent."""

    def __init__(self, code: ErrorCode, message: str, id: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.id = id


class LinkError(ErrandryError):
    """A node and an engine couldn't be joined."""


def request(id: int, method: str, params: object) -> bytes:
    return to_json({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: object) -> bytes:
    return to_json({"jsonrpc": "2.0", "method": method, "params": params})


def success(id: int, result: object = None) -> bytes:
    return to_json({"jsonrpc": "2.0", "id": id, "result": result})


def failure(id: int | None, error: BaseException) -> bytes:
    code = error.code if isinstance(error, WireError) else _CODES.get(type(error), ErrorCode.INTERNAL_ERROR)
    message = mend(str(error)) if isinstance(error, ErrandryError) else "the engine failed"
    return to_json({"jsonrpc": "2.0", "id": id, "error": wire.Error(code=code, message=message)})


def as_exception(error: wire.Error) -> BaseException:
    """What a local run would have been given in place of this error."""
    kind = next((kind for kind, code in _CODES.items() if code == error.code), None)
    return kind(error.message) if kind else WireError(error.code, error.message)


def from_node(frame: bytes, max_bytes: int) -> wire.NodeMessage:
    """Raises `WireError`, and nothing else, whatever the frame holds."""
    require_fit(frame, max_bytes)
    try:
        fields = json.loads(frame.decode(), parse_constant=_refuse_constant)
    except RecursionError:
        raise WireError(ErrorCode.TOO_LARGE, "the message is nested too deeply") from None
    except ValueError as error:
        raise WireError(ErrorCode.PARSE_ERROR, f"the message isn't JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise WireError(ErrorCode.INVALID_REQUEST, "a message is one JSON object")
    id, method, params = fields.get("id"), fields.get("method"), fields.get("params")
    if type(id) is not int or not 0 <= id <= wire.MAX_ID:
        raise WireError(ErrorCode.INVALID_REQUEST, f"id: should be an integer from 0 to {wire.MAX_ID}")
    if not isinstance(method, str):
        raise WireError(ErrorCode.INVALID_REQUEST, "method: should be a string", id)
    if method not in _REQUESTS:
        raise WireError(ErrorCode.METHOD_NOT_FOUND, f"method: should be one of {', '.join(_REQUESTS)}", id)
    # Before the other fields, which another version may spell differently.
    if method == "hello" and isinstance(params, dict) and params.get("version", wire.VERSION) != wire.VERSION:
        raise WireError(ErrorCode.UNSUPPORTED_VERSION, f"this engine speaks version {wire.VERSION} only", id)
    if len(frame) > _SMALL_BYTES and _has_too_many_fields(fields):
        raise WireError(ErrorCode.INVALID_PARAMS, "the message has many fields that no message has", id)
    try:
        return _REQUESTS[method].model_validate(fields)
    except ValidationError as error:
        in_params = error.errors(include_url=False, include_input=False)[0]["loc"][:1] == ("params",)
        code = ErrorCode.INVALID_PARAMS if in_params else ErrorCode.INVALID_REQUEST
        raise WireError(code, explain(error), id) from None


def from_engine(frame: bytes) -> wire.EngineMessage:
    try:
        fields = from_json(frame)
        model = wire.Success if "result" in fields else _NOTIFICATIONS.get(fields.get("method"), wire.Failure)
        return model.model_validate(fields)
    except (ValueError, TypeError, AttributeError) as error:
        why = explain(error) if isinstance(error, ValidationError) else "it isn't a JSON-RPC object"
        raise LinkError(f"the engine sent what isn't a message of version {wire.VERSION}: {why}") from None


def require_fit(frame: bytes, max_bytes: int) -> None:
    if len(frame) > max_bytes:
        raise WireError(ErrorCode.TOO_LARGE, f"the message is larger than {max_bytes:,} bytes")
    if len(frame) > wire.MAX_STRUCTURE and _has_too_many_values(frame):
        raise WireError(ErrorCode.TOO_LARGE, "the message holds too many values")


def _has_too_many_values(frame: bytes) -> bool:
    """Found out before parsing, since `{},` takes over twenty times its size in memory."""
    unescaped = frame.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = quotes = 0
    for start in range(0, len(unescaped), _CHUNK_BYTES):
        pieces = unescaped[start : start + _CHUNK_BYTES].translate(None, _NOT_STRUCTURE).split(b'"')
        marks += sum(map(len, pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
        if marks > wire.MAX_STRUCTURE:
            return True
    return False


def _has_too_many_fields(fields: dict[str, Any]) -> bool:
    """Found out before validation, which would make an error of each unknown one."""
    objects = [fields]
    for found in objects:
        objects += [found[key] for key in ("params", "request", "result", "usage") if isinstance(found.get(key), dict)]
        if len(found) > _MOST_FIELDS or len(objects) > _MOST_FIELDS:
            return True
    return False


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")
