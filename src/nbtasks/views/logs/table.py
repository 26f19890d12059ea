"""Logs as a static table: the only session's tasks or prompts, or else the sessions."""

from __future__ import annotations

from nbtasks.core.text import dollars
from nbtasks.views.logs.protocol import LogsFrame, Session, SessionRow
from nbtasks.views.protocol import line
from nbtasks.views.static_table import MARKS, Table, when


def logs_table(frame: LogsFrame) -> Table:
    if frame.only:
        return _session(frame.only)
    rows = tuple(
        (
            line(row.id)[:8],
            when(row.start) if row.start else "",
            row.project,
            f"{row.completed} of {row.tasks}" if row.tasks else "",
            _cost(row),
            line(row.title, 80),
        )
        for row in frame.page.rows
    )
    headings = ("Session", "Started", "Project", "Tasks done", "Cost", "Title")
    return Table(f"{frame.page.total:,} sessions", headings, rows, total=frame.page.total)


def _session(session: Session) -> Table:
    title = " · ".join(filter(None, [session.row.title, _cost(session.row)]))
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


def _cost(row: SessionRow) -> str:
    if row.cost is None:
        return "no price" if row.is_partial else ""
    return dollars(row.cost, row.is_partial) if row.cost or row.is_partial else ""
