"""The tables, in SQL that SQLite and PostgreSQL both accept."""

from __future__ import annotations

from nbtasks.core.errors import StoreError

FORMAT_VERSION = 1

# `record` is the whole state of a task as JSON. The other columns exist to be searched.
STATEMENTS = """
CREATE TABLE nbtasks_values (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE nbtasks_events (
    seq BIGINT PRIMARY KEY, plan TEXT NOT NULL, task_id TEXT NOT NULL, at TEXT,
    kind TEXT NOT NULL, data TEXT NOT NULL, actor TEXT, via TEXT);
CREATE INDEX nbtasks_events_of_task ON nbtasks_events (task_id, seq);
CREATE TABLE nbtasks_tasks (
    id TEXT PRIMARY KEY, plan TEXT NOT NULL, subject TEXT NOT NULL, status TEXT NOT NULL,
    position DOUBLE PRECISION NOT NULL, takeable INTEGER NOT NULL, waiting INTEGER NOT NULL,
    holder TEXT, live_jobs INTEGER, finished_at DOUBLE PRECISION,
    words TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX nbtasks_in_order ON nbtasks_tasks (plan, position);
CREATE INDEX nbtasks_by_status ON nbtasks_tasks (status, takeable, position);
CREATE INDEX nbtasks_next ON nbtasks_tasks (plan, takeable, waiting, position);
CREATE INDEX nbtasks_held ON nbtasks_tasks (holder) WHERE holder IS NOT NULL;
CREATE INDEX nbtasks_with_jobs ON nbtasks_tasks (live_jobs) WHERE live_jobs IS NOT NULL;
CREATE INDEX nbtasks_finished ON nbtasks_tasks (finished_at) WHERE finished_at IS NOT NULL;
CREATE TABLE nbtasks_subjects (
    plan TEXT NOT NULL, digest TEXT NOT NULL, task_id TEXT NOT NULL,
    PRIMARY KEY (plan, digest, task_id));
CREATE TABLE nbtasks_blockers (
    blocker TEXT NOT NULL, task_id TEXT NOT NULL, PRIMARY KEY (blocker, task_id));
CREATE TABLE nbtasks_plans (
    name TEXT PRIMARY KEY, mirrored INTEGER NOT NULL, active_at DOUBLE PRECISION NOT NULL,
    counts TEXT NOT NULL);
CREATE TABLE nbtasks_leases (holder TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);
CREATE TABLE nbtasks_renderings (
    site TEXT NOT NULL, slot INTEGER NOT NULL, mark TEXT NOT NULL, text TEXT NOT NULL,
    PRIMARY KEY (site, slot));
CREATE TABLE nbtasks_outside_versions (
    number BIGINT PRIMARY KEY, site TEXT NOT NULL, at TEXT NOT NULL, mark TEXT NOT NULL,
    text TEXT NOT NULL)
""".split(";")  # noqa: SIM905


def check_format(found: int, where: str) -> None:
    if found > FORMAT_VERSION:
        raise StoreError(
            f"The board at {where} has format version {found}, from a newer nbtasks; this one "
            f"reads up to version {FORMAT_VERSION}. Upgrade nbtasks. The board was not changed."
        )
