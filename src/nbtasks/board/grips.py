"""The holds that one object has taken, as its own process sees them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nbtasks.board import cells, holds
from nbtasks.board.leases import keep_renewed
from nbtasks.board.record import Record
from nbtasks.board.scope import Scope
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksError
from nbtasks.core.task import Status, Task

# Who took each hold that is open in this process, by token.
callers: weakref.WeakValueDictionary[str, cells.Caller] = weakref.WeakValueDictionary()


class Grip(NamedTuple):
    token: str
    attempt: int
    caller: cells.Caller


class Grips:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.by_task: dict[str, list[Grip]] = {}

    def take(self, choose: Callable[[Transaction, str], Record | None]) -> Record | None:
        """Run `choose`, which may hold a task by the token that it is given."""
        token, caller = holds.new_token(), cells.Caller()
        engine = self._scope.engine
        try:
            record = self._scope.write(lambda tx: choose(tx, token))
            if record is not None:
                self._remember(record, caller)
        except BaseException:  # The commit may have landed, with nobody left to do the work.
            engine.releases.append(holds.Release(token, "it was interrupted as it was taken"))
            raise
        return record

    def _remember(self, record: Record, caller: cells.Caller) -> None:
        token, engine = record.token, self._scope.engine
        assert token is not None
        others = [grip for grip in self.by_task.get(record.task.id, []) if grip.token != token]
        self.by_task[record.task.id] = [*others, Grip(token, record.task.attempts, caller)]
        callers[token] = caller

        def release(reason: str, crashed: bool) -> None:
            engine.releases.append(holds.Release(token, reason, crashed))
            with suppress(NbtasksError):  # It stays queued for the next call.
                engine.write(lambda tx: None, quiet=True)

        cells.watch(token, caller, release)
        keep_renewed(engine)

    def finish(
        self,
        locate: Callable[[Transaction], Record],
        status: Status,
        result: str | None,
        attempt: int | None = None,
    ) -> Task:
        """Complete or fail a task: as its holder if we took it, else as anyone may."""

        def change(tx: Transaction) -> tuple[Record, Grip | None]:
            record = locate(tx)
            grip = self._grip_on(record.task.id, attempt)
            if grip and not self._moved_on(record, grip):
                return holds.settle(tx, record, grip.token, status, result), grip
            if record.task.status == Status.DELETED:
                return holds.late_result(tx, record, status, result), grip
            return tx.set_status(record, status, result), grip

        record, grip = self._scope.write(change)
        if grip:
            self.drop(record.task.id, grip.token)
        return record.task

    @staticmethod
    def _moved_on(record: Record, grip: Grip) -> bool:
        # A later hold that has itself been given up leaves nobody whose work we could overrule.
        return record.token != grip.token and record.is_takeable

    def _grip_on(self, task_id: str, attempt: int | None) -> Grip | None:
        grips = self.by_task.get(task_id, [])[::-1]
        return min(
            grips,
            key=lambda grip: (grip.attempt != attempt, not grip.caller.is_current()),
            default=None,
        )

    def drop(self, task_id: str, token: str) -> None:
        cells.forget(token)
        if left := [grip for grip in self.by_task.pop(task_id, []) if grip.token != token]:
            self.by_task[task_id] = left


def claim_next(tx: Transaction, plan: str, token: str) -> Record | None:
    record = tx.store.first_ready(plan)
    return record and holds.take(tx, record, token)
