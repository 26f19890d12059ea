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
from typing import TYPE_CHECKING, Any, NamedTuple

from nbtasks.board import attempts, gate, history
from nbtasks.board.access import Access
from nbtasks.board.engine import Engine
from nbtasks.board.history import Verdict
from nbtasks.board.lookup import TaskRef, named, not_found
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store, lease_seconds
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksError, describe_error, is_stop_button
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line, storable

if TYPE_CHECKING:
    from nbtasks.board.checks import CheckFunction

_IDLE_POOL_FRAMES = {("_worker", "concurrent.futures.thread"), ("run", "anyio._backends._asyncio")}


class Caller:
    """The thread, and the asyncio task if any, that made a claim."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        # Whether the claim lasts for a `track` block, and so cannot end while its caller waits.
        self.is_in_block = False
        task = _current_task()
        self._task: Callable[[], Any] = weakref.ref(task) if task else lambda: None

    def is_current(self) -> bool:
        task = self._task()
        return self._thread is threading.current_thread() and task is _current_task()

    def works_elsewhere(self) -> bool:
        """Whether it is still busy, beside the code that asks."""
        if self._thread is threading.current_thread():
            task = self._task()
            return task is not None and not task.done() and task is not _current_task()
        # Agent frameworks call tools on pool threads, which then sit waiting for more.
        frame = sys._current_frames().get(self._thread.ident or 0)
        while frame and frame.f_back and frame.f_globals.get("__name__") in ("threading", "queue"):
            frame = frame.f_back
        if frame is None or not self._thread.is_alive():
            return False
        return (frame.f_code.co_name, frame.f_globals.get("__name__")) not in _IDLE_POOL_FRAMES


def running_loop() -> Any:
    """In a kernel, the loop that runs its cells."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio.get_running_loop() if asyncio else None
    except RuntimeError:
        return None


def _current_task() -> Any:
    return sys.modules["asyncio"].current_task() if running_loop() else None


OnError = Callable[[str, bool], None]
_taken_in_this_cell: dict[str, tuple[Caller, OnError]] = {}


def watch(token: str, caller: Caller, on_error: OnError) -> None:
    """Call `on_error(reason, crashed)` if the running cell fails and takes the caller with it."""
    if (shell := _shell()) is None:
        return
    _taken_in_this_cell[token] = (caller, on_error)
    if _after_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_cell)


def is_of_this_cell(token: str) -> bool:
    """Whether no cell has ended since it was watched. A script is one cell."""
    return token in _taken_in_this_cell or _shell() is None


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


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


class Claim(NamedTuple):
    token: str
    attempt: int
    caller: Caller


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

    def take(self, choose: Callable[[Transaction, str], Record | None]) -> Record | None:
        """Run `choose`, which may start an attempt with the token that it is given."""
        token, caller = os.urandom(8).hex(), Caller()
        self.access.engine.callers.add(caller)
        try:
            record = self.access.write(lambda tx: choose(tx, token))
            if record is not None:
                self._remember(record, caller)
        except BaseException:  # It may have committed, which would leave the task held.
            release = attempts.Release(token, "it was interrupted as it was taken")
            self.access.engine.releases.append(release)
            raise
        return record

    def take_next(self, owner: str | None = None) -> Record | None:
        return self.take(lambda tx, token: self._start_next(tx, token, owner))

    def _start_next(self, tx: Transaction, token: str, owner: str | None) -> Record | None:
        tx.author = tx.author.at_work()
        record = tx.store.first_ready(self.access.plan, owner or self.owner)
        return record and attempts.start(tx, record, token, supervised=self.supervised)

    def _remember(self, record: Record, caller: Caller) -> None:
        token, engine = record.token, self.access.engine
        assert token is not None
        others = [claim for claim in self.claims.get(record.task.id, []) if claim.token != token]
        self.claims[record.task.id] = [*others, Claim(token, record.task.attempts, caller)]
        caller_of[token] = caller

        def release(reason: str, crashed: bool) -> None:
            engine.releases.append(attempts.Release(token, reason, crashed))
            with suppress(NbtasksError):  # It stays queued for the next call.
                engine.write(lambda tx: None, quiet=True)

        watch(token, caller, release)
        keep_lease_renewed(engine)

    def note(self, task: TaskRef, text: str) -> Task:
        def add(tx: Transaction, record: Record) -> Record:
            self._report_as_work(tx, record)
            return tx.note(record, text)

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
            self._report_as_work(tx, record)
            return attempts.finish(
                tx,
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
        if claim and not is_late:
            record = outcome.record
            if not (record.holder and record.token == claim.token):
                self.drop(record.task.id, claim.token)
        return outcome

    def _report_as_work(self, tx: Transaction, record: Record) -> None:
        """Mark changes by the code that holds the task as a program's, so agents aren't told."""
        claims = self.claims.get(record.task.id, ())
        if record.holder and any(claim.token == record.token for claim in claims):
            tx.author = tx.author.at_work()

    def _claim_on(self, task_id: str, attempt: int | None) -> Claim | None:
        return min(
            self.claims.get(task_id, [])[::-1],
            key=lambda claim: (claim.attempt != attempt, not claim.caller.is_current()),
            default=None,
        )

    def drop(self, task_id: str, token: str) -> None:
        forget(token)
        if left := [claim for claim in self.claims.pop(task_id, []) if claim.token != token]:
            self.claims[task_id] = left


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
        self.token = token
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


class Holding(NamedTuple):
    task_id: str
    token: str


class AgentClaimant(Claimant):
    """Its claims end with it, so that a cell which replaces the object frees the old one's task."""

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._taking = threading.Lock()
        # The task that it took last and has not left. A person may since have ended it.
        self.holding: Holding | None = None
        # Told of each task that it adds, takes or leaves, and whether it then holds that task.
        self.report: Callable[[Task, bool], None] = lambda task, is_held: None
        weakref.finalize(self, _release_all, access.engine, self.claims).atexit = False

    def take_next(self, owner: str | None = None) -> Record | None:
        """The task that it holds, or else the next one, which it then holds."""

        def choose(tx: Transaction, token: str) -> Record | None:
            for held in self._held(tx.store):
                if held.task.status == Status.PAUSED and not self.supervised:
                    tx.set_state(held, holder=None)  # It kept the task only to wait for an answer.
                    continue
                if not gate.must_let_go(tx.store, held, held.task.blocked_by):
                    return held
                tx.set_status(held, Status.PENDING)  # One of its blockers has been reopened.
            return self._start_next(tx, token, owner)

        with self._taking:
            record = self.take(choose)
            taken = record and Holding(record.task.id, record.token or "")
            if taken != self.holding:
                self.leave()
                self.holding = taken
                if record:
                    self.report(record.task, True)
            return record

    def supervise(self, report: Callable[[Task, bool], None]) -> None:
        """From now on, keep a task that is paused, and report each change."""
        self.supervised, self.report = True, report
        if record := self._record_of(self.holding):
            report(record.task, True)

    def report_end(self, record: Record) -> None:
        """Call it with what came of finishing a task."""
        held = self.holding
        if held is None or held.task_id != record.task.id:
            self.report(record.task, False)
        elif not (record.holder and record.token == held.token):
            self.holding = None
            self.report(record.task, False)

    def leave(self) -> bool:
        """Forget a task that it no longer holds. Returns whether the agent itself ended it."""
        held, self.holding = self.holding, None
        record = self._record_of(held)
        if held is None or record is None:
            return False
        self.report(record.task, False)
        change = self.access.read(lambda store: history.last_status_change(store, record.task))
        return record.token == held.token and change is not None and change.role == Role.AGENT

    def let_go(self, reason: str) -> None:
        """Have its task handed out again, with no crash counted."""
        if held := self.holding:
            self.access.engine.releases.append(attempts.Release(held.token, reason))
            self.drop(held.task_id, held.token)
            with suppress(NbtasksError):  # It stays queued for the next call.
                self.access.write(lambda tx: None)
                self.leave()
            self.holding = None

    def _record_of(self, held: Holding | None) -> Record | None:
        return held and self.access.read(lambda store: store.get(held.task_id))

    def _held(self, store: Store) -> list[Record]:
        tokens = {claim.token for claims in list(self.claims.values()) for claim in claims}
        held = store.held_by(attempts.this_process()) if tokens else []
        return [record for record in held if record.token in tokens]

    def find(self, store: Store, subject: str) -> Record:
        """By exact subject, also one that a person has since renamed or deleted."""
        plan, subject = self.access.plan, storable(subject).strip()
        known = store.ever_named(plan, subject)
        if not known:
            raise not_found(store, plan, subject)
        # Of several, the one claimed last: an earlier claim may be kept only because it was late.
        by_id = {record.task.id: record for record in known}
        ours = [by_id[task_id] for task_id in list(self.claims) if task_id in by_id]
        return ours[-1] if ours else named(store, plan, subject) or known[-1]

    def tasks(self) -> list[tuple[Task, bool]]:
        """The plan in order, each task with whether this agent holds it."""

        def query(store: Store) -> list[tuple[Task, bool]]:
            held = {record.task.id for record in self._held(store)}
            return [(r.task, r.task.id in held) for r in store.in_plan(self.access.plan)]

        return self.access.read(query)


class ItemClaimant(AgentClaimant):
    """An agent's one task while it runs inside an item. The claim is the map's, which ends it."""

    def __init__(self, agent: AgentClaimant, item: Item) -> None:
        super().__init__(agent.access)
        self.item, self.owner, self.check = item, agent.owner, agent.check
        item.agent, item.check = agent.access.actor, agent.check or item.check
        self.holding = Holding(item.task.id, item.token)

    def supervise(self, report: Callable[[Task, bool], None]) -> None:
        super().supervise(report)
        self.item.on_end.append(lambda task: report(task, False))

    def take_next(self, owner: str | None = None) -> Record | None:
        return None if self.item.reported else self._record_of(self.holding)

    def let_go(self, reason: str) -> None:
        self.item.stopped, self.holding = reason, None

    def _held(self, store: Store) -> list[Record]:
        return [] if self.item.reported else list(filter(None, [store.get(self.item.task.id)]))


def _release_all(engine: Engine, by_task: dict[str, list[Claim]]) -> None:
    # The garbage collector can call this in the middle of a write, so it only queues the release.
    for claims in list(by_task.values()):
        for claim in claims:
            engine.releases.append(attempts.Release(claim.token, "its plan tools were discarded"))
