"""Waiting for a person: for an answer, for a paused task to be resumed, or for a larger budget.

Code that may wait is written once, as `Steps`: a generator that yields the seconds to sleep before
it looks again. `block` runs it on a thread and `awaited` in asyncio. Both sleep on the caller's own
thread, so an interrupt ends a wait and leaves nothing behind.
"""

import json
import math
import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from nbtasks.board import attempts, claims, gate, limits, spending
from nbtasks.board.access import Access
from nbtasks.board.claims import Caller, Claim, keep_lease_renewed
from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.spending import OwnBudget
from nbtasks.board.store import supervision, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.store.supervision import ALL_PAUSED, is_all_paused
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Stopped, StoreError
from nbtasks.core.events import PAUSE_ALL
from nbtasks.core.gc_pause import without_gc
from nbtasks.core.task import ALWAYS, YES, Request, RequestKind, Status, Task
from nbtasks.core.text import inert, one_line

T = TypeVar("T")
Steps = Generator[float, None, T]

POLL_SECONDS = 0.05
# Each of these lists is given the seconds of each `block`, so that a time limit can leave them out.
stopwatches: ContextVar[tuple[list[float], ...]] = ContextVar("nbtasks_stopwatches", default=())


class Wait:
    """The time that one wait for a person may take. Letting go of the task is up to the caller."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = limits.checked_timeout(timeout)
        self._deadline, self._told = math.inf, ""
        self.n_sleeps = 0

    def sleep(self, why: str) -> float:
        """The seconds to yield. Raises `Stopped` with the code `timeout` once none are left."""
        if self._timeout is not None and not self.n_sleeps:
            self._deadline = time.monotonic() + self._timeout
        self.n_sleeps += 1
        if (left := self._deadline - time.monotonic()) <= 0:
            message = f"Stopped after {self._timeout:g} seconds. {one_line(why)}"
            raise Stopped(message, code="timeout")
        if self._timeout is None and why != self._told:
            self._told = why
            print(why, file=sys.stderr, flush=True)  # Not stdout, where MCP speaks its protocol.
        return min(left, POLL_SECONDS)


def block(steps: Steps[T], loop: Any = None) -> T:
    """`loop` is what `running_loop` gave in the cell."""
    began = time.monotonic()
    with closing(steps), _interruptible(loop) as raise_if_interrupted:
        try:
            while True:
                if raise_if_interrupted:
                    raise_if_interrupted()
                time.sleep(next(steps))
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            for stopwatch in stopwatches.get():
                stopwatch.append(time.monotonic() - began)


async def awaited(steps: Steps[T]) -> T:
    import asyncio

    with closing(steps):
        try:
            while True:
                await asyncio.sleep(next(steps))
        except StopIteration as end:
            return cast(T, end.value)


def while_waiting(steps: Steps[T], context: Callable[[], AbstractContextManager[Any]]) -> Steps[T]:
    """The steps, inside the context from their first sleep on. Most never sleep."""
    try:
        first = next(steps)
    except StopIteration as end:
        return cast(T, end.value)
    with context(), closing(steps):
        yield first
        return (yield from steps)


def set_all_paused(tx: Transaction, is_paused: bool) -> None:
    gate.check_may_rewrite(tx.author, "pause" if is_paused else "resume")
    if is_paused != is_all_paused(tx.store):
        tx.remember(ALL_PAUSED, is_paused)
        tx.done.saves += 1
        tx.done.has_news = True


def while_paused(
    access: Access, claim: Claim | None, wait: Wait, around: Iterable[Claim] = ()
) -> Steps[list[Task]]:
    """Until neither the board, the task nor one above it is paused. Gives those tasks.

    A pause of the board is also recorded on the tasks `around`, whose code waits with this.
    Raises `Stopped` with the code `ended` if the task is no longer the claim's.
    """

    def look(store: Store) -> tuple[Record | None, list[Task], bool]:
        record = claim.record(store, even_pending=claim.retakes and was_paused) if claim else None
        tasks = [record.task, *store.ancestors(record.task)] if record else []
        return record, tasks, is_all_paused(store)

    def hold(tx: Transaction) -> None:
        record = look(tx.store)[0]
        assert claim and record
        attempts.renew(tx.store)
        if record.task.status == Status.PENDING:
            record = attempts.start(tx, record, claim.token, supervised=True)
        tx.set_state(record, holder=claim.holder, supervised=True)

    was_paused = is_noted = False
    with ExitStack() as stack:
        while True:
            record, tasks, is_board_paused = access.read(look)
            paused = next((task for task in tasks if task.status == Status.PAUSED), None)
            was_paused = was_paused or paused is not None
            if claim and record and not (record.holder and record.supervised):
                claim.write(hold)
                keep_lease_renewed(access.engine)
            elif claim and paused:
                is_own = paused.id == claim.task.id
                if not (is_own or is_noted):
                    is_noted = True
                    stack.enter_context(recorded_wait(claim, "pause"))
                # A parent that was started would stay in progress, with nobody to finish it.
                resume = _command(access, "start" if is_own else "reopen", paused.id)
                yield wait.sleep(
                    f"Task {quoted(paused)} is paused. Resume it in the panel, or with: {resume}"
                )
            elif is_board_paused:
                if claim and not is_noted:
                    is_noted = True
                    for held in (claim, *around):
                        stack.enter_context(recorded_wait(held, PAUSE_ALL))
                resume = _command(access, "resume-all")
                yield wait.sleep(
                    f"All agents are paused. Resume them in the panel, or with: {resume}"
                )
            else:
                return tasks


def for_answer(
    access: Access,
    kind: RequestKind,
    text: str,
    claim: Claim | None,
    wait: Wait,
    *,
    options: Iterable[str] | None = None,
    key: str | None = None,
    session_id: str | None = None,
) -> Steps[str]:
    """Ask, or find the same request, and give its answer once the task is not paused.

    `key` says what makes two requests the same, if that is not their text and options. An answer
    is used once, except that a task's refused call stays refused.
    """
    text = limits.required_text(text, "question")
    choices = limits.checked_options(options)
    task_id = claim.task.id if claim else None

    def ask(tx: Transaction) -> Request:
        if claim:
            claim.record(tx.store)
        return tx.ask(task_id, kind, text, choices, key=key, session_id=session_id)

    while True:
        yield from while_paused(access, claim, wait)
        request = access.write(ask, access.author.at_work())
        request = yield from _until_closed(access, claim, request, wait)
        if request.answer is not None:
            is_refusal = kind == "approval" and request.answer not in (YES, ALWAYS)
            is_ours = (is_refusal and task_id is not None) or _use_answer(access, request)
            if is_ours or (kind == "approval" and request.answer == ALWAYS):
                return request.answer


def for_larger_budget(claim: Claim, spent: spending.Spent, wait: Wait) -> Steps[None]:
    """Raises `Stopped` with the code `budget` if a person has refused one."""

    def ask(tx: Transaction) -> Request | None:
        claim.record(tx.store)
        now = tx.store.get(spent.task.id)
        return spending.ask(tx, spent) if now and now.task.budget == spent.task.budget else None

    if request := claim.write(ask):
        if request.state != "open":
            message = (
                f"Task {quoted(spent.task)} has spent its budget of {spent.budget}, and a "
                f"person gave it no more: {one_line(request.answer or '')!r}. To go on, raise "
                "its budget in your code, raise or clear it in its details, or reopen it to be "
                "asked again."
            )
            raise Stopped(message, code="budget")
        with ExitStack() as stack:
            if request.task_id != claim.task.id:
                stack.enter_context(recorded_wait(claim, "budget"))
            yield from _until_closed(claim.access, claim, request, wait)


def for_own_budget(access: Access, own: OwnBudget, spent: float, session_id: str) -> Steps[None]:
    """Take a person's new budget, or else ask for one and raise `Stopped`."""
    account, limit = own.account, own.dollars or 0.0
    said = own.describe(spent, limit)
    if not own.asks:
        raise Stopped(said, code="budget")
    text, key = f"{said} What is its new budget, in dollars?", json.dumps([account, limit])
    try:
        answer = yield from for_answer(
            access, "budget", text, None, Wait(0), key=key, session_id=session_id
        )
    except Stopped:
        way_out = "Give it a new one in the inbox, then run it again."
        raise Stopped(f"{said} {way_out}", code="budget") from None
    if (raised := limits.dollars_in(answer)) is None:
        refusal = json.dumps(answer, ensure_ascii=False)
        raise Stopped(f"{said} A person said: {refusal}", code="budget")
    access.engine.maintain(
        lambda store: usage.put_account(
            store, usage.account(store, account)._replace(dollars=raised)
        )
    )


def _use_answer(access: Access, request: Request) -> bool:
    return bool(access.engine.maintain(lambda store: supervision.use_answer(store, request.id)))


def _until_closed(
    access: Access, claim: Claim | None, request: Request, wait: Wait
) -> Steps[Request]:
    while True:
        yield from while_paused(access, claim, wait)
        if request.state != "open":
            return request
        now = access.read(lambda store: supervision.get_request(store, request.id))  # noqa: B023
        request = now or request._replace(state="withdrawn")
        if request.state == "open":
            yield wait.sleep(_how_to_answer(access, request))


@contextmanager
def recorded_wait(claim: Claim, about: str) -> Iterator[None]:
    """Record a wait for a parent or the board on the task, so that it is not working time."""

    def note(waits: bool) -> None:
        data = {"about": about, "waits": waits}
        with suppress(Stopped, StoreError):  # The wait itself reports these.
            claim.write(lambda tx: tx.emit(claim.record(tx.store), "waited", data))

    note(True)
    try:
        yield
    finally:
        note(False)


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
        return f"board.{verb.replace('-', '_')}({', '.join(map(repr, words))}) from another thread"
    return shlex.join(["nbtasks", verb, *words, "--board", location.label])


class _TheCell(Caller):
    """The caller for a worker thread, which must stop waiting when its cell is interrupted."""

    def works_elsewhere(self) -> bool:
        return False


@contextmanager
def _interruptible(loop: Any) -> Iterator[Callable[[], None] | None]:
    """Only the main thread is ever interrupted, so a worker thread must look for itself."""
    if threading.current_thread() is threading.main_thread():
        yield None
        return
    cancelled, key = threading.Event(), os.urandom(8).hex()
    earlier, returned = _interrupt_under_way(), threading.Event()

    def raise_if_interrupted() -> None:
        # An interrupted cell cannot end while it joins this thread, as a framework's pool does.
        is_joined = claims.is_of_this_cell(key) and _interrupt_under_way() not in (None, earlier)
        if is_joined or cancelled.is_set():
            import asyncio

            # No framework takes this for a tool's failure. KeyboardInterrupt would end a loop.
            raise asyncio.CancelledError

    claims.watch(key, _TheCell(), lambda _, crashed: None if crashed else cancelled.set())
    _keep_awake(loop, returned)
    try:
        yield raise_if_interrupted
    finally:
        returned.set()
        claims.forget(key)


def _interrupt_under_way() -> KeyboardInterrupt | None:
    """The one that the main thread is handling, or cleaning up after."""
    handled: object = without_gc(sys._current_exceptions).get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    return error if isinstance(error, KeyboardInterrupt) else None


def _keep_awake(loop: Any, until: threading.Event) -> None:
    """A kernel notices an interrupt only when its loop wakes, which no thread's wait does."""

    def tick() -> None:
        if not until.is_set():
            loop.call_later(0.1, tick)

    if loop:
        with suppress(RuntimeError):  # It has been closed.
            loop.call_soon_threadsafe(tick)
