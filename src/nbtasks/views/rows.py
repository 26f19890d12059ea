"""A board's task as a row of the panel, and in full."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nbtasks.board.feed import Feed, Record
from nbtasks.core.events import Event
from nbtasks.core.task import UNFINISHED, Status, Task
from nbtasks.core.text import inert
from nbtasks.views.history import history
from nbtasks.views.wire import Json, block, line, present, stamp

_SHOWN_BLOCKERS = 8
_SHOWN_NOTES = 50
SHOWN_EVENTS = 200


def rows_of(feed: Feed, records: Sequence[Record]) -> list[Json]:
    """Rows with the start of each text, and with what each task still waits for."""
    waiting = [r.task for r in records if r.task.blocked_by and r.task.status in UNFINISHED]
    known = {record.task.id: record.task for record in records}
    elsewhere = {blocker for task in waiting for blocker in task.blocked_by} - known.keys()
    if elsewhere:
        found = feed.blockers(Task("", "", blocked_by=tuple(elsewhere)))
        known.update((task.id, task) for task in found)
    stranded = feed.stranded() if waiting else {}
    blockers = {task.id: _blockers(task, known, stranded.get(task.id)) for task in waiting}
    return [_row(record, blockers.get(record.task.id)) for record in records]


def _blockers(task: Task, known: Mapping[str, Task], failed: Task | None) -> list[Json]:
    named = (known.get(blocker) for blocker in task.blocked_by)
    open_ones = [other for other in named if other and other.status in UNFINISHED]
    return [
        {"id": other.id, "subject": line(other.subject, 60), "status": other.status}
        for other in ([failed] if failed else open_ones[:_SHOWN_BLOCKERS])
    ]


def _row(record: Record, blockers: list[Json] | None) -> Json:
    task = record.task
    subject = line(task.subject, 300)
    jobs = [job.state for job in task.jobs]
    return {
        "id": task.id,
        "plan": task.plan,
        "subject": subject,
        "status": task.status,
        **present(
            interrupted=task.interrupted or None,
            clipped=subject != task.subject or None,
            description=line(task.description),
            result=line(task.result),
            note=line(task.notes[-1]) if task.notes else None,
            owner=line(task.owner),
            blockers=blockers,
            progress=task.progress,
            started=stamp(task.started_at),
            finished=stamp(task.finished_at),
            attempts=task.attempts if task.attempts > 1 else None,
            job="running" if "running" in jobs else jobs[-1] if jobs else None,
            delivery=record.delivery,
        ),
    }


def detail_of(feed: Feed, record: Record, row: Json, events: Sequence[Event]) -> Json:
    task = record.task
    # Whole, since an edit starts from these.
    whole = present(subject=inert(task.subject), description=inert(task.description or ""))
    wording = [("Status in the file", record.wording)] if record.wording else []
    return {
        "row": {**row, **whole, **present(result=block(task.result))},
        "notes": [block(note, 4_000) for note in task.notes[-_SHOWN_NOTES:]],
        "earlierNotes": max(0, len(task.notes) - _SHOWN_NOTES),
        "extras": [(line(name), block(text, 2_000)) for name, text in (*wording, *record.extras)],
        "jobs": [
            {
                **job._asdict(),
                "session": line(job.session),
                "host": line(job.host),
                "command": block(job.command, 2_000),
            }
            for job in task.jobs
        ],
        "log": block(feed.log_tail(task.id)) if task.jobs and task.status != Status.DELETED else "",
        "history": history(events[-SHOWN_EVENTS:]),
    }
