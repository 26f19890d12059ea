"""What supervising agents stores: requests to a person, sessions' states, and accepted checks."""

import json
from datetime import datetime
from typing import Any, Literal, NamedTuple

from nbtasks.board.store.database import Database, to_json
from nbtasks.board.store.queries import Store
from nbtasks.core.task import YES, Request

# Starts the key of a permission that a delegated run waits for, having no terminal to ask in.
DELEGATED_CALL = "delegated call"
# The stored value that `pause_all` sets.
ALL_PAUSED = "all_paused"
_OPEN_EDIT = "task_id = ? AND kind = 'edit' AND state = 'open'"


def _requests(store: Database, where: str, *values: object) -> list[Request]:
    return list(map(_decoded, store._select(Request, f"nbtasks_requests WHERE {where}", *values)))


def _decoded(row: Any) -> Request:
    options = json.loads(row.options)
    options = options["options"] if isinstance(options, dict) else options
    return Request(*row)._replace(
        options=tuple(options), asked_at=datetime.fromisoformat(row.asked_at)
    )


def is_in_terminal(request: Request) -> bool:
    """Whether it only shows a client's own dialog, which the inbox cannot answer."""
    return request.kind == "permission" and not request.digest.startswith(DELEGATED_CALL)


def get_request(store: Database, request_id: int) -> Request | None:
    return next(iter(_requests(store, "id = ?", request_id)), None)


def open_requests(store: Database, task_id: str | None = None) -> list[Request]:
    """Those of one task, or else of the whole board, oldest first."""
    if task_id is None:
        return _requests(store, "state = 'open' ORDER BY id")
    return _requests(store, "state = 'open' AND task_id = ? ORDER BY id", task_id)


def same_request(store: Database, task_id: str | None, kind: str, digest: str) -> Request | None:
    """An earlier request for the same thing that is open, or whose answer is still unused."""
    of_task, values = ("IS NULL", ()) if task_id is None else ("= ?", (task_id,))
    where = f"task_id {of_task} AND digest = ? AND kind = ? AND state IN ('open', 'answered')"
    return next(iter(_requests(store, where, *values, digest, kind)), None)


def count_refused(store: Database, session_id: str, first_id: int) -> int:
    """How many calls of a session a person has refused, from one request on."""
    asked = _requests(store, "id >= ? AND session_id = ?", first_id, session_id)
    calls = (request for request in asked if request.kind in ("permission", "approval"))
    return sum(request.answer not in (None, YES) for request in calls)


def next_request_id(store: Database) -> int:
    return int(store._sql("SELECT coalesce(max(id), 0) + 1 FROM nbtasks_requests")[0][0])


def add_request(store: Database, request: Request, edit: dict[str, Any] | None = None) -> None:
    options = {"options": request.options, "edit": edit} if edit else request.options
    as_text: dict[str, Any] = {
        "options": to_json(options),
        "asked_at": request.asked_at.isoformat(),
    }
    store._insert("nbtasks_requests", request._replace(**as_text))


def close_request(store: Database, request: Request, at: datetime) -> None:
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
    found = _requests(store, "kind = 'edit' AND digest = ? ORDER BY id DESC LIMIT 1", digest)
    return found[0].task_id if found else None


def use_answer(store: Database, request_id: int) -> bool:
    """Mark an answer as used. False if someone else used it first."""
    request = get_request(store, request_id)
    store._sql("UPDATE nbtasks_requests SET state = 'spent' WHERE id = ?", (request_id,))
    return request is not None and request.state == "answered"


def forget_answers(store: Database, task_id: str, *, even_refusals: bool) -> None:
    """Have what was answered on a task asked again."""
    which = "" if even_refusals else " AND (kind = 'question' OR answer IN ('yes', 'always'))"
    query = "UPDATE nbtasks_requests SET state = 'spent' WHERE task_id = ? AND state = 'answered'"
    store._sql(query + which, (task_id,))


def forget_budget_answers(store: Database, task_id: str) -> None:
    query = "UPDATE nbtasks_requests SET state = 'spent' WHERE task_id = ? AND state = 'answered'"
    store._sql(f"{query} AND kind = 'budget'", (task_id,))


def is_all_paused(store: Store) -> bool:
    return bool(store.value(ALL_PAUSED))


SessionState = Literal["working", "waiting", "idle", "ended"]


class StoredSession(NamedTuple):
    """Its activity and cost are in the usage rows of its id."""

    id: str
    agent: str
    site: str
    # The plan that mirrors its list, once it has one.
    plan: str | None
    # Its process, if that is known.
    holder: str | None
    state: SessionState
    prompt: str | None
    started_at: float
    # When `state` last changed.
    active_at: float


def get_session(store: Database, session_id: str) -> StoredSession | None:
    rows = store._select(StoredSession, "nbtasks_sessions WHERE id = ?", session_id)
    return rows[0] if rows else None


def put_session(store: Database, row: StoredSession) -> None:
    store._insert("nbtasks_sessions", row, keys=1)


def live_sessions(store: Database, limit: int = 50) -> list[StoredSession]:
    """Those that have not ended, the latest first."""
    source = "nbtasks_sessions WHERE state <> 'ended' ORDER BY active_at DESC LIMIT ?"
    return store._select(StoredSession, source, limit)


def accept_check(store: Database, task_id: str, folder: str, command: str) -> None:
    store._sql(
        "INSERT INTO nbtasks_accepted_checks VALUES (?, ?, ?) "
        "ON CONFLICT (task_id, folder) DO UPDATE SET command = excluded.command",
        (task_id, folder, command),
    )


def is_check_accepted(store: Database, task_id: str, folder: str, command: str) -> bool:
    query = "SELECT command FROM nbtasks_accepted_checks WHERE task_id = ? AND folder = ?"
    return any(accepted == command for (accepted,) in store._sql(query, (task_id, folder)))
