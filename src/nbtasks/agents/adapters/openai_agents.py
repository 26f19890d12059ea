"""Supervision for an agent of the OpenAI Agents SDK."""

import copy
import inspect
import json
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

import agents
import agents.run_internal.run_loop
from agents import AgentsException, FunctionTool, ItemHelpers, RunHooks, function_tool
from agents.lifecycle import RunHooksBase
from agents.models import get_default_model
from agents.tool import default_tool_error_function, invoke_function_tool

from nbtasks.agents.adapters import ModelCall, Reminders, tokens_from_total, when_supervised
from nbtasks.agents.approvals import ask_first, has_approval
from nbtasks.agents.supervision import Supervisor, supervising
from nbtasks.agents.tool_calls import GuardedCall, Replies
from nbtasks.agents.tool_replies import Tool
from nbtasks.board.scope import Scope
from nbtasks.core.errors import Stopped
from nbtasks.meter.scope import Halt, latest_scope
from nbtasks.meter.threads import around


class RunStopped(Stopped, AgentsException):
    """The SDK gives its own exceptions the `run_data` from which to go on."""

    run_data = None


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool]) -> None:
    ours = {function.__name__: function_tool(function) for function in tools}
    team = _team(agent)
    if not any(member.mcp_servers for member in team):
        _check_tool_names(supervisor, team, list(ours.values()))
    agent.tools = [*(tool for tool in agent.tools if tool.name not in ours), *ours.values()]
    base: Any = type(agent)

    # A subclass, so that a clone of the agent is watched too.
    class Supervised(base):  # type: ignore[misc]
        _nbtasks_supervisor = supervisor

        async def get_system_prompt(self, run_context: Any) -> str | None:
            own: str | None = await super().get_system_prompt(run_context)
            ours = supervisor.instructions_for_run()
            return f"{own or ''}\n\n{ours}".lstrip() if ours else own

    agent.__class__ = Supervised


def _team(agent: Any) -> list[Any]:
    """It, those that it hands off to, those that it has as tools, and so on."""
    team = [agent]
    for member in team:
        handed = (h._agent_ref() if getattr(h, "_agent_ref", None) else h for h in member.handoffs)
        for other in (*handed, *(getattr(tool, "_agent_instance", None) for tool in member.tools)):
            if isinstance(other, agents.Agent) and not any(other is known for known in team):
                team.append(other)
    return team


def _check_tool_names(supervisor: Supervisor, team: list[Any], more: list[Any]) -> None:
    tools = [*more, *(tool for member in team for tool in member.tools)]
    hosted = {tool.name for tool in tools if _guarded(tool, supervisor) is tool}
    supervisor.check_tool_names((tool.name for tool in tools), unguarded=hosted)


class _Run(RunHooks[Any]):
    """One run of the SDK's runner, and our hooks around those that it was given."""

    def __init__(self, own: RunHooks[Any], model: object) -> None:
        self.stack, self._own, self._model = ExitStack(), own, model
        self._reminders = Reminders[Any]()
        self._scopes: dict[Supervisor, Scope] = {}
        self._watcher: Supervisor | None = None
        self._call: ModelCall | None = None
        for name in vars(RunHooksBase).keys() - vars(_Run).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(own, name))

    def turn_of(self, agent: Any) -> None:
        """An agent that is handed off to works in the last one's scope, unless it has its own."""
        self._watcher = getattr(agent, "_nbtasks_supervisor", self._watcher)
        if self._watcher:
            if self._watcher not in self._scopes:
                running = self._watcher.running(agent.name or self._model_of(agent))
                self._scopes[self._watcher] = self.stack.enter_context(running)
            latest_scope.set(self._scopes[self._watcher])

    async def before_request(self, supervisor: Supervisor, items: list[Any]) -> None:
        try:
            self._call = await ModelCall(supervisor, with_news=bool(self._watcher)).__aenter__()
        except Halt as halt:
            raise RunStopped(str(halt.stopped), code=halt.stopped.code) from None
        news = self.stack.push(self._call).news
        self._reminders.insert(items, news and {"role": "user", "content": news})

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        if self._call:
            usage, cache = response.usage, response.usage.input_tokens_details
            written = getattr(cache, "cache_write_tokens", 0)
            tokens = tokens_from_total(
                usage.input_tokens, usage.output_tokens, cache.cached_tokens, written
            )
            text = "".join(ItemHelpers.extract_last_text(item) or "" for item in response.output)
            hint = "Give the agent model_settings=ModelSettings(include_usage=True)."
            self._call.report(self._model_of(agent), tokens, text, hint)
            self._call.__exit__()
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        # It has no one function to guard, and no way to tell the model of a refusal.
        if isinstance(tool, agents.ComputerTool) and (supervisor := supervising()):
            await supervisor.acall(GuardedCall(tool.name, {}), _nothing, Replies(_refuse))
        await self._own.on_tool_start(context, agent, tool)

    def _model_of(self, agent: Any) -> str | None:
        model = self._model or agent.model or get_default_model()
        name = getattr(model, "model", model)
        return name if isinstance(name, str) else None


async def _nothing() -> None:
    pass


def _refuse(text: str) -> None:
    raise RunStopped(text.removeprefix("Error: "), code="ended")


_current_run: ContextVar[_Run | None] = ContextVar("nbtasks_openai_run", default=None)


@around(agents.run.AgentRunner, "run")
@around(agents.run, "start_streaming")
async def _run(own: Any, *args: Any, **kwargs: Any) -> Any:
    hooks, config = kwargs.get("hooks") or RunHooksBase(), kwargs.get("run_config")
    if not isinstance(hooks, RunHooksBase):  # The SDK says what is wrong.
        return await own(*args, **kwargs)
    run = _Run(hooks, getattr(config, "model", None))
    with run.stack:
        run.stack.callback(_current_run.reset, _current_run.set(run))
        run.turn_of(kwargs.get("starting_agent") or args[1])
        return await own(*args, **{**kwargs, "hooks": run})


@around(agents.AgentBase, "get_all_tools")
async def _tools(own: Any, agent: Any, run_context: Any) -> list[Any]:
    """The runner asks at the start of each turn, in the context in which that turn then runs."""
    if run := _current_run.get():
        run.turn_of(agent)
    tools: list[Any] = await own(agent, run_context)
    if (supervisor := supervising()) is None:
        return [_with_guard(t, None) if has_approval(_function_of(t)) else t for t in tools]
    is_watched = getattr(agent, "_nbtasks_supervisor", None) is supervisor
    if is_watched:
        if supervisor.approve:
            team = _team(agent)
            served = [t for other in team[1:] for t in await other.get_mcp_tools(run_context)]
            _check_tool_names(supervisor, team, [*tools, *served])
        tools = [tool for tool in tools if tool.name not in supervisor.withheld_tools()]
    return [_guarded(tool, supervisor) for tool in tools]


# Not a hook, each of which runs in a context of its own.
@when_supervised(agents.run_internal.run_loop, "maybe_filter_model_input")
async def _before_request(supervisor: Supervisor, own: Any, **given: Any) -> Any:
    request = await own(**given)
    if run := _current_run.get():
        request.input = list(request.input)
        await run.before_request(supervisor, request.input)
    return request


def _guarded(tool: Any, supervisor: Supervisor) -> Any:
    """A copy that asks first, or the tool itself if it is not one that runs here."""

    def guard(function: Any, arguments_of: Callable[..., dict[str, Any]]) -> Any:
        async def run(*given: Any) -> Any:
            result = function(*given)
            return await result if inspect.isawaitable(result) else result

        return lambda *given: supervisor.acall(
            GuardedCall(tool.name, arguments_of(*given)), lambda: run(*given)
        )

    if isinstance(tool, FunctionTool):
        return _with_guard(tool, supervisor)
    guarded = copy.copy(tool)
    if isinstance(tool, agents.CustomTool):
        guarded.on_invoke_tool = guard(tool.on_invoke_tool, lambda _, text: {"input": text})
    elif isinstance(tool, agents.ShellTool | agents.LocalShellTool) and tool.executor:
        guarded.executor = guard(tool.executor, lambda request: _arguments_in(request.data.action))
    elif isinstance(tool, agents.ApplyPatchTool):
        edits = ("create_file", "update_file", "delete_file")
        guarded.editor = SimpleNamespace(
            **{e: guard(getattr(tool.editor, e), _arguments_in) for e in edits}
        )
    else:
        return tool
    return guarded


def _with_guard(tool: Any, supervisor: Supervisor | None) -> Any:
    """Of a function tool. The original keeps the time limit, which so starts after our wait."""

    async def invoke(context: Any, given: str) -> Any:
        try:
            arguments = dict(json.loads(given or "{}"))
        except (TypeError, ValueError):
            arguments = {"input": given}
        call = GuardedCall(tool.name, arguments, _function_of(tool))
        run = partial(invoke_function_tool, function_tool=tool, context=context, arguments=given)
        if supervisor is None:
            return await ask_first(call, run)
        # The SDK turns a tool's exception into this text before anyone else sees it.
        failure = default_tool_error_function(context, Exception())
        how = Replies(read=lambda result: (result, isinstance(result, str) and result == failure))
        return await supervisor.acall(call, run, how)

    guarded = copy.copy(tool)
    guarded.on_invoke_tool, guarded.timeout_seconds = invoke, None
    return guarded


def _function_of(tool: Any) -> Any:
    return getattr(tool, "__wrapped__", None)


def _arguments_in(action: Any) -> dict[str, Any]:
    names = getattr(action, "__dataclass_fields__", None) or vars(action)
    given = {
        name: getattr(action, name) for name in names if name not in ("ctx_wrapper", "call_id")
    }
    return {name: value for name, value in given.items() if value is not None}
