"""An event as a few words, for a task's history."""

from __future__ import annotations

from nbtasks.core.events import Event
from nbtasks.core.task import Status
from nbtasks.core.text import last_lines, one_line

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
            return f"{'Waited for' if data['waits'] else 'Done with'} a parent's {data['about']}"
        case "checked":
            verdict = f"Check {VERDICT_WORDS[data['passed']]}"
            ending = one_line(last_lines(data["output"], 2), _QUOTED)
            return f"{verdict}: {ending}" if ending else verdict
        case _ if "subject" in data:
            return f"Renamed to “{one_line(data['subject'], _QUOTED)}”"
        case _:
            return f"Changed the {', '.join(_FIELD_WORDS.get(name, name) for name in data)}"
