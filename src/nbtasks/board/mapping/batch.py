"""One run over a list of items, as the board sees it: what to start next, and what came of it."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nbtasks.board import checks, invariants, results
from nbtasks.board.access import Access
from nbtasks.board.claims import attempts, callers
from nbtasks.board.claims.claimant import caller_of, keep_lease_renewed
from nbtasks.board.claims.item import Item
from nbtasks.board.limits import fitted
from nbtasks.board.lookup import once_named, quoted
from nbtasks.board.mapping.call import Call, Ending
from nbtasks.board.record import Record
from nbtasks.board.store.base import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.events import Role
from nbtasks.core.result_data import Result
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line


def _is_suspect(record: Record | None) -> bool:
    """Its next crash would fail it, so it runs alone and cannot be blamed for another's."""
    return record is not None and record.crashes >= attempts.MAX_CRASHES - 1


class Batch:
    """An item is claimed only as it starts, so until then people and other runs can change it."""

    def __init__(
        self, access: Access, function: Callable[[Any], Any], items: Mapping[str, Any], retries: int
    ) -> None:
        self._access, self._function, self._retries = access, function, retries
        self._caller = callers.Caller()
        access.engine.callers.add(self._caller)
        # By token.
        self.running: dict[str, Item] = {}
        # The rest is by task id.
        self._arguments = access.write(lambda tx: self._add(tx, items)) if items else {}
        self._ended: Counter[str] = Counter()
        self._stopped: dict[str, str | None] = {}
        self._with_losses: dict[str, Ending] = {}
        # Nothing of ours is ready up to this position, while the board is still at this event.
        self._position, self._seq = float("-inf"), -1

    def _add(self, tx: Transaction, items: Mapping[str, Any]) -> dict[str, Any]:
        tx.asker, plan, arguments = tx.asker.at_work(), self._access.plan, {}
        for subject, argument in items.items():
            record = once_named(tx.store, plan, subject) or invariants.create(tx, plan, subject)
            if record.task.id in arguments:
                raise InvalidInput(
                    f"Two items name task {quoted(record.task)}, by its old and its new subject. "
                    "Nothing was run. Leave one out."
                )
            arguments[record.task.id] = argument
        return arguments

    def step(self, endings: Sequence[Ending], width: int) -> list[Call]:
        """In one commit, save what has ended, and start items until `width` are running."""
        over = {ending.token for ending in endings}
        busy = {item.task.id for token, item in list(self.running.items()) if token not in over}
        if not endings and (len(busy) >= width or not self._access.read(self._has_ready)):
            return []
        tokens = [os.urandom(8).hex() for _ in range(width - len(busy))]

        def change(tx: Transaction) -> tuple[list[Record], list[Item], float, int]:
            tx.asker = tx.asker.at_work()
            position = self._position if tx.head.seq == self._seq else float("-inf")
            ended = [self._end(tx, ending) for ending in endings]
            if any(r.is_takeable or tx.store.has_dependents(r.task.id) for r in ended):
                position = float("-inf")
            started: list[Item] = []
            some = list(busy)[:1]  # A suspect that runs is the only one.
            for token in () if any(map(_is_suspect, map(tx.store.get, some))) else tokens:
                record = self._next(tx.store, position, busy)
                is_suspect = _is_suspect(record)
                if record is None or (is_suspect and (busy or started)):
                    break
                position = record.position
                record = attempts.start(tx, record, token, supervised=True)
                started.append(Item(tx.head.board, record.task, token))
                if is_suspect:
                    break
            return ended, started, position, tx.head.seq

        self._stopped.update(
            (self.running[e.token].task.id, e.result) for e in endings if e.status is None
        )
        try:
            ended, started, self._position, self._seq = self._access.write(change)
            self.running.update((item.token, item) for item in started)
        except BaseException:  # The commit may have landed, with nobody left to do the work.
            self._release(tokens, "it was interrupted as it was taken", crashed=False)
            raise
        for ending, record in zip(endings, ended, strict=True):
            self._forget(ending, record.task)
        caller_of.update((item.token, self._caller) for item in started)
        if started:
            keep_lease_renewed(self._access.engine)
        return [Call(self._function, self._arguments[item.task.id], item) for item in started]

    def _has_ready(self, store: Store) -> bool:
        busy = {item.task.id for item in list(self.running.values())}
        return self._next(store, float("-inf"), busy) is not None

    def _next(self, store: Store, after: float, busy: set[str]) -> Record | None:
        for position in dict.fromkeys((after, float("-inf"))):
            for task_id in store.ready_ids(self._access.plan, position):
                if task_id in self._arguments and not (task_id in busy or task_id in self._stopped):
                    return store.get(task_id)
        return None

    def is_agents(self, ending: Ending) -> bool:
        """Whether an agent says that the item is completed, so that its checks apply."""
        by_agent = ending.agent is not None or self._access.asker.role == Role.AGENT
        return by_agent and ending.status == Status.COMPLETED

    def judged(self, ending: Ending) -> Ending:
        """Run the checks that are due, with the board unlocked."""
        if self.is_agents(ending):
            task_id = self.running[ending.token].task.id
            record = self._access.read(lambda store: store.get(task_id))
            if record and (record.task.check or ending.check):
                ending.verdict = checks.run(self._access, task_id, ending.result, ending.check)
        return ending

    def _end(self, tx: Transaction, ending: Ending) -> Record:
        token, status, result = ending.token, ending.status, ending.result
        task = self.running[token].task
        record = tx.store.get(task.id)
        if record is None:  # A backup was restored meanwhile.
            return Record(task)
        if status == Status.COMPLETED:
            record, refusal = self._complete(tx, record, ending)
            if refusal is None:
                return record
            status, result = Status.FAILED, fitted(refusal)
        is_ours = record.token == token and record.holder
        if status is None:
            reason = result or "it was stopped"
            return attempts.interrupt(tx, record, reason, crashed=False) if is_ours else record
        if is_ours and self._ended[task.id] < self._retries:
            record = tx.note(record, ending.traceback or result or "It failed.")
            return attempts.let_go(tx, record)
        record = tx.note(record, ending.traceback) if ending.traceback else record
        return attempts.finish(tx, record, token, status, result).record

    def _complete(
        self, tx: Transaction, record: Record, ending: Ending
    ) -> tuple[Record, str | None]:
        """The task, and what its check said if that failed."""
        asker, verdict, token, result = tx.asker, ending.verdict, ending.token, ending.result
        why = "" if verdict else "It was set as the item ended."
        if ending.agent is not None:
            tx.asker = asker._replace(role=Role.AGENT, actor=ending.agent, via="tools")
        outcome = attempts.finish(
            tx, record, token, Status.COMPLETED, result, verdict, stays=True, why_unchecked=why
        )
        tx.asker, record = asker, outcome.record
        if outcome.refusal and outcome.refusal.code == attempts.CHECK_FAILED:
            return record, f"Its check failed.\n{verdict.output if verdict else ''}".rstrip()
        if record.token == ending.token and record.holder:
            record = attempts.let_go(tx, record)
        return record, None

    def _forget(self, ending: Ending, task: Task) -> None:
        self._ended[task.id] += 1
        self._with_losses.pop(task.id, None)
        if isinstance(ending.result, Result) and ending.result.losses:
            self._with_losses[task.id] = ending
        for tell in self.running.pop(ending.token).on_end:
            tell(task)

    def is_over(self) -> bool:
        """Whether no item is ready or running, here or in another run."""

        def is_worked_on(record: Record) -> bool:
            caller = caller_of.get(record.token or "")
            is_active = record.is_held and not record.task.waiting
            is_elsewhere = caller is None or caller.works_elsewhere()
            return record.task.id in self._arguments and is_active and is_elsewhere

        def has_work(store: Store) -> bool:
            running = store.running(self._access.plan)
            return any(map(is_worked_on, running)) or self._has_ready(store)

        return not self.running and not self._access.read(has_work)

    def give_up(self, tokens: Iterable[str], error: BaseException, *, crashed: bool) -> None:
        """Have these items handed out again."""
        self._release(
            tokens, f"its map ended in {fitted(callers.describe(error), 300)}", crashed=crashed
        )
        with suppress(NbtasksError):  # It stays queued for the next call.
            self._access.engine.write(lambda tx: None, quiet=True)

    def _release(self, tokens: Iterable[str], reason: str, *, crashed: bool) -> None:
        for token in list(tokens):
            self._access.engine.releases.append(attempts.Release(token, reason, crashed))

    def outcome(self) -> list[Task]:
        """The items' tasks in the items' order, with the values that only this run has."""
        found = self._access.read(lambda store: list(map(store.get, self._arguments)))
        tasks = [record.task for record in found if record]
        for reason in set(filter(None, self._stopped.values())):
            print(reason, file=sys.stderr)
        if failed := [task for task in tasks if task.status == Status.FAILED]:
            print(_failures(failed, len(tasks)), file=sys.stderr)
        warned: set[str] = set()
        for position, task in enumerate(tasks):
            if task.status == Status.DELETED:  # Its row only keeps the others beside their items.
                tasks[position] = task._replace(data=None)
            elif (ending := self._with_losses.get(task.id)) and task.data is not None:
                tasks[position] = task._replace(data=task.data | ending.unkept)
                if isinstance(ending.result, Result) and ending.result.losses.keys() - warned:
                    warned.update(ending.result.losses)
                    results.warn_of_loss(task, ending.result, 4)
        return tasks


def _failures(failed: Sequence[Task], total: int) -> str:
    first = failed[0]
    return (
        f"{len(failed)} of {total} failed. The first is task {quoted(first)}: "
        f"{one_line(first.result or '', 200)!r}.\nA failed item runs again only after "
        f"board.reopen({first.id!r}), or board.reset() for the whole plan."
    )
