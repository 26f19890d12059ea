"""What Claude Code sends to a hook, and which of it concerns us.

Every hook call loads this module, and most end in it, so it imports nothing until it must parse.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# The flags of `nbtasks hook`.
ALL_TOOLS = "--all-tools"
KEEP_GOING = "--keep-going"
# The hook ignores this one. It tells `uninstall` that the task tools setting was the user's own.
KEEP_TASK_TOOLS = "--keep-task-tools"

SESSION_EVENTS = ("SessionStart", "UserPromptSubmit", "SessionEnd")
AFTER_A_TOOL = ("PostToolUse", "PostToolUseFailure")
TOOL_EVENTS = ("PreToolUse", *AFTER_A_TOOL)
TURN_ENDS = ("Stop", "Interrupt", "Notification")
STATE_EVENTS = ("PermissionRequest", *TURN_ENDS)
# The only notification that we ask for.
IDLE = "idle_prompt"
# How long a delegated run waits for a person's permission.
PERMISSION_SECONDS = 600

# In the environment of the commands that a session runs: that session's id.
CALLER_VARIABLE = "NBTASKS_SESSION"

LIST_TOOLS = ("TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TodoWrite")
# Those that `core.job_notices` reads, which takes too long to import here.
JOB_TOOLS = ("TaskOutput", "TaskStop", "BashOutput", "KillShell", "KillBash")
JOB_NOTICES = ("<task-notification>", "<bash-notification>")
SHELL_TOOLS = ("Bash", "PowerShell")
WRITING_TOOLS = (*SHELL_TOOLS, "Edit", "MultiEdit", "Write")

JOB_ID = "backgroundTaskId"
# The end of both names that the task file can have.
TASK_FILE = "tasks.md"
_NAMES = (*LIST_TOOLS, *SESSION_EVENTS, *STATE_EVENTS, *JOB_TOOLS, JOB_ID)
_KEYWORDS = [*(f'"{name}"' for name in _NAMES), TASK_FILE]


def session_named(raw: bytes) -> str:
    """The session's id, without parsing. Empty if it has none."""
    after = raw.find(b'"session_id"')
    pieces = raw[after : after + 200].split(b'"') if after >= 0 else []
    return pieces[3].decode(errors="replace") if len(pieces) > 4 else ""


def can_be_dismissed(raw: bytes) -> bool:
    """Whether this looks like a whole payload, yet names no event, tool or file that we handle."""
    is_whole = raw.startswith(b"{") and raw[-9:].rstrip().endswith(b"}")
    return (
        is_whole and b'"hook_event_name"' in raw and not any(s.encode() in raw for s in _KEYWORDS)
    )


class Payload:
    """One hook's input. `fields` is all of it, as the client sent it."""

    def __init__(self, raw: bytes) -> None:
        import json
        import os

        from nbtasks.core.text import decode_text

        try:
            fields = json.loads(decode_text(raw, "replace"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The payload of {len(raw):,} bytes is not JSON ({error}).") from None
        for name in ("hook_event_name", "session_id"):
            if not isinstance(fields, dict) or not isinstance(fields.get(name), str):
                raise ValueError(f"The payload has no {name}.")
        self.fields: dict[str, Any] = fields
        self.event: str = fields["hook_event_name"]
        self.session_id: str = fields["session_id"].encode(errors="replace").decode()
        self.tool = fields.get("tool_name") if self.event in TOOL_EVENTS else None
        self.cwd: str | None = fields.get("cwd") if isinstance(fields.get("cwd"), str) else None
        self.agent_id = str(fields.get("agent_id") or "")
        self.list_id = os.environ.get("CLAUDE_CODE_TASK_LIST_ID") or None

    @property
    def is_typed_prompt(self) -> bool:
        return self.event == "UserPromptSubmit" and not self.continues_a_log

    @property
    def starts_a_client(self) -> bool:
        """Whether the session begins or is resumed, which a compaction is not."""
        return self.event == "SessionStart" and self.fields.get("source") != "compact"

    @property
    def changes_a_status(self) -> bool:
        """Whether it announces a call that can change a task's status."""
        return self.event == "PreToolUse" and self.tool in ("TaskUpdate", "TodoWrite")

    @property
    def starts_a_job(self) -> bool:
        response = self.fields.get("tool_response")
        return self.tool in SHELL_TOOLS and isinstance(response, dict) and JOB_ID in response

    @property
    def may_edit_task_file(self) -> bool:
        given = self.fields.get("tool_input")
        if self.tool not in WRITING_TOOLS or not isinstance(given, dict):
            return False
        return TASK_FILE in str(given.get("file_path") or given.get("command"))

    @property
    def opens_a_log(self) -> bool:
        """Whether it shows that the session has tasks or jobs."""
        return self.tool in LIST_TOOLS or self.starts_a_job

    @property
    def continues_a_log(self) -> bool:
        """Whether it matters only in a session that has tasks or jobs."""
        if self.event == "UserPromptSubmit":
            return str(self.fields.get("prompt")).lstrip().startswith(JOB_NOTICES)
        if self.tool in JOB_TOOLS:
            return self.event == "PostToolUse"
        return self.event in SESSION_EVENTS

    @property
    def needs_the_board(self) -> bool:
        """Whether the board must be opened for it, even with no news for the session."""
        if self.event == "PostToolUse" and self.tool in LIST_TOOLS + JOB_TOOLS:
            return True
        if self.event == "Notification":
            return self.fields.get("notification_type") == IDLE
        is_of_session = self.event in SESSION_EVENTS + STATE_EVENTS
        return is_of_session or self.may_edit_task_file or self.starts_a_job

    @property
    def reaches_the_model(self) -> bool:
        """Whether the client passes on context from this event."""
        if self.event == "PostToolUseFailure":  # Older clients, with no prompt ids, may drop it.
            return self.tool in SHELL_TOOLS or "prompt_id" in self.fields
        return self.event in ("SessionStart", "UserPromptSubmit", "PostToolUse")
