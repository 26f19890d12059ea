"""Supervision for an agno agent or team."""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from agno.exceptions import RunCancelledException
from agno.models.base import Model
from agno.models.message import Message

from nbtasks.agents.adapters import ModelCall, run_under, tokens_from_total, when_supervised
from nbtasks.agents.supervision import Supervisor
from nbtasks.agents.tool_calls import GuardedCall
from nbtasks.agents.tool_replies import Tool
from nbtasks.core.errors import InvalidInput
from nbtasks.core.task_list import PLAN_TOOLS
from nbtasks.meter.scope import Halt, Tokens

# The models whose input count leaves out the cache, and whose output count leaves out thinking.
_CACHE_APART = ("agno.models.anthropic", "agno.models.aws")
_THINKING_APART = "agno.models.google"


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool]) -> None:
    if agent.model is None or callable(agent.tools):
        raise InvalidInput("Give the agno agent a model and a list of tools before you watch it.")
    ours = {function.__name__ for function in tools}
    if not any(hasattr(tool, "functions") for tool in _tools_within(agent)):
        supervisor.check_tool_names(_names_within(agent))
    agent.tools = [*(tool for tool in agent.tools or () if _name_of(tool) not in ours), *tools]

    def supervised(method: str) -> Any:
        def run(agent: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("background"):
                raise InvalidInput("A background run cannot be supervised. Use an asyncio task.")
            name, stream = agent.name or agent.model.id, kwargs.get("stream")
            supervisor.tool_names.update(_names_within(agent))
            is_lazy = method.startswith("a") or (agent.stream if stream is None else stream)
            with nullcontext() if is_lazy else supervisor.running(name):
                result = getattr(base, method)(agent, *args, **kwargs)
            return run_under(supervisor, name, result)

        return run

    base, methods = type(agent), ("run", "arun", "continue_run", "acontinue_run")
    agent.__class__ = type(base.__name__, (base,), {name: supervised(name) for name in methods})


def _tools_within(agent: Any) -> Iterator[Any]:
    """Its own and its members'. A dict describes a tool that the model's host runs."""
    tools, members = agent.tools, getattr(agent, "members", None)
    yield from (t for t in (tools if isinstance(tools, list) else ()) if not isinstance(t, dict))
    for member in members if isinstance(members, list) else ():
        yield from _tools_within(member)


def _names_within(agent: Any) -> Iterator[str]:
    for tool in _tools_within(agent):
        yield from getattr(tool, "functions", [_name_of(tool)])
        yield from getattr(tool, "async_functions", ())


def _name_of(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", {}).get("name", ""))
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


@contextmanager
def _cancelling(supervisor: Supervisor) -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        supervisor.note_cancelled()
        raise RunCancelledException(str(halt.stopped)) from None


def _model_call(supervisor: Supervisor, model: Any, request: dict[str, Any]) -> ModelCall:
    """The watched agent's own requests are those that offer the plan's tools."""
    offered = {_name_of(tool) for tool in request.get("tools") or ()}
    if is_own := offered.issuperset(PLAN_TOOLS):  # A toolkit may know its tools only by now.
        supervisor.check_tool_names(offered)
    return ModelCall(supervisor, model.id, with_news=is_own)


def _instructed(supervisor: Supervisor, call: ModelCall, request: dict[str, Any]) -> Any:
    if not call.with_news:
        return request
    if call.news:
        request["messages"].append(Message(role="user", content=call.news))
    messages, withheld = list(request["messages"]), supervisor.withheld_tools()
    if ours := supervisor.instructions_for_run():
        has_own = messages[0].role in ("system", "developer")
        first = messages.pop(0) if has_own else Message(role="system")
        content = f"{first.get_content_string()}\n\n{ours}".lstrip()
        messages.insert(0, first.model_copy(update={"content": content}))
    tools = [tool for tool in request["tools"] if _name_of(tool) not in withheld]
    return {**request, "messages": messages, "tools": tools}


def _report(call: ModelCall, model: Any, parts: list[Any]) -> None:
    def total(name: str) -> int:
        return sum(getattr(part.response_usage, name, 0) or 0 for part in parts)

    given, made, read, written = map(total, Tokens._fields[:4])
    modules = [kind.__module__ for kind in type(model).__mro__]
    if any(module.startswith(_CACHE_APART) for module in modules):
        given += read + written
    if any(module.startswith(_THINKING_APART) for module in modules):
        made += total("reasoning_tokens")
    text = "".join(part.content for part in parts if isinstance(part.content, str))
    call.report(model.id, tokens_from_total(given, made, read, written), text)


@when_supervised(Model, "_invoke_with_retry")
def _invoke(supervisor: Supervisor, own: Any, model: Any, **request: Any) -> Any:
    with _cancelling(supervisor), _model_call(supervisor, model, request) as call:
        _report(call, model, [reply := own(model, **_instructed(supervisor, call, request))])
        return reply


@when_supervised(Model, "_ainvoke_with_retry")
async def _ainvoke(supervisor: Supervisor, own: Any, model: Any, **request: Any) -> Any:
    with _cancelling(supervisor):
        async with _model_call(supervisor, model, request) as call:
            reply = await own(model, **_instructed(supervisor, call, request))
            _report(call, model, [reply])
            return reply


@when_supervised(Model, "_invoke_stream_with_retry")
def _stream(supervisor: Supervisor, own: Any, model: Any, **request: Any) -> Iterator[Any]:
    with _cancelling(supervisor), _model_call(supervisor, model, request) as call:
        yield from call.keeping(own(model, **_instructed(supervisor, call, request)))
        _report(call, model, call.parts)


@when_supervised(Model, "_ainvoke_stream_with_retry")
async def _astream(
    supervisor: Supervisor, own: Any, model: Any, **request: Any
) -> AsyncIterator[Any]:
    with _cancelling(supervisor):
        async with _model_call(supervisor, model, request) as call:
            async for part in call.akeeping(own(model, **_instructed(supervisor, call, request))):
                yield part
            _report(call, model, call.parts)


@when_supervised(Model, "run_function_call")
@when_supervised(Model, "arun_function_call")
def _guard(
    supervisor: Supervisor, own: Any, model: Any, function_call: Any, *args: Any, **kwargs: Any
) -> Any:
    tool = function_call.function = copy.copy(function_call.function)

    # agno skips an async hook in run(), and a sync one would block the loop for an async tool.
    def hook(function_name: str, function_call: Any, arguments: dict[str, Any]) -> Any:
        call = GuardedCall(function_name, arguments, tool.entrypoint)
        return supervisor.call_like(function_call)(call, lambda: function_call(**arguments))

    tool.tool_hooks = [*(tool.tool_hooks or ()), hook]  # Last, as another may retry.
    return own(model, function_call, *args, **kwargs)
