"""The finished tables of some sessions, from which frames are made one at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nbtasks.frames.build import build_table, to_frame
from nbtasks.frames.schema import LOG_FRAMES, PROBLEMS
from nbtasks.logs.files.cache import Cache
from nbtasks.logs.files.snapshot import ProblemRow
from nbtasks.logs.history.history import History
from nbtasks.logs.options import Prices
from nbtasks.logs.rows import Part
from nbtasks.logs.tables.tables import BUILT_TABLES, COST_WITHOUT_CACHE_READS, build_tables


class TableSet:
    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self._tables = tables

    @classmethod
    def build(cls, history: History, sessions: list[Part], prices: Prices) -> TableSet:
        return cls(build_tables(history, sessions, prices))

    @classmethod
    def cached(cls, store: Cache, key: bytes, build: Callable[[], TableSet]) -> TableSet:
        if stored := store.load_tables(key):
            source = pa.BufferReader(stored)
            return cls({name: pa.ipc.open_stream(source).read_all() for name in BUILT_TABLES})
        built = build()
        store.save_tables(key, built._write)
        return built

    def _write(self, file: IO[bytes]) -> None:
        for table in map(self._tables.__getitem__, BUILT_TABLES):
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)

    def table(self, name: str) -> pa.Table:
        if name == "tasks":
            tasks = self._tables["all_tasks"]
            return tasks.filter(pc.not_equal(tasks["status"], "deleted"))
        return self._tables[name].select([column.name for column in LOG_FRAMES[name][1]])

    def frame(self, name: str) -> pd.DataFrame:
        return to_frame(LOG_FRAMES[name][1], self.table(name))

    def cost_without_cache_reads(self) -> Any:
        return self._tables["usage"][COST_WITHOUT_CACHE_READS].to_numpy()


def problems_table(problems: list[ProblemRow]) -> pa.Table:
    columns = {column.name: [row[n] for row in problems] for n, column in enumerate(PROBLEMS)}
    return build_table(PROBLEMS, columns)


def problems_frame(problems: list[ProblemRow]) -> pd.DataFrame:
    return to_frame(PROBLEMS, problems_table(problems))
