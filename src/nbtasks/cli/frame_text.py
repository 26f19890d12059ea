"""DataFrames as a terminal's tables."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from datetime import datetime, timedelta

import pandas as pd
from wcwidth import wcswidth

from nbtasks.core.text import dollars, one_line
from nbtasks.frames.build import plain_values
from nbtasks.frames.text_table import columns

# The report fits a terminal of this many columns.
PAGE_WIDTH = 100
_NARROWEST = 8


def _duration(span: timedelta) -> str:
    minutes, seconds = divmod(round(span.total_seconds()), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def _cell(name: str, value: object, width: int | None, is_floor: bool) -> str:
    match value:
        case None:
            return "-"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case timedelta():
            return _duration(value)
        case float():
            return dollars(value, is_floor) if "cost" in name and width else f"{value:.4f}"
        case list():
            return one_line(", ".join(value), width) or "-"
    return one_line(str(value), width)


def clipped(text: str, room: int) -> str:
    """Inert text that takes at most `room` of a terminal's columns."""
    while wcswidth(text) > room:
        text = text[: min(len(text) - 2, room - 1)] + "…"
    return text


def wrapped(text: str, indent: str = "") -> list[str]:
    text = one_line(text)
    # Counted in characters, of which a wide one takes two columns.
    room = (PAGE_WIDTH - 2 - len(indent)) // (1 if wcswidth(text) <= len(text) else 2)
    return [indent + line for line in textwrap.wrap(text, room, break_on_hyphens=False)]


def table(
    frame: pd.DataFrame, headings: Mapping[str, str], width: int | None = 70, room: int = PAGE_WIDTH
) -> list[str]:
    """These columns under these headings. With a `width`, text is cut to it, and to fit `room`.

    A cost is shown as a floor where the frame's `is_partial`, with the same ending, says so.
    """

    def cells_of(name: str) -> list[str]:
        flag = "is_partial" + name.removeprefix("cost_usd") * name.startswith("cost_usd")
        floors = plain_values(frame[flag]) if flag in frame else [False] * len(frame)
        pairs = zip(plain_values(frame[name]), floors, strict=True)
        return [_cell(name, value, width, bool(is_floor)) for value, is_floor in pairs]

    cells = list(map(cells_of, headings))
    right = {at for at, name in enumerate(headings) if frame[name].dtype.kind in "ifm"}
    if width:
        widths = [
            max(map(wcswidth, [heading, *own]))
            for heading, own in zip(headings.values(), cells, strict=True)
        ]
        texts = [
            at
            for at, name in enumerate(headings)
            if frame[name].dtype.kind == "O" and name != "session"
        ]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - room if texts else 0):
            widest = max(texts, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, _NARROWEST)
        cells = [
            [clipped(cell, most) for cell in own] for own, most in zip(cells, widths, strict=True)
        ]
    return columns([tuple(headings.values()), *zip(*cells, strict=True)], right)


def whole_frame(frame: pd.DataFrame) -> str:
    return "\n".join(table(frame, {name: name for name in frame.columns}, None))
