"""The text that `nbtasks logs` prints: its report, overview and tables."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from nbtasks.core.text import counted, dollars, one_line, short_ids
from nbtasks.frames.schema import ALL_LOG_FRAMES, COMPARISON, PHASES, SPEND_PERIODS, TOKENS
from nbtasks.frames.text_table import columns, text_width
from nbtasks.logs.contents import LogContents, describe_cost
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.panel.logs_overview import Breakdown
from nbtasks.panel.logs_protocol import Overview, Share

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

# The report fits a terminal of this many columns.
_PAGE_WIDTH = 100
_NARROWEST = 8
_NEVER_CUT = ("session", "started_at", "timestamp")
_TYPES = {
    column.name: column.type
    for schema in (COMPARISON, *(schema for _, schema in ALL_LOG_FRAMES.values()))
    for column in schema
} | {"cost_without_cache_reads": "float", "n_replies": "int"}
_BAR = 30
_LABEL, _TITLE, _ID = 36, 58, 23
_LATEST_PERIODS = 12
_WORK = {"working_time": "Time", "n_tool_calls": "Calls", "n_tool_errors": "Errors"}
_COSTS = {"cost_usd": "Cost", "cost_without_cache_reads": "w/o reads"}
_TOKENS = {
    "input_tokens": "Input",
    "output_tokens": "Output",
    "cache_read_tokens": "Cache reads",
    "cache_write_tokens": "Cache writes",
}
# The title of each part, its rules, and the column to give under each row.
_FINDINGS = (
    (
        "Called done with a test failing or a job running",
        ("done_after_failing_test", "done_with_job_running"),
        "evidence",
    ),
    ("Abandoned", ("left_in_progress", "never_started", "dropped"), None),
    ("Changes of plan", ("reopened", "added_late"), None),
)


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
            value = ", ".join(value) or "-"
    text = one_line(str(value))  # Its own cut would look for secrets, which a terminal shows.
    return text[: width - 1] + "…" if width and len(text) > width else text


def _clipped(text: str, room: int) -> str:
    """Inert text that takes at most `room` of a terminal's columns."""
    while text_width(text) > room:
        text = text[: min(len(text) - 2, room - 1)] + "…"
    return text


def _wrapped(text: str, indent: str = "") -> list[str]:
    text = one_line(text)
    # Counted in characters, of which a wide one takes two columns.
    room = (_PAGE_WIDTH - 2 - len(indent)) // (1 if text_width(text) <= len(text) else 2)
    return [indent + line for line in textwrap.wrap(text, room, break_on_hyphens=False)]


def _table(
    rows: list[Row], headings: Mapping[str, str], width: int | None = 70, room: int = _PAGE_WIDTH
) -> list[str]:
    """These columns under these headings. With a `width`, text is cut to it, and to fit `room`.

    A cost is shown as a floor where the row's `is_partial`, with the same ending, says so.
    """

    def cells_of(name: str) -> list[str]:
        flag = "is_partial" + name.removeprefix("cost_usd") * name.startswith("cost_usd")
        return [_cell(name, row[name], width, bool(row.get(flag))) for row in rows]

    cells, types = list(map(cells_of, headings)), list(map(_TYPES.get, headings))
    right = {at for at, kind in enumerate(types) if kind in ("int", "float", "duration")}
    if width:
        widths = [
            max(map(text_width, [heading, *own]))
            for heading, own in zip(headings.values(), cells, strict=True)
        ]
        whole = right | {at for at, name in enumerate(headings) if name in _NEVER_CUT}
        texts = [at for at in range(len(headings)) if at not in whole]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - room if texts else 0):
            widest = max(texts, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, _NARROWEST)
        cells = [
            [_clipped(cell, most) for cell in own] for own, most in zip(cells, widths, strict=True)
        ]
    return columns([tuple(headings.values()), *zip(*cells, strict=True)], right)


def whole_frame(frame: pd.DataFrame) -> str:
    return "\n".join(_table(_frame_rows(frame), {name: name for name in frame.columns}, None))


def _frame_rows(frame: pd.DataFrame) -> list[Row]:
    from nbtasks.frames.dataframes import plain_values

    values = (plain_values(frame[name]) for name in frame.columns)
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*values, strict=True)]


def _overview_parts(overview: Overview, short: Mapping[str, str]) -> Iterator[str]:
    """`short` has the name to show for each session."""
    total = overview.total.cost or 0

    def spent(shares: list[Share]) -> list[list[str]]:
        most = max((share.cost or 0 for share in shares), default=0) or 1
        return [
            [
                _clipped(share.label, _LABEL),
                _cost(share),
                f"{share.cost / total:.0%}" if share.cost else "",
                counted(share.sessions, "session"),
                "█" * round(_BAR * (share.cost or 0) / most),
            ]
            for share in shares
        ]

    if total:
        busy = [share for share in overview.periods if share.sessions]
        latest = busy[-_LATEST_PERIODS:]
        some = f" (the latest {len(latest)} of {len(busy)})" if latest != busy else ""
        yield from _section(f"Spend by {overview.period}{some}", spent(latest))
        yield from _section("By model", spent(overview.models))
        yield from _section("By project", spent(overview.projects))
    yield from _section(
        "Costliest work",
        [
            [
                _clipped(piece.title, _TITLE),
                dollars(piece.cost, piece.is_partial),
                _clipped(short[piece.session], _ID),
            ]
            for piece in overview.costliest
        ],
    )
    waste = [
        [s.label, f"{s.count:,}", _cost(s), counted(s.sessions, "session")] for s in overview.waste
    ]
    wasted = sum(share.cost or 0 for share in overview.waste)
    yield from _section(f"Waste: {wasted / total:.1%} of the spend" if wasted else "Waste", waste)
    attention = [
        [s.label, f"{s.count:,}", counted(s.sessions, "session")] for s in overview.attention
    ]
    yield from _section("Needs attention", attention)


def _cost(share: Share) -> str:
    if share.cost is None:
        return "no price" if share.is_partial else "-"
    return dollars(share.cost, share.is_partial)


def _section(title: str, rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield _titled(title, columns(rows, right=(1, 2, 3)))


def _titled(title: str, lines: Iterable[str]) -> str:
    return "\n".join([title, *(f"  {line}" for line in lines)])


def report(logs: Logs, top: int) -> str:
    if not len(contents_of(logs).table("sessions")):
        return "No sessions. Widen the filters, or give the folder that holds your logs."
    return "\n\n".join(_Report(contents_of(logs), top).parts())


def spend_by_phase(contents: LogContents) -> list[Row]:
    rows = sorted(contents.sums("phase"), key=lambda row: PHASES.index(row["phase"]))
    return [{n: row[n] for n in ("phase", "n_replies", "cost_usd", "is_partial")} for row in rows]


def spend_by(contents: LogContents, keys: list[str]) -> list[Row]:
    """The rows of `logs.spend`, with periods as people write them."""
    names = [*keys, *(column.name for column in TOKENS), "cost_usd", "is_partial"]
    rows = [{name: row[name] for name in names} for row in contents.spend(keys)]
    for name in set(SPEND_PERIODS).intersection(keys):
        for row in rows:
            row[name] = row[name] and row[name].strftime("%Y-%m" if name == "month" else "%Y-%m-%d")
    return rows


def spend_table(contents: LogContents, keys: list[str]) -> str:
    if not (rows := spend_by(contents, keys)):
        return "These logs record no tokens. Widen the filters, or read the transcripts."
    headings = {key: key.capitalize() for key in keys} | _TOKENS | {"cost_usd": "Cost"}
    total = f"In all: {describe_cost(contents.sums('model'))}. Days are in {contents.zone}."
    return "\n".join([*_table(rows, headings, 40), "", total, *_floor_note(rows)])


def _floor_note(spend: list[Row]) -> list[str]:
    note = "≥ marks a floor: a log lacks some tokens or a subagent's file, or a model has no price."
    return [note] if any(row["is_partial"] for row in spend) else []


def _with_floor(row: Row) -> Row:
    """With the cost of the priced replies, so that no row looks free."""
    if row["is_partial"] is None:  # An archive of version 1 has neither that nor working time.
        row |= {"is_partial": row["cost_usd"] is None, "working_time": row.get("active_time")}
    return row | {"cost_usd": row["known_cost"]}


class _Report:
    """It works on Arrow's tables, and turns only the rows that are shown into Python's values."""

    def __init__(self, contents: LogContents, top: int) -> None:
        self._contents, self._table, self._zone = contents, contents.table, contents.zone
        self._statuses = self._table("tasks")["status"].to_pylist()
        names, counts = (self._table("sessions")[n].to_pylist() for n in ("session_id", "n_tasks"))
        self._short, self._is_one = short_ids(names), len(names) == 1
        self._without_tasks = [name for name, n in zip(names, counts, strict=True) if not n]
        self._session = {} if self._is_one else {"session": "Session"}
        self._phases = spend_by_phase(contents)
        self._top = top
        self._most = None if self._is_one else top  # One session is shown whole.

    def parts(self) -> Iterator[str]:
        yield "\n".join(_wrapped(self._heading()))
        if not self._is_one:
            yield from _overview_parts(Breakdown(self._contents).overview, self._short)
        yield self._sessions("Sessions, latest first", self._table("sessions"), len(self._short))
        if self._is_one:
            yield from self._children(*self._short)
        if self._statuses:
            yield self._tasks()
        yield from self._prompts()
        yield from self._why_no_tasks()
        if len(self._table("all_tasks")) and any(row["cost_usd"] for row in self._phases):
            yield self._spend()
        yield from self._findings()
        if self._is_one and (events := self._rows(self._table("events"))):
            headings = {"timestamp": "When", "task_id": "Id", "change": "Change", "subject": "Task"}
            for event in events:
                event["change"] = event["status" if event["kind"] == "status" else "kind"]
            yield self._part("How the plan changed", events, len(events), headings)
        if problems := self._rows(self._table("problems"), self._top):
            for problem in problems:  # The end of a path tells files apart.
                problem["path"] = re.sub(r"^.{2,}(.{84})$", r"…\1", problem["path"])
            count, headings = len(self._table("problems")), {"line": "Line", "path": "File"}
            yield self._part("Not used", problems, count, headings, below="reason")
        notes = [
            f"Times are {self._zone}, and 'Time' leaves out waits for a person.",
            "Costs are estimates at list prices; 'w/o reads' leaves out cache reads.",
            *_floor_note(self._phases),
            "More: --by day, --session ID, --compare A B, --frame NAME, --top N, --json",
        ]
        yield "\n".join(notes)

    def _rows(self, table: pa.Table, most: int | None = None, *largest: str) -> list[Row]:
        """The first rows, or those that are largest in some columns."""
        if largest:
            order = [(name, "descending") for name in largest]
            table = table.take(pc.sort_indices(table, order)[:most])
        rows: list[Row] = table[:most].to_pylist()
        for row in rows:
            for name in row.keys() & {"started_at", "timestamp"}:
                row[name] = row[name] and row[name].astimezone(self._zone)
            if session := row.get("session_id"):
                row["session"] = self._short.get(session, session)
        return rows

    def _part(
        self,
        title: str,
        rows: list[Row],
        total: int,
        headings: Mapping[str, str],
        below: str | None = None,
    ) -> str:
        """Some rows of a total. The column `below` is given whole, under each row."""
        count = f" ({len(rows):,} of {total:,})" if len(rows) < total else ""
        heading, *lines = _table(rows, headings, _PAGE_WIDTH, _PAGE_WIDTH - 2)
        if below:
            pairs = zip(lines, rows, strict=True)
            lines = [n for line, row in pairs for n in (line, *_wrapped(row[below] or "", "    "))]
        return _titled(title + count, [heading, *lines])

    def _heading(self) -> str:
        done = self._statuses.count("completed")
        facts = [
            counted(len(self._short), "session"),
            f"{counted(len(self._statuses), 'task')} ({done:,} completed)",
            counted(len(self._table("tool_calls")), "tool call"),
        ]
        if self._phases:
            facts.append(describe_cost(self._contents.sums("model")))
        if until := self._contents.until:
            facts.append(f"as of {datetime.fromtimestamp(until, self._zone):%Y-%m-%d %H:%M:%S}")
        return ", ".join(facts)

    def _children(self, session_id: str) -> Iterator[str]:
        if names := self._contents.children(session_id):
            tables = [self._contents.narrowed(n).table("sessions") for n in names[-self._top :]]
            title = "Its forks and subagents, whose costs are their own"
            yield self._sessions(title, pa.concat_tables(tables), len(names))

    def _sessions(self, title: str, table: pa.Table, total: int) -> str:
        rows = list(map(_with_floor, self._rows(table, self._top, "started_at")))
        for row in rows:
            row["done"] = f"{row['n_completed']}/{row['n_tasks']}" if row["n_tasks"] else None
        headings = {
            "session": "Session",
            "started_at": "Started",
            "project": "Project",
            "done": "Done",
            "n_tool_calls": "Calls",
            "cost_usd": "Cost",
            "title": "Title",
        }
        return self._part(title, rows, total, headings)

    def _ranked(self, table: pa.Table, *keys: str) -> list[Row]:
        """The costliest rows, or all of one session's, with their cost without cache reads."""
        by = () if self._is_one else ("known_cost", "n_tool_calls")
        rows, key = list(map(_with_floor, self._rows(table, self._most, *by))), itemgetter(*keys)
        fresh = {key(row): row["cost_without_cache_reads"] for row in self._contents.sums(*keys)}
        for row in rows:
            row["cost_without_cache_reads"] = 0.0 if row["cost_usd"] == 0 else fresh.get(key(row))
        return rows

    def _tasks(self) -> str:
        names = {"task_id": "Id", "status": "Status", "subject": "Task"}
        # With many sessions, leave out the counts to make room for the subject.
        work = _WORK if self._is_one else {"working_time": "Time"}
        headings = {**_COSTS, **work, **self._session, **names}
        title, tasks = "Tasks" if self._is_one else "Costliest tasks", self._table("all_tasks")
        return self._part(title, self._ranked(tasks, "list_id", "task_id"), len(tasks), headings)

    def _prompts(self) -> Iterator[str]:
        prompts, title = self._table("prompts"), "Prompts" if self._is_one else "Costliest prompts"
        if self._statuses and not self._is_one:
            names = pa.array(self._without_tasks, pa.large_string())
            prompts = prompts.filter(pc.is_in(prompts["session_id"], names))
            title += " of sessions without tasks"
        if len(prompts):
            headings = {**_COSTS, **_WORK, **self._session, "text": "Prompt"}
            rows = self._ranked(prompts, "session_id", "prompt_id")
            yield self._part(title, rows, len(prompts), headings)

    def _why_no_tasks(self) -> Iterator[str]:
        bare = self._without_tasks
        if why := bare and self._contents.why_no_tasks(bare[-1] if self._statuses else None):
            which = f"Session {one_line(self._short[bare[-1]])}: " if self._statuses else ""
            yield "\n".join(_wrapped(f"{which}{why}"))

    def _spend(self) -> str:
        rest = [row for row in self._phases if row["phase"] != "in_task"]
        total, outside = (sum(r["cost_usd"] or 0 for r in rows) for rows in (self._phases, rest))
        is_floor = any(row["is_partial"] for row in rest)
        title = f"Spend outside any task: {dollars(outside, is_floor)} ({outside / total:.0%})"
        headings = {"phase": "Phase", "n_replies": "Replies", "cost_usd": "Cost"}
        return self._part(title, self._phases, len(self._phases), headings)

    def _findings(self) -> Iterator[str]:
        findings, order = self._table("findings"), () if self._is_one else ("timestamp",)
        headings = {**self._session, "task_id": "Id", "finding": "Finding", "subject": "Work"}
        for title, rules, below in _FINDINGS:
            if len(found := findings.filter(pc.is_in(findings["finding"], pa.array(rules)))):
                rows = self._rows(found, self._most, *order)
                yield self._part(title, rows, len(found), headings, below)


def compared(frame: pd.DataFrame, a: Logs, b: Logs) -> str:
    def side(letter: str, logs: Logs) -> str:
        session = _with_floor(contents_of(logs).table("sessions").to_pylist()[0])
        cost, title = session["cost_usd"], (session["title"] or "")[:60]
        spent = "cost unknown" if cost is None else dollars(cost, session["is_partial"])
        facts = f"{counted(session['n_tool_calls'], 'tool call')}, {spent} in all"
        return one_line(f"{letter}: {session['session_id']} {title} ({facts})")

    differs = (frame["subject_a"] != frame["subject_b"]).fillna(False)
    subject = frame["subject_a"].fillna(frame["subject_b"])
    subject = subject.mask(differs, frame["subject_a"] + " | " + frame["subject_b"])
    paired = {"status": "Status", "cost_usd": "Cost", "active_time": "Time"}
    headings = {f"{name}_{s}": f"{word} {s.upper()}" for name, word in paired.items() for s in "ab"}
    rows = _table(
        _frame_rows(frame.assign(subject=subject)),
        {"match": "Match", **headings, "subject": "Task"},
        120,
        room=200,
    )
    return "\n".join([side("A", a), side("B", b), "", *rows])
