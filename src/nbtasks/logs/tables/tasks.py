"""The columns of `all_tasks`, and so of `tasks`."""

from __future__ import annotations

import numpy as np

from nbtasks.core.timeline import Step, active_time
from nbtasks.logs.history.history import History
from nbtasks.logs.history.ledger import LoggedTask
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.columns import SESSION_PLACE, Columns, field, times
from nbtasks.logs.tables.working_time import WorkClock

_AS_THEY_ARE = ("subject", "description", "status", "owner", "blocked_by", "attempts", "result")
_TIMES = ("created_at", "started_at", "finished_at", "updated_at")


def columns(batch: Batch) -> Columns:
    history, tasks, values = batch.history, batch.tasks, field(batch.tasks, "task")
    return {
        SESSION_PLACE: batch.task_sessions,
        "session_id": field(tasks, "session"),
        "list_id": batch.list_ids,
        "task_id": batch.task_ids,
        **{name: field(values, name) for name in (*_AS_THEY_ARE, *_TIMES)},
        "listed": field(tasks, "is_listed"),
        "active_time": times(np.array([_active(history, task) for task in tasks], np.float64)),
        "working_time": times(batch.shared(WorkClock).of_tasks),
        "files": batch.files(batch.of_calls.task, len(tasks)),
        **batch.totals(
            batch.of_calls.task, batch.of_replies.task, batch.task_has_usage, by_task=True
        ),
    }


def _active(history: History, task: LoggedTask) -> float | None:
    """A task that is still in progress counts to the end of the session that started it."""
    started = (c for c in reversed(task.changes) if c.task.status != c.previous)
    end = history.time_range(history[next(started).session])[1]
    return active_time([Step(change.time, change.task.status) for change in task.changes], end)
