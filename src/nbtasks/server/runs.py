"""The runs of a source as they stand now: a log's sessions, or a board's plans."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.core.task import Status, Task
from nbtasks.views.logs.keys import task_names

if TYPE_CHECKING:
    from nbtasks.logs.logs import Logs


class Run(NamedTuple):
    """The fields of `/api/runs`, in order. Times are ISO text."""

    id: str
    project: str | None
    title: str | None
    started_at: str | None
    ended_at: str | None
    n_tasks: int
    n_completed: int


class Runs(Protocol):
    def page(self, offset: int, limit: int) -> tuple[list[Run], int]:
        """Some runs, the most recent first, and how many there are."""

    def tasks(self, run_id: str) -> list[Task] | None:
        """None if there is no such run."""


class Sessions:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._lock = threading.Lock()

    def page(self, offset: int, limit: int) -> tuple[list[Run], int]:
        from nbtasks.frames.build import json_records
        from nbtasks.logs.logs import contents_of, refreshed

        with self._lock:
            logs = self._logs = refreshed(self._logs)
            sessions = logs.sessions
        ordered = sessions[::-1].sort_values("started_at", ascending=False, kind="stable")
        rows = json_records(ordered[offset : offset + limit][["session_id", *Run._fields[1:5]]])

        def run(row: dict[str, Any]) -> Run:
            # The frame counts the tasks that a session made. Here we count those on its list.
            with self._lock:
                statuses = [task.status for task in contents_of(logs).tasks_of(row["session_id"])]
            counts = len(statuses), statuses.count(Status.COMPLETED)
            return Run._make([*row.values(), *counts])

        return list(map(run, rows)), len(sessions)

    def tasks(self, run_id: str) -> list[Task] | None:
        from nbtasks.logs.logs import contents_of, refreshed

        with self._lock:
            self._logs = refreshed(self._logs)
            contents = contents_of(self._logs)
            if not contents.has_session(run_id):
                return None
            tasks = contents.tasks_of(run_id)
        names = task_names(((task.plan, task.id) for task in tasks), run_id)
        return [task._replace(id=names[task.plan, task.id]) for task in tasks]


class Plans:
    def __init__(self, board: Board) -> None:
        self._feed = Feed(board)

    def page(self, offset: int, limit: int) -> tuple[list[Run], int]:
        plans = sorted(self._feed.plans(), key=lambda plan: -plan.active_at)
        runs = [
            Run(
                id=plan.name,
                project=None,
                title=plan.name,
                started_at=None,
                ended_at=None,
                n_tasks=sum(plan.counts.values()) - plan.counts[Status.DELETED],
                n_completed=plan.counts[Status.COMPLETED],
            )
            for plan in plans[offset : offset + limit]
        ]
        return runs, len(plans)

    def tasks(self, run_id: str) -> list[Task] | None:
        if run_id not in (self._feed.plan, *(plan.name for plan in self._feed.plans())):
            return None
        return [record.task for record in self._feed.page(run_id, limit=None)[0]]


def open_source(source: object) -> tuple[Board | Logs, Runs]:
    board = getattr(source, "board", source)
    if isinstance(board, Board):
        return board, Plans(board)
    from nbtasks.logs.logs import Logs
    from nbtasks.logs.read import open_logs

    logs = source if isinstance(source, Logs) else open_logs(source)
    return logs, Sessions(logs)
