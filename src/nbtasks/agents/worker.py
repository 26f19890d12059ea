"""An agent as it works through a plan by subject, holding one task at a time."""

import weakref
from collections.abc import Callable
from contextlib import suppress

from nbtasks.board import attempts, gate, history, limits, spending
from nbtasks.board.access import Access
from nbtasks.board.author import Author
from nbtasks.board.claims import Claim, Claimant, Item
from nbtasks.board.lookup import named, not_found
from nbtasks.board.record import Record
from nbtasks.board.scope import Run
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksError
from nbtasks.core.events import Role
from nbtasks.core.forks import fork_safe_lock
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line, storable

_UNCOUNTED = (
    "The budget cannot be counted: this task went to an agent whose model requests nbtasks does "
    "not see. Supervise the agent, or limit it in its own client."
)


class Worker(Claimant):
    """Its claims end with it, so that a cell which replaces the object frees the old one's task.

    `run.claim` is the task that it took last and has not left, which a person may since have
    ended. Inside an `item` of a map it has that one task, which the map ends.
    """

    def __init__(self, access: Access, item: Item | None = None) -> None:
        super().__init__(access)
        self.run, self.item = Run(access), item
        self.is_named = True
        # The claim that its last run left unfinished.
        self._left: Claim | None = None
        self._taking = fork_safe_lock()
        if item:
            self.run.claim = Claim(access, item.task, item.token, retakes=True)
            item.on_end.append(self.run.claim.ended)
        else:
            weakref.finalize(self, _release_all, self.claims, self.run).atexit = False

    @property
    def author(self) -> Author:
        """As whom its tools' code acts."""
        return self.access.author._replace(token=self.run.claim.token if self.run.claim else None)

    def for_item(self, item: Item) -> "Worker":
        """The same agent, at work on one item."""
        worker = Worker(self.access, item)
        worker.run.budget, worker.run.timeout = self.run.budget, self.run.timeout
        worker.is_named = self.is_named
        item.agent, item.check = self.access.actor, self.check or item.check
        return worker

    def offer_name(self, name: str) -> None:
        """It keeps the first name that it gets."""
        if not self.is_named:
            self.is_named, run = True, self.run
            actor = one_line(name, limits.MAX_NAME)
            self.access = run.access = run.log.access = self.access._replace(actor=actor)
            run.budget = run.budget and run.budget._replace(owner=f"Agent {actor}")
            if self.item:
                self.item.agent = actor

    def take_task(self) -> Record | None:
        """The task that it holds, or else the next one, which it then holds."""

        def choose(tx: Transaction, token: str) -> Record | None:
            for held in self._held(tx.store):
                if held.task.status == Status.PAUSED and not self.supervised:
                    tx.set_state(held, holder=None)  # It kept the task only to wait for an answer.
                    continue
                if not gate.must_let_go(tx.store, held, held.task.blocked_by):
                    return held
                tx.set_status(held, Status.PENDING)  # One of its blockers has been reopened.
            record = self.start_next(tx, token, None)
            if record and not self.supervised and spending.covering(tx.store, record.task):
                return record if _UNCOUNTED in record.task.notes else tx.note(record, _UNCOUNTED)
            return record

        if self.item:
            return None if self.item.reported else self._record_of(self.run.claim)
        claim = self._hold(choose)
        return Record(claim.task) if claim else None

    def take_back(self) -> Task | None:
        """Take the task that its last run left. Returns that task if it is not to be had."""

        def choose(tx: Transaction, token: str) -> Record | None:
            record = tx.store.get(left.task.id) if left else None
            if record is None or record.holder or record.is_budget_refused:
                return None
            if record.task.status == Status.PAUSED and record.token:
                attempts.renew(tx.store)
                return tx.set_state(record, holder=attempts.this_process(), supervised=True)
            owner = record.task.owner if self.owner else None
            is_free = record.is_takeable and owner in (None, self.owner)
            if not is_free or gate.must_let_go(tx.store, record, record.task.blocked_by):
                return None
            return attempts.start(tx, record, token, supervised=True)

        with self._taking:
            left = self._left
            return left.task if left and not self._hold(choose) else None

    def _hold(self, choose: Callable[[Transaction, str], Record | None]) -> Claim | None:
        with self._taking:
            claim = self.take(choose)
            self._left = None
            if claim is not self.run.claim:
                self.leave()
                self.run.claim = claim
                if self.supervised:
                    self.run.log.work_on(claim)
            return claim

    def supervise(self) -> None:
        """From now on, keep a task that is paused, and log each change."""
        self.supervised = True
        self.run.log.work_on(self.run.claim)

    def report(self, task: Task) -> None:
        """Log a task that it has added or ended."""
        if self.supervised:
            self.run.log.task(task)

    def report_end(self, record: Record) -> None:
        """Call it with what came of finishing a task."""
        claim = self.run.claim
        if self._left and self._left.task.id == record.task.id:
            self._left = None
        if claim is None or claim.task.id != record.task.id:
            self.report(record.task)
        elif not claim.is_held(record):
            self.run.claim = None
            claim.ended(record.task)

    def leave(self) -> bool:
        """Forget a task that it no longer holds. Returns whether the agent itself ended it."""
        claim, self.run.claim = self.run.claim, None
        record = self._record_of(claim)
        if claim is None or record is None:
            return False
        claim.ended(record.task)
        change = self.access.read(lambda store: history.last_status_change(store, record.task))
        return record.token == claim.token and change is not None and change.role == Role.AGENT

    def let_go(self, reason: str) -> None:
        """Have its task handed out again, with no crash counted."""
        if self.item:
            self.item.stopped = reason
        elif claim := self.run.claim:
            self._left = claim
            self.drop(claim)
            claim.release(reason)
            with suppress(NbtasksError):
                self.leave()
        self.run.claim = None

    def _record_of(self, claim: Claim | None) -> Record | None:
        return self.access.read(lambda store: store.get(claim.task.id)) if claim else None

    def _held(self, store: Store) -> list[Record]:
        if self.item:
            return [] if self.item.reported else list(filter(None, [store.get(self.item.task.id)]))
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
            records = self._held(store) if self.item else store.in_plan(self.access.plan)
            return [(r.task, r.task.id in held) for r in records if self.item or not r.item]

        return self.access.read(query)


def _release_all(by_task: dict[str, list[Claim]], run: Run) -> None:
    if run.budget and run.has_made_requests:
        run.access.engine.releases.append(attempts.Release(run.log.session_id, "it is gone"))
    for claims in list(by_task.values()):
        for claim in claims:
            claim.release_later("its plan tools were discarded")
