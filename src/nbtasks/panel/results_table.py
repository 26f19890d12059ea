"""Results as a table that sorts and filters, and two versions side by side."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbtasks.core.result_data import Kept
from nbtasks.panel.protocol import PanelMessage, line

# The keys of our own columns. That of a result's own value has a dot before its name.
FIGURES = ("error", "cost_usd", "active_time", "code_version")

_MOST_COLUMNS = 60
_COMPARISON = re.compile(r"(>=|<=|!=|==?|>|<|)\s*(.*)", re.S)
_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class ResultColumn(PanelMessage):
    key: str
    name: str
    side: str = ""
    numeric: bool = False


class Line(NamedTuple):
    """`changed` has the keys of the cells in which version B differs from A."""

    id: str
    cells: dict[str, Any]
    changed: Sequence[str] = ()


class ResultsTable(NamedTuple):
    columns: list[ResultColumn]
    lines: list[Line]


def text_of(value: Any) -> str:
    if _is_missing(value):
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    return value.summary if isinstance(value, Kept) else str(value)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _columns(lines: Sequence[Line]) -> list[ResultColumn]:
    """Those in which some line has a value."""
    kinds: dict[str, set[type]] = {}
    for _, cells, _ in lines:
        for key, value in cells.items():
            if not _is_missing(value):
                kinds.setdefault(key, set()).add(type(value))
    keys = [key for key in kinds if key not in FIGURES][:_MOST_COLUMNS]
    keys += [key for key in FIGURES if key in kinds]
    return [
        ResultColumn(key, line(key.removeprefix("."), 80), numeric=kinds[key] <= {int, float})
        for key in keys
    ]


def single(lines: list[Line]) -> ResultsTable:
    return ResultsTable(_columns(lines), lines)


def side_by_side(a: Sequence[Line], b: Sequence[Line]) -> ResultsTable:
    """The same items in two versions, those that changed most first.

    A number's change counts as a share of its column's range, and any other change as 1.
    """
    both = _columns([*a, *b])[1:]
    if all(one.cells["status"] == "completed" for one in (*a, *b)):
        both = both[1:]
    spreads = {}
    for key in (column.key for column in both if column.key not in FIGURES):
        numbers = [one.cells[key] for one in (*a, *b) if _is_number(one.cells.get(key))]
        spreads[key] = max(numbers, default=0) - min(numbers, default=0)
    lines = []
    for old, new in zip(a, b, strict=True):
        changes = {}
        for key, spread in spreads.items():
            x: Any = old.cells.get(key)
            y: Any = new.cells.get(key)
            if x != y and not (_is_missing(x) and _is_missing(y)):
                changes[f"B{key}"] = abs(y - x) / spread if _is_number(x) and _is_number(y) else 1
        cells = {"subject": new.cells["subject"], "change": round(sum(changes.values()), 4)}
        for side, one in (("A", old), ("B", new)):
            cells |= {side + key: value for key, value in one.cells.items()}
        lines.append(Line(new.id, cells, list(changes)))
    columns = [ResultColumn("subject", "subject"), ResultColumn("change", "change", numeric=True)]
    columns += [ResultColumn(s + c.key, c.name, s, c.numeric) for c in both for s in "AB"]
    return ResultsTable(columns, sorted(lines, key=lambda one: -one.cells["change"]))


def _test(wanted: str) -> Callable[[Any], bool]:
    """Text to find, or a comparison, which is of numbers where both sides are."""
    sign, text = _COMPARISON.findall(wanted.strip().casefold())[0]
    try:
        number = float(text)
    except ValueError:
        number = None

    def passes(value: Any) -> bool:
        is_numeric, shown = number is not None and _is_number(value), text_of(value).casefold()
        if sign in _ORDERS:
            is_comparable = shown and (is_numeric or not _is_number(value))
            pair = (value, number) if is_numeric else (shown, text)
            return not text or bool(is_comparable and _ORDERS[sign](*pair))
        if not sign and not is_numeric:
            return text in shown
        is_equal = shown == text or (is_numeric and value == number)
        return not is_equal if sign == "!=" else bool(is_equal)

    return passes


def matching(table: ResultsTable, filters: dict[str, str], search: str) -> list[Line]:
    lines = table.lines
    for key, wanted in filters.items():
        passes = _test(wanted)
        lines = [one for one in lines if passes(one.cells.get(key))]
    for word in search.casefold().split():
        lines = [
            one for one in lines if word in " ".join(map(text_of, one.cells.values())).casefold()
        ]
    return lines


def in_order(lines: list[Line], key: str, descending: bool) -> list[Line]:
    """Numbers before text, in which "row 9" is before "row 10". Gaps come last either way."""

    def place(one: Line) -> tuple[Any, ...]:
        if isinstance(value := one.cells[key], int | float):
            return 0, value
        return 1, re.sub(r"\d+", lambda n: n[0].zfill(20), text_of(value)[:200].casefold())

    gaps = [one for one in lines if _is_missing(one.cells.get(key))]
    filled = (one for one in lines if not _is_missing(one.cells.get(key)))
    return sorted(filled, key=place, reverse=descending) + gaps
