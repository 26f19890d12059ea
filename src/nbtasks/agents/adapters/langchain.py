"""Supervision as LangChain middleware."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from nbtasks.agents.adapters import ModelCall, run_under, tokens_from_total, when_supervised
from nbtasks.agents.approvals import approved_call
from nbtasks.agents.supervision import Supervisor, supervising
from nbtasks.agents.tool_calls import GuardedCall, Replies
from nbtasks.agents.tool_replies import Tool
from nbtasks.core.errors import InvalidInput
from nbtasks.meter.threads import around

_NO_RETRY = (
    "Error: The call failed, perhaps after it had an effect. It was not retried, since a person "
    "approved one run. If you call it again, they are asked again."
)


class SupervisionMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(self, supervisor: Supervisor, tools: list[Tool]) -> None:
        self.supervisor = supervisor
        self.tools = [tool(function, parse_docstring=True) for function in tools]

    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return _as_update(self.supervisor.block(self.supervisor.news_when_free()))

    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return _as_update(await self.supervisor.wait(self.supervisor.news_when_free()))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return handler(self._instructed(request))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await handler(self._instructed(request))

    def _instructed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if supervising() is not self.supervisor:
            raise InvalidInput("This run cannot be supervised. Give langchain() to create_agent.")
        withheld, ours = self.supervisor.withheld_tools(), self.supervisor.instructions_for_run()
        tools = [t for t in request.tools if not (isinstance(t, BaseTool) and t.name in withheld)]
        if not ours:
            return request.override(tools=tools)
        own = request.system_message.content if request.system_message else ""
        content = f"{own}\n\n{ours}".lstrip() if isinstance(own, str) else [*own, ours]
        return request.override(tools=tools, system_message=SystemMessage(content))


def _as_update(news: str | None) -> dict[str, Any] | None:
    return {"messages": [HumanMessage(news)]} if news else None


# Middleware has no hook around a whole run, and each node has a context of its own.
@around(Pregel, "stream")
@around(Pregel, "astream")
def _run(own: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    node = graph.nodes.get(f"{SupervisionMiddleware.__name__}.before_model")
    if node is None:
        return own(graph, *args, **kwargs)
    supervisor = node.bound.func.__self__.supervisor
    supervisor.check_tool_names(graph.nodes["tools"].bound.tools_by_name)
    name = (graph.config or {}).get("metadata", {}).get("lc_agent_name")
    return run_under(supervisor, name, own(graph, *args, **kwargs))


# Inside every middleware, so that no retry gets past it.
@when_supervised(ToolNode, "_execute_tool_sync")
@when_supervised(ToolNode, "_execute_tool_async")
def _guard(supervisor: Supervisor, own: Any, node: Any, request: Any, *args: Any) -> Any:
    asked = request.tool_call
    function = getattr(request.tool, "func", None) or getattr(request.tool, "coroutine", None)
    how = Replies(
        instead=lambda text: ToolMessage(text, tool_call_id=asked["id"], name=asked["name"]),
        read=lambda out: (getattr(out, "content", out), getattr(out, "status", "") == "error"),
        not_errors=(GraphBubbleUp,),
    )

    def run() -> Any:
        vars(request)["_nbtasks_had_a_yes"] = bool(approved_call.get([]))
        return own(node, request, *args)

    async def refuse() -> Any:
        return how.instead(_NO_RETRY)

    if vars(request).get("_nbtasks_had_a_yes"):
        return refuse() if inspect.iscoroutinefunction(own) else how.instead(_NO_RETRY)
    return supervisor.call_like(own)(GuardedCall(asked["name"], asked["args"], function), run, how)


@when_supervised(BaseChatModel, "_generate_with_cache")
def _generate(supervisor: Supervisor, own: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    with ModelCall(supervisor, _name_of(model)) as call:
        result = own(model, *args, **kwargs)
        _report(call, model, result.generations[0].message)
        return result


@when_supervised(BaseChatModel, "_agenerate_with_cache")
async def _agenerate(supervisor: Supervisor, own: Any, model: Any, *args: Any, **kw: Any) -> Any:
    async with ModelCall(supervisor, _name_of(model)) as call:
        result = await own(model, *args, **kw)
        _report(call, model, result.generations[0].message)
        return result


@when_supervised(BaseChatModel, "stream")
def _stream(supervisor: Supervisor, own: Any, model: Any, *args: Any, **kw: Any) -> Iterator[Any]:
    with ModelCall(supervisor, _name_of(model)) as call:
        yield from call.keeping(own(model, *args, **kw))
        _report(call, model, sum(call.parts[1:], call.parts[0]))


@when_supervised(BaseChatModel, "astream")
async def _astream(
    supervisor: Supervisor, own: Any, model: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    async with ModelCall(supervisor, _name_of(model)) as call:
        async for part in call.akeeping(own(model, *args, **kwargs)):
            yield part
        _report(call, model, sum(call.parts[1:], call.parts[0]))


def _name_of(model: Any) -> str | None:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), None)


def _report(call: ModelCall, model: Any, message: Any) -> None:
    usage = getattr(message, "usage_metadata", None) or {}
    if usage.get("total_cost") == 0:  # How LangChain marks a reply from its cache.
        return
    cache, about = usage.get("input_token_details", {}), message.response_metadata
    tokens = tokens_from_total(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        # OpenAI's names may begin with a service tier, and Anthropic's writes go by lifetime.
        sum(n or 0 for name, n in cache.items() if name.endswith("cache_read")),
        sum(n or 0 for name, n in cache.items() if name.endswith("cache_creation"))
        or sum(n or 0 for name, n in cache.items() if name.startswith("ephemeral_")),
    )
    name = _name_of(model) or about.get("model_name") or about.get("model")
    call.report(name, tokens, str(message.text), "Give the model stream_usage=True.")
