"""Supervision as a pydantic-ai capability."""

import asyncio
from typing import Any

from pydantic_ai import FunctionToolset, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

from nbtasks.agents.metering import tokens_from_total
from nbtasks.agents.supervision import Supervisor, announce
from nbtasks.agents.tool_replies import Tool
from nbtasks.core.errors import Stopped


class SupervisionCapability(AbstractCapability[Any]):
    def __init__(self, supervisor: Supervisor, tools: list[Tool], instructions: str) -> None:
        self._supervisor, self._instructions = supervisor, instructions
        self._toolset = FunctionToolset[Any](tools)

    def get_instructions(self) -> str:
        return self._instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return self._toolset

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        supervisor = self._supervisor
        offered = request_context.model_request_parameters.function_tools
        supervisor.check_tool_names(tool.name for tool in offered)
        try:
            news = await supervisor.wait(
                supervisor.before_request(request_context.model.model_name)
            )
        except Stopped as stopped:
            announce(stopped)
            ctx.cancel()  # The run raises RunCancelled, which keeps its history.
            await asyncio.sleep(0)  # The cancellation arrives here, ahead of the request.
            raise
        if news:
            ctx.enqueue(news)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        used = response.usage
        tokens = tokens_from_total(
            used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
        )
        model = response.model_name or request_context.model.model_name
        self._supervisor.record_reply(
            model,
            tokens,
            response.provider_response_id,
            "Turn usage on in the model's server.",
            response.text,
        )
        return response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        return await self._supervisor.acall(call.tool_name, args, lambda: handler(args))
