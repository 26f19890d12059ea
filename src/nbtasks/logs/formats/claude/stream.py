"""`claude -p --output-format stream-json`, and the messages of the Agent SDKs."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.logs.decoding.format import JsonFormat, Match, Text
from nbtasks.logs.decoding.recorder import PartDraft
from nbtasks.logs.decoding.values import count, seconds
from nbtasks.logs.formats.claude import messages
from nbtasks.logs.rows import STREAM, PromptRow, ReplyRow

Tokens = dict[str, int]

_OTHER_TYPES = ("system", "result", "stream_event", "rate_limit_event", "auth_status")
_TOTALS = {
    "input": ("input_tokens", "inputTokens"),
    "output": ("output_tokens", "outputTokens"),
    "cache_read": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
    "searches": ("web_search_requests", "webSearchRequests"),
}


class _StreamState(Struct):
    has_prompt: bool = False  # The work under way has its row of prompts.
    counted: int = 0  # The replies that an earlier total covered.
    unseen: int = 0  # The input of subagents' last replies, which a stream leaves out.
    running: dict[str, Tokens] = {}  # The latest running sum, by model.
    partial: dict[str, str | None] = {}  # The reply that each agent is streaming.


_Draft = PartDraft[_StreamState]


class Stream(JsonFormat[_StreamState]):
    name, agent, source = "claude-stream", "claude-code", STREAM
    tools, state_type = messages.CLAUDE_TOOLS, _StreamState
    record_keys, boilerplate = (("session_id",),), messages.CLAUDE_BOILERPLATE

    @staticmethod
    def recognise(record: Fields) -> Match:
        if "sessionId" in record or "parentUuid" in record:  # A transcript's turns look the same.
            return Match.NO
        record = _with_type(record)
        kind = record.get("type")
        if _is_turn(record) or (kind == "stream_event" and "session_id" in record):
            return Match.SURE
        is_other = kind in _OTHER_TYPES and "session_id" in record
        is_total = kind == "result" and "duration_ms" in record
        return Match.POSSIBLE if is_other or is_total else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        if _is_turn(record := _with_type(record)):
            yield from messages.turn_texts(record, _time(record), _structured(record))

    def read(self, record: Fields) -> None:
        record, tick = _with_type(record), self.recorder.tick
        kind, is_turn = record["type"], _is_turn(record)
        if not is_turn and "session_id" not in record:
            return
        draft = self.draft(first_text(record, "session_id"))
        time, subtype = _time(record), first_text(record, "subtype")
        agent = first_text(record, "parent_tool_use_id")
        if is_turn:
            _read_turn(draft, record, agent, tick(time), time)
        elif kind == "stream_event":
            _read_partial(draft, as_object(record.get("event")), agent, tick(time), time)
        elif kind == "result":
            _read_totals(draft, record, tick(time), time)
            _read_denials(draft, record)
            messages.read_bills(draft, record)
        elif subtype in messages.INCIDENTS:
            messages.read_system(draft, record, agent, tick(time), time)
        elif subtype == "init":
            draft.part.cwd = draft.part.cwd or first_text(record, "cwd")
            draft.part.client_version = first_text(record, "claude_code_version")
            draft.state.has_prompt = False
        elif subtype == "task_notification" and (job := first_text(record, "task_id")):
            draft.end_job(job, tick(time), time, first_text(record, "status"))


def _time(record: Fields) -> float | None:
    return seconds(record.get("timestamp") or record.get("written_at"))


def _structured(record: Fields) -> Any:
    return record.get("tool_use_result", record.get("toolUseResult"))


def _is_turn(record: Fields) -> bool:
    is_spoken = record.get("type") in ("user", "assistant")
    return is_spoken and "content" in as_object(record.get("message"))


def _read_turn(
    draft: _Draft, value: Fields, agent: str | None, at: float, time: float | None
) -> None:
    structured = _structured(value)
    shape = {"message": value["message"], "uuid": value.get("uuid"), "toolUseResult": structured}
    record, part, state = messages.to_record(shape), draft.part, draft.state
    if record.message is None:
        return
    if value["type"] == "assistant":
        if agent is None and not state.has_prompt and record.message.model != "<synthetic>":
            # A stream does not echo the prompt, but the work is still worth grouping by it.
            prompt_id = record.uuid or f"{part.session}-{len(part.prompts) + 1}"
            part.prompts.append(PromptRow(prompt_id, at, time, None, line=draft.recorder.line))
            state.has_prompt = True
        messages.read_reply(draft, record.message, record.uuid, agent, at, time)
    elif messages.read_results(draft, record.message, record.tool_use_result, agent, at, time):
        if "agentId" in as_object(structured):  # A subagent's last reply shows only here.
            state.unseen += _all_input(_tokens(as_object(structured).get("usage")))
    elif agent is None and messages.is_interrupt(messages.texts_of(record.message)):
        draft.add_note("interrupt", record.uuid, at, time)
    elif agent is None and not value.get("isSynthetic"):
        asked = len(part.prompts)
        draft.add_user_text(record.uuid, at, time, messages.texts_of(record.message))
        state.has_prompt |= len(part.prompts) > asked


def _read_partial(
    draft: _Draft, event: Fields, agent: str | None, at: float, time: float | None
) -> None:
    """Partial messages repeat calls with no input, but they alone have a reply's final usage."""
    partial, key, message = draft.state.partial, agent or "", None
    if event.get("type") == "message_start":
        message = {**as_object(event.get("message")), "content": []}
        partial[key] = first_text(message, "id")
    elif event.get("type") == "message_delta":
        message = {"id": partial.get(key), "usage": event.get("usage"), "content": []}
        message["stop_reason"] = as_object(event.get("delta")).get("stop_reason")
    if message and message.get("id"):
        _read_turn(draft, {"type": "assistant", "message": message}, agent, at, time)


def _read_totals(draft: _Draft, result: Fields, at: float, time: float | None) -> None:
    """A reply's line has a placeholder for its output, so keep what only the prompt's total has."""
    state = draft.state
    replies = draft.part.replies[state.counted :]
    groups: list[tuple[str | None, Tokens, list[ReplyRow]]] = []
    if by_model := _with_subagents(state, result, replies):
        for name, tokens in by_model.items():
            groups.append((name, tokens, [reply for reply in replies if reply.model == name]))
    elif main := [reply for reply in replies if reply.agent is None]:
        main = [reply for reply in main if messages.RUN_OF not in reply.id] or main
        groups.append((main[-1].model, _tokens(result.get("usage")), main))
    for model, tokens, counted in groups:
        rest: Fields = {name: max(0, tokens[name] - _sum(counted, name)) for name in tokens}
        if counted and any(rest.values()):
            row_id = f"rest-after-{counted[-1].id}"
            row = ReplyRow(row_id, None, at, time, time, model, is_rest=True, **rest)
            row.is_fast, row.is_regional = counted[-1].is_fast, counted[-1].is_regional
            draft.add_reply(row)
    state.counted, state.has_prompt, state.unseen = len(draft.part.replies), False, 0


def _read_denials(draft: _Draft, result: Fields) -> None:
    """A host can word a refusal in any way, but the `result` record lists the refused calls."""
    for denial in map(as_object, as_list(result.get("permission_denials"))):
        call = draft.calls.get(first_text(denial, "tool_use_id") or "")
        if call is not None and call.is_error:
            call.outcome = "refused"


def _with_subagents(
    state: _StreamState, result: Fields, replies: list[ReplyRow]
) -> dict[str, Tokens] | None:
    """A prompt's tokens by model. `usage` leaves subagents out, and `modelUsage` is a running sum.

    That sum may reach back to an earlier process or include a compaction, so it is used only
    if its input is exactly that of the replies seen.
    """
    running = {name: _tokens(used) for name, used in as_object(result.get("modelUsage")).items()}
    before, state.running = state.running, running
    if not state.unseen and not any(reply.agent for reply in replies):
        return None
    added = {
        name: {kind: tokens[kind] - before.get(name, {}).get(kind, 0) for kind in tokens}
        for name, tokens in running.items()
    }
    stated = as_object(result.get("model_usage_since_last_result"))
    seen = _sum(replies, "input") + _sum(replies, "cache_read")
    models = {reply.model for reply in replies}
    for totals in ({name: _tokens(used) for name, used in stated.items()}, added, running):
        reads = sum(_all_input(tokens) for name, tokens in totals.items() if name in models)
        if totals and reads in (seen, seen + state.unseen):
            return totals
    return None


def _all_input(tokens: Tokens) -> int:
    return tokens["input"] + tokens["cache_read"]


def _tokens(usage: Any) -> Tokens:
    given = as_object(usage)
    given = given | as_object(given.get("server_tool_use"))
    return {name: max(count(given.get(key)) for key in keys) for name, keys in _TOTALS.items()}


def _sum(replies: list[ReplyRow], name: str) -> int:
    return sum(getattr(reply, name) for reply in replies)


def _with_type(value: Fields) -> Fields:
    """The Python SDK's dataclasses, as dicts, have no `type`: their fields tell."""
    if "type" in value:
        return value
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
