"""A frame as a plain table, for wherever the panel cannot run: HTML and text."""

from __future__ import annotations

from datetime import datetime
from html import escape
from typing import NamedTuple

from nbtasks.views.wire import Json, line

_MARKS = {
    "pending": "○ Pending",
    "in_progress": "▶\ufe0e In progress",
    "interrupted": "! Interrupted",
    "paused": "‖ Paused",
    "completed": "✓ Completed",
    "failed": "✗ Failed",
}
_MOST_ROWS = 100
# Inline, because an untrusted notebook loses its style sheets.
_CELL = 'style="text-align:left;vertical-align:top;padding:3px 12px 3px 6px"'


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    footnote: str = ""

    def html(self, css_class: str = "") -> str:
        def cells(tag: str, texts: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{tag} {_CELL}>{escape(text)}</{tag}>' for text in texts)}</tr>"

        body = "".join(cells("td", row) for row in self.rows)
        table = (
            f'<table style="margin-left:0"><thead>{cells("th", self.headings)}</thead>'
            f"<tbody>{body}</tbody></table>"
        )
        # The last two classes keep MathJax from typesetting whatever lies between two prices.
        return (
            f'<div class="nbtasks-snapshot {escape(css_class)} tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(self.title)}</strong></p>{table if self.rows else ''}"
            f"<p><small>{escape(self.footnote)}</small></p></div>"
        )

    def text(self) -> str:
        rows = [self.headings, *self.rows] if self.rows else []
        # One long cell should not push every other row's columns off the screen.
        widths = [min(44, max(map(len, column))) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self.title, *lines, self.footnote])


def table_of(frame: Json) -> Table:
    if frame["kind"] == "broken":
        table, total = Table(frame["error"]), 0
    elif frame["kind"] == "board":
        table, total = _plans(frame), frame["page"]["total"]
    elif frame["only"]:
        table = _session(frame["only"])
        total = len(table.rows)
    else:
        table, total = _sessions(frame["page"]), frame["page"]["total"]
    rows = table.rows[:_MOST_ROWS]
    more = f"And {total - len(rows):,} more." if total > len(rows) else ""
    footnote = " ".join(filter(None, [more, table.footnote, f"As of {_when(frame['at'])}."]))
    used = [place for place in range(len(table.headings)) if any(row[place] for row in rows)]
    headings, *kept = (tuple(row[place] for place in used) for row in (table.headings, *rows))
    return Table(table.title, headings, tuple(kept), footnote)


def _plans(frame: Json) -> Table:
    total = frame["page"]["total"]
    if not total:
        return Table("No tasks yet. Add one with: %task add SUBJECT")
    done, failed = (
        sum(plan["counts"].get(status, 0) for plan in frame["plans"])
        for status in ("completed", "failed")
    )
    several = len(frame["plans"]) > 1
    name = "Tasks" if several or frame["plan"] == "main" else frame["plan"]
    rows = tuple(
        (
            row["plan"] if several else "",
            row["id"],
            _MARKS["interrupted" if row.get("interrupted") else row["status"]],
            row["subject"],
            row.get("description", ""),
            row.get("owner", ""),
            row.get("result") or _waiting(row) or row.get("note", ""),
        )
        for row in frame["page"]["rows"]
    )
    return Table(
        f"{name}: {done:,} of {total:,} done" + (f", {failed:,} failed" if failed else ""),
        ("Plan", "Id", "Status", "Task", "Description", "Owner", "Result or note"),
        rows,
    )


def _waiting(row: Json) -> str:
    ids = ", ".join(blocker["id"] for blocker in row.get("blockers", ()))
    return ids and f"Waits for {ids}"


def _session(session: Json) -> Table:
    title = " · ".join(filter(None, [session["title"], _dollars(session["cost"])]))
    if not session["taskUnits"]:
        prompts = tuple((unit["id"], line(unit["subject"])) for unit in session["promptUnits"])
        return Table(title, ("Prompt", "Text"), prompts, session["whyNoTasks"])
    rows = tuple(
        (unit["id"], _MARKS[state], unit["subject"], line(unit.get("description")))
        for unit in session["taskUnits"]
        if (state := unit["changes"][-1]["state"]) in _MARKS
    )
    return Table(title, ("Id", "Status", "Task", "Description"), rows)


def _sessions(page: Json) -> Table:
    rows = tuple(
        (
            line(row["id"])[:8],
            _when(row["start"]) if row["start"] else "",
            row["project"],
            f"{row['completed']} of {row['tasks']}" if row["tasks"] else "",
            _dollars(row["cost"]),
            line(row["title"], 80),
        )
        for row in page["rows"]
    )
    headings = ("Session", "Started", "Project", "Tasks done", "Cost", "Title")
    return Table(f"{page['total']:,} sessions", headings, rows)


def _dollars(cost: float | None) -> str:
    return f"${cost:.2f}" if cost else ""


def _when(milliseconds: float) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000).astimezone():%Y-%m-%d %H:%M %Z}"
