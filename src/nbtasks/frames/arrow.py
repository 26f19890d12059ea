"""Typed Arrow tables from a schema and plain columns. Workers use this, so it needs no pandas."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from nbtasks.frames.schema import CATEGORIES, Schema

# Arrow's default allocator holds on to what it frees, which doubled the memory of a large read.
POOL = pa.system_memory_pool()

_ARROW_TYPES = {
    "text": pa.large_string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
    "duration": pa.duration("us"),
    "texts": pa.list_(pa.string()),
    **dict.fromkeys(CATEGORIES, pa.large_string()),
}


def build_table(schema: Schema, columns: Mapping[str, Any]) -> pa.Table:
    """An Arrow table from lists (with None for missing), NumPy arrays or Arrow arrays."""
    arrays = {}
    for name, kind, _ in schema:
        values, wanted = columns[name] if columns else [], _ARROW_TYPES[kind]
        if isinstance(values, pa.Array):
            arrays[name] = values.cast(wanted)
        else:
            arrays[name] = pa.array(values, wanted, from_pandas=kind == "float", memory_pool=POOL)
    return pa.table(arrays)
