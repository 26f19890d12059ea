"""The client's `tasks/<list>/<id>.json` files: the current state, with no history."""

from __future__ import annotations

import os

from nbtasks.core.tool_values import CLIENT_STATUSES, Fields
from nbtasks.logs.decoding import calls
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.rows import TASK_FILES, Mark, Part

_KEYS = frozenset(("id", "subject", "status"))


def read(recorder: Recorder, value: Fields) -> bool:
    if not (value.keys() >= _KEYS and ("blockedBy" in value or "blocks" in value)):
        return _is_companion(value)
    name = os.path.basename(os.path.dirname(recorder.path)) or "tasks"
    if (TASK_FILES, name) not in recorder.drafts:
        mark = Mark("", "files", 0.0, None, [])
        part = Part(name, TASK_FILES, os.path.dirname(recorder.path), marks=[mark])
        recorder.drafts[TASK_FILES, name] = Draft(part)
    metadata = value.get("metadata")
    if not (isinstance(metadata, dict) and metadata.get("_internal")):
        recorder.drafts[TASK_FILES, name].part.marks[0].data.append(calls.kept(value))
    return True


def _is_companion(value: Fields) -> bool:
    """Files that the client keeps beside its logs, and that add nothing to them."""
    is_todo = "content" in value and value.get("status") in CLIENT_STATUSES and len(value) <= 5
    return is_todo or "agentType" in value or ("entries" in value and "version" in value)
