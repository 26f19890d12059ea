"""Supervision for a smolagents agent, through copies of its model and its tools."""

import copy
import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import smolagents  # type: ignore[import-untyped]
from smolagents import ChatMessage, CodeAgent, LocalPythonExecutor, MessageRole, MultiStepAgent
from smolagents.local_python_executor import ExecutionTimeoutError  # type: ignore[import-untyped]

from nbtasks.agents.adapters import (
    ModelCall,
    Reminders,
    run_under,
    tokens_from_total,
)
from nbtasks.agents.supervision import Supervisor, supervising
from nbtasks.agents.tool_calls import GuardedCall, Replies, acting_as
from nbtasks.agents.tool_replies import ASK_PERSON, Tool
from nbtasks.board.waiting import stopwatches
from nbtasks.core.errors import Refused
from nbtasks.meter.scope import Halt
from nbtasks.meter.threads import around


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool]) -> None:
    ours = {function.__name__: smolagents.tool(function) for function in tools}
    local, remote = set(ours), set[str]()
    for member in _team(agent):
        is_local = getattr(member, "executor_type", "local") == "local"
        (local if is_local else remote).update(member.tools.keys() - {"final_answer"})
    supervisor.check_tool_names(local, unguarded=remote)
    agent.tools |= ours
    agent._nbtasks_tools = ours


def _team(agent: Any) -> Iterator[Any]:
    yield agent
    for member in agent.managed_agents.values():
        yield from _team(member)


@around(MultiStepAgent, "run")
def _equip(own: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
    supervisor, instructions = vars(agent).get("_nbtasks_supervisor"), agent.instructions
    if supervisor:
        withheld, tools = supervisor.withheld_tools(), agent._nbtasks_tools | agent.tools
        agent.tools = {name: tool for name, tool in tools.items() if name not in withheld}
        if ours := supervisor.instructions_for_run():
            agent.instructions = f"{instructions or ''}\n\n{ours}".lstrip()
    if supervisor or supervising():
        agent.tools = {name: _guarded(tool, agent) for name, tool in agent.tools.items()}
        agent.model = _metered(agent)
    try:
        return own(agent, *args, **kwargs)
    finally:
        agent.instructions = instructions


@around(MultiStepAgent, "_run_stream")
def _run(own: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
    if supervisor := vars(agent).get("_nbtasks_supervisor"):
        name = agent.name or getattr(agent.model, "model_id", None)
        return run_under(supervisor, name, own(agent, *args, **kwargs))
    return own(agent, *args, **kwargs)


@around(LocalPythonExecutor, "__call__")
def _run_code(own: Any, executor: Any, code_action: str) -> Any:
    """smolagents too lets a slow block of code end before it raises, but it counts our waits."""
    limit, executor.timeout_seconds = executor.timeout_seconds, None
    began, waits, supervisor = time.monotonic(), list[float](), supervising()
    token = stopwatches.set((*stopwatches.get(), waits))
    try:
        with acting_as(supervisor.agent.author) if supervisor else nullcontext():
            output = own(executor, code_action)
    finally:
        stopwatches.reset(token)
        executor.timeout_seconds = limit
    if limit is not None and time.monotonic() - began - sum(waits) > limit:
        raise ExecutionTimeoutError(f"The code ran for longer than its limit of {limit} seconds.")
    return output


def _guarded(tool: Any, agent: Any) -> Any:
    if tool.name == "final_answer" or vars(tool).get("_nbtasks_agent") is agent:
        return tool
    own = vars(tool).get("_nbtasks_forward", tool.forward)

    def refuse(text: str) -> NoReturn:
        raise Refused(text)  # Or the code would go on as if the call had worked.

    @functools.wraps(own)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if (supervisor := supervising()) is None:
            return own(*args, **kwargs)
        call = GuardedCall(tool.name, {**dict(zip(tool.inputs, args, strict=False)), **kwargs}, own)
        instead = refuse if isinstance(agent, CodeAgent) and tool.name != ASK_PERSON else str
        return supervisor.call(call, lambda: own(*args, **kwargs), Replies(instead))

    guarded = copy.copy(tool)
    vars(guarded).update(forward=forward, _nbtasks_forward=own, _nbtasks_agent=agent)
    return guarded


def _metered(agent: Any) -> Any:
    if vars(agent.model).get("_nbtasks_agent") is agent:
        return agent.model
    own = vars(agent.model).get("_nbtasks_model", agent.model)  # Other agents may share it.
    reminders, first_step = Reminders[Any](), None

    @contextmanager
    def model_call(supervisor: Supervisor, messages: list[Any]) -> Iterator[ModelCall]:
        nonlocal first_step
        if first_step is not (first_step := next(iter(agent.memory.steps), None)):
            reminders.clear()  # A new conversation.
        is_watched = vars(agent).get("_nbtasks_supervisor") is supervisor
        try:
            with ModelCall(supervisor, own.model_id, with_news=is_watched) as call:
                content = [{"type": "text", "text": call.news}]
                reminders.insert(messages, call.news and ChatMessage(MessageRole.USER, content))
                yield call
                _report(call, own.model_id)
        except Halt as halt:
            raise halt.stopped from None  # smolagents raises its own error from this one.

    def generate(messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        if (supervisor := supervising()) is None:
            return own.generate(messages, *args, **kwargs)
        with model_call(supervisor, messages := list(messages)) as call:
            call.parts.append(own.generate(messages, *args, **kwargs))
        return call.parts[0]

    def generate_stream(messages: list[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        if (supervisor := supervising()) is None:
            yield from own.generate_stream(messages, *args, **kwargs)
            return
        with model_call(supervisor, messages := list(messages)) as call:
            yield from call.keeping(own.generate_stream(messages, *args, **kwargs))

    model = copy.copy(own)
    vars(model).update(generate=generate, _nbtasks_model=own, _nbtasks_agent=agent)
    if hasattr(own, "generate_stream"):
        model.generate_stream = generate_stream
    return model


def _report(call: ModelCall, model: str | None) -> None:
    counts = [part.token_usage for part in call.parts if part.token_usage]
    given, made = sum(n.input_tokens for n in counts), sum(n.output_tokens for n in counts)
    text = "".join(part.content for part in call.parts if isinstance(part.content, str))
    call.report(model, tokens_from_total(given, made, 0, 0), text)
