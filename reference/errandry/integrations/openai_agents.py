"""An agent of the OpenAI Agents SDK as the engine's `agent`."""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Unpack, cast

import agents as sdk
from agents.run_config import CallModelData, ModelInputData, ToolExecutionConfig
from agents.run_internal.turn_resolution import check_for_final_output_from_tools
from agents.tool_context import ToolContext
from openai.types.responses import ResponseInputContentParam
from openai.types.shared import Reasoning

from errandry import replay
from errandry.errors import InvalidArgument
from errandry.executors.context import RunContext
from errandry.integrations.adapter import DENIED, TURN_OVER, YIELD, Adapter, Options, Turn
from errandry_spec.models import Item, SubagentSpec, ToolDefinition

Attachments = Callable[[Item], Sequence[ResponseInputContentParam]]
Agent = sdk.Agent[Any]
Step = sdk.RunContextWrapper[Any]


def adapt(
    agent: Agent,
    *,
    context: Callable[[RunContext], Any] = lambda ctx: ctx,
    run_config: sdk.RunConfig | None = None,
    model: Callable[[SubagentSpec], sdk.Model | str] | None = None,
    attachments: Attachments = lambda row: (),
    **options: Unpack[Options],
) -> Adapter:
    """Make the engine's `agent` from an agent of the OpenAI Agents SDK, which isn't changed.

    Args:
        agent: Starts every turn: a chat's, a job's and a sub-agent's.
        context: Gives a run's `context`, which by default is its `RunContext`.
        run_config: The SDK's settings for every run, such as its tracing.
        model: Gives the model for a task that names a model or a provider.
        attachments: Gives the images and files of a user's row, from its `data`.
    """
    if not isinstance(agent, sdk.Agent):
        raise InvalidArgument(f"agent: should be an Agent of the OpenAI Agents SDK, not {type(agent).__name__}")
    usual = run_config or sdk.RunConfig()
    choose_model = model or (lambda spec: _model_for(usual.model or agent.model, spec))

    async def loop(turn: Turn) -> object:
        spec, config = turn.ctx.spec, usual
        if spec and (spec.model or spec.provider_id):
            config = replace(config, model=choose_model(spec))
        if spec and spec.reasoning_effort:
            effort = sdk.ModelSettings(reasoning=Reasoning.model_construct(effort=cast("Any", spec.reasoning_effort)))
            config = replace(config, model_settings=(config.model_settings or effort).resolve(effort))
        return await _Run(turn, config, attachments).run(agent, context(turn.ctx))

    return Adapter(loop, _own_tools(agent, set()), options)


def _own_tools(agent: Agent, seen: set[int]) -> Iterator[ToolDefinition]:
    """Those whose names are known before a run, with those of the agents that it hands off to."""
    seen.add(id(agent))
    for tool in agent.tools:
        schema, risky = getattr(tool, "params_json_schema", {}), bool(getattr(tool, "needs_approval", False))
        yield ToolDefinition(
            name=tool.name, description=getattr(tool, "description", ""), parameters=schema, risky=risky
        )
    for target in agent.handoffs:
        if isinstance(target, sdk.Agent) and id(target) not in seen:
            yield from _own_tools(target, seen)


def _name_of(model: sdk.Model | str | None) -> str | None:
    return str(getattr(model, "model", "")) or None if isinstance(model, sdk.Model) else model


def _model_for(usual: sdk.Model | str | None, spec: SubagentSpec) -> sdk.Model | str:
    """A model's name alone keeps the agent's client, and so its server and its key."""
    name = spec.model or _name_of(usual) or sdk.models.get_default_model()
    if isinstance(usual, sdk.Model) and spec.provider_id in (None, "openai"):
        if not hasattr(usual, "model"):
            raise InvalidArgument(f"model: give adapt a function that makes a {type(usual).__name__} for a task")
        renamed = copy(usual)
        renamed.model = name
        return renamed
    provider = spec.provider_id or ("" if "/" in name else (_name_of(usual) or "").rpartition("/")[0])
    return f"{provider}/{name}" if provider else name


def _as_items(shown: list[replay.Message], attachments: Attachments) -> Iterator[Any]:
    for message in shown:
        if files := [file for row in message.rows for file in attachments(row)]:
            yield {"role": "user", "content": [{"type": "input_text", "text": message.text}, *files]}
        elif message.role == "user":
            yield {"role": "user", "content": message.text}
        elif message.text:  # only in this form does the SDK keep the text and the calls in one message
            yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": message.text}]}
        for call in message.calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}
        for call in message.calls:
            yield {"type": "function_call_output", "call_id": call.id, "output": call.result}


class _Run(sdk.RunHooks[Any]):
    def __init__(self, turn: Turn, config: sdk.RunConfig, attachments: Attachments) -> None:
        self._turn = turn
        self._attachments = attachments
        self._usual = config
        self._execution = copy(config.tool_execution or ToolExecutionConfig())
        self._concurrency = self._execution.max_function_tool_concurrency
        self._engine_tools = {tool.name: self._engine_tool(tool) for tool in turn.engine_tools}
        self._bound: dict[int, Agent] = {}
        self._steering: list[tuple[Any, list[Any]]] = []  # each batch, with the item that it follows
        self._guardrails = list(config.input_guardrails or ())

    async def run(self, agent: Agent, context: object) -> object:
        config = replace(
            self._usual,
            call_model_input_filter=self._before_step,
            tool_execution=self._execution,
            tool_not_found_behavior="return_error_to_model",
        )
        self._guardrails += agent.input_guardrails
        start: Any = list(_as_items(await self._turn.conversation(), self._attachments))
        while True:
            result = sdk.Runner.run_streamed(self._bind(agent), start, context, None, self, config)
            try:
                async for event in result.stream_events():
                    await self._observe(event)
            except sdk.InputGuardrailTripwireTriggered:
                await self._turn.block_newest_input()
                raise
            finally:
                result.cancel()  # the SDK's loop is a task of its own
            if not result.interruptions:
                return result.final_output
            start, context = result.to_state(), None
            for call in result.interruptions:
                if await self._turn.approved(call.name or "", call.arguments or "{}"):
                    start.approve(call)
                else:
                    start.reject(call, rejection_message=DENIED)

    async def _observe(self, event: sdk.StreamEvent) -> None:
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            await self._turn.stream(event.data.delta)

    def _bind(self, agent: Agent) -> Agent:
        """A copy of the agent for this run. Its tools are limited where they are listed, so an MCP server's are too."""
        if id(agent) in self._bound:
            return self._bound[id(agent)]
        run = self

        class Bound(type(agent)):  # type: ignore[misc]
            async def get_all_tools(self, run_context: Step) -> list[sdk.Tool]:
                own = [
                    run._guarded(tool) for tool in await super().get_all_tools(run_context) if run._turn.has(tool.name)
                ]
                return [*own, *run._engine_tools.values()]

        async def ends_turn(step: Step, results: list[sdk.FunctionToolResult]) -> sdk.ToolsToFinalOutputResult:
            if self._turn.ctx.yielded:
                return sdk.ToolsToFinalOutputResult(True, self._turn.said)
            own = [result for result in results if result.tool.name not in self._engine_tools]
            return await check_for_final_output_from_tools(agent, own, step)

        bound = self._bound[id(agent)] = copy(agent)
        bound.__class__ = Bound
        bound.tool_use_behavior = ends_turn
        bound.handoffs = [self._bind_handoff(target) for target in agent.handoffs]
        # The SDK asks no server but OpenAI's for a stream's usage.
        bound.model_settings = sdk.ModelSettings(include_usage=True).resolve(agent.model_settings)
        return bound

    def _bind_handoff(self, target: Agent | sdk.Handoff[Any, Any]) -> Agent | sdk.Handoff[Any, Any]:
        if isinstance(target, sdk.Agent):
            return self._bind(target)

        async def hand_off(step: Step, arguments: str) -> Agent:
            return self._bind(await target.on_invoke_handoff(step, arguments))

        return replace(target, on_invoke_handoff=hand_off)

    def _engine_tool(self, tool: ToolDefinition) -> sdk.FunctionTool:
        async def invoke(call: ToolContext[Any], arguments: str) -> str:
            return await self._turn.call(tool.name, arguments, call.tool_call_id)

        return sdk.FunctionTool(tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False)

    def _guarded(self, tool: sdk.Tool) -> sdk.Tool:
        """The turn may end between the model's call and its start."""

        def check(data: sdk.ToolInputGuardrailData) -> sdk.ToolGuardrailFunctionOutput:
            verdict = sdk.ToolGuardrailFunctionOutput
            return verdict.reject_content(TURN_OVER) if self._turn.over else verdict.allow()

        if isinstance(tool, sdk.FunctionTool):
            tool = copy(tool)
            tool.tool_input_guardrails = [sdk.ToolInputGuardrail(check), *(tool.tool_input_guardrails or ())]
        return tool

    async def _before_step(self, data: CallModelData[Any]) -> ModelInputData:
        if any(data.agent is agent for agent in self._bound.values()):  # and not an agent that runs as a tool
            await self._prepare(data)
        theirs = self._usual.call_model_input_filter
        filtered = theirs(data) if theirs else data.model_data
        return filtered if isinstance(filtered, ModelInputData) else await filtered

    async def _prepare(self, data: CallModelData[Any]) -> None:
        """Steering is spliced in here, since the SDK's own queue takes only users' messages."""
        request = data.model_data
        await self._record_results(request.input)
        steering = await self._turn.next_step()
        if items := list(_as_items(steering, self._attachments)):
            self._steering.append((request.input[-1], items))
        if words := list(_as_items([message for message in steering if message.rows], self._attachments)):
            for guardrail in self._guardrails:
                verdict = await guardrail.run(data.agent, words, Step(data.context))
                if verdict.output.tripwire_triggered:
                    raise sdk.InputGuardrailTripwireTriggered(verdict)
        for anchor, items in reversed(self._steering):
            at = request.input.index(anchor) + 1 if anchor in request.input else len(request.input)
            request.input[at:at] = items
        request.instructions = "\n\n".join(filter(None, [request.instructions, self._turn.instructions])) or None

    async def _record_results(self, items: list[Any]) -> None:
        """No hook tells of a handoff's result, or of a call that the SDK refused."""
        results = {item["call_id"]: item["output"] for item in items if item.get("type") == "function_call_output"}
        for call_id, output in results.items():
            await self._turn.tool_ended(call_id, output)

    async def on_llm_end(self, context: Step, agent: Agent, response: sdk.ModelResponse) -> None:
        calls = {item.call_id: (item.name, item.arguments) for item in response.output if item.type == "function_call"}
        await self._turn.responded("".join(sdk.ItemHelpers.extract_text(item) or "" for item in response.output), calls)
        usage, model = response.usage, _name_of(self._usual.model or agent.model)
        await self._turn.ctx.report_usage(usage.input_tokens, usage.output_tokens, model=model)
        # In order, or a yield could overtake the spawn that it is for.
        yields = any(name == YIELD for name, _ in calls.values())
        self._execution.max_function_tool_concurrency = 1 if yields else self._concurrency

    async def on_tool_start(self, context: Step, agent: Agent, tool: sdk.Tool) -> None:
        if isinstance(context, ToolContext) and tool.name not in self._engine_tools:
            await self._turn.tool_started(context.tool_call_id)

    async def on_tool_end(self, context: Step, agent: Agent, tool: sdk.Tool, result: object) -> None:
        if isinstance(context, ToolContext):
            await self._turn.tool_ended(context.tool_call_id, result)
