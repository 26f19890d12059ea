"""Many sessions: the overview of their spend, waste and problems, and the list of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import date, timedelta
from functools import cached_property
from itertools import islice
from math import fsum
from operator import itemgetter
from typing import Any

import pyarrow.compute as pc
from msgspec.structs import replace

from nbtasks.core.gc_pause import gc_paused
from nbtasks.logs.contents import LogContents
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.logs.tables.spend import Sums, period_start
from nbtasks.logs.text.reader import Values
from nbtasks.logs.text.search import search_sessions
from nbtasks.panel.logs_protocol import (
    CostlyWork,
    Hit,
    Overview,
    SessionListRow,
    SessionPage,
    SessionsQuestion,
    Share,
    SharePart,
    prompt_name,
    task_names,
)
from nbtasks.panel.logs_replay import losses_of, session_row, table_rows
from nbtasks.panel.protocol import line, milliseconds

PAGE_SIZE = 50
_SHOWN = 5
_SESSION, _TASK = itemgetter("session_id"), itemgetter("list_id", "task_id")
_MOST_PERIODS = 62
# How the first day of each is written, and its most days.
_PERIODS = {
    "day": ("%Y-%m-%d", 1),
    "week": ("%Y-%m-%d", 7),
    "month": ("%Y-%m", 31),
    "year": ("%Y", 366),
}
_OPENS_INTO = {"week": "day", "month": "day", "year": "month"}
_WASTE = {
    "cache_rebuild": "Cache rebuilds",
    "retry_loop": "Retry loops",
    "compaction": "Compactions",
}
_ATTENTION = {
    "done_after_failing_test": "Done with a test failing",
    "done_with_job_running": "Done with a job running",
    "left_in_progress": "Left in progress",
    "refusal": "Refused calls",
    "interrupt": "Interruptions",
    "api_error": "API errors",
}


class Breakdown:
    """Logs broken down into shares: by period, model, project and kind of problem."""

    def __init__(self, contents: LogContents) -> None:
        self._rows: dict[str, list[Sums]] = {}  # By the key of their share.

        def rows(table: str, *names: str) -> list[Sums]:
            return table_rows(contents.table(table).select(["session_id", *names]))

        sessions = rows("sessions", "agent", "n_tool_calls", "working_time")
        usage = contents.sums("session_id", "day", "model", "project")
        place = ("prompt_id", "call_id")
        incidents = rows("incidents", *place, "timestamp", "kind", "detail", "cost_usd")
        findings = rows("findings", *place, "list_id", "task_id", "finding", "subject")
        self._tasks = _grouped(rows("all_tasks", "list_id", "task_id"), _SESSION)
        trouble = [row | {"kind": row["finding"], "detail": row["subject"]} for row in findings]
        trouble = [row | {"cost_usd": None} for row in trouble + incidents]
        period, periods = self._over_time([row for row in usage if row["day"]])
        self.overview = Overview(
            total=_share("", "In all", usage, len(sessions)),
            calls=sum(session["n_tool_calls"] for session in sessions),
            agents=len({session["agent"] for session in sessions} - {None}),
            time=fsum(session["working_time"] or 0 for session in sessions),
            period=period,
            zone=str(contents.zone),
            periods=periods,
            models=self._costliest_first("model", usage),
            projects=self._costliest_first("project", usage),
            waste=self._by_kind(incidents, _WASTE),
            attention=self._by_kind(trouble, _ATTENTION),
            costliest=self._costliest_work(contents),
        )

    @cached_property
    def sessions(self) -> dict[str, dict[str, SharePart]]:
        """By a share's key, the sessions in it and what each adds to it."""
        by_session = {key: _grouped(rows, _SESSION) for key, rows in self._rows.items()}
        return {
            key: {
                name: SharePart(_cost(own), _is_partial(own), self._first_hit(own))
                for name, own in groups.items()
            }
            for key, groups in by_session.items()
        }

    def _add(self, key: str, label: str, rows: list[Sums]) -> Share:
        self._rows[key] = rows
        return _share(key, label, rows, len(set(map(_SESSION, rows))))

    def _over_time(self, usage: list[Sums]) -> tuple[str, list[Share]]:
        if not usage:
            return "day", []
        first, last = min(row["day"] for row in usage), max(row["day"] for row in usage)
        fits = (
            n for n in _PERIODS if not any(islice(_starts(n, first, last), _MOST_PERIODS, None))
        )
        name = next(fits, "year")
        return name, self._periods(name, usage, first, last)

    def _periods(self, name: str, usage: list[Sums], first: date, last: date) -> list[Share]:
        rows, shares = _grouped(usage, lambda row: period_start(name, row["day"])), []
        for start in _starts(name, first, last):
            label = start.strftime(_PERIODS[name][0])
            share = Share(f"{name}:{label}", label, 0, 0, 0.0)
            if own := rows.get(start):
                share = self._add(share.key, label, own)
                if finer := _OPENS_INTO.get(name):
                    end = _next_start(name, start) - timedelta(1)
                    share.parts = self._periods(finer, own, start, end)
            shares.append(share)
        return shares

    def _costliest_first(self, topic: str, usage: list[Sums]) -> list[Share]:
        rows = _grouped(usage, lambda row: row[topic] or f"(no {topic})")
        names = sorted(rows, key=lambda name: (-(_cost(rows[name]) or 0), name))
        shares = [self._add(f"{topic}:{line(name)}", line(name), rows[name]) for name in names]
        if len(shares) <= _SHOWN:
            return shares
        shown, rest = shares[: _SHOWN - 1], shares[_SHOWN - 1 :]
        others = [row for name in names[_SHOWN - 1 :] for row in rows[name]]
        summed = self._add(f"{topic}:", f"{len(rest):,} other {topic}s", others)
        return [*shown, replace(summed, parts=rest)]

    def _by_kind(self, rows: list[Sums], labels: Mapping[str, str]) -> list[Share]:
        by_kind = _grouped(rows, itemgetter("kind"))
        return [self._add(kind, labels[kind], by_kind[kind]) for kind in labels if kind in by_kind]

    def _first_hit(self, rows: list[Sums]) -> Hit | None:
        """Where a session's first incident or finding is. Sums of replies have no place."""
        if "kind" not in (first := rows[0]):
            return None
        # A finding's call can belong to another task: the one that was ending as this one began.
        call = first["call_id"] or ""
        lane = "" if call and not first.get("task_id") else self._lane(first)
        return Hit(lane, call, first.get("timestamp"), line(first["detail"]), len(rows))

    def _lane(self, row: Sums) -> str:
        if not row.get("task_id"):
            return prompt_name(row["prompt_id"])
        keys = map(_TASK, self._tasks[row["session_id"]])
        return task_names(keys, row["session_id"])[_TASK(row)]

    def _costliest_work(self, contents: LogContents) -> list[CostlyWork]:
        work = contents.table("work")
        top = work.take(pc.sort_indices(work, [("cost_usd", "descending")])[:_SHOWN])
        return [
            CostlyWork(
                row["session_id"],
                self._lane(row),
                line(row["title"]) or "(not in the log)",
                row["cost_usd"],
                bool(row["is_partial"]),
            )
            for row in table_rows(top)
            if row["cost_usd"]
        ]


def _grouped(rows: list[Sums], key: Callable[[Sums], Any]) -> dict[Any, list[Sums]]:
    groups: dict[Any, list[Sums]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _starts(period: str, first: date, last: date) -> Iterator[date]:
    start = period_start(period, first)
    while start <= last:
        yield start
        start = _next_start(period, start)


def _next_start(period: str, start: date) -> date:
    return period_start(period, start + timedelta(_PERIODS[period][1]))


def _share(key: str, label: str, rows: list[Sums], sessions: int) -> Share:
    """The rows are sums of replies, or single incidents and findings."""
    count = sum(row.get("n_replies", 1) for row in rows)
    return Share(key, label, count, sessions, _cost(rows), _is_partial(rows))


def _is_partial(rows: list[Sums]) -> bool:
    return any(row.get("is_partial") for row in rows)


def _cost(rows: list[Sums]) -> float | None:
    costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
    return fsum(costs) if costs else None


class SessionList:
    def __init__(self, logs: Logs) -> None:
        self._contents = contents_of(logs)
        # The last search is kept, for its other pages and orders.
        self._searched, self._warning = "", ""
        self._hits: dict[str, Hit | None] = {}

    @cached_property
    def shares(self) -> Breakdown:
        return Breakdown(self._contents)

    @cached_property
    def rows(self) -> list[SessionListRow]:
        """The newest first."""
        sessions = table_rows(self._contents.table("sessions"))
        return _sorted([session_row(session) for session in reversed(sessions)], "start", False)

    def family(self, row: SessionListRow) -> list[SessionListRow]:
        """The session that it was started from, and those started from it, oldest first."""
        return [r for r in reversed(self.rows) if r.parent == row.id or r.id == row.parent]

    def page(self, question: SessionsQuestion) -> SessionPage:
        rows, end = self.rows, question.offset + PAGE_SIZE
        if question.share:
            parts = self.shares.sessions.get(question.share, {})
            rows = [
                replace(row, part=part.cost, is_part_partial=part.is_partial, hit=part.hit)
                for row in rows
                if (part := parts.get(row.id))
            ]
        rows = _sorted(rows, question.sort or "start", bool(question.ascending))
        if not (search := question.search.strip()):
            return SessionPage(rows[question.offset : end], len(rows))
        if search != self._searched:
            self._searched, self._warning, self._hits = search, "", {}
        with gc_paused():
            rows = list(islice(self._matching(rows), None if question.counted else end + 1))
            shown = rows[question.offset : end]
            if question.counted:
                uncounted = [r.id for r in shown if (hit := self._hits[r.id]) and not hit.count]
                self._hits.update(self._search(uncounted, None))
        shown = [replace(row, hit=self._hits[row.id] or row.hit) for row in shown]
        has_more = not question.counted and len(rows) > end
        return SessionPage(shown, len(rows), self._warning, has_more)

    def hits(self, session: str, search: str) -> list[Hit]:
        [(_, found)] = search_sessions(self._contents.text_reader([session]), search, [session])
        return list(map(_hit, found))

    def _matching(self, rows: list[SessionListRow]) -> Iterator[SessionListRow]:
        words = self._searched.casefold().split()
        found = self._search([row.id for row in rows if row.id not in self._hits], 1)
        for row in rows:
            if row.id not in self._hits:
                self._hits.update([next(found)])
            if self._hits[row.id] or all(word in self._names[row.id] for word in words):
                yield row

    def _search(self, names: list[str], most: int | None) -> Iterator[tuple[str, Hit | None]]:
        """Each session's first hit, which has their count unless the search is cut short."""
        reader = self._contents.text_reader(names)
        for name, found in search_sessions(reader, self._searched, names, most):
            self._warning = losses_of(reader) or self._warning
            count = 0 if most else len(found)
            yield name, _hit(found[0], count) if found else None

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


def _hit(found: Values, count: int = 0) -> Hit:
    # The panel finds a call's lane by itself, in whichever grouping it shows.
    call = found.get("call_id", "")
    lane = "" if call else prompt_name(found["prompt_id"])
    return Hit(lane, call, milliseconds(found["timestamp"]), found["excerpt"], count)


def _sorted(rows: list[SessionListRow], column: str, ascending: bool) -> list[SessionListRow]:
    """Rows that lack the value come last, either way."""

    def value(row: SessionListRow) -> Any:
        found = getattr(row, column)
        return found.lower() or None if isinstance(found, str) else found

    known = [row for row in rows if value(row) is not None]
    known.sort(key=value, reverse=not ascending)
    return known + [row for row in rows if value(row) is None]
