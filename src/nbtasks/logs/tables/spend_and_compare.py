"""Frames made from other frames: spend by period or model, and two sessions side by side."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any

import pandas as pd
import pyarrow as pa

from nbtasks.core.errors import InvalidInput
from nbtasks.core.matching import pair_similar
from nbtasks.frames.dataframes import build_frame
from nbtasks.frames.schema import COMPARISON, SPEND_BY, SPEND_PERIODS, TOKENS


def spend(usage: pd.DataFrame, sessions: pd.DataFrame, by: object, zone: tzinfo) -> pd.DataFrame:
    """`usage` also has `is_floor`, which is true where a sum with the reply leaves spend out."""
    keys = _keys(by)
    rows = usage.join(sessions.set_index("session_id")[["project", "agent"]], on="session_id")
    local = rows["timestamp"].dt.tz_convert(zone).dt.tz_localize(None)
    for name in SPEND_PERIODS.keys() & keys:
        rows[name] = local.dt.to_period(SPEND_PERIODS[name]).dt.start_time.astype("datetime64[us]")
    groups = rows.groupby(keys, dropna=False)
    frame = groups[[*(column.name for column in TOKENS), "cost_usd"]].sum(min_count=1)
    is_unpriced = groups["cost_usd"].count() < groups.size()
    frame["is_partial"] = (groups["is_floor"].any() | is_unpriced).astype("boolean")
    if keys[0] not in SPEND_PERIODS:
        frame = frame.sort_values("cost_usd", ascending=False, kind="stable")
    return frame.reset_index()


def _keys(by: object) -> list[str]:
    keys = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not keys or any(key not in SPEND_BY for key in keys):
        raise InvalidInput(f"by={by!r:.80} is not known. Use one or more of {', '.join(SPEND_BY)}.")
    return list(dict.fromkeys(map(str, keys)))


def compare(a: pa.Table, b: pa.Table) -> pd.DataFrame:
    """Rows follow `a`, and those that only `b` has come last."""
    left, right = (dict(enumerate(table["subject"].to_pylist())) for table in (a, b))
    queues: dict[str, list[int]] = {}
    for place in reversed(right):
        queues.setdefault(_plain(right[place]), []).append(place)
    pairs: dict[int, tuple[int, str, float]] = {}
    for place, subject in list(left.items()):
        if subject is not None and (queue := queues.get(_plain(subject))):
            pairs[place] = (queue.pop(), "exact", 1.0)
            del left[place], right[pairs[place][0]]
    similar = pair_similar(*({n: s or "" for n, s in side.items()} for side in (right, left)))  # type: ignore[arg-type]
    for place, (other, score) in similar.items():
        pairs[place] = (other, "similar", score)
        del right[other]
    rows: list[tuple[Any, ...]] = [
        (place, *pairs.get(place, (None, "only_a", None))) for place in range(len(a))
    ]
    rows += [(None, place, "only_b", None) for place in right]
    columns: dict[str, Any] = {"match": [r[2] for r in rows], "similarity": [r[3] for r in rows]}
    for side, table in enumerate((a, b)):
        chosen = table.take(pa.array([row[side] for row in rows], pa.int64()))
        for name in chosen.column_names:
            columns[f"{name}_{'ab'[side]}"] = chosen[name].combine_chunks()
    missing = {column.name: [None] * len(rows) for column in COMPARISON}
    return build_frame(COMPARISON, missing | columns)


def prompts_as_tasks(prompts: pa.Table) -> pa.Table:
    names = {"prompt_id": "task_id", "text": "subject"}
    return prompts.rename_columns([names.get(name, name) for name in prompts.column_names])


def _plain(subject: str | None) -> str:
    return " ".join((subject or "").casefold().split())
