"""Hand the next task to a caller that will not stay around to hold it."""

from __future__ import annotations

from nbtasks.board.record import Record
from nbtasks.board.scope import Scope
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Status, Task


def start_next(scope: Scope) -> Task | None:
    def start(tx: Transaction) -> Record | None:
        record = tx.store.first_ready(scope.plan)
        # Dropping the token turns a late result from the last holder into a note.
        return record and tx.set_status(record, Status.IN_PROGRESS, attempt=True, token=None)

    record = scope.write(start)
    return record.task if record else None
