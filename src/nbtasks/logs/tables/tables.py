"""Build every frame's columns. Totals are sums over the same rows, so the parts add up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbtasks.core.task import Status
from nbtasks.core.text import one_line
from nbtasks.frames.build import POOL, build_table
from nbtasks.frames.schema import LOG_FRAMES, TOKENS
from nbtasks.logs.history.attribution import Attribution, Shares
from nbtasks.logs.history.findings import Evidence
from nbtasks.logs.history.history import History, scope
from nbtasks.logs.history.ledger import Entry
from nbtasks.logs.options import RATES, Prices, project_of
from nbtasks.logs.rows import Part
from nbtasks.logs.tables.prices import Floats, cost_by_kind

Columns = dict[str, Any]
Places = NDArray[np.int64]
# An extra column of the usage table, which the panel shows beside the whole cost.
COST_WITHOUT_CACHE_READS = "cost_without_cache_reads"
# `tasks` is `all_tasks` without the deleted ones, and `problems` needs no history.
BUILT_TABLES = ("sessions", "prompts", "events", "tool_calls", "usage", "all_tasks", "findings")
_TITLE_CHARACTERS = 80


def build_tables(history: History, sessions: list[Part], prices: Prices) -> dict[str, pa.Table]:
    builder, tables = _Builder(history, sessions, prices), {}
    for name, columns in zip(BUILT_TABLES, builder.columns(), strict=True):
        tables[name] = build_table(LOG_FRAMES[name][1], columns)
    fresh = np.delete(builder.costs, RATES.index("cache_read"), axis=1).sum(axis=1)
    tables["usage"] = tables["usage"].append_column(COST_WITHOUT_CACHE_READS, pa.array(fresh))
    return tables


class _Owners:
    """For rows of all sessions: the place of each one's session, prompt and task, or -1."""

    def __init__(self, shares: list[Shares], first_prompts: Places, places: dict[Any, int]) -> None:
        self.session = np.repeat(np.arange(len(shares)), [len(share.phases) for share in shares])
        own = np.array(_joined(share.prompts for share in shares), np.int64)
        self.prompt = np.where(own < 0, -1, own + first_prompts[self.session])
        entries = _joined(share.entries for share in shares)
        self.task = np.fromiter(map(places.__getitem__, entries), np.int64, len(entries))
        self.phases = _joined(share.phases for share in shares)


class _Builder:
    def __init__(self, history: History, sessions: list[Part], prices: Prices) -> None:
        self.history, self.sessions = history, sessions
        self.shares = {s.session: Attribution(s, history.replay(s)) for s in sessions}
        ledgers = dict.fromkeys(_joined(map(history.ledgers, sessions)))
        self.entries: list[Entry] = _joined(ledger.entries() for ledger in ledgers)
        self.prompts = _joined(session.prompts for session in sessions)
        self.replies = _joined(session.replies for session in sessions)
        self.calls = _joined(share.calls for share in self.shares.values())
        places: dict[Any, int] = {entry: place for place, entry in enumerate(self.entries)}
        places[None] = -1
        first = np.cumsum([0, *(len(session.prompts) for session in sessions)])
        self.of_calls = _Owners([share.of_calls for share in self.shares.values()], first, places)
        self.of_replies = _Owners([s.of_replies for s in self.shares.values()], first, places)
        self.prompt_sessions = np.repeat(np.arange(len(sessions)), np.diff(first))
        self.session_ids = _texts([session.session for session in sessions])
        self.prompt_ids = _texts(_field(self.prompts, "id"))
        self.list_ids = _texts([entry.ledger.name for entry in self.entries])
        self.task_ids = _texts(_field(self.entries, "id"))
        self.errors = pa.array(_field(self.calls, "is_error"), pa.bool_())
        self.failed = self.errors.fill_null(False).to_numpy(zero_copy_only=False)
        self.call_times, self.call_ends = (
            _floats(self.calls, "time"),
            _floats(self.calls, "end_time"),
        )
        self.models, self.reply_times = _field(self.replies, "model"), _floats(self.replies, "time")
        self.tokens = np.array([_field(self.replies, kind) for kind in RATES], np.int64).T
        by_price = self.tokens.astype(np.float64)
        by_price[:, RATES.index("cache_write")] -= by_price[:, RATES.index("cache_write_1h")]
        self.costs = cost_by_kind(self.models, self.reply_times, by_price, prices)
        self.cost = self.costs.sum(axis=1)
        self.has_usage = np.array([bool(session.replies) for session in sessions], bool)
        self.edits = [n for n, call in enumerate(self.calls) if call.files and not call.is_error]

    def columns(self) -> Iterator[Columns]:
        """One table's at a time, so that the lists of the one before can be freed."""
        yield self.session_columns()
        yield self.prompt_columns()
        yield self.event_columns()
        yield self.call_columns()
        yield self.usage_columns()
        yield from self.task_and_finding_columns()

    def session_columns(self) -> Columns:
        sessions = self.sessions
        spans = np.array(list(map(self.history.span, sessions)), np.float64).reshape(-1, 2)
        statuses: dict[str, list[Status]] = {session.session: [] for session in sessions}
        for entry in self.entries:
            if entry.session in statuses and entry.task.status != Status.DELETED:
                statuses[entry.session].append(entry.task.status)
        return {
            "session_id": self.session_ids,
            "project": [project_of(session.cwd) for session in sessions],
            "title": list(map(title_of, sessions)),
            "started_at": _times(spans[:, 0]),
            "ended_at": _times(spans[:, 1]),
            "n_tasks": list(map(len, statuses.values())),
            "n_completed": [found.count(Status.COMPLETED) for found in statuses.values()],
            "n_prompts": [len(session.prompts) for session in sessions],
            "path": _field(sessions, "path"),
            **self._totals(self.of_calls.session, self.of_replies.session, self.has_usage),
        }

    def prompt_columns(self) -> Columns:
        started = _floats(self.prompts, "time")
        ended = np.append(started, np.nan)  # The extra place takes the rows with no prompt.
        np.fmax.at(ended, self.of_calls.prompt, np.fmax(self.call_times, self.call_ends))
        np.fmax.at(ended, self.of_replies.prompt, _floats(self.replies, "end_time"))
        has_usage = self.has_usage[self.prompt_sessions]
        return {
            "session_id": self.session_ids.take(self.prompt_sessions),
            "prompt_id": self.prompt_ids,
            "text": _field(self.prompts, "text"),
            "started_at": _times(started),
            "ended_at": _times(ended[:-1]),
            "active_time": _times(ended[:-1] - started),
            "files": self._files(self.of_calls.prompt, len(started)),
            **self._totals(self.of_calls.prompt, self.of_replies.prompt, has_usage),
        }

    def task_and_finding_columns(self) -> tuple[Columns, Columns]:
        entries, tasks = self.entries, _field(self.entries, "task")
        groups: dict[str, list[Part]] = {}
        for session in self.sessions:
            groups.setdefault(scope(session), []).append(session)
        evidence: dict[Any, Evidence] = {}
        for group in groups.values():
            if (replay := self.history.replay(group[0])).changes:
                found = Evidence(group, self.shares, replay.changes)
                evidence.update(dict.fromkeys(replay.ledgers, found))
        findings = [list(evidence[entry.ledger].findings(entry)) for entry in entries]
        has_usage = np.array([bool(self.history[entry.session].replies) for entry in entries], bool)
        has_usage[self.of_replies.task[self.of_replies.task >= 0]] = True
        plain = ("subject", "description", "status", "owner", "blocked_by", "attempts", "result")
        times = ("created_at", "started_at", "finished_at", "updated_at")
        columns = {
            "session_id": _texts(_field(entries, "session")),
            "list_id": self.list_ids,
            "task_id": self.task_ids,
            **{name: _field(tasks, name) for name in (*plain, *times)},
            "listed": _field(entries, "is_listed"),
            "active_time": _times(np.array(list(map(self._active_time, entries)), np.float64)),
            "files": self._files(self.of_calls.task, len(entries)),
            "findings": [_field(found, "name") for found in findings],
            **self._totals(self.of_calls.task, self.of_replies.task, has_usage),
        }
        columns["subject"] = _texts(columns["subject"])
        owners, flat = (
            np.repeat(np.arange(len(entries)), list(map(len, findings))),
            _joined(findings),
        )
        return columns, {
            **{n: columns[n].take(owners) for n in ("session_id", "list_id", "task_id", "subject")},
            "finding": _field(flat, "name"),
            "timestamp": _times(_floats(flat, "time")),
            "call_id": _field(flat, "call_id"),
            "evidence": _field(flat, "evidence"),
        }

    def event_columns(self) -> Columns:
        replays = dict.fromkeys(map(self.history.replay, self.sessions))
        changes = [c for replay in replays for c in replay.changes if c.session in self.shares]
        paths = {
            "session_id": "session",
            "list_id": "entry.ledger.name",
            "task_id": "entry.id",
            "kind": "event.kind",
            "status": "task.status",
            "previous_status": "previous",
            "subject": "task.subject",
            "actor": "event.actor",
            "call_id": "call_id",
        }
        columns = {name: _field(changes, path) for name, path in paths.items()}
        return {**columns, "timestamp": _times(_floats(changes, "time"))}

    def call_columns(self) -> Columns:
        return {
            **self._keys(self.calls, self.of_calls),
            "call_id": _field(self.calls, "id"),
            "tool": _field(self.calls, "tool"),
            "summary": _field(self.calls, "summary"),
            "started_at": _times(self.call_times),
            "ended_at": _times(self.call_ends),
            "is_error": self.errors,
        }

    def usage_columns(self) -> Columns:
        return {
            **self._keys(self.replies, self.of_replies),
            "message_id": _field(self.replies, "id"),
            "model": self.models,
            "timestamp": _times(self.reply_times),
            **{column.name: self.tokens[:, place] for place, column in enumerate(TOKENS)},
            "cost_usd": self.cost,
        }

    def _keys(self, rows: list[Any], owners: _Owners) -> Columns:
        return {
            "session_id": _take(self.session_ids, owners.session),
            "agent_id": _field(rows, "agent"),
            "prompt_id": _take(self.prompt_ids, owners.prompt),
            "list_id": _take(self.list_ids, owners.task),
            "task_id": _take(self.task_ids, owners.task),
            "phase": owners.phases,
        }

    def _totals(self, calls: Places, replies: Places, has_usage: NDArray[np.bool_]) -> Columns:
        """Sums by owner. Where a log records no usage, tokens and cost are missing, not zero."""

        def total(owners: Places, weights: Any = None) -> Any:
            return np.bincount(owners + 1, weights, len(has_usage) + 1)[1:]

        columns = {
            "n_tool_calls": total(calls),
            "n_tool_errors": total(calls[self.failed]),
            "cost_usd": np.where(has_usage, total(replies, self.cost), np.nan),
        }
        for place, column in enumerate(TOKENS):
            tokens = total(replies, self.tokens[:, place]).astype(np.int64)
            columns[column.name] = pa.array(tokens, mask=~has_usage)
        return columns

    def _files(self, owners: Places, count: int) -> list[list[str]]:
        files: list[list[str]] = [[] for _ in range(count + 1)]
        for place, owner in zip(self.edits, owners[self.edits].tolist(), strict=True):
            files[owner] += self.calls[place].files
        return [list(dict.fromkeys(found)) for found in files[:-1]]

    def _active_time(self, entry: Entry) -> float:
        total, since = 0.0 if entry.changes[0].time else np.nan, None
        for change in entry.changes:
            if change.task.status == Status.IN_PROGRESS:
                since = since or change
            elif since:
                total, since = total + _between(since.time, change.time), None
        if since:
            total += _between(since.time, self.history.span(self.history[since.session])[1])
        return total


def title_of(session: Part) -> str | None:
    text = session.title or next((prompt.text for prompt in session.prompts if prompt.text), None)
    return text and one_line(text[: 4 * _TITLE_CHARACTERS], _TITLE_CHARACTERS)


def _between(start: float | None, end: float | None) -> float:
    return max(0.0, end - start) if start and end else np.nan


def _joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    joined: list[Any] = []
    for items in lists:
        joined += items
    return joined


def _field(rows: Sequence[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), rows))


def _floats(rows: Sequence[Any], name: str) -> Floats:
    return np.array(_field(rows, name), np.float64)


def _texts(values: list[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def _take(values: pa.Array, places: Places) -> pa.Array:
    return pc.take(values, pa.array(places, mask=places < 0), memory_pool=POOL)


def _times(seconds: Floats) -> pa.Array:
    """Microseconds, which the schema then types as a time or a duration."""
    missing = np.isnan(seconds)
    return pa.array(np.rint(np.where(missing, 0, seconds) * 1e6).astype(np.int64), mask=missing)
