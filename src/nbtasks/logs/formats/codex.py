"""Codex rollouts, with or without the `{type, payload}` wrapper of newer versions."""

from __future__ import annotations

import re

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import calls
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.shapes import count, seconds
from nbtasks.logs.rows import TRANSCRIPT, Call, Reply

_WRAPPERS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)", re.M)
_REFUSALS = ("failed to parse", "unsupported call", "apply_patch verification failed", "aborted")


def read(recorder: Recorder, value: Fields) -> bool:
    kind, time = first_text(value, "type") or "", seconds(value.get("timestamp"))
    if kind in _WRAPPERS and isinstance(value.get("payload"), dict):
        item = value["payload"]
    elif not kind and "instructions" in value and "id" in value:
        kind, item = "session_meta", value
    elif _is_bare_item(kind, value):
        kind, item = "response_item", value
    else:
        return "record_type" in value
    # A fork repeats its parent's header after its own.
    is_header = kind == "session_meta" and not _is_fork(recorder)
    draft = recorder.draft(TRANSCRIPT, as_id(item.get("id")) if is_header else None)
    part, at = draft.part, recorder.tick(time)
    if kind in ("session_meta", "turn_context"):
        part.cwd = part.cwd or first_text(item, "cwd")
        part.opened = part.opened or time
        part.memo["model"] = first_text(item, "model") or part.memo.get("model")
        part.memo["parent"] = part.memo.get("parent") or first_text(item, "forked_from_id")
    elif kind == "response_item":
        _read_item(draft, item, at, time)
    elif item.get("type") == "token_count":
        _read_tokens(draft, as_object(item.get("info")), at, time)
    return True


def _is_fork(recorder: Recorder) -> bool:
    draft = recorder.drafts.get((TRANSCRIPT, recorder.session))
    return bool(draft and draft.part.memo.get("parent"))


def _is_bare_item(kind: str, value: Fields) -> bool:
    if kind == "message":
        return "role" in value and "content" in value and "model" not in value
    return (kind == "reasoning" and "summary" in value) or ("_call" in kind and "call_id" in value)


def _read_item(draft: Draft, item: Fields, at: float, time: float | None) -> None:
    kind, memo = first_text(item, "type") or "", draft.part.memo
    call_id = as_id(item.get("call_id") or item.get("id")) or f"{draft.part.session}-{at:.6f}"
    if kind == "message" and item.get("role") != "assistant":
        texts = [result_text([block]) for block in as_list(item.get("content"))]
        if found := re.search(r"<cwd>(.*?)</cwd>", "".join(texts)[:5000]):
            draft.part.cwd = draft.part.cwd or found[1]
        if item.get("role") == "user":
            draft.hear(None, at, time, texts)
            memo.pop("reply_at", None)
    elif kind.endswith("_output"):
        memo.pop("reply_at", None)
        if (call := draft.calls.get(call_id)) and call.end_at is None:
            _read_output(draft, call, item.get("output"), at, time)
    else:
        if "reply_at" not in memo:
            memo["reply_at"] = memo["uncounted_at"] = at
        if kind.endswith("_call") and call_id not in draft.calls:
            tool = first_text(item, "name") or kind.removeprefix("local_").removesuffix("_call")
            call = draft.add_call(Call(call_id, None, tool, None, memo["reply_at"], at, time))
            given = as_object(item.get("arguments")) or as_object(item.get("action"))
            calls.describe(call, given or {"input": item.get("input")})
            call.trusted = tool == "update_plan"


def _read_output(draft: Draft, call: Call, output: object, at: float, time: float | None) -> None:
    details = as_object(output)
    text = first_text(details, "output") or result_text(output)
    code = as_object(details.get("metadata")).get("exit_code")
    if code is None and (found := _EXIT_CODE.search(text[:300])):
        code = found[1] != "0"
    call.end_at, call.end_time = at, time
    call.is_error = bool(code) or details.get("success") is False or text.startswith(_REFUSALS)
    if call.tool == "update_plan" and "not allowed" in text:
        call.is_error = True
    if call.test == "alone" and code is None:  # It may still be running.
        call.test = "run"
    if calls.result_matters(call):
        draft.conclude(call, None, text)


def _read_tokens(draft: Draft, info: Fields, at: float, time: float | None) -> None:
    """A count comes once or twice for each reply, before or after its items."""
    memo, last = draft.part.memo, as_object(info.get("last_token_usage"))
    running = as_object(info.get("total_token_usage"))
    total = [count(running.get(name)) for name in ("input_tokens", "output_tokens")]
    if not any(total) or total == memo.get("total"):
        return
    before, memo["total"] = memo.get("total", [0, 0]), total
    used = last or {"input_tokens": total[0] - before[0], "output_tokens": total[1] - before[1]}
    cached = count(used.get("cached_input_tokens"))
    # Running totals name the reply, so that a fork's copy of it has the same id.
    reply_id = f"{memo.get('parent') or draft.part.session}-{total[0]}-{total[1]}"
    reply = Reply(reply_id, None, memo.pop("uncounted_at", at), time, time, memo.get("model"))
    # Unlike Claude's, this input count includes what came from the cache.
    reply.input, reply.cache_read = max(0, count(used.get("input_tokens")) - cached), cached
    reply.output = count(used.get("output_tokens"))
    draft.add_reply(reply)
