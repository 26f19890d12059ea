"""The runs of a source as they stand now: a log's sessions, or a board's plans."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Protocol

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.core.task import Status, Task

if TYPE_CHECKING:
    from nbtasks.logs.logs import Logs

Json = dict[str, Any]

_FIELDS = ("project", "title", "started_at", "ended_at", "n_tasks", "n_completed")


class Runs(Protocol):
    def page(self, offset: int, limit: int) -> tuple[list[Json], int]:
        """Some runs, the most recent first, and how many there are."""

    def tasks(self, run_id: str) -> list[Task] | None:
        """None if there is no such run."""


class Sessions:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._lock = threading.Lock()

    def page(self, offset: int, limit: int) -> tuple[list[Json], int]:
        import pandas as pd

        with self._lock:
            self._logs = self._logs._refreshed()
            sessions = self._logs.sessions
        ordered = sessions[::-1].sort_values("started_at", ascending=False, kind="stable")
        rows = ordered[offset : offset + limit][["session_id", *_FIELDS]].to_dict("records")

        def plain(value: Any) -> Any:
            if pd.isna(value):
                return None
            return value.isoformat() if isinstance(value, pd.Timestamp) else value

        runs = [
            {"id": row["session_id"], **{name: plain(row[name]) for name in _FIELDS}}
            for row in rows
        ]
        return runs, len(sessions)

    def tasks(self, run_id: str) -> list[Task] | None:
        with self._lock:
            self._logs = logs = self._logs._refreshed()
            return logs._tasks_of(run_id) if run_id in logs._session_ids() else None


class Plans:
    def __init__(self, board: Board) -> None:
        self._feed = Feed(board)

    def page(self, offset: int, limit: int) -> tuple[list[Json], int]:
        plans = sorted(self._feed.plans(), key=lambda plan: -plan.active_at)
        runs = [
            {
                "id": plan.name,
                **dict.fromkeys(_FIELDS),
                "title": plan.name,
                "n_tasks": sum(plan.counts.values()) - plan.counts[Status.DELETED],
                "n_completed": plan.counts[Status.COMPLETED],
            }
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
