"""`claude -p --output-format stream-json`, and the messages of the Agent SDKs."""

from __future__ import annotations

from typing import Any

import msgspec

from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.shapes import count, seconds, to_record
from nbtasks.logs.formats.messages import read_reply, read_results, texts_of
from nbtasks.logs.rows import STREAM, Part, Prompt, Reply

Tokens = dict[str, int]

_OTHER_TYPES = ("system", "result", "stream_event", "rate_limit_event", "auth_status")
_TOTALS = {
    "input": ("input_tokens", "inputTokens"),
    "output": ("output_tokens", "outputTokens"),
    "cache_read": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}


def read(recorder: Recorder, value: Fields) -> bool:
    value = value if "type" in value else _from_python_sdk(value)
    kind, message = value.get("type"), as_object(value.get("message"))
    is_turn = kind in ("user", "assistant") and "content" in message
    if not is_turn and not (kind in _OTHER_TYPES and "session_id" in value):
        return kind == "result" and "duration_ms" in value
    draft = recorder.draft(STREAM, first_text(value, "session_id"))
    time = seconds(value.get("timestamp") or value.get("written_at"))
    agent = first_text(value, "parent_tool_use_id")
    if is_turn:
        _read_turn(draft, value, agent, recorder.tick(time), time)
    elif kind == "stream_event":
        _read_partial(draft, as_object(value.get("event")), agent, recorder.tick(time), time)
    elif kind == "result":
        _read_totals(draft, value, recorder.tick(time), time)
    elif value.get("subtype") == "init":
        draft.part.cwd = draft.part.cwd or first_text(value, "cwd")
        draft.part.memo.pop("asked", None)
    elif value.get("subtype") == "task_notification" and (job := first_text(value, "task_id")):
        draft.end_job(job, recorder.tick(time), time)
    return True


def _read_turn(
    draft: Draft, value: Fields, agent: str | None, at: float, time: float | None
) -> None:
    structured = value.get("tool_use_result", value.get("toolUseResult"))
    shape = {"message": value["message"], "uuid": value.get("uuid"), "toolUseResult": structured}
    record, part = to_record(shape), draft.part
    if record.message is None:
        return
    if value["type"] == "assistant":
        if agent is None and not part.memo.get("asked") and record.message.model != "<synthetic>":
            # A stream does not echo the prompt, but the work is still worth grouping by it.
            prompt_id = record.uuid or f"{part.session}-{len(part.prompts) + 1}"
            part.prompts.append(Prompt(prompt_id, at, time, None))
            part.memo["asked"] = True
        read_reply(draft, record.message, record.uuid, agent, at, time, lambda: value["message"])
    elif read_results(draft, record.message, record.tool_use_result, agent, at, time):
        if "agentId" in as_object(structured):  # A subagent's last reply shows only here.
            last = _read(_tokens(as_object(structured).get("usage")))
            part.memo["unseen"] = part.memo.get("unseen", 0) + last
    elif agent is None and not value.get("isSynthetic"):
        asked = len(part.prompts)
        draft.hear(record.uuid, at, time, texts_of(record.message))
        part.memo["asked"] = part.memo.get("asked") or len(part.prompts) > asked


def _read_partial(
    draft: Draft, event: Fields, agent: str | None, at: float, time: float | None
) -> None:
    """Partial messages repeat calls with no input, but they alone have a reply's final usage."""
    key, message = f"reply of {agent}", None
    if event.get("type") == "message_start":
        message = {**as_object(event.get("message")), "content": []}
        draft.part.memo[key] = first_text(message, "id")
    elif event.get("type") == "message_delta":
        message = {"id": draft.part.memo.get(key), "usage": event.get("usage"), "content": []}
    if message and message.get("id"):
        _read_turn(draft, {"type": "assistant", "message": message}, agent, at, time)


def _read_totals(draft: Draft, result: Fields, at: float, time: float | None) -> None:
    """A reply's line has a placeholder for its output, so keep what only the prompt's total has."""
    part = draft.part
    replies = part.replies[part.memo.get("counted", 0) :]
    groups: list[tuple[str | None, Tokens, list[Reply]]] = []
    if by_model := _with_subagents(part, result, replies):
        for name, tokens in by_model.items():
            groups.append((name, tokens, [reply for reply in replies if reply.model == name]))
    elif main := [reply for reply in replies if reply.agent is None]:
        groups.append((main[-1].model, _tokens(result.get("usage")), main))
    for model, tokens, counted in groups:
        rest: Fields = {name: max(0, tokens[name] - _sum(counted, name)) for name in tokens}
        if counted and any(rest.values()):
            row_id = f"rest-after-{counted[-1].id}"
            draft.add_reply(Reply(row_id, None, at, time, time, model, is_rest=True, **rest))
    part.memo.update(counted=len(part.replies), asked=False, unseen=0)


def _with_subagents(part: Part, result: Fields, replies: list[Reply]) -> dict[str, Tokens] | None:
    """A prompt's tokens by model. `usage` leaves subagents out, and `modelUsage` is a running sum.

    That sum may reach back to an earlier process or include a compaction, so it is used only
    if its input is exactly that of the replies seen.
    """
    running = {name: _tokens(used) for name, used in as_object(result.get("modelUsage")).items()}
    before, part.memo["running"] = part.memo.get("running", {}), running
    if not part.memo.get("unseen") and not any(reply.agent for reply in replies):
        return None
    added = {
        name: {kind: tokens[kind] - before.get(name, {}).get(kind, 0) for kind in tokens}
        for name, tokens in running.items()
    }
    stated = as_object(result.get("model_usage_since_last_result"))
    seen = _sum(replies, "input") + _sum(replies, "cache_read")
    models = {reply.model for reply in replies}
    for totals in ({name: _tokens(used) for name, used in stated.items()}, added, running):
        reads = sum(_read(tokens) for name, tokens in totals.items() if name in models)
        if totals and reads in (seen, seen + part.memo.get("unseen", 0)):
            return totals
    return None


def _read(tokens: Tokens) -> int:
    return tokens["input"] + tokens["cache_read"]


def _tokens(usage: Any) -> Tokens:
    given = as_object(usage)
    return {name: max(count(given.get(key)) for key in keys) for name, keys in _TOTALS.items()}


def _sum(replies: list[Reply], name: str) -> int:
    return sum(getattr(reply, name) for reply in replies)


def _from_python_sdk(value: Fields) -> Fields:
    """The Python SDK's dataclasses, as dicts, have no `type`: their fields tell."""
    if "subtype" in value and isinstance(value.get("data"), dict):
        return {"type": "system", "session_id": None, **value["data"]}
    if "subtype" in value and "num_turns" in value:
        return {"type": "result", **value}
    if "event" in value and "uuid" in value and "parent_tool_use_id" in value:
        return {"type": "stream_event", **value}
    if "content" not in value or "parent_tool_use_id" not in value:
        return value
    content = value["content"]
    if not isinstance(content, str):
        content = [_typed(block) for block in as_list(content) if isinstance(block, dict)]
    message = {name: value.get(name) for name in ("model", "usage")}
    message.update(id=value.get("message_id"), content=content)
    return {**value, "type": "assistant" if "model" in value else "user", "message": message}


def _typed(block: Fields) -> Fields:
    kind = "tool_result" if "tool_use_id" in block else "tool_use" if "input" in block else "text"
    return {"type": kind, **block}


def as_line(message: Any) -> bytes:
    """An event that a program holds, as JSON. Dataclasses and datetimes are understood."""
    if isinstance(message, str | bytes):
        line = message.encode("utf-8", "backslashreplace") if isinstance(message, str) else message
        return line.replace(b"\n", b" ") + b"\n"
    try:
        return msgspec.json.encode(message, enc_hook=_plain) + b"\n"
    except (UnicodeError, TypeError):
        import json

        return json.dumps(message, default=_plain, skipkeys=True).encode() + b"\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "item"):  # A NumPy number.
        return value.item()
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)
