"""The tables of logs as rows of plain values, which is how the panel reads them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import pyarrow as pa

from nbtasks.logs.logs import Logs, contents_of
from nbtasks.views.logs.keys import TaskKey
from nbtasks.views.logs.protocol import SessionRow
from nbtasks.views.protocol import line

# The columns are those of `frames/schema.py`.
TableRow = dict[str, Any]


def table_rows(table: pa.Table) -> list[TableRow]:
    """Rows of plain values: None where one is missing, and times in milliseconds."""
    columns = []
    for column in table.columns:
        if pa.types.is_temporal(column.type):
            counts = column.cast(pa.int64()).to_pylist()
            columns.append([None if count is None else count / 1000 for count in counts])
        elif pa.types.is_floating(column.type):
            columns.append([value if value == value else None for value in column.to_pylist()])
        else:
            columns.append(column.to_pylist())
    names = table.column_names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def session_row(session: TableRow) -> SessionRow:
    return SessionRow(
        id=session["session_id"],
        title=line(session["title"] or session["session_id"]),
        project=line(session["project"]),
        agent=line(session["agent"]),
        start=session["started_at"],
        end=session["ended_at"],
        tasks=session["n_tasks"],
        completed=session["n_completed"],
        calls=session["n_tool_calls"],
        cost=session["known_cost"],
        errors=session["n_tool_errors"],
        time=session["working_time"],
        is_partial=bool(session["is_partial"]) or session["known_cost"] != session["cost_usd"],
    )


def task_key(row: TableRow) -> TaskKey:
    return row["list_id"], row["task_id"]


class Rows(NamedTuple):
    sessions: list[TableRow]
    all_tasks: list[TableRow]
    prompts: list[TableRow]
    events: list[TableRow]
    tool_calls: list[TableRow]
    usage: list[TableRow]
    findings: list[TableRow]

    @classmethod
    def of(cls, logs: Logs) -> Rows:
        return cls(*(table_rows(contents_of(logs).table(name)) for name in cls._fields))

    def by_session(self) -> dict[str, Rows]:
        """Split by session. A task on a shared list goes to the session that created it."""
        divided: dict[str, Rows] = defaultdict(lambda: Rows(*([] for _ in self)))
        for place, rows in enumerate(self):
            for row in rows:
                divided[row["session_id"]][place].append(row)
        return divided
