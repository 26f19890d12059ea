"""Supervision as a pydantic-ai capability."""

import asyncio
import copy
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, FunctionToolset, ModelResponse, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tool_manager import ToolManager

from nbtasks.agents.adapters import ModelCall, announce, tokens_from_total, when_supervised
from nbtasks.agents.approvals import GuardedCall
from nbtasks.agents.supervision import Replies, Supervisor
from nbtasks.agents.tool_replies import Tool
from nbtasks.meter.scope import Halt


class SupervisionCapability(AbstractCapability[Any]):
    def __init__(self, supervisor: Supervisor, tools: list[Tool]) -> None:
        self._supervisor = supervisor
        self._toolset = FunctionToolset[Any](tools)
        self._call: ModelCall | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering("innermost")  # To see a reply before a fallback rejects it.

    async def for_run(self, ctx: RunContext[Any]) -> "SupervisionCapability":
        return copy.copy(self)

    def get_instructions(self) -> str | None:
        return self._supervisor.instructions_for_run() or None

    def get_toolset(self) -> Any:
        withheld = self._supervisor.withheld_tools()
        if self._toolset.tools.keys() <= set(withheld):  # Even an empty one slows each step.
            return None
        return self._toolset.filtered(lambda _, tool: tool.name not in withheld)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        name = ctx.agent.name if ctx.agent else None
        # pydantic-ai names an agent after its variable, which is mostly this.
        with self._supervisor.running(ctx.model.model_name if name in (None, "agent") else name):
            return await handler()

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        raise error.stopped if isinstance(error, Halt) else error

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> Any:
        self._check_tool_names(ctx)
        try:
            return await handler(request_context)
        except Halt as halt:
            announce(halt)
            ctx.cancel()  # The run raises RunCancelled, which keeps its history.
            await asyncio.sleep(0)  # The cancellation arrives here.
            raise halt.stopped from None
        finally:
            if self._call:
                self._call.__exit__()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Only what this hook puts in the context reaches a streamed request.
        self._call = await ModelCall(self._supervisor, with_news=True).__aenter__()
        if self._call.news:
            ctx.enqueue(self._call.news)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        used = response.usage
        tokens = tokens_from_total(
            used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
        )
        if self._call:
            model = response.model_name or request_context.model.model_name
            self._call.report(model, tokens, response.text)
        return response

    def _check_tool_names(self, ctx: RunContext[Any]) -> None:
        manager: Any = ctx.tool_manager
        names = set(manager.tools)
        # Also those that are kept out of this request.
        manager.toolset.apply(lambda toolset: names.update(getattr(toolset, "tools", ())))
        self._supervisor.check_tool_names(names)


@when_supervised(ToolManager, "_raw_execute")
async def _guard(supervisor: Supervisor, own: Any, manager: Any, valid: Any, **more: Any) -> Any:
    tool = valid.tool
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    call = GuardedCall(
        valid.call.tool_name,
        valid.validated_args,
        getattr(schema, "function", None),
        getattr(tool, "original_name", None),
    )
    is_watched = any(isinstance(c, SupervisionCapability) for c in valid.ctx.capabilities.values())
    how = Replies(not_errors=(ApprovalRequired, CallDeferred), logs=is_watched)
    return await supervisor.acall(call, lambda: own(manager, valid, **more), how)
