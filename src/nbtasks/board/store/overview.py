"""The queries behind a view: pages, searches, the tree of subtasks, spend, pace and verdicts.

They are functions, not part of `Store`, so that a hook does not pay to import them.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from nbtasks.board.record import Record
from nbtasks.board.store.database import NO_LIMIT, in_batches, placeholders
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import NO_TASK
from nbtasks.core.events import Event
from nbtasks.core.task import UNFINISHED, Task


def page(
    store: Store,
    plan: str | None,
    statuses: Sequence[str],
    words: Sequence[str],
    *,
    first_plan: str,
    offset: int,
    limit: int | None,
) -> tuple[list[Record], int]:
    """Some tasks in order, and how many match. A plan of None means every plan, one by one.

    Each of the casefolded `words` must occur. The word `#7` also finds the task whose id is 7.
    """
    # The concatenation keeps the planner on the index that gives the order.
    where, values = f"WHERE status || '' IN ({placeholders(statuses)})", [*statuses]
    if plan is not None:
        where += " AND plan = ?"
        values.append(plan)
    for word in words:
        where += " AND (replace(words, ?, '') <> words OR '#' || lower(id) = ?)"
        values += [word, word]
    order, first = ("", ()) if plan else ("plan <> ?, plan, ", (first_plan,))
    records = store._records(
        f"{where} ORDER BY {order}position LIMIT ? OFFSET ?",
        (*values, *first, NO_LIMIT if limit is None else limit, offset),
    )
    if words:
        return records, store._sql(f"SELECT count(*) FROM nbtasks_tasks {where}", values)[0][0]
    return records, sum(n for status, n in store.status_counts(plan).items() if status in statuses)


class UsageSums(NamedTuple):
    """Sums over usage rows. Unknown figures are None, and a partial sum is only a floor."""

    calls: int
    errors: int
    tokens: int | None
    cost: float | None
    is_partial: bool


class TaskSummary(NamedTuple):
    """What the panel and `nbtasks list` both show of a task.

    `waits_for` are its unfinished blockers, and `stranded_behind` a failed task that it waits on,
    however indirectly. `subtasks` are those completed and all, at any depth. `spend` includes them.
    """

    task: Task
    parent: Task | None
    waits_for: list[Task]
    stranded_behind: Task | None
    subtasks: tuple[int, int] | None
    spend: UsageSums | None


# A cost is a floor if the meter says so, or if some of the work has no cost at all.
_SUMS = (
    "sum(n_tool_calls), sum(n_tool_errors), "
    "sum(input_tokens + output_tokens + coalesce(cache_read_tokens, 0)"
    " + coalesce(cache_write_tokens, 0)), sum(cost_usd), "
    "count(cost_usd) > 0 "
    "AND (max(is_partial) > 0"
    " OR count(cost_usd) < count(coalesce(input_tokens, nullif(n_tool_calls, 0))))"
)


def _with_descendants(ids: Sequence[str]) -> str:
    return (
        "WITH RECURSIVE below(top, id, status) AS ("
        f" SELECT parent, id, status FROM nbtasks_tasks WHERE parent IN ({placeholders(ids)})"
        " UNION SELECT top, t.id, t.status FROM below JOIN nbtasks_tasks t ON t.parent = below.id"
        ") "
    )


def _spend(store: Store, query: str, values: Sequence[str] = ()) -> dict[str, UsageSums]:
    # PostgreSQL sums whole numbers into decimals.
    return {
        key: UsageSums(int(calls), int(errors), None if n is None else int(n), cost, bool(partial))
        for key, calls, errors, n, cost, partial in store._sql(query, values)
    }


def summaries(store: Store, tasks: Sequence[Task]) -> list[TaskSummary]:
    known = {task.id: task for task in tasks}
    spent, subtasks = {}, {}
    for some in in_batches(list(known)):
        spent.update(_spend_with_subtasks(store, some))
        subtasks.update(_subtasks_done(store, some))
    named = {other for task in tasks for other in (*task.blocked_by, task.parent) if other}
    known |= {r.task.id: r.task for r in with_ids(store, list(named - known.keys()))}
    unfinished = {task.id for task in known.values() if task.status in UNFINISHED}
    stranded = store.stranded(None) if named else {}
    return [
        TaskSummary(
            task,
            known.get(task.parent or ""),
            [known[other] for other in task.blocked_by if {task.id, other} <= unfinished],
            stranded.get(task.id),
            subtasks.get(task.id),
            spent.get(task.id),
        )
        for task in tasks
    ]


def _spend_with_subtasks(store: Store, ids: Sequence[str]) -> dict[str, UsageSums]:
    """Deleted subtasks count, as they do for a budget."""
    own = f"SELECT task_id, task_id FROM nbtasks_usage WHERE task_id IN ({placeholders(ids)})"
    query = (
        f"SELECT top, {_SUMS} FROM (SELECT top, id FROM below UNION {own}) AS counted "
        "JOIN nbtasks_usage ON task_id = id GROUP BY top"
    )
    return _spend(store, _with_descendants(ids) + query, [*ids, *ids])


def spend_by_plan(store: Store) -> dict[str, UsageSums]:
    """With the work outside any task under `NO_TASK`."""
    return _spend(
        store,
        f"SELECT coalesce(plan, '{NO_TASK}'), {_SUMS} FROM nbtasks_usage "
        "LEFT JOIN nbtasks_tasks ON id = task_id GROUP BY 1",
    )


def spend_of_session(store: Store, session_id: str) -> UsageSums | None:
    query = f"SELECT session_id, {_SUMS} FROM nbtasks_usage WHERE session_id = ? GROUP BY 1"
    return _spend(store, query, [session_id]).get(session_id)


def _subtasks_done(store: Store, ids: Sequence[str]) -> dict[str, tuple[int, int]]:
    """How many are completed, of how many, at any depth."""
    query = (
        "SELECT top, count(CASE WHEN status = 'completed' THEN 1 END), count(*) FROM below "
        "WHERE status <> 'deleted' GROUP BY top"
    )
    return {top: (done, n) for top, done, n in store._sql(_with_descendants(ids) + query, ids)}


def sessions_of(store: Store, task_id: str, limit: int) -> list[str]:
    """Those that were metered on the task, the latest first."""
    query = "SELECT session_id FROM nbtasks_usage WHERE task_id = ? ORDER BY active_at DESC LIMIT ?"
    return [session for (session,) in store._sql(query, (task_id, limit))]


def latest_data(store: Store, kind: str, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The data of each task's latest event of this kind."""
    if not ids:
        return {}
    rows = store._sql(
        "SELECT task_id, data FROM nbtasks_events WHERE seq IN (SELECT max(seq) FROM nbtasks_events"
        f" WHERE kind = ? AND task_id IN ({placeholders(ids)}) GROUP BY task_id)",
        (kind, *ids),
    )
    return {task_id: json.loads(data) for task_id, data in rows}


def history_of_stopped(store: Store, ids: Sequence[str]) -> list[Event]:
    """The changes of state of those tasks that have been stopped or reopened, task by task."""
    return store._events(
        "WHERE kind IN ('created', 'status', 'interrupted', 'asked', 'answered', 'waited') "
        f"AND task_id IN (SELECT task_id FROM nbtasks_events WHERE task_id IN ({placeholders(ids)})"
        " AND (kind IN ('asked', 'waited', 'interrupted')"
        " OR (kind = 'status' AND (data LIKE ? OR data LIKE ?)))) "
        "ORDER BY task_id, seq",
        (*ids, '%"paused"%', '%"pending"%'),
    )


def outline(store: Store, plan: str) -> dict[str, str | None]:
    """Each task's parent by id, in order. Empty for a plan with no subtasks."""
    # The concatenation keeps the planner on the index of subtasks.
    nested = "SELECT 1 FROM nbtasks_tasks WHERE parent IS NOT NULL AND plan || '' = ? LIMIT 1"
    every = (
        "SELECT id, parent FROM nbtasks_tasks WHERE plan = ? AND status <> 'deleted' "
        "ORDER BY position"
    )
    return dict(store._sql(every, (plan,))) if store._sql(nested, (plan,)) else {}


def tree(parents: Mapping[str, str | None], folded: Collection[str] = ()) -> dict[str, int]:
    """Each task's depth by id, with subtasks after their parent unless that is `folded`."""
    below: defaultdict[str | None, list[str]] = defaultdict(list)
    for task_id, parent in parents.items():
        below[parent if parent in parents else None].append(task_id)
    depths, hidden = {}, set(folded)
    ahead = [(task_id, 0) for task_id in reversed(below[None])]
    while ahead:
        task_id, depth = ahead.pop()
        depths[task_id] = depth
        if task_id in below and task_id not in hidden:
            ahead += [(subtask, depth + 1) for subtask in reversed(below[task_id])]
    return depths


def with_ids(store: Store, ids: Sequence[str]) -> list[Record]:
    """In the order given."""
    by_id = {}
    for some in in_batches(ids):
        found = store._records(f"WHERE id IN ({placeholders(some)})", some)
        by_id.update({record.task.id: record for record in found})
    return [by_id[task_id] for task_id in ids if task_id in by_id]


def interrupted_by_plan(store: Store) -> dict[str, int]:
    where = "WHERE status = 'in_progress' AND takeable = 1"
    return dict(store._sql(f"SELECT plan, COUNT(*) FROM nbtasks_tasks {where} GROUP BY plan"))


def last_finished(store: Store, plan: str, limit: int) -> list[Record]:
    clauses = "WHERE finished_at IS NOT NULL AND plan || '' = ? ORDER BY finished_at DESC LIMIT ?"
    return store._records(clauses, (plan, limit))
