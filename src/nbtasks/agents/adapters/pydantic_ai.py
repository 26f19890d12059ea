"""Supervision as a pydantic-ai capability."""

import asyncio
import copy
from functools import partial
from typing import Any, Self

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelResponse,
    RunContext,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tool_manager import ToolManager

from nbtasks.agents.adapters import ModelCall, tokens_from_total, when_supervised
from nbtasks.agents.approvals import ask_first
from nbtasks.agents.supervision import Supervisor, supervising
from nbtasks.agents.tool_calls import GuardedCall, Replies
from nbtasks.agents.tool_replies import Tool
from nbtasks.meter.scope import Halt
from nbtasks.meter.threads import around


class _ModelCalls(AbstractCapability[Any]):
    """What a sub-agent with no `PlanTools` of its own is given: its requests wait and count."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._call: ModelCall | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering("innermost")  # To see a reply before a fallback rejects it.

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> Any:
        try:
            return await handler(request_context)
        finally:
            if self._call:
                self._call.__exit__()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        is_watched = isinstance(self, SupervisionCapability)
        others = ctx.capabilities.values()
        if not is_watched and any(isinstance(other, SupervisionCapability) for other in others):
            return request_context
        # Only what this hook puts in the context reaches a streamed request.
        self._call = await ModelCall(self._supervisor, with_news=is_watched).__aenter__()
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


class SupervisionCapability(_ModelCalls):
    def __init__(self, supervisor: Supervisor, tools: list[Tool]) -> None:
        super().__init__(supervisor)
        self._toolset = FunctionToolset[Any](tools)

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
            return await super().wrap_model_request(
                ctx, request_context=request_context, handler=handler
            )
        except Halt as halt:
            self._supervisor.note_cancelled()
            ctx.cancel()  # The run raises RunCancelled, which keeps its history.
            await asyncio.sleep(0)  # The cancellation arrives here.
            raise halt.stopped from None

    def _check_tool_names(self, ctx: RunContext[Any]) -> None:
        manager: Any = ctx.tool_manager
        names = set(manager.tools)
        # Also those that are kept out of this request.
        manager.toolset.apply(lambda toolset: names.update(getattr(toolset, "tools", ())))
        self._supervisor.check_tool_names(names)


@when_supervised(Agent, "iter")
def _run_sub_agent(supervisor: Supervisor, own: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), _ModelCalls(supervisor)]
    return own(*args, **kwargs)


@around(ToolManager, "_raw_execute")
async def _guard(own: Any, manager: Any, valid: Any, **more: Any) -> Any:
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
    run = partial(own, manager, valid, **more)
    if supervisor := supervising():
        return await supervisor.acall(
            call, run, Replies(not_errors=(ApprovalRequired, CallDeferred))
        )
    return await ask_first(call, run)
