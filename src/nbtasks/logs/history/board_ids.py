"""Give a mirrored session's tasks the ids that they have on the board."""

from __future__ import annotations

from nbtasks.logs.history.ledger import Ledger, LoggedTask
from nbtasks.logs.rows import Mark


def rename(ledgers: list[Ledger], marks: list[Mark]) -> None:
    """Give a mirrored session's tasks the ids that they have on the board.

    Each mark has a call's id, and the client's id, subject and board id of the tasks it changed.
    A task that the board never saw gets an id that none of the board's can be taken for.
    """
    by_call = {mark.data["call"]: mark.data["tasks"] for mark in marks}
    for ledger in [ledger for ledger in ledgers if ledger.kind != "plan"]:
        tasks, used = ledger.logged_tasks(), set()
        for logged in reversed(tasks):
            logged.board_id = _board_id(logged, by_call)
            name = logged.board_id or f"unmirrored-{logged.id}"
            logged.id = f"{name}~{logged.id}" if name in used else name
            used.add(name)
        ids = {logged.task.id: logged.id for logged in tasks}
        for logged in tasks:
            blockers = tuple(ids.get(other, other) for other in logged.task.blocked_by)
            task = logged.task._replace(blocked_by=blockers)
            logged.changes[-1] = logged.changes[-1]._replace(task=task)


def _board_id(logged: LoggedTask, by_call: dict[str, list[list[str]]]) -> str | None:
    """Todos have no ids of their own, so the two sides may have numbered them differently."""
    for change in reversed(logged.changes):
        rows = by_call.get(change.call_id or "", [])
        if logged.ledger.kind == "todos":
            rows = [row for row in rows if row[1] == change.task.subject]
        same = [row for row in rows if row[0] == change.task.id]
        if found := same or (rows if logged.ledger.kind == "todos" else []):
            return found[0][2]
    return None
