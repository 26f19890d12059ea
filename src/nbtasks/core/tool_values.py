"""Read the arguments and results of tools, in the shapes that clients really log."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbtasks.core.task import Task

CLIENT_STATUSES = ("pending", "in_progress", "completed", "deleted")
_ITEM_STATUSES: dict[str, str] = {s: s for s in CLIENT_STATUSES} | {
    "cancelled": "deleted",
    "in-progress": "in_progress",
}

Fields = dict[str, Any]

JOB_STOPPERS = ("TaskStop", "KillShell", "KillBash")
JOB_READERS = ("TaskOutput", "BashOutput")
NOTICE_TAGS = ("<task-notification>", "<bash-notification>")

_ENDINGS = ("completed", "failed", "killed", "stopped")


def unpacked(value: Any) -> Any:
    """The object or array that JSON text spells; any other value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_object(value: Any) -> Fields:
    value = unpacked(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    value = unpacked(value)
    return value if isinstance(value, list) else []


def as_id(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    return str(value) or None


def as_ids(value: Any) -> list[str]:
    return [found.removeprefix("#") for item in as_list(value) if (found := as_id(item))]


def first_text(fields: Mapping[str, Any], *names: str) -> str | None:
    for name in names:
        if isinstance(value := fields.get(name), str):
            return value
    return None


def result_text(result: Any) -> str:
    """The text of a result that is a string, content blocks, or an object that holds either."""
    if isinstance(result, dict):
        result = result.get("content", result.get("result"))
    if isinstance(result, list):
        parts = (block.get("text") if isinstance(block, dict) else block for block in result)
        return "\n".join(part for part in parts if isinstance(part, str))
    return result if isinstance(result, str) else ""


def read_create(given: Fields, result: Any) -> tuple[str, Fields] | None:
    """The id and fields of the task that a TaskCreate made. The result outranks the input."""
    given = as_object(given.get("task")) or given
    subject = first_text(given, "subject", "title", "content")
    fields = {"subject": subject, "description": first_text(given, "description")}
    made = as_object(result)
    made = as_object(made.get("task")) or made
    if task_id := as_id(made.get("id") or made.get("taskId") or made.get("task_id")):
        fields.update({name: made[name] for name in fields if isinstance(made.get(name), str)})
    elif found := re.match(r"Task #(\S+) created successfully(?:: ?(.*))?", result_text(result)):
        task_id, shown = found[1], found[2]
        # The text has the subject's first line for sure; a hook may have rewritten it.
        if shown and shown.strip() != (subject or "").partition("\n")[0].strip():
            fields["subject"] = shown
    else:
        return None
    fields["subject"] = first_text(fields, "subject", "description") or ""
    return task_id, fields


def read_update(given: Fields, result: Any) -> tuple[str, Fields] | None:
    """The id and changes of a TaskUpdate that took effect.

    Besides task fields, `blocks` and `blockedBy` hold new edges, and `asked` the status asked for.
    """
    answer, text = as_object(result), result_text(result)
    if answer.get("success") is False or (answer.get("error") and not answer.get("success")):
        return None
    changed = answer.get("updatedFields")
    if text and (found := re.match(r"Updated task #(\S+) ?(.*)", text)):
        answer, changed = {"taskId": found[1], "error": text}, found[2].strip().split(", ")
    elif text and not answer:
        return None
    named = (answer.get("taskId"), given.get("taskId"), given.get("id"), given.get("task_id"))
    task_id = next(filter(None, map(as_id, named)), None)
    if task_id is None:
        return None
    if not isinstance(changed, list):
        changed = [*given, "blocks", "blockedBy"]
    asked = given.get("status") if given.get("status") in CLIENT_STATUSES else None
    status = as_object(answer.get("statusChange")).get("to")
    if status not in CLIENT_STATUSES:
        status = "deleted" if "deleted" in changed else asked if "status" in changed else None
    fields: Fields = {"asked": status or asked, **({"status": status} if status else {})}
    if status != "deleted":
        for name in ("subject", "description", "owner"):
            if name in changed and isinstance(given.get(name), str):
                fields[name] = given[name]
        if "subject" in changed and (subject := first_text(given, "subject", "title", "content")):
            fields["subject"] = subject
        for name, key in (("blocks", "addBlocks"), ("blockedBy", "addBlockedBy")):
            if name in changed and key in given:
                complaint = (first_text(answer, "error") or "").partition("No dependency added")[2]
                refused = set(re.findall(r"#([^\s:,]+)", complaint)) - {task_id}
                fields[name] = [other for other in as_ids(given[key]) if other not in refused]
    return task_id.removeprefix("#"), fields


def read_items(given: Fields, result: Any) -> list[tuple[str, str]] | None:
    """Subject and status of each item of a whole list; None if the call has no list."""
    lists = (as_object(result).get("newTodos"), *map(given.get, ("todos", "plan", "todoList")))
    items = next((found for found in map(unpacked, lists) if isinstance(found, list)), None)
    if items is None:  # Copilot CLI sends a checklist in Markdown.
        boxes = re.findall(r"(?m)^[ \t]*[-*] \[([ xX])\] +(.*\S)", first_text(given, "todos") or "")
        return [(text, "pending" if box == " " else "completed") for box, text in boxes] or None
    return [
        (subject, _ITEM_STATUSES.get(first_text(item, "status") or "", "pending"))
        for item in items
        if isinstance(item, dict)
        and (subject := first_text(item, "content", "step", "title", "description")) is not None
    ]


def read_task_list(result: Any, known: Mapping[str, Task]) -> list[Fields] | None:
    """The tasks that a TaskList shows; None if the result cannot be trusted as a list."""
    if isinstance(shown := as_object(result).get("tasks"), list):
        return [{"owner": None, **task} for task in shown if isinstance(task, dict)]
    text, tasks, place = result_text(result), {}, 0
    if text.startswith("No tasks found"):
        return []
    heading = re.compile(r"#(\d+) \[(pending|in_progress|completed)\] ?")
    while found := heading.match(text, place):
        if found[1] in tasks:
            return None
        task: Fields = {"id": found[1], "status": found[2]}
        tasks[found[1]], place = task, found.end()
        # Step over a known subject whole, since its own lines can imitate other tasks.
        is_known = found[1] in known and text.startswith(known[found[1]].subject, place)
        place += len(known[found[1]].subject) if is_known else 0
        end = text.find("\n", place) % (len(text) + 1)
        if found[1] not in known or is_unnamed(known[found[1]]):
            task["subject"] = re.sub(r" \[blocked by [#\d, ]+\]$", "", text[place:end])
        place = end + 1
    return list(tasks.values()) or None


def read_task(result: Any, known: Mapping[str, Task]) -> list[Fields]:
    """The task that a TaskGet shows, if any."""
    if task := as_object(as_object(result).get("task")):
        return [task]
    found = re.match(
        r"Task #(\d+): (.*)\nStatus: (\w+)\nDescription: ?([\s\S]*)", result_text(result)
    )
    if not found:
        return []
    task = {"id": found[1], "status": found[3]}
    if found[1] not in known or is_unnamed(known[found[1]]):
        description = re.sub(r"\n(Blocked by|Blocks): [#\d, ]+$", "", found[4], flags=re.M)
        task.update(subject=found[2], description=description)
    return [task]


def unnamed_subject(task_id: str) -> str:
    return f"Task {task_id} (created outside this log)"


def is_unnamed(task: Task) -> bool:
    return task.subject == unnamed_subject(task.id)


class JobEnd(NamedTuple):
    """`status` is `completed`, `failed`, `killed` or `stopped`."""

    job_id: str
    status: str
    exit_code: int | None = None


def started_job(result: Any, text: str = "") -> str | None:
    """The id of the job that a shell call left running, from its structured result or its text."""
    if job_id := as_id(as_object(result).get("backgroundTaskId")):
        return job_id
    found = re.match(r"Command .{0,80}?background.{0,20}?ID: (\w+)", text)
    return found[1] if found else None


def named_job(given: Fields) -> str | None:
    """The job that a call of a reader or a stopper is about."""
    return first_text(given, "task_id", "shell_id", "bash_id")


def reported_end(tool: str, job_id: str | None, result: Any, text: str = "") -> JobEnd | None:
    """The end of that job, if this successful call of a reader or a stopper shows it."""
    if job_id and tool in JOB_STOPPERS:
        return JobEnd(job_id, "stopped")
    if not job_id or tool not in JOB_READERS:
        return None
    report = as_object(as_object(result).get("task")) or as_object(result)
    heading = re.split("<(?:output|stdout|stderr)>", text[:300])[0]
    status = first_text(report, "status") or _tag("status", heading)
    if status not in _ENDINGS:
        return None
    code = report.get("exitCode")
    return JobEnd(job_id, status, code if type(code) is int else _code(_tag("exit_code", heading)))


def announced_ends(text: str) -> list[JobEnd]:
    """The ends in a notice, which the client sends in the user's name. A quoted one has none."""
    if not text.lstrip().startswith(NOTICE_TAGS):
        return []
    ends = []
    for _, notice in re.findall(r"(?s)<(task|bash)-notification>(.*?)(?:</\1-notif|\Z)", text):
        # From the summary on, a notice holds the job's own words, which could say anything.
        heading, _, rest = notice.partition("<summary>")
        verdict = rest.partition("</summary>")[0].rpartition('"')[2]
        code = _code(verdict.rpartition("exit code ")[2]) if "exit code " in verdict else None
        if (status := _tag("status", heading)) in _ENDINGS:
            job_ids = re.findall("<(?:task|shell)-id>([^<]+)<", heading)
            ends += [JobEnd(job_id, status, code) for job_id in job_ids]
    return ends


def _tag(name: str, text: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", text)
    return found[1] if found else ""


def _code(text: str) -> int | None:
    found = re.match(r"-?[0-9]{1,10}", text)
    return int(found[0]) if found else None
