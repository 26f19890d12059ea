"""The tables of a new store, and what the queries need of SQLite or PostgreSQL.

A change to an existing table or index also needs a step in `migrations.py`. A test compares a
migrated store with a new one.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

FORMAT_VERSION = 3

TABLES = """
-- The board's counters, and the state of the task file and of the hooks, as JSON.
CREATE TABLE nbtasks_values (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE nbtasks_events (
    seq BIGINT PRIMARY KEY, plan TEXT NOT NULL, task_id TEXT NOT NULL, at TEXT,
    kind TEXT NOT NULL, data TEXT NOT NULL, actor TEXT, via TEXT, role TEXT);
CREATE INDEX nbtasks_events_by_kind ON nbtasks_events (task_id, kind, seq);

-- `record` is the state of a task as JSON. The other columns exist to be searched.
-- `waiting` counts its open blockers, and a refused budget.
-- `queued` marks a change that its agent has not been told of.
-- `map` is the function whose item it is, if any.
CREATE TABLE nbtasks_tasks (
    id TEXT PRIMARY KEY, plan TEXT NOT NULL, subject TEXT NOT NULL, status TEXT NOT NULL,
    position DOUBLE PRECISION NOT NULL, takeable INTEGER NOT NULL, waiting INTEGER NOT NULL,
    holder TEXT, live_jobs INTEGER, finished_at DOUBLE PRECISION,
    words TEXT NOT NULL, record TEXT NOT NULL, queued INTEGER, parent TEXT, mirrored INTEGER,
    map TEXT NOT NULL DEFAULT '');
CREATE INDEX nbtasks_in_order ON nbtasks_tasks (plan, position);
CREATE INDEX nbtasks_by_status ON nbtasks_tasks (status, takeable, position);
CREATE INDEX nbtasks_next ON nbtasks_tasks (plan, map, takeable, waiting, position);
CREATE INDEX nbtasks_held ON nbtasks_tasks (holder) WHERE holder IS NOT NULL;
CREATE INDEX nbtasks_with_jobs ON nbtasks_tasks (live_jobs) WHERE live_jobs IS NOT NULL;
CREATE INDEX nbtasks_finished ON nbtasks_tasks (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX nbtasks_queued ON nbtasks_tasks (queued, plan) WHERE queued IS NOT NULL;
CREATE INDEX nbtasks_own ON nbtasks_tasks (status, takeable, position)
    WHERE mirrored IS NULL AND map = '';
CREATE INDEX nbtasks_own_finished ON nbtasks_tasks (finished_at)
    WHERE finished_at IS NOT NULL AND map = '';
CREATE INDEX nbtasks_subtasks_in_order ON nbtasks_tasks (parent, position) WHERE parent IS NOT NULL;
CREATE INDEX nbtasks_subtasks ON nbtasks_tasks (parent, status) WHERE parent IS NOT NULL;

CREATE TABLE nbtasks_note_pages (
    task_id TEXT NOT NULL, page INTEGER NOT NULL, notes TEXT NOT NULL,
    PRIMARY KEY (task_id, page));

CREATE TABLE nbtasks_subjects (
    plan TEXT NOT NULL, digest TEXT NOT NULL, task_id TEXT NOT NULL,
    PRIMARY KEY (plan, digest, task_id));
CREATE INDEX nbtasks_subjects_of_any_plan ON nbtasks_subjects (digest);

CREATE TABLE nbtasks_blockers (
    blocker TEXT NOT NULL, task_id TEXT NOT NULL, PRIMARY KEY (blocker, task_id));

-- `counts` is a JSON object by status. `unfinished` is 1 while the plan has work left.
CREATE TABLE nbtasks_plans (
    name TEXT PRIMARY KEY, mirrored INTEGER NOT NULL, active_at DOUBLE PRECISION NOT NULL,
    counts TEXT NOT NULL, unfinished INTEGER);
CREATE INDEX nbtasks_open_mirrors ON nbtasks_plans (active_at)
    WHERE unfinished = 1 AND mirrored = 1;

CREATE TABLE nbtasks_leases (holder TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);

CREATE TABLE nbtasks_renderings (
    site TEXT NOT NULL, slot INTEGER NOT NULL, mark TEXT NOT NULL, text TEXT NOT NULL,
    PRIMARY KEY (site, slot));
CREATE TABLE nbtasks_outside_versions (
    number BIGINT PRIMARY KEY, site TEXT NOT NULL, at TEXT NOT NULL, mark TEXT NOT NULL,
    text TEXT NOT NULL);

-- The columns of the next three are described in `usage.py`.
CREATE TABLE nbtasks_requests (
    id BIGINT PRIMARY KEY, kind TEXT NOT NULL, task_id TEXT, session_id TEXT,
    digest TEXT NOT NULL, text TEXT NOT NULL, options TEXT NOT NULL, state TEXT NOT NULL,
    asked_by TEXT, asked_at TEXT NOT NULL, answer TEXT, answered_by TEXT, answered_at TEXT);
CREATE INDEX nbtasks_inbox ON nbtasks_requests (id) WHERE state = 'open';
CREATE INDEX nbtasks_requests_of_task ON nbtasks_requests (task_id, digest);

CREATE TABLE nbtasks_usage (
    task_id TEXT NOT NULL, session_id TEXT NOT NULL,
    n_tool_calls BIGINT NOT NULL, n_tool_errors BIGINT NOT NULL,
    input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
    cost_usd DOUBLE PRECISION, activity TEXT, active_at DOUBLE PRECISION NOT NULL,
    is_partial INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (task_id, session_id));
CREATE INDEX nbtasks_usage_of_session ON nbtasks_usage (session_id);

-- The tables, arrays and figures of results: see `usage.FileRow`.
CREATE TABLE nbtasks_files (digest TEXT PRIMARY KEY, kind TEXT NOT NULL, content TEXT NOT NULL);

-- The next three are those of `map`: see `usage.py`. The counts are derived from the tasks.
CREATE TABLE nbtasks_versions (
    id TEXT PRIMARY KEY, plan TEXT NOT NULL, name TEXT NOT NULL, function TEXT NOT NULL,
    digests TEXT NOT NULL, changed TEXT NOT NULL, started_at DOUBLE PRECISION NOT NULL,
    ran_at DOUBLE PRECISION NOT NULL, seconds DOUBLE PRECISION NOT NULL);
CREATE TABLE nbtasks_results (
    version TEXT NOT NULL, task_id TEXT NOT NULL, item TEXT NOT NULL, subject TEXT NOT NULL,
    status TEXT NOT NULL, result TEXT, data TEXT, traceback TEXT, active_time DOUBLE PRECISION,
    cost_usd DOUBLE PRECISION, is_reusable INTEGER NOT NULL, PRIMARY KEY (version, task_id, item));
CREATE INDEX nbtasks_results_of_task ON nbtasks_results (task_id);
CREATE TABLE nbtasks_map_counts (
    plan TEXT NOT NULL, function TEXT NOT NULL, status TEXT NOT NULL, n BIGINT NOT NULL,
    active_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (plan, function, status));

-- What each budget counts: see `usage.Account`.
CREATE TABLE nbtasks_accounts (
    name TEXT PRIMARY KEY, spent DOUBLE PRECISION NOT NULL, costliest DOUBLE PRECISION,
    dollars DOUBLE PRECISION);

-- The dollars that a process may yet charge to an account. No backup carries these.
CREATE TABLE nbtasks_reservations (
    account TEXT NOT NULL, holder TEXT NOT NULL, dollars DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (account, holder));

CREATE TABLE nbtasks_logs (
    session_id TEXT NOT NULL, site TEXT NOT NULL, path TEXT NOT NULL, agent TEXT NOT NULL,
    metered_bytes BIGINT NOT NULL, PRIMARY KEY (session_id, site, path));

-- What an agent's session is doing now, even with no task. `holder` is its process, and `state`
-- is working, waiting, idle or ended. No backup carries these.
CREATE TABLE nbtasks_sessions (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, site TEXT NOT NULL, plan TEXT, holder TEXT,
    state TEXT NOT NULL, prompt TEXT, started_at DOUBLE PRECISION NOT NULL,
    active_at DOUBLE PRECISION NOT NULL);
CREATE INDEX nbtasks_live_sessions ON nbtasks_sessions (active_at) WHERE state <> 'ended';

-- Where a person declared or accepted a task's check, and its exact command then. `folder` has
-- the host and the real path. No backup carries these, so no check runs where nobody accepted it.
CREATE TABLE nbtasks_accepted_checks (
    task_id TEXT NOT NULL, folder TEXT NOT NULL, command TEXT NOT NULL,
    PRIMARY KEY (task_id, folder))
"""

T = TypeVar("T")
_Row = TypeVar("_Row", bound=NamedTuple)

NO_LIMIT = 2**62
_IDS_PER_QUERY = 500


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def in_batches(ids: Sequence[T]) -> Iterator[Sequence[T]]:
    """A statement takes only so many values."""
    for start in range(0, len(ids), _IDS_PER_QUERY):
        yield ids[start : start + _IDS_PER_QUERY]


class Database(ABC):
    """A connection that one thread uses at a time. Queries run inside `read` or `transact`."""

    @abstractmethod
    def _sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement with `?` placeholders, and return its rows."""

    def _run_script(self, script: str) -> None:
        for statement in script.split(";"):
            self._sql(statement)

    def _select(self, kind: type[_Row], source: str, *values: object) -> list[_Row]:
        """`source` is a table and its clauses. The fields of `kind` are the columns."""
        rows = self._sql(f"SELECT {', '.join(kind._fields)} FROM {source}", values)
        return [kind._make(row) for row in rows]

    def _insert(self, table: str, row: NamedTuple, *, keys: int = 0) -> None:
        """With `keys`, it replaces any row that is the same in that many first fields."""
        names = row._fields
        statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({placeholders(row)})"
        if keys:
            changes = ", ".join(f"{name} = excluded.{name}" for name in names[keys:])
            statement += f" ON CONFLICT ({', '.join(names[:keys])}) DO UPDATE SET {changes}"
        self._sql(statement, row)

    @abstractmethod
    def _stored_version(self) -> int:
        """The stored format, or 0 before the first commit."""

    @abstractmethod
    def _snapshot(self, body: Callable[[], T]) -> T:
        """Run `body` on one consistent state, of whatever format."""

    @abstractmethod
    def transact(self, body: Callable[[], T]) -> T:
        """Run `body` as the only writer, and commit. It may be run again, so keep it pure.

        A blank store gets its tables first, and an older one is migrated, in the same transaction.
        """

    @abstractmethod
    def now(self) -> datetime:
        """The store's clock."""

    @abstractmethod
    def abort(self) -> None:
        """Roll back whatever an interrupt left open."""

    @abstractmethod
    def close(self) -> None: ...
