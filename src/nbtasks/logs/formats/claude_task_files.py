"""Claude Code's `tasks/<list>/<id>.json` files: the current state, with no history."""

from __future__ import annotations

import os

from nbtasks.core.tool_values import CLIENT_STATUSES, Fields
from nbtasks.logs.decoding.claude_messages import claude_folder
from nbtasks.logs.decoding.format import JsonFormat, Match
from nbtasks.logs.decoding.values import kept
from nbtasks.logs.rows import TASK_FILES, Mark, Part

_KEYS = frozenset(("id", "subject", "status"))


class TaskFiles(JsonFormat[None]):
    """The `tasks/<list>/<id>.json` files: the current state, with no history."""

    name, agent, source = "claude-task-files", "claude-code", TASK_FILES
    state_type = type(None)

    @staticmethod
    def default_folders() -> list[str]:
        return [claude_folder("tasks")]

    @staticmethod
    def recognise(record: Fields) -> Match:
        return Match.POSSIBLE if _is_task(record) or _is_companion(record) else Match.NO

    def read(self, record: Fields) -> None:
        if not _is_task(record):
            return
        folder = os.path.dirname(self.recorder.path)
        name = os.path.basename(folder) or "tasks"
        draft = self.recorder.drafts.get((self.name, name))
        if draft is None:
            part = Part(name, self.source, folder, marks=[Mark("", "files", 0.0, None, [])])
            draft = self.add_draft(part, None)
        metadata = record.get("metadata")
        if not (isinstance(metadata, dict) and metadata.get("_internal")):
            draft.part.marks[0].data.append(kept(record))


def _is_task(record: Fields) -> bool:
    return record.keys() >= _KEYS and ("blockedBy" in record or "blocks" in record)


def _is_companion(value: Fields) -> bool:
    """Files that the client keeps beside its logs, and that add nothing to them."""
    is_todo = "content" in value and value.get("status") in CLIENT_STATUSES and len(value) <= 5
    return is_todo or "agentType" in value or ("entries" in value and "version" in value)
