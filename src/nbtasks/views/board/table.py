"""A board as a static table."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta

from nbtasks.core.task import Status
from nbtasks.core.text import counted, dollars
from nbtasks.core.timeline import INTERRUPTED, WAITING
from nbtasks.views.board.protocol import BoardFrame, Need, Row, Usage
from nbtasks.views.protocol import line
from nbtasks.views.static_table import MARKS, Table

_NAMED_PLANS = 10


def board_table(frame: BoardFrame) -> Table:
    total = frame.page.total
    remarks = (*map(_need, frame.needs), *frame.warnings)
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
    rows = tuple(
        (
            row.plan if several else "",
            row.id,
            MARKS[_state(row)],
            # Spaces that HTML keeps.
            ("\N{NO-BREAK SPACE}" * 3 * (row.depth - 1) + "└ " if row.depth else "") + row.subject,
            row.description,
            row.owner,
            "{:,}/{:,}".format(*row.subtasks) if row.subtasks else "",
            row.check or "",
            _time(row, frame.at),
            f"{row.usage.calls:,}" if row.usage else "",
            _cost(row.usage)
            + ("" if row.budget is None else f" (budget {dollars(row.budget, exact=True)})"),
            row.result or _waiting(row) or row.activity or row.note,
        )
        for row in frame.page.rows
    )
    return Table(
        f"{name}: {done:,} of {total:,} done" + (f", {failed:,} failed" if failed else ""),
        (
            "Plan",
            "Id",
            "Status",
            "Task",
            "Description",
            "Owner",
            "Subtasks",
            "Check",
            "Time",
            "Calls",
            "Cost",
            "Result or note",
        ),
        rows,
        _left_out(frame) if several else "",
        total=total,
        remarks=remarks,
    )


def _state(row: Row) -> str:
    if row.interrupted:
        return INTERRUPTED
    return WAITING if row.waiting and row.status == Status.IN_PROGRESS else row.status


def _need(need: Need) -> str:
    task = f", task {need.task.id}" if need.task else ""
    return f"Needs you ({need.kind} {need.id}{task}): {line(need.text, 400)}"


def _time(row: Row, now: float) -> str:
    end = now if _state(row) == Status.IN_PROGRESS else row.finished
    if not (row.started and end):
        return ""
    seconds = max(0, end - row.started - row.idle) / 1000
    return f"{seconds:.1f}s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _calls_and_cost(usage: Usage | None) -> str:
    return f"{counted(usage.calls, 'call')}, {_cost(usage)}" if usage else ""


def _cost(usage: Usage | None) -> str:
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


def _waiting(row: Row) -> str:
    ids = ", ".join(blocker.id for blocker in row.blockers)
    return ids and f"Waits for {ids}"
