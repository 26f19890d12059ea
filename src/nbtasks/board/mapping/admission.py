"""When a map may start an item: under pauses, budgets, rate limits and the waits between tries."""

import random
import time
from functools import partial

from nbtasks.board.access import Access
from nbtasks.board.ledger import ledger_of
from nbtasks.board.mapping.call import ItemEnding, Pushback
from nbtasks.board.scope import Run, Scope, live_runs
from nbtasks.board.spending import OwnBudget
from nbtasks.board.store import usage
from nbtasks.board.store.usage import account_of_task
from nbtasks.board.waiting import Steps

# The first wait, which doubles with each try. Two waits outlast a burst of five seconds.
_FIRST_SECONDS, _FIRST_LIMITED_SECONDS = 0.5, 2.0
_LONGEST_SECONDS = 60.0


class Backoff:
    """A rate limit holds every item for a while, and halves how many run at once. Each success
    then makes room for one more."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._held_until = 0.0
        self._most: int | None = None

    def failed(self, task_id: str, tries: int, pushback: Pushback, width: int) -> float:
        """Returns the seconds for which this begins to hold the whole map, if it does."""
        first = _FIRST_LIMITED_SECONDS if pushback.is_limited else _FIRST_SECONDS
        wait = min(first * 2 ** min(tries - 1, 10), _LONGEST_SECONDS)
        # A generator of our own, so that the user's seeded one gives what it would without us.
        wait = max(wait * random.SystemRandom().uniform(1, 1.2), pushback.retry_after)
        now = time.monotonic()
        self._due[task_id] = now + wait
        if not pushback.is_limited:
            return 0
        is_new = now >= self._held_until
        if is_new:
            self._most = max(1, self.narrowed(width) // 2)
        self._held_until = max(self._held_until, now + wait)
        return wait if is_new else 0

    def succeeded(self) -> None:
        if self._most and time.monotonic() >= self._held_until:
            self._most += 1

    def narrowed(self, width: int) -> int:
        """How many items may run now."""
        return 0 if time.monotonic() < self._held_until else min(width, self._most or width)

    def is_due(self, task_id: str) -> bool:
        return self._due.get(task_id, 0) <= time.monotonic()


class Admission:
    """Workers that reach the board reserve for each request. For those that cannot, this sets aside
    an allowance for each item, at which the worker stops it, and charges its cost when it ends."""

    def __init__(self, access: Access) -> None:
        self._access, self.scope = access, Scope(Run(access))
        self.scope.is_open = True
        self.is_out_of_reach = False
        # Why no more items start in this run.
        self.refusal: str | None = None
        self._waiting: Steps[None] | None = None
        self._agents: dict[str, OwnBudget] = {}
        self._costliest: float | None = None
        # In dollars: those of the running items by token, and that of each item to start now.
        self._allowances: dict[str, float] = {}
        self._next_allowance: float | None = None

    def limit(self, account: str, budget: float, spent: float) -> None:
        """The account has all items of the version, of which these have `spent` so much."""
        total = self._access.read(lambda store: usage.account(store, account)).spent
        self.scope.run.budget = OwnBudget(
            account, total - spent + budget, "The map", others=total - spent
        )

    def may_meet_a_budget(self) -> bool:
        """Which agents the function uses shows only as it runs."""
        runs = (run for run in list(live_runs) if run.access.engine is self._access.engine)
        return self.scope.has_budget() or any(run.budget and run.budget.asks for run in runs)

    def _is_waiting(self) -> bool:
        """For a person. Raises `Stopped` if the work around the map must end."""
        self._waiting = self._waiting or self.scope.go_ahead()
        if next(self._waiting, None) is None:
            self._waiting = None
        return self._waiting is not None

    def room(self, width: int, running: int) -> int:
        """How many items may run now."""
        if self.refusal:
            return 0
        self._next_allowance = left = self._dollars_left()
        if self.refusal or self._is_waiting():
            return 0
        if left is None or not self.is_out_of_reach:
            # Which agents' budgets apply is known once an item has ended.
            return 1 if self.is_out_of_reach and self._costliest is None else width
        share = left if self._costliest is None else max(left / width, 2 * self._costliest)
        free = left - sum(self._allowances.values())
        if left <= 0 or (running and free < share / 2):
            return running
        more = max(1, int(free / share))
        self._next_allowance = min(share, free)
        return min(width, running + more)

    def allow(self, token: str) -> float | None:
        """The allowance of an item that starts in that room."""
        if self._next_allowance is not None:
            self._allowances[token] = self._next_allowance
        return self._next_allowance

    def _dollars_left(self) -> float | None:
        """Of the tightest budget. The map's or an agent's, once spent, becomes the refusal."""
        left = []
        for engine, limits in self._scope_with_agents().limits_now().items():
            for name, limit in limits.items():
                if limit.dollars is not None:
                    ledger_of(engine).flush()
                    spent = engine.read(partial(usage.account, name=name)).spent
                    left.append(round(limit.dollars - spent, 9))
                    if left[-1] <= 0 and not limit.task and limit.run.budget:
                        self.refusal = limit.run.budget.describe(spent, limit.dollars)
        return min(left, default=None)

    def _scope_with_agents(self) -> Scope:
        scope = self.scope
        for budget in self._agents.values():
            inner = Scope(Run(self._access, budget=budget))
            inner.parent, inner.is_open, scope = scope, True, inner
        return scope

    def count(self, task_id: str, ending: ItemEnding) -> None:
        """Call it before the ending is saved, so that its cost is known by then."""
        self.refusal = self.refusal or ending.uncounted
        self._allowances.pop(ending.token, None)
        if bill := ending.bill:
            ledger, self.is_out_of_reach = ledger_of(self._access.engine), True
            ending.bill, cost = None, bill.cost_usd
            self._agents.update((budget.account, budget) for budget in ending.budgets)
            self._costliest = max(self._costliest or 0.0, cost or 0.0)
            if cost is not None or bill.input_tokens is not None:
                ledger.add(task_id, self.scope.run.log.session_id, bill)
            if cost is not None:
                ledger.charge([account_of_task(task_id)], cost)
                for engine, limits in self._scope_with_agents().limits_now().items():
                    ledger_of(engine).charge(limits, cost, is_floor=True)

    def close(self) -> None:
        if self._waiting:
            self._waiting.close()
