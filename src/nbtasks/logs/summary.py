"""A few lines of plain text that say what a read found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from nbtasks.core.task_list import TASK_TOOLS, TODO_TOOLS
from nbtasks.core.text import counted, dollars, one_line
from nbtasks.frames.schema import DETAIL_FRAMES, LOG_FRAMES
from nbtasks.logs.rows import Part

if TYPE_CHECKING:
    import pyarrow as pa

_TURN_ON = (
    "Claude Code gives its newer models no task tools unless CLAUDE_CODE_ENABLE_TODO_TOOLS=1 is "
    "set; `nbtasks install claude-code` sets it."
)
_INSTEAD = "The prompts show the work by what was asked."


def describe(table: Callable[[str], pa.Table], why_no_tasks: Callable[[], str | None]) -> str:
    sessions, statuses = table("sessions"), Counter(table("tasks")["status"].to_pylist())
    nouns = (("sessions", "session"), ("prompts", "prompt"), ("tool_calls", "tool call"))
    lines = ["Logs: " + ", ".join(counted(len(table(name)), word) for name, word in nouns)]
    starts, ends = (sessions[name].drop_null().to_pylist() for name in ("started_at", "ended_at"))
    if starts:
        lines[0] += f", {min(starts):%Y-%m-%d %H:%M} to {max(ends):%Y-%m-%d %H:%M} UTC"
    if statuses:
        parts = ", ".join(f"{n:,} {status.replace('_', ' ')}" for status, n in statuses.items())
        lines.append(f"{counted(statuses.total(), 'task')}: {parts}")
    elif why := why_no_tasks():
        lines.append(why)
    if len(table("usage")):
        lines.append(_spend(table("usage")))
    if findings := Counter(table("findings")["finding"].to_pylist()):
        lines.append("Findings: " + ", ".join(f"{n:,} {name}" for name, n in findings.items()))
    if problems := len(table("problems")):
        lines.append(f"{counted(problems, 'problem')}: see `problems`")
    lines += ["Frames: " + ", ".join(LOG_FRAMES), "In detail: " + ", ".join(DETAIL_FRAMES)]
    return "\n  ".join(lines)


def why_no_tasks(sessions: list[Part], had_lists: bool) -> str:
    if had_lists:
        return f"No tasks are left: they were deleted, or were a subagent's own. {_INSTEAD}"
    calls = [c for s in sessions for c in s.calls if c.tool in TASK_TOOLS or c.tool in TODO_TOOLS]
    if not calls and all(session.format == "codex" for session in sessions):
        return f"No tasks: Codex made no plan with update_plan. {_INSTEAD}"
    has_claude = any(session.agent in (None, "claude-code") for session in sessions)
    advice = f"{_TURN_ON} {_INSTEAD}" if has_claude else _INSTEAD
    if not calls:
        return f"No tasks: no task tool was called. {advice}"
    if all(call.is_error for call in calls):
        return f"No tasks: every call to a task tool was refused. {advice}"
    return f"No tasks: the task tools were called, but no result shows a task. {_INSTEAD}"


def describe_cost(usage: pa.Table) -> str:
    """The cost of some replies, such as "about $1.20", or "≥ $1.20, no price for my-model"."""
    rows = usage.select(["cost_usd", "model", "is_floor"]).to_pandas()
    is_unpriced = rows["cost_usd"].isna()
    models = sorted(rows["model"][is_unpriced].fillna("unnamed").unique())
    facts = [f"no price for {one_line(', '.join(models), 100)}"] if models else []
    if not models or not is_unpriced.all():
        is_floor = bool(models or rows["is_floor"].any())
        facts.insert(0, ("" if is_floor else "about ") + dollars(rows["cost_usd"].sum(), is_floor))
    return ", ".join(facts)


def _spend(table: pa.Table) -> str:
    usage, cost = table.select(["cost_usd", "task_id"]).to_pandas(), describe_cost(table)
    if usage["cost_usd"].isna().all():
        return f"Cost unknown: {cost}"
    outside = usage["cost_usd"][usage["task_id"].isna()].sum()
    amount, _, unpriced = cost.partition(", ")
    text = f"{amount.capitalize()} at list prices, {dollars(outside)} of it outside any task"
    return f"{text}; {unpriced}" if unpriced else text
