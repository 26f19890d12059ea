"""Add a whole list of tasks, as `%%tasks` and the plan tools do."""

from collections.abc import Iterable
from typing import NamedTuple

from nbtasks.board import history, invariants
from nbtasks.board.access import Access
from nbtasks.board.limits import checked_subject, optional_text
from nbtasks.board.lookup import TaskRef, find_again, is_live, once_named
from nbtasks.board.record import Record
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task


class Listed(NamedTuple):
    """One line of a plan that may be given again and again."""

    subject: str
    description: str | None = None
    done: bool = False
    # The subject of an earlier line, which this one is a subtask of.
    parent: str | None = None


def add_listed(
    access: Access, items: Iterable[Listed], parent: TaskRef | None = None
) -> list[Task]:
    """Add the new subjects in one write, and return them. Deleted and renamed ones stay so.

    Those that name no parent of their own go under `parent`.
    """
    checked = [
        Listed(
            checked_subject(item.subject),
            optional_text(item.description, "description"),
            item.done,
            item.parent and checked_subject(item.parent),
        )
        for item in items
    ]

    def add(tx: Transaction) -> list[Task]:
        added = []
        top = None if parent is None else find_again(tx.store, access.plan, parent).task
        listed: dict[str | None, Task | None] = {None: top}
        for subject, description, done, under in checked:
            known = tx.store.ever_named(access.plan, subject)
            above = listed[under]
            if known:
                record = once_named(tx.store, access.plan, subject) or known[-1]
            else:
                record = invariants.create(
                    tx, access.plan, subject, description=description, parent=above
                )
            if known and above and _may_adopt(tx, record, above):
                record = invariants.update(tx, record, parent=above)
            if description and is_live(record):
                record = tx.edit(record, description=description)
            if done and record.task.status == Status.PENDING and not record.day:
                record = tx.set_status(record, Status.COMPLETED)
            listed[subject] = record.task
            if not known:
                added.append(record.task)
        return added

    return access.write(add)


def _may_adopt(tx: Transaction, record: Record, parent: Task) -> bool:
    """Whether a newly indented line may become a subtask: not if a person has moved it."""
    task = record.task
    if tx.author.role != Role.PERSON or task.parent or not is_live(record):
        return False
    is_above = task.id in (other.id for other in (parent, *tx.store.ancestors(parent)))
    return not is_above and history.who_set_parent(tx.store, task) is None
