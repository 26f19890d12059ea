"""A task's events as the steps of its timeline, and as sentences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nbtasks.core.events import Event
from nbtasks.core.task import Status
from nbtasks.views.wire import Json, line, present, stamp

_VERBS = {
    Status.PENDING: "Reopened",
    Status.IN_PROGRESS: "Started",
    Status.PAUSED: "Paused",
    Status.COMPLETED: "Completed",
    Status.FAILED: "Failed",
    Status.DELETED: "Deleted",
}
_FIELD_WORDS = {"blocked_by": "blockers"}


def changes(events: Iterable[Event]) -> list[Json]:
    """The events that changed the state or the subject."""
    steps = []
    state, subject = "pending", None
    for event in events:
        before = (state, subject)
        state = "interrupted" if event.kind == "interrupted" else event.data.get("status", state)
        subject = event.data.get("subject", subject)
        if (state, subject) != before:
            renamed = line(subject) if subject != before[1] else None
            steps.append({"at": stamp(event.timestamp), "state": state, **present(subject=renamed)})
    return steps


def history(events: Sequence[Event]) -> list[Json]:
    """Who did what, newest first."""
    return [
        {
            "at": stamp(event.timestamp),
            "actor": line(event.actor),
            "via": None if event.via == "engine" else event.via,
            "what": line(_sentence(event)),
        }
        for event in reversed(events)
    ]


def _sentence(event: Event) -> str:
    data = event.data
    match event.kind:
        case "created":
            return "Added"
        case "status":
            verb = _VERBS[Status(data["status"])]
            return f"{verb}: {line(data['result'], 80)}" if data.get("result") else verb
        case "note":
            return f"Noted: {line(data['note'], 80)}"
        case "moved":
            return f"Moved before {data['before']}" if data.get("before") else "Moved to the end"
        case "job":
            return f"Job {data['job']['state']}"
        case "interrupted":
            return f"Interrupted: {data['reason']}" if data.get("reason") else "Interrupted"
        case _ if "subject" in data:
            return f"Renamed to “{line(data['subject'], 80)}”"
        case _:
            return f"Changed the {', '.join(_FIELD_WORDS.get(name, name) for name in data)}"
