"""Which hook payloads concern us. This module imports nothing, since every hook call loads it."""

SESSION_EVENTS = ("SessionStart", "UserPromptSubmit", "SessionEnd")
TOOL_EVENTS = ("PreToolUse", "PostToolUse")

LIST_TOOLS = ("TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TodoWrite")
# These report on background commands, under the names that various clients give them.
JOB_TOOLS = ("TaskOutput", "TaskStop", "BashOutput", "KillShell")
# Clients that call the subagent tool by this name do not mark a subagent's own calls.
OLD_AGENT_TOOL = "Task"
WRITING_TOOLS = ("Bash", "Edit", "MultiEdit", "Write")

JOB_ID = "backgroundTaskId"
JOB_NOTICES = ("<task-notification>", "<bash-notification>")
# The end of both names that the task file can have.
TASK_FILE = "tasks.md"

_SIGNS = [
    *(f'"{name}"' for name in (*LIST_TOOLS, *SESSION_EVENTS, *JOB_TOOLS, OLD_AGENT_TOOL, JOB_ID)),
    TASK_FILE,
]


def can_be_dismissed(raw: bytes) -> bool:
    """Whether this looks like a whole payload, yet holds no word that could make it ours."""
    is_whole = raw.startswith(b"{") and raw[-9:].rstrip().endswith(b"}")
    return is_whole and b'"hook_event_name"' in raw and not any(s.encode() in raw for s in _SIGNS)
