"""Supervision as LangChain middleware."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware, ModelRequest, hook_config
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import BaseTool, tool
from langchain_core.tracers.context import register_configure_hook
from langgraph.runtime import get_runtime

from nbtasks.agents.metering import tokens_from_total
from nbtasks.agents.supervision import Supervisor, announce
from nbtasks.agents.tool_replies import Tool
from nbtasks.board.waiting import Steps
from nbtasks.core.errors import Stopped


class SupervisionMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(self, supervisor: Supervisor, tools: list[Tool], instructions: str) -> None:
        self._supervisor, self._instructions = supervisor, instructions
        self.tools = [tool(function, parse_docstring=True) for function in tools]

    def before_agent(self, state: Any, runtime: Any) -> None:
        _REPLIES.meter_this_run(self._supervisor)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self._supervisor.block(self._before_model())

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._supervisor.wait(self._before_model())

    def _before_model(self) -> Steps[dict[str, Any] | None]:
        try:
            news = yield from self._supervisor.before_request()
        except Stopped as stopped:
            announce(stopped)
            return {"jump_to": "end"}
        return {"messages": [HumanMessage(news)]} if news else None

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        try:
            return handler(self._instructed(request))
        except Stopped as stopped:
            return self._last_word(stopped)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        try:
            return await handler(self._instructed(request))
        except Stopped as stopped:
            return self._last_word(stopped)

    def _last_word(self, stopped: Stopped) -> AIMessage:
        self._supervisor.agent.let_go(str(stopped))
        return AIMessage(str(stopped))

    def _instructed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """Only here does middleware learn the model and the tools."""
        self._supervisor.check_tool_names(t.name for t in request.tools if isinstance(t, BaseTool))
        self._supervisor.check_price(_name_of(request.model))
        own = request.system_message.content if request.system_message else ""
        ours = self._instructions
        content = f"{own}\n\n{ours}".lstrip() if isinstance(own, str) else [*own, ours]
        # Again, since a run that resumes from a checkpoint skips `before_agent`.
        _REPLIES.meter_this_run(self._supervisor)
        return request.override(system_message=SystemMessage(content))

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        _REPLIES.meter_this_run(self._supervisor)
        call = request.tool_call
        return self._supervisor.call(
            call["name"], call["args"], lambda: handler(request), **_in_messages(call)
        )

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        _REPLIES.meter_this_run(self._supervisor)
        call = request.tool_call
        return await self._supervisor.acall(
            call["name"], call["args"], lambda: handler(request), **_in_messages(call)
        )


class _Replies(BaseCallbackHandler):
    """Meters every model call of a supervised run. Middleware alone would miss a summary's."""

    run_inline = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self._runs = WeakKeyDictionary[Hashable, dict[str, Supervisor]]()
        self._requests: dict[UUID, tuple[Supervisor, str | None]] = {}

    def meter_this_run(self, supervisor: Supervisor) -> None:
        if run := _this_run():
            self._runs.setdefault(run[0], {})[run[1]] = supervisor

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **__: Any) -> None:
        if (run := _this_run()) and (supervisor := self._runs.get(run[0], {}).get(run[1])):
            self._requests[run_id] = supervisor, (metadata or {}).get("ls_model_name")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if request := self._requests.pop(run_id, None):
            for choices in filter(None, response.generations):
                _record(request[0], getattr(choices[0], "message", None), request[1])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._requests.pop(run_id, None)


# Middleware cannot add a callback to its run, so this one hears the whole process.
_REPLIES = _Replies()
register_configure_hook(ContextVar("nbtasks_replies", default=_REPLIES), inheritable=False)


def _this_run() -> tuple[Hashable, str] | None:
    """What the nodes of a graph's run share: its stream's writer, and its place as a subgraph."""
    try:
        runtime = get_runtime()
    except (RuntimeError, KeyError):  # Not inside a graph.
        return None
    if not (runtime and runtime.execution_info):
        return None
    return runtime.stream_writer, runtime.execution_info.checkpoint_ns.rpartition("|")[0]


def _in_messages(call: Any) -> dict[str, Any]:
    def instead(text: str) -> ToolMessage:
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"])

    def read(result: Any) -> tuple[object, bool]:
        if isinstance(result, ToolMessage):
            return result.content, result.status == "error"
        return result, False

    return {"instead": instead, "read": read}


def _name_of(model: Any) -> str | None:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), None)


def _record(supervisor: Supervisor, message: object, asked_for: str | None) -> None:
    if not isinstance(message, AIMessage):
        return
    usage: Any = message.usage_metadata or {}
    cache, about = usage.get("input_token_details", {}), message.response_metadata
    tokens = tokens_from_total(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        # OpenAI's names may begin with a service tier, and Anthropic's writes go by lifetime.
        sum(n or 0 for name, n in cache.items() if name.endswith("cache_read")),
        sum(n or 0 for name, n in cache.items() if name.endswith("cache_creation"))
        or sum(n or 0 for name, n in cache.items() if name.startswith("ephemeral_")),
    )
    model = about.get("model_name") or about.get("model") or asked_for
    hint = "Give the model stream_usage=True."
    supervisor.record_reply(model, tokens, about.get("id") or message.id, hint, str(message.text))
