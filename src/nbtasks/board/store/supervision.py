"""What supervising agents leaves on a board: requests to a person, usage, and where the logs are.

Each row's fields are its table's columns, and the keys of its line in a backup. The queries
are functions, not part of `Store`, so that a hook which needs none does not pay to import them.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeVar

from nbtasks.board.store.database import Database, placeholders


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


Row = RequestRow | UsageRow | LogRow
R = TypeVar("R", RequestRow, UsageRow, LogRow)

_TABLES = {RequestRow: "nbtasks_requests", UsageRow: "nbtasks_usage", LogRow: "nbtasks_logs"}


def all_rows(store: Database, kind: type[R]) -> list[R]:
    query = f"SELECT {', '.join(kind._fields)} FROM {_TABLES[kind]} ORDER BY 1, 2, 3"
    return [kind(*row) for row in store._sql(query)]


def add_row(store: Database, row: Row) -> None:
    table, columns = _TABLES[type(row)], ", ".join(row._fields)
    store._sql(f"INSERT INTO {table} ({columns}) VALUES ({placeholders(row)})", row)
