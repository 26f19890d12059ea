"""The handle that `Board.track` gives."""

from __future__ import annotations

import functools
import inspect
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Real
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, cast

from nbtasks.board import attempts, invariants, results, waiting
from nbtasks.board.access import Access
from nbtasks.board.claims import Claimant, caller_of, write_checked
from nbtasks.board.history import Verdict
from nbtasks.board.limits import fitted, required_text
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import (
    Conflict,
    InvalidInput,
    NbtasksError,
    NbtasksWarning,
    Stopped,
    describe_error,
    is_stop_button,
)
from nbtasks.core.task import Status, Task

P = ParamSpec("P")
T = TypeVar("T")

_PROGRESS_INTERVAL = 0.25


def task_to_work_on(tx: Transaction, plan: str, subject: TaskRef) -> Record:
    """The task that a subject or `Task` names, added if need be. What follows is its work."""
    tx.author = tx.author.at_work()
    if isinstance(subject, str):
        return invariants.add(tx, plan, subject)
    return find(tx.store, plan, subject)


def check_not_busy(record: Record) -> None:
    """Refuse a task that someone else is working on. The caller's own claim is fine."""
    task = quoted(record.task)
    if record.holder not in (None, attempts.this_process()):
        holder = attempts.describe_holder(record.holder or "")
        raise Conflict(f"Task {task} is held by {holder}. Wait for it, or reopen the task.")
    caller = caller_of.get(record.token or "") if record.holder else None
    if caller and caller.works_elsewhere():
        raise Conflict(f"Task {task} is held by another thread. Wait for it, or reopen the task.")
    for job, process in record.live_jobs():
        here_or_current = job.state == "running" or record.task.status == Status.IN_PROGRESS
        if process.origin == "launched" and here_or_current:
            raise Conflict(
                f"Task {task} has job {job.session} running on {job.host}. Stop it first."
            )


class Work:
    """One attempt at a task. Set `result` to say how it came out."""

    def __init__(self, access: Access, subject: TaskRef) -> None:
        self.result: object = None
        self._access = access
        self._subject = subject
        self._claimant = Claimant(access)
        self._taken: Record | None = None
        self._latest: tuple[float, float | None] | None = None
        self._saved_at = -math.inf
        self._timer: threading.Timer | None = None

    def __repr__(self) -> str:
        return f"<Work on {quoted(self._taken.task) if self._taken else repr(self._subject)}>"

    @property
    def task(self) -> Task:
        """The task as it stands now."""
        return self._access.read(self._find).task

    def _find(self, store: Store) -> Record:
        return find(store, self._access.plan, self._task_taken(), deleted=True)

    def _task_taken(self) -> Task:
        if self._taken is None:
            raise InvalidInput("Use track in a with statement: with board.track(...) as work:")
        return self._taken.task

    def __enter__(self) -> Work:
        def claim(tx: Transaction, token: str) -> Record:
            record = task_to_work_on(tx, self._access.plan, self._subject)
            check_not_busy(record)
            # A task that the caller has just claimed goes on as the same attempt.
            return record if record.holder else attempts.start(tx, record, token)

        self._taken = self._claimant.take(claim)
        caller_of[self._held().token].is_in_block = True
        return self

    async def __aenter__(self) -> Work:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """As a decorator: each call is an attempt, and what it returns is the result."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput("A generator returns before it works. Use `with` inside it.")

        @functools.wraps(function)
        def tracked(*args: P.args, **kwargs: P.kwargs) -> T:
            with Work(self._access, self._subject) as work:
                work.result = value = function(*args, **kwargs)
            return value

        @functools.wraps(function)
        async def tracked_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with Work(self._access, self._subject) as work:
                work.result = await cast(Any, function)(*args, **kwargs)
            return work.result

        return cast(Any, tracked_async) if inspect.iscoroutinefunction(function) else tracked

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._taken is not None
        assert self._taken.token is not None
        token = self._taken.token
        if self._timer:
            self._timer.cancel()
        result = results.result_of(self.result)
        if error is None or (isinstance(error, SystemExit) and not error.code):
            status = Status.COMPLETED
        elif is_stop_button(error) or isinstance(error, GeneratorExit):
            status = Status.PAUSED
        else:
            status = Status.FAILED

        def end(tx: Transaction, verdict: Verdict | None) -> attempts.Outcome:
            if status != Status.PAUSED:  # A pause by the stop button is the person's.
                tx.author = tx.author.at_work()
            record, text = self._with_progress(tx), result
            if isinstance(error, Stopped):  # Not a failure, so the status is left to the person.
                record = tx.note(record, fitted(f"Before stopping: {result}")) if result else record
                if record.holder and record.token == token:
                    record = attempts.interrupt(tx, record, str(error), crashed=False)
                return attempts.Outcome(record)
            if error and status == Status.FAILED:
                record = tx.note(record, fitted(f"Before failing: {result}")) if result else record
                text = fitted(describe_error(error))
            return attempts.finish(tx, record, token, status, text, verdict)

        try:
            outcome = write_checked(self._access, end, result)
        except BaseException:
            self._access.engine.releases.append(
                attempts.Release(token, "its end could not be saved")
            )
            raise
        self._claimant.drop(self._taken.task.id, token)
        if outcome.refusal:
            warnings.warn(str(outcome.refusal), NbtasksWarning, stacklevel=2)
        results.warn_of_loss(outcome.record.task, result, 2)

    def note(self, text: str) -> Task:
        """Add a note to the task."""
        text = required_text(text, "note")
        return self._claimant.note(self._task_taken(), text)

    def ask(
        self, text: str, *, options: Iterable[str] | None = None, timeout: float | None = None
    ) -> str:
        """Ask a person, and wait for the answer. Asking the same again finds the same answer.

        Raises `Stopped` if a person ends the task, or after `timeout` seconds.
        """
        return waiting.for_answer(
            self._access, "question", text, self._held(), options=options, timeout=timeout
        ).block()

    def checkpoint(self) -> None:
        """Wait here while the task is paused. Raises `Stopped` if a person has ended it."""
        waiting.for_go_ahead(self._access, self._held()).block()

    def _held(self) -> waiting.Held:
        task = self._task_taken()
        assert self._taken is not None
        return waiting.Held(task.id, self._taken.token or "", retakes=True)

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far along it is. Cheap enough for a tight loop: the latest value counts."""
        self._latest = (_number(done, "done"), None if total is None else _number(total, "total"))
        wait = self._saved_at + _PROGRESS_INTERVAL - time.monotonic()
        if wait <= 0:
            self._save_progress(self._access)
        elif self._timer is None:
            self._timer = threading.Timer(wait, self._save_progress_late)
            self._timer.daemon = True
            self._timer.start()

    def _save_progress(self, access: Access) -> None:
        self._saved_at = time.monotonic()
        access.write(self._with_progress)

    def _save_progress_late(self) -> None:
        self._timer = None
        with suppress(NbtasksError):  # The worker's own next write reports it.
            self._save_progress(self._access._replace(quiet=True))

    def _with_progress(self, tx: Transaction) -> Record:
        record, latest = self._find(tx.store), self._latest
        is_ours = self._taken and record.token == self._taken.token and record.holder
        return tx.set_progress(record, latest) if is_ours and latest else record


def _number(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InvalidInput(f"Progress needs a number of 0 or more for {name}, not {value!r}.")
    number = float(value)
    return int(number) if number.is_integer() else number
