"""Supervision for a smolagents agent, through copies of its model and its tools."""

import copy
from collections.abc import Iterator
from typing import Any, NoReturn

import smolagents  # type: ignore[import-untyped]
from smolagents import ChatMessage, MessageRole

from nbtasks.agents.adapters import Reminders
from nbtasks.agents.metering import tokens_from_total
from nbtasks.agents.supervision import ASK_PERSON, Supervisor
from nbtasks.agents.tool_replies import Tool
from nbtasks.core.errors import Refused


def watch(agent: Any, supervisor: Supervisor, tools: list[Tool], instructions: str) -> None:
    named = {**agent.tools, **{f.__name__: smolagents.tool(f) for f in tools}}
    supervisor.check_tool_names(named.keys() - {"final_answer"})
    runs_code = isinstance(agent, smolagents.CodeAgent)
    agent.tools = {
        name: tool if name == "final_answer" else _supervised(tool, supervisor, runs_code)
        for name, tool in named.items()
    }
    agent.instructions = f"{agent.instructions or ''}\n\n{instructions}".lstrip()
    agent.model = _supervised_model(agent, supervisor)
    if runs_code:
        # Its limit on a block of code would count the wait for a person, and leave it running.
        agent.python_executor.timeout_seconds = None


def _supervised(tool: Any, supervisor: Supervisor, runs_code: bool) -> Any:
    def refuse(text: str) -> NoReturn:
        raise Refused(text)  # Or the code would go on as if the call had worked.

    wrapped = copy.copy(tool)
    own, instead = wrapped.forward, refuse if runs_code and tool.name != ASK_PERSON else str

    def forward(*args: Any, **kwargs: Any) -> Any:
        arguments = {**dict(zip(tool.inputs, args, strict=False)), **kwargs}
        return supervisor.call(tool.name, arguments, lambda: own(*args, **kwargs), instead=instead)

    wrapped.forward = forward
    return wrapped


def _supervised_model(agent: Any, supervisor: Supervisor) -> Any:
    own, model = agent.model, copy.copy(agent.model)  # Other agents may share the original.
    reminders, first_step = Reminders[Any](), None
    events: list[Any] = []

    def before(messages: list[Any]) -> list[Any]:
        nonlocal first_step
        if first_step is not (first_step := next(iter(agent.memory.steps), None)):
            reminders.clear()  # A new conversation.
        news = supervisor.block(supervisor.before_request(own.model_id))
        told = ChatMessage(MessageRole.USER, [{"type": "text", "text": news}]) if news else None
        reminders.insert(messages := list(messages), told)
        return messages

    def record(raw: Any, parts: list[Any]) -> None:
        counts = [part.token_usage for part in parts]
        cache = getattr(getattr(raw, "usage", None), "prompt_tokens_details", None)
        tokens = tokens_from_total(
            sum(count.input_tokens for count in counts if count),
            sum(count.output_tokens for count in counts if count),
            getattr(cache, "cached_tokens", 0),
            getattr(cache, "cache_write_tokens", 0),
        )
        name = getattr(raw, "model", None) or own.model_id
        hint = "Turn usage on in the model's server."
        text = "".join(part.content for part in parts if isinstance(part.content, str))
        supervisor.record_reply(name, tokens, getattr(raw, "id", None), hint, text)

    def generate(messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        reply = type(own).generate(model, before(messages), *args, **kwargs)
        record(reply.raw, [reply])
        return reply

    def generate_stream(messages: list[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        events.clear()
        parts = []
        for delta in type(own).generate_stream(model, before(messages), *args, **kwargs):
            parts.append(delta)
            yield delta
        record(events[-1] if events else None, parts)

    # A streamed reply loses its cached tokens, id and model, so they are read from the client.
    def retryer(send: Any, *args: Any, **kwargs: Any) -> Any:
        sent = own.retryer(send, *args, **kwargs)
        return keep_usage(sent) if kwargs.get("stream") else sent

    def keep_usage(stream: Any) -> Iterator[Any]:
        for event in stream:
            if getattr(event, "usage", None):
                events.append(event)
            yield event

    model.generate = generate
    if hasattr(own, "generate_stream"):
        model.generate_stream = generate_stream
    if hasattr(own, "retryer"):
        model.retryer = retryer
    return model
