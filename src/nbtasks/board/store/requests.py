"""Requests to a person. `Transaction` writes them, and `edit_requests` those of the kind `edit`."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from nbtasks.board.store.database import Database, placeholders, to_json
from nbtasks.core.request import Request

_COLUMNS = ", ".join(Request._fields)
_OPEN_EDIT = "task_id = ? AND kind = 'edit' AND state = 'open'"


def _select(store: Database, clauses: str, values: Sequence[object] = ()) -> list[Request]:
    rows = store._sql(f"SELECT {_COLUMNS} FROM nbtasks_requests {clauses}", values)
    return [
        request._replace(options=_options(row[4]), asked_at=datetime.fromisoformat(row[6]))
        for row in rows
        for request in [Request(*row)]
    ]


def _options(stored: str) -> tuple[str, ...]:
    decoded = json.loads(stored)
    return tuple(decoded["options"] if isinstance(decoded, dict) else decoded)


def get(store: Database, request_id: int) -> Request | None:
    return next(iter(_select(store, "WHERE id = ?", (request_id,))), None)


def open_requests(store: Database, task_id: str | None = None) -> list[Request]:
    """Those of one task, or else of the whole board, oldest first."""
    if task_id is None:
        return _select(store, "WHERE state = 'open' ORDER BY id")
    return _select(store, "WHERE state = 'open' AND task_id = ? ORDER BY id", (task_id,))


def same_as(store: Database, task_id: str | None, kind: str, digest: str) -> Request | None:
    """An earlier request for the same thing that is open, or whose answer is still unused."""
    of_task, values = ("IS NULL", ()) if task_id is None else ("= ?", (task_id,))
    clauses = (
        f"WHERE task_id {of_task} AND digest = ? AND kind = ? AND state IN ('open', 'answered')"
    )
    return next(iter(_select(store, clauses, (*values, digest, kind))), None)


def next_id(store: Database) -> int:
    return int(store._sql("SELECT coalesce(max(id), 0) + 1 FROM nbtasks_requests")[0][0])


def add(store: Database, request: Request, edit: dict[str, Any] | None = None) -> None:
    options = {"options": request.options, "edit": edit} if edit else request.options
    encoded = {"options": to_json(options), "asked_at": request.asked_at.isoformat()}
    row = list((request._asdict() | encoded).values())
    store._sql(f"INSERT INTO nbtasks_requests ({_COLUMNS}) VALUES ({placeholders(row)})", row)


def close(store: Database, request: Request, at: datetime) -> None:
    store._sql(
        "UPDATE nbtasks_requests SET state = ?, answer = ?, answered_by = ?, answered_at = ? "
        "WHERE id = ?",
        (request.state, request.answer, request.answered_by, at.isoformat(), request.id),
    )


def open_edit(store: Database, task_id: str) -> dict[str, Any]:
    """What `yes` to the task's open `edit` request would change. Empty if it has none."""
    rows = store._sql(f"SELECT options FROM nbtasks_requests WHERE {_OPEN_EDIT}", (task_id,))
    return json.loads(rows[0][0])["edit"] if rows else {}


def withdraw_edit(store: Database, task_id: str, at: datetime) -> None:
    query = f"UPDATE nbtasks_requests SET state = 'withdrawn', answered_at = ? WHERE {_OPEN_EDIT}"
    store._sql(query, (at.isoformat(), task_id))


def task_of_edit(store: Database, digest: str) -> str | None:
    """The task of the latest `edit` request with this digest, open or not."""
    found = _select(store, "WHERE kind = 'edit' AND digest = ? ORDER BY id DESC LIMIT 1", (digest,))
    return found[0].task_id if found else None


def spend(store: Database, request_id: int) -> bool:
    """Mark an answer as used. False if someone else used it first."""
    request = get(store, request_id)
    store._sql("UPDATE nbtasks_requests SET state = 'spent' WHERE id = ?", (request_id,))
    return request is not None and request.state == "answered"


def forget_refusals(store: Database, task_id: str) -> None:
    """Let a task's refused calls and budgets be asked for again."""
    store._sql(
        "UPDATE nbtasks_requests SET state = 'spent' WHERE task_id = ? AND state = 'answered' "
        "AND kind <> 'question' AND answer <> 'yes'",
        (task_id,),
    )
