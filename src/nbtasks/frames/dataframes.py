"""DataFrames: from a schema, a board or two lists of tasks, and as JSON values or safe CSV."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import compress
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nbtasks.core.events import Event, apply
from nbtasks.core.matching import pair_similar
from nbtasks.core.task import Task
from nbtasks.core.text import inert
from nbtasks.core.timeline import active_time, steps_of
from nbtasks.frames.arrow import build_table
from nbtasks.frames.schema import (
    CATEGORIES,
    COMPARISON,
    EVENT_KINDS,
    EVENTS,
    SPEND,
    SPEND_PERIODS,
    TASKS,
    TOKENS,
    Column,
    Schema,
)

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


_PLAN = Column("plan", "text", "The plan")
_TASK_ID = Column("task_id", "text", "The task's id, unique on the board")
_REWORDED = {"started_at": "When its latest attempt began", "actor": "Who made it"}


def _shared(schema: Schema, *names: str) -> Schema:
    columns = (column for column in schema if column.name in names)
    return tuple(c._replace(meaning=_REWORDED.get(c.name, c.meaning)) for c in columns)


# What was metered on the task itself, without its subtasks. Missing if nothing was.
_FIGURES: Schema = (
    Column("n_tool_calls", "int", "Tool calls made on the task itself"),
    Column("n_tool_errors", "int", "Those of them that ended in an error"),
    *SPEND,
)
BOARD_TASKS: Schema = (
    _PLAN,
    _TASK_ID,
    *_shared(TASKS, *Task._fields, "active_time"),
    Column("notes", "texts", "Its notes, oldest first"),
    Column("interrupted", "bool", "Whether its worker went away while it was in progress"),
    Column("parent_id", "text", "The task of which it is a subtask"),
    Column("holder", "text", "Who is working on it now"),
    Column("waiting", "text", "What it waits for from a person, if anything"),
    *_FIGURES,
)
BOARD_EVENTS: Schema = (
    _PLAN,
    _TASK_ID,
    *_shared(EVENTS, "timestamp", "kind", "status", "previous_status", "subject", "actor"),
    Column("detail", "text", "The result, note, reason, command or edited fields"),
)
_CODE_VERSION = Column("code_version", "text", "The start of the code's digest, or its given name")
# What follows a result's own columns, of the run that gave it.
RUN: Schema = (
    _CODE_VERSION,
    *_shared(TASKS, "active_time", "cost_usd"),
    Column("error", "text", "Why it failed"),
)
VERSIONS: Schema = (
    _CODE_VERSION,
    Column("function", "text", "The function's name, with a partial's arguments"),
    Column("changed", "text", "The names that differ from its version before"),
    Column("started_at", "time", "When it first ran"),
    Column("n_completed", "int", "Items that it has completed"),
    Column("n_failed", "int", "Items that it has failed"),
    Column("cost_usd", "float", "What these items cost"),
)


def tasks_frame(
    tasks: Sequence[Task], events: Iterable[Event], totals: Mapping[str, object]
) -> pd.DataFrame:
    """`totals` has each metered task's figures, as attributes named after their columns."""
    own = defaultdict(list)
    for event in events:
        own[event.task_id].append(event)
    now = time.time()
    active = [timedelta(seconds=active_time(steps_of(own[task.id]), now) or 0) for task in tasks]
    columns: dict[str, Any] = {
        name: [getattr(task, name) for task in tasks] for name in Task._fields
    }
    columns.update(task_id=columns["id"], active_time=active, parent_id=columns["parent"])
    metered = [totals.get(task.id) for task in tasks]
    for column in _FIGURES:
        columns[column.name] = [getattr(figures, column.name, None) for figures in metered]
    return build_frame(BOARD_TASKS, columns)


def results_frame(tasks: Sequence[Task], runs: Sequence[Sequence[object]]) -> pd.DataFrame:
    schema = (_TASK_ID, *_shared(TASKS, "subject"), *_shared(TASKS, "status"))
    fixed = {
        "task_id": [task.id for task in tasks],
        "subject": [task.subject for task in tasks],
        "status": [task.status for task in tasks],
    }
    keys = dict.fromkeys(key for task in tasks for key in task.data or ())
    columns: dict[str, Any] = {}
    for key in keys:
        name = key
        while name in fixed or (name != key and (name in keys or name in columns)):
            name = f"result_{name}"
        columns[name] = _typed([(task.data or {}).get(key) for task in tasks])
    figures = build_frame(RUN, {c.name: [run[at] for run in runs] for at, c in enumerate(RUN)})
    columns |= {name: figures[name] for name, *_ in RUN if name not in columns}
    return pd.concat([build_frame(schema, fixed), pd.DataFrame(columns)], axis=1)


def _typed(values: list[Any]) -> pd.Series[Any]:
    """A column in the dtype that all its values fit. NaN among other values is a missing one."""
    # Release 1.1 stored such a line for a value that it could not keep.
    values = [None if isinstance(v, str) and v.startswith("[not kept] ") else v for v in values]
    is_there = [v is not None and not (isinstance(v, float) and math.isnan(v)) for v in values]
    present = list(compress(values, is_there))
    kinds, dtype = set(map(type, present)), None
    if float in map(type, values) and kinds <= {int, float}:
        dtype = "float64"
    elif kinds in ({int}, {bool}):
        plain, nullable = ("int64", "Int64") if kinds == {int} else ("bool", "boolean")
        dtype = plain if all(is_there) else nullable
    elif kinds == {str}:
        dtype = "string[pyarrow]"
    elif kinds == {timedelta}:
        dtype = "timedelta64[us]"
    elif kinds and kinds <= {date, datetime}:
        zoned = {getattr(value, "tzinfo", None) is not None for value in present}
        dtype = (
            None if len(zoned) > 1 else "datetime64[us, UTC]" if any(zoned) else "datetime64[us]"
        )
    if dtype:
        with suppress(OverflowError, TypeError, ValueError):  # As an integer past 64 bits.
            kept = [value if there else None for value, there in zip(values, is_there, strict=True)]
            return pd.Series(kept, dtype=dtype)
    return pd.Series(values, dtype=object)


def events_frame(events: Iterable[Event], plan: str) -> pd.DataFrame:
    tasks: dict[str, Task] = {}
    rows = []
    for event in events:
        before = tasks.get(event.task_id)
        task = tasks[event.task_id] = apply(before, event)
        if event.plan == plan and event.kind in EVENT_KINDS:
            states = (task.status, before and before.status, task.subject)
            head = (plan, task.id, event.timestamp, event.kind)
            rows.append((*head, *states, event.actor, _detail(event)))
    names = (column.name for column in BOARD_EVENTS)
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))
    return build_frame(BOARD_EVENTS, columns)


def spend_frame(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    """A period is its first day, with no zone."""
    figures = (*TOKENS, Column("cost_usd", "float", ""), Column("is_partial", "bool", ""))
    schema = (*(Column(key, "text", "") for key in keys if key not in SPEND_PERIODS), *figures)
    frame = build_frame(schema, {c.name: [row[c.name] for row in rows] for c in schema})
    for place, key in enumerate(keys):
        if key in SPEND_PERIODS:
            frame.insert(place, key, pd.Series([row[key] for row in rows], dtype="datetime64[us]"))
    return frame


def comparison_frame(a: pa.Table, b: pa.Table) -> pd.DataFrame:
    """Two tables of tasks side by side. Rows follow `a`, and those that only `b` has come last."""

    def plain(subject: str | None) -> str:
        return " ".join((subject or "").casefold().split())

    left, right = (dict(enumerate(table["subject"].to_pylist())) for table in (a, b))
    queues: dict[str, list[int]] = {}
    for place in reversed(right):
        queues.setdefault(plain(right[place]), []).append(place)
    pairs: dict[int, tuple[int, str, float]] = {}
    for place, subject in list(left.items()):
        if subject is not None and (queue := queues.get(plain(subject))):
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


def _detail(event: Event) -> str | None:
    data = event.data
    if event.kind == "edited":
        return ", ".join(data)
    if event.kind == "job":
        return f"{data['job']['state']}: {data['job']['command']}"
    return data.get("result") or data.get("note") or data.get("reason")


# Spreadsheets trim a cell before they look for these, and accept the full-width forms.
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def write_csv(frame: pd.DataFrame, file: IO[str]) -> None:
    """Lists become JSON, durations seconds, and a would-be formula gets a leading apostrophe."""
    columns = {}
    for name, column in frame.items():
        if pd.api.types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        elif column.dtype == object or isinstance(column.dtype, pd.StringDtype):
            column = column.map(_safe, na_action="ignore")
        columns[name] = column
    pd.DataFrame(columns).to_csv(file, index=False, lineterminator="\r\n")


def _safe(value: Any) -> str:
    if not isinstance(value, str):
        return inert(json.dumps(value, ensure_ascii=False, default=str))
    text = inert(value)
    is_risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\n"))
    return f"'{text}" if is_risky else text
