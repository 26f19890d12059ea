"""Answers the panel's questions about results. `js/src/results/protocol.ts` is the other end."""

import base64
import math
import operator
import re
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from nbtasks.board import invariants, results
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from nbtasks.board.store import maps, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.result_data import Kept
from nbtasks.core.task import Status
from nbtasks.core.timeline import state_of
from nbtasks.panel.board_protocol import CommandResult
from nbtasks.panel.protocol import Command, Name, Offset, PanelMessage, PanelRequest, block, line

# The keys of our own columns. That of a result's own value has a dot before its name.
_FIGURES = ("error", "cost_usd", "active_time", "code_version")

PAGE_SIZE = 100
_PREVIEW = 20
_MOST_VALUES = 60
# While a board keeps changing, a large table is built anew for at most a tenth of the time.
_REST, _QUICK_SECONDS = 10, 0.05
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


def _text_of(value: Any) -> str:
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
    keys = [key for key in kinds if key not in _FIGURES][:_MOST_COLUMNS]
    keys += [key for key in _FIGURES if key in kinds]
    return [
        ResultColumn(key, line(key.removeprefix("."), 80), numeric=kinds[key] <= {int, float})
        for key in keys
    ]


def _side_by_side(a: Sequence[Line], b: Sequence[Line]) -> ResultsTable:
    """The same items in two versions, those that changed most first.

    A number's change counts as a share of its column's range, and any other change as 1.
    """
    has_failures = any(one.cells["status"] != "completed" for one in (*a, *b))
    left_out = ("subject",) if has_failures else ("subject", "status")
    both = [column for column in _columns([*a, *b]) if column.key not in left_out]
    spreads = {}
    for key in (column.key for column in both if column.key not in _FIGURES):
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


def _filter_for(wanted: str) -> Callable[[Any], bool]:
    """Text to find, or a comparison, which is of numbers where both sides are."""
    sign, text = _COMPARISON.findall(wanted.strip().casefold())[0]
    try:
        number = float(text)
    except ValueError:
        number = None

    def passes(value: Any) -> bool:
        is_numeric, shown = number is not None and _is_number(value), _text_of(value).casefold()
        if sign in _ORDERS:
            is_comparable = shown and (is_numeric or not _is_number(value))
            pair = (value, number) if is_numeric else (shown, text)
            return not text or bool(is_comparable and _ORDERS[sign](*pair))
        if not sign and not is_numeric:
            return text in shown
        is_equal = shown == text or (is_numeric and value == number)
        return not is_equal if sign == "!=" else bool(is_equal)

    return passes


def _matching(table: ResultsTable, filters: dict[str, str], search: str) -> list[Line]:
    lines = table.lines
    for key, wanted in filters.items():
        passes = _filter_for(wanted)
        lines = [one for one in lines if passes(one.cells.get(key))]
    for word in search.casefold().split():
        lines = [
            one for one in lines if word in " ".join(map(_text_of, one.cells.values())).casefold()
        ]
    return lines


def _in_order(lines: list[Line], key: str, descending: bool) -> list[Line]:
    """Numbers before text, in which "row 9" is before "row 10". Gaps come last either way."""

    def place(one: Line) -> tuple[Any, ...]:
        if isinstance(value := one.cells[key], int | float):
            return 0, value
        return 1, re.sub(r"\d+", lambda n: n[0].zfill(20), _text_of(value)[:200].casefold())

    gaps = [one for one in lines if _is_missing(one.cells.get(key))]
    filled = (one for one in lines if not _is_missing(one.cells.get(key)))
    return sorted(filled, key=place, reverse=descending) + gaps


Versions = Annotated[list[Name], Meta(max_length=2)]


class ResultsQuestion(PanelRequest, tag="results"):
    """With no versions, the current results; with one, that version's; with two, both."""

    plan: Name
    versions: Versions
    sort: str | None
    descending: bool
    filters: Annotated[dict[str, Name], Meta(max_length=200)]
    search: Name
    offset: Offset


class ValuesQuestion(PanelRequest, tag="values"):
    """A task's values in these versions. With none, its current tables and figures."""

    task: Name
    versions: Versions


class FileQuestion(PanelRequest, tag="file"):
    digest: Name


class RetryFailed(Command, tag="retry"):
    plan: Name


ResultsRequest = ResultsQuestion | ValuesQuestion | FileQuestion | RetryFailed
QUESTIONS = (ResultsQuestion, ValuesQuestion, FileQuestion)


class ResultCells(PanelMessage):
    id: str
    cells: list[str]
    changed: list[int]


class Measure(PanelMessage):
    name: str
    a: str
    b: str
    difference: str
    interval: str
    clear: bool


class ResultsPage(PanelMessage):
    columns: list[ResultColumn]
    rows: list[ResultCells]
    total: int
    size: int
    failed: int
    page_size: int
    versions: list[tuple[str, str, float]]
    measures: list[Measure]
    stale: bool


class ResultValue(PanelMessage):
    name: str
    side: str
    text: str
    file: str = ""


class ResultValues(PanelMessage):
    values: list[ResultValue]
    # How the task ended in each version that was asked for.
    statuses: list[str]


class ResultFile(PanelMessage):
    png: str = ""
    table: list[list[str]] | None = None
    text: str = ""


class _Built(NamedTuple):
    topic: object
    board_version: str
    rests_until: float
    table: ResultsTable
    measures: list[Measure]


class ResultsView:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._built: _Built | None = None

    def answer(self, request: ResultsRequest) -> PanelMessage:
        if isinstance(request, RetryFailed):
            access_of(self._feed.acting(request.plan)).write(lambda tx: _retry(tx, request.plan))
            return CommandResult("", existed=False)
        if isinstance(request, FileQuestion):
            return _preview(self._feed.engine.load(request.digest))
        if isinstance(request, ValuesQuestion):
            return self._values(request)
        return self._page(request)

    def _table(self, plan: str, versions: list[str], now: str) -> _Built:
        built, started = self._built, time.monotonic()
        is_usable = built and (built.board_version == now or started < built.rests_until)
        if not (built and is_usable and built.topic == (plan, versions)):
            table, measures = self._build(plan, versions)
            rest = _REST * max(0, time.monotonic() - started - _QUICK_SECONDS)
            built = self._built = _Built((plan, versions), now, started + rest, table, measures)
        return built

    def _build(self, plan: str, versions: list[str]) -> tuple[ResultsTable, list[Measure]]:
        from nbtasks.board.mapping import compare

        sides = self._feed.read(lambda store: [maps.results(store, v) for v in versions])
        if len(sides) == 2:
            pairs = compare.paired(*sides)
            a, b = ([_line(pair[side]) for pair in pairs] for side in (0, 1))
            summary = compare.comparison(pairs).itertuples() if pairs else ()
            shown = [row for row in summary if row.n and (row[0] != "failed" or row.a or row.b)]
            return _side_by_side(a, b), list(map(_measure, shown))
        if sides:
            lines = list(map(_line, sides[0]))
        else:
            lines = self._feed.read(lambda store: _current_lines(store, plan))
        return ResultsTable(_columns(lines), lines), []

    def _page(self, asked: ResultsQuestion) -> ResultsPage:
        now = self._feed.version()
        built = self._table(asked.plan, asked.versions, now)
        keys = [column.key for column in built.table.columns]
        filters = {key: text for key, text in asked.filters.items() if key in keys}
        lines = _matching(built.table, filters, asked.search)
        if asked.sort in keys:
            lines = _in_order(lines, asked.sort, asked.descending)
        rows = [
            ResultCells(
                one.id,
                [line(_text_of(one.cells.get(key))) for key in keys],
                [place for place, key in enumerate(keys) if key in one.changed],
            )
            for one in lines[asked.offset : asked.offset + PAGE_SIZE]
        ]
        versions = self._feed.read(lambda store: maps.versions(store, asked.plan))
        return ResultsPage(
            built.table.columns,
            rows,
            total=len(lines),
            size=len(built.table.lines),
            # Of the current results, only a map's items have a version.
            failed=sum(
                one.cells.get("status") == "failed" and bool(one.cells.get("code_version"))
                for one in built.table.lines
            ),
            page_size=PAGE_SIZE,
            versions=[
                (v.id, _label(v), v.started_at * 1000)
                for v in sorted(versions, key=lambda v: v.ran_at)
            ],
            measures=built.measures,
            stale=built.board_version != now,
        )

    def _values(self, asked: ValuesQuestion) -> ResultValues:
        task = self._feed.record(asked.task).task
        if not asked.versions:
            found = [v for key, value in dict.items(task.data or {}) for v in _shown(key, value)]
            return ResultValues([value for value in found if value.file][:_MOST_VALUES], [])
        table = self._table(task.plan, asked.versions, self._feed.version()).table
        cells = next((one.cells for one in table.lines if one.id == task.id), {})
        sides, found = ("A", "B") if len(asked.versions) == 2 else ("",), []
        for key in dict.fromkeys(column.key.removeprefix(column.side) for column in table.columns):
            values = {side: cells.get(side + key) for side in sides}
            has_value = any(value is not None for value in values.values())
            if has_value and key.startswith((".", "error", "result")):
                shown = (_shown(key.removeprefix("."), v, side) for side, v in values.items())
                found += [value for pair in zip_longest(*shown) for value in pair if value]
        statuses = [cells[f"{side}status"] for side in sides if cells]
        return ResultValues(found[:_MOST_VALUES], statuses)


def _retry(tx: Transaction, plan: str) -> None:
    for record in tx.store.failed_or_paused():
        if record.item and (record.task.plan, record.task.status) == (plan, Status.FAILED):
            invariants.reopen(tx, tx.store.get(record.task.id) or record)


def _cells(subject: str, status: str, result: str | None, data: Any) -> dict[str, Any]:
    cells = {"subject": subject, "status": str(status)}
    if status == Status.FAILED or not data:
        cells["error" if status == Status.FAILED else "result"] = result or ""
    # By `dict.items`, which loads no kept table or figure.
    return {key: value or None for key, value in cells.items()} | {
        f".{key}": value for key, value in dict.items(data or {})
    }


def _current_lines(store: Store, plan: str) -> list[Line]:
    from nbtasks.board.mapping.compare import runs

    lines, records = [], store.in_plan(plan)
    for task, run in zip((record.task for record in records), runs(store, records), strict=True):
        state = state_of(task.status, task.interrupted, task.waiting)
        cells = _cells(task.subject, state, task.result, task.data) | run._asdict()
        cells["active_time"] = run.active_time.total_seconds() if run.active_time else None
        lines.append(Line(task.id, cells))
    return lines


def _line(row: usage.ResultRow) -> Line:
    figures = {"cost_usd": row.cost_usd, "active_time": row.active_time}
    return Line(row.task_id, _cells(row.subject, row.status, row.result, row.values) | figures)


def _label(version: usage.VersionRow) -> str:
    change = f": {version.changed} changed" if version.changed else ""
    return line(f"{version.function} {version.name}{change}", 100)


def _measure(row: Any) -> Measure:
    def signed(number: float) -> str:
        return "+" * bool(number > 0) + _text_of(float(f"{number:.3g}"))

    interval = f"95%: {signed(row.low)} to {signed(row.high)}"
    means = (_text_of(float(row.a)), _text_of(float(row.b)), signed(row.difference))
    about = "too few for an interval" if math.isnan(row.low) else interval
    return Measure(line(row[0], 80), *means, about, clear=bool(row.low > 0 or row.high < 0))


def _shown(name: str, value: Any, side: str = "") -> list[ResultValue]:
    name = line(name, 80)
    files = [ResultValue(name, side, line(kept.summary), kept.digest) for kept in _kept_in(value)]
    return files or [ResultValue(name, side, block(_text_of(value)))]


def _kept_in(value: Any) -> Iterator[Kept]:
    if isinstance(value, Kept):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _kept_in(item)


def _preview(value: Any) -> ResultFile:
    if isinstance(value, results.Picture):
        return ResultFile(png=base64.b64encode(value).decode())
    if not hasattr(value, "iloc"):
        return ResultFile(text=block(str(value)))
    start = value.iloc[:_PREVIEW, :_PREVIEW]
    rows = [(start.index.name, *start.columns), *start.itertuples(name=None)]
    return ResultFile(table=[[line(_text_of(cell), 80) for cell in row] for row in rows])
