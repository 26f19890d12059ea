"""The messages, arguments and results in a span, as each convention and library writes them."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, unpacked
from nbtasks.logs.decoding import prompt_text
from nbtasks.logs.decoding.values import scrubbed

Events = list[tuple[str, Fields]]

_LITERAL_CHARACTERS = 100_000
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


class Message(NamedTuple):
    role: str | None
    text: str
    calls: list[tuple[str | None, str, Any]]  # The id, tool and arguments of each.
    results: list[tuple[str, str]]  # The call's id and the text of each.


def parsed(value: Any) -> Any:
    """The object or array that a text spells in JSON, or as Python prints it. Nothing is run."""
    value = unpacked(value)
    if isinstance(value, str) and value[:2] in ("{'", "[{") and len(value) < _LITERAL_CHARACTERS:
        try:
            with warnings.catch_warnings(action="ignore"):
                value = json.loads(json.dumps(ast.literal_eval(value)))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
    return scrubbed(value)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def dig(value: Any, *path: str | int) -> Any:
    for key in path:
        if isinstance(key, int):
            value = next(iter(as_list(value)), None)
        else:
            value = as_object(value).get(key)
    return value


def inputs(attributes: Fields, events: Events) -> list[Message]:
    found = _listed(attributes, "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt")
    roles = ((_MESSAGE_EVENT.fullmatch(name), body) for name, body in events)
    return list(map(_message, found or [body | {"role": role[1]} for role, body in roles if role]))


def outputs(attributes: Fields, events: Events) -> list[Message]:
    names = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
    choices = [body for name, body in events if name == "gen_ai.choice"]
    return list(map(_message, _listed(attributes, *names) or choices))


def request(value: Any) -> str:
    """What an agent was asked, from the input of its run."""
    value = parsed(value)
    if isinstance(value, dict):
        keys = ("messages", "task", "input", "prompt", "query", "question", "user_msg")
        value = next((value[key] for key in keys if value.get(key)), None)
    if isinstance(value, list):
        return last_asked(list(map(_message, value[-1:])))
    return value if isinstance(value, str) else ""


def last_asked(messages: list[Message]) -> str:
    """The user's words, if these messages end with them or with the client's notices after them."""
    ending = takewhile(lambda one: one.role == "user" and not one.results, reversed(messages))
    return next((one.text for one in ending if prompt_text.asked([one.text])), "")


def _listed(attributes: Fields, *names: str) -> list[Any]:
    """A list that is one attribute, or is spread over many as `name.0.role`."""
    for name in names:
        if found := as_list(parsed(attributes.get(name))):
            return found
        tree: Fields = {}
        for key in [key for key in attributes if key.startswith(f"{name}.")]:
            *path, last = key[len(name) + 1 :].split(".")
            holder = tree
            for level in path:
                if not isinstance(holder.get(level), dict):
                    holder[level] = {}
                holder = holder[level]
            holder[last] = attributes[key]
        if found := _items(tree):
            return found
    return []


def _items(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return as_list(value)
    return [value[key] for key in sorted(filter(str.isdecimal, value), key=lambda k: (len(k), k))]


def _message(value: Any) -> Message:
    if isinstance(value, list) and len(value) == 2:  # LangChain takes a pair, or bare words.
        value = {"role": value[0], "content": value[1]}
    elif isinstance(value, str):
        value = {"role": "user", "content": value}
    fields = as_object(value)
    for wrapper in ("message", "data", "kwargs"):
        fields = fields | as_object(fields.get(wrapper))
    role = first_text(fields, "role", "type")
    content = next(filter(None, map(fields.get, ("parts", "contents", "content", "message"))), None)
    blocks = [as_object(b.get("message_content")) or b for b in _blocks(content)]
    texts = (first_text(b, "text", "content") for b in blocks if b.get("type") in (None, "text"))
    text = "\n".join(filter(None, texts))
    asked = [
        *_items(fields.get("tool_calls")),
        *(b for b in blocks if b.get("type") == "tool_call"),
    ]
    results = [
        (name, as_text(block.get("response", block.get("result"))))
        for block in blocks
        if block.get("type") == "tool_call_response" and (name := as_id(block.get("id")))
    ]
    answered = fields.get("tool_call_id") or (fields.get("id") if role == "tool" else None)
    if not results and (name := as_id(answered)):
        results = [(name, text)]
    return Message(_ROLES.get(role or "", role), text, list(map(_call, asked)), results)


def _blocks(content: Any) -> Iterator[Fields]:
    """Content is words, or blocks, which may be packed as JSON text."""
    items = _items(content)
    is_blocks = all(
        isinstance(item, dict) and not {"type", "text", "toolUse", "toolResult"}.isdisjoint(item)
        for item in items
    )
    if isinstance(content, str) and not (items and is_blocks):
        items = [content]
    for item in scrubbed(items):
        yield {"text": item} if isinstance(item, str) else as_object(item)


def _call(value: Any) -> tuple[str | None, str, Any]:
    fields = as_object(dig(value, "tool_call")) or as_object(value)
    function = as_object(fields.get("function")) or fields
    tool = first_text(function, "name") or "unknown"
    return as_id(fields.get("id")), tool, function.get("arguments")
