"""A board or logs as a plain table in HTML and text, for wherever the panel cannot run."""

from __future__ import annotations

from collections import Counter
from datetime import datetime, timedelta
from html import escape
from typing import NamedTuple

from nbtasks.core.task import Status
from nbtasks.core.text import counted, dollars
from nbtasks.core.timeline import state_of
from nbtasks.frames.text_table import columns
from nbtasks.panel.board_protocol import BoardFrame, Need, TaskRow, UsageFigures
from nbtasks.panel.logs_protocol import LogsFrame, SessionDetail, SessionListRow
from nbtasks.panel.protocol import line

MARKS = {
    "pending": "○ Pending",
    "in_progress": "▶\ufe0e In progress",
    "interrupted": "! Interrupted",
    "waiting": "? Waiting",
    "paused": "‖ Paused",
    "completed": "✓ Completed",
    "failed": "✗ Failed",
}
_MOST_ROWS = 100
_NAMED_PLANS = 10
_WIDEST_COLUMN = 44
# Inline, because an untrusted notebook loses its style sheets.
_CELL = "text-align:left;vertical-align:top;padding:3px 12px 3px 6px"
# In the panel's place JupyterLab says "Loading widget..." for ever if there is no kernel, and
# "model not found" if there is a new one.
_HIDE_EMPTY_WIDGET = (
    "<style>.jp-OutputArea-child:has(+ * .nbtasks-snapshot) > "
    ':is([data-mime-type*="widget-view"],.jupyter-widgets):not(:has(*)){display:none}</style>'
)


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    footnote: str = ""
    # How many rows there are in all, if these are only some.
    total: int = 0
    # Lines between the title and the rows.
    remarks: tuple[str, ...] = ()

    def trimmed(self, at: float) -> Table:
        """The first rows without their empty columns, and a footnote that says so and when."""
        rows = self.rows[:_MOST_ROWS]
        left = max(self.total, len(self.rows)) - len(rows)
        notes = [f"And {left:,} more." if left else "", self.footnote, f"As of {when(at)}."]
        used = [place for place in range(len(self.headings)) if any(row[place] for row in rows)]
        headings, *kept = (tuple(row[place] for place in used) for row in (self.headings, *rows))
        return Table(
            self.title, headings, tuple(kept), " ".join(filter(None, notes)), remarks=self.remarks
        )

    def html(self, css_class: str = "", version: str = "") -> str:
        def cell(tag: str, text: str) -> str:
            style = f"{_CELL};white-space:nowrap" if text in MARKS.values() else _CELL
            return f'<{tag} style="{style}">{escape(text)}</{tag}>'

        def cells(tag: str, texts: tuple[str, ...]) -> str:
            return f"<tr>{''.join(cell(tag, text) for text in texts)}</tr>"

        body = "".join(cells("td", row) for row in self.rows)
        table = (
            f'<table style="margin-left:0"><thead>{cells("th", self.headings)}</thead>'
            f"<tbody>{body}</tbody></table>"
        )
        remarks = "".join(f"<p>{escape(remark)}</p>" for remark in self.remarks)
        # The last two classes keep MathJax from typesetting whatever lies between two prices.
        return (
            f'<div class="nbtasks-snapshot {escape(css_class)} tex2jax_ignore mathjax_ignore" '
            f'data-version="{escape(version)}">{_HIDE_EMPTY_WIDGET if css_class else ""}'
            f"<p><strong>{escape(self.title)}</strong></p>"
            f"{remarks}{table if self.rows else ''}"
            f"<p><small>{escape(self.footnote)}</small></p></div>"
        )

    def text(self) -> str:
        lines = columns([self.headings, *self.rows], widest=_WIDEST_COLUMN) if self.rows else []
        return "\n".join([self.title, *self.remarks, *lines, self.footnote])


def when(milliseconds: float) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000).astimezone():%Y-%m-%d %H:%M %Z}"


def board_table(frame: BoardFrame) -> Table:
    total = frame.page.total
    remarks = (*map(_need, frame.needs), *frame.warnings)
    if frame.is_all_paused:
        remarks = ("All agents are paused. To go on: nbtasks resume-all", *remarks)
    if more := frame.total_needs - len(frame.needs):
        remarks += (f"{more:,} more requests: see nbtasks inbox.",)
    if frame.outside and not frame.outside.is_shown:
        spent = frame.outside.usage
        remarks += (f"Outside any task: {_calls_and_cost(spent)}",)
    for one in frame.sessions:
        prompt = one.prompt and f": “{one.prompt}”"
        remarks += (f"{one.agent} is {one.state}{prompt} {_calls_and_cost(one.usage)}".rstrip(),)
    if not total:
        return Table("No tasks yet. Add one with: %task add SUBJECT", remarks=remarks)
    done, failed = (
        sum(plan.counts.get(status, 0) for plan in frame.plans)
        for status in (Status.COMPLETED, Status.FAILED)
    )
    several = len(frame.plans) > 1
    name = "Tasks" if several or frame.plan == "main" else frame.plan
    rows = [_cells(row, frame.at, several) for row in frame.page.rows]
    return Table(
        f"{name}: {done:,} of {total:,} done" + (f", {failed:,} failed" if failed else ""),
        tuple(rows[0]) if rows else (),
        tuple(tuple(row.values()) for row in rows),
        _left_out(frame) if several else "",
        total=total,
        remarks=remarks,
    )


def _cells(row: TaskRow, now: float, with_plan: bool) -> dict[str, str]:
    # Spaces that HTML keeps.
    indent = "\N{NO-BREAK SPACE}" * 3 * (row.depth - 1) + "└ " if row.depth else ""
    budget = "" if row.budget is None else f" (budget {dollars(row.budget, exact=True)})"
    blockers = ", ".join(blocker.id for blocker in row.blockers)
    waits = blockers and f"Waits for {blockers}"
    return {
        "Plan": row.plan if with_plan else "",
        "Id": row.id,
        "Status": MARKS[_state(row)],
        "Task": indent + row.subject + (" (not merged)" if row.unmerged else ""),
        "Description": row.description,
        "Owner": row.owner,
        "Subtasks": "{:,}/{:,}".format(*row.subtasks) if row.subtasks else "",
        "Check": row.check or "",
        "Time": _time(row, now),
        "Calls": f"{row.usage.calls:,}" if row.usage else "",
        "Cost": (_usage_text(row.usage) or (dollars(row.counted) if row.counted else "")) + budget,
        "Result or note": row.result or waits or row.activity or row.note,
    }


def _state(row: TaskRow) -> str:
    return state_of(row.status, row.interrupted, row.waiting)


def _need(need: Need) -> str:
    task = f", task {need.task.id}" if need.task else ""
    how = "" if need.in_terminal else f" To answer: nbtasks answer {need.id} TEXT"
    text = " ".join([need.text, *map(" = ".join, need.long_arguments)])
    return f"Needs you ({need.kind} {need.id}{task}): {line(text, 400)}{how}"


def _time(row: TaskRow, now: float) -> str:
    end = now if _state(row) == Status.IN_PROGRESS else row.finished
    if not (row.started and end):
        return ""
    seconds = max(0, end - row.started - row.idle) / 1000
    return f"{seconds:.1f}s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _calls_and_cost(usage: UsageFigures | None) -> str:
    return f"{counted(usage.calls, 'call')}, {_usage_text(usage)}" if usage else ""


def _usage_text(usage: UsageFigures | None) -> str:
    if usage is None:
        return ""
    if usage.cost is None:
        return "usage unknown" if usage.tokens is None else f"{usage.tokens:,} tokens"
    return dollars(usage.cost, usage.floor)


def _left_out(frame: BoardFrame) -> str:
    shown = Counter(row.plan for row in frame.page.rows)
    left = {plan.name: sum(plan.counts.values()) - shown[plan.name] for plan in frame.plans}
    names = [f"{name} ({n:,})" for name, n in left.items() if n]
    more = f" and {len(names) - _NAMED_PLANS:,} more plans" if len(names) > _NAMED_PLANS else ""
    return f"They are in {', '.join(names[:_NAMED_PLANS])}{more}." if names else ""


def logs_table(frame: LogsFrame) -> Table:
    if frame.only:
        return _session_table(frame.only)
    rows = tuple(
        (
            line(row.id)[:8],
            when(row.start) if row.start else "",
            row.project,
            f"{row.completed} of {row.tasks}" if row.tasks else "",
            _session_cost(row),
            line(row.title, 80),
        )
        for row in frame.page.rows
    )
    headings = ("Session", "Started", "Project", "Tasks done", "Cost", "Title")
    return Table(f"{frame.page.total:,} sessions", headings, rows, total=frame.page.total)


def _session_table(session: SessionDetail) -> Table:
    title = " · ".join(filter(None, [session.row.title, _session_cost(session.row)]))
    state = session.latest
    if not any(lane.state or lane.deleted for lane in state.tasks):
        prompts = tuple((lane.id, line(lane.subject)) for lane in state.prompts if lane.state)
        return Table(title, ("Prompt", "Text"), prompts, session.why_no_tasks)
    rows = tuple(
        (lane.id, MARKS[lane.state], lane.subject, line(lane.description))
        for lane in state.tasks
        if lane.state
    )
    return Table(title, ("Id", "Status", "Task", "Description"), rows)


def _session_cost(row: SessionListRow) -> str:
    if row.cost is None:
        return "no price" if row.is_partial else ""
    return dollars(row.cost, row.is_partial) if row.cost or row.is_partial else ""
