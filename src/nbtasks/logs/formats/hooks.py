"""Logs of hook input: bare, in a logger's envelope, from `nbtasks hook`, or as Abbado's events."""

import json
import os
import re
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct, field

from nbtasks.core.errors import InvalidInput
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import recorder
from nbtasks.logs.decoding.format import JsonFormat, Match, Text
from nbtasks.logs.decoding.recorder import PartDraft
from nbtasks.logs.decoding.values import exit_code, scrubbed, seconds
from nbtasks.logs.formats.claude import messages
from nbtasks.logs.formats.codex import CODEX_TOOLS
from nbtasks.logs.rows import ABBADO, HOOKS, UNNUMBERED, CallRow

HOOK_LOG_VERSION = 1

_TIME_KEYS = ("timestamp", "ts", "time", "created_at", "logged_at", "received_at", "_timestamp")
_EVENT_KEYS = ("hook_event_name", "hook_event_type", "hook_type", "hook", "event", "event_type")
_RESULT_KEYS = ("tool_response", "tool_result", "tool_output")
# How far back the call that a result answers can be, when no id pairs them.
_OPEN_CALLS = 100
_ABBADO_REFUSAL = re.compile(r"not found|error|fail|denied|hook feedback", re.I)


class HookState(Struct):
    # For calls with no id: how often each input has been seen before a call, and after one.
    starts: dict[str, int] = {}
    finishes: dict[str, int] = {}
    inside: list[str] = []  # The subagents that are running.
    marks_agents: bool = False  # This client says which agent made a call.
    logs_batches_only: bool = False


_Draft = PartDraft[HookState]


class Hooks(JsonFormat[HookState]):
    name, agent, source = "hooks", "claude-code", HOOKS
    # Other clients give their hooks the same input.
    tools, state_type = messages.CLAUDE_TOOLS | CODEX_TOOLS, HookState
    hidden_folders, boilerplate = (".nbtasks",), messages.CLAUDE_BOILERPLATE
    record_keys = (("hook_event_name",), ("session_id",), ("payload",))

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        return {*names} - {"hooks"} if os.path.basename(folder) == ".nbtasks" else ()

    @staticmethod
    def recognise(record: Fields) -> Match:
        is_bare = "hook_event_name" in record and not ("type" in record or "event_type" in record)
        if is_bare or "nbtasks_hook_log" in record:
            return Match.SURE
        return Match.NO if _payload(record) is None else Match.LIKELY

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        payload = _payload(record) or {}
        return _payload_texts(payload, _time_of(record, payload))

    def read(self, record: Fields) -> None:
        version = record.get("nbtasks_hook_log", HOOK_LOG_VERSION)
        if version != HOOK_LOG_VERSION:
            raise InvalidInput(
                f"This hook log has version {version!r:.20}, and this nbtasks reads version "
                f"{HOOK_LOG_VERSION}. Upgrade nbtasks."
            )
        payload = _payload(record)
        if payload is None:
            return
        session = payload.get("session_id") or record.get("session_id") or record.get("sessionId")
        draft = self.draft(as_id(session))
        part, time = draft.part, _time_of(record, payload)
        at = self.recorder.tick(time)
        part.cwd = part.cwd or first_text(payload, "cwd")
        if "nbtasks_hook_log" in record:
            part.list_name = first_text(record, "list_id") or part.list_name
        event, agent = _event(record, payload), first_text(payload, "agent_id")
        if first_text(payload, "last_assistant_message"):
            draft.add_note("words", None, at, time, None, agent)
        if payload.get("is_interrupt"):
            draft.add_note("interrupt", None, at, time, None, agent)
        if event == "PreToolUse":
            _start_call(draft, payload, at, time)
        elif event in ("PostToolUse", "PostToolUseFailure"):
            _finish_call(draft, payload, at, time, is_error=event != "PostToolUse")
        elif event == "PermissionDenied":
            _finish_call(draft, payload, at, time, is_error=True).outcome = "refused"
        elif event == "PostToolBatch":
            _read_batch(draft, payload, at, time)
        elif event == "PreCompact":
            draft.add_note("compaction", None, at, time, first_text(payload, "trigger"), agent)
        elif event == "SubagentStart":
            _enter_subagent(draft, payload)
        elif event in ("UserPromptSubmit", "SessionStart", "Stop"):
            draft.state.inside.clear()
            if text := first_text(payload, "prompt"):
                draft.add_user_text(first_text(payload, "prompt_id"), at, time, [text])


def _payload_texts(payload: Fields, time: float | None) -> Iterator[Text]:
    if asked := first_text(payload, "prompt"):
        yield Text("user", recorder.prompt_text([asked]), first_text(payload, "prompt_id"), time)
    if said := first_text(payload, "last_assistant_message"):
        yield Text("assistant", said, None, time)
    for call in (payload, *map(as_object, as_list(payload.get("tool_calls")))):
        call_id = as_id(call.get("tool_use_id"))
        if "tool_input" in call:
            yield Text("input", as_object(call["tool_input"]), call_id, time)
        result = next((call[key] for key in (*_RESULT_KEYS, "error") if call.get(key)), None)
        if result is not None:
            yield Text("output", _shown(result), call_id, time)
            yield from messages.change_texts(result, call_id)


def _shown(result: Any) -> str:
    """A hook gets a tool's result as data, and not as the model was shown it."""
    details = result if isinstance(result, dict) else {}
    if "stdout" in details:
        return "\n".join(filter(None, (first_text(details, s) for s in ("stdout", "stderr"))))
    text = result_text(result) or result_text(details.get("file"))
    return text or json.dumps(result, ensure_ascii=False, indent=2)


def _time_of(*records: Fields) -> float | None:
    times = (seconds(record[key]) for record in records for key in _TIME_KEYS if key in record)
    return next(filter(None, times), None)


def _start_call(draft: _Draft, payload: Fields, at: float, time: float | None) -> CallRow:
    call_id = _call_id(payload, draft.state.starts)
    # Asynchronous hooks can log the result first.
    return draft.calls.get(call_id) or _add_call(draft, call_id, payload, at, time)


def _finish_call(
    draft: _Draft, payload: Fields, at: float, time: float | None, *, is_error: bool
) -> CallRow:
    draft.part.has_results = True
    call_id = _call_id(payload, draft.state.finishes)
    call = draft.calls.get(call_id)
    result = next((payload[key] for key in _RESULT_KEYS if key in payload), None)
    if call is None and not as_id(payload.get("tool_use_id")):
        call = _unanswered(draft, payload, result)
    if call is None:
        call = _add_call(draft, call_id, payload, at, time)
    elif call.is_error is False:
        return call
    elif given := as_object(payload.get("tool_input")):
        draft.describe(call, given)  # What really ran, after repairs and other hooks.
    details, outcome = result if isinstance(result, dict) else {}, call.outcome
    if payload.get("is_interrupt") or details.get("interrupted"):
        outcome = "cancelled"
    elif not is_error:
        outcome = "ok"
    elif outcome != "refused":
        outcome = messages.read_error(call, first_text(payload, "error") or result_text(result))
    draft.end_call(call, at, time, outcome)
    call.is_error = is_error
    if details.get("backgroundTaskId"):
        call.job = ""
    elif call.kind == "shell":
        call.exit_code = _exit_code(call, details)
    if recorder.result_matters(call):
        text = result_text(result) or first_text(payload, "error") or ""
        draft.conclude(call, result, text)
    if call.kind == "agent":
        _leave_subagent(draft, call)
    return call


def _exit_code(call: CallRow, result: Fields) -> int | None:
    if (code := exit_code(result.get("exit_code", result.get("exitCode")))) is not None:
        call.outcome = "failed" if code and call.outcome == "ok" else call.outcome
        return code
    # Claude Code gives its streams with no code when the command succeeded.
    is_clean = "stdout" in result and "returnCodeInterpretation" not in result
    return 0 if is_clean and call.outcome == "ok" and call.job is None else call.exit_code


def _payload(value: Fields, depth: int = 2) -> Fields | None:
    """The hook's own input, which a logger may have put under any key, or into a string."""
    if "tool_name" in value and ("tool_input" in value or any(k in value for k in _RESULT_KEYS)):
        return value
    if "hook_event_name" in value and "transcript_path" in value:
        return value
    for item in value.values() if depth else ():
        is_candidate = isinstance(item, dict) or (isinstance(item, str) and "session_id" in item)
        if is_candidate:
            found = _payload(
                scrubbed(as_object(item)) if isinstance(item, str) else item, depth - 1
            )
            if found is not None and ("session_id" in found or "session_id" in value):
                return found
    is_hook = "hook_event_name" in value or ("transcript_path" in value and "session_id" in value)
    return value if is_hook else None


def _event(value: Fields, payload: Fields) -> str:
    named = first_text(payload, "hook_event_name") or first_text(value, *_EVENT_KEYS) or ""
    named = named if named[:1].isupper() else named.title().replace("_", "").replace("-", "")
    if "tool_name" not in payload:
        return named or ("UserPromptSubmit" if "prompt" in payload else "")
    if "hook_event_name" in payload or "ToolUse" in named or "Permission" in named:
        return named
    return "PostToolUse" if any(key in payload for key in _RESULT_KEYS) else "PreToolUse"


def _call_id(payload: Fields, seen: dict[str, int]) -> str:
    """With no id, the n-th call with some input pairs with the n-th result, in any file."""
    if call_id := as_id(payload.get("tool_use_id")):
        return call_id
    spelled = json.dumps(
        [first_text(payload, "tool_name"), payload.get("tool_input")], sort_keys=True
    )
    key = f"{zlib.crc32(spelled.encode()):08x}"
    seen[key] = seen.get(key, 0) + 1
    return f"{UNNUMBERED}{key}-{seen[key]}"


def _unanswered(draft: _Draft, payload: Fields, result: Any) -> CallRow | None:
    tool = first_text(payload, "tool_name") or recorder.guess_task_tool(result)
    recent = draft.part.calls[-_OPEN_CALLS:]
    waiting = [call for call in recent if call.end_at is None and tool in (None, call.tool)]
    subject = as_object(as_object(result).get("task")).get("subject")
    named = [call for call in waiting if subject and (call.given or {}).get("subject") == subject]
    # With no tool name, only the latest call can be meant; otherwise results come in order.
    return next(iter(named or (waiting if tool else waiting[-1:])), None)


def _add_call(
    draft: _Draft, call_id: str, payload: Fields, at: float, time: float | None
) -> CallRow:
    state, tool = draft.state, first_text(payload, "tool_name") or "unknown"
    agent = first_text(payload, "agent_id") or None
    if agent or "prompt_id" in payload:
        state.marks_agents = True
    elif state.inside and not state.marks_agents and draft.tools.get(tool) != "agent":
        agent = state.inside[-1]
    call = draft.add_call(CallRow(call_id, agent, tool, None, at, at, time))
    draft.describe(call, as_object(payload.get("tool_input")))
    return call


def _read_batch(draft: _Draft, payload: Fields, at: float, time: float | None) -> None:
    """A batch repeats its calls, and is the only trace of those that were invalid."""
    logs_each_call = not draft.state.logs_batches_only and bool(draft.calls)
    for item in map(as_object, as_list(payload.get("tool_calls"))):
        call = draft.calls.get(call_id := as_id(item.get("tool_use_id")) or "")
        if call_id and (call is None or call.end_at is None):
            refused = result_text(item.get("tool_response")).startswith("<tool_use_error>")
            if not logs_each_call and not refused:
                draft.state.logs_batches_only = True
            _finish_call(draft, {**payload, **item}, at, time, is_error=refused or logs_each_call)


def _enter_subagent(draft: _Draft, payload: Fields) -> None:
    """Old clients do not mark a subagent's calls. While one runs, its parent makes none."""
    agent = first_text(payload, "agent_id")
    for call in reversed(draft.part.calls[-_OPEN_CALLS:]):
        if agent and call.kind == "agent" and call.end_at is None and not call.link:
            call.link = agent
            draft.state.inside.append(agent)
            return


def _leave_subagent(draft: _Draft, launch: CallRow) -> None:
    if inside := draft.state.inside:
        inside.remove(launch.link if launch.link in inside else inside[-1])
    elif not draft.state.marks_agents and not launch.is_error and launch.job is None:
        for call in reversed(draft.part.calls):
            if call.at <= launch.at:
                break
            if call.agent is None and call.kind != "agent":
                call.agent = launch.link = launch.link or launch.id


class _AbbadoState(HookState):
    # What each unanswered create asked for, by call id.
    statuses: dict[str, Any] = field(default_factory=dict)


class Abbado(JsonFormat[_AbbadoState]):
    """Stored events: hook input under the types `agent.tool_call` and `agent.tool_result`."""

    name, agent, source = "abbado", None, ABBADO
    tools, state_type = Hooks.tools, _AbbadoState
    record_keys = (("run_id",), ("session_id",), ("payload",))
    boilerplate = Hooks.boilerplate

    @staticmethod
    def recognise(record: Fields) -> Match:
        is_of_run = "run_id" in record and any("." in kind for kind in _types(record))
        return Match.SURE if is_of_run or _agent_event(record) else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        payload = _abbado_payload(record)
        return _payload_texts(payload, _time_of(record, payload))

    def read(self, record: Fields) -> None:
        kind, payload = _agent_event(record), _abbado_payload(record)
        names = (record.get("run_id"), payload.get("run_id"), record.get("session_id"))
        session = as_id(payload.get("session_id"))
        draft = self.draft(next(filter(None, map(as_id, names)), session))
        part, time = draft.part, _time_of(record, payload)
        at = self.recorder.tick(time)
        if "hook_event_name" in payload:
            part.agent = Hooks.agent
        part.cwd = part.cwd or first_text(payload, "cwd")
        if session and session != part.session:
            part.client_session = session
        if kind == "agent.tool_call":
            call = _start_call(draft, payload, at, time)
            call.trusted = call.tool in ("TaskUpdate", "TodoWrite", "update_plan")
            if call.tool == "TaskCreate" and call.given and "status" in call.given:
                draft.state.statuses[call.id] = call.given["status"]
        elif kind == "agent.tool_result":
            failed = bool(payload.get("is_error") or payload.get("error"))
            failed = failed or payload.get("hook_event_name") == "PostToolUseFailure"
            _reinterpret(draft.state, _finish_call(draft, payload, at, time, is_error=failed))
        elif text := first_text(payload, "prompt"):
            draft.add_user_text(None, at, time, [text])


def _abbado_payload(record: Fields) -> Fields:
    payload = dict(record)
    for key in ("data", "payload"):
        inner = record.get(key)
        payload.update(scrubbed(as_object(inner)) if isinstance(inner, str) else as_object(inner))
    return payload


def _types(record: Fields) -> list[str]:
    return [kind for key in ("type", "event_type") if isinstance(kind := record.get(key), str)]


def _agent_event(record: Fields) -> str | None:
    return next((kind for kind in _types(record) if kind.startswith("agent.")), None)


def _reinterpret(state: _AbbadoState, call: CallRow) -> None:
    """Abbado keeps a status given to a create, and only a refusal undoes an update."""
    if call.tool == "TaskCreate" and call.given is not None:
        asked = state.statuses.pop(call.id, None)
        call.given["first_status"] = call.given.get("status", asked)
    text = call.result if isinstance(call.result, str) else ""
    if (
        call.trusted
        and text
        and not text.startswith("Updated task")
        and not _ABBADO_REFUSAL.search(text)
    ):
        call.result = None
