"""Read a model's reply, whole or streamed: its tokens, what decides their price, its message."""

import base64
import json
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.meter.endpoints import Api
from nbtasks.meter.prices import PLAIN_TERMS, Terms
from nbtasks.meter.scope import Tokens

EVENT_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?(.*)", re.M)
_GEMINI_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


@dataclass
class Reply:
    id: str | None = None
    model: str | None = None
    tokens: Tokens | None = None
    terms: Terms = PLAIN_TERMS
    media: dict[str, int] = field(default_factory=dict)  # Among `tokens`, as in `MEDIA_RATES`.
    messages: list[Fields] = field(default_factory=list)  # As the next request would hold them.
    other_runs: list["Reply"] = field(default_factory=list)  # Billed beside `tokens`.
    is_finished: bool = False  # The model has said why it stopped.
    is_error: bool = False
    is_streamed: bool = False


def loaded(data: Any) -> Any:
    """The value of JSON, or None. Only the standard library takes a lone surrogate."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        try:
            return json.loads(bytes(data))
        except (ValueError, RecursionError):
            return None


def events_in(stream: bytes) -> Iterator[Fields]:
    for event in EVENT_END.split(stream):
        if isinstance(value := loaded(b"\n".join(_DATA.findall(event))), dict):
            yield value


def _aws_events_in(stream: bytes) -> Iterator[Fields]:
    """Each frame is two lengths, a checksum, headers, JSON and another checksum."""
    start = 0
    while start + 12 <= len(stream):
        size, headers_size = struct.unpack_from(">II", stream, start)
        event = as_object(loaded(stream[start + 12 + headers_size : start + size - 4]))
        wrapped = first_text(event, "bytes")  # The model's own event, from InvokeModel.
        yield as_object(loaded(base64.b64decode(wrapped))) if wrapped else event
        start += max(size, 16)


def read_reply(api: Api, data: bytes) -> Reply:
    """All that `data` tells, which may be only the start of a reply."""
    read, join = _APIS[api]
    whole = loaded(data) if data[:100].lstrip().startswith((b"{", b"[")) else None
    streamed = _aws_events_in(data) if data.startswith(b"\0") else events_in(data)
    # Without `alt=sse`, Gemini streams one JSON array.
    events = [] if isinstance(whole, dict) else _objects(whole) or list(streamed)
    body = whole if isinstance(whole, dict) else join(events)
    reply = read(body)
    reply.id = first_text(body, "id", "responseId")
    reply.model = first_text(body, "model", "modelVersion")
    reply.terms = reply.terms._replace(billed=_billed(as_object(body.get("usage"))))
    reply.is_streamed = bool(events)
    reply.is_error = any(part.get("error") for part in (body, *events))
    return reply


def _objects(value: Any) -> list[Fields]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def _count(fields: Any, *names: str) -> int:
    counts = map(as_object(fields).get, names)
    return next((int(n) for n in counts if isinstance(n, int | float) and 0 < n < 1e10), 0)


def _tokens(all_input: int, output: int, read: int, written: int = 0) -> Tokens | None:
    """Servers that do not count give zeros."""
    if not all_input and not output:
        return None
    return Tokens(max(0, all_input - read - written), output, read, written)


def _billed(usage: Fields) -> float | None:
    if ticks := usage.get("cost_in_usd_ticks"):  # xAI.
        return _dollars(ticks, 1e10)
    stated = usage.get("cost")  # A number from OpenRouter, an object from Perplexity.
    cost = _dollars(stated.get("total_cost") if isinstance(stated, dict) else stated)
    if cost is not None and usage.get("is_byok"):  # The provider bills the user's own key too.
        cost += _dollars(as_object(usage.get("cost_details")).get("upstream_inference_cost")) or 0
    return cost


def _dollars(value: Any, unit: float = 1) -> float | None:
    return value / unit if isinstance(value, int | float) and 0 <= value / unit < 1e9 else None


def _read_openai(body: Fields) -> Reply:
    """Chat Completions, Responses and embeddings."""
    usage = as_object(body.get("usage") or as_object(body.get("x_groq")).get("usage"))
    names = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
    details = next(filter(None, map(usage.get, names)), None)
    made = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    given, total = _count(usage, "prompt_tokens", "input_tokens"), _count(usage, "total_tokens")
    output = _count(usage, "completion_tokens", "output_tokens")
    given = given or max(0, total - output)
    read = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    written = _count(details, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    # xAI and Gemini count reasoning only in the total.
    reply = Reply(tokens=_tokens(given, max(output, total - given), read, written))
    for medium in ("audio", "image"):
        reply.media[f"input_{medium}"] = _count(details, f"{medium}_tokens")
        reply.media[f"output_{medium}"] = _count(made, f"{medium}_tokens")
    choices, items = _objects(body.get("choices")), _objects(body.get("output"))
    said = (as_object(c.get("message")) or {"content": c.get("text")} for c in choices)
    reply.messages = [{"role": "assistant"} | message for message in (*said, *items)]
    searches = sum(item.get("type") == "web_search_call" for item in items)
    reply.terms = Terms(tier=first_text(body, "service_tier"), searches=searches)
    reply.is_finished = any(choice.get("finish_reason") for choice in choices)
    return reply


def _read_media(body: Fields) -> Reply:
    """Images and transcriptions, whose usage comes last."""
    reply = _read_openai(body)
    if reply.tokens and ("data" in body or "b64_json" in body):
        reply.media["output_image"] = reply.media["output_image"] or reply.tokens.output_tokens
    reply.messages = [{"role": "assistant", "content": body.get("text")}]
    reply.is_finished = bool(reply.tokens)
    return reply


def _join_chat(chunks: list[Fields]) -> Fields:
    """Some servers put a running total in every chunk, so the last usage counts."""
    body: Fields = {}
    deltas: dict[int, list[Fields]] = {}
    reasons: dict[int, Any] = {}
    for chunk in chunks:
        body.update({name: value for name, value in chunk.items() if value})
        for choice in _objects(chunk.get("choices")):
            place = _count(choice, "index")
            delta = as_object(choice.get("delta")) or {"content": choice.get("text")}
            deltas.setdefault(place, []).append(delta)
            reasons[place] = choice.get("finish_reason") or reasons.get(place)
    choices = [{"message": _join_deltas(deltas[n]), "finish_reason": reasons[n]} for n in deltas]
    return body | {"choices": choices}


def _join_deltas(deltas: list[Fields]) -> Fields:
    calls: list[Fields] = []
    latest: dict[int, Fields] = {}
    for piece in (piece for delta in deltas for piece in _objects(delta.get("tool_calls"))):
        place, function = _count(piece, "index"), as_object(piece.get("function"))
        # Some servers give every call the index 0.
        if place not in latest or (piece.get("id") and piece["id"] != latest[place]["id"]):
            latest[place] = {"id": piece.get("id"), "name": function.get("name"), "arguments": ""}
            calls.append(latest[place])
        latest[place]["arguments"] += first_text(function, "arguments") or ""
    text = "".join(first_text(delta, "content", "refusal") or "" for delta in deltas)
    return {"content": text, "tool_calls": calls}


def _join_responses(events: list[Fields]) -> Fields:
    body: Fields = {}
    items: list[Any] = []
    words: list[str] = []
    for event in events:
        body = as_object(event.get("response")) or body
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
            words.clear()
        elif event.get("type") == "response.output_text.delta":
            words.append(first_text(event, "delta") or "")
    return body | {"output": body.get("output") or [*items, {"content": "".join(words)}]}


def _read_messages(body: Fields) -> Reply:
    usage = as_object(body.get("usage"))
    tier = "fast" if usage.get("speed") == "fast" else first_text(usage, "service_tier")
    terms = Terms(tier=tier, is_regional=usage.get("inference_geo") == "us")
    reply = _anthropic_run(usage, terms)
    # The usage leaves out an advisor's runs, a compaction, and a model that a fallback replaced.
    runs = _objects(usage.get("iterations"))
    is_fallback = bool(runs) and runs[-1].get("type") == "fallback_message"
    answering = "fallback_message" if is_fallback else "message"
    for run in runs:
        kind = run.get("type") or "message"
        if kind != answering and (kind != "message" or _count(run, "output_tokens")):
            is_same_model = run.get("model") in (None, body.get("model"))
            own_terms = terms if is_same_model else terms._replace(tier=None)
            reply.other_runs.append(_anthropic_run(run, own_terms))
    reply.messages = [{"role": "assistant", "content": body.get("content")}]
    reply.is_finished = bool(body.get("stop_reason"))
    return reply


def _anthropic_run(usage: Fields, terms: Terms) -> Reply:
    read = _count(usage, "cache_read_input_tokens")
    written = _count(usage, "cache_creation_input_tokens")
    given, output = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    tokens = _tokens(given + read + written, output, read, written)
    hourly = _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    searches = _count(usage.get("server_tool_use"), "web_search_requests")
    terms = terms._replace(cache_write_1h=hourly, searches=searches)
    return Reply(None, first_text(usage, "model"), tokens, terms)


def _join_messages(events: list[Fields]) -> Fields:
    body: Fields = {}
    usage: Fields = {}
    blocks: dict[int, tuple[Fields, list[str]]] = {}
    for event in events:
        kind, place, delta = event.get("type"), _count(event, "index"), event.get("delta")
        if kind in ("message_start", "message_delta"):
            body |= as_object(event.get("message") or delta)
            used = as_object(event.get("usage") or as_object(event.get("message")).get("usage"))
            usage |= {name: value for name, value in used.items() if value}
        elif kind == "content_block_start":
            blocks[place] = as_object(event.get("content_block")), []
        elif kind == "content_block_delta" and place in blocks:
            blocks[place][1].append(first_text(as_object(delta), "text", "partial_json") or "")
    for block, pieces in blocks.values():
        if text := "".join(pieces):
            block["input" if "input" in block else "text"] = text
    return body | {"usage": usage, "content": [block for block, _ in blocks.values()]}


def _read_gemini(body: Fields) -> Reply:
    usage, candidates = as_object(body.get("usageMetadata")), _objects(body.get("candidates"))
    given = _count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount")
    for prediction in _objects(body.get("predictions")):  # Vertex's embeddings.
        given += _count(as_object(prediction.get("embeddings")).get("statistics"), "token_count")
    output = _count(usage, "candidatesTokenCount") + _count(usage, "thoughtsTokenCount")
    reply = Reply(tokens=_tokens(given, output, _count(usage, "cachedContentTokenCount")))
    lists = ("promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails")
    reply.media = _google_media(usage, lists, "tokenCount")
    traffic = first_text(usage, "trafficType") or ""
    reply.terms = Terms(tier=_GEMINI_TIERS.get(traffic) or first_text(usage, "serviceTier"))
    reply.messages = [as_object(c.get("content")) | {"role": "model"} for c in candidates]
    is_blocked = "blockReason" in as_object(body.get("promptFeedback"))
    reply.is_finished = is_blocked or any(c.get("finishReason") for c in candidates)
    return reply


def _google_media(usage: Fields, lists: tuple[str, ...], count: str) -> dict[str, int]:
    """`lists` name the tokens by modality: of all input, of the cached part, and of the output."""
    given, read, made = (
        {str(part.get("modality")).lower(): _count(part, count) for part in _objects(usage.get(n))}
        for n in lists
    )
    media = {}
    for medium in ("audio", "image"):
        media[f"input_{medium}"] = max(0, given.get(medium, 0) - read.get(medium, 0))
        media[f"cache_{medium}_read"] = read.get(medium, 0)
        media[f"output_{medium}"] = made.get(medium, 0)
    return media


def _join_gemini(chunks: list[Fields]) -> Fields:
    body = {name: value for chunk in chunks for name, value in chunk.items() if value}
    return body | {"candidates": [c for chunk in chunks for c in _objects(chunk.get("candidates"))]}


def _read_interaction(body: Fields) -> Reply:
    usage = as_object(body.get("usage"))
    given = _count(usage, "total_input_tokens") + _count(usage, "total_tool_use_tokens")
    output = _count(usage, "total_output_tokens") + _count(usage, "total_thought_tokens")
    reply = Reply(tokens=_tokens(given, output, _count(usage, "total_cached_tokens")))
    lists = ("input_tokens_by_modality", "cached_tokens_by_modality", "output_tokens_by_modality")
    reply.media = _google_media(usage, lists, "tokens")
    reply.terms = Terms(tier=first_text(body, "service_tier"))
    reply.is_finished = bool(reply.tokens)
    return reply


def _join_interaction(events: list[Fields]) -> Fields:
    return {name: value for e in events for name, value in as_object(e.get("interaction")).items()}


def _read_bedrock(body: Fields) -> Reply:
    """Converse, and the counts that InvokeModel adds to the stream of any model."""
    metrics = body.get("amazon-bedrock-invocationMetrics")
    usage = as_object(metrics or body.get("usage"))
    given, output, read, written = (
        _count(usage, f"{kind}Tokens", f"{kind}TokenCount")
        for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    reply = Reply(tokens=_tokens(given + read + written, output, read, written))
    hourly = (part for part in _objects(usage.get("cacheDetails")) if part.get("ttl") == "1h")
    reply.terms = Terms(
        tier=first_text(as_object(body.get("serviceTier")), "type"),
        cache_write_1h=sum(_count(part, "inputTokens") for part in hourly),
    )
    reply.messages = [as_object(as_object(body.get("output")).get("message"))]
    reply.is_finished = bool(metrics or body.get("stopReason"))
    return reply


def _join_bedrock(events: list[Fields]) -> Fields:
    blocks: dict[int, Fields] = {}
    for event in events:
        part = as_object(event.get("start") or event.get("delta"))
        block = blocks.setdefault(_count(event, "contentBlockIndex"), {})
        if piece := as_object(part.get("toolUse")):
            use = block.setdefault("toolUse", piece | {"input": ""})
            use["input"] += first_text(piece, "input") or ""
        elif text := first_text(part, "text"):
            block["text"] = block.get("text", "") + text
    body = {name: value for event in events for name, value in event.items()}
    return body | {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}}


# For each API: how to read a whole body, and how to make one from the events of a stream.
_APIS: dict[Api, tuple[Callable[[Fields], Reply], Callable[[list[Fields]], Fields]]] = {
    "chat": (_read_openai, _join_chat),
    "responses": (_read_openai, _join_responses),
    "embeddings": (_read_openai, _join_chat),
    "media": (_read_media, _join_chat),
    "messages": (_read_messages, _join_messages),
    "gemini": (_read_gemini, _join_gemini),
    "interactions": (_read_interaction, _join_interaction),
    "bedrock": (_read_bedrock, _join_bedrock),
}
