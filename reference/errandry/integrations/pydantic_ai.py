"""A pydantic-ai agent as the engine's `agent`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import pydantic_ai as pai
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.result import FinalResult
from pydantic_ai.settings import ThinkingEffort
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import SchemaValidator, core_schema
from pydantic_graph import End

from errandry import replay
from errandry.errors import InvalidArgument
from errandry.executors.context import RunContext
from errandry.integrations.adapter import DENIED, TURN_OVER, YIELD, Adapter, CutShort, Options, Turn
from errandry_spec.models import Item, SubagentSpec, ToolDefinition

Attachments = Callable[[Item], Sequence[pai.UserContent]]
Step = pai.RunContext[Any]

_SEARCH = "tool_search"  # every agent has it, and it finds only the tools that the run has
_UNCHECKED = SchemaValidator(core_schema.any_schema())  # the engine checks arguments, and words the errors


def adapt(
    agent: pai.Agent[Any, Any],
    *,
    deps: Callable[[RunContext], Any] = lambda ctx: ctx,
    model: Callable[[SubagentSpec], Model | str] | None = None,
    attachments: Attachments = lambda row: (),
    **options: Unpack[Options],
) -> Adapter:
    """Make the engine's `agent` from a pydantic-ai agent, which isn't changed.

    Args:
        agent: Runs every turn: a chat's, a job's and a sub-agent's.
        deps: Gives a run's `deps`, which by default are its `RunContext`.
        model: Gives the model for a task that names a model or a provider.
        attachments: Gives the images and files of a user's row, from its `data`.
    """
    if not isinstance(agent, pai.agent.AbstractAgent):
        raise InvalidArgument(f"agent: should be a pydantic-ai Agent, not {type(agent).__name__}")
    choose_model = model or (lambda spec: _model_for(agent, spec))

    async def loop(turn: Turn) -> object:
        spec = turn.ctx.spec
        effort = cast("ThinkingEffort | None", spec and spec.reasoning_effort)
        result = await agent.run(
            message_history=list(_as_messages(await turn.conversation(), attachments)),
            instructions=turn.instructions or None,
            deps=deps(turn.ctx),
            model=choose_model(spec) if spec and (spec.model or spec.provider_id) else None,
            model_settings={"thinking": effort} if effort else None,
            usage_limits=pai.UsageLimits(request_limit=None),
            infer_name=False,
            toolsets=[_EngineTools(turn)],
            # A `system_prompt` is otherwise sent only when there is no history.
            capabilities=[ReinjectSystemPrompt(), _Hooks(turn, attachments)],
        )
        # Part of an answer is of use to a person, who can see that it stops short. A requester must be told.
        if (reason := result.response.finish_reason) in ("length", "content_filter") and turn.ctx.depth:
            raise CutShort(reason, "the provider cut the answer off", result.response.text)
        return result.output

    return Adapter(loop, _own_tools(agent), options)


def _own_tools(agent: pai.Agent[Any, Any]) -> Iterator[ToolDefinition]:
    """Those whose names are known before a run."""
    for toolset in agent.toolsets:
        for name, tool in toolset.tools.items() if isinstance(toolset, pai.FunctionToolset) else ():
            schema, risky = tool.function_schema.json_schema, tool.requires_approval
            yield ToolDefinition(name=name, description=tool.description or "", parameters=schema, risky=risky)
    for native in agent.root_capability.get_native_tools():
        if isinstance(native, AbstractNativeTool) and native.kind != _SEARCH:
            yield ToolDefinition(name=native.kind, description=native.label, parameters={})


def _model_for(agent: pai.Agent[Any, Any], spec: SubagentSpec) -> Model | str:
    """A model's name alone keeps the agent's provider, and so its server and its key."""
    usual: Any = infer_model(agent.model) if agent.model else None
    while isinstance(usual, WrapperModel):
        usual = usual.wrapped
    name = spec.model or usual.model_name
    if usual and usual.provider and spec.provider_id in (None, usual.system):
        return cast("Model", type(usual)(name, provider=usual.provider, settings=usual.settings))
    return f"{spec.provider_id}:{name}" if spec.provider_id else name


def _as_messages(shown: list[replay.Message], attachments: Attachments) -> Iterator[pai.ModelMessage]:
    for message in shown:
        if message.role == "user":
            files = [file for row in message.rows for file in attachments(row)]
            yield pai.ModelRequest([pai.UserPromptPart([message.text, *files] if files else message.text)])
            continue
        calls = [pai.ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
        yield pai.ModelResponse([pai.TextPart(message.text), *calls] if message.text else calls)
        if calls:
            yield pai.ModelRequest([pai.ToolReturnPart(call.name, call.result, call.id) for call in message.calls])


@dataclass
class _EngineTools(pai.AbstractToolset[Any]):
    turn: Turn

    @property
    def id(self) -> str:
        return "errandry"

    async def get_tools(self, ctx: Step) -> dict[str, ToolsetTool[Any]]:
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=pai.ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.parameters,
                    strict=False,
                    sequential=tool.name == YIELD,  # or it could overtake the spawn that it is for
                ),
                max_retries=self.turn.max_steps,
                args_validator=_UNCHECKED,
            )
            for tool in self.turn.engine_tools
        }

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Step, tool: ToolsetTool[Any]) -> str:
        return await self.turn.call(name, tool_args, ctx.tool_call_id)


@dataclass
class _Hooks(AbstractCapability[Any]):
    turn: Turn
    attachments: Attachments
    silent: bool = False

    async def prepare_tools(self, ctx: Step, tool_defs: list[pai.ToolDefinition]) -> list[pai.ToolDefinition]:
        return [tool for tool in tool_defs if self.turn.has(tool.name)]

    async def before_model_request(self, ctx: Step, request_context: ModelRequestContext) -> ModelRequestContext:
        ctx.enqueue(*_as_messages(await self.turn.next_step(), self.attachments))
        offered = request_context.model_request_parameters
        native = [tool for tool in offered.native_tools if tool.kind == _SEARCH or self.turn.has(tool.kind)]
        request_context.model_request_parameters = replace(offered, native_tools=native)
        return request_context

    async def after_model_request(
        self, ctx: Step, *, request_context: ModelRequestContext, response: pai.ModelResponse
    ) -> pai.ModelResponse:
        offered, text = request_context.model_request_parameters, response.text or ""
        answers = {tool.name for tool in offered.output_tools}
        calls = [call for call in response.tool_calls if call.tool_name not in answers]
        await self.turn.responded(
            text, {call.tool_call_id: (call.tool_name, call.args_as_json_str()) for call in calls}
        )
        usage, model = response.usage, request_context.model.model_name
        await self.turn.ctx.report_usage(usage.input_tokens, usage.output_tokens, model=model)
        # pydantic-ai would ask again, but a turn may have nothing to say.
        is_empty = not (text.strip() or response.tool_calls) and response.finish_reason in (None, "stop")
        self.silent = is_empty and offered.output_mode == "text"
        return response

    async def after_node_run(self, ctx: Step, *, node: Any, result: Any) -> Any:
        if self.turn.ctx.yielded:
            return End(FinalResult(self.turn.said))
        return End(FinalResult(None)) if self.silent else result

    async def wrap_tool_execute(
        self, ctx: Step, *, call: pai.ToolCallPart, tool_def: pai.ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if tool_def.toolset_id != "errandry":
            if self.turn.over:
                raise ToolFailed(TURN_OVER)
            await self.turn.tool_started(call.tool_call_id)
        return await handler(args)

    async def handle_deferred_tool_calls(
        self, ctx: Step, *, requests: pai.DeferredToolRequests
    ) -> pai.DeferredToolResults:
        results = pai.DeferredToolResults()
        for call in requests.approvals:
            approved = await self.turn.approved(call.tool_name, call.args_as_json_str())
            results.approvals[call.tool_call_id] = approved or pai.ToolDenied(DENIED)
        return results

    async def on_event(self, ctx: Step, *, event: pai.AgentStreamEvent) -> None:
        match event:
            case pai.PartStartEvent(part=pai.TextPart(content=text)):
                await self.turn.stream(text)
            case pai.PartDeltaEvent(delta=pai.TextPartDelta(content_delta=text)):
                await self.turn.stream(text)
            case pai.FunctionToolResultEvent(part=pai.ToolReturnPart() as part):
                await self.turn.tool_ended(part.tool_call_id, part.model_response_str())
