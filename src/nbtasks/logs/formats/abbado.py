"""Abbado's stored events: hook input under the types `agent.tool_call` and `agent.tool_result`."""

from __future__ import annotations

import re

from nbtasks.core.tool_values import Fields, as_id, as_object, first_text
from nbtasks.logs.decoding.recorder import Recorder
from nbtasks.logs.decoding.salvage import scrubbed
from nbtasks.logs.formats import hooks
from nbtasks.logs.rows import ABBADO, Call, Part

_REFUSAL = re.compile(r"not found|error|fail|denied|hook feedback", re.I)


def read(recorder: Recorder, value: Fields) -> bool:
    kinds = [kind for key in ("type", "event_type") if isinstance(kind := value.get(key), str)]
    kind = next((kind for kind in kinds if kind.startswith("agent.")), None)
    if kind is None and not ("run_id" in value and any("." in kind for kind in kinds)):
        return False
    payload = dict(value)
    for key in ("data", "payload"):
        inner = value.get(key)
        payload.update(scrubbed(as_object(inner)) if isinstance(inner, str) else as_object(inner))
    names = (value.get("run_id"), payload.get("run_id"), value.get("session_id"))
    session = as_id(payload.get("session_id"))
    draft = recorder.draft(ABBADO, next(filter(None, map(as_id, names)), session))
    part, time = draft.part, hooks.time_of(value, payload)
    at = recorder.tick(time)
    part.cwd = part.cwd or first_text(payload, "cwd")
    if session and session != part.session:
        part.memo["client_session"] = session
    if kind == "agent.tool_call":
        call = hooks.start(draft, payload, at, time)
        call.trusted = call.tool in ("TaskUpdate", "TodoWrite", "update_plan")
        if call.tool == "TaskCreate" and call.given and "status" in call.given:
            part.memo.setdefault("statuses", {})[call.id] = call.given["status"]
    elif kind == "agent.tool_result":
        failed = bool(payload.get("is_error") or payload.get("error"))
        failed = failed or payload.get("hook_event_name") == "PostToolUseFailure"
        _reinterpret(part, hooks.finish(draft, payload, at, time, is_error=failed))
    elif text := first_text(payload, "prompt"):
        draft.hear(None, at, time, [text])
    return True


def _reinterpret(part: Part, call: Call) -> None:
    """Abbado keeps a status given to a create, and only a refusal undoes an update."""
    if call.tool == "TaskCreate" and call.given is not None:
        asked = part.memo.get("statuses", {}).pop(call.id, None)
        call.given["first_status"] = call.given.get("status", asked)
    text = call.result if isinstance(call.result, str) else ""
    if call.trusted and text and not text.startswith("Updated task") and not _REFUSAL.search(text):
        call.result = None
