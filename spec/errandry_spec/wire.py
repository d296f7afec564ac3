"""The executor wire protocol: JSON-RPC 2.0, in which a node asks and the engine answers or notifies."""

from enum import IntEnum
from typing import Annotated, Any, Literal

from pydantic import Field

from errandry_spec.models import RunResult
from errandry_spec.runs import RunBrief, RunRequest
from errandry_spec.values import Model, Name

VERSION = 1
MAX_ID = 2**53 - 1
MAX_STRUCTURE = 3_000_000
"""How many of `[`, `{` and `,` a node's message may have outside its strings."""

RequestId = Annotated[int, Field(strict=True, ge=0, le=MAX_ID)]


class ErrorCode(IntEnum):
    """Why a message was refused."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    UNSUPPORTED_VERSION = 1
    OUT_OF_ORDER = 2
    TOO_LARGE = 3
    RUN_ENDED = 4
    ABANDONED = 5
    UNDELIVERABLE = 6


class HelloParams(Model):
    """What a node is, and what it holds."""

    version: int = Field(strict=True, description="The version of this protocol.")
    capacity: int = Field(strict=True, ge=0, description="How many runs it works on at once, waiting ones aside.")
    name: Name = Field(default="node", description="For logs.")
    capabilities: tuple[Name, ...] = Field(
        default=(), fail_fast=True, description="What it offers to runs, such as `gpu`."
    )
    link_id: str | None = Field(
        default=None, min_length=16, max_length=128, description="Random and secret. Saying it again resumes the link."
    )
    runs: tuple[Name, ...] = Field(default=(), fail_fast=True, description="The runs that it holds, when it resumes.")


class Welcome(Model):
    """The result of `hello`."""

    version: int
    heartbeat_seconds: float = Field(description="How often to send `heartbeat`.")
    window_seconds: float = Field(description="After this long with no message, either side gives the link up.")
    max_message_bytes: int = Field(description="The largest message that the engine accepts.")


class HeartbeatParams(Model):
    """Which answers the engine should still keep."""

    unanswered: tuple[RequestId, ...] = Field(
        default=(), fail_fast=True, description="The requests that the node might resend."
    )


class NoParams(Model):
    """Nothing."""


class RunParams(Model):
    """Names a run."""

    run_id: Name = Field(description="Also the run's fencing token: it is good on one link, until the run ends.")


class ActParams(RunParams):
    """What a run asks for."""

    request: RunRequest


class AbandonParams(RunParams):
    """The `act` that a run no longer waits for."""

    request_id: RequestId


class FinishParams(RunParams):
    """How a run ended."""

    result: RunResult


class CancelParams(RunParams):
    """Why a run must stop."""

    reason: str = Field(description="A code such as `stopped` or `timeout`.")


class WaitingParams(RunParams):
    """Whether all of a run's open calls are waits in the engine."""

    waiting: bool


class Message(Model):
    """Any frame."""

    jsonrpc: Literal["2.0"]


class Request(Message):
    """Anything that a node sends."""

    id: RequestId = Field(description="Greater than that of every earlier request, unless this is a resend.")


class Hello(Request):
    """The first message of a connection. The result is a `Welcome`."""

    method: Literal["hello"]
    params: HelloParams


class Heartbeat(Request):
    """Keeps the link alive. The result is null."""

    method: Literal["heartbeat"]
    params: HeartbeatParams = Field(default_factory=HeartbeatParams)


class Act(Request):
    """A run acts through the engine. The result is the answer to its request."""

    method: Literal["act"]
    params: ActParams


class Abandon(Request):
    """A run stops waiting for an `act`, and goes on. The result is null."""

    method: Literal["abandon"]
    params: AbandonParams


class Finish(Request):
    """A run has stopped. The result is null."""

    method: Literal["finish"]
    params: FinishParams


class Claim(Request):
    """Asks for a run that a task queue has offered to this node. The result is null, and follows the `start`."""

    method: Literal["claim"]
    params: RunParams


class Leave(Request):
    """Asks for no more runs. The result is null, and follows the last `start`."""

    method: Literal["leave"]
    params: NoParams = Field(default_factory=NoParams)


class Start(Message):
    """Gives a node a run."""

    method: Literal["start"]
    params: RunBrief


class Cancel(Message):
    """Tells a node to interrupt a run, and then to `finish` it."""

    method: Literal["cancel"]
    params: CancelParams


class Waiting(Message):
    """Tells a node that a run which it claimed has begun or ceased to wait."""

    method: Literal["waiting"]
    params: WaitingParams


class Success(Message):
    """The answer to a request."""

    id: RequestId
    result: Any


class Error(Model):
    """What was wrong."""

    code: ErrorCode
    message: str


class Failure(Message):
    """The refusal of a request."""

    id: RequestId | None = Field(description="Null if the request's id couldn't be read.")
    error: Error


NodeMessage = Hello | Heartbeat | Act | Abandon | Finish | Claim | Leave
EngineMessage = Start | Cancel | Waiting | Success | Failure
