"""DataFrames with a schema's dtypes, from plain columns or an Arrow table, and back to JSON."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nbtasks.frames.arrow import build_table
from nbtasks.frames.schema import CATEGORIES, Schema

# Spelled out, because pandas 2 and 3 have different defaults for text.
_TEXT = pd.StringDtype("pyarrow")
_NULLABLE = {"text": _TEXT, "int": pd.Int64Dtype(), "bool": pd.BooleanDtype()}
_CATEGORICAL = {
    name: pd.CategoricalDtype(pd.Index(values, dtype=_TEXT)) for name, values in CATEGORIES.items()
}


def build_frame(schema: Schema, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A DataFrame with the schema's dtypes. No columns at all give an empty one."""
    return to_frame(schema, build_table(schema, columns))


def to_frame(schema: Schema, table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({c.name: _to_pandas(table[c.name], c.type) for c in schema}, copy=False)


def plain_values(column: pd.Series[Any]) -> list[Any]:
    """With None for each kind of missing value."""
    missing = column.isna().tolist()
    return [None if gone else value for value, gone in zip(column.tolist(), missing, strict=True)]


def json_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Times are ISO text, durations are seconds, and what is missing is null."""

    def plain(value: object) -> object:
        if isinstance(value, datetime):
            return value.isoformat()
        return value.total_seconds() if isinstance(value, timedelta) else value

    names = list(map(str, frame.columns))
    rows = zip(*(map(plain, plain_values(frame[name])) for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _to_pandas(values: pa.ChunkedArray, kind: str) -> Any:
    if kind in _NULLABLE:
        array = _NULLABLE[kind].__from_arrow__(values)  # type: ignore[attr-defined]
        return array.copy()
    if kind in _CATEGORICAL:
        known = pa.array(CATEGORIES[kind], values.type)
        codes = pc.index_in(values, known).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, dtype=_CATEGORICAL[kind])
    if kind == "texts":
        return pd.Series(values.to_pylist(), dtype=object)
    plain = values.to_numpy().copy()  # Arrow's own memory is read-only.
    return pd.DatetimeIndex(plain, tz="UTC") if kind == "time" else plain
