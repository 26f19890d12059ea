"""Answers the panel's questions about results. `js/src/results/protocol.ts` is the other end."""

import base64
import math
import time
from collections.abc import Iterator
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from nbtasks.board import invariants, result_files
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from nbtasks.board.store import maps, usage
from nbtasks.board.transaction import Transaction
from nbtasks.core.result_data import Kept
from nbtasks.core.task import Status
from nbtasks.panel import results_table
from nbtasks.panel.board_protocol import CommandResult
from nbtasks.panel.protocol import Command, Name, Offset, PanelMessage, PanelRequest, block, line
from nbtasks.panel.results_table import Line, ResultColumn, ResultsTable, text_of

PAGE_SIZE = 100
_PREVIEW = 20
_MOST_VALUES = 60
# While a board keeps changing, a large table is built anew for at most a tenth of the time.
_REST, _QUICK_SECONDS = 10, 0.05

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
    versions: list[tuple[str, str]]
    measures: list[Measure]
    stale: bool


class ResultValue(PanelMessage):
    name: str
    side: str
    text: str
    file: str = ""


class ResultValues(PanelMessage):
    values: list[ResultValue]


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
            return ResultValues(self._values(request)[:_MOST_VALUES])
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
            lines = ([_line(pair[side]) for pair in pairs] for side in (0, 1))
            summary = compare.comparison(pairs).itertuples() if pairs else ()
            shown = [row for row in summary if row.n and (row[0] != "failed" or row.a or row.b)]
            return results_table.side_by_side(*lines), list(map(_measure, shown))
        if sides:
            return results_table.single(list(map(_line, sides[0]))), []
        records, runs = self._feed.read(
            lambda store: (found := store.in_plan(plan), compare.runs(store, found))
        )
        current = []
        for task, run in zip((record.task for record in records), runs, strict=True):
            cells = _cells(task.subject, task.status, task.result, task.data) | run._asdict()
            cells["active_time"] = run.active_time.total_seconds() if run.active_time else None
            current.append(Line(task.id, cells))
        return results_table.single(current), []

    def _page(self, asked: ResultsQuestion) -> ResultsPage:
        now = self._feed.version()
        built = self._table(asked.plan, asked.versions, now)
        keys = [column.key for column in built.table.columns]
        filters = {key: text for key, text in asked.filters.items() if key in keys}
        lines = results_table.matching(built.table, filters, asked.search)
        if asked.sort in keys:
            lines = results_table.in_order(lines, asked.sort, asked.descending)
        rows = [
            ResultCells(
                one.id,
                [line(text_of(one.cells.get(key))) for key in keys],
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
            versions=[(v.id, _label(v)) for v in sorted(versions, key=lambda v: v.ran_at)],
            measures=built.measures,
            stale=built.board_version != now,
        )

    def _values(self, asked: ValuesQuestion) -> list[ResultValue]:
        task = self._feed.record(asked.task).task
        if not asked.versions:
            found = [v for key, value in dict.items(task.data or {}) for v in _shown(key, value)]
            return [value for value in found if value.file]
        table = self._table(task.plan, asked.versions, self._feed.version()).table
        cells = next((one.cells for one in table.lines if one.id == task.id), {})
        found = []
        for name in dict.fromkeys(column.key.lstrip("AB") for column in table.columns):
            sides = ("A", "B") if asked.versions[1:] else ("",)
            values = [cells.get(side + name) for side in sides]
            if name.startswith((".", "error", "result")) and values.count(None) < len(sides):
                shown = [
                    _shown(name.removeprefix("."), v, side)
                    for v, side in zip(values, sides, strict=True)
                ]
                found += [value for pair in zip_longest(*shown) for value in pair if value]
        return found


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


def _line(row: usage.ResultRow) -> Line:
    figures = {"cost_usd": row.cost_usd, "active_time": row.active_time}
    return Line(row.task_id, _cells(row.subject, row.status, row.result, row.values) | figures)


def _label(version: usage.VersionRow) -> str:
    change = f": {version.changed} changed" if version.changed else ""
    return line(f"{version.function} {version.name}{change}", 100)


def _measure(row: Any) -> Measure:
    def signed(number: float) -> str:
        return "+" * bool(number > 0) + text_of(float(f"{number:.3g}"))

    interval = f"95%: {signed(row.low)} to {signed(row.high)}"
    means = (text_of(float(row.a)), text_of(float(row.b)), signed(row.difference))
    about = "too few for an interval" if math.isnan(row.low) else interval
    return Measure(line(row[0], 80), *means, about, clear=bool(row.low > 0 or row.high < 0))


def _shown(name: str, value: Any, side: str = "") -> list[ResultValue]:
    name = line(name, 80)
    files = [ResultValue(name, side, line(kept.summary), kept.digest) for kept in _kept_in(value)]
    return files or [ResultValue(name, side, block(text_of(value)))]


def _kept_in(value: Any) -> Iterator[Kept]:
    if isinstance(value, Kept):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _kept_in(item)


def _preview(value: Any) -> ResultFile:
    if isinstance(value, result_files.Picture):
        return ResultFile(png=base64.b64encode(value).decode())
    if not hasattr(value, "iloc"):
        return ResultFile(text=block(str(value)))
    start = value.iloc[:_PREVIEW, :_PREVIEW]
    rows = [(start.index.name, *start.columns), *start.itertuples(name=None)]
    return ResultFile(table=[[line(text_of(cell), 80) for cell in row] for row in rows])
