"""The handle that `Board.track` gives."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Real
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, cast

from nbtasks.board import attempts, invariants, limits, results, spending, waiting
from nbtasks.board.access import Access
from nbtasks.board.claims import Claim, Claimant, caller_of, write_checked
from nbtasks.board.history import Verdict
from nbtasks.board.ledger import ledger_of
from nbtasks.board.limits import fitted, required_text
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.scope import UNMETERED, Run, Scope
from nbtasks.board.store import usage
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
from nbtasks.core.text import dollars
from nbtasks.meter.scope import recording

P = ParamSpec("P")
T = TypeVar("T")

_PROGRESS_INTERVAL = 0.25
_NO_REQUESTS = (
    "No model request was seen, so its budget counted nothing. It cannot see those of another "
    "process or of a local model: report them with PlanTools.record_reply."
)


def task_to_work_on(tx: Transaction, plan: str, subject: TaskRef) -> Record:
    """The task that a subject or `Task` names, added if need be."""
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

    def __init__(
        self,
        access: Access,
        subject: TaskRef,
        budget: float | None = None,
        timeout: float | None = None,
    ) -> None:
        self.result: object = None
        self._access, self._subject = access, subject
        self._budget, self._timeout = limits.checked_budget(budget), limits.checked_timeout(timeout)
        self._claimant = Claimant(access)
        self._entered: Scope | None = None
        self._latest: tuple[float, float | None] | None = None
        self._saved_at = -math.inf
        self._timer: threading.Timer | None = None

    def __repr__(self) -> str:
        return f"<Work on {quoted(self._claim.task) if self._entered else repr(self._subject)}>"

    @property
    def task(self) -> Task:
        """The task as it stands now."""
        return self._access.read(self._find).task

    def _find(self, store: Store) -> Record:
        return find(store, self._access.plan, self._claim.task, deleted=True)

    @property
    def _scope(self) -> Scope:
        if self._entered is None:
            raise InvalidInput("Use track in a with statement: with board.track(...) as work:")
        return self._entered

    @property
    def _claim(self) -> Claim:
        assert self._scope.run.claim is not None
        return self._scope.run.claim

    def __enter__(self) -> Work:
        def start(tx: Transaction, token: str) -> Record:
            record = task_to_work_on(tx, self._access.plan, self._subject)
            check_not_busy(record)
            if record.task.status == Status.COMPLETED:
                usage.start_afresh(tx.store, record.task.id)
            if self._budget is not None:
                record = spending.declare(tx, record, self._budget)
            # A task that the caller has just claimed goes on as the same attempt.
            record = record if record.holder else attempts.start(tx, record, token)
            scope.run.is_under_budget = bool(spending.covering(tx.store, record.task))
            if recording() == "off" and (is_in_budget or scope.run.is_under_budget):
                raise InvalidInput(UNMETERED)
            return record

        scope = Scope(Run(self._access, timeout=self._timeout))
        is_in_budget = recording() == "off" and scope.has_budget()
        ledger_of(self._access.engine).flush()  # An earlier run's last charges are that run's.
        scope.__enter__()
        try:
            claim = scope.run.claim = self._claimant.take(start)
        except BaseException:
            scope.close(None)
            raise
        assert claim is not None
        claim.retakes = claim.caller.is_in_block = True
        self._entered, task = scope, claim.task
        if self._budget is not None and task.budget not in (None, self._budget):
            kept, given = (dollars(d or 0.0, exact=True) for d in (task.budget, self._budget))
            said = f"Task {quoted(task)} keeps the budget that you gave it: {kept}, not {given}."
            print(said, file=sys.stderr)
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
            with Work(self._access, self._subject, self._budget, self._timeout) as work:
                work.result = value = function(*args, **kwargs)
            return value

        @functools.wraps(function)
        async def tracked_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with Work(self._access, self._subject, self._budget, self._timeout) as work:
                work.result = await cast(Any, function)(*args, **kwargs)
            return work.result

        return cast(Any, tracked_async) if inspect.iscoroutinefunction(function) else tracked

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        claim, raised, scope = self._claim, error, self._scope
        stopped = scope.stop_behind(error)
        error = stopped or error
        if error is None or (isinstance(error, SystemExit) and not error.code):
            status = Status.COMPLETED
        elif is_stop_button(error) or isinstance(error, GeneratorExit):
            status = Status.PAUSED
        else:
            status = Status.FAILED
        # A generator can be closed from anywhere, which would leave its reader's code stopped.
        is_early = status != Status.COMPLETED and not isinstance(error, GeneratorExit)
        if is_early and (stopped or scope.run.is_under_budget):
            scope.cut_short = (
                f"Task {quoted(claim.task)} ended early, so the work that it left running makes "
                "no more model requests. Start that work again."
            )
        scope.close(raised)
        if self._timer:
            self._timer.cancel()
        result = results.result_of(self.result)

        def end(tx: Transaction, verdict: Verdict | None) -> attempts.Outcome:
            if status != Status.PAUSED:  # A pause by the stop button is the person's.
                tx = tx.by(claim.author)
            record, text = self._with_progress(tx), result
            if isinstance(error, Stopped):  # Not a failure, so the status is left to the person.
                record = tx.note(record, fitted(f"Before stopping: {result}")) if result else record
                if claim.is_held(record):
                    record = attempts.interrupt(tx, record, str(error), crashed=False)
                return attempts.Outcome(record)
            if error and status == Status.FAILED:
                record = tx.note(record, fitted(f"Before failing: {result}")) if result else record
                text = fitted(describe_error(error))
            if status == Status.COMPLETED and self._is_budget_idle(tx.store, record.task):
                record = tx.note(record, _NO_REQUESTS)
            return attempts.finish(tx, record, claim.token, status, text, verdict)

        try:
            with suppress(NbtasksError):  # The write that follows reports it.
                ledger_of(self._access.engine).flush()
            outcome = write_checked(self._access, end, result)
        except BaseException:
            claim.release_later("its end could not be saved")
            raise
        task = outcome.record.task
        self._claimant.drop(claim)
        claim.ended(task)
        if stopped and stopped is not raised:
            raise stopped from None
        if outcome.refusal:
            warnings.warn(str(outcome.refusal), NbtasksWarning, stacklevel=2)
        if task.notes[-1:] == (_NO_REQUESTS,) and not scope.run.has_made_requests and not error:
            print(f"Task {quoted(task)}: {_NO_REQUESTS}", file=sys.stderr)
        results.warn_of_loss(task, result, 2)

    def _is_budget_idle(self, store: Store, task: Task) -> bool:
        if task.budget is None or self._scope.run.has_made_requests:
            return False
        return not spending.cost_with_subtasks(store, task)  # Workers elsewhere may have spent.

    def note(self, text: str) -> Task:
        """Add a note to the task."""
        text = required_text(text, "note")
        return self._claimant.note(self._claim.task, text)

    def ask(
        self, text: str, *, options: Iterable[str] | None = None, timeout: float | None = None
    ) -> str:
        """Ask a person, and wait for the answer. An answer is used once.

        Raises `Stopped` if a person ends the task, or after `timeout` seconds.
        """
        scope = self._scope
        wait = scope.new_wait() if timeout is None else waiting.Wait(timeout)
        return scope.block(
            waiting.for_answer(self._access, "question", text, self._claim, wait, options=options)
        )

    def checkpoint(self) -> None:
        """Wait here while the task is paused. Raises `Stopped` if a person has ended it."""
        self._scope.block(self._scope.go_ahead())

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
        return tx.set_progress(record, latest) if latest and self._claim.is_held(record) else record


def _number(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InvalidInput(f"Progress needs a number of 0 or more for {name}, not {value!r}.")
    number = float(value)
    return int(number) if number.is_integer() else number
