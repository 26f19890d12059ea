"""Supervision for an agno agent, through a subclass of its model."""

import copy
import inspect
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from agno.exceptions import RunCancelledException
from agno.models.message import Message

from nbtasks.agents.metering import tokens_from_total
from nbtasks.agents.supervision import Supervisor, announce
from nbtasks.agents.tool_replies import Tool
from nbtasks.board.waiting import Steps, cancellation
from nbtasks.core.errors import InvalidInput, Stopped
from nbtasks.meter.scope import Tokens

# The models whose input count leaves out the cache.
_CACHE_APART = ("agno.models.anthropic", "agno.models.aws")


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool], instructions: str) -> None:
    if agent.model is None or callable(agent.tools):
        raise InvalidInput("Give the agno agent a model and a list of tools before you watch it.")
    ours = {function.__name__ for function in tools}
    all_tools = [*(tool for tool in agent.tools or () if _name_of(tool) not in ours), *tools]
    # A toolkit may learn its tools only when it connects. Each request checks again.
    if not any(hasattr(tool, "functions") for tool in all_tools):
        supervisor.check_tool_names(map(_name_of, all_tools))
    agent.tools = all_tools
    field = "system_message" if isinstance(agent.system_message, str) else "additional_context"
    setattr(agent, field, f"{getattr(agent, field) or ''}\n\n{instructions}".lstrip())
    agent.model = copy.copy(agent.model)  # Other agents may share the original.
    agent.model.__class__ = _supervised_model(type(agent.model), supervisor)


def _name_of(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name", ""))
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


def _supervised_model(base: Any, supervisor: Supervisor) -> type:
    def before(model: Any, request: dict[str, Any]) -> Steps[None]:
        if request.get("tools"):
            supervisor.check_tool_names(map(_name_of, request["tools"]))
        try:
            news = yield from supervisor.before_request(model.id)
        except Stopped as stopped:
            announce(stopped)
            raise RunCancelledException(str(stopped)) from None
        if news:
            request["messages"].append(Message(role="user", content=news))

    def record(model: Any, parts: list[Any]) -> None:
        used = [part.response_usage for part in parts if part.response_usage]
        counts = [sum(getattr(usage, name) or 0 for usage in used) for name in Tokens._fields]
        if any(kind.__module__.startswith(_CACHE_APART) for kind in base.__mro__):
            counts[0] += counts[2] + counts[3]
        about = (part.provider_data or {} for part in parts)
        reply_id = next(filter(None, (a.get("id") or a.get("response_id") for a in about)), None)
        hint = "Turn usage on in the model's server."
        text = "".join(part.content for part in parts if isinstance(part.content, str))
        supervisor.record_reply(model.id, tokens_from_total(*counts), reply_id, hint, text)

    # agno skips an async hook in run(), and a sync one would block the loop for an async tool.
    def hook(function_name: str, function_call: Any, arguments: dict[str, Any]) -> Any:
        call = supervisor.acall if inspect.iscoroutinefunction(function_call) else supervisor.call
        return call(function_name, arguments, lambda: function_call(**arguments))

    # Not the agent's `tool_hooks`, which would replace each tool's own.
    def hooked(call: Any) -> Any:
        hooks = call.function.tool_hooks or []
        if hook not in hooks:
            call.function = copy.copy(call.function)
            call.function.tool_hooks = [hook, *hooks]
        return call

    # agno's `run` swallows an interrupt, so the cell ends well and would keep the task.
    @contextmanager
    def letting_go_if_interrupted() -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            supervisor.agent.let_go("its run was stopped")
            raise

    class Supervised(base):  # type: ignore[misc]
        def response(self, *args: Any, **kwargs: Any) -> Any:
            with letting_go_if_interrupted():
                return super().response(*args, **kwargs)

        def response_stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
            with letting_go_if_interrupted():
                yield from super().response_stream(*args, **kwargs)

        def invoke(self, **request: Any) -> Any:
            supervisor.block(before(self, request))
            record(self, [reply := super().invoke(**request)])
            return reply

        async def ainvoke(self, **request: Any) -> Any:
            await supervisor.wait(before(self, request))
            record(self, [reply := await super().ainvoke(**request)])
            return reply

        def invoke_stream(self, **request: Any) -> Iterator[Any]:
            supervisor.block(before(self, request))
            parts = []
            for part in super().invoke_stream(**request):
                parts.append(part)
                yield part
            record(self, parts)

        async def ainvoke_stream(self, **request: Any) -> AsyncIterator[Any]:
            await supervisor.wait(before(self, request))
            parts = []
            async for part in super().ainvoke_stream(**request):
                parts.append(part)
                yield part
            record(self, parts)

        def run_function_call(self, function_call: Any, *args: Any, **kwargs: Any) -> Any:
            return super().run_function_call(hooked(function_call), *args, **kwargs)

        async def arun_function_call(self, function_call: Any) -> Any:
            # A sync tool waits on a thread, which a cancelled run would leave behind.
            reset = cancellation.set(over := threading.Event())
            try:
                return await super().arun_function_call(hooked(function_call))
            finally:
                over.set()
                cancellation.reset(reset)

    Supervised.__name__ = base.__name__  # agno tells some models by this name.
    return Supervised
