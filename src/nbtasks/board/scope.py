"""Whatever runs inside a task is supervised: its model requests wait, reserve and are charged.

A `Run` is whoever works: a `track` block, an item of a map, or an agent. A `Scope` is a run inside
those that enclose it. Cost lands on the innermost task, and the guards of all of them apply.
"""

from __future__ import annotations

import math
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import takewhile
from types import TracebackType
from typing import NamedTuple, TypeVar, cast

from nbtasks import meter
from nbtasks.board import spending, waiting
from nbtasks.board.access import Access
from nbtasks.board.agent_log import AgentLog
from nbtasks.board.author import calling_agent
from nbtasks.board.claims import Claim, running_loop
from nbtasks.board.engine import Engine
from nbtasks.board.ledger import Ledger, Overdrawn, Reservation, ledger_of
from nbtasks.board.spending import OwnBudget
from nbtasks.board.store import usage
from nbtasks.board.store.usage import NO_TASK, Totals
from nbtasks.board.waiting import Steps, Wait
from nbtasks.core.errors import Stopped, StoreError, is_stop_button
from nbtasks.core.task import UNFINISHED, Task
from nbtasks.meter.scope import (
    Bill,
    Halt,
    ToolNames,
    current_scope,
    latest_scope,
    no_price,
    stop_in,
)
from nbtasks.meter.threads import also_inherited

T = TypeVar("T")

# How long others wait for a stream that nobody reads, and for a reply that was only announced.
_UNREAD_SECONDS, _UNREPORTED_SECONDS = 1.0, 30.0
# Why a scope that has a budget does not start.
UNMETERED = (
    "A budget is set, but with NBTASKS_RECORD=off no request can be counted. Set it to 'usage', "
    "which keeps no text, or remove the budget."
)


class Run:
    """`claim` changes as an agent takes tasks. `timeout` is how long it waits for a person."""

    def __init__(
        self,
        access: Access,
        claim: Claim | None = None,
        *,
        budget: OwnBudget | None = None,
        timeout: float | None = None,
    ) -> None:
        self.access, self.claim, self.budget, self.timeout = access, claim, budget, timeout
        self.log = AgentLog(access)
        self.loop = running_loop()
        self.has_made_requests = False
        # Whether its task, or one above that, has had a budget.
        self.is_under_budget = False
        # How long it has waited for a person or for room under a budget, and until when.
        self.waited_seconds = self.waited_until = 0.0
        # Set by a reply that no budget could count, and raised at the next request under one.
        self.uncounted: Stopped | None = None
        live_runs.add(self)


live_runs: weakref.WeakSet[Run] = weakref.WeakSet()


class _Limit(NamedTuple):
    """One account that a request is charged to. It is that of `task`, or else the run's own."""

    run: Run
    task: Task | None
    dollars: float | None


_Limits = dict[Engine, dict[str, _Limit]]


class _Metered:
    """Metered replies by their output tokens, by which a later report of one is recognised."""

    def __init__(self) -> None:
        self._counts: Counter[int | None] = Counter()
        self._latest: dict[int | None, float] = {}

    def add(self, bill: Bill) -> None:
        key = bill.tokens and bill.tokens.output_tokens
        self._latest[key] = time.perf_counter()
        self._counts[key] += 1

    def take(self, bill: Bill, since: float) -> bool:
        key = bill.tokens and bill.tokens.output_tokens
        if is_there := self._counts[key] > 0 and self._latest[key] >= since:
            self._counts[key] -= 1
        return is_there


class Scope:
    """Made inside the current scope. Only while it is entered are requests within it metered."""

    # The tools whose calls a person must approve.
    guarded_tools: Collection[str] = ()

    def __init__(self, run: Run) -> None:
        self.run, self.parent = run, innermost_scope()
        self.is_open = False
        # The stop that a request met. Every later one meets it too, and it leaves with the scope.
        self.stopped: Stopped | None = None
        # Once it is cut short, why the threads and asyncio tasks that it started must stop.
        self.cut_short: str | None = None
        self._reservations: set[ModelTurn] = set()
        self._metered = _Metered()

    def __enter__(self) -> Scope:
        meter.install()
        self.is_open = True
        latest_scope.set(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if (stopped := self.close(error)) and stopped is not error:
            raise stopped from None

    @property
    def is_in_force(self) -> bool:
        return self.is_open or self.cut_short is not None

    def close(self, error: BaseException | None) -> Stopped | None:
        self.is_open, latest = False, cast(Scope | None, latest_scope.get())
        # A suspended generator can leave an inner scope as the latest.
        if latest is self or (self.cut_short and latest and self in latest.outwards()):
            latest_scope.set(self.parent)  # No `reset`: a cell's scope closes in another context.
        for turn in list(self._reservations):
            turn.outlive_scope()
        return self.stop_behind(error)

    def stop_behind(self, error: BaseException | None) -> Stopped | None:
        """The stop that ends it, even if the code swallowed that or wrapped it."""
        if error and is_stop_button(error):
            return None
        return self.stopped or stop_in(error)

    def outwards(self) -> Iterator[Scope]:
        """It and the scopes in force around it, the innermost first."""
        scope: Scope | None = self
        while scope:
            if scope.is_in_force or scope is self:
                yield scope
            scope = scope.parent

    def why_cut_short(self) -> str | None:
        return next((scope.cut_short for scope in self.outwards() if scope.cut_short), None)

    def runs(self) -> list[Run]:
        return list(dict.fromkeys(scope.run for scope in self.outwards()))

    @property
    def claim(self) -> Claim | None:
        """That of the innermost task."""
        return next((run.claim for run in self.runs() if run.claim), None)

    def new_wait(self) -> Wait:
        return Wait(next((run.timeout for run in self.runs() if run.timeout is not None), None))

    def place(self) -> WorkPlace:
        """Where work that begins now is counted and logged."""
        claim = self.claim
        access = claim.access if claim else self.run.access
        board = (access.engine, access.plan)
        log = next(run.log for run in self.runs() if (run.access.engine, run.access.plan) == board)
        log.work_on(claim)
        return WorkPlace(ledger_of(access.engine), claim.task.id if claim else NO_TASK, log)

    def block(self, steps: Steps[T]) -> T:
        return waiting.block(self._timed(steps), self.run.loop)

    async def wait(self, steps: Steps[T]) -> T:
        return await waiting.awaited(self._timed(steps))

    def _timed(self, steps: Steps[T]) -> Steps[T]:
        """The steps, with their wait counted and logged. Most never sleep."""
        started = since = 0.0
        try:
            while True:
                seconds = next(steps)
                started, since = started or time.time(), self._count_wait(since)
                yield seconds
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            steps.close()
            self._count_wait(since)
            if started and self.run.has_made_requests:
                self.place().log.write("wait", since=started)

    def _count_wait(self, since: float) -> float:
        """On the runs from here outwards, until one that has a reply on its way. Returns now."""
        now = time.monotonic()
        for scope in self.outwards() if since else ():
            if not all(turn._is_unread for turn in list(scope._reservations)):
                break
            scope.run.waited_seconds += max(0.0, now - max(since, scope.run.waited_until))
            scope.run.waited_until = now
        return now

    def _wait_of(self, outer: Run, about: str, steps: Steps[T]) -> Steps[T]:
        """While a run waits for a person, so do the tasks of the runs inside it."""
        for run in takewhile(lambda run: run is not outer, self.runs()):
            if run.claim:
                recorded = partial(waiting.recorded_wait, run.claim, about)
                steps = waiting.while_waiting(steps, recorded)
        return steps

    def admit(
        self, model: str | None, is_priced: Callable[[], bool], tools: ToolNames = tuple
    ) -> ModelTurn:
        with self._admitting(tools) as (scope, announced):
            steps = scope.take_turn(model, is_priced, blocking=True)
            return scope.block(steps).sent(self, announced)

    async def admit_async(
        self, model: str | None, is_priced: Callable[[], bool], tools: ToolNames = tuple
    ) -> ModelTurn:
        with self._admitting(tools) as (scope, announced):
            steps = scope.take_turn(model, is_priced, blocking=False)
            return (await scope.wait(steps)).sent(self, announced)

    @contextmanager
    def _admitting(self, tools: ToolNames) -> Iterator[tuple[Scope, ModelTurn | None]]:
        """A request that an agent has announced takes the place of that turn, in its scope."""
        announced = _announced.get()
        if not (announced and announced.is_open and self in announced.within):
            announced = None
        try:
            if self.stopped:
                raise self.stopped
            if not announced and calling_agent.get():
                self._check_guardable(tools)
            yield announced.scope if announced else self, announced
        except Stopped as stopped:
            self.stopped = stopped
            raise Halt(stopped) from None

    def _check_guardable(self, tools: ToolNames) -> None:
        """No adapter announced this request, so none would see the calls in its reply."""
        guarded = {name for scope in self.outwards() for name in scope.guarded_tools}
        if guarded and (offered := sorted(guarded.intersection(tools()))):
            raise Stopped(
                f"A tool started an agent that nbtasks cannot guard, and offered it {offered[0]}, "
                "which needs approval. Put @nbtasks.approval on that function instead.",
                code="unguarded",
            )

    def go_ahead(self) -> Steps[None]:
        """Until no task around the code is paused or over its budget."""
        wait = self.new_wait()
        while spent := self._spent((yield from self._while_paused(wait))):
            yield from self._ask_for_more(*spent, wait)

    def take_turn(
        self,
        model: str | None,
        is_priced: Callable[[], bool],
        *,
        blocking: bool,
        announces: bool = False,
    ) -> Steps[ModelTurn]:
        """Until one request may be sent. Raises `Stopped` if none may."""
        if around := _announced.get():  # This request is that one, or a part of it.
            around.unreserve()
        wait = self.new_wait()
        while True:
            limits = yield from self._while_paused(wait)
            turn = ModelTurn(self, limits)
            if turn.has_budget:
                self._check_countable(model, is_priced)
            n_ended = [ledger_of(engine).n_ended for engine in limits]
            try:
                with _or_stop():
                    refusal = turn.reserve(blocking=blocking, announces=announces)
            except BaseException:
                turn.release()
                raise
            if refusal is True:
                return turn.begin()
            turn.release()
            if refusal:
                yield from self._ask_for_more(*refusal, wait)
                continue
            # Only the store says when another process has made room.
            for _ in range(25):
                yield 0.01
                if n_ended != [ledger_of(engine).n_ended for engine in limits]:
                    break

    def _while_paused(self, wait: Wait) -> Steps[_Limits]:
        """Then gives every account that work here is charged to."""
        n_sleeps = None
        while n_sleeps != wait.n_sleeps:  # An earlier task may be paused while a later one is.
            n_sleeps, runs = wait.n_sleeps, self.runs()
            if why := self.why_cut_short():
                raise Stopped(why, code="ended")
            limits: _Limits = {}
            for run in sorted(runs, key=lambda run: run.claim is None):
                engine, tasks = run.access.engine, []
                with _or_stop():
                    if run.claim or engine not in limits:
                        outer = runs[runs.index(run) + 1 :]
                        around = [r.claim for r in outer if r.claim and r.access.engine is engine]
                        steps = waiting.while_paused(run.access, run.claim, wait, around)
                        tasks = yield from self._wait_of(run, "pause", steps)
                    _add_limits(limits.setdefault(engine, {}), run, tasks)
        return limits

    def _spent(self, limits: _Limits) -> tuple[_Limit, float] | None:
        for engine, by_account in limits.items():
            budgets = {n: d for n, d in _budgets(by_account).items() if by_account[n].task}
            with _or_stop():
                if over := ledger_of(engine).first_overdrawn(budgets):
                    return by_account[over.account], over.spent
        return None

    def _ask_for_more(self, limit: _Limit, spent: float, wait: Wait) -> Steps[None]:
        run, own = limit.run, limit.run.budget
        with _or_stop():
            ledger_of(run.access.engine).flush()
            if limit.task and run.claim:
                steps = waiting.for_larger_budget(
                    run.claim, spending.Spent(limit.task, spent), wait
                )
                yield from self._wait_of(run, "budget", steps)
            elif own and not limit.task:
                own = own._replace(dollars=limit.dollars)  # A person may have raised it.
                yield from waiting.for_own_budget(run.access, own, spent, run.log.session_id)

    def _check_countable(self, model: str | None, is_priced: Callable[[], bool]) -> None:
        """A budget that cannot count would allow any spending."""
        if stopped := next((run.uncounted for run in self.runs() if run.uncounted), None):
            self.run.uncounted = None  # Whoever has mended it can go on with the same agent.
            raise stopped
        if not is_priced():
            raise no_price(model)

    def announce(self, turn: ModelTurn) -> None:
        """The caller will send this request itself, and then `report` its reply."""
        if turn.has_budget:  # A thread that the caller starts must not wait for this request.
            meter.install()
        _announced.set(turn)
        turn.await_report()

    def awaits_report(self) -> bool:
        turn = _announced.get()
        return bool(turn and turn.is_open and self in turn.within and not turn.was_metered)

    def announced(self) -> ModelTurn | None:
        """This run's request from this code, or that which started it, if still unreported."""
        turn = _announced.get()
        return turn if turn and turn.is_open and turn.scope.run is self.run else None

    def report(self, turn: ModelTurn | None, bill: Bill) -> ModelTurn | None:
        """Charge a reply that an agent reports, unless the meter saw it. Returns its turn if so."""
        if turn and turn.was_metered:
            turn.give_up()
        around = innermost_scope()
        is_seen = around and around._metered.take(bill, turn.began_at if turn else -math.inf)
        if is_seen or (turn and turn.was_metered):
            if turn:
                turn.release()
            return None
        turn = turn or ModelTurn(self, self.limits_now()).begin()
        turn.charge(bill)
        return turn

    def limits_now(self) -> _Limits:
        limits: _Limits = {}
        for run in self.runs():
            task = run.claim.task if run.claim else None
            tasks = run.access.read(lambda store: spending.chain(store, task.id)) if task else []  # noqa: B023
            _add_limits(limits.setdefault(run.access.engine, {}), run, tasks)
        return limits

    def has_budget(self) -> bool:
        return ModelTurn(self, self.limits_now()).has_budget


class WorkPlace(NamedTuple):
    ledger: Ledger
    task_id: str
    log: AgentLog

    def add(self, more: Totals) -> None:
        self.ledger.add(self.task_id, self.log.session_id, more)


class ModelTurn:
    """One admitted request. `meter.scope.Turn` describes it."""

    _place: WorkPlace

    def __init__(self, scope: Scope, limits: _Limits) -> None:
        self.scope, self._limits, self._runs = scope, limits, scope.runs()
        self.has_budget = any(map(_budgets, limits.values()))
        self.logs_calls, self.is_open, self.was_metered = True, False, False
        self.began_at = time.perf_counter()
        # Once it is announced, the replies that the meter has seen in its place.
        self._seen: list[tuple[_Metered, Bill]] = []
        # The scopes whose requests it stands for, once it is announced.
        self.within = (scope, None if scope.is_open else scope.parent)
        self._reserved: list[tuple[Ledger, Reservation]] = []
        self._floor = self._prepaid = 0.0
        self._is_unread = self.reads_ahead = False
        self._sent_in: Scope | None = None
        self._announced: ModelTurn | None = None

    def reserve(self, *, blocking: bool, announces: bool) -> tuple[_Limit, float] | bool:
        """Whether there is room now, or else the budget that is spent."""
        for engine, by_account in self._limits.items():
            if budgets := _budgets(by_account):
                ledger = ledger_of(engine)
                verdict = ledger.reserve(budgets, blocking=blocking, announces=announces)
                if isinstance(verdict, Overdrawn):
                    return by_account[verdict.account], verdict.spent
                if verdict is None:
                    return False
                self._reserved.append((ledger, verdict))
                self.reads_ahead |= verdict.reads_ahead
        return True

    def begin(self) -> ModelTurn:
        self.is_open, self._place = True, self.scope.place()
        self._place.add(Totals(activity="Thinking"))
        for run in self._runs:
            run.has_made_requests = True
        return self

    def sent(self, scope: Scope, announced: ModelTurn | None) -> ModelTurn:
        self._sent_in, self._announced, self.logs_calls = scope, announced, announced is None
        scope._reservations.add(self)
        # The collector may end this turn, and must not close its boards in the same sweep.
        weakref.finalize(self, len, list(self._limits)).atexit = False
        for _, reservation in self._reserved:
            reservation.is_sent = reservation.is_reading = True
        return self

    @property
    def log(self) -> AgentLog:
        return self._place.log

    @property
    def floor(self) -> float:
        return max([self._floor, *(reservation.dollars for _, reservation in self._reserved)])

    def set_reading(self, is_reading: bool) -> None:
        self._is_unread = not is_reading
        for _, reservation in self._reserved:
            reservation.stalls_at = time.monotonic() + _UNREAD_SECONDS
            reservation.is_reading = is_reading

    def await_report(self) -> None:
        for _, reservation in self._reserved:
            reservation.stalls_at = time.monotonic() + _UNREPORTED_SECONDS
            reservation.is_announced = True

    def charge(self, bill: Bill, *, dropped: bool = False) -> float | None:
        if not self.is_open:
            return None
        self.is_open, cost = False, bill.cost
        if (dropped or self._prepaid) and self.floor > (cost or 0.0):
            cost = self.floor
        tokens = bill.tokens._asdict() if bill.tokens else {}
        is_partial = dropped or cost is None
        due = None if cost is None else cost - self._prepaid
        self._pay(Totals(cost_usd=due, activity="", is_partial=int(is_partial), **tokens), dropped)
        if cost is None and self.has_budget:
            for run in self._runs:
                run.uncounted = bill.why_uncounted(dropped)
        if self._sent_in and self._announced and self._announced.is_open:
            self._announced._seen.append((self._sent_in._metered, bill))
            self._announced.was_metered = True
        elif self._sent_in:
            self._sent_in._metered.add(bill)
        self.unreserve()
        return cost

    def _pay(self, totals: Totals, is_floor: bool) -> None:
        self._place.add(totals)
        if totals.cost_usd is not None:
            for engine, by_account in self._limits.items():
                ledger_of(engine).charge(by_account, totals.cost_usd, is_floor=is_floor)

    def outlive_scope(self) -> None:
        """A stream left open may never be closed, so it pays its reservation now."""
        if self.is_open and self._is_unread:
            self._prepaid = self.floor
            self._pay(Totals(cost_usd=self.floor or None, activity="", is_partial=1), True)
        self.unreserve()

    def give_up(self) -> None:
        """End an announced turn. The replies that came in its place may yet be reported."""
        self.release()
        while self._seen:
            metered, bill = self._seen.pop()
            metered.add(bill)

    def release(self) -> None:
        if self.is_open:
            self.is_open = False
            self._place.add(Totals(activity=""))
        self.unreserve()

    def unreserve(self) -> None:
        if self._sent_in:
            self._sent_in._reservations.discard(self)
        self._floor, reserved, self._reserved = self.floor, self._reserved, []
        for ledger, reservation in reserved:
            ledger.end(reservation)

    def count_calls(self, n: int, n_errors: int, activity: str | None) -> None:
        self._place.add(Totals(n_tool_calls=n, n_tool_errors=n_errors, activity=activity))


_announced: ContextVar[ModelTurn | None] = ContextVar("nbtasks_announced", default=None)
also_inherited.append(_announced)


def innermost_scope() -> Scope | None:
    return cast(Scope | None, current_scope())


def _budgets(limits: dict[str, _Limit]) -> dict[str, float]:
    return {account: one.dollars for account, one in limits.items() if one.dollars is not None}


def _add_limits(limits: dict[str, _Limit], run: Run, tasks: list[Task]) -> None:
    for task in tasks:
        budget = task.budget if task.status in UNFINISHED else None
        limits.setdefault(usage.account_of_task(task.id), _Limit(run, task, budget))
        run.is_under_budget |= budget is not None
    if own := run.budget:
        raised = None
        if own.asks and own.dollars is not None:
            raised = run.access.read(lambda store: usage.account(store, own.account)).dollars
        limits.setdefault(own.account, _Limit(run, None, own.dollars if raised is None else raised))


@contextmanager
def _or_stop() -> Iterator[None]:
    """A pause or a budget that cannot be looked up must hold."""
    try:
        yield
    except StoreError as error:
        message = f"Stopped, as no pause or budget can be checked. {error}"
        raise Stopped(message, code="store") from None
