"""What the task file and the daily notes ask for. No query here grows with the board's age."""

import json
from collections.abc import Iterator
from typing import Any

from nbtasks.board.record import Record
from nbtasks.board.store.tasks import TaskQueries
from nbtasks.core.task import FINISHED, Status

_BATCH = 12


def own_tasks(store: TaskQueries, status: Status, *, takeable: bool) -> Iterator[Record]:
    """Tasks of the plans that are not mirrored, in order. It is cheap to stop early."""
    where = "status = ? AND takeable = ? AND mirrored IS NULL"
    return _in_order(store, where, status.value, int(takeable))


def unfinished_in(store: TaskQueries, plan: str) -> Iterator[Record]:
    return _in_order(store, "plan = ? AND status IN ('pending', 'in_progress', 'paused')", plan)


def _in_order(store: TaskQueries, where: str, *values: object) -> Iterator[Record]:
    clauses, offset = f"WHERE {where} ORDER BY position LIMIT {_BATCH} OFFSET ?", 0
    while True:
        batch = store._records(clauses, (*values, offset))
        yield from batch
        if len(batch) < _BATCH:
            return
        offset += _BATCH


def latest_mirrors(store: TaskQueries, since: float, limit: int) -> list[str]:
    """The mirrored plans with work left that were active since then, the latest first."""
    query = (
        "SELECT name FROM nbtasks_plans WHERE unfinished = 1 AND mirrored = 1 "
        "AND active_at >= ? ORDER BY active_at DESC LIMIT ?"
    )
    return [name for (name,) in store._sql(query, (since, limit))]


def first_open_requests(
    store: TaskQueries, limit: int
) -> list[tuple[int, str, str | None, str, int]]:
    """Each one's id, kind, task and text, and how many are open in all, but for edits."""
    query = (
        "SELECT id, kind, task_id, substr(text, 1, 4000), count(*) OVER () "
        "FROM nbtasks_requests WHERE state = 'open' AND kind <> 'edit' ORDER BY id LIMIT ?"
    )
    return list(store._sql(query, (limit,)))


def since_last_finish(store: TaskQueries, task_id: str, seq: int) -> list[dict[str, Any]] | None:
    """The data of the note and job events of the run that finished at `seq`.

    None if it was the task's first run.
    """
    query = (
        "SELECT seq, data FROM nbtasks_events WHERE task_id = ? AND kind = 'status' "
        f"AND seq < ? ORDER BY seq DESC LIMIT {_BATCH}"
    )
    before = seq
    while rows := store._sql(query, (task_id, before)):
        for before, data in rows:
            if json.loads(data)["status"] in FINISHED:
                found = store._sql(
                    "SELECT data FROM nbtasks_events WHERE task_id = ? "
                    "AND kind IN ('note', 'job') AND seq > ? AND seq < ? ORDER BY seq",
                    (task_id, before, seq),
                )
                return [json.loads(text) for (text,) in found]
    return None
