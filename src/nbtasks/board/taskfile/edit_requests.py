"""Uncertain edits of the task file, as requests in the inbox. A task has at most one."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from nbtasks.board import invariants
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.taskfile.escape import text_digest
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import YES, Request, Status

# New values of a task's fields, and `add_notes`, `remove_notes` and `order`. `problem` says why
# something else in the entry cannot be applied at all. `if_pasted` is the edit that was open when
# the entry was cut. The keys are part of the store's format.
Edit = dict[str, Any]

_FIELDS = ("subject", "description", "owner", "plan", "blocked_by", "parent")


def ask(tx: Transaction, task_id: str, edit: Edit, title: str) -> None:
    """Make this the task's open edit. `title` is that of an entry that may be the task's."""
    # Compared as JSON, in which a tuple is a list.
    if json.loads(json.dumps(edit)) != supervision.open_edit(tx.store, task_id):
        # The new request gets a new id, so that a late `yes` applies nothing unseen.
        supervision.withdraw_edit(tx.store, task_id, tx.now)
        if edit:
            _add(tx, task_id, edit, title and text_digest(title))


def tell(tx: Transaction, problem: str) -> None:
    """Explain something that is about no one task, unless the inbox already does."""
    if all(request.text != problem for request in supervision.open_requests(tx.store)):
        _add(tx, None, {"problem": problem}, "")


def _add(tx: Transaction, task_id: str | None, edit: Edit, digest: str) -> None:
    options = (YES, "no") if edit.keys() - {"problem"} else ()
    text = "\n".join(_sentence(name, edit[name]) for name in edit if name != "if_pasted")
    number = supervision.next_request_id(tx.store)
    request = Request(number, "edit", task_id, text, options, tx.author.actor, tx.now)
    supervision.add_request(tx.store, request._replace(digest=digest), edit)


def _sentence(name: str, value: Any) -> str:
    label = {"subject": "title", "blocked_by": "blockers"}.get(name, name)
    match name:
        case "problem":
            return str(value)
        case "status" if value == Status.DELETED:
            return "Its entry was removed. Delete the task?"
        case "status":
            return f"Mark it as {value.replace('_', ' ')}?"
        case "add_notes" | "remove_notes":
            verb = "Add" if name == "add_notes" else "Remove"
            return "\n".join(f"{verb} the note “{note}”?" for note in value)
        case "order":
            return f"Put the pending tasks back in the order {', '.join(value)}?"
        case _ if not value:
            return f"Clear its {label}?"
    return f"Change its {label} to “{', '.join(value) if name == 'blocked_by' else value}”?"


def apply(tx: Transaction, record: Record, edit: Edit) -> None:
    if record.task.status == Status.DELETED and edit.keys() - {"problem"}:
        record = invariants.reopen(tx, record)
    record = invariants.update(tx, record, **{f: edit[f] for f in _FIELDS if f in edit})
    if removed := edit.get("remove_notes"):
        record = tx.edit(record, notes=tuple(n for n in record.task.notes if n not in removed))
    for note in edit.get("add_notes", ()):
        record = tx.note(record, note)
    if "status" in edit:
        tx.set_status(record, Status(edit["status"]), edit.get("result"))
    elif "result" in edit:
        tx.edit(record, result=edit["result"])
    put_in_order(tx, edit.get("order", ()))


def put_in_order(tx: Transaction, ids: Sequence[str]) -> None:
    for later_id, task_id in pairwise(reversed(ids)):
        record, later = tx.store.get(task_id), tx.store.get(later_id)
        is_pair = record and later and record.task.plan == later.task.plan
        if record and later and is_pair and record.position > later.position:
            invariants.move(tx, record, later)
