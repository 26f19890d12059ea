"""A board, a page at a time."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed, Plan, Record
from nbtasks.core.errors import TaskNotFound
from nbtasks.core.task import Status
from nbtasks.views.commands import COMMANDS, carry_out
from nbtasks.views.history import changes
from nbtasks.views.request import Request
from nbtasks.views.rows import SHOWN_EVENTS, detail_of, rows_of
from nbtasks.views.wire import Json, line

if TYPE_CHECKING:
    import pandas as pd

PAGE_SIZE = 100
_COLUMN_SIZE = 30
_SHOWN_RUNNING = 3
_RECENT_SECONDS = 12 * 3600
_LISTED = tuple(status for status in Status if status != Status.DELETED)


class BoardView:
    live = True
    questions: tuple[str, ...] = ("page", "task")

    def __init__(self, board: Board, *, writable: bool) -> None:
        self.commands: tuple[str, ...] = COMMANDS if writable else ()
        self._plan = board.plan
        self._feed = Feed(board)
        label = self._feed.label
        self._label = (os.path.basename(label) if os.path.isabs(label) else None) or label
        self._changes: dict[str, tuple[object, list[Json]]] = {}

    def version(self) -> str:
        return self._feed.version()

    def wait(self, version: str, timeout: float) -> str:
        return self._feed.wait(version, timeout)

    def close(self) -> None:
        self._feed.close()

    def frame(self) -> Json:
        plans = self._plans()
        page = self._page(plans, _LISTED, "", 0)
        running = None
        if page["total"] > PAGE_SIZE:
            records, _ = self._find(plans, [Status.IN_PROGRESS], "", 0, _SHOWN_RUNNING)
            running = rows_of(self._feed, records)
        return {
            "kind": "board",
            "label": line(self._feed.notice() or self._label, 400),
            "location": self._feed.location_argument if self.commands else None,
            "plan": self._plan,
            "plans": [_plan_row(plan) for plan in plans],
            "page": page,
            "running": running,
            "pageSize": PAGE_SIZE,
            "columnSize": _COLUMN_SIZE,
            "writable": bool(self.commands),
        }

    def answer(self, kind: str, request: Request) -> object:
        if kind == "task":
            return self._detail(request.name("task"))
        if kind != "page":
            return carry_out(self._feed, kind, request)
        layout = request.choice("view", ("list", "board", "timeline"))
        plans = self._plans()
        if request.has("plan"):
            plans = [plan for plan in plans if plan.name == request.name("plan")]
        statuses = [Status(request.choice("status", _LISTED))] if request.has("status") else _LISTED
        search = request.name("search").strip()
        if layout == "board":
            return self._columns(plans, statuses, search)
        return self._page(plans, statuses, search, request.offset(), layout == "timeline")

    def archive(self) -> Json:
        records, _ = self._find(self._plans(), _LISTED, "", 0, 2**60)
        events = defaultdict(list)
        for event in self._feed.events():
            events[event.task_id].append(event)
        details = []
        for record, row in zip(records, rows_of(self._feed, records), strict=True):
            own = events[record.task.id]
            details.append(detail_of(self._feed, record, {**row, "changes": changes(own)}, own))
        return {"tasks": details}

    def selection(self, session: str, key: str) -> pd.DataFrame:
        from nbtasks.frames.board import tasks_frame

        try:
            task = self._feed.record(key).task if key else None
        except TaskNotFound:
            task = None
        if task is None or task.status == Status.DELETED:
            return tasks_frame([], [])
        return tasks_frame([task], self._feed.events(task_id=task.id))

    def _plans(self) -> list[Plan]:
        """Our own first, then the recent ones in an order that holds still, then the rest."""
        found = {plan.name: plan for plan in self._feed.plans()}
        own = found.pop(self._plan, Plan(self._plan, dict.fromkeys(Status, 0)))
        others = [plan for plan in found.values() if _size(plan, _LISTED)]
        recent = max((plan.active_at for plan in others), default=0) - _RECENT_SECONDS
        return [own, *sorted(others, key=lambda plan: (-min(plan.active_at, recent), plan.name))]

    def _find(
        self, plans: list[Plan], statuses: Sequence[Status], search: str, offset: int, limit: int
    ) -> tuple[list[Record], int]:
        records: list[Record] = []
        total = 0
        for plan in plans:
            size, skip, room = _size(plan, statuses), max(0, offset - total), limit - len(records)
            if size and (search or (room and skip < size)):
                some, size = self._feed.page(
                    plan.name, statuses=statuses, search=search, offset=skip, limit=room
                )
                records += some
            total += size
        return records, total

    def _page(
        self,
        plans: list[Plan],
        statuses: Sequence[Status],
        search: str,
        offset: int,
        with_changes: bool = False,
    ) -> Json:
        records, total = self._find(plans, statuses, search, offset, PAGE_SIZE + 1)
        rows = rows_of(self._feed, records)
        if with_changes:
            self._add_changes(records, rows)
        following = {"following": rows.pop()} if len(rows) > PAGE_SIZE else {}
        return {"rows": rows, "total": total, **following}

    def _add_changes(self, records: list[Record], rows: list[Json]) -> None:
        earlier, current = self._changes, {}
        for record, row in zip(records, rows, strict=True):
            task = record.task
            known = earlier.get(task.id)
            if known is None or known[0] != task:
                known = (task, changes(self._feed.events(task_id=task.id)))
            current[task.id], row["changes"] = known, known[1]
        self._changes = current

    def _columns(self, plans: list[Plan], statuses: Sequence[Status], search: str) -> Json:
        columns = {
            status: self._find(plans, [status], search, 0, _COLUMN_SIZE) for status in statuses
        }
        records = [record for column, _ in columns.values() for record in column]
        totals = {status: total for status, (_, total) in columns.items()}
        return {
            "rows": rows_of(self._feed, records),
            "total": sum(totals.values()),
            "totals": totals,
        }

    def _detail(self, task_id: str) -> Json:
        feed = self._feed
        record = feed.record(task_id)
        events = feed.events(task_id=record.task.id, last=SHOWN_EVENTS)
        front: list[Record] = []
        if record.task.status == Status.PENDING:
            front, _ = feed.page(record.task.plan, statuses=[Status.PENDING], limit=1)
        detail = detail_of(feed, record, rows_of(feed, [record])[0], events)
        return {**detail, "front": front[0].task.id if front else None}


def _size(plan: Plan, statuses: Sequence[Status]) -> int:
    return sum(plan.counts[status] for status in statuses)


def _plan_row(plan: Plan) -> Json:
    counts = {status: plan.counts[status] for status in _LISTED if plan.counts[status]}
    return {"name": plan.name, "counts": counts, "mirrored": plan.mirrored}
