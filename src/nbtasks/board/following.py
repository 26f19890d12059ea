"""Follow what others do on a board: wait for tasks, wait for work, and hear of each change."""

import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress

from nbtasks.board import limits
from nbtasks.board.access import Access
from nbtasks.board.claims import Claim, Claimant, caller_of, current_item
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.board.waiting import POLL_SECONDS
from nbtasks.core.errors import Conflict, InvalidInput, StoreError
from nbtasks.core.events import apply
from nbtasks.core.task import FINISHED, Task

# Look again this often even with no change: a wait can also depend on a thread ending.
_LOOK_ANYWAY_SECONDS = 1.0


def _possible_changes(access: Access, timeout: float | None) -> Iterator[None]:
    """Yields at once, then after each possible change of the board, until the timeout."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    seen, looked_at = None, 0.0
    while True:
        revision = access.read(lambda store: store.head().revision)
        if revision != seen or time.monotonic() - looked_at > _LOOK_ANYWAY_SECONDS:
            seen, looked_at = revision, time.monotonic()
            yield
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, POLL_SECONDS))


def wait_for_task(access: Access, ref: TaskRef, timeout: float | None) -> Task:
    task = access.read(lambda store: find(store, access.plan, ref)).task

    def look(store: Store) -> Task:
        now = find(store, access.plan, task).task
        if cause := store.stranded(now.plan).get(now.id):
            raise Conflict(
                f"Task {quoted(now)} is stranded: it waits for {quoted(cause)}, which failed. "
                "Reopen that task, or delete it.",
                code="stranded",
            )
        return now

    for _ in _possible_changes(access, limits.checked_timeout(timeout)):
        if (task := access.read(look)).status in FINISHED:
            return task
    raise _timed_out(task, timeout)


def wait_for_plan(access: Access, timeout: float | None) -> None:
    def still_to_do(store: Store) -> Record | None:
        running = (
            record
            for record in store.running(access.plan)
            if (record.is_held or record.task.waiting != "review") and not _encloses_us(record)
        )
        return store.first_ready(access.plan) or next(running, None)

    for _ in _possible_changes(access, limits.checked_timeout(timeout)):
        if (record := access.read(still_to_do)) is None:
            return
    assert record is not None
    raise _timed_out(record.task, timeout)


def _timed_out(task: Task, timeout: float | None) -> TimeoutError:
    status = "interrupted" if task.interrupted else task.status.replace("_", " ")
    return TimeoutError(f"Task {quoted(task)} is still {status} after {timeout:g} seconds.")


def _encloses_us(record: Record) -> bool:
    """Whether the code that asks runs inside this task's `track` block, or is its item."""
    caller, item = caller_of.get(record.token or ""), current_item.get()
    is_our_item = item is not None and item.token == record.token
    return is_our_item or bool(caller and caller.is_in_block and not caller.works_elsewhere())


def claim_when_ready(claimant: Claimant, owner: str | None) -> Claim | None:
    """The next task, once there is one. None when none can become ready."""
    access = claimant.access

    def is_ours(record: Record) -> bool:
        claims = claimant.claims.get(record.task.id, ())
        ours = (c for c in claims if c.token == record.token and not c.caller.works_elsewhere())
        return _encloses_us(record) or any(ours)

    def suits(record: Record) -> bool:
        return owner is None or record.task.owner in (None, owner)

    def can_become_ready(store: Store) -> bool:
        # What another process holds comes back if that process dies.
        if any(r.holder and suits(r) and not is_ours(r) for r in store.running(access.plan)):
            return True
        takeable = store.takeable(access.plan)
        refused = [record for record in takeable if record.is_budget_refused]
        stopped = [*store.failed_or_paused(), *refused]
        stuck = store.held_up(access.plan, stopped, filter(is_ours, store.held()))
        return any(suits(r) and r.task.id not in stuck and r not in refused for r in takeable)

    claim = claimant.take_next(owner)
    for _ in () if claim else _possible_changes(access, None):
        if access.read(lambda store: store.first_ready(access.plan, owner)):
            claim = claimant.take_next(owner)
        if claim or not access.read(can_become_ready):
            break
    return claim


def subscribe(access: Access, function: Callable[[Task], object]) -> Callable[[], None]:
    if not callable(function):
        raise InvalidInput(f"subscribe takes a function of a task, not {function!r:.60}.")
    seen = access.read(lambda store: store.head().seq)
    access, stopping = access._replace(quiet=True), threading.Event()
    has_stopped_itself = False

    def changes(store: Store) -> tuple[int, list[Task]]:
        seq = store.head().seq
        return seq, _changed_since(store, access.plan, seen) if seq > seen else []

    def run() -> None:
        nonlocal seen
        is_last = False
        while not is_last:
            is_last, tasks = stopping.wait(POLL_SECONDS), list[Task]()
            with suppress(StoreError):  # Once the store is back, it still has the changes.
                seen, tasks = access.read(changes)
            for task in tasks:
                if has_stopped_itself:
                    return
                try:
                    function(task)
                except Exception:
                    traceback.print_exc()

    def stop() -> None:
        nonlocal has_stopped_itself
        stopping.set()
        if threading.current_thread() is thread:
            has_stopped_itself = True
        else:
            thread.join()

    thread = threading.Thread(target=run, name="nbtasks-subscriber", daemon=True)
    thread.start()
    return stop


def _changed_since(store: Store, plan: str, seq: int) -> list[Task]:
    """The task after each event. Only its latest state has a holder and progress."""
    states: dict[int, Task] = {}
    for task_id in {event.task_id for event in store.events(plan=plan, after=seq)}:
        task, events = None, store.events(task_id=task_id)
        for event in events:
            task = apply(task, event)
            if event.seq > seq:
                states[event.seq] = task
        if record := store.get(task_id):
            states[events[-1].seq] = record.task
    return [states[number] for number in sorted(states)]
