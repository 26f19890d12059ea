"""What agents have spent on each task, where their logs are, and the rows that a backup carries.

Each row's fields are its table's columns, and the keys of its line in a backup. The queries
are functions, not part of `Store`, so that a hook which needs none does not pay to import them.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from nbtasks.board.store.database import Database, in_batches, placeholders
from nbtasks.board.store.tasks import TaskQueries
from nbtasks.core.result_data import data_from_json

# The task id of work outside any task.
NO_TASK = ""


class RequestRow(NamedTuple):
    """Something that waits for a person, or once did. Times are ISO text."""

    id: int
    kind: Literal["question", "approval", "review", "budget", "permission", "edit"]
    task_id: str | None
    session_id: str | None
    # The same for the same question, or the same tool with the same arguments.
    digest: str
    text: str
    # A JSON list of texts. For an edit, an object with that as "options", and the "edit" itself.
    options: str
    # An approval is spent when its call starts. A withdrawn request no longer needs an answer.
    state: Literal["open", "answered", "spent", "withdrawn"]
    asked_by: str | None
    asked_at: str
    answer: str | None
    answered_by: str | None
    answered_at: str | None


class Totals(NamedTuple):
    """Some work, and the last thing that was done in it. Unknown figures are None."""

    n_tool_calls: int = 0
    n_tool_errors: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    activity: str | None = None
    active_at: float = 0.0
    # 1 if a reply had no usage or no price, so that the figures are only a lower bound.
    is_partial: int = 0

    def plus(self, other: Totals) -> Totals:
        earlier, later = (self, other) if self.active_at <= other.active_at else (other, self)
        sums = {}
        for name in FIGURES:
            mine, theirs = getattr(self, name), getattr(other, name)
            sums[name] = theirs if mine is None else mine + (theirs or 0)
        activity = earlier.activity if later.activity is None else later.activity
        return later._replace(
            activity=activity, is_partial=self.is_partial | other.is_partial, **sums
        )


FIGURES = Totals._fields[: Totals._fields.index("activity")]


class UsageRow(NamedTuple):
    """What one session spent on one task, and what it did last. Unknown figures are None."""

    # Empty for work outside any task.
    task_id: str
    session_id: str
    n_tool_calls: int
    n_tool_errors: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cost_usd: float | None
    activity: str | None
    active_at: float
    # 1 if the figures are only a lower bound.
    is_partial: int = 0


class LogRow(NamedTuple):
    """A log of work on this board, and how much of it the usage counts so far."""

    session_id: str
    site: str
    path: str
    agent: str
    metered_bytes: int


class Account(NamedTuple):
    """What a budget counts. A task's has its subtasks' spend too, so no check has to add them up.

    `dollars` is the budget that code last gave a task, or the one that a person gave an agent.
    """

    name: str
    spent: float = 0.0
    # The most that one reply has cost, which each request reserves.
    costliest: float | None = None
    dollars: float | None = None

    def plus(self, more: Account) -> Account:
        known = [cost for cost in (self.costliest, more.costliest) if cost is not None]
        return self._replace(spent=self.spent + more.spent, costliest=max(known, default=None))


class VersionRow(NamedTuple):
    """One version of a function's code in one plan. Times are seconds since 1970."""

    id: str
    plan: str
    # What users see as `code_version`: the start of its digest, or the name that they gave.
    name: str
    function: str
    # A JSON object with the digest of each name that it depends on.
    digests: str
    # The names that differ from the version before, with commas between them.
    changed: str
    started_at: float
    ran_at: float
    # How long its runs have taken together.
    seconds: float = 0.0

    @property
    def function_name(self) -> str:
        """Without a partial's arguments."""
        return self.function.partition("(")[0]


class ResultRow(NamedTuple):
    """How an item last finished under one version. `item` is the digest of its value."""

    version: str
    task_id: str
    item: str
    subject: str
    status: str
    result: str | None
    # The task's data, as JSON.
    data: str | None
    traceback: str | None
    active_time: float | None
    cost_usd: float | None
    # 0 once the item must run again. The row can still be compared.
    is_reusable: int = 1

    @property
    def values(self) -> dict[str, Any]:
        """With a `Kept` in place of each table, array and figure, so that no file is read."""
        return dict(dict.items(data_from_json(json.loads(self.data)))) if self.data else {}


class FileRow(NamedTuple):
    """A result's table, array or figure, by its SHA-256. It stays, since history refers to it."""

    digest: str
    kind: Literal["parquet", "npy", "png"]
    # In base64, which both databases and a backup hold as it is.
    content: str


Row = FileRow | RequestRow | UsageRow | LogRow | Account | VersionRow | ResultRow

_TABLES = {
    RequestRow: "nbtasks_requests",
    UsageRow: "nbtasks_usage",
    LogRow: "nbtasks_logs",
    FileRow: "nbtasks_files",
    Account: "nbtasks_accounts",
    VersionRow: "nbtasks_versions",
    ResultRow: "nbtasks_results",
}


def all_rows(store: Database, kind: type[Row]) -> list[Row]:
    return store._select(kind, f"{_TABLES[kind]} ORDER BY 1, 2, 3")


def add_row(store: Database, row: Row) -> None:
    store._insert(_TABLES[type(row)], row)


def account_of_task(task_id: str) -> str:
    return f"task:{task_id}"


def account(store: Database, name: str) -> Account:
    rows = store._select(Account, "nbtasks_accounts WHERE name = ?", name)
    return rows[0] if rows else Account(name)


def put_account(store: Database, row: Account) -> None:
    store._insert("nbtasks_accounts", row, keys=1)


def add_charge(store: Database, charge: Account) -> None:
    put_account(store, account(store, charge.name).plus(charge))


def charge_task(store: TaskQueries, task_id: str, dollars: float) -> None:
    """Count this against the budget of the task, and of each task above it."""
    if dollars and (record := store.get(task_id)):
        for task in (record.task, *store.ancestors(record.task)):
            known = account(store, account_of_task(task.id))
            put_account(store, known._replace(spent=max(0.0, known.spent + dollars)))


def start_afresh(store: Database, task_id: str) -> None:
    """Let the task's budget count from zero. Its totals stay."""
    query = "UPDATE nbtasks_accounts SET spent = 0, costliest = NULL WHERE name = ?"
    store._sql(query, (account_of_task(task_id),))


def open_accounts(store: TaskQueries) -> None:
    """For a board from before version 3, which has only totals."""
    for task_id, total in totals(store).items():
        charge_task(store, task_id, total.cost_usd or 0.0)


def reservations(store: Database, name: str, but: str) -> list[tuple[str, float]]:
    """Those of every process `but` one."""
    query = "SELECT holder, dollars FROM nbtasks_reservations WHERE account = ? AND holder <> ?"
    return store._sql(query, (name, but))


def put_reservations(store: Database, holder: str, dollars: Mapping[str, float]) -> None:
    """Replace a process's reservations, and drop those of processes that are gone."""
    store._sql(
        "DELETE FROM nbtasks_reservations "
        "WHERE holder = ? OR holder NOT IN (SELECT holder FROM nbtasks_leases)",
        (holder,),
    )
    for name, amount in dollars.items():
        store._sql("INSERT INTO nbtasks_reservations VALUES (?, ?, ?)", (name, holder, amount))


def add_totals(store: Database, task_id: str, session_id: str, more: Totals) -> None:
    """Add to what a session has done on a task. Its cost must also be charged to accounts."""
    before = totals_of_session(store, session_id, task_id).get(task_id, Totals())
    store._insert("nbtasks_usage", UsageRow(task_id, session_id, *before.plus(more)), keys=2)


def totals(store: Database, task_ids: Collection[str] | None = None) -> dict[str, Totals]:
    """Each task's own totals over all sessions. A task that was never metered is left out."""
    if task_ids is None:
        return _by_task(store, "")
    found = {}
    for some in in_batches(list(task_ids)):
        found.update(_by_task(store, f"WHERE task_id IN ({placeholders(some)})", *some))
    return found


def totals_of_session(
    store: Database, session_id: str, task_id: str | None = None
) -> dict[str, Totals]:
    """By task id, with `NO_TASK` for the rest."""
    if task_id is None:
        return _by_task(store, "WHERE session_id = ?", session_id)
    return _by_task(store, "WHERE session_id = ? AND task_id = ?", session_id, task_id)


def _by_task(store: Database, where: str, *values: str) -> dict[str, Totals]:
    found: dict[str, Totals] = {}
    for row in store._select(UsageRow, f"nbtasks_usage {where}", *values):
        earlier, more = found.get(row.task_id), Totals(*row[2:])
        found[row.task_id] = earlier.plus(more) if earlier else more
    return found


def put_log(store: Database, log: LogRow) -> None:
    store._insert("nbtasks_logs", log, keys=3)


def logs(store: Database, session_id: str | None = None) -> list[LogRow]:
    if session_id is None:
        return store._select(LogRow, "nbtasks_logs ORDER BY 1, 2, 3")
    return store._select(LogRow, "nbtasks_logs WHERE session_id = ?", session_id)
