"""The columns of `work`: every task, and what each prompt did outside tasks."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from nbtasks.logs.tables import findings
from nbtasks.logs.tables.batch import Batch, Owners
from nbtasks.logs.tables.columns import SESSION_PLACE, Columns, Places, field, take, texts, times
from nbtasks.logs.tables.sessions import as_title
from nbtasks.logs.tables.working_time import WorkClock


def columns(batch: Batch) -> Columns:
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
    np.fmin.at(started, owners, np.concatenate([batch.call_times, batch.reply_times]))
    last = (
        np.fmax(batch.call_times, batch.call_ends),
        np.fmax(batch.reply_times, batch.reply_ends),
    )
    np.fmax.at(ended, owners, np.concatenate(last))
    prompts = np.full(count, n_prompts)
    under = np.concatenate([batch.of_calls.prompt, batch.of_replies.prompt])
    np.minimum.at(prompts, owners[under >= 0], under[under >= 0])
    clock = batch.shared(WorkClock)
    working = clock.of_owners(calls, replies, count)
    working[:n_tasks] = clock.of_tasks
    has_usage = np.concatenate([batch.task_has_usage, batch.has_usage[sessions[n_tasks:]]])
    totals = batch.totals(calls, replies, has_usage, by_task=True)
    tasks = np.where(np.arange(count) < n_tasks, np.arange(count), -1)
    titles = [*field(batch.tasks, "task.subject"), *map(as_title, field(batch.prompts, "text"))]
    found = findings.task_columns(batch)["findings"]
    session_ids = [
        *field(batch.tasks, "session"),
        *batch.session_ids.take(sessions[n_tasks:]).to_pylist(),
    ]
    whole: Columns = {
        SESSION_PLACE: sessions,
        "session_id": texts(session_ids),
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
