"""The versions of code that `map` has run, and what each gave for an item."""

from collections.abc import Iterable

from nbtasks.board.record import Record
from nbtasks.board.store import usage
from nbtasks.board.store.database import Database, placeholders, to_json
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import ResultRow, VersionRow
from nbtasks.core.result_data import data_to_json
from nbtasks.core.timeline import active_time, steps_of

TRACEBACK = "Traceback (most recent call last)"


def versions(store: Database, plan: str) -> list[VersionRow]:
    """The oldest first."""
    query = f"SELECT {', '.join(VersionRow._fields)} FROM nbtasks_versions WHERE plan = ?"
    return [VersionRow(*row) for row in store._sql(f"{query} ORDER BY started_at, id", (plan,))]


def results(store: Database, version: str) -> list[ResultRow]:
    """Of the version with this id, by task."""
    query = f"SELECT {', '.join(ResultRow._fields)} FROM nbtasks_results WHERE version = ?"
    rows = store._sql(f"{query} ORDER BY length(task_id), task_id, item", (version,))
    return [ResultRow(*row) for row in rows]


def results_by_key(store: Database, ids: Iterable[str]) -> dict[tuple[str, ...], ResultRow]:
    """Of these versions, by version, task and item."""
    return {row[:3]: row for version in set(ids) for row in results(store, version)}


def put(store: Database, row: VersionRow | ResultRow) -> None:
    table, keys = ("versions", 1) if isinstance(row, VersionRow) else ("results", 3)
    changes = ", ".join(f"{name} = excluded.{name}" for name in row._fields[keys:])
    store._sql(
        f"INSERT INTO nbtasks_{table} ({', '.join(row._fields)}) VALUES ({placeholders(row)}) "
        f"ON CONFLICT ({', '.join(row._fields[:keys])}) DO UPDATE SET {changes}",
        row,
    )


def keep_result(store: Store, record: Record) -> ResultRow:
    """Save a finished item's result under its version."""
    task, item = record.task, record.item
    assert item is not None
    seconds = cost = None
    if item.since is not None:
        events = store.events(task_id=task.id, after=item.since, notes=False)
        seconds, cost = active_time(steps_of(events), None), cost_of_run(store, record)
    data = None if task.data is None else to_json(data_to_json(task.data))
    traceback = next(filter(is_traceback, task.notes[-1:]), None)
    outcome = (task.status.value, task.result, data, traceback, seconds, cost)
    put(store, row := ResultRow(item.version, task.id, item.key, task.subject, *outcome))
    return row


def cost_of_run(store: Database, record: Record) -> float | None:
    """What an item has cost since its run began, or None if no reply was ever charged to it."""
    account = usage.account(store, usage.account_of_task(record.task.id))
    if not (record.item and (account.spent or account.costliest is not None)):
        return None
    return round(account.spent - record.item.spent_before, 12)


def is_traceback(note: str) -> bool:
    return TRACEBACK in note[:70]  # That of an exception group starts with other words.


def add_seconds(store: Database, version: str, seconds: float) -> None:
    store._sql("UPDATE nbtasks_versions SET seconds = seconds + ? WHERE id = ?", (seconds, version))


def forbid_reuse(store: Database, task_id: str, version: str | None = None) -> None:
    """Of the task's results under this version, or under any."""
    store._sql(
        "UPDATE nbtasks_results SET is_reusable = 0 "
        "WHERE task_id = ? AND version = coalesce(?, version)",
        (task_id, version),
    )
