"""One attempt at one item, in a scope of its own, on this thread or on any worker."""

import inspect
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

from nbtasks.board import results
from nbtasks.board.access import Access
from nbtasks.board.claims import Claim, Item, current_item
from nbtasks.board.engine import Engine
from nbtasks.board.history import Verdict
from nbtasks.board.ledger import ledger_of
from nbtasks.board.limits import fitted
from nbtasks.board.location import Location, locate
from nbtasks.board.scope import Run, Scope
from nbtasks.board.spending import OwnBudget
from nbtasks.board.store import usage
from nbtasks.board.store.maps import TRACEBACK, is_traceback
from nbtasks.board.store.usage import Totals
from nbtasks.core.errors import InvalidInput, NbtasksError, describe_error
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status, Task
from nbtasks.meter.scope import latest_scope

_TRACEBACK_CHARACTERS = 20_000
# Too many requests, unavailable, and Anthropic's overloaded.
_LIMITED = (429, 503, 529)


class Pushback(NamedTuple):
    """What a server said with an error."""

    is_limited: bool = False
    retry_after: float = 0.0


def pushback_in(error: BaseException) -> Pushback:
    """SDKs keep the status and the headers on the error or its response. Frameworks wrap those."""
    chain: list[Any] = [error]
    is_limited, waits = False, [0.0]
    for each in chain:
        inner = (each.__cause__, each.__context__)
        inner += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        chain += [
            e for e in inner if isinstance(e, BaseException) and all(e is not c for c in chain)
        ]
        is_limited |= "RateLimit" in type(each).__name__
        with suppress(Exception):  # Other people's types can raise anything.
            for holder in (each, getattr(each, "response", None)):
                statuses = (
                    getattr(holder, name, None) for name in ("status_code", "status", "code")
                )
                is_limited |= any(status in _LIMITED for status in statuses)
                headers = (getattr(holder, "headers", None) or {}).items()
                waits += [_seconds(text) for name, text in headers if name.lower() == "retry-after"]
    return Pushback(is_limited, max(waits))


def _seconds(text: object) -> float:
    if str(text).strip().replace(".", "", 1).isdecimal():
        return float(str(text))
    return parsedate_to_datetime(str(text)).timestamp() - time.time()


@dataclass
class ItemEnding:
    """How an attempt ended. With no `status` it was cut short, and `result` says why."""

    token: str
    status: Status | None = None
    result: str | None = None
    traceback: str | None = None
    pushback: Pushback = field(default_factory=Pushback)
    # The values that the board cannot keep, for this run's DataFrame.
    unkept: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    check: Callable[[Task, str | None], object] | None = None
    verdict: Verdict | None = None
    # Why a budget cannot count its replies, which must stop the other items too.
    uncounted: str | None = None
    # How long it worked. Only its worker can tell: a paused item goes on until its next request.
    seconds: float = 0.0
    # From a worker that cannot reach the board: what it spent, and under which agents' budgets.
    bill: Totals | None = None
    budgets: list[OwnBudget] = field(default_factory=list)

    def returned(self, value: object) -> None:
        self.status = Status.COMPLETED
        if value is None:
            return
        result = results.of_item(value)
        given = (results.fields_of(value) or {"value": value}) if result.losses else {}
        self.result, self.unkept = result, {key: given[key] for key in result.losses}

    def raised(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "contextlib"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        text = text if is_traceback(text) else f"{TRACEBACK}:\n{text}"
        half = _TRACEBACK_CHARACTERS // 2
        if text[2 * half :]:
            text = f"{excerpt(text, half)}\n…\n{excerpt(text, half, -half)}"
        self.traceback, self.pushback = fitted(text), pushback_in(error)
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


class _SentRun(NamedTuple):
    """A run as it goes to another process. `board` is the identity of the one at `location`."""

    location: Location
    board: str
    access: tuple[Any, ...]
    claim: tuple[Task, str, str] | None
    budget: OwnBudget | None
    timeout: float | None

    def rebuilt(self, engine: Engine) -> Run:
        run = Run(Access(engine, *self.access), budget=self.budget, timeout=self.timeout)
        if self.claim:
            task, token, holder = self.claim
            run.claim = Claim(run.access, task, token, holder=holder, retakes=True)
        return run


@cache
def _engine_at(location: Location, board: str) -> Engine | None:
    """The board, if this process can reach it. Another machine may have a folder of its name."""
    with suppress(NbtasksError):
        engine = Engine.at(location)
        if engine.file and engine.read(lambda store: store.head().board, quiet=True) == board:
            return engine
    return None


class Surroundings:
    """The runs that an item works within: its map's first, then those of the scopes around it."""

    def __init__(self, scope: Scope) -> None:
        self._scope: Scope | None = scope
        self._sent = [
            _SentRun(
                run.access.engine.location,
                run.access.read(lambda store: store.head().board),
                run.access[1:],
                (run.claim.task, run.claim.token, run.claim.holder) if run.claim else None,
                run.budget,
                run.timeout,
            )
            for run in scope.runs()
        ]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scope": None}

    @property
    def is_elsewhere(self) -> bool:
        return self._scope is None

    def can_reach(self) -> bool:
        return not self.is_elsewhere or all(_engine_at(*sent[:2]) for sent in self._sent)

    def scope_for(self, item: Item, allowance: float | None) -> Scope:
        """Where the board is out of reach, the item is metered on one in memory."""
        if not self.can_reach():
            access = Access(Engine.at(locate(":memory:")), *self._sent[0].access)
            dollars = min((d for d in (allowance, item.task.budget) if d is not None), default=None)
            return _within(Run(access, budget=OwnBudget("item", dollars, "The item")), None)
        around = self._scope
        for sent in () if around else reversed(self._sent):
            engine = _engine_at(*sent[:2])
            assert engine is not None
            around = _within(sent.rebuilt(engine), around)
            around.is_open = True
        assert around is not None and self._sent[0].claim is None
        access = around.run.access
        claim = Claim(access, item.task, item.token, holder=item.holder, retakes=True)
        item.on_end.append(claim.ended)
        return _within(Run(access, claim), around)


def _within(run: Run, parent: Scope | None) -> Scope:
    scope = Scope(run)
    scope.parent = parent  # Not this thread's, which in a forked worker is long out of date.
    return scope


class ItemCall:
    """No dataclass or tuple, which Dask would take apart in search of its own keys."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        argument: object,
        item: Item,
        around: Surroundings,
        allowance: float | None,
    ) -> None:
        self.function, self.argument, self.item, self.around = function, argument, item, around
        # The dollars that it may spend, should its worker not reach the board.
        self.allowance = allowance

    @contextmanager
    def _running(self) -> Iterator[ItemEnding]:
        item, ending = self.item, ItemEnding(self.item.token)
        scope = self.around.scope_for(item, self.allowance)
        item.is_out_of_reach = scope.run.claim is None
        earlier_item, earlier_scope = current_item.set(item), latest_scope.set(None)
        scope.__enter__()
        began = time.monotonic()
        try:
            yield ending
            stopped = scope.close(None)
        except BaseException as error:
            if not (stopped := scope.close(error)):
                if not isinstance(error, Exception | SystemExit):
                    raise
                ending.raised(error)
        finally:
            current_item.reset(earlier_item)
            latest_scope.reset(earlier_scope)
        ending.agent, ending.check = item.agent, item.check
        ending.seconds = max(0.0, time.monotonic() - began - scope.run.waited_seconds)
        if uncounted := stopped if stopped and stopped.code == "no_usage" else scope.run.uncounted:
            ending.uncounted = str(uncounted)
        if stopped or item.stopped:  # Some frameworks swallow `Stopped`, or wrap it.
            ending.status, ending.result = None, fitted(str(stopped or item.stopped))
        elif item.reported and ending.status == Status.COMPLETED:
            ending.status, said = item.reported
            ending.result = said if ending.status == Status.FAILED else ending.result or said
        if self.around.is_elsewhere:
            self._settle(scope, ending)

    def _settle(self, scope: Scope, ending: ItemEnding) -> None:
        """What the map's own process would do later: close the logs, and save the charges."""
        status = ending.status or Status.PENDING
        for tell in self.item.on_end:
            tell(self.item.task._replace(status=status, result=ending.result))
        for run in scope.runs():
            ledger_of(run.access.engine).flush()
        if self.item.is_out_of_reach:
            read = scope.run.access.read
            account = read(lambda store: usage.account(store, "item"))
            totals = read(usage.totals).get(usage.NO_TASK, Totals())
            cost = None if account.costliest is None else account.spent
            ending.bill, ending.budgets = totals._replace(cost_usd=cost), self.item.budgets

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
