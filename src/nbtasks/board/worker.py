"""An agent that works through a plan by subject, one task at a time."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from nbtasks.board import holds
from nbtasks.board.engine import Engine
from nbtasks.board.grips import Grip, Grips, claim_next
from nbtasks.board.limits import checked_result, checked_subject, optional_text
from nbtasks.board.lookup import named, not_found
from nbtasks.board.record import Record
from nbtasks.board.scope import Scope
from nbtasks.board.store.base import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Status, Task
from nbtasks.core.text import storable


class Listed(NamedTuple):
    """One line of a plan that may be given again and again."""

    subject: str
    description: str | None = None
    done: bool = False


def add_listed(scope: Scope, items: Iterable[Listed]) -> list[Task]:
    """Add the new subjects in one write, and return them. Deleted and renamed ones stay so."""
    checked = [
        Listed(checked_subject(subject), optional_text(description, "description"), done)
        for subject, description, done in items
    ]

    def add(tx: Transaction) -> list[Task]:
        added = []
        for subject, description, done in checked:
            known = tx.store.ever_named(scope.plan, subject)
            record = known[-1] if known else tx.create(scope.plan, subject, description=description)
            if description and record.task.status != Status.DELETED:
                record = tx.edit(record, description=description)
            if done and record.task.status == Status.PENDING and not record.day:
                record = tx.set_status(record, Status.COMPLETED)
            if not known:
                added.append(record.task)
        return added

    return scope.write(add)


class Worker:
    """Its holds end with it, so that a cell which replaces the object frees the old one's task."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._grips = Grips(scope)
        self._taking = threading.Lock()
        weakref.finalize(self, _release_all, scope.engine, self._grips.by_task).atexit = False

    def take(self) -> Task | None:
        """The task that it holds, or else the next one, which it then holds."""

        def choose(tx: Transaction, token: str) -> Record | None:
            held = self._held(tx.store)
            return held[0] if held else claim_next(tx, self.scope.plan, token)

        with self._taking:
            record = self._grips.take(choose)
        return record.task if record else None

    def _held(self, store: Store) -> list[Record]:
        tokens = {grip.token for grips in list(self._grips.by_task.values()) for grip in grips}
        held = store.held_by(holds.this_process()) if tokens else []
        return [record for record in held if record.token in tokens]

    def finish(self, subject: str, status: Status, result: object = None) -> Task:
        """Complete or fail by subject. The task comes back unchanged but for a note if late."""
        text = checked_result(result)
        return self._grips.finish(lambda tx: self.find(tx.store, subject), status, text)

    def find(self, store: Store, subject: str) -> Record:
        """By exact subject, also one that a person has since renamed or deleted."""
        plan, subject = self.scope.plan, storable(subject).strip()
        known = store.ever_named(plan, subject)
        ours = [record for record in known if record.task.id in self._grips.by_task]
        if not known:
            raise not_found(store, plan, subject)
        return ours[0] if ours else named(store, plan, subject) or known[-1]

    def tasks(self) -> list[tuple[Task, bool]]:
        """The plan in order, each task with whether this worker holds it."""

        def query(store: Store) -> list[tuple[Task, bool]]:
            held = {record.task.id for record in self._held(store)}
            return [(r.task, r.task.id in held) for r in store.in_plan(self.scope.plan)]

        return self.scope.read(query)


def _release_all(engine: Engine, by_task: dict[str, list[Grip]]) -> None:
    # The garbage collector can call this in the middle of a write, so it only leaves word.
    for grips in list(by_task.values()):
        for grip in grips:
            engine.releases.append(holds.Release(grip.token, "its plan tools were discarded"))
