"""Whether a map may start another item: under the pauses and the budgets around it, and its own."""

from nbtasks.board.access import Access
from nbtasks.board.ledger import ledger_of
from nbtasks.board.mapping.call import ItemEnding, Surroundings
from nbtasks.board.scope import OwnBudget, Run, Scope, live_runs
from nbtasks.board.store import usage
from nbtasks.board.store.usage import account_of_task
from nbtasks.board.waiting import Steps


class Admission:
    """Workers that reach the board reserve for each request. For those that cannot, this does so
    for each item, and charges what it cost when it ends."""

    def __init__(self, access: Access) -> None:
        self._access, self.scope = access, Scope(Run(access))
        self.scope.is_open = True
        self.is_out_of_reach = False
        # Why no more items start in this run.
        self.refusal: str | None = None
        self._waiting: Steps[None] | None = None
        self._agents: dict[str, OwnBudget] = {}
        self._costliest: float | None = None

    def limit(self, account: str, budget: float, spent: float) -> None:
        """The account has all items of the version, of which these have `spent` so much."""
        total = self._access.read(lambda store: usage.account(store, account)).spent
        self.scope.run.budget = OwnBudget(
            account, total - spent + budget, "The map", others=total - spent
        )

    def surroundings(self) -> Surroundings:
        limits = [one.dollars for by in self.scope.limits_now().values() for one in by.values()]
        return Surroundings(self.scope, min((d for d in limits if d is not None), default=None))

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
        self.refusal = self.refusal or self._spent(0.0, tasks=False)
        if self.refusal or self._is_waiting():
            return 0
        if not self.is_out_of_reach:
            return width
        if self._costliest is None:
            return 1
        fits = (n for n in range(max(running, 1), width) if self._spent(n * self._costliest))
        return next(fits, width)

    def _spent(self, reserved: float, *, tasks: bool = True) -> str | None:
        """What to say of the first budget that has no more room than this."""
        if not (tasks or any(run.budget for run in self.scope.runs()) or self._agents):
            return None
        for engine, limits in self._scope_with_agents().limits_now().items():
            left = {
                name: one.dollars - reserved
                for name, one in limits.items()
                if one.dollars is not None and (tasks or one.task is None)
            }
            if over := ledger_of(engine).first_overdrawn(left):
                own = limits[over.account].run.budget
                return own.describe(over.spent, left[over.account]) if own else over.account
        return None

    def _scope_with_agents(self) -> Scope:
        scope = self.scope
        for budget in self._agents.values():
            inner = Scope(Run(self._access, budget=budget))
            inner.parent, inner.is_open, scope = scope, True, inner
        return scope

    def count(self, task_id: str, ending: ItemEnding) -> None:
        """Call it before the ending is saved, so that its cost is known by then."""
        self.refusal = self.refusal or ending.uncounted
        ledger = ledger_of(self._access.engine)
        if bill := ending.bill:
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
