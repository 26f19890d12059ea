"""Build the tables of some groups, and store, send and combine them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import IO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, msgpack

from nbtasks.core.gc_pause import gc_paused
from nbtasks.frames.arrow import POOL, build_table
from nbtasks.frames.schema import ALL_LOG_FRAMES, PROBLEMS, Column, Schema
from nbtasks.logs.history.merge import is_version_1
from nbtasks.logs.history.session_groups import History, Selection
from nbtasks.logs.tables import columns, incidents
from nbtasks.logs.tables.batch import SESSION_PLACE, Columns, Places, RowBatch
from nbtasks.meter.prices import Prices

# `tasks` is `all_tasks` without the deleted ones, and `problems` needs no history.
BUILDERS: dict[str, Callable[[RowBatch], Columns]] = {
    "sessions": columns.session_columns,
    "prompts": columns.prompt_columns,
    "events": columns.event_columns,
    "tool_calls": columns.tool_call_columns,
    "usage": columns.usage_columns,
    "all_tasks": columns.task_columns,
    "findings": columns.finding_columns,
    "work": columns.work_columns,
    "incidents": incidents.incident_columns,
}
_KNOWN_COST = Column("known_cost", "float", "The cost of the replies that have a price")
# Columns that a table has and its frame does not.
INTERNAL_COLUMNS: dict[str, Schema] = {
    "usage": (
        Column("cost_without_cache_reads", "float", "Shown beside the whole cost"),
        Column("is_floor", "bool", "Whether a sum with this reply leaves out some spend"),
    ),
    "sessions": (_KNOWN_COST,),
    "prompts": (_KNOWN_COST,),
    "all_tasks": (
        _KNOWN_COST,
        Column("result_path", "text", "The log in which the agent said what it did"),
        Column("result_id", "text", "The id of those words"),
        Column("result_line", "int", "Their line"),
        Column("result_offset", "int", "The byte at which that line begins"),
        Column("result_time", "float", "Their time in seconds"),
    ),
}
# The columns after these are missing for a session that release 1.0 archived.
_LAST_IN_VERSION_1 = {
    "sessions": "path",
    "prompts": "cost_usd",
    "all_tasks": "result",
    "tool_calls": "is_error",
    "usage": "cost_usd",
}
_PLACE = Column(SESSION_PLACE, "int", "Orders the rows")
_MOST_RUNS = 8

_Pending: TypeAlias = pa.Table | Callable[[], pa.Table]


@gc_paused()
def _build(name: str, batch: RowBatch) -> pa.Table:
    columns, schema = BUILDERS[name](batch), ALL_LOG_FRAMES[name][1]
    table = build_table((*schema, *INTERNAL_COLUMNS.get(name, ()), _PLACE), columns)
    is_old = np.array(list(map(is_version_1, batch.sessions)), bool)
    if name in _LAST_IN_VERSION_1 and is_old.any():
        rows = pa.array(is_old[columns[SESSION_PLACE]])
        for place in range(table.column_names.index(_LAST_IN_VERSION_1[name]) + 1, len(schema)):
            table = table.set_column(
                place, table.field(place), pc.if_else(rows, None, table[place])
            )
    return table


class Coverage(Struct, array_like=True):
    """The keys of the groups that are covered, and each session's id, start and group."""

    groups: list[bytes]
    sessions: list[tuple[str, float | None, bytes]]


class TableSet:
    """Each table is made when it is first asked for. Until then it holds what it is made from."""

    def __init__(self, contents: Coverage, tables: Mapping[str, _Pending]) -> None:
        self.contents, self._tables = contents, dict(tables)

    @classmethod
    @gc_paused()
    def build(cls, groups: Mapping[bytes, Selection], prices: Prices) -> TableSet:
        history = History.joined([selection.history for selection in groups.values()])
        sessions = [
            (*item, key) for key, chosen in groups.items() for item in chosen.starts.items()
        ]
        batch = RowBatch(history, [history[name] for name, _, _ in sessions], prices)
        return cls(
            Coverage(list(groups), sessions), {n: partial(_build, n, batch) for n in BUILDERS}
        )

    @classmethod
    def combine(
        cls, sets: list[TableSet], groups: Collection[bytes], order: Mapping[str, int]
    ) -> TableSet:
        """These groups, each from the first set that has it, with the oldest session first."""
        holders = {key: n for n in reversed(range(len(sets))) for key in sets[n].contents.groups}
        chosen = sorted(
            (start or np.inf, order[name], number, place)
            for number, source in enumerate(sets)
            for place, (name, start, key) in enumerate(source.contents.sessions)
            if key in groups and holders[key] == number
        )
        moves = [np.full(len(source.contents.sessions), -1) for source in sets]
        for new_place, (_, _, number, place) in enumerate(chosen):
            moves[number][place] = new_place
        sessions = [sets[number].contents.sessions[place] for _, _, number, place in chosen]
        used = [n for n, move in enumerate(moves) if (move >= 0).any()] or [0]
        tables = {
            name: partial(_merged, [sets[n]._tables[name] for n in used], [moves[n] for n in used])
            for name in BUILDERS
        }
        return cls(Coverage([key for key in holders if key in groups], sessions), tables)

    @classmethod
    def read(cls, stored: bytes | memoryview) -> TableSet:
        source = pa.BufferReader(stored)
        tables = {name: pa.ipc.open_stream(source).read_all() for name in BUILDERS}
        return cls(msgpack.decode(source.read(), type=Coverage), tables)

    def write(self, file: IO[bytes]) -> None:
        for table in map(_made, self.finished()._tables.values()):
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        file.write(msgpack.encode(self.contents))

    def finished(self) -> TableSet:
        """With every table made, which frees the rows."""
        for name, table in self._tables.items():
            self._tables[name] = _made(table)
        return self

    def table(self, name: str) -> pa.Table:
        """A frame's columns, and then any internal ones."""
        if name == "tasks":
            tasks = self.table("all_tasks")
            return tasks.filter(pc.not_equal(tasks["status"], "deleted"))
        table = self._tables[name] = _made(self._tables[name])
        return table.drop_columns(SESSION_PLACE)


def _made(table: _Pending) -> pa.Table:
    return table() if callable(table) else table


def _merged(pending: list[_Pending], moves: list[Places]) -> pa.Table:
    """`moves` has, for each table, the new place of each of its sessions, or -1 to leave it out."""
    parts = list(map(_made, pending))
    pairs = zip(moves, parts, strict=True)
    places = np.concatenate([move[part[SESSION_PLACE].to_numpy()] for move, part in pairs])
    rows = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    table = _take(pa.concat_tables(parts).drop_columns(SESSION_PLACE), rows)
    return table.append_column(SESSION_PLACE, pa.array(places[rows]))


def _take(table: pa.Table, rows: Places) -> pa.Table:
    """After a few sessions grew, the rows are a few long runs, which need no copy."""
    breaks = np.flatnonzero(np.diff(rows) != 1) + 1
    if len(breaks) >= _MOST_RUNS or not len(rows):
        return pc.take(table, rows, memory_pool=POOL)
    return pa.concat_tables(table.slice(run[0], len(run)) for run in np.split(rows, breaks))


def problems_table(problems: Sequence[object]) -> pa.Table:
    """Each problem has an attribute for each column."""
    columns = {column.name: [getattr(row, column.name) for row in problems] for column in PROBLEMS}
    return build_table(PROBLEMS, columns)
