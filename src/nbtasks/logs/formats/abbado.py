"""Abbado's stored events: hook input under the types `agent.tool_call` and `agent.tool_result`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import field

from nbtasks.core.tool_values import Fields, as_id, as_object, first_text
from nbtasks.logs.decoding.format import JsonFormat, Match
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.decoding.values import scrubbed
from nbtasks.logs.formats import hooks
from nbtasks.logs.rows import ABBADO, Call

_REFUSAL = re.compile(r"not found|error|fail|denied|hook feedback", re.I)


class _State(hooks.HookState):
    statuses: dict[str, Any] = field(
        default_factory=dict
    )  # What each unanswered create asked for, by call id.


class Abbado(JsonFormat[_State]):
    """Stored events: hook input under the types `agent.tool_call` and `agent.tool_result`."""

    name, agent, source = "abbado", None, ABBADO
    tools, state_type = hooks.Hooks.tools, _State
    record_keys = (("run_id",), ("session_id",), ("payload",))
    boilerplate = hooks.Hooks.boilerplate

    @staticmethod
    def recognise(record: Fields) -> Match:
        is_of_run = "run_id" in record and any("." in kind for kind in _types(record))
        return Match.SURE if is_of_run or _agent_event(record) else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        payload = _payload(record)
        return hooks.payload_texts(payload, hooks.time_of(record, payload))

    def read(self, record: Fields) -> None:
        kind, payload = _agent_event(record), _payload(record)
        names = (record.get("run_id"), payload.get("run_id"), record.get("session_id"))
        session = as_id(payload.get("session_id"))
        draft = self.draft(next(filter(None, map(as_id, names)), session))
        part, time = draft.part, hooks.time_of(record, payload)
        at = self.recorder.tick(time)
        if "hook_event_name" in payload:
            part.agent = hooks.Hooks.agent
        part.cwd = part.cwd or first_text(payload, "cwd")
        if session and session != part.session:
            part.client_session = session
        if kind == "agent.tool_call":
            call = hooks.start(draft, payload, at, time)
            call.trusted = call.tool in ("TaskUpdate", "TodoWrite", "update_plan")
            if call.tool == "TaskCreate" and call.given and "status" in call.given:
                draft.state.statuses[call.id] = call.given["status"]
        elif kind == "agent.tool_result":
            failed = bool(payload.get("is_error") or payload.get("error"))
            failed = failed or payload.get("hook_event_name") == "PostToolUseFailure"
            _reinterpret(draft.state, hooks.finish(draft, payload, at, time, is_error=failed))
        elif text := first_text(payload, "prompt"):
            draft.add_user_text(None, at, time, [text])


def _payload(record: Fields) -> Fields:
    payload = dict(record)
    for key in ("data", "payload"):
        inner = record.get(key)
        payload.update(scrubbed(as_object(inner)) if isinstance(inner, str) else as_object(inner))
    return payload


def _types(record: Fields) -> list[str]:
    return [kind for key in ("type", "event_type") if isinstance(kind := record.get(key), str)]


def _agent_event(record: Fields) -> str | None:
    return next((kind for kind in _types(record) if kind.startswith("agent.")), None)


def _reinterpret(state: _State, call: Call) -> None:
    """Abbado keeps a status given to a create, and only a refusal undoes an update."""
    if call.tool == "TaskCreate" and call.given is not None:
        asked = state.statuses.pop(call.id, None)
        call.given["first_status"] = call.given.get("status", asked)
    text = call.result if isinstance(call.result, str) else ""
    if call.trusted and text and not text.startswith("Updated task") and not _REFUSAL.search(text):
        call.result = None
