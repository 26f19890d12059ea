"""Events: the fold that turns them into tasks, their JSON, and their wording in a history.

The fold accepts whatever it is told, since a log can say anything. Rules live in the board.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from nbtasks.core.result_data import data_from_json, data_to_json
from nbtasks.core.task import FINISHED, Job, Request, Status, Task
from nbtasks.core.text import last_lines, one_line

Kind = Literal[
    "created", "status", "edited", "note", "moved", "job", "interrupted", "annotated",
    "asked", "answered", "checked", "waited",
]  # fmt: skip
SUPERVISION_KINDS = ("asked", "answered", "checked", "waited")
# What a `waited` event is about, if not a parent's pause or budget.
PAUSE_ALL = "Pause all"

_PLAIN_FIELDS = (
    *("subject", "description", "result", "owner", "plan"),
    *("parent", "check", "review", "budget", "waiting"),
)
_TUPLE_FIELDS = ("blocked_by", "notes")

_TIMES = ("created_at", "started_at", "finished_at", "updated_at")

_VERBS = {
    Status.PENDING: "Reopened",
    Status.IN_PROGRESS: "Started",
    Status.PAUSED: "Paused",
    Status.COMPLETED: "Completed",
    Status.FAILED: "Failed",
    Status.DELETED: "Deleted",
}
_FIELD_WORDS = {"blocked_by": "blockers"}
VERDICT_WORDS = {True: "passed", False: "failed", None: "could not run"}
_QUOTED = 80


class Role(StrEnum):
    """Who made a change to a board. It decides what they may do; a name never does."""

    PERSON = "person"
    # A person's code or job, reporting on the task that it works on. Agents are not told.
    PROGRAM = "program"
    AGENT = "agent"
    # The task file, which people and agents both write.
    FILE = "file"
    # An exact copy of what a client has already done to its own list.
    MIRROR = "mirror"
    ENGINE = "engine"


class Event(NamedTuple):
    """One change to one task.

    `data` is JSON and holds new values under the names of `Task` fields. Besides those, `note`
    adds a note, `job` adds a job or replaces its older report, and `attempt` marks a start
    as a fresh attempt. `plan` is a board's plan or a log's list. `actor` says who, `via`
    through which interface, and `seq` is the place in a board's history. An `annotated` event holds
    only what a board keeps beside a `Task`, and is never shown.

    `asked` and `answered` have a request's id as `request`, its kind as `about`, and its `text`.
    The latter also has the `answer`, which is None if the request was withdrawn. `checked` has
    a check's `command`, its `output`, and `passed`, which is None if it could not run. `waited`
    says whether a subtask's worker now `waits` for the `pause` or `budget` (`about`) of a parent.
    """

    plan: str
    task_id: str
    timestamp: datetime | None
    kind: Kind
    data: Mapping[str, Any]
    actor: str | None = None
    via: str | None = None
    seq: int = 0
    role: Role | None = None


def apply(task: Task | None, event: Event) -> Task:
    """The task after the event. A task first seen in an update has no `created_at`."""
    data, now = event.data, event.timestamp
    if task is None:
        task = Task(event.task_id, "", plan=event.plan)
    if event.kind == "annotated":
        return task
    changes: dict[str, Any] = {name: data[name] for name in _PLAIN_FIELDS if name in data}
    changes.update({name: tuple(data[name]) for name in _TUPLE_FIELDS if name in data})
    changes["updated_at"] = now or task.updated_at
    if event.kind == "created":
        changes["created_at"] = now
    elif event.kind == "interrupted":
        changes["interrupted"] = True
    if "status" in data:
        changes.update(_transition(task, Status(data["status"]), bool(data.get("attempt")), now))
    if "result" in data:  # A new result replaces the data too, so that stale data never stays.
        changes["data"] = data_from_json(data.get("data"))
    if "note" in data:
        changes["notes"] = (*task.notes, data["note"])
    if "job" in data:
        changes["jobs"] = _with_job(task.jobs, Job(**data["job"]))
    return task._replace(**changes)


def _transition(task: Task, status: Status, fresh: bool, now: datetime | None) -> dict[str, Any]:
    changes: dict[str, Any] = {"status": status, "interrupted": False}
    if status == task.status and not fresh:
        return changes
    if status != Status.DELETED:
        changes["finished_at"] = now if status in FINISHED else None
    if status == Status.IN_PROGRESS:
        changes["attempts"] = task.attempts + 1
        if fresh or task.attempts == 0:
            changes["started_at"] = now
    if fresh or status == Status.PENDING:
        changes["progress"] = None
    return changes


def job_key(job: Job) -> str:
    """What makes two reports the same job."""
    return job.session or f"{job.host}:{job.pid or job.command}"


def _with_job(jobs: tuple[Job, ...], job: Job) -> tuple[Job, ...]:
    key = job_key(job)
    if any(job_key(known) == key for known in jobs):
        return tuple(job if job_key(known) == key else known for known in jobs)
    return (*jobs, job)


def task_to_json(task: Task) -> dict[str, Any]:
    fields = task._asdict()
    fields.update({name: fields[name] and fields[name].isoformat() for name in _TIMES})
    fields.update(
        status=task.status.value,
        notes=list(task.notes),
        blocked_by=list(task.blocked_by),
        jobs=[job._asdict() for job in task.jobs],
        progress=task.progress and list(task.progress),
        data=task.data and data_to_json(task.data),
    )
    return fields


def request_to_json(request: Request) -> dict[str, Any]:
    shown = ("id", "kind", "task_id", "text", "options", "asked_by", "answer", "answered_by")
    fields = {name: getattr(request, name) for name in shown}
    return {**fields, "asked_at": request.asked_at.isoformat()}


def task_from_json(encoded: Mapping[str, Any]) -> Task:
    fields = dict(encoded)
    fields.update({name: _time(fields[name]) for name in _TIMES})
    fields.update(
        status=Status(fields["status"]),
        notes=tuple(fields["notes"]),
        blocked_by=tuple(fields["blocked_by"]),
        jobs=tuple(Job(**job) for job in fields["jobs"]),
        progress=fields["progress"] and tuple(fields["progress"]),
        data=fields.get("data") and data_from_json(fields["data"]),
    )
    return Task(**fields)


def event_to_json(event: Event) -> dict[str, Any]:
    return {**event._asdict(), "timestamp": event.timestamp and event.timestamp.isoformat()}


def event_from_json(encoded: Mapping[str, Any]) -> Event:
    fields: dict[str, Any] = {**encoded, "timestamp": _time(encoded["timestamp"])}
    if fields.get("role"):
        fields["role"] = Role(fields["role"])
    return Event(**fields)


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).astimezone(UTC) if text else None


def narrate(event: Event) -> str:
    return one_line(_sentence(event))


def _sentence(event: Event) -> str:
    data = event.data
    match event.kind:
        case "created":
            return "Added"
        case "status":
            verb = _VERBS[Status(data["status"])]
            return f"{verb}: {one_line(data['result'], _QUOTED)}" if data.get("result") else verb
        case "note":
            return f"Noted: {one_line(data['note'], _QUOTED)}"
        case "moved":
            return f"Moved before {data['before']}" if data.get("before") else "Moved to the end"
        case "job" if data["job"]["state"] == "running" and not data["job"].get("pid"):
            return "Job launched"  # Its process id follows in an event of its own.
        case "job":
            return f"Job {data['job']['state']}"
        case "interrupted":
            return f"Interrupted: {data['reason']}" if data.get("reason") else "Interrupted"
        case "asked":
            return f"Asked ({data['about']}): {one_line(data['text'], _QUOTED)}"
        case "answered" if data["answer"] is None:
            return f"Withdrew the {data['about']} request"
        case "answered":
            return f"Answered ({data['about']}): {one_line(data['answer'], _QUOTED)}"
        case "waited":
            about = PAUSE_ALL if data["about"] == PAUSE_ALL else f"a parent's {data['about']}"
            return f"{'Waited for' if data['waits'] else 'Done with'} {about}"
        case "checked":
            verdict = f"Check {VERDICT_WORDS[data['passed']]}"
            ending = one_line(last_lines(data["output"], 2), _QUOTED)
            return f"{verdict}: {ending}" if ending else verdict
        case _ if "subject" in data:
            return f"Renamed to “{one_line(data['subject'], _QUOTED)}”"
        case _:
            return f"Changed the {', '.join(_FIELD_WORDS.get(name, name) for name in data)}"
