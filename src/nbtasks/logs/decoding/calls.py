"""What to keep of a tool call and of its result, whatever the format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import filterfalse
from typing import Any

from nbtasks.core import job_notices
from nbtasks.core.plan_calls import plan_tool
from nbtasks.core.secrets import excerpt, secret_keys
from nbtasks.core.task_list import TASK_TOOLS, TODO_TOOLS
from nbtasks.core.tool_values import Fields, as_id, as_object, first_text, result_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import runner_detection
from nbtasks.logs.decoding.values import kept, scrubbed
from nbtasks.logs.rows import Call, ToolKind

# The results of other calls are most of a log's bytes, and are never decoded.
_RESULT_MATTERS = frozenset(("task_list", "agent", "read_job", "stop_job"))
_SUBJECTS = ("command", "cmd", "pattern", "file_path", "notebook_path", "subject", "query", "url")


def describe(call: Call, given: Fields, tools: Mapping[str, ToolKind]) -> None:
    """Keep what the input says. A list that we can replay is one in any format."""
    is_list = call.tool in TASK_TOOLS or call.tool in TODO_TOOLS
    kind = call.kind = "task_list" if is_list else tools.get(call.tool)
    summary = first_text(given, *_SUBJECTS)
    if kind == "shell":
        summary = summary or _joined(given.get("command")) or first_text(given, "keystrokes")
        call.test = runner_detection.kind_of_run(summary or "")
        call.job = "" if given.get("run_in_background") else None
    elif kind == "edit":
        path = first_text(given, "file_path", "notebook_path", "filePath", "path")
        summary = path or summary
        if given.get("command") == "view":  # `str_replace_editor` also reads.
            call.kind = "read"
        elif path:
            call.files = [path]
    elif kind == "task_list" or plan_tool(call.tool):
        call.given = kept(given)
        summary = _list_summary(call.given) or summary
    elif kind in ("read_job", "stop_job"):
        summary = job_notices.named_job(given)
    if kind == "patch" or (kind == "shell" and "*** Begin Patch" in (summary or "")):
        patch = summary or first_text(given, "input", "patch", "patchText") or ""
        call.files = re.findall(r"^\*\*\* (?:\w+ File|Move to): (.+)", patch, re.M)
        summary = ", ".join(call.files)
    summary = summary or first_text(given, "description", "skill", "path")
    if not summary:  # Without its name, nothing could tell that a value is a password.
        summary = first_text(given, *filterfalse(secret_keys(given).__contains__, given))
    call.summary = scrubbed(excerpt(summary, limits.SUMMARY_CHARACTERS)) if summary else None


def result_matters(call: Call) -> bool:
    return (
        call.kind in _RESULT_MATTERS
        or call.given is not None
        or call.test is not None
        or call.job is not None
    )


def conclude(call: Call, structured: Any, text: str) -> str | None:
    """Keep what the result says. Returns the id of a background job that it shows has ended."""
    details = as_object(structured)
    if call.job is not None:
        call.job = job_notices.started_job(details, text)
    if call.job is not None:
        call.test = None  # Its outcome comes later, if at all.
    elif call.test is not None:
        streams = (first_text(details, name) or "" for name in ("stdout", "stderr", "output"))
        runner_detection.conclude(call, text or "\n".join(streams))
    elif call.is_error:
        return None
    elif call.given is not None:
        is_whole = details and call.kind == "task_list"
        call.result = kept(details) if is_whole else text or kept(structured)
    elif call.kind == "agent":
        named = re.findall(r"^agentId: ([\w-]+)", text, re.M)
        call.link = as_id(details.get("agentId")) or (named[-1] if named else call.link)
        call.result = kept(details.get("taskCalls"))
        if details.get("isAsync") or text.startswith("Async agent launched"):
            call.job = call.link
    elif end := job_notices.reported_end(call.tool, call.summary, details, text):
        return end.job_id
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


def _joined(command: Any) -> str | None:
    """Codex gives a command as a list, most often a shell, its flag and the script."""
    if not isinstance(command, list):
        return None
    words = [word for word in command if isinstance(word, str)]
    return words[2] if len(words) == 3 and words[1] in ("-lc", "-c") else " ".join(words)


def _list_summary(given: Fields) -> str | None:
    for name in ("todos", "plan", "todoList", "task_names"):
        if isinstance(items := given.get(name), list):
            return f"{len(items)} item{'s' * (len(items) != 1)}"
    if task_id := as_id(given.get("taskId")):
        changes = [name for name in given if name not in ("taskId", "status")]
        return " ".join(filter(None, [f"#{task_id}", first_text(given, "status"), *changes]))
    return None
