"""Write a frame as CSV that a spreadsheet shows as text and never runs."""

from __future__ import annotations

import json
from typing import IO, Any

import pandas as pd

from nbtasks.core.text import inert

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
