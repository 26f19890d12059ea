"""The versions of code that `map` has run, and what each gave for an item."""

from collections.abc import Iterable

from nbtasks.board.record import Record
from nbtasks.board.store import usage
from nbtasks.board.store.database import Database, placeholders, to_json
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import ResultRow, VersionRow
from nbtasks.core.result_data import data_to_json
from nbtasks.core.task import FINISHED

TRACEBACK = "Traceback (most recent call last)"


def versions(store: Database, plan: str) -> list[VersionRow]:
    """The oldest first."""
    return store._select(
        VersionRow, "nbtasks_versions WHERE plan = ? ORDER BY started_at, id", plan
    )


def results(store: Database, version: str) -> list[ResultRow]:
    """Of the version with this id, by task."""
    source = "nbtasks_results WHERE version = ? ORDER BY length(task_id), task_id, item"
    return store._select(ResultRow, source, version)


def results_by_key(store: Database, ids: Iterable[str]) -> dict[tuple[str, ...], ResultRow]:
    """Of these versions, by version, task and item."""
    return {row[:3]: row for version in set(ids) for row in results(store, version)}


def active_times(store: Database, records: Iterable[Record]) -> dict[str, float]:
    """Of the runs that gave the finished items among these their results, by task."""
    items = {r.task.id: r.item for r in records if r.item and r.task.status in FINISHED}
    if not (ids := list({item.version for item in items.values()})):
        return {}
    rows = store._sql(
        "SELECT task_id, version, item, active_time FROM nbtasks_results "
        f"WHERE version IN ({placeholders(ids)}) AND task_id IN ({placeholders(list(items))})",
        (*ids, *items),
    )
    return {
        task_id: seconds
        for task_id, version, key, seconds in rows
        if seconds is not None and (version, key) == (items[task_id].version, items[task_id].key)
    }


def put(store: Database, row: VersionRow | ResultRow) -> None:
    table, keys = ("nbtasks_versions", 1) if isinstance(row, VersionRow) else ("nbtasks_results", 3)
    store._insert(table, row, keys=keys)


def keep_result(store: Store, record: Record) -> ResultRow:
    """Save a finished item's result under its version."""
    task, item = record.task, record.item
    assert item is not None
    seconds = cost = None
    if item.since is not None:
        seconds, cost = item.seconds, cost_of_run(store, record)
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
