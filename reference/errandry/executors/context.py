"""What an agent is given for one turn. It is the same in the engine's process and on a remote node."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from errandry.errors import InvalidArgument
from errandry.executors.cancellation import CancellationToken
from errandry_spec.models import Item, RecordableType, ToolDefinition, Usage
from errandry_spec.runs import (
    Ask,
    CallTool,
    Progress,
    ReadHistory,
    Record,
    ReportUsage,
    RunBrief,
    RunRequest,
    Say,
    TakeSteering,
)
from errandry_spec.values import explain

M = TypeVar("M", bound=BaseModel)
Link = Callable[[RunRequest], Awaitable[Any]]
_UNTRACED = nullcontext()


def checked(model: type[M], /, **fields: Any) -> M:
    """Build a model from a caller's arguments, or raise `InvalidArgument`."""
    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidArgument(explain(error)) from None


def rechecked(model: type[M], made: M) -> M:
    """A checked copy of a model of the host's, which may have been changed since it was made, or never checked."""
    return checked(model, **{name: _fields(value) for name, value in vars(made).items() if name in model.model_fields})


def _fields(value: object) -> object:
    return vars(value) if isinstance(value, Usage) else value


def as_text(value: object) -> str:
    """A tool's arguments or result, as a history row holds them. A framework's own tool may return anything."""
    return value if isinstance(value, str) else to_json(value, fallback=str, bytes_mode="base64").decode()


def tool_error(code: str, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


@contextmanager
def _under_span(traceparent: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(ImportError):  # a node needn't have the extra
            from opentelemetry import context
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
            stack.callback(context.detach, context.attach(parent))
        yield


class RunContext:
    """One run's facts, and its way to act. Its methods may be awaited on any thread's event loop.

    Once the run is cancelled, `call` returns an error, and `say`, `ask` and `take_steering` raise `RunEnded`.
    """

    def __init__(
        self,
        brief: RunBrief,
        link: Link,
        cancellation: CancellationToken,
        disown: Callable[[str], None] = lambda id: None,
    ) -> None:
        self.disown = disown  # for executors: an answer never reached the agent; name its call, or its first item
        self.brief = brief
        self.link = link
        self.cancellation = cancellation
        self.yielded = False
        self.run_id = brief.run_id
        self.kind = brief.kind
        self.trigger = brief.trigger
        self.session_id = brief.session_id
        self.task_id = brief.task_id
        self.depth = brief.depth
        self.spec = brief.spec
        self.task = brief.spec.task if brief.spec else None
        self.agent = brief.agent
        self.route = brief.route
        self.principal = brief.principal
        self.resource_scope = brief.resource_scope
        self.inputs = brief.inputs

    @cached_property
    def tools(self) -> list[ToolDefinition]:
        """The tools that this run may use. The schemas are its own copies, which SDKs like to edit."""
        return [
            tool.model_copy(update={"parameters": from_json(to_json(tool.parameters))}) for tool in self.brief.tools
        ]

    def allows(self, name: str) -> bool:
        """Whether this run may use the tool. A host that runs its own tools asks before each call."""
        over = self.yielded or self.cancellation.cancelled
        return not over and any(tool.name == name for tool in self.brief.tools)

    def traced(self) -> AbstractContextManager[None]:
        """Make the run's span the parent of the OpenTelemetry spans that start in this block."""
        return _under_span(self.brief.traceparent) if self.brief.traceparent else _UNTRACED

    async def call(self, name: str, arguments: Any = None, *, call_id: str | None = None) -> Any:
        """Call a tool, and record the call and its result. A fault is returned as `{"error": {...}}`."""
        try:
            request = checked(CallTool, name=name, arguments=arguments, call_id=call_id)
        except InvalidArgument as error:
            return tool_error("invalid_arguments", str(error))
        result = await self.link(request)
        if name == "agent_yield" and result.get("end_turn"):
            self.yielded = True
        return result

    async def history(self, limit: int | None = None) -> list[Item]:
        """The session's rows, or the newest `limit` of them, oldest first and without this run's inputs."""
        return list(await self.link(checked(ReadHistory, limit=limit)))

    async def record(
        self,
        type: RecordableType,
        text: str = "",
        *,
        data: Any = None,
        call_id: str | None = None,
        name: str | None = None,
    ) -> None:
        """Add a history row. A `tool_call` has a `call_id` and a `name`, and its arguments as its text."""
        await self.link(checked(Record, type=type, text=text, data=data, call_id=call_id, name=name))

    async def take_steering(self) -> list[Item]:
        """Take the input that arrived for this turn since it began. Call it between model steps."""
        return list(await self.link(TakeSteering()))

    async def say(self, text: str, *, data: Any = None) -> None:
        """Send a durable message in mid-turn. A sub-agent's is only recorded."""
        await self.link(checked(Say, text=text, data=data))

    async def progress(self, data: Any) -> None:
        """Give observers an event that isn't stored, such as a piece of streamed text."""
        await self.link(checked(Progress, data=data))

    async def ask(self, text: str, *, data: Any = None) -> Any:
        """Put a question to the run's route, and return what the host passes to `Orchestrator.answer`."""
        return await self.link(checked(Ask, text=text, data=data))

    async def report_usage(self, input_tokens: int = 0, output_tokens: int = 0, *, model: str | None = None) -> None:
        """Count one model call towards the origin's budget."""
        usage = checked(Usage, input_tokens=input_tokens, output_tokens=output_tokens, model=model)
        await self.link(ReportUsage(usage=usage))
