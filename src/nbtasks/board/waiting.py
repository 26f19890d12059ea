"""Wait on a board: for a person's answer, a resume, a larger budget, a task's end or any change.

Each is a `Wait`, which blocks or can be awaited. It polls on the caller's own thread, so an
interrupt ends it and leaves nothing behind.
"""

import math
import shlex
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from nbtasks.board import attempts, limits, spending
from nbtasks.board.access import Access
from nbtasks.board.claims import Claimant, caller_of, current_item, keep_lease_renewed
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.spending import meter_of
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput, Stopped, StoreError
from nbtasks.core.events import apply
from nbtasks.core.task import FINISHED, UNFINISHED, YES, Request, RequestKind, Status, Task
from nbtasks.core.text import inert, one_line

T = TypeVar("T")

POLL_SECONDS = 0.05

# Yields what it is waiting for, in words, each time that it has looked and must look again.
_Steps = Generator[str, None, T]


class Held(NamedTuple):
    """The claim under which the waiter works.

    Code in `track` cannot go on to another task, so it `retakes` one that was paused and reopened.
    """

    task_id: str
    token: str
    retakes: bool = False


class Wait(Generic[T]):
    """Call `block`, or await it. Nothing is asked or read until then.

    It raises `Stopped` with the code `timeout`, `ended` (the task is no longer the waiter's) or
    `budget` (a person refused a larger one). Letting go of the task is up to the caller.
    """

    def __init__(self, steps: _Steps[T], timeout: float | None) -> None:
        self._steps = steps
        self._timeout = limits.checked_timeout(timeout)

    def _sleeps(self) -> Generator[float, None, T]:
        timeout, told = self._timeout, ""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            try:
                what = next(self._steps)
            except StopIteration as end:
                value: T = end.value
                return value
            if (left := deadline - time.monotonic()) <= 0:
                message = f"Stopped after {timeout:g} seconds. {one_line(what)}"
                raise Stopped(message, code="timeout")
            if timeout is None and what != told:  # Not stdout, which MCP speaks its protocol on.
                print(told := what, file=sys.stderr, flush=True)
            yield min(left, POLL_SECONDS)

    def block(self, raise_if_interrupted: Callable[[], None] | None = None) -> T:
        """`raise_if_interrupted` is for a worker thread, which never sees an interrupt."""
        with closing(self._steps), closing(self._sleeps()) as sleeps:
            while True:
                if raise_if_interrupted:
                    raise_if_interrupted()
                try:
                    time.sleep(next(sleeps))
                except StopIteration as end:
                    value: T = end.value
                    return value

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        with closing(self._steps), closing(self._sleeps()) as sleeps:
            while True:
                try:
                    yield from asyncio.sleep(next(sleeps)).__await__()
                except StopIteration as end:
                    value: T = end.value
                    return value


def for_go_ahead(access: Access, held: Held, timeout: float | None = None) -> Wait[None]:
    """Until the task, and each above it, is neither paused nor over its budget."""

    def steps() -> _Steps[None]:
        while True:
            task = yield from _while_paused(access, held)
            if not (spent := _spent_budget(access, task)):
                return
            yield from _larger_budget(access, held, spent)

    return Wait(steps(), timeout)


def for_answer(
    access: Access,
    kind: RequestKind,
    text: str,
    held: Held | None,
    *,
    options: Iterable[str] | None = None,
    key: str | None = None,
    session_id: str | None = None,
    timeout: float | None = None,
) -> Wait[str]:
    """Ask, or find the same request, and give its answer once the task is not paused.

    `key` says what makes two requests the same, if that is not their text and options. A "yes"
    to an approval goes to one waiter only. A `budget` here is the author's own, not a task's.
    """
    text = limits.required_text(text, "question")
    choices = limits.checked_options(options)
    task_id = held.task_id if held and kind != "budget" else None

    def ask(tx: Transaction) -> Request:
        tx.author = tx.author.at_work()
        if held:
            _own(tx.store, held)
        return tx.ask(task_id, kind, text, choices, key=key, session_id=session_id)

    def steps() -> _Steps[str]:
        while True:
            if held:
                yield from _while_paused(access, held)
            request = yield from _until_closed(access, held, access.write(ask))
            if request.answer is None:
                continue
            # With no task, nothing else would ever expire the answer.
            is_used_once = task_id is None or (kind == "approval" and request.answer == YES)
            if not is_used_once or _spend(access, request):
                return request.answer

    return Wait(steps(), timeout)


def _spend(access: Access, request: Request) -> bool:
    return bool(access.engine.maintain(lambda store: supervision.use_answer(store, request.id)))


def _until_closed(access: Access, held: Held | None, request: Request) -> _Steps[Request]:
    while True:
        if held:
            yield from _while_paused(access, held)
        if request.state != "open":
            return request
        now = access.read(lambda store: supervision.get_request(store, request.id))  # noqa: B023
        request = now or request._replace(state="withdrawn")
        if request.state == "open":
            yield _how_to_answer(access, request)


def _spent_budget(access: Access, task: Task) -> spending.Spent | None:
    if task.budget is None and task.parent is None:
        return None
    meter = meter_of(access.engine)
    lag = meter.uncommitted_cost()
    if not access.read(lambda store: spending.first_spent(store, task, lag)):
        return None  # Far from any budget, no call need wait for the disk.
    meter.flush()
    return access.read(lambda store: spending.first_spent(store, task))


def _larger_budget(access: Access, held: Held, spent: spending.Spent) -> _Steps[None]:
    def ask(tx: Transaction) -> Request | None:
        tx.author = tx.author.at_work()
        now = spending.first_spent(tx.store, _own(tx.store, held).task)
        return now and spending.ask(tx, now)

    if request := access.write(ask):
        if request.state != "open":
            message = (
                f"Task {quoted(spent.task)} has spent its budget of {spent.budget}, and a "
                f"person gave it no more: {one_line(request.answer or '', 600)!r}."
            )
            raise Stopped(message, code="budget")
        with ExitStack() as stack:
            if request.task_id != held.task_id:
                stack.enter_context(_waiting_for_parent(access, held, "budget"))
            yield from _until_closed(access, held, request)


@contextmanager
def _waiting_for_parent(access: Access, held: Held, about: str) -> Iterator[None]:
    """Record the wait on the subtask too, so that it does not count as working time."""

    def note(waits: bool) -> None:
        def emit(tx: Transaction) -> None:
            tx.author = tx.author.at_work()
            tx.emit(_own(tx.store, held), "waited", {"about": about, "waits": waits})

        with suppress(Stopped, StoreError):  # The wait itself reports these.
            access.write(emit)

    note(True)
    try:
        yield
    finally:
        note(False)


def _own(store: Store, held: Held, *, even_pending: bool = False) -> Record:
    record = store.get(held.task_id)
    if record is None:
        raise Stopped(f"Task {held.task_id} is no longer on the board.", code="ended")
    task = record.task
    if task.status not in UNFINISHED:
        raise Stopped(f"Task {quoted(task)} was {task.status}.", code="ended")
    if record.token != held.token or task.interrupted:
        raise Stopped(f"Task {quoted(task)} was handed on.", code="ended")
    if task.status == Status.PENDING and not even_pending:
        raise Stopped(f"Task {quoted(task)} was reopened.", code="ended")
    return record


def _while_paused(access: Access, held: Held) -> _Steps[Task]:
    def look(store: Store) -> tuple[Record, Sequence[Task]]:
        record = _own(store, held, even_pending=held.retakes and was_paused)
        chain = (record.task, *store.ancestors(record.task))
        return record, [task for task in chain if task.status == Status.PAUSED]

    def hold(tx: Transaction) -> None:
        tx.author = tx.author.at_work()
        record = look(tx.store)[0]
        if record.task.status == Status.PENDING:
            attempts.start(tx, record, held.token, supervised=True)
        else:
            attempts.renew(tx.store)
            tx.set_state(record, holder=attempts.this_process(), supervised=True)

    was_paused = is_noted = False
    with ExitStack() as stack:
        while True:
            record, paused = access.read(look)
            was_paused = was_paused or bool(paused)
            if not (record.holder and record.supervised):
                access.write(hold)
                keep_lease_renewed(access.engine)
            elif not paused:
                return record.task
            else:
                first = paused[0]
                if first.id != held.task_id and not is_noted:
                    is_noted = True
                    stack.enter_context(_waiting_for_parent(access, held, "pause"))
                # A parent that was started would stay in progress, with nobody to finish it.
                verb = "start" if first.id == held.task_id else "reopen"
                resume = _command(access, verb, first.id)
                yield f"Task {quoted(first)} is paused. Resume it in the panel, or with: {resume}"


def _how_to_answer(access: Access, request: Request) -> str:
    choices = f" ({' / '.join(map(one_line, request.options))})" if request.options else ""
    example = {"question": "ANSWER", "budget": "DOLLARS"}.get(request.kind, YES)
    return (
        f"Waiting for a person ({request.kind}): {inert(limits.fitted(request.text, 2000))}"
        f"{choices}\nAnswer in the panel, or with: "
        + _command(access, "answer", str(request.id), example)
    )


def _command(access: Access, verb: str, *words: str) -> str:
    location = access.engine.location
    if location.folder is None:  # No terminal can reach a board in memory.
        return f"board.{verb}({', '.join(map(repr, words))}) from another thread"
    return shlex.join(["nbtasks", verb, *words, "--board", location.label])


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


def claim_when_ready(claimant: Claimant, owner: str | None) -> Record | None:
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
        stuck = store.held_up(access.plan, store.failed_or_paused(), filter(is_ours, store.held()))
        return any(suits(r) and r.task.id not in stuck for r in store.takeable(access.plan))

    record = claimant.take_next(owner)
    for _ in () if record else _possible_changes(access, None):
        if access.read(lambda store: store.first_ready(access.plan, owner)):
            record = claimant.take_next(owner)
        if record or not access.read(can_become_ready):
            break
    return record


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
