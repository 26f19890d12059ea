"""Claims: how a program, an agent or an item of a map holds a task in this process.

This works with or without the extension, and never imports IPython itself.
"""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from nbtasks.board import attempts
from nbtasks.board.access import Access
from nbtasks.board.engine import Engine
from nbtasks.board.history import Verdict
from nbtasks.board.lookup import TaskRef, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store, lease_seconds
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksError, Stopped, describe_error, is_stop_button
from nbtasks.core.events import Role
from nbtasks.core.gc_pause import without_gc
from nbtasks.core.task import UNFINISHED, Status, Task
from nbtasks.core.text import one_line

if TYPE_CHECKING:
    from nbtasks.board.checks import CheckFunction

T = TypeVar("T")

_IDLE_POOL_FRAMES = {("_worker", "concurrent.futures.thread"), ("run", "anyio._backends._asyncio")}


class Caller:
    """The thread, and the asyncio task if any, that made a claim."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        # Whether the claim lasts for a `track` block, and so cannot end while its caller waits.
        self.is_in_block = False
        task = _current_task()
        self._task: Callable[[], Any] = weakref.ref(task) if task else lambda: None

    def is_current(self) -> bool:
        task = self._task()
        return self.thread is threading.current_thread() and task is _current_task()

    def _frame(self) -> FrameType | None:
        return without_gc(sys._current_frames).get(self.thread.ident or 0)

    def waits_for_a_thread(self) -> bool:
        """As in `join` or `Future.result`, perhaps for the very thread that asks."""
        frame = self._frame()
        return frame is not None and frame.f_globals.get("__name__") == "threading"

    def works_elsewhere(self) -> bool:
        """Whether it is still busy, beside the code that asks."""
        if self.thread is threading.current_thread():
            task = self._task()
            return task is not None and not task.done() and task is not _current_task()
        # Agent frameworks call tools on pool threads, which then sit waiting for more.
        frame = self._frame()
        while frame and frame.f_back and frame.f_globals.get("__name__") in ("threading", "queue"):
            frame = frame.f_back
        if frame is None or not self.thread.is_alive():
            return False
        return (frame.f_code.co_name, frame.f_globals.get("__name__")) not in _IDLE_POOL_FRAMES


def running_loop() -> Any:
    """In a kernel, the loop that runs its cells."""
    try:  # Another thread may still be importing it.
        return getattr(sys.modules.get("asyncio"), "get_running_loop", lambda: None)()
    except RuntimeError:
        return None


def _current_task() -> Any:
    return sys.modules["asyncio"].current_task() if running_loop() else None


OnError = Callable[[str, bool], None]
_taken_in_this_cell: dict[str, tuple[Caller, OnError]] = {}


def watch(token: str, caller: Caller, on_error: OnError) -> None:
    """Call `on_error(reason, crashed)` if the running cell fails and takes the caller with it."""
    if (shell := ipython_shell()) is None:
        return
    _taken_in_this_cell[token] = (caller, on_error)
    if _after_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_cell)


def is_of_this_cell(token: str) -> bool:
    """Whether no cell has ended since it was watched. A script is one cell."""
    return token in _taken_in_this_cell or ipython_shell() is None


def ipython_shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def forget(token: str) -> None:
    _taken_in_this_cell.pop(token, None)


def unwatch(shell: Any) -> None:
    if _after_cell in shell.events.callbacks["post_run_cell"]:
        shell.events.unregister("post_run_cell", _after_cell)


def _after_cell(result: Any) -> None:
    taken = [_taken_in_this_cell.pop(token, None) for token in list(_taken_in_this_cell)]
    error = result and (result.error_before_exec or result.error_in_exec)
    if error is None:
        return
    for caller, on_error in filter(None, taken):
        if not caller.works_elsewhere():
            reason = f"its cell ended in {one_line(describe_error(error), 300)}"
            on_error(reason, not is_stop_button(error))


# Who made each claim that is open in this process, by token.
caller_of: weakref.WeakValueDictionary[str, Caller] = weakref.WeakValueDictionary()


class Claim:
    """The right to work on one attempt at a task, of a person's code, an agent or an item.

    One that `retakes` cannot go on to another task, so it starts its own again if that was paused
    and then reopened.
    """

    def __init__(
        self,
        access: Access,
        task: Task,
        token: str,
        *,
        holder: str | None = None,
        retakes: bool = False,
    ) -> None:
        self.access, self.task, self.token, self.retakes = access, task, token, retakes
        self.author = access.author.at_work()._replace(token=token)
        self.holder = holder or attempts.this_process()
        self.caller = Caller()
        # Called with the task once the attempt has ended, by whoever wants to hear of it.
        self.on_end: dict[object, Callable[[Task], None]] = {}

    def write(self, change: Callable[[Transaction], T]) -> T:
        return self.access.write(change, self.author)

    def is_held(self, record: Record) -> bool:
        return bool(record.holder) and record.token == self.token

    def record(self, store: Store, *, even_pending: bool = False) -> Record:
        """Its task as it is now. Raises `Stopped` if that is no longer this claim's."""
        record = store.get(self.task.id)
        if record is None:
            raise Stopped(f"Task {self.task.id} is no longer on the board.", code="ended")
        task = record.task
        if task.status not in UNFINISHED:
            ended = "has failed" if task.status == Status.FAILED else f"was {task.status}"
            raise Stopped(f"Task {quoted(task)} {ended}.", code="ended")
        if record.token != self.token or task.interrupted:
            raise Stopped(f"Task {quoted(task)} was handed on.", code="ended")
        if task.status == Status.PENDING and not even_pending:
            raise Stopped(f"Task {quoted(task)} was reopened.", code="ended")
        return record

    def release(self, reason: str, crashed: bool = False) -> None:
        """Have the task handed out again."""
        self.release_later(reason, crashed)
        with suppress(NbtasksError):  # It stays queued for the next call.
            self.access.engine.write(lambda tx: None, quiet=True)

    def release_later(self, reason: str, crashed: bool = False) -> None:
        """With the next call on the board. It is safe in the middle of a write."""
        self.access.engine.releases.append(attempts.Release(self.token, reason, crashed))

    def ended(self, task: Task) -> None:
        while self.on_end:
            self.on_end.popitem()[1](task)


class Claimant:
    """`claims` holds them by task id.

    It takes only tasks of `owner` or of nobody, if that is set. If it is `supervised`, it keeps a
    task that is paused. Its `check` must accept each of its completions, as an agent.
    """

    def __init__(self, access: Access) -> None:
        self.access = access
        self.claims: dict[str, list[Claim]] = {}
        self.owner: str | None = None
        self.supervised = False
        self.check: CheckFunction | None = None

    def take(self, choose: Callable[[Transaction, str], Record | None]) -> Claim | None:
        """Run `choose`, which may start an attempt with the token that it is given."""
        token, caller, engine = os.urandom(8).hex(), Caller(), self.access.engine
        engine.callers.add(caller)
        try:
            record = self.access.write(lambda tx: choose(tx, token), self.access.author.at_work())
            return record and self._remember(record, caller)
        except BaseException:  # It may have committed, which would leave the task held.
            engine.releases.append(attempts.Release(token, "it was interrupted as it was taken"))
            raise

    def take_next(self, owner: str | None = None) -> Claim | None:
        return self.take(lambda tx, token: self.start_next(tx, token, owner))

    def start_next(self, tx: Transaction, token: str, owner: str | None) -> Record | None:
        record = tx.store.first_ready(self.access.plan, owner or self.owner)
        return record and attempts.start(tx, record, token, supervised=self.supervised)

    def _remember(self, record: Record, caller: Caller) -> Claim:
        token, known = record.token, self.claims.get(record.task.id, [])
        assert token is not None
        claim = next((c for c in known if c.token == token), Claim(self.access, record.task, token))
        claim.task, claim.caller = record.task, caller
        self.claims[record.task.id] = [*(other for other in known if other is not claim), claim]
        caller_of[token] = caller
        watch(token, caller, claim.release)
        keep_lease_renewed(self.access.engine)
        return claim

    def note(self, task: TaskRef, text: str) -> Task:
        def add(tx: Transaction, record: Record) -> Record:
            return self._as_work(tx, record).note(record, text)

        return self.access.change(task, add, deleted=True)

    def finish(
        self,
        locate: Callable[[Transaction], Record],
        status: Status,
        result: str | None,
        attempt: int | None = None,
    ) -> attempts.Outcome:
        """Complete or fail a task: under our claim if we have one, else as anyone may."""

        claim: Claim | None = None

        def end(tx: Transaction, verdict: Verdict | None) -> attempts.Outcome:
            nonlocal claim
            record = locate(tx)
            claim, token = self._claim_on(record.task.id, attempt), None
            # If the task is free again, finish it without our stale token.
            if claim and (record.token == claim.token or not record.is_takeable):
                token = claim.token
            return attempts.finish(
                self._as_work(tx, record),
                record,
                token,
                status,
                result,
                verdict,
                has_own_check=bool(self.check),
                stays=True,
            )

        outcome = write_checked(self.access, end, result, self.check)
        # An agent keeps a claim that came too late, so that its next try is known to be late too.
        is_late = outcome.is_late and self.access.author.role == Role.AGENT
        if claim and not is_late and not claim.is_held(outcome.record):
            self.drop(claim)
        return outcome

    def _as_work(self, tx: Transaction, record: Record) -> Transaction:
        """Changes by the code that holds the task are a program's, so agents are not told."""
        is_ours = any(claim.is_held(record) for claim in self.claims.get(record.task.id, ()))
        return tx.by(tx.author.at_work()) if is_ours else tx

    def _claim_on(self, task_id: str, attempt: int | None) -> Claim | None:
        return min(
            self.claims.get(task_id, [])[::-1],
            key=lambda claim: (claim.task.attempts != attempt, not claim.caller.is_current()),
            default=None,
        )

    def drop(self, claim: Claim) -> None:
        forget(claim.token)
        if left := [other for other in self.claims.pop(claim.task.id, []) if other is not claim]:
            self.claims[claim.task.id] = left


def write_checked(
    access: Access,
    end: Callable[[Transaction, Verdict | None], attempts.Outcome],
    result: str | None,
    function: CheckFunction | None = None,
) -> attempts.Outcome:
    """End an attempt. If a check is due, it runs between two writes, with the board unlocked."""
    outcome = access.write(lambda tx: end(tx, None))
    if not outcome.needs_check:
        return outcome
    from nbtasks.board import checks

    verdict = checks.run(access, outcome.record.task.id, result, function)
    return access.write(lambda tx: end(tx, verdict))


def start_next(access: Access) -> Task | None:
    """Hand the next task to a caller that will not stay around to hold it."""

    def start(tx: Transaction) -> Record | None:
        record = tx.store.first_ready(access.plan)
        # Dropping the token turns a late result from the last holder into a note.
        return record and tx.set_status(record, Status.IN_PROGRESS, attempt=True, token=None)

    record = access.write(start)
    return record.task if record else None


def keep_lease_renewed(engine: Engine) -> None:
    def start() -> None:
        if engine.keeper is None:
            thread = threading.Thread(
                target=_renew_while_holding, args=(engine,), name="nbtasks-lease", daemon=True
            )
            thread.start()
            engine.keeper = thread

    if engine.file and engine.keeper is None:
        engine.between_calls(start)


def _renew_while_holding(engine: Engine) -> None:
    def still_needed(store: Store) -> bool:
        # Decided under the engine's lock, so that no new claim can slip in unseen.
        if not store.has_holds(attempts.this_process()):
            engine.keeper = None
        return engine.keeper is threading.current_thread()

    interval = lease_seconds() / 4
    renewed_at = time.monotonic()
    while engine.keeper in (None, threading.current_thread()):
        time.sleep(min(interval, 0.5))
        if engine.callers and time.monotonic() - renewed_at < interval:
            continue  # A read would queue with every other process's writes.
        try:
            if not engine.read(still_needed, quiet=True):
                return
            if time.monotonic() - renewed_at >= interval:
                engine.maintain(attempts.renew)
                renewed_at = time.monotonic()
        except NbtasksError:
            time.sleep(interval)  # The store may come back; the owner's next call reports it.


class Item:
    """One attempt at one item. It can go to another process, which then fills in its copy."""

    def __init__(self, board: str, task: Task, token: str) -> None:
        # The identity in the board's head, which is the same from every process.
        self.board = board
        self.task = task
        self.token, self.holder = token, attempts.this_process()
        # Whether its worker cannot reach the board, and then the budgets of its agents.
        self.is_out_of_reach = False
        self.budgets: list[Any] = []
        # The name of the agent that worked on it, and that agent's own check.
        self.agent: str | None = None
        self.check: Callable[[Task, str | None], object] | None = None
        # What the agent has said of it through the plan tools, and why its run had to end.
        self.reported: tuple[Status, str | None] | None = None
        self.stopped: str | None = None
        # Called with the task once the attempt is saved.
        self.on_end: list[Callable[[Task], None]] = []
        # What each supervisor keeps for its run in this item.
        self.runs: dict[object, Any] = {}


current_item: ContextVar[Item | None] = ContextVar("current_item", default=None)
