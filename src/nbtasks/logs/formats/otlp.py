"""Decode OTLP JSON, with GenAI or OpenInference spans as each library writes them.

Each span is read by itself. `history/traces.py` then decides what counts, and in which session.
"""

import ast
import base64
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from nbtasks.core import tool_values
from nbtasks.core.errors import InvalidInput
from nbtasks.core.task_list import plan_tool
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import format, recorder
from nbtasks.logs.decoding.format import Fact, FactFormat, FactState, Match
from nbtasks.logs.decoding.values import count, dollars, scrubbed, seconds
from nbtasks.logs.formats import ANY_TOOLS
from nbtasks.logs.rows import TraceSpan

Events = list[tuple[str, Fields]]

_LITERAL_CHARACTERS = 100_000
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
# Some libraries follow the GenAI conventions in part, and keep the rest under their own names.
_NAMES = {
    # Vercel's AI SDK.
    "ai.toolCall.name": "gen_ai.tool.name",
    "ai.toolCall.args": "gen_ai.tool.call.arguments",
    "ai.toolCall.result": "gen_ai.tool.call.result",
    "ai.prompt.messages": "gen_ai.input.messages",
    "ai.response.text": "gen_ai.completion.0.content",
    "ai.usage.cachedInputTokens": "gen_ai.usage.cache_read.input_tokens",
    "ai.usage.inputTokenDetails.cacheWriteTokens": "gen_ai.usage.cache_creation.input_tokens",
    # Google's Agent Development Kit.
    "gcp.vertex.agent.tool_call_args": "gen_ai.tool.call.arguments",
    "gcp.vertex.agent.tool_response": "gen_ai.tool.call.result",
}
_TRACES = ("resourceSpans", "resource_spans", "batches")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")  # A collector can write all to one file.
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_KINDS: dict[str, Literal["model", "tool", "agent"]] = {
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
}
_COSTS = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
# The names of each count after `gen_ai.usage.`, and its name after `llm.token_count.`.
_COUNTS = {
    "prompt": ("input_tokens", "prompt_tokens"),
    "completion": ("output_tokens", "completion_tokens"),
    "prompt_details.cache_read": (
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "input_tokens.cached",
        "details.cache_read_tokens",
    ),
    "prompt_details.cache_write": (
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "details.cache_write_tokens",
    ),
    "total": ("total_tokens",),
    "completion_details.reasoning": (
        "reasoning.output_tokens",
        "reasoning_tokens",
        "output_tokens.reasoning",
        "details.reasoning_tokens",
    ),
}


class _Message(NamedTuple):
    role: str | None
    text: str
    calls: list[tuple[str | None, str, Any]]  # The id, tool and arguments of each.
    results: list[tuple[str, str]]  # The call's id and the text of each.


class _Read(NamedTuple):
    span: TraceSpan
    attributes: Fields
    events: Events
    error: str | None  # Empty for an error with no message.


class Traces(FactFormat[FactState]):
    name, agent = "otlp", None
    state_type, repeats_calls = FactState, True
    record_keys = (("resourceSpans",),)
    tools = ANY_TOOLS

    @staticmethod
    def recognise(record: Fields) -> Match:
        if "batches" in record:  # Grafana Tempo's name, and a common word.
            return Match.LIKELY if _field(_dig(record, "batches", 0), *_SCOPES) else Match.NO
        is_ours = isinstance(_field(record, *_TRACES, *_SCOPES, *_OTHER_SIGNALS), list)
        return Match.SURE if is_ours else Match.NO

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        return (fact for read in _spans(record)[0] for fact in _facts(read))

    def read(self, record: Fields) -> None:
        spans, unnamed = _spans(record)
        for read in spans:
            span, attributes = read.span, read.attributes
            named = as_id(_field(attributes, "gen_ai.conversation.id", "session.id"))
            draft = self.own_draft(named or span.trace)
            if span.id not in draft.state.seen:
                draft.state.seen[span.id] = span.time
                found = list(_facts(read))
                span.calls = [fact.id for fact in found if isinstance(fact, format.Called)]
                draft.part.spans.append(span)
                self.add_facts(draft, found)
            else:
                self.check_repeat(draft, "span", draft.state.seen[span.id], span.time)
        if unnamed:
            raise InvalidInput(
                f"{unnamed} of its spans lack a traceId or spanId, and were not used."
            )


def _field(fields: Any, *names: str) -> Any:
    fields = as_object(fields)
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _spans(record: Fields) -> tuple[list[_Read], int]:
    """The spans by their start, and how many have no ids."""
    found, unnamed = [], 0
    # Some receivers save each resource's spans as a record of their own.
    for batch in as_list(_field(record, *_TRACES)) or [record]:
        resource = _attributes(_dig(batch, "resource", "attributes"))
        service = first_text(resource, "service.name") or ""
        for scope in as_list(_field(batch, *_SCOPES)):
            library = as_object(_field(scope, "scope", "instrumentationLibrary"))
            for raw in as_list(_dig(scope, "spans")):
                if read := _read(as_object(raw), first_text(library, "name") or ""):
                    read.span.service = None if service.startswith("unknown_service") else service
                    found.append(read)
                else:
                    unnamed += 1
    return sorted(found, key=lambda read: read.span.time or 0.0), unnamed


def _attributes(pairs: Any) -> Fields:
    if isinstance(pairs, dict):
        return pairs
    keyed = ((first_text(pair, "key"), pair) for pair in map(as_object, as_list(pairs)))
    return {key: _value(pair.get("value")) for key, pair in keyed if key}


def _value(wrapped: Any) -> Any:
    if not isinstance(wrapped, dict):
        return wrapped
    kind, value = next(iter(wrapped.items()), ("", None))
    if kind.startswith("array"):
        return list(map(_value, as_list(_dig(value, "values"))))
    return _attributes(_dig(value, "values")) if kind.startswith("kvlist") else value


def _hex(value: Any, size: int) -> str | None:
    """OTLP asks for hex, but protobuf's own JSON writer gives base64."""
    text = as_id(value) or ""
    if len(text) == (size + 2) // 3 * 4 and text.endswith("="):
        with suppress(ValueError):
            text = base64.urlsafe_b64decode(text).hex()
    return text.lower() if text.strip("0") else None


def _read(raw: Fields, library: str) -> _Read | None:
    trace = _hex(_field(raw, "traceId", "trace_id"), 16)
    own = _hex(_field(raw, "spanId", "span_id"), 8)
    if not trace or not own:
        return None
    attributes = _conventional(_attributes(raw.get("attributes")))
    events = [
        (first_text(event, "name") or "", _attributes(event.get("attributes")))
        for event in map(as_object, as_list(raw.get("events")))
    ]
    # Early versions of Pydantic AI keep the events in an attribute.
    held = map(as_object, as_list(_parsed(attributes.get("events"))))
    events += [(first_text(event, "event.name") or "", event) for event in held]
    for name, body in events:
        if name.startswith(("gen_ai.content.", "gen_ai.client.")):
            attributes = body | attributes
    parent = _hex(_field(raw, "parentSpanId", "parent_span_id"), 8)
    span = TraceSpan(
        f"{trace}-{own}",
        trace,
        parent and f"{trace}-{parent}",
        _kind(attributes),
        first_text(raw, "name") or "",
        seconds(_field(raw, "startTimeUnixNano", "start_time_unix_nano")),
        seconds(_field(raw, "endTimeUnixNano", "end_time_unix_nano")),
    )
    span.agent = first_text(attributes, "gen_ai.agent.name", "agent.name", "agent_name")
    if span.kind == "agent" and not span.agent:
        span.agent = span.name.removeprefix("invoke_agent").removesuffix(".run").strip() or None
    if span.kind in ("model", "agent"):
        span.response = _response(attributes) if span.kind == "model" else None
        span.cost = dollars(_field(attributes, *_COSTS))
        span.meter, span.has_cache_apart = library, _has_cache_apart(attributes, library)
    return _Read(span, attributes, events, _error(as_object(raw.get("status")), attributes, events))


def _kind(attributes: Fields) -> Literal["model", "tool", "agent", "other"]:
    if stated := first_text(attributes, *_KIND_KEYS):
        return _KINDS.get(stated.lower(), "other")
    # Early versions of the conventions name no operation.
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "model" if first_text(attributes, *_MODELS) else "other"


def _error(status: Fields, attributes: Fields, events: Events) -> str | None:
    if status.get("code") not in (2, "2", "STATUS_CODE_ERROR") and not attributes.get("error.type"):
        return None
    raised = (first_text(body, "exception.message") for _, body in events)
    reason = first_text(status, "message") or next(filter(None, raised), None)
    return reason or first_text(attributes, "error.type") or ""


def _response(attributes: Fields) -> str | None:
    """OpenInference has no attribute for this id. It is in the reply as each library keeps it."""
    if named := as_id(attributes.get("gen_ai.response.id")):
        return named
    reply = _parsed(attributes.get("output.value"))
    message = _dig(reply, "generations", 0, 0, "message", "kwargs")
    holders = (reply, _dig(message, "response_metadata"), _dig(reply, "llm_output"))
    return next(filter(None, (as_id(_dig(holder, "id")) for holder in holders)), None)


def _counts(attributes: Fields) -> list[int]:
    """Input, output with its thinking, cache reads, cache writes, and the total."""
    given, output, read, written, total, thinking = (
        count(_field(attributes, f"llm.token_count.{name}", *(f"gen_ai.usage.{n}" for n in names)))
        for name, names in _COUNTS.items()
    )
    # Gemini counts thinking apart from the output, and some libraries pass that on.
    if thinking > output or total - given - output - thinking in (0, read + written):
        output += thinking
    return [given, output, read, written, total]


def _has_cache_apart(attributes: Fields, library: str) -> bool:
    """Both conventions count cached tokens as input, but some libraries pass Anthropic's count."""
    given, output, read, written, total = _counts(attributes)
    provider = (first_text(attributes, "llm.provider") or "").lower()
    if library.endswith(".agno") and provider.startswith(("anthropic", "aws")):
        return True
    return read + written > given or given + output < total == given + output + read + written


def _facts(read: _Read) -> Iterator[Fact]:
    span, attributes, events, _ = read
    if span.kind == "tool":
        yield from _tool_facts(read)
        return
    if span.kind == "other" and span.parent:
        return
    messages = _inputs(attributes, events)
    asked = _last_asked(messages)
    if span.kind != "model":
        asked = asked or _request(attributes.get("input.value"))
    for message in reversed(messages):  # Earlier results were in earlier requests.
        if not message.results:
            break
        yield from (format.Returned(name, span.time, "ok", text) for name, text in message.results)
    if asked:
        yield format.Asked(span.id, span.time, [asked])
    given, output, cached, written, _ = _counts(attributes)
    tokens, is_model = (given, output, cached, written), span.kind == "model"
    if (any(tokens) and span.kind == "agent") or (is_model and (any(tokens) or read.error is None)):
        model = first_text(attributes, *_MODELS)
        yield format.Replied(span.id, span.time, span.end_time, model, tokens, 0.0, not any(tokens))
    if is_model:
        yield from _answer_facts(read)


def _answer_facts(read: _Read) -> Iterator[Fact]:
    span, answers = read.span, _outputs(read.attributes, read.events)
    yield format.Answered(span.id, span.end_time, "\n".join(a.text for a in answers if a.text))
    for place, (name, tool, given) in enumerate(call for a in answers for call in a.calls):
        yield format.Called(name or f"{span.id}-{place}", span.end_time, tool, _given(tool, given))
    if read.error is not None:
        yield format.Happened(f"{span.id}-error", span.end_time, "api_error", read.error or None)


def _given(tool: str, value: Any) -> Fields:
    value = _parsed(value)
    if not isinstance(value, dict):  # LangChain unwraps a lone argument.
        key = "command" if ANY_TOOLS.get(tool) == "shell" else "input"
        return {} if value in (None, "") else {key: value}
    if "input_str" in value and "tags" in value:  # OpenLLMetry keeps LangChain's whole callback.
        return _given(tool, value.get("inputs") or value["input_str"])
    if isinstance(value.get("kwargs"), dict) and "args" in value:  # smolagents, and OpenLLMetry.
        return value["kwargs"] or _given(tool, _dig(value, "args", 0))
    return value


def _tool_facts(read: _Read) -> Iterator[Fact]:
    span, attributes, events, error = read
    tool = first_text(attributes, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    tool = tool or span.name.removeprefix("execute_tool ") or "unknown"
    given, result = (
        _field(
            attributes, f"gen_ai.tool.call.{name}", f"{way}.value", f"traceloop.entity.{way}", old
        )
        for name, way, old in (
            ("arguments", "input", "tool_arguments"),
            ("result", "output", "tool_response"),
        )
    )
    if given is None:  # Strands tells both in events.
        sent = (body.get("content") for name, body in events if name == "gen_ai.tool.message")
        given = next(sent, None)
    if result is None:
        result = next((answer.text for answer in _outputs(attributes, events)), None)
    value = _parsed(result)
    if isinstance(value, dict) and value.keys() == {"output", "kwargs"}:  # OpenLLMetry's wrapper.
        value = _parsed(result := value["output"])
    # LangChain wraps a result in a message, which can tell of an error that was caught.
    value = _dig(value, "update", "messages", 0) or value
    message = as_object(_field(value, "data", "kwargs")) or as_object(value)
    if "tool_call_id" in message:
        result = result_text(message)
        error = result if message.get("status") == "error" else error
    elif plan_tool(tool):
        result = value  # It may be as Python prints it.
    yield format.Called(span.id, span.time, tool, _given(tool, given))
    text = _as_text(result) or error or ""
    yield format.Returned(span.id, span.end_time, "ok" if error is None else "failed", text)


def _parsed(value: Any) -> Any:
    """The object or array that a text spells in JSON, or as Python prints it. Nothing is run."""
    value = tool_values.unpacked(value)
    if isinstance(value, str) and value[:2] in ("{'", "[{") and len(value) < _LITERAL_CHARACTERS:
        try:
            with warnings.catch_warnings(action="ignore"):
                value = json.loads(json.dumps(ast.literal_eval(value)))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
    return scrubbed(value)


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _dig(value: Any, *path: str | int) -> Any:
    for key in path:
        if isinstance(key, int):
            value = next(iter(as_list(value)), None)
        else:
            value = as_object(value).get(key)
    return value


def _inputs(attributes: Fields, events: Events) -> list[_Message]:
    found = _listed(attributes, "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt")
    roles = ((_MESSAGE_EVENT.fullmatch(name), body) for name, body in events)
    return list(map(_message, found or [body | {"role": role[1]} for role, body in roles if role]))


def _outputs(attributes: Fields, events: Events) -> list[_Message]:
    names = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
    choices = [body for name, body in events if name == "gen_ai.choice"]
    return list(map(_message, _listed(attributes, *names) or choices))


def _request(value: Any) -> str:
    """What an agent was asked, from the input of its run."""
    value = _parsed(value)
    if isinstance(value, dict):
        keys = ("messages", "task", "input", "prompt", "query", "question", "user_msg")
        value = next((value[key] for key in keys if value.get(key)), None)
    if isinstance(value, list):
        return _last_asked(list(map(_message, value[-1:])))
    return value if isinstance(value, str) else ""


def _last_asked(messages: list[_Message]) -> str:
    """The user's words, if these messages end with them or with the client's notices after them."""
    ending = takewhile(lambda one: one.role == "user" and not one.results, reversed(messages))
    return next((one.text for one in ending if recorder.prompt_text([one.text])), "")


def _listed(attributes: Fields, *names: str) -> list[Any]:
    """A list that is one attribute, or is spread over many as `name.0.role`."""
    for name in names:
        if found := as_list(_parsed(attributes.get(name))):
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


def _message(value: Any) -> _Message:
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
        (name, _as_text(block.get("response", block.get("result"))))
        for block in blocks
        if block.get("type") == "tool_call_response" and (name := as_id(block.get("id")))
    ]
    answered = fields.get("tool_call_id") or (fields.get("id") if role == "tool" else None)
    if not results and (name := as_id(answered)):
        results = [(name, text)]
    return _Message(_ROLES.get(role or "", role), text, list(map(_call, asked)), results)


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
    fields = as_object(_dig(value, "tool_call")) or as_object(value)
    function = as_object(fields.get("function")) or fields
    tool = first_text(function, "name") or "unknown"
    return as_id(fields.get("id")), tool, function.get("arguments")


def _conventional(attributes: Fields) -> Fields:
    """The same attributes, also under the names that the conventions give them."""
    if attributes.get("gen_ai.tool.name") == "(merged tools)":  # Google's sum of parallel calls.
        return {}
    found = {name: attributes[own] for own, name in _NAMES.items() if own in attributes}
    if asked := as_list(as_object(attributes.get("gcp.vertex.agent.llm_request")).get("contents")):
        found["gen_ai.input.messages"] = asked
    if said := as_object(attributes.get("gcp.vertex.agent.llm_response")).get("content"):
        found["gen_ai.output.messages"] = [said]
    return found | attributes
