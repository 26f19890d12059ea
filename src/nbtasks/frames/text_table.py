"""Rows of text lined up in columns, as wide as a terminal draws them."""

import re
import sys
from collections.abc import Container, Sequence

# Latin letters, common punctuation and our own signs, which each take one column.
_NARROW = re.compile(r"[ -~\xa0-\xac\xae-\u02ff\u2010-\u2027≥█]*")


def columns(
    rows: Sequence[Sequence[str]], right: Container[int] = (), widest: int = sys.maxsize
) -> list[str]:
    """Rows of inert text, lined up. Columns whose place is in `right` are set flush right.

    A cell wider than `widest` pushes only its own row's later cells aside.
    """
    padded = []
    for place, cells in enumerate(zip(*rows, strict=True)):
        if place + 1 == len(rows[0]) and place not in right:
            padded.append(list(cells))  # Measuring long text costs time, and nothing follows it.
            continue
        widths = list(map(text_width, cells))
        room = min(widest, max(widths))
        gaps = zip(cells, (" " * (room - width) for width in widths), strict=True)
        padded.append([gap + cell if place in right else cell + gap for cell, gap in gaps])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def text_width(text: str) -> int:
    if text.isascii() or _NARROW.fullmatch(text):
        return len(text)
    from wcwidth import wcswidth  # Slow to import, so plain text does without.

    return max(wcswidth(text), 0)
