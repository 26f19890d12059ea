"""The columns of each frame, made from a `RowBatch`."""

from bisect import bisect_right

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nbtasks.core.task import FINISHED, Status
from nbtasks.core.text import one_line
from nbtasks.core.timeline import Step, active_time
from nbtasks.frames.schema import TOKENS
from nbtasks.logs.history.replay import LoggedTask, Replay
from nbtasks.logs.history.session_groups import History
from nbtasks.logs.options import project_of
from nbtasks.logs.rows import NoteRow, Part
from nbtasks.logs.tables.batch import (
    SESSION_PLACE,
    Columns,
    Owners,
    Places,
    RowBatch,
    field,
    flatten,
    floats,
    take,
    texts,
    times,
)
from nbtasks.meter.prices import RATES

_TITLE_CHARACTERS = 80
_SESSION_FIELDS = ("path", "agent", "client_version", "cwd", "branch")
_TASK_FIELDS = ("subject", "description", "status", "owner", "blocked_by", "attempts", "result")
_TIMES = ("created_at", "started_at", "finished_at", "updated_at")
_EVENT_FIELDS = {
    "session_id": "session",
    "list_id": "logged.ledger.name",
    "task_id": "logged.id",
    "kind": "event.kind",
    "status": "task.status",
    "previous_status": "previous",
    "subject": "task.subject",
    "actor": "event.actor",
    "call_id": "call_id",
}


def session_columns(batch: RowBatch) -> Columns:
    sessions = batch.sessions
    ranges = np.array(list(map(batch.history.time_range, sessions)), np.float64).reshape(-1, 2)
    statuses: dict[str, list[Status]] = {session.session: [] for session in sessions}
    for logged in batch.tasks:
        if logged.session in statuses and logged.task.status != Status.DELETED:
            statuses[logged.session].append(logged.task.status)
    totals = batch.totals(batch.of_calls.session, batch.of_replies.session, batch.has_usage)
    totals["is_partial"] |= np.array(field(sessions, "is_partial"), bool)
    return {
        SESSION_PLACE: np.arange(len(sessions)),
        "session_id": batch.session_ids,
        "project": [project_of(session.cwd) for session in sessions],
        "title": list(map(_title, sessions)),
        "started_at": times(ranges[:, 0]),
        "ended_at": times(ranges[:, 1]),
        "n_tasks": list(map(len, statuses.values())),
        "n_completed": [found.count(Status.COMPLETED) for found in statuses.values()],
        "n_prompts": [len(session.prompts) for session in sessions],
        **{name: field(sessions, name) for name in _SESSION_FIELDS},
        "parent_session_id": [session.launcher or session.parent for session in sessions],
        "working_time": times(batch.clock.of_sessions()),
        **totals,
    }


def _title(session: Part) -> str | None:
    text = session.title or next((prompt.text for prompt in session.prompts if prompt.text), None)
    return _as_title(text)


def _as_title(text: str | None) -> str | None:
    return text and one_line(text, _TITLE_CHARACTERS)


def prompt_columns(batch: RowBatch) -> Columns:
    started, ended = batch.prompt_times, batch.prompt_ends
    has_usage = batch.has_usage[batch.prompt_sessions]
    return {
        SESSION_PLACE: batch.prompt_sessions,
        "session_id": batch.session_ids.take(batch.prompt_sessions),
        "prompt_id": batch.prompt_ids,
        "text": field(batch.prompts, "text"),
        "started_at": times(started),
        "ended_at": times(ended),
        "active_time": times(ended - started),
        "working_time": times(batch.clock.of_prompts()),
        "files": batch.files(batch.of_calls.prompt, len(started)),
        **batch.totals(batch.of_calls.prompt, batch.of_replies.prompt, has_usage),
    }


def task_columns(batch: RowBatch) -> Columns:
    history, tasks, values = batch.history, batch.tasks, field(batch.tasks, "task")
    calls, replies = batch.of_calls.task, batch.of_replies.task
    return {
        SESSION_PLACE: batch.task_sessions,
        "session_id": field(tasks, "session"),
        "list_id": batch.list_ids,
        "task_id": batch.task_ids,
        **{name: field(values, name) for name in (*_TASK_FIELDS, *_TIMES)},
        "listed": field(tasks, "is_listed"),
        "active_time": times(np.array([_active(history, task) for task in tasks], np.float64)),
        "working_time": times(batch.clock.of_tasks),
        "files": batch.files(calls, len(tasks)),
        "findings": _finding_names(batch),
        **batch.totals(calls, replies, batch.task_has_usage, by_task=True),
        **_result_columns(batch),
    }


def _active(history: History, task: LoggedTask) -> float | None:
    """A task that is still in progress counts to the end of the session that started it."""
    started = (c for c in reversed(task.changes) if c.task.status != c.previous)
    end = history.time_range(history[next(started).session])[1]
    return active_time([Step(change.time, change.task.status) for change in task.changes], end)


def _result_columns(batch: RowBatch) -> Columns:
    """Where the agent said what it did for each finished task. The words stay in the log."""
    last_work = {
        task: call.reply_at
        for call, task in zip(batch.calls, batch.of_calls.task.tolist(), strict=True)
        if task >= 0 and call.kind != "task_list"
    }
    words: dict[tuple[str, str], list[NoteRow]] = {}
    for session in batch.sessions:
        for note in session.notes if batch.history.ledgers(session) else ():
            if note.kind == "words" and note.detail != "system":
                words.setdefault((session.session, note.agent or "main"), []).append(note)
    found = [_report(batch, t, words, last_work.get(n, 0.0)) for n, t in enumerate(batch.tasks)]
    names = ("id", "line", "time", "offset")
    columns = {f"result_{name}": [p and getattr(p[0], name) for p in found] for name in names}
    return {**columns, "result_path": [pair and pair[1] for pair in found]}


def _report(
    batch: RowBatch, task: LoggedTask, words: dict[tuple[str, str], list[NoteRow]], last_work: float
) -> tuple[NoteRow, str] | None:
    """The words that follow the task's work and come before any other's; else its last words."""
    if task.task.status not in FINISHED or task.task.result:
        return None
    end = next(change for change in reversed(task.changes) if change.task.status != change.previous)
    said = words.get((end.session, end.event.actor))
    if not said:
        return None
    owner = batch.attributions[end.session].owner
    place = bisect_right(said, end.at, key=lambda note: note.at)
    is_own = place and owner(said[0].agent, said[place - 1].at)[0] is task
    last = said[place - 1] if is_own else None
    if (last is None or last.at <= last_work) and place < len(said):
        after = said[place]
        if owner(after.agent, after.at) == (None, owner(after.agent, end.at)[1]):
            last = after
    return (last, last.path or batch.history[end.session].path) if last else None


def event_columns(batch: RowBatch) -> Columns:
    places: dict[Replay, int] = {}  # The changes to a shared list stay together, in their order.
    for place, session in enumerate(batch.sessions):
        places.setdefault(batch.history.replay(session), place)
    shown = [[c for c in replay.changes if c.session in batch.attributions] for replay in places]
    changes = flatten(shown)
    return {
        SESSION_PLACE: np.repeat(np.array(list(places.values()), np.int64), list(map(len, shown))),
        **{name: field(changes, path) for name, path in _EVENT_FIELDS.items()},
        "timestamp": times(floats(changes, "time")),
    }


def tool_call_columns(batch: RowBatch) -> Columns:
    paths, places = field(batch.sessions, "path"), batch.of_calls.session.tolist()
    return {
        **batch.keys(batch.calls, batch.of_calls),
        "call_id": field(batch.calls, "id"),
        "tool": field(batch.calls, "tool"),
        "summary": field(batch.calls, "summary"),
        "started_at": times(batch.call_times),
        "ended_at": times(batch.call_ends),
        "is_error": batch.errors,
        "kind": [call.kind or "other" for call in batch.calls],
        "outcome": field(batch.calls, "outcome"),
        "exit_code": field(batch.calls, "exit_code"),
        "test": [call.test if call.test in ("passed", "failed") else None for call in batch.calls],
        "path": [call.path or paths[n] for call, n in zip(batch.calls, places, strict=True)],
        "line": field(batch.calls, "line"),
    }


def usage_columns(batch: RowBatch) -> Columns:
    without_reads = np.delete(batch.costs, RATES.index("cache_read"), axis=1)
    return {
        **batch.keys(batch.replies, batch.of_replies),
        "message_id": field(batch.replies, "id"),
        "model": batch.models,
        "timestamp": times(batch.reply_times),
        **{
            column.name: pa.array(batch.tokens[:, place], mask=batch.lacks_count[:, place])
            for place, column in enumerate(TOKENS)
        },
        "cost_usd": batch.cost,
        "branch": field(batch.replies, "branch"),
        "is_partial": batch.partial_replies,
        "price_source": batch.price_sources,
        "is_floor": _with_unlogged_spend(batch),
        "cost_without_cache_reads": without_reads.sum(axis=1),
    }


def _with_unlogged_spend(batch: RowBatch) -> NDArray[np.bool_]:
    """Unlogged spend is marked on the nearest reply, so that a sum with it is a lower bound."""
    floors = batch.floors.copy()
    first = np.searchsorted(batch.of_replies.session, np.arange(len(batch.sessions)))
    launches = np.flatnonzero(batch.partial_calls)
    unseen = [(batch.of_calls.session[place], batch.calls[place].reply_at) for place in launches]
    unseen += [(place, np.inf) for place, s in enumerate(batch.sessions) if s.is_partial]
    for session, at in unseen:
        if replies := batch.sessions[session].replies:
            before = bisect_right(replies, at, key=lambda reply: reply.at)
            floors[first[session] + max(before - 1, 0)] = True
    return floors


def finding_columns(batch: RowBatch) -> Columns:
    by_task = batch.findings
    places = np.repeat(np.arange(len(by_task)), list(map(len, by_task)))
    tasks, findings = [batch.tasks[place] for place in places], flatten(by_task)
    return {
        SESSION_PLACE: batch.task_sessions[places],
        "session_id": field(tasks, "session"),
        "list_id": field(tasks, "ledger.name"),
        "task_id": field(tasks, "id"),
        "subject": field(tasks, "task.subject"),
        "finding": field(findings, "name"),
        "timestamp": times(floats(findings, "time")),
        "call_id": field(findings, "call_id"),
        "evidence": field(findings, "evidence"),
        "prompt_id": [None] * len(tasks),
    }


def _finding_names(batch: RowBatch) -> list[list[str]]:
    return [field(findings, "name") for findings in batch.findings]


def work_columns(batch: RowBatch) -> Columns:
    """Rows are first made for all tasks, prompts and sessions, and the idle ones then dropped.

    A session's row takes the work that came before its first prompt.
    """
    n_tasks, n_prompts, n_sessions = len(batch.tasks), len(batch.prompts), len(batch.sessions)
    count = n_tasks + n_prompts + n_sessions

    def rows_of(owners: Owners) -> Places:
        rest = np.where(owners.prompt < 0, n_prompts + owners.session, owners.prompt)
        return np.where(owners.task < 0, n_tasks + rest, owners.task)

    calls, replies = rows_of(batch.of_calls), rows_of(batch.of_replies)
    owners = np.concatenate([calls, replies])
    sessions = np.concatenate([batch.task_sessions, batch.prompt_sessions, np.arange(n_sessions)])
    started, ended = np.full((2, count), np.nan)
    starts = np.concatenate([batch.call_times, batch.reply_times])
    np.fmin.at(started, owners, starts)
    np.fmax.at(ended, owners, np.fmax(starts, np.concatenate([batch.call_ends, batch.reply_ends])))
    prompts = np.full(count, n_prompts)
    under = np.concatenate([batch.of_calls.prompt, batch.of_replies.prompt])
    np.minimum.at(prompts, owners[under >= 0], under[under >= 0])
    working = batch.clock.of_owners(calls, replies, count)
    working[:n_tasks] = batch.clock.of_tasks
    has_usage = np.concatenate([batch.task_has_usage, batch.has_usage[sessions[n_tasks:]]])
    totals = batch.totals(calls, replies, has_usage, by_task=True)
    tasks = np.where(np.arange(count) < n_tasks, np.arange(count), -1)
    titles = [*field(batch.tasks, "task.subject"), *map(_as_title, field(batch.prompts, "text"))]
    found = _finding_names(batch)
    others = batch.session_ids.take(sessions[n_tasks:]).to_pylist()
    whole: Columns = {
        SESSION_PLACE: sessions,
        "session_id": texts(field(batch.tasks, "session") + others),
        "kind": texts(["task"] * n_tasks + ["prompt"] * (count - n_tasks)),
        "list_id": take(batch.list_ids, tasks),
        "task_id": take(batch.task_ids, tasks),
        "prompt_id": take(batch.prompt_ids, np.where(prompts < n_prompts, prompts, -1)),
        "title": texts(titles + [None] * n_sessions),
        "started_at": times(started),
        "ended_at": times(ended),
        "working_time": times(working),
        "files": pa.array(batch.files(calls, count), pa.list_(pa.string())),
        **totals,
        "cost_usd": totals["known_cost"],
        "findings": pa.array(found + [[]] * (count - n_tasks), pa.list_(pa.string())),
    }
    order = np.lexsort((started, sessions))
    kept = order[(tasks[order] >= 0) | (np.bincount(owners, minlength=count)[order] > 0)]
    return {name: values.take(kept) for name, values in whole.items()}
