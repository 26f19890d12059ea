"""What a `Logs` shows, worked out a group at a time when asked for, and its summary in words.

This is also all that the panel, the server and the command line use besides the frames.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import fsum, inf
from typing import TYPE_CHECKING, Any

from nbtasks.core.task import Status, Task
from nbtasks.core.task_list import TASK_TOOLS, TODO_TOOLS
from nbtasks.core.text import counted, dollars, one_line
from nbtasks.frames.schema import ALL_LOG_FRAMES, DETAIL_FRAMES, LOG_FRAMES, SPEND_PERIODS
from nbtasks.logs.history.session_groups import Group, History, Selection, in_batches
from nbtasks.logs.limits import MIB
from nbtasks.logs.reading.cache import Cache
from nbtasks.logs.reading.snapshot import SourceSnapshot, assemble, whole_read
from nbtasks.logs.reading.sources import ProblemRow
from nbtasks.logs.rows import Part

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from nbtasks.logs.tables.spend import Sums
    from nbtasks.logs.tables.table_set import TableSet
    from nbtasks.logs.text.reader import TextReader

_TURN_ON = (
    "Claude Code gives its newer models no task tools unless CLAUDE_CODE_ENABLE_TODO_TOOLS=1 is "
    "set; `nbtasks install claude-code` sets it."
)
_INSTEAD = "The prompts show the work by what was asked."


def describe_cost(by_model: list[Sums]) -> str:
    """The cost of some replies, such as "about $1.20", or "≥ $1.20, no price for my-model"."""
    costs = [row["cost_usd"] for row in by_model if row["cost_usd"] is not None]
    models = sorted(row["model"] or "unnamed" for row in by_model if row["is_unpriced"])
    facts = [f"no price for {one_line(', '.join(models), 100)}"] if models else []
    if costs or not models:
        is_floor = any(row["is_partial"] for row in by_model)
        facts.insert(0, ("" if is_floor else "about ") + dollars(fsum(costs), is_floor))
    return ", ".join(facts)


class LogContents:
    """A snapshot, perhaps narrowed to `only` one session, or cut off at the time `until`."""

    def __init__(
        self,
        snapshot: SourceSnapshot,
        store: Cache | None = None,
        only: str | None = None,
        until: float | None = None,
    ) -> None:
        self._snapshot, self._store, self._only, self.until = snapshot, store, only, until
        self.zone = snapshot.options.zone
        self._is_whole = only is None and until is None
        self._selections: dict[bytes, Selection] = {}

    def narrowed(self, session_id: str) -> LogContents:
        return LogContents(self._snapshot, None, session_id, self.until)

    def as_of(self, time: float) -> LogContents:
        return LogContents(self._snapshot, None, self._only, min(time, self.until or inf))

    def refreshed(self) -> LogContents:
        now = self._snapshot.refreshed()
        return self if now is self._snapshot else LogContents(now, None, self._only, self.until)

    def table(self, name: str) -> pa.Table:
        """A frame as Arrow. It also has the `INTERNAL_COLUMNS` of `tables/table_set.py`."""
        from nbtasks.logs.tables.table_set import problems_table

        return problems_table(self.problems()) if name == "problems" else self._tables.table(name)

    def frame(self, name: str) -> pd.DataFrame:
        """A table as a DataFrame, without the text that only the logs hold."""
        from nbtasks.frames.dataframes import to_frame

        return to_frame(ALL_LOG_FRAMES[name][1], self.table(name))

    def sums(self, *keys: str) -> list[Sums]:
        """Tokens and cost by columns of `usage`, or by any of `SPEND_BY`."""
        from nbtasks.logs.tables.spend import sum_usage

        return sum_usage(self.table("usage"), self.table("sessions"), keys, self.zone)

    def spend(self, keys: list[str]) -> list[Sums]:
        """In order of time if a period comes first, and else the costliest first."""
        rows = self.sums(*keys)
        if keys[0] not in SPEND_PERIODS:
            rows.sort(key=lambda row: inf if row["cost_usd"] is None else -row["cost_usd"])
        return rows

    def describe(self) -> str:
        table = self.table
        sessions, statuses = table("sessions"), Counter(table("tasks")["status"].to_pylist())
        nouns = (("sessions", "session"), ("prompts", "prompt"), ("tool_calls", "tool call"))
        lines = ["Logs: " + ", ".join(counted(len(table(name)), word) for name, word in nouns)]
        starts, ends = (sessions[n].drop_null().to_pylist() for n in ("started_at", "ended_at"))
        if starts:
            lines[0] += f", {min(starts):%Y-%m-%d %H:%M} to {max(ends):%Y-%m-%d %H:%M} UTC"
        if statuses:
            parts = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in statuses.items())
            lines.append(f"{counted(statuses.total(), 'task')}: {parts}")
        elif why := self.why_no_tasks():
            lines.append(why)
        if len(table("usage")):
            lines.append(self._describe_spend())
        if findings := Counter(table("findings")["finding"].to_pylist()):
            lines.append("Findings: " + ", ".join(f"{n:,} {rule}" for rule, n in findings.items()))
        if problems := len(table("problems")):
            lines.append(f"{counted(problems, 'problem')}: see `problems`")
        lines += ["Frames: " + ", ".join(LOG_FRAMES), "In detail: " + ", ".join(DETAIL_FRAMES)]
        return "\n  ".join(lines)

    def text_reader(self, sessions: Iterable[str] | None = None) -> TextReader:
        """Serves one request for text, or for a frame that is worked out on demand.

        Given `sessions`, it takes those one by one, each with any others that share its files.
        """
        from nbtasks.logs.text.reader import TextReader

        # A whole read keeps no selection, so that memory stays flat.
        select = self._snapshot.select if self._is_whole else self._select
        batches = in_batches(self._groups(), MIB) if sessions is None else self._beside(sessions)
        return TextReader(self._snapshot, (list(map(select, groups)) for groups in batches))

    def problems(self) -> list[ProblemRow]:
        return self._snapshot.problems()

    def session_ids(self) -> list[str]:
        """Oldest first."""
        if "_tables" in vars(self):
            return [name for name, _, _ in self._tables.contents.sessions]
        starts = {name: at for chosen in self.selections() for name, at in chosen.starts.items()}
        return sorted(starts, key=lambda name: (starts[name] or inf, self._snapshot.order[name]))

    def has_session(self, session_id: str) -> bool:
        group = self._snapshot.group_of.get(session_id)
        return group is not None and session_id in self._select(group).starts

    def sessions_starting(self, prefix: str) -> list[str]:
        return [n for n in self._snapshot.order if n.startswith(prefix) and self.has_session(n)]

    def has_times(self) -> bool:
        """False if there are sessions and none of them records a time."""
        found = False
        for selection in self.selections():
            if any(selection.starts.values()):
                return True
            found |= bool(selection.starts)
        return not found

    def selections(self) -> Iterator[Selection]:
        """The merged rows, group by group."""
        return map(self._select, self._groups())

    def tasks_of(self, session_id: str) -> list[Task]:
        """The main agent's tasks, without deleted ones. Nothing is attributed or priced."""
        history, session = self._session(session_id)
        tasks = (
            t for lg in history.ledgers(session) if lg.agent is None for t in lg.logged_tasks()
        )
        return [logged.value() for logged in tasks if logged.task.status != Status.DELETED]

    def children(self, session_id: str) -> list[str]:
        """The sessions that were forked from this one or launched by it, oldest first."""
        others = self._session(session_id)[0].sessions
        return [other.session for other in others if session_id in (other.parent, other.launcher)]

    def subagent_names(self, session_id: str) -> dict[str, str]:
        """What each subagent was launched to do."""
        from nbtasks.logs.history.attribution import launches

        launched = launches(self._session(session_id)[1]).items()
        return {agent: calls[0].summary or agent for agent, calls in launched if calls}

    def why_no_tasks(self, session_id: str | None = None) -> str | None:
        """Of one session, or of all. None if there are tasks."""
        import pyarrow.compute as pc

        def column(table: str, name: str) -> list[Any]:
            rows = self.table(table).select(["session_id", name])
            rows = rows.filter(pc.equal(rows["session_id"], session_id)) if session_id else rows
            return list(rows[name].to_pylist())

        agents, lists = set(column("sessions", "agent")), set(column("events", "list_id"))
        if not agents or not lists.isdisjoint(self.table("tasks")["list_id"].unique().to_pylist()):
            return None
        if lists:
            return f"No tasks are left: they were deleted. {_INSTEAD}"
        calls = zip(column("tool_calls", "tool"), column("tool_calls", "is_error"), strict=True)
        errors = [is_error for tool, is_error in calls if tool in TASK_TOOLS or tool in TODO_TOOLS]
        if not errors and agents == {"codex"}:
            return f"No tasks: Codex made no plan with update_plan. {_INSTEAD}"
        advice = f"{_TURN_ON} {_INSTEAD}" if agents & {None, "claude-code"} else _INSTEAD
        if not errors:
            return f"No tasks: no task tool was called. {advice}"
        if all(errors):
            return f"No tasks: every call to a task tool was refused. {advice}"
        return f"No tasks: the task tools were called, but no result shows a task. {_INSTEAD}"

    def _describe_spend(self) -> str:
        by_model = self.sums("model")
        amount, _, unpriced = describe_cost(by_model).partition(", ")
        if all(row["cost_usd"] is None for row in by_model):
            return f"Cost unknown: {describe_cost(by_model)}"
        outside = fsum(row["cost_usd"] or 0 for row in self.sums("task_id") if not row["task_id"])
        text = f"{amount.capitalize()} at list prices, {dollars(outside)} of it outside any task"
        return f"{text}; {unpriced}" if unpriced else text

    def _groups(self) -> list[Group]:
        if self._only is None:
            return self._snapshot.groups
        group = self._snapshot.group_of.get(self._only)
        return [group] if group else []

    def _select(self, group: Group) -> Selection:
        if group.key not in self._selections:
            chosen = self._snapshot.history(group).select(self._snapshot.options, self._only)
            self._selections[group.key] = chosen if self.until is None else chosen.as_of(self.until)
        return self._selections[group.key]

    def _beside(self, sessions: Iterable[str]) -> Iterator[list[Group]]:
        group_of, seen = self._snapshot.group_of, set[bytes]()
        for group in map(group_of.__getitem__, sessions):
            if group.key not in seen:
                beside = (group_of[one.session] for file, _ in group.members for one in file.links)
                new = {other.key: other for other in beside if other.key not in seen}
                seen.update(new)
                yield list(new.values())

    def _session(self, session_id: str) -> tuple[History, Part]:
        history = self._select(self._snapshot.group_of[session_id]).history
        return history, history[session_id]

    @cached_property
    def _tables(self) -> TableSet:
        if not self._is_whole:
            return assemble(self._snapshot, self._groups(), self._select, [], keeps_rows=True)
        tables = whole_read(self._snapshot, self._store)
        self._snapshot.tables = [tables]
        return tables
