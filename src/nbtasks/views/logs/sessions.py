"""The list of sessions: searched, narrowed to a share of the overview, sorted and paged."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from nbtasks.logs.logs import Logs, contents_of
from nbtasks.views.logs import text
from nbtasks.views.logs.overview import Shares
from nbtasks.views.logs.protocol import Hit, SessionPage, SessionRow, SessionsQuestion
from nbtasks.views.logs.rows import session_row, table_rows

PAGE_SIZE = 50


class SessionList:
    def __init__(self, logs: Logs) -> None:
        self._logs, self._contents = logs, contents_of(logs)
        # The last search is kept, for its other pages and orders.
        self._searched: tuple[str, dict[str, Hit], str] = ("", {}, "")

    @cached_property
    def shares(self) -> Shares:
        return Shares(self._contents)

    @cached_property
    def rows(self) -> list[SessionRow]:
        """The newest first."""
        sessions = table_rows(self._contents.table("sessions"))
        return _sorted([session_row(session) for session in reversed(sessions)], "start", False)

    def first_page(self) -> SessionPage:
        return SessionPage(self.rows[:PAGE_SIZE], len(self.rows))

    def page(self, question: SessionsQuestion) -> SessionPage:
        rows, warning = self.rows, ""
        if question.share:
            parts = self.shares.sessions.get(question.share, {})
            rows = [
                replace(row, part=part.cost, hit=part.hit)
                for row in rows
                if (part := parts.get(row.id))
            ]
        if search := question.search.strip():
            if self._searched[0] != search:
                self._searched = (search, *text.first_hits(self._logs, search))
            _, hits, warning = self._searched
            words = search.casefold().split()
            rows = [
                replace(row, hit=hits.get(row.id, row.hit))
                for row in rows
                if row.id in hits or all(word in self._names[row.id] for word in words)
            ]
        rows = _sorted(rows, question.sort or "start", bool(question.ascending))
        return SessionPage(rows[question.offset : question.offset + PAGE_SIZE], len(rows), warning)

    @cached_property
    def _names(self) -> dict[str, str]:
        """What a search matches: a session's id, title and project, and its tasks' subjects."""
        subjects = defaultdict(list)
        tasks = self._contents.table("all_tasks").select(["session_id", "subject"])
        for task in table_rows(tasks):
            subjects[task["session_id"]].append(task["subject"] or "")
        return {
            row.id: "\n".join([row.id, row.title, row.project, *subjects[row.id]]).casefold()
            for row in self.rows
        }


def _sorted(rows: list[SessionRow], column: str, ascending: bool) -> list[SessionRow]:
    """Rows that lack the value come last, either way."""

    def value(row: SessionRow) -> Any:
        found = getattr(row, column)
        return found.lower() or None if isinstance(found, str) else found

    known = [row for row in rows if value(row) is not None]
    known.sort(key=value, reverse=not ascending)
    return known + [row for row in rows if value(row) is None]
