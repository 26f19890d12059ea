"""Text for a terminal: messages, columns, counts, JSON and logs."""

from __future__ import annotations

import json
import re
import sys
import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.text import inert, one_line


def say(message: str) -> None:
    print(f"nbtasks: {one_line(message)}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show our warnings without a source line, which would not be the user's."""
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, NbtasksWarning):
            say(f"warning: {message}")
        else:
            show_others(message, category, *place, **more)

    try:
        warnings.showwarning = show
        yield
    finally:
        warnings.showwarning = show_others


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Rows of inert text, lined up. Columns whose place is in `right` are set flush right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, text: str) -> str:
        gap = " " * (widths[place] - _width(text))
        return gap + text if place in right else text + gap

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(1 + (east_asian_width(c) in "WF") for c in text if not combining(c))


def json_text(value: object) -> str:
    """Readable JSON where that is safe to print, else JSON in ASCII."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    is_utf8 = str(getattr(sys.stdout, "encoding", "")).lower() in ("utf-8", "utf8")
    return text if is_utf8 and inert(text) == text else json.dumps(value, indent=2)


def plain_log(text: str) -> str:
    """A program's output without its colours, and each progress bar as it last stood."""
    lines = re.sub(r"\x1b\[[\d;]*[mK]", "", text).removesuffix("\n").split("\n")
    return inert("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
