"""Helpers that turn lists of rows into columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbtasks.frames.arrow import POOL

Columns = dict[str, Any]
Floats = NDArray[np.float64]
Places = NDArray[np.int64]
# Every table has this column too: the place of the session under which each row is listed.
SESSION_PLACE = "session_place"


def flatten(lists: Iterable[Iterable[Any]]) -> list[Any]:
    flat: list[Any] = []
    for items in lists:
        flat += items
    return flat


def field(rows: Sequence[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), rows))


def floats(rows: Sequence[Any], name: str) -> Floats:
    return np.array(field(rows, name), np.float64)


def texts(values: Sequence[str | None]) -> pa.Array:
    return pa.array(values, pa.large_string())


def take(values: pa.Array, places: Places) -> pa.Array:
    return pc.take(values, pa.array(places, mask=places < 0), memory_pool=POOL)


def times(seconds: Floats) -> pa.Array:
    """Microseconds, which the schema then types as a time or a duration."""
    missing = np.isnan(seconds)
    return pa.array(np.rint(np.where(missing, 0, seconds) * 1e6).astype(np.int64), mask=missing)
