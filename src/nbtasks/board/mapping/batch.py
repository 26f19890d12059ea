"""One run over a list of items: what to start next, calling the function, and what came of it."""

import inspect
import os
import pickle
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nbtasks.board import attempts, checks, claims, invariants, results
from nbtasks.board.access import Access
from nbtasks.board.claims import Item, caller_of, current_item, keep_lease_renewed
from nbtasks.board.history import Verdict
from nbtasks.board.limits import fitted
from nbtasks.board.lookup import once_named, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput, NbtasksError, Stopped, describe_error
from nbtasks.core.events import Role
from nbtasks.core.result_data import Result
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line

_TRACEBACK_CHARACTERS = 20_000


@dataclass
class ItemEnding:
    """How an attempt ended. With no `status` it was cut short, and `result` says why.

    `unkept` has the values that the board cannot keep, for this run's DataFrame.
    """

    token: str
    status: Status | None = None
    result: str | None = None
    traceback: str | None = None
    unkept: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    check: Callable[[Task, str | None], object] | None = None
    verdict: Verdict | None = None

    def returned(self, value: object) -> None:
        self.status = Status.COMPLETED
        if value is None:
            return
        fields = results.fields_of(value)
        given = {"value": value} if fields is None else fields
        result = results.with_data(given, results.result_of(value) if fields is None else None)
        self.result, self.unkept = result, {key: given[key] for key in result.losses}

    def raised(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "contextlib"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        half = _TRACEBACK_CHARACTERS // 2
        if text[2 * half :]:
            text = f"{excerpt(text, half)}\n…\n{excerpt(text, half, -half)}"
        self.traceback = fitted(text)
        self.status, self.result = Status.FAILED, fitted(describe_error(error))

    def __getstate__(self) -> dict[str, Any]:
        # What cannot be pickled must not take the rest of the result with it.
        unkept = {key: value for key, value in self.unkept.items() if _can_pickle(value)}
        check = self.check if _can_pickle(self.check) else _check_left_behind
        return vars(replace(self, unkept=unkept, check=check))


def _can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True


def _check_left_behind(task: Task, result: str | None) -> None:
    raise InvalidInput("The agent's check cannot be pickled. Define it at the top of a module.")


class ItemCall:
    """No dataclass or tuple, which Dask would take apart in search of its own keys."""

    def __init__(self, function: Callable[[Any], Any], argument: object, item: Item) -> None:
        self.function, self.argument, self.item = function, argument, item

    @contextmanager
    def _running(self) -> Iterator[ItemEnding]:
        item, ending = self.item, ItemEnding(self.item.token)
        reset = current_item.set(item)
        try:
            yield ending
        except Stopped as stopped:
            item.stopped = str(stopped)
        except (Exception, SystemExit) as error:
            ending.raised(error)
        finally:
            current_item.reset(reset)
        ending.agent, ending.check = item.agent, item.check
        if item.stopped:  # Some frameworks swallow `Stopped`, or wrap it.
            ending.status, ending.result = None, fitted(item.stopped)
        elif item.reported and ending.status == Status.COMPLETED:
            ending.status, said = item.reported
            ending.result = said if ending.status == Status.FAILED else ending.result or said

    def run(self) -> ItemEnding:
        """Raises `InvalidInput` for a mistake in the call of `map`, which fails no item."""
        value = None
        with self._running() as ending:
            value = self.function(self.argument)
            ending.returned(value)
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidInput("The function returned a coroutine. Use await board.amap(...).")
        return ending

    async def run_async(self) -> ItemEnding:
        with self._running() as ending:
            value = self.function(self.argument)
            ending.returned(await value if inspect.isawaitable(value) else value)
        return ending


def _has_crashed_before(record: Record | None) -> bool:
    """Its next crash would fail it, so it runs alone and cannot be blamed for another's."""
    return record is not None and record.crashes >= attempts.MAX_CRASHES - 1


class Batch:
    """An item is claimed only as it starts, so until then people and other runs can change it."""

    def __init__(
        self, access: Access, function: Callable[[Any], Any], items: Mapping[str, Any], retries: int
    ) -> None:
        self._access, self._function, self._retries = access, function, retries
        self._caller = claims.Caller()
        access.engine.callers.add(self._caller)
        # By token.
        self.running: dict[str, Item] = {}
        # The rest is by task id.
        self._arguments = access.write(lambda tx: self._add(tx, items)) if items else {}
        self._ended: Counter[str] = Counter()
        self._stopped: dict[str, str | None] = {}
        self._with_losses: dict[str, ItemEnding] = {}
        # Where the search for a ready item resumes, valid while the board is at event `_seq`.
        self._position, self._seq = float("-inf"), -1

    def _add(self, tx: Transaction, items: Mapping[str, Any]) -> dict[str, Any]:
        tx.author, plan, arguments = tx.author.at_work(), self._access.plan, {}
        for subject, argument in items.items():
            record = once_named(tx.store, plan, subject) or invariants.create(tx, plan, subject)
            if record.task.id in arguments:
                raise InvalidInput(
                    f"Two items name task {quoted(record.task)}, by its old and its new subject. "
                    "Nothing was run. Leave one out."
                )
            arguments[record.task.id] = argument
        return arguments

    def step(self, endings: Sequence[ItemEnding], width: int) -> list[ItemCall]:
        """In one commit, save what has ended, and start items until `width` are running."""
        over = {ending.token for ending in endings}
        busy = {item.task.id for token, item in list(self.running.items()) if token not in over}
        if not endings and (len(busy) >= width or not self._access.read(self._has_ready)):
            return []
        tokens = [os.urandom(8).hex() for _ in range(width - len(busy))]

        def change(tx: Transaction) -> tuple[list[Record], list[Item], float, int]:
            tx.author = tx.author.at_work()
            position = self._position if tx.head.seq == self._seq else float("-inf")
            ended = [self._end(tx, ending) for ending in endings]
            if any(r.is_takeable or tx.store.has_dependents(r.task.id) for r in ended):
                position = float("-inf")
            started: list[Item] = []
            some = list(busy)[:1]  # An item that has crashed before runs alone.
            for token in () if any(map(_has_crashed_before, map(tx.store.get, some))) else tokens:
                record = self._next(tx.store, position, busy)
                runs_alone = _has_crashed_before(record)
                if record is None or (runs_alone and (busy or started)):
                    break
                position = record.position
                record = attempts.start(tx, record, token, supervised=True)
                started.append(Item(tx.head.board, record.task, token))
                if runs_alone:
                    break
            return ended, started, position, tx.head.seq

        self._stopped.update(
            (self.running[e.token].task.id, e.result) for e in endings if e.status is None
        )
        try:
            ended, started, self._position, self._seq = self._access.write(change)
            self.running.update((item.token, item) for item in started)
        except BaseException:  # It may have committed, which would leave the task held.
            self._release(tokens, "it was interrupted as it was taken", crashed=False)
            raise
        for ending, record in zip(endings, ended, strict=True):
            self._forget(ending, record.task)
        caller_of.update((item.token, self._caller) for item in started)
        if started:
            keep_lease_renewed(self._access.engine)
        return [ItemCall(self._function, self._arguments[item.task.id], item) for item in started]

    def _has_ready(self, store: Store) -> bool:
        busy = {item.task.id for item in list(self.running.values())}
        return self._next(store, float("-inf"), busy) is not None

    def _next(self, store: Store, after: float, busy: set[str]) -> Record | None:
        for position in dict.fromkeys((after, float("-inf"))):
            for task_id in store.ready_ids(self._access.plan, position):
                if task_id in self._arguments and not (task_id in busy or task_id in self._stopped):
                    return store.get(task_id)
        return None

    def is_agents(self, ending: ItemEnding) -> bool:
        """Whether an agent says that the item is completed, so that its checks apply."""
        by_agent = ending.agent is not None or self._access.author.role == Role.AGENT
        return by_agent and ending.status == Status.COMPLETED

    def judged(self, ending: ItemEnding) -> ItemEnding:
        """Run the checks that are due, with the board unlocked."""
        if self.is_agents(ending):
            task_id = self.running[ending.token].task.id
            record = self._access.read(lambda store: store.get(task_id))
            if record and (record.task.check or ending.check):
                ending.verdict = checks.run(self._access, task_id, ending.result, ending.check)
        return ending

    def _end(self, tx: Transaction, ending: ItemEnding) -> Record:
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
        self, tx: Transaction, record: Record, ending: ItemEnding
    ) -> tuple[Record, str | None]:
        """The task, and what its check said if that failed."""
        author, verdict, token, result = tx.author, ending.verdict, ending.token, ending.result
        why = "" if verdict else "It was set as the item ended."
        if ending.agent is not None:
            tx.author = author._replace(role=Role.AGENT, actor=ending.agent, via="tools")
        outcome = attempts.finish(
            tx, record, token, Status.COMPLETED, result, verdict, stays=True, why_unchecked=why
        )
        tx.author, record = author, outcome.record
        if outcome.refusal and outcome.refusal.code == attempts.CHECK_FAILED:
            return record, f"Its check failed.\n{verdict.output if verdict else ''}".rstrip()
        if record.token == ending.token and record.holder:
            record = attempts.let_go(tx, record)
        return record, None

    def _forget(self, ending: ItemEnding, task: Task) -> None:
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
            tokens, f"its map ended in {fitted(describe_error(error), 300)}", crashed=crashed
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
