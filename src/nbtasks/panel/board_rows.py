"""What a board's panel shows: task rows and details, diffs, open requests, sessions and pace."""

import json
import re
import sys
from collections.abc import Sequence
from functools import partial
from itertools import groupby, pairwise
from statistics import median_low

from msgspec.structs import replace

from nbtasks.board import history, spending
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from nbtasks.board.jobs import changes
from nbtasks.board.jobs.files import read_tail
from nbtasks.board.jobs.watch import latest_delegation, latest_log
from nbtasks.board.record import MIRROR_TOKEN, Record
from nbtasks.board.store import maps, overview, supervision, usage
from nbtasks.board.store.database import in_batches
from nbtasks.board.store.queries import Store
from nbtasks.core.errors import NbtasksError
from nbtasks.core.events import Event, narrate
from nbtasks.core.task import Request, Status, Task
from nbtasks.core.text import inert, last_lines
from nbtasks.core.timeline import WAITING, active_time, steps_of
from nbtasks.panel.board_protocol import (
    CheckRow,
    Detail,
    FileChange,
    HistoryLine,
    JobRow,
    Link,
    LiveSession,
    Need,
    Pace,
    RunChanges,
    TaskRow,
    Timeline,
    TimelineStep,
    UsageFigures,
)
from nbtasks.panel.protocol import block, drawn_spans, line, milliseconds, stamp

_SHOWN_BLOCKERS = 8
_SHOWN_NOTES = _LINKED_BLOCKERS = 50
_SHOWN_VERDICTS, _SHOWN_SESSIONS = 20, 5
SHOWN_EVENTS = 200
_SHOWN_FILES, _DIFF_CHARACTERS = 300, 200_000
_REFUSED_RESULT = "Refused result ("
_CALL = re.compile(r"([^\s(]+)\((.*)\)", re.S)
_ARGUMENT_NAME = re.compile(r"(?:^|, )(\w+)=")
_SHORT_ARGUMENT = 80
_ARGUMENT_CHARACTERS, _ARGUMENT_LINES = 600, 12
_PACE_SAMPLE, _SMALLEST_PACE_SAMPLE = 50, 3


def rows_of(feed: Feed, records: Sequence[Record]) -> list[TaskRow]:
    """Rows with the start of each text, what each task still waits for, and what it has cost."""
    rows = [row for part in in_batches(records) for row in feed.read(partial(_rows, part))]
    for row, record in zip(rows, records, strict=True):
        found = latest_delegation(record, feed.engine.jobs_folder)
        if found and found[1].end:
            row.unmerged = changes.has_unmerged_changes(feed.engine.location, found[1])
    return rows


def _rows(records: Sequence[Record], store: Store) -> list[TaskRow]:
    rows = list(map(_row, records, overview.summaries(store, [r.task for r in records])))
    ids = [row.id for row in rows]
    verdicts = overview.latest_data(store, "checked", ids)
    reasons = overview.latest_data(store, "interrupted", [r.id for r in rows if r.interrupted])
    working = (r.id for r in rows if r.status == Status.IN_PROGRESS and not r.interrupted)
    latest = usage.totals(store, list(working))
    by_task = groupby(overview.history_of_stopped(store, ids), lambda event: event.task_id)
    stopped = {task_id: list(events) for task_id, events in by_task}
    times = maps.active_times(store, records)
    idle = [one.id for one in supervision.live_sessions(store) if one.state == "idle"]
    idle_tokens = {MIRROR_TOKEN + one for one in idle}
    idle_tasks = {task_id for one in idle for task_id in usage.totals_of_session(store, one)}
    for row, record in zip(rows, records, strict=True):
        if row.budget is not None:
            row.counted = spending.cost_with_subtasks(store, record.task)
        if row.id in reasons:
            row.why_interrupted = line(reasons[row.id].get("reason"))
        if row.id in stopped:
            _add_stops(row, stopped[row.id])
        if row.id in times and row.started and row.finished:  # It may be an earlier run's result.
            row.idle = row.finished - row.started - times[row.id] * 1000
        is_unattended = not row.held or record.token in idle_tokens
        if row.id in latest and row.id in idle_tasks and is_unattended and row.job != "running":
            row.waiting = row.waiting or "prompt"
        if row.id in latest and not row.waiting:
            row.activity = line(latest[row.id].activity)
        # Ignore a verdict of an earlier check command, and a pass once the task is reopened.
        if (verdict := verdicts.get(row.id)) and verdict["command"] in (None, record.task.check):
            is_done = row.status == Status.COMPLETED or row.waiting == "review"
            row.check = "failed" if not verdict["passed"] else "passed" if is_done else row.check
    return rows


def _add_stops(row: TaskRow, events: Sequence[Event]) -> None:
    steps = steps_of(events)
    if steps[-1].state == WAITING and not row.waiting:
        row.waiting = "parent"
    for step, following in pairwise(steps):
        start, end = milliseconds(step.time), milliseconds(following.time)
        if step.state != Status.IN_PROGRESS and start and end and row.started:
            row.idle += max(0, min(end, row.finished or end) - max(start, row.started))


def usage_of(spend: overview.UsageSums | None) -> UsageFigures | None:
    """None until there has been a call or a reply."""
    return UsageFigures(*spend) if spend and (spend.calls or spend.tokens is not None) else None


def link_to(task: Task, width: int = 300) -> Link:
    return Link(task.id, line(task.subject, width), task.status)


def _result(task: Task) -> str:
    """A job's result ends with the end of its output, where the last line says the most."""
    result = (task.result or "").strip()
    return f"… {line(last_lines(result, 1))}" if task.jobs and "\n" in result else line(result)


def _note(task: Task) -> str:
    """The latest, but for the refused results that came before the one that counts."""
    is_settled = task.result or task.status == Status.COMPLETED
    notes = (n for n in reversed(task.notes) if not (is_settled and n.startswith(_REFUSED_RESULT)))
    return line(next(notes, None))


def _row(record: Record, summary: overview.TaskSummary) -> TaskRow:
    task, parent, failed = record.task, summary.parent, summary.stranded_behind
    blockers = [failed] if failed and task.blocked_by else summary.waits_for[:_SHOWN_BLOCKERS]
    subject = line(task.subject, 300)
    jobs = [job.state for job in task.jobs]
    return TaskRow(
        id=task.id,
        plan=task.plan,
        subject=subject,
        status=task.status,
        interrupted=task.interrupted,
        clipped=subject != task.subject,
        description=line(task.description),
        result=_result(task),
        note=_note(task),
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
        budget_refused=record.is_budget_refused,
    )


def timeline_of(events: Sequence[Event]) -> Timeline:
    """Every state that a task has been in, for the scrubber to look up."""
    steps = steps_of(events)
    shown, active = [], 0.0
    for before, step in zip([*steps[:1], *steps], steps, strict=False):
        active += active_time([before, step], step.time) or 0
        earlier = line(step.subject) if step.subject != steps[-1].subject else ""
        shown.append(
            TimelineStep(milliseconds(step.time), step.state, round(active * 1000, 3), earlier)
        )
    return Timeline(shown, drawn_spans(steps, None))


def detail_of(feed: Feed, record: Record, row: TaskRow, events: Sequence[Event]) -> Detail:
    task = record.task
    # Whole, since an edit starts from these.
    row = replace(row, subject=inert(task.subject), description=inert(task.description or ""))
    log = latest_log(record, feed.engine.jobs_folder) if task.status != Status.DELETED else None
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
        log=block(read_tail(log)) if log else "",
        history=_history(events[-SHOWN_EVENTS:]),
        blocked_by=task.blocked_by,
        blockers=[
            link_to(other.task, 2_000) for other in feed.records(task.blocked_by[:_LINKED_BLOCKERS])
        ],
        check=inert(task.check or ""),
        verdicts=[_verdict(e) for e in reversed(events) if e.kind == "checked"][:_SHOWN_VERDICTS],
        sessions=[],
    )


def _verdict(event: Event) -> CheckRow:
    data = event.data
    command = line(data["command"]) or "A function"
    return CheckRow(stamp(event.timestamp), data["passed"], command, block(data["output"]))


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


def changes_of(feed: Feed, task_id: str) -> RunChanges:
    access = access_of(feed.acting(feed.plan))
    record, _, run = changes.find_run(access, feed.record(task_id).task)
    try:
        files, problem = changes.file_diffs(feed.engine.location, run, _DIFF_CHARACTERS), ""
    except NbtasksError as error:
        files, problem = [], line(str(error), 600)
    found = feed.read(lambda store: history.latest_verdict(store, record.task))
    verdict = None
    if found and found.command == record.task.check:
        verdict = CheckRow(None, found.passed, line(found.command), block(found.output))
    is_in_place = run.worktree and not changes.has_unmerged_changes(feed.engine.location, run)
    merged = run.merged or ("Your files have these changes." if files and is_in_place else "")
    [summary] = feed.read(lambda store: overview.summaries(store, [record.task]))
    return RunChanges(
        files=[
            FileChange(line(f.path, 300), f.added, f.removed, inert(f.text.replace("\r\n", "\n")))
            for f in files[:_SHOWN_FILES]
        ],
        total=len(files),
        problem=problem,
        worktree=line(run.worktree),
        merged=line(merged, 1_000),
        verdict=verdict,
        usage=usage_of(summary.spend),
    )


def need_of(feed: Feed, request: Request, *, is_whole: bool = False) -> Need:
    task = feed.record(request.task_id).task if request.task_id else None
    can_raise = request.kind == "budget" and not request.digest.startswith(spending.NO_PRICE)
    call, long = _split_call(request.text) if request.kind == "approval" else (request.text, [])
    limit = sys.maxsize if is_whole else 4_000
    rooms = [(n, text, limit if is_whole else _room(text, limit // len(long))) for n, text in long]
    return Need(
        id=str(request.id),
        kind=request.kind,
        text=block(call, limit),
        options=[inert(option) for option in request.options],
        asked_by=line(request.asked_by),
        asked_at=stamp(request.asked_at),
        task=link_to(task) if task else None,
        clipped=len(call) > limit or any(len(text) > room for _, text, room in rooms),
        long_arguments=[(name, block(text, room)) for name, text, room in rooms],
        in_terminal=supervision.is_in_terminal(request),
        budget=_budget_to_double(feed, task) if task and can_raise else None,
    )


def _room(argument: str, share: int) -> int:
    """How much of it shows at first: so little that the buttons stay in sight."""
    lines = argument.split("\n", _ARGUMENT_LINES)[:_ARGUMENT_LINES]
    return min(share, _ARGUMENT_CHARACTERS, len("\n".join(lines)))


def _split_call(text: str) -> tuple[str, list[tuple[str, str]]]:
    """`tool(name=JSON, …)` without its long arguments, such as SQL or a table, and those by name.

    Anything that does not read as such a call from end to end is left as it is.
    """
    if not (call := _CALL.fullmatch(text)):
        return text, []
    given, place, short, long = call[2], 0, [], []
    while place < len(given):
        if not (name := _ARGUMENT_NAME.match(given, place)):
            return text, []
        try:
            value, place = json.JSONDecoder().raw_decode(given, name.end())
        except (ValueError, RecursionError):
            return text, []
        value = value if isinstance(value, str) else given[name.end() : place]
        if "\n" in value or len(value) > _SHORT_ARGUMENT:
            long.append((name[1], value))
            short.append(f"{name[1]}=…")
        else:
            short.append(given[name.start(1) : place])
    return f"{call[1]}({', '.join(short)})", long


def _budget_to_double(feed: Feed, task: Task) -> float | None:
    """The budget, doubled until twice that exceeds the cost: one reply can overshoot by far."""
    budget, cost = task.budget, feed.read(lambda store: spending.cost_with_subtasks(store, task))
    while budget and cost and 2 * budget <= cost:
        budget *= 2
    return budget


def live_sessions(store: Store) -> list[LiveSession]:
    """The latest few, in the order in which they began, so that the lines do not jump."""
    shown = []
    sessions = supervision.live_sessions(store, _SHOWN_SESSIONS)
    for session in sorted(sessions, key=lambda session: session.started_at):
        parts = usage.totals_of_session(store, session.id).values()
        last = max(parts, key=lambda totals: totals.active_at, default=usage.Totals())
        shown.append(
            LiveSession(
                id=session.id,
                agent=line(session.agent),
                state=session.state,
                prompt=line(session.prompt),
                activity=line(last.activity) if session.state == "working" else "",
                usage=usage_of(overview.spend_of_session(store, session.id)),
            )
        )
    return shown


def pace_of(feed: Feed, plan: str) -> Pace | None:
    """The rate at which its latest tasks were finished, however many ran at once."""
    records = feed.read(lambda store: overview.last_finished(store, plan, _PACE_SAMPLE))
    runs = sorted(
        (task.started_at.timestamp(), task.finished_at.timestamp())
        for task in (record.task for record in records)
        if task.started_at and task.finished_at
    )
    if len(runs) < _SMALLEST_PACE_SAMPLE:
        return None
    seconds, reached, gaps = 0.0, runs[0][0], []
    for start, end in runs:
        gaps.append(max(0, start - reached))
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    # Count the median gap between tasks, not the real gaps, so that a long break is ignored.
    seconds += median_low(gaps[1:]) * len(runs)
    return Pace(60 * len(runs) / seconds, reached * 1000) if seconds else None
