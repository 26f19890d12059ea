"""The columns of `sessions`."""

from __future__ import annotations

import numpy as np

from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status
from nbtasks.core.text import one_line
from nbtasks.logs.projects import project_of
from nbtasks.logs.rows import Part
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.columns import SESSION_PLACE, Columns, field, times
from nbtasks.logs.tables.working_time import WorkClock

_TITLE_CHARACTERS = 80
_AS_THEY_ARE = ("path", "agent", "client_version", "cwd", "branch")


def columns(batch: Batch) -> Columns:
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
        **{name: field(sessions, name) for name in _AS_THEY_ARE},
        "parent_session_id": [session.launcher or session.parent for session in sessions],
        "working_time": times(batch.shared(WorkClock).of_sessions()),
        **totals,
    }


def _title(session: Part) -> str | None:
    text = session.title or next((prompt.text for prompt in session.prompts if prompt.text), None)
    return as_title(text)


def as_title(text: str | None) -> str | None:
    return text and one_line(excerpt(text, 4 * _TITLE_CHARACTERS), _TITLE_CHARACTERS)
