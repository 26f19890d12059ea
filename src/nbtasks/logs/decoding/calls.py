"""What to keep of a tool call and of its result, whatever the format."""

from __future__ import annotations

import re
from typing import Any

from nbtasks.core.plan_calls import plan_tool
from nbtasks.core.task_list import TASK_TOOLS, TODO_TOOLS
from nbtasks.core.tool_values import Fields, as_id, as_object, first_text, result_text, unpacked
from nbtasks.logs import limits
from nbtasks.logs.decoding import test_runs
from nbtasks.logs.decoding.salvage import scrubbed
from nbtasks.logs.rows import Call

LIST_TOOLS = TASK_TOOLS | TODO_TOOLS | {"TeamCreate", "TeamDelete"}
AGENT_TOOLS = frozenset(("Task", "Agent"))
EDIT_TOOLS = frozenset(("Edit", "Write", "MultiEdit", "NotebookEdit"))
SHELL_TOOLS = frozenset(("Bash", "PowerShell", "shell", "shell_command", "exec_command"))
JOB_STOPPERS = frozenset(("TaskStop", "KillShell", "KillBash"))
JOB_READERS = frozenset(("TaskOutput", "BashOutput"))
# The results of other calls are most of a log's bytes, and are never decoded.
RESULT_MATTERS = LIST_TOOLS | AGENT_TOOLS | JOB_STOPPERS | JOB_READERS

_SUBJECTS = ("command", "cmd", "file_path", "notebook_path", "pattern", "subject", "query", "url")
_UNUSED = frozenset(("activeForm", "metadata", "oldTodos", "priority", "explanation"))
_PACKED = frozenset(("todos", "plan"))  # Models also send these as JSON text.
_JOB_ID = re.compile(r"Command .{0,80}?background.{0,20}?ID: (\w+)")
_ENDED = re.compile(r"<status>(completed|failed|killed|stopped)</status>")


def describe(call: Call, given: Fields) -> None:
    tool = call.tool
    summary = first_text(given, *_SUBJECTS)
    if tool in SHELL_TOOLS:
        summary = summary or _joined(given.get("command"))
        call.test = test_runs.kind_of_run(summary or "")
        call.job = "" if given.get("run_in_background") else None
    elif tool in EDIT_TOOLS:
        path = first_text(given, "file_path", "notebook_path")
        call.files = [path] if path else None
    elif tool in LIST_TOOLS or plan_tool(tool):
        call.given = kept(given)
        summary = _list_summary(call.given) or summary
    elif tool in JOB_STOPPERS or tool in JOB_READERS:
        summary = first_text(given, "task_id", "shell_id", "bash_id")
    if tool == "apply_patch" or (tool in SHELL_TOOLS and "*** Begin Patch" in (summary or "")):
        patch = summary or first_text(given, "input", "patch") or ""
        call.files = re.findall(r"^\*\*\* (?:\w+ File|Move to): (.+)", patch, re.M)
        summary = ", ".join(call.files)
    summary = summary or first_text(given, "description", "skill", "path", *given)
    call.summary = scrubbed(summary[: limits.SUMMARY_CHARACTERS]) if summary else None


def result_matters(call: Call) -> bool:
    return (
        call.tool in RESULT_MATTERS
        or call.given is not None
        or call.test is not None
        or call.job is not None
    )


def conclude(call: Call, structured: Any, text: str) -> str | None:
    """Keep what the result says. Returns the id of a background job that it shows has ended."""
    details = as_object(structured)
    if call.job is not None:
        found = _JOB_ID.match(text)
        call.job = as_id(details.get("backgroundTaskId")) or (found[1] if found else None)
    if call.job is not None:
        call.test = None  # Its outcome comes later, if at all.
    elif call.test is not None:
        streams = (first_text(details, name) or "" for name in ("stdout", "stderr", "output"))
        call.test = test_runs.outcome(call.test, text or "\n".join(streams), bool(call.is_error))
    elif call.is_error:
        return None
    elif call.given is not None:
        is_whole = details and call.tool in LIST_TOOLS
        call.result = kept(details) if is_whole else text or kept(structured)
    elif call.tool in AGENT_TOOLS:
        named = re.findall(r"^agentId: ([\w-]+)", text, re.M)
        call.link = as_id(details.get("agentId")) or (named[-1] if named else call.link)
        call.result = kept(details.get("taskCalls"))
        if details.get("isAsync") or text.startswith("Async agent launched"):
            call.job = call.link
    elif call.tool in JOB_STOPPERS:
        return call.summary
    elif call.tool in JOB_READERS:
        state = (as_object(details.get("task")) or details).get("status")
        return call.summary if _ENDED.search(f"<status>{state}</status>{text[:300]}") else None
    return None


def guess_task_tool(result: Any) -> str | None:
    """The task tool that gives such a result, for when the call itself is not in the log."""
    details, text = as_object(result), result_text(result)
    if "newTodos" in details:
        return "TodoWrite"
    if "updatedFields" in details:
        return "TaskUpdate"
    task = as_object(details.get("task"))
    if "subject" in task:
        return "TaskGet" if "status" in task else "TaskCreate"
    return "TaskCreate" if re.fullmatch(r"Task #\d+ created successfully: .*", text) else None


def ended_jobs(text: str) -> list[str]:
    """The background jobs whose end a client's notice announces."""
    if not text.lstrip().startswith("<task-notification>") or not _ENDED.search(text):
        return []
    return re.findall(r"<task-id>([^<]+)</task-id>", text)


def kept(value: Any, depth: int = limits.KEPT_DEPTH) -> Any:
    """A copy that is safe to store: shallow, with sound strings and numbers of ordinary size."""
    if isinstance(value, str):
        return value if value.isascii() else scrubbed(value)
    if isinstance(value, dict) and depth:
        return {
            key if key.isascii() else scrubbed(key): (
                item
                if type(item) is str and item.isascii() and key not in _PACKED
                else kept(unpacked(item) if key in _PACKED else item, depth - 1)
            )
            for key, item in value.items()
            if key not in _UNUSED
        }
    if isinstance(value, list) and depth:
        return [kept(item, depth - 1) for item in value]
    return value if isinstance(value, int | float) and abs(value) < 1e18 else None


def _joined(command: Any) -> str | None:
    """Codex gives a command as a list, most often a shell, its flag and the script."""
    if not isinstance(command, list):
        return None
    words = [word for word in command if isinstance(word, str)]
    return words[2] if len(words) == 3 and words[1] in ("-lc", "-c") else " ".join(words)


def _list_summary(given: Fields) -> str | None:
    for name in ("todos", "plan", "task_names"):
        if isinstance(items := given.get(name), list):
            return f"{len(items)} item{'s' * (len(items) != 1)}"
    if task_id := as_id(given.get("taskId")):
        changes = [name for name in given if name not in ("taskId", "status")]
        return " ".join(filter(None, [f"#{task_id}", first_text(given, "status"), *changes]))
    return None
