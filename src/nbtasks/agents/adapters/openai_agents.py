"""Supervision for an agent of the OpenAI Agents SDK."""

import copy
import json
from typing import Any

from agents import AgentHooks, AgentsException, FunctionTool, ItemHelpers, function_tool
from agents.models import get_default_model
from agents.tool import default_tool_error_function

from nbtasks.agents.adapters import Reminders
from nbtasks.agents.metering import tokens_from_total
from nbtasks.agents.supervision import Supervisor
from nbtasks.agents.tool_replies import Tool
from nbtasks.core.errors import Stopped


class RunStopped(Stopped, AgentsException):
    """The SDK gives its own exceptions the `run_data` from which to go on."""

    run_data = None


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool], instructions: str) -> None:
    ours = {function.__name__: function_tool(function) for function in tools}
    agent.tools = [*(tool for tool in agent.tools if tool.name not in ours), *ours.values()]
    if not agent.mcp_servers:
        supervisor.check_tool_names(t.name for t in agent.tools if isinstance(t, FunctionTool))
    base: Any = type(agent)

    # A subclass, so that a clone of the agent and the tools of its MCP servers are covered too.
    class Supervised(base):  # type: ignore[misc]
        async def get_all_tools(self, run_context: Any) -> list[Any]:
            found = await super().get_all_tools(run_context)
            supervisor.check_tool_names(t.name for t in found if isinstance(t, FunctionTool))
            return [_supervised(t, supervisor) if isinstance(t, FunctionTool) else t for t in found]

        async def get_system_prompt(self, run_context: Any) -> str:
            own = await super().get_system_prompt(run_context)
            return f"{own or ''}\n\n{instructions}".lstrip()

    agent.__class__ = Supervised
    agent.hooks = _Hooks(supervisor, agent.hooks or AgentHooks())


def _supervised(tool: FunctionTool, supervisor: Supervisor) -> FunctionTool:
    async def invoke(context: Any, given: str) -> Any:
        try:
            arguments = dict(json.loads(given or "{}"))
        except (TypeError, ValueError):
            arguments = {"input": given}
        # The SDK turns a tool's exception into this text before anyone else sees it.
        failure = default_tool_error_function(context, Exception())
        return await supervisor.acall(
            tool.name,
            arguments,
            lambda: tool.on_invoke_tool(context, given),
            read=lambda result: (result, isinstance(result, str) and result == failure),
        )

    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool = invoke
    return wrapped


class _Hooks(AgentHooks[Any]):
    """Ours, around those that the agent had."""

    def __init__(self, supervisor: Supervisor, own: AgentHooks[Any]) -> None:
        self._supervisor, self._own = supervisor, own
        self._reminders = Reminders[Any]()
        for name in ("on_end", "on_handoff", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(own, name))

    async def on_start(self, context: Any, agent: Any) -> None:
        self._reminders.clear()
        await self._own.on_start(context, agent)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        try:
            news = await self._supervisor.wait(self._supervisor.before_request(_model_of(agent)))
        except Stopped as stopped:
            raise RunStopped(str(stopped), code=stopped.code) from None
        self._reminders.insert(input_items, {"role": "user", "content": news} if news else None)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        usage, cache = response.usage, response.usage.input_tokens_details
        written = getattr(cache, "cache_write_tokens", 0)
        tokens = tokens_from_total(
            usage.input_tokens, usage.output_tokens, cache.cached_tokens, written
        )
        details = (getattr(item, "provider_data", None) for item in response.output)
        about: dict[str, Any] = next(filter(None, details), {})
        reply_id = about.get("response_id") or response.response_id
        hint = "Give the agent model_settings=ModelSettings(include_usage=True)."
        text = "".join(ItemHelpers.extract_last_text(item) or "" for item in response.output)
        self._supervisor.record_reply(_model_of(agent), tokens, reply_id, hint, text)
        await self._own.on_llm_end(context, agent, response)


def _model_of(agent: Any) -> str | None:
    model = agent.model or get_default_model()
    name = getattr(model, "model", model)
    return name if isinstance(name, str) else None
