"""The finished tables of some groups, which can be stored, sent, and put together with others."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, msgpack

from nbtasks.frames.arrow import POOL, build_table
from nbtasks.frames.schema import LOG_FRAMES, PROBLEMS
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.history.history import History, Selection
from nbtasks.logs.prices import Prices
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.builders import BUILDERS, build
from nbtasks.logs.tables.columns import SESSION_PLACE, Places

_MOST_RUNS = 8


class Contents(Struct, array_like=True):
    """The keys of the groups that are covered, and each session's id, start and group."""

    groups: list[bytes]
    sessions: list[tuple[str, float | None, bytes]]


class TableSet:
    def __init__(self, contents: Contents, tables: dict[str, pa.Table]) -> None:
        self.contents, self._tables = contents, tables

    @classmethod
    @gc_paused()
    def build(cls, groups: Mapping[bytes, Selection], prices: Prices) -> TableSet:
        history = History.joined([selection.history for selection in groups.values()])
        sessions = [
            (*item, key) for key, chosen in groups.items() for item in chosen.starts.items()
        ]
        batch = Batch(history, [history[name] for name, _, _ in sessions], prices)
        return cls(Contents(list(groups), sessions), {n: build(n, batch) for n in BUILDERS})

    @classmethod
    def combine(
        cls, sets: list[TableSet], groups: Collection[bytes], order: Mapping[str, int]
    ) -> TableSet:
        """These groups, each from the first set that has it, with the oldest session first.

        The list is emptied, so that a table which nobody else holds is freed once it is copied.
        """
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
        sources, tables = [dict(source._tables) for source in sets], {}
        del sets[:]
        for name in BUILDERS:
            parts = [source.pop(name) for source in sources]
            pairs = zip(moves, parts, strict=True)
            places = np.concatenate([move[part[SESSION_PLACE].to_numpy()] for move, part in pairs])
            rows = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
            table = _take(pa.concat_tables(parts).drop_columns(SESSION_PLACE), rows)
            tables[name] = table.append_column(SESSION_PLACE, pa.array(places[rows]))
        return cls(Contents([key for key in holders if key in groups], sessions), tables)

    @classmethod
    def read(cls, stored: bytes | memoryview) -> TableSet:
        source = pa.BufferReader(stored)
        tables = {name: pa.ipc.open_stream(source).read_all() for name in BUILDERS}
        return cls(msgpack.decode(source.read(), type=Contents), tables)

    def write(self, file: IO[bytes]) -> None:
        for table in self._tables.values():
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        file.write(msgpack.encode(self.contents))

    def table(self, name: str) -> pa.Table:
        """A frame's columns, and then any internal ones."""
        if name == "tasks":
            tasks = self.table("all_tasks")
            return tasks.filter(pc.not_equal(tasks["status"], "deleted"))
        return self._tables[name].drop_columns(SESSION_PLACE)

    def public_table(self, name: str) -> pa.Table:
        return self.table(name).select([column.name for column in LOG_FRAMES[name][1]])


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
