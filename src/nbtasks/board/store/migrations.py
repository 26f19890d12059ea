"""Bring a store to the current format, in three passes.

The tables that it has are altered, the tables and indexes that it lacks are made, and then each
numbered step fills in what its version added.

All of it runs in the caller's transaction, with the new version number, so a store that is killed
midway is still wholly the old one.

A version adds tables and columns, and drops or renames neither. On PostgreSQL, an older release
that began a read just before the migration then still finishes it on the old rows.
"""

import json
import re
from collections.abc import Callable, Iterator

from nbtasks.board.record import Record, record_from_json
from nbtasks.board.store import usage
from nbtasks.board.store.database import FORMAT_VERSION, TABLES
from nbtasks.board.store.queries import Plan, Store
from nbtasks.board.store.tasks import NOTES_PER_PAGE
from nbtasks.core.events import Event, Role
from nbtasks.core.task import Status

# By the version that they produce. An index that has changed is dropped, and so made again.
_ALTERATIONS = {
    2: """
        ALTER TABLE nbtasks_events ADD COLUMN role TEXT;
        ALTER TABLE nbtasks_tasks ADD COLUMN queued INTEGER;
        ALTER TABLE nbtasks_tasks ADD COLUMN parent TEXT;
        ALTER TABLE nbtasks_tasks ADD COLUMN mirrored INTEGER;
        ALTER TABLE nbtasks_plans ADD COLUMN unfinished INTEGER;
        DROP INDEX nbtasks_events_of_task""",
    3: """
        ALTER TABLE nbtasks_tasks ADD COLUMN map TEXT NOT NULL DEFAULT '';
        DROP INDEX nbtasks_next;
        DROP INDEX IF EXISTS nbtasks_own""",
}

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
    by_engine = ("nbtasks", "engine", seq, Role.ENGINE)
    return Event(task.plan, task.id, task.updated_at, "annotated", data, *by_engine)


def _to_version_2(store: Store) -> None:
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
    store.put_plans(  # This also marks the tasks of mirrored plans.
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


# Each step by the version that it produces.
STEPS: dict[int, Callable[[Store], None]] = {2: _to_version_2, 3: usage.open_accounts}


def migrate(store: Store, version: int) -> None:
    numbers = range(version + 1, FORMAT_VERSION + 1)
    for script in filter(None, map(_ALTERATIONS.get, numbers)):
        store._run_script(script)
    store._run_script(re.sub("CREATE (TABLE|INDEX)", r"\g<0> IF NOT EXISTS", TABLES))
    for number in numbers:
        STEPS[number](store)
