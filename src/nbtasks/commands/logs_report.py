"""The text that `nbtasks logs` prints: its report, overview and tables."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

import pandas as pd
from wcwidth import wcswidth

from nbtasks.core.text import counted, dollars, one_line, short_ids
from nbtasks.frames.dataframes import plain_values
from nbtasks.frames.schema import SPEND_PERIODS
from nbtasks.frames.text_table import columns
from nbtasks.logs.contents import describe_cost
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.panel.logs_overview import Breakdown
from nbtasks.panel.logs_protocol import Overview, Share

# The report fits a terminal of this many columns.
_PAGE_WIDTH = 100
_NARROWEST = 8
_BAR = 30
_LABEL, _TITLE, _ID = 36, 58, 23
_LATEST_PERIODS = 12
_KEY = ["list_id", "task_id"]
_WORK = {"working_time": "Time", "n_tool_calls": "Calls", "n_tool_errors": "Errors"}
_COSTS = {"cost_usd": "Cost", "fresh_cost": "w/o reads"}
_TOKENS = {
    "input_tokens": "Input",
    "output_tokens": "Output",
    "cache_read_tokens": "Cache reads",
    "cache_write_tokens": "Cache writes",
}
_ABANDONED = ("left_in_progress", "never_started", "dropped")
_REPLANNED = ("reopened", "added_late")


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


def _clipped(text: str, room: int) -> str:
    """Inert text that takes at most `room` of a terminal's columns."""
    while wcswidth(text) > room:
        text = text[: min(len(text) - 2, room - 1)] + "…"
    return text


def _wrapped(text: str, indent: str = "") -> list[str]:
    text = one_line(text)
    # Counted in characters, of which a wide one takes two columns.
    room = (_PAGE_WIDTH - 2 - len(indent)) // (1 if wcswidth(text) <= len(text) else 2)
    return [indent + line for line in textwrap.wrap(text, room, break_on_hyphens=False)]


def _table(
    frame: pd.DataFrame,
    headings: Mapping[str, str],
    width: int | None = 70,
    room: int = _PAGE_WIDTH,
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
            [_clipped(cell, most) for cell in own] for own, most in zip(cells, widths, strict=True)
        ]
    return columns([tuple(headings.values()), *zip(*cells, strict=True)], right)


def whole_frame(frame: pd.DataFrame) -> str:
    return "\n".join(_table(frame, {name: name for name in frame.columns}, None))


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
    if logs.sessions.empty:
        return "No sessions. Widen the filters, or give the folder that holds your logs."
    return "\n\n".join(_Report(logs, top).parts())


def spend_by_phase(logs: Logs) -> pd.DataFrame:
    usage = logs.usage
    is_floor = contents_of(logs).table("usage")["is_floor"].to_numpy() | usage["cost_usd"].isna()
    phases = usage.assign(is_floor=is_floor).groupby("phase", observed=True)
    costs = phases["cost_usd"].sum(min_count=1)
    return pd.DataFrame(
        {"n_replies": phases.size(), "cost_usd": costs, "is_partial": phases["is_floor"].any()}
    ).reset_index()


def spend_by(logs: Logs, keys: list[str]) -> pd.DataFrame:
    """`logs.spend`, with periods as people write them."""
    frame = logs.spend(keys)
    for name in SPEND_PERIODS.keys() & keys:
        frame[name] = frame[name].dt.strftime("%Y-%m" if name == "month" else "%Y-%m-%d")
    return frame


def spend_table(logs: Logs, keys: list[str]) -> str:
    frame = spend_by(logs, keys)
    if frame.empty:
        return "These logs record no tokens. Widen the filters, or read the transcripts."
    headings = {key: key.capitalize() for key in keys} | _TOKENS | {"cost_usd": "Cost"}
    contents = contents_of(logs)
    total = f"In all: {describe_cost(contents.table('usage'))}. Days are in {contents.zone}."
    return "\n".join([*_table(frame, headings, 40), "", total, *_floor_note(logs)])


def _with_floors(logs: Logs, name: str) -> pd.DataFrame:
    """A frame whose cost is that of the priced replies, so that none of its rows looks free."""
    frame = contents_of(logs).frame(name)
    known = contents_of(logs).table(name)["known_cost"].to_numpy()
    if "active_time" in frame:  # An archive of version 1 has no working time.
        time = frame["working_time"].where(frame["is_partial"].notna(), frame["active_time"])
        frame = frame.assign(working_time=time)
    is_partial = frame["is_partial"].fillna(frame["cost_usd"].isna())
    return frame.assign(cost_usd=known, is_partial=is_partial)


def _floor_note(logs: Logs) -> list[str]:
    note = "≥ marks a floor: a log lacks some tokens or a subagent's file, or a model has no price."
    return [note] if spend_by_phase(logs)["is_partial"].any() else []


class _Report:
    def __init__(self, logs: Logs, top: int) -> None:
        self._logs, self._contents = logs, contents_of(logs)
        self._top, self._zone = top, self._contents.zone
        fresh = self._contents.table("usage")["cost_without_cache_reads"]
        self._usage = logs.usage.assign(fresh_cost=fresh.to_numpy())
        self._statuses = self._contents.table("tasks")["status"].to_pylist()
        self._short = short_ids(logs.sessions["session_id"])
        self._is_one = len(logs.sessions) == 1
        self._session = {} if self._is_one else {"session": "Session"}

    def parts(self) -> Iterator[str]:
        logs = self._logs
        yield "\n".join(_wrapped(self._heading()))
        if not self._is_one:
            yield from _overview_parts(Breakdown(self._contents).overview, self._short)
        yield self._sessions()
        if self._statuses:
            yield self._tasks()
        prompts = _with_floors(logs, "prompts")
        if self._is_one or not self._statuses:
            yield from self._prompts(prompts)
        else:
            without = logs.sessions.loc[logs.sessions["n_tasks"] == 0, "session_id"]
            prompts = prompts[prompts["session_id"].isin(without)]
            yield from self._prompts(prompts, " of sessions without tasks")
        yield from self._why_no_tasks()
        if len(self._contents.table("all_tasks")) and self._usage["cost_usd"].sum() > 0:
            yield self._spend()
        yield from self._findings()
        if self._is_one and len(logs.events):
            headings = {"timestamp": "When", "task_id": "Id", "change": "Change", "subject": "Task"}
            events = logs.events
            change = (
                events["kind"]
                .astype(str)
                .mask(events["kind"] == "status", events["status"].astype(str))
            )
            yield self._part(
                "How the plan changed", events.assign(change=change), headings, cut=False
            )
        if len(logs.problems):
            # The end of a path tells files apart.
            paths = logs.problems["path"].str.replace(r"^.{2,}(.{84})$", "…\\1", regex=True)
            headings = {"line": "Line", "path": "File"}
            yield self._part("Not used", logs.problems.assign(path=paths), headings, below="reason")
        notes = [
            f"Times are {self._zone}, and 'Time' leaves out waits for a person.",
            "Costs are estimates at list prices; 'w/o reads' leaves out cache reads.",
            *_floor_note(logs),
            "More: --by day, --session ID, --compare A B, --frame NAME, --top N, --json",
        ]
        yield "\n".join(notes)

    def _part(
        self,
        title: str,
        frame: pd.DataFrame,
        headings: Mapping[str, str],
        *,
        cut: bool = True,
        below: str | None = None,
    ) -> str:
        """The column `below` is given whole, under each row."""
        shown = frame.head(self._top) if cut else frame
        for name in headings.keys() & {"started_at", "timestamp"}:
            shown = shown.assign(**{name: shown[name].dt.tz_convert(self._zone)})
        if "session" in headings:
            shown = shown.assign(session=[self._short.get(s, s) for s in shown["session_id"]])
        count = f" ({len(shown):,} of {len(frame):,})" if len(shown) < len(frame) else ""
        heading, *rows = _table(shown, headings, _PAGE_WIDTH, _PAGE_WIDTH - 2)
        if below:
            pairs = zip(rows, shown[below].fillna(""), strict=True)
            rows = [line for row, more in pairs for line in (row, *_wrapped(more, "    "))]
        return _titled(title + count, [heading, *rows])

    def _heading(self) -> str:
        logs = self._logs
        done = self._statuses.count("completed")
        facts = [
            counted(len(logs.sessions), "session"),
            f"{counted(len(self._statuses), 'task')} ({done:,} completed)",
            counted(len(self._contents.table("tool_calls")), "tool call"),
        ]
        if len(logs.usage):
            facts.append(describe_cost(self._contents.table("usage")))
        if until := self._contents.until:
            facts.append(f"as of {datetime.fromtimestamp(until, self._zone):%Y-%m-%d %H:%M:%S}")
        return ", ".join(facts)

    def _sessions(self) -> str:
        sessions = _with_floors(self._logs, "sessions").sort_values(
            "started_at", ascending=False, kind="stable"
        )
        done = sessions["n_completed"].astype(str) + "/" + sessions["n_tasks"].astype(str)
        headings = {
            "session": "Session",
            "started_at": "Started",
            "project": "Project",
            "done": "Done",
            "n_tool_calls": "Calls",
            "cost_usd": "Cost",
            "title": "Title",
        }
        frame = sessions.assign(done=done.mask(sessions["n_tasks"] == 0))
        return self._part("Sessions, latest first", frame, headings)

    def _ranked(self, frame: pd.DataFrame, key: list[str]) -> pd.DataFrame:
        fresh = self._usage.groupby(key)["fresh_cost"].sum(min_count=1)
        frame = frame.join(fresh, on=key)
        frame.loc[frame["cost_usd"] == 0, "fresh_cost"] = 0.0
        if self._is_one:
            return frame
        return frame.sort_values(["cost_usd", "n_tool_calls"], ascending=False, kind="stable")

    def _tasks(self) -> str:
        names = {"task_id": "Id", "status": "Status", "subject": "Task"}
        # With many sessions, leave out the counts to make room for the subject.
        work = _WORK if self._is_one else {"working_time": "Time"}
        headings = {**_COSTS, **work, **self._session, **names}
        title = "Tasks" if self._is_one else "Costliest tasks"
        tasks = self._ranked(_with_floors(self._logs, "all_tasks"), _KEY)
        return self._part(title, tasks, headings, cut=not self._is_one)

    def _prompts(self, prompts: pd.DataFrame, of_which: str = "") -> Iterator[str]:
        if len(prompts):
            headings = {**_COSTS, **_WORK, **self._session, "text": "Prompt"}
            title = "Prompts" if self._is_one else f"Costliest prompts{of_which}"
            ranked = self._ranked(prompts, ["session_id", "prompt_id"])
            yield self._part(title, ranked, headings, cut=not self._is_one)

    def _why_no_tasks(self) -> Iterator[str]:
        logs = self._logs
        bare = logs.sessions.loc[logs.sessions["n_tasks"] == 0, "session_id"].tolist()
        if why := bare and self._contents.why_no_tasks(bare[-1] if self._statuses else None):
            which = f"Session {one_line(self._short[bare[-1]])}: " if self._statuses else ""
            yield "\n".join(_wrapped(f"{which}{why}"))

    def _spend(self) -> str:
        spend = spend_by_phase(self._logs)
        total = spend["cost_usd"].sum()
        rest = spend[spend["phase"] != "in_task"]
        outside, is_floor = rest["cost_usd"].sum(), bool(rest["is_partial"].any())
        title = f"Spend outside any task: {dollars(outside, is_floor)} ({outside / total:.0%})"
        headings = {"phase": "Phase", "n_replies": "Replies", "cost_usd": "Cost"}
        return self._part(title, spend, headings, cut=False)

    def _findings(self) -> Iterator[str]:
        findings = self._logs.findings
        if not self._is_one:
            findings = findings.sort_values("timestamp", ascending=False, kind="stable")
        rule = findings["finding"]
        headings = {**self._session, "task_id": "Id", "finding": "Finding", "subject": "Work"}
        for title, found, below in (
            (
                "Called done with a test failing or a job running",
                ~rule.isin(_ABANDONED + _REPLANNED),
                "evidence",
            ),
            ("Abandoned", rule.isin(_ABANDONED), None),
            ("Changes of plan", rule.isin(_REPLANNED), None),
        ):
            if found.any():
                yield self._part(
                    title, findings[found], headings, cut=not self._is_one, below=below
                )


def compared(frame: pd.DataFrame, a: Logs, b: Logs) -> str:
    def side(letter: str, logs: Logs) -> str:
        session = _with_floors(logs, "sessions").iloc[0].dropna()
        is_floor = bool(session["is_partial"])
        cost = dollars(session["cost_usd"], is_floor) if "cost_usd" in session else "cost unknown"
        facts = f"{counted(session['n_tool_calls'], 'tool call')}, {cost} in all"
        return one_line(
            f"{letter}: {session['session_id']} {session.get('title', '')[:60]} ({facts})"
        )

    differs = (frame["subject_a"] != frame["subject_b"]).fillna(False)
    subject = frame["subject_a"].fillna(frame["subject_b"])
    subject = subject.mask(differs, frame["subject_a"] + " | " + frame["subject_b"])
    paired = {"status": "Status", "cost_usd": "Cost", "active_time": "Time"}
    headings = {f"{name}_{s}": f"{word} {s.upper()}" for name, word in paired.items() for s in "ab"}
    rows = _table(
        frame.assign(subject=subject),
        {"match": "Match", **headings, "subject": "Task"},
        120,
        room=200,
    )
    return "\n".join([side("A", a), side("B", b), "", *rows])
