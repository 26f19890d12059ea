"""What work has cost, and the budgets of tasks, agents and maps."""

import os
from collections.abc import Collection
from typing import NamedTuple

from nbtasks.board.author import ENGINE
from nbtasks.board.engine import Engine
from nbtasks.board.ledger import ledger_of
from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.store import supervision, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import Totals
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import Role
from nbtasks.core.task import UNFINISHED, Request, Task
from nbtasks.core.text import dollars

# Starts the key of a request about a budget that cannot be counted, which no raise would mend.
NO_PRICE = "no price"


class Spent(NamedTuple):
    """A task whose budget is used up, and its cost so far."""

    task: Task
    cost: float

    @property
    def budget(self) -> str:
        return dollars(self.task.budget or 0.0, exact=True)


class OwnBudget(NamedTuple):
    """What an agent or a map may spend, whatever its tasks. It may have only an `account`.

    `owner` starts a sentence. If it `asks`, a person can raise it for the next run.
    """

    account: str
    dollars: float | None
    owner: str
    asks: bool = False
    # What others have spent from the same account, by which `dollars` is raised.
    others: float = 0.0

    def describe(self, spent: float, limit: float) -> str:
        budget = dollars(limit - self.others, exact=True)
        return f"{self.owner} has spent {dollars(spent - self.others)} of its {budget} budget."


def add_log(engine: Engine, session_id: str, path: str, agent: str) -> None:
    ledger_of(engine).add_log(session_id, path, agent)
    ledger_of(engine).flush()


def log_paths(engine: Engine) -> list[str]:
    """The board's logs that are on this machine."""
    ledger_of(engine).flush()
    rows = engine.read(usage.logs)
    paths = (os.path.join(engine.location.folder or "", row.path) for row in rows)
    return list(filter(os.path.exists, dict.fromkeys(paths)))


def task_totals(engine: Engine, task_ids: Collection[str] | None = None) -> dict[str, Totals]:
    """Each task's own totals, with all that this process has metered so far."""
    ledger_of(engine).flush()
    return engine.read(lambda store: usage.totals(store, task_ids))


def cost_with_subtasks(store: Store, task: Task) -> float:
    """The dollars that its budget counts, those of deleted subtasks too."""
    return usage.account(store, usage.account_of_task(task.id)).spent


def chain(store: Store, task_id: str) -> list[Task]:
    """The task as it is now, and those above it."""
    record = store.get(task_id)
    return [record.task, *store.ancestors(record.task)] if record else []


def covering(store: Store, task: Task) -> list[Task]:
    """The tasks whose budgets count work on this one, the nearest first."""
    tasks = (task, *store.ancestors(task))
    return [other for other in tasks if other.budget is not None and other.status in UNFINISHED]


def first_spent(store: Store, task: Task) -> Spent | None:
    for other in covering(store, task):
        if round(cost := cost_with_subtasks(store, other), 9) >= (other.budget or 0.0):
            return Spent(other, cost)
    return None


def declare(tx: Transaction, record: Record, budget: float) -> Record:
    """Set the budget that code gives a task. Given unchanged again, it leaves a person's raise."""
    account = usage.account(tx.store, usage.account_of_task(record.task.id))
    if account.dollars == budget and record.task.budget is not None:
        return record
    usage.put_account(tx.store, account._replace(dollars=budget))
    return tx.edit(record, budget=budget)


def no_price_key(task: Task) -> str:
    return f"{NO_PRICE} {task.budget!r}"


def is_refused(store: Store, task: Task) -> bool:
    """Whether a person was asked about the budget, and left it as it is."""
    keys = (repr(task.budget), no_price_key(task))
    asked = (supervision.same_request(store, task.id, "budget", key) for key in keys)
    return any(request and request.state == "answered" for request in asked)


def ask(tx: Transaction, spent: Spent) -> Request:
    """Ask for more. Once refused, the request keeps its answer until the budget is changed."""
    task = spent.task
    text = (
        f"Task {quoted(task)} has cost {dollars(spent.cost)}, and its budget is {spent.budget}. "
        "What is its new budget, in dollars?"
    )
    if tx.author.role == Role.PROGRAM:  # It has the name of the person who is to answer.
        tx = tx.by(ENGINE)
    return tx.ask(task.id, "budget", text, key=repr(task.budget))
