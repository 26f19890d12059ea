"""Sum the replies of `usage` by any columns and periods, without pandas, which is slow to load."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa

from nbtasks.frames.schema import SPEND_PERIODS, TOKENS

# The clocks of all zones differ by whole quarters of an hour. In microseconds.
_QUARTER_HOUR = 900 * 10**6
_OF_SESSIONS = ("project", "agent")

Sums = dict[str, Any]


def period_start(period: str, day: date) -> date:
    """The first day of the day, week, month or year that a day is in."""
    if period == "week":
        return day - timedelta(day.weekday())
    if period == "month":
        return day.replace(day=1)
    return day.replace(month=1, day=1) if period == "year" else day


def sum_usage(usage: pa.Table, sessions: pa.Table, keys: Sequence[str], zone: tzinfo) -> list[Sums]:
    """A row for each combination of the keys, in their order. A missing key comes last.

    Each has the keys, `n_replies`, the tokens, `cost_usd`, `cost_without_cache_reads`,
    `is_unpriced` and `is_partial`. A sum is None where no reply has that figure.
    """
    coded = [_coded(key, usage, sessions, zone) for key in keys]
    groups = np.zeros(len(usage), np.int64)
    for codes, values in coded:
        groups = groups * len(values) + codes
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    columns: dict[str, list[Any]] = {
        key: [values[code] for code in codes[first].tolist()]
        for key, (codes, values) in zip(keys, coded, strict=True)
    }
    columns["n_replies"] = np.bincount(groups).tolist()
    for name in (*(column.name for column in TOKENS), "cost_usd", "cost_without_cache_reads"):
        figures = usage[name].to_numpy()
        is_known = ~np.isnan(figures)
        sums = np.bincount(groups, np.where(is_known, figures, 0))
        # Rounding takes off the noise that adding many floats leaves.
        sums = sums.round(10) if name.startswith("cost") else sums.astype(np.int64)
        columns[name] = np.where(np.bincount(groups, is_known) > 0, sums, None).tolist()  # type: ignore[call-overload]
    is_unpriced = np.isnan(usage["cost_usd"].to_numpy())
    is_floor = usage["is_floor"].to_numpy() | is_unpriced
    columns["is_unpriced"] = (np.bincount(groups, is_unpriced) > 0).tolist()
    columns["is_partial"] = (np.bincount(groups, is_floor) > 0).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _coded(key: str, usage: pa.Table, sessions: pa.Table, zone: tzinfo) -> tuple[Any, list[Any]]:
    """The key's values in order, and for each reply the place of its own among them."""
    if key in SPEND_PERIODS:
        times = usage["timestamp"].cast(pa.int64()).to_numpy()
        quarters, codes = np.unique(times // _QUARTER_HOUR * 900, return_inverse=True)
        days = (
            datetime.fromtimestamp(s, zone).date() if s == s else None for s in quarters.tolist()
        )
        found = [day and period_start(key, day) for day in days]
    else:
        column = usage["session_id" if key in _OF_SESSIONS else key].combine_chunks()
        encoded = column.dictionary_encode("encode")
        codes, found = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    if key in _OF_SESSIONS:
        own = dict(zip(sessions["session_id"].to_pylist(), sessions[key].to_pylist(), strict=True))
        found = [own[session] for session in found]
    values = [*sorted(set(found) - {None}), None]  # type: ignore[type-var]
    places = {value: place for place, value in enumerate(values)}
    return np.array([places[value] for value in found], np.int64)[codes], values
