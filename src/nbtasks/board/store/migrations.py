"""Bring a store to the current format, one numbered step at a time.

All steps run in the caller's transaction, with the new version number, so a store that is killed
midway is still wholly the old one.

A step adds tables and columns, and drops or renames neither. On PostgreSQL, an older release that
began a read just before the migration then still finishes it on the old rows.
"""

import json
from collections.abc import Callable, Iterator

from nbtasks.board.record import Record, record_from_json
from nbtasks.board.store import usage
from nbtasks.board.store.database import FORMAT_VERSION
from nbtasks.board.store.queries import Plan, Store
from nbtasks.board.store.tasks import NOTES_PER_PAGE
from nbtasks.core.events import Event, Role
from nbtasks.core.task import Status

_VERSION_2_CHANGES = """
ALTER TABLE nbtasks_events ADD COLUMN role TEXT;
ALTER TABLE nbtasks_tasks ADD COLUMN queued INTEGER;
ALTER TABLE nbtasks_tasks ADD COLUMN parent TEXT;
ALTER TABLE nbtasks_tasks ADD COLUMN mirrored INTEGER;
UPDATE nbtasks_tasks SET mirrored = 1
    WHERE plan IN (SELECT name FROM nbtasks_plans WHERE mirrored = 1);
ALTER TABLE nbtasks_plans ADD COLUMN unfinished INTEGER;
DROP INDEX nbtasks_events_of_task;
CREATE INDEX nbtasks_events_by_kind ON nbtasks_events (task_id, kind, seq);
CREATE INDEX nbtasks_queued ON nbtasks_tasks (queued, plan) WHERE queued IS NOT NULL;
CREATE INDEX nbtasks_own ON nbtasks_tasks (status, takeable, position) WHERE mirrored IS NULL;
CREATE INDEX nbtasks_subtasks_in_order ON nbtasks_tasks (parent, position) WHERE parent IS NOT NULL;
CREATE INDEX nbtasks_subtasks ON nbtasks_tasks (parent, status) WHERE parent IS NOT NULL;
CREATE TABLE nbtasks_note_pages (
    task_id TEXT NOT NULL, page INTEGER NOT NULL, notes TEXT NOT NULL,
    PRIMARY KEY (task_id, page));
CREATE INDEX nbtasks_subjects_of_any_plan ON nbtasks_subjects (digest);
CREATE INDEX nbtasks_open_mirrors ON nbtasks_plans (active_at)
    WHERE unfinished = 1 AND mirrored = 1;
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
CREATE TABLE nbtasks_logs (
    session_id TEXT NOT NULL, site TEXT NOT NULL, path TEXT NOT NULL, agent TEXT NOT NULL,
    metered_bytes BIGINT NOT NULL, PRIMARY KEY (session_id, site, path));
CREATE TABLE nbtasks_sessions (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, site TEXT NOT NULL, plan TEXT, holder TEXT,
    state TEXT NOT NULL, prompt TEXT, started_at DOUBLE PRECISION NOT NULL,
    active_at DOUBLE PRECISION NOT NULL);
CREATE INDEX nbtasks_live_sessions ON nbtasks_sessions (active_at) WHERE state <> 'ended';
CREATE TABLE nbtasks_accepted_checks (
    task_id TEXT NOT NULL, folder TEXT NOT NULL, command TEXT NOT NULL,
    PRIMARY KEY (task_id, folder))
"""

_VERSION_3_CHANGES = """
ALTER TABLE nbtasks_tasks ADD COLUMN map TEXT NOT NULL DEFAULT '';
DROP INDEX nbtasks_next;
CREATE INDEX nbtasks_next ON nbtasks_tasks (plan, map, takeable, waiting, position);
DROP INDEX nbtasks_own;
CREATE INDEX nbtasks_own ON nbtasks_tasks (status, takeable, position)
    WHERE mirrored IS NULL AND map = '';
CREATE INDEX nbtasks_own_finished ON nbtasks_tasks (finished_at)
    WHERE finished_at IS NOT NULL AND map = '';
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
CREATE TABLE nbtasks_files (digest TEXT PRIMARY KEY, kind TEXT NOT NULL, content TEXT NOT NULL);
CREATE TABLE nbtasks_accounts (
    name TEXT PRIMARY KEY, spent DOUBLE PRECISION NOT NULL, costliest DOUBLE PRECISION,
    dollars DOUBLE PRECISION);
CREATE TABLE nbtasks_reservations (
    account TEXT NOT NULL, holder TEXT NOT NULL, dollars DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (account, holder))
"""

_VERSION_1_STATUSES = ("pending", "in_progress", "paused", "completed", "failed", "deleted")
_VERSION_1_AGENT = "claude-code"
_ROLE_BY_INTERFACE = {
    "panel": Role.PERSON,
    "magic": Role.PERSON,
    "tools": Role.AGENT,
    "hook": Role.MIRROR,
    "file": Role.FILE,
    "engine": Role.ENGINE,
}


def version_1_role(actor: str | None, via: str | None) -> Role:
    """Version 1 kept no role, so this is the only place where a name decides one."""
    by_name = Role.AGENT if actor == _VERSION_1_AGENT else Role.PERSON
    return _ROLE_BY_INTERFACE.get(via or "engine", by_name)


def version_1_annotation(record: Record, seq: int) -> Event | None:
    """The hidden event for what version 1 kept in a record alone, so that events rebuild it."""
    if not (record.crashes or record.extras or record.wording):
        return None
    task = record.task
    data = {"crashes": record.crashes, "extras": record.extras, "wording": record.wording}
    return Event(
        task.plan,
        task.id,
        task.updated_at,
        "annotated",
        data,
        "nbtasks",
        "engine",
        seq,
        Role.ENGINE,
    )


def _to_version_2(store: Store) -> None:
    store._run_script(_VERSION_2_CHANGES)

    is_agent = f"coalesce(actor, '') = '{_VERSION_1_AGENT}'"
    interfaces = store._sql(f"SELECT DISTINCT coalesce(via, ''), {is_agent} FROM nbtasks_events")
    for via, by_agent in interfaces:
        role = version_1_role(_VERSION_1_AGENT if by_agent else None, via)
        store._sql(
            f"UPDATE nbtasks_events SET role = ? WHERE coalesce(via, '') = ? AND ({is_agent}) = ?",
            (role.value, via, by_agent),
        )

    head = store.head()
    for record in _version_1_records(store):
        head.count(record.task.status, 1)
        if record.delivery == "queued" or len(record.task.notes) >= NOTES_PER_PAGE:
            queued = 1 if record.delivery == "queued" else None
            store._sql(
                "UPDATE nbtasks_tasks SET queued = ?, record = ? WHERE id = ?",
                (queued, store._encode(record, record), record.task.id),
            )
        if event := version_1_annotation(record, head.seq + 1):
            store.append(event)
            head.seq += 1
    head.revision += 1
    store.put_head(head)

    rows = store._sql("SELECT name, counts, mirrored, active_at FROM nbtasks_plans")
    store._sql("DELETE FROM nbtasks_plans")
    statuses = [Status(name) for name in _VERSION_1_STATUSES]
    store.put_plans(
        Plan(name, dict(zip(statuses, json.loads(counts), strict=True)), bool(mirrored), active_at)
        for name, counts, mirrored, active_at in rows
    )


def _version_1_records(store: Store) -> Iterator[Record]:
    """A thousand at a time, since a board can be larger than memory should hold."""
    last = ""
    query = "SELECT id, record FROM nbtasks_tasks WHERE id > ? ORDER BY id LIMIT 1000"
    while rows := store._sql(query, (last,)):
        yield from (record_from_json(json.loads(text)) for _, text in rows)
        last = rows[-1][0]


def _to_version_3(store: Store) -> None:
    store._run_script(_VERSION_3_CHANGES)
    usage.open_accounts(store)


# Each step by the version that it produces.
STEPS: dict[int, Callable[[Store], None]] = {2: _to_version_2, 3: _to_version_3}


def migrate(store: Store, version: int) -> None:
    for number in range(version + 1, FORMAT_VERSION + 1):
        STEPS[number](store)
