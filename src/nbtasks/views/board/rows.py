"""A board's task as the panel shows it: a row, its details and its timeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise

from msgspec.structs import replace

from nbtasks.board.feed import Feed
from nbtasks.board.record import MIRROR_TOKEN, Record
from nbtasks.board.store import overview, sessions, usage
from nbtasks.board.store.base import Store
from nbtasks.core.events import Event
from nbtasks.core.narration import narrate
from nbtasks.core.task import Status, Task
from nbtasks.core.text import inert, last_lines
from nbtasks.core.timeline import WAITING, active_time, steps_of
from nbtasks.views.board.protocol import (
    Detail,
    HistoryLine,
    JobRow,
    Link,
    Row,
    Step,
    Timeline,
    Usage,
    Verdict,
)
from nbtasks.views.protocol import block, drawn_spans, line, milliseconds, stamp

_SHOWN_BLOCKERS = 8
_SHOWN_NOTES = _LINKED_BLOCKERS = 50
_SHOWN_VERDICTS, _SHOWN_SESSIONS = 20, 5
SHOWN_EVENTS = 200


def rows_of(feed: Feed, records: Sequence[Record]) -> list[Row]:
    """Rows with the start of each text, what each task still waits for, and what it has cost."""
    summaries = feed.read(lambda store: overview.summaries(store, [r.task for r in records]))
    rows = list(map(_row, records, summaries))
    by_id = {record.task.id: record for record in records}
    for start in range(0, len(rows), overview.IDS_PER_QUERY):
        some = rows[start : start + overview.IDS_PER_QUERY]
        feed.read(partial(_add_supervision, some, by_id))
    return rows


def _add_supervision(rows: list[Row], records: Mapping[str, Record], store: Store) -> None:
    ids = [row.id for row in rows]
    verdicts = overview.checks_passed(store, ids)
    working = (r.id for r in rows if r.status == Status.IN_PROGRESS and not r.interrupted)
    latest = usage.totals(store, list(working))
    history = groupby(overview.history_of_stopped(store, ids), lambda event: event.task_id)
    stopped = {task_id: list(events) for task_id, events in history}
    idle = [one.id for one in sessions.live(store) if one.state == "idle"] if latest else []
    idle_tokens = {MIRROR_TOKEN + one for one in idle}
    idle_tasks = {task_id for one in idle for task_id in usage.totals_of_session(store, one)}
    for row in rows:
        if row.id in stopped:
            _add_stops(row, stopped[row.id])
        is_unattended = not row.held or records[row.id].token in idle_tokens
        if row.id in latest and row.id in idle_tasks and is_unattended and row.job != "running":
            row.waiting = row.waiting or "prompt"
        if row.id in latest and not row.waiting:
            row.activity = line(latest[row.id].activity)
        command, passed = verdicts.get(row.id, (None, None))
        # Ignore a verdict of an earlier check command, and a pass once the task is reopened.
        if row.id in verdicts and command in (None, records[row.id].task.check):
            is_done = row.status == Status.COMPLETED or row.waiting == "review"
            row.check = "failed" if not passed else "passed" if is_done else row.check


def _add_stops(row: Row, events: Sequence[Event]) -> None:
    steps = steps_of(events)
    if steps[-1].state == WAITING and not row.waiting:
        row.waiting = "parent"
    for step, following in pairwise(steps):
        start, end = milliseconds(step.time), milliseconds(following.time)
        if step.state != Status.IN_PROGRESS and start and end and row.started:
            row.idle += max(0, min(end, row.finished or end) - max(start, row.started))


def usage_of(spend: overview.Spend | None) -> Usage | None:
    """None until there has been a call or a reply."""
    return Usage(*spend) if spend and (spend.calls or spend.tokens is not None) else None


def link_to(task: Task, width: int = 300) -> Link:
    return Link(task.id, line(task.subject, width), task.status)


def _result(task: Task) -> str:
    """A job's result ends with the end of its output, where the last line says the most."""
    result = (task.result or "").strip()
    return f"… {line(last_lines(result, 1))}" if task.jobs and "\n" in result else line(result)


def _row(record: Record, summary: overview.TaskSummary) -> Row:
    task, parent, failed = record.task, summary.parent, summary.stranded_behind
    blockers = [failed] if failed and task.blocked_by else summary.waits_for[:_SHOWN_BLOCKERS]
    subject = line(task.subject, 300)
    jobs = [job.state for job in task.jobs]
    return Row(
        id=task.id,
        plan=task.plan,
        subject=subject,
        status=task.status,
        interrupted=task.interrupted,
        clipped=subject != task.subject,
        description=line(task.description),
        result=_result(task),
        note=line(task.notes[-1]) if task.notes else "",
        owner=line(task.owner),
        blockers=[link_to(other, 60) for other in blockers],
        progress=task.progress,
        started=stamp(task.started_at),
        finished=stamp(task.finished_at),
        attempts=task.attempts if task.attempts > 1 else None,
        job="running" if "running" in jobs else jobs[-1] if jobs else None,
        delivery=record.delivery or None,
        exit_code=task.jobs[-1].exit_code if jobs and "running" not in jobs else None,
        held=bool(task.holder),
        parent=link_to(parent, 60) if parent and parent.status != Status.DELETED else None,
        subtasks=summary.subtasks,
        usage=usage_of(summary.spend),
        waiting=task.waiting,
        check="set" if task.check else None,
        review=task.review,
        budget=task.budget,
    )


def timeline_of(events: Sequence[Event]) -> Timeline:
    """Every state that a task has been in, for the scrubber to look up."""
    steps = steps_of(events)
    shown, active = [], 0.0
    for before, step in zip([*steps[:1], *steps], steps, strict=False):
        active += active_time([before, step], step.time) or 0
        earlier = line(step.subject) if step.subject != steps[-1].subject else ""
        shown.append(Step(milliseconds(step.time), step.state, round(active * 1000, 3), earlier))
    return Timeline(shown, drawn_spans(steps, None))


def detail_of(feed: Feed, record: Record, row: Row, events: Sequence[Event]) -> Detail:
    task = record.task
    # Whole, since an edit starts from these.
    row = replace(row, subject=inert(task.subject), description=inert(task.description or ""))
    wording = [("Status in the file", record.wording)] if record.wording else []
    return Detail(
        row=replace(row, result=block(task.result)),
        notes=[block(note, 4_000) for note in task.notes[-_SHOWN_NOTES:]],
        earlier_notes=max(0, len(task.notes) - _SHOWN_NOTES),
        extras=[(line(name), block(text, 2_000)) for name, text in (*wording, *record.extras)],
        jobs=[
            JobRow(
                line(j.session), j.pid, line(j.host), block(j.command, 2_000), j.state, j.exit_code
            )
            for j in task.jobs
        ],
        log=block(feed.log_tail(task.id)) if task.jobs and task.status != Status.DELETED else "",
        history=_history(events[-SHOWN_EVENTS:]),
        blocked_by=task.blocked_by,
        blockers=[
            link_to(other.task, 2_000) for other in feed.records(task.blocked_by[:_LINKED_BLOCKERS])
        ],
        check=inert(task.check or ""),
        verdicts=[_verdict(e) for e in reversed(events) if e.kind == "checked"][:_SHOWN_VERDICTS],
        sessions=feed.read(lambda store: overview.sessions_of(store, task.id, _SHOWN_SESSIONS))
        if row.usage
        else [],
    )


def _verdict(event: Event) -> Verdict:
    data = event.data
    command = line(data["command"]) or "A function"
    return Verdict(stamp(event.timestamp), data["passed"], command, block(data["output"]))


def _history(events: Sequence[Event]) -> list[HistoryLine]:
    """Who did what, newest first."""
    # A job is reported again when its process id becomes known, so show that only once.
    runs = groupby(events, lambda e: narrate(e) if e.kind == "job" else id(e))
    return [
        HistoryLine(
            at=stamp(event.timestamp),
            actor=line(event.actor),
            via=None if event.via == "engine" else event.via,
            what=line(narrate(event)),
        )
        for event in reversed([next(same) for _, same in runs])
    ]
