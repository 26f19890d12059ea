"""Many sessions: the overview of their spend, waste and problems, and the list of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import pandas as pd
from msgspec.structs import replace

from nbtasks.core.gc_pause import gc_paused
from nbtasks.logs.contents import LogContents
from nbtasks.logs.logs import Logs, contents_of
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
from nbtasks.panel.logs_replay import session_row, table_rows
from nbtasks.panel.logs_text import hit_of, losses_of
from nbtasks.panel.protocol import line, stamp

PAGE_SIZE = 50
_SHOWN = 5
_MOST_PERIODS = 62
# Each with its code in pandas, and how its first day is written.
_PERIODS = {
    "day": ("D", "%Y-%m-%d"),
    "week": ("W-SUN", "%Y-%m-%d"),
    "month": ("M", "%Y-%m"),
    "year": ("Y", "%Y"),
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
    """Logs broken down into shares: by period, model, project and kind of problem.

    `sessions` has, by a share's key, the sessions in it and what each adds to it.
    """

    def __init__(self, contents: LogContents) -> None:
        self.sessions: dict[str, dict[str, SharePart]] = {}

        def columns(name: str, *names: str) -> pd.DataFrame:
            frame: pd.DataFrame = contents.table(name).select(["session_id", *names]).to_pandas()
            return frame

        sessions = columns("sessions", "project", "agent", "n_tool_calls", "working_time")
        usage = columns("usage", "timestamp", "model", "cost_usd", "is_floor")
        usage["is_floor"] |= usage["cost_usd"].isna()
        projects = usage["session_id"].map(sessions.set_index("session_id")["project"])
        incidents = contents.table("incidents").to_pandas().assign(is_floor=False)
        findings = columns("findings", "finding", "prompt_id", "call_id", "subject")
        findings = findings.rename(columns={"finding": "kind", "subject": "detail"})
        trouble = pd.concat([findings, incidents], ignore_index=True)
        local = usage["timestamp"].dt.tz_convert(contents.zone).dt.tz_localize(None)
        period, periods = self._over_time(usage, local)
        self.overview = Overview(
            total=_share("", "In all", usage, len(sessions)),
            calls=int(sessions["n_tool_calls"].sum()),
            agents=sessions["agent"].nunique(),
            time=sessions["working_time"].sum().total_seconds() * 1000,
            period=period,
            zone=str(contents.zone),
            periods=periods,
            models=self._costliest_first("model", usage, usage["model"]),
            projects=self._costliest_first("project", usage, projects),
            waste=self._by_kind(incidents, _WASTE),
            attention=self._by_kind(
                trouble.assign(cost_usd=float("nan"), is_floor=False), _ATTENTION
            ),
            costliest=_costliest_work(contents),
        )

    def _add(self, key: str, label: str, rows: pd.DataFrame) -> Share:
        costs = rows.groupby("session_id")["cost_usd"].sum(min_count=1)
        self.sessions[key] = {str(name): SharePart(_known(cost)) for name, cost in costs.items()}
        return _share(key, label, rows, len(costs))

    def _over_time(
        self, usage: pd.DataFrame, local: pd.Series[pd.Timestamp]
    ) -> tuple[str, list[Share]]:
        if local.isna().all():
            return "day", []
        first, last = local.min(), local.max()
        counts = {
            name: (last.to_period(code) - first.to_period(code)).n
            for name, (code, _) in _PERIODS.items()
        }
        name = next((name for name in _PERIODS if counts[name] < _MOST_PERIODS), "year")
        return name, self._periods(name, usage.assign(local=local), first, last)

    def _periods(
        self, name: str, usage: pd.DataFrame, first: pd.Timestamp, last: pd.Timestamp
    ) -> list[Share]:
        code, written = _PERIODS[name]
        rows = dict(iter(usage.groupby(usage["local"].dt.to_period(code))))
        shares = []
        for period in pd.period_range(first, last, freq=code):
            label = period.asfreq("D", "start").strftime(written)
            share = Share(f"{name}:{label}", label, 0, 0, 0.0)
            if (own := rows.get(period)) is not None:
                share = self._add(share.key, label, own)
                if finer := _OPENS_INTO.get(name):
                    share.parts = self._periods(finer, own, period.start_time, period.end_time)
            shares.append(share)
        return shares

    def _costliest_first(
        self, topic: str, usage: pd.DataFrame, values: pd.Series[str]
    ) -> list[Share]:
        values = values.fillna(f"(no {topic})")
        costs = usage["cost_usd"].groupby(values).sum()
        names = list(costs.sort_values(ascending=False, kind="stable").index)
        rows = dict(iter(usage.groupby(values)))
        shares = [self._add(f"{topic}:{line(name)}", line(name), rows[name]) for name in names]
        if len(shares) <= _SHOWN:
            return shares
        shown, rest = shares[: _SHOWN - 1], shares[_SHOWN - 1 :]
        others = usage[values.isin(names[_SHOWN - 1 :])]
        summed = self._add(f"{topic}:", f"{len(rest):,} other {topic}s", others)
        return [*shown, replace(summed, parts=rest)]

    def _by_kind(self, rows: pd.DataFrame, labels: Mapping[str, str]) -> list[Share]:
        shares = []
        for kind, label in labels.items():
            if len(own := rows[rows["kind"] == kind]):
                shares.append(self._add(kind, label, own))
                places = own[["session_id", "prompt_id", "call_id", "detail"]].fillna("")
                times = (None if pd.isna(at) else stamp(at) for at in own["timestamp"])
                for (session, prompt, call, detail), at in zip(places.values, times, strict=True):
                    part = self.sessions[kind][session]
                    lane = "" if call else prompt_name(prompt or None)
                    part.hit = part.hit or Hit(lane, call, at, line(detail))
                    part.hit.count += 1
        return shares


def _share(key: str, label: str, rows: pd.DataFrame, sessions: int) -> Share:
    cost = _known(rows["cost_usd"].sum(min_count=1))
    return Share(key, label, len(rows), sessions, cost, bool(rows["is_floor"].any()))


def _known(cost: float) -> float | None:
    return None if pd.isna(cost) else float(cost)


def _costliest_work(contents: LogContents) -> list[CostlyWork]:
    work, tasks = contents.table("work"), contents.table("all_tasks")
    keys = table_rows(tasks.select(["session_id", "list_id", "task_id"]))
    pieces = []
    for row in table_rows(work.sort_by([("cost_usd", "descending")])[:_SHOWN]):
        session, lane = row["session_id"], prompt_name(row["prompt_id"])
        if row["kind"] == "task":
            own = ((key["list_id"], key["task_id"]) for key in keys if key["session_id"] == session)
            lane = task_names(own, session)[row["list_id"], row["task_id"]]
        if row["cost_usd"]:
            title = line(row["title"]) or "(not in the log)"
            pieces.append(
                CostlyWork(session, lane, title, row["cost_usd"], bool(row["is_partial"]))
            )
    return pieces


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
                replace(row, part=part.cost, hit=part.hit)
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
            yield name, replace(hit_of(found[0]), count=count) if found else None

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


def _sorted(rows: list[SessionListRow], column: str, ascending: bool) -> list[SessionListRow]:
    """Rows that lack the value come last, either way."""

    def value(row: SessionListRow) -> Any:
        found = getattr(row, column)
        return found.lower() or None if isinstance(found, str) else found

    known = [row for row in rows if value(row) is not None]
    known.sort(key=value, reverse=not ascending)
    return known + [row for row in rows if value(row) is None]
