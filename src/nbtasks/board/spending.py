"""What work has cost, and whether a task's budget covers more.

A short-lived process calls `record` in its own transaction. A long-lived one adds to its `Meter`,
which commits a few times a second, so that no reply or tool call waits for the disk.
"""

import os
import threading
import weakref
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from nbtasks.board.engine import Engine
from nbtasks.board.lookup import quoted
from nbtasks.board.store import supervision, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import LogRow, Totals
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksError
from nbtasks.core.task import UNFINISHED, Request, Task
from nbtasks.core.text import dollars

_FLUSH_SECONDS = 0.25

# By task id and session id.
Usage = Mapping[tuple[str, str], Totals]


def record(store: Store, more: Usage) -> None:
    """Add to the totals, and let every view know. Call it inside `Engine.maintain`."""
    for (task_id, session_id), totals in more.items():
        usage.add_usage(store, task_id, session_id, totals)
    head = store.head()
    head.revision += 1
    store.put_head(head)


def add_log(engine: Engine, session_id: str, path: str, agent: str) -> None:
    """Say that a log belongs to the board. A relative path starts at the project folder."""
    row = LogRow(session_id, engine.file.site if engine.file else "here", path, agent, 0)
    engine.maintain(lambda store: usage.put_log(store, row), create=True)


def log_paths(engine: Engine) -> list[str]:
    """The board's logs that are on this machine."""
    rows = engine.read(usage.logs)
    paths = (os.path.join(engine.location.folder or "", row.path) for row in rows)
    return list(filter(os.path.exists, dict.fromkeys(paths)))


def task_totals(engine: Engine, task_ids: Collection[str] | None = None) -> dict[str, Totals]:
    """Each task's own totals, with all that this process has metered so far."""
    meter_of(engine).flush()
    return engine.read(lambda store: usage.totals(store, task_ids))


class Meter:
    """What this process has yet to tell one board. Thread-safe."""

    def __init__(self, engine: Engine) -> None:
        self._engine = weakref.ref(engine)
        self._lock = threading.Lock()
        self._flushing = threading.Lock()
        self._pending: dict[tuple[str, str], Totals] = {}
        self._timer: threading.Timer | None = None
        self._committing: Usage = {}

    def add(self, task_id: str, session_id: str, more: Totals) -> None:
        with self._lock:
            self._keep({(task_id, session_id): more})
            if self._timer is None:
                # It keeps the engine, and as it is no daemon it also runs before Python exits.
                self._timer = threading.Timer(_FLUSH_SECONDS, self._tick, [self._engine()])
                self._timer.name, self._timer.daemon = "nbtasks-meter", False
                self._timer.start()

    def uncommitted_cost(self) -> float:
        """The most, in dollars, by which the board's totals lag behind this process."""
        with self._lock:
            unsaved = (*self._pending.values(), *self._committing.values())
        return sum(totals.cost_usd or 0.0 for totals in unsaved)

    def flush(self) -> None:
        """Commit now. What a board that cannot be reached did not take is kept for next time."""
        with self._flushing:
            with self._lock:
                batch, self._pending = self._pending, {}
                self._committing = batch
            if batch and (engine := self._engine()):
                try:
                    engine.maintain(lambda store: record(store, batch))
                except NbtasksError:
                    with self._lock:
                        self._keep(batch)
                    raise
                finally:
                    self._committing = {}

    def _keep(self, more: Usage) -> None:
        for key, totals in more.items():
            self._pending[key] = self._pending[key].plus(totals) if key in self._pending else totals

    def _tick(self, _: Engine) -> None:
        with self._lock:
            self._timer = None
        with suppress(NbtasksError):  # The agent's own next call reports it.
            self.flush()


_meters: weakref.WeakKeyDictionary[Engine, tuple[int, Meter]] = weakref.WeakKeyDictionary()


def meter_of(engine: Engine) -> Meter:
    pid, meter = _meters.get(engine) or _meters.setdefault(engine, (os.getpid(), Meter(engine)))
    if pid != os.getpid():  # A forked child must not commit its parent's work again.
        del _meters[engine]
        return meter_of(engine)
    return meter


# Starts the key of a request about a budget that cannot be counted, which no raise would mend.
NO_PRICE = "no price"


class Spent(NamedTuple):
    """A task whose budget is used up, and its cost so far."""

    task: Task
    cost: float

    @property
    def budget(self) -> str:
        return dollars(self.task.budget or 0.0, exact=True)


def cost_with_subtasks(store: Store, task: Task) -> float | None:
    """In dollars, deleted subtasks included. None if no cost is known."""
    totals = usage.totals(store, store.subtree_ids(task.id)).values()
    costs = [total.cost_usd for total in totals if total.cost_usd is not None]
    return sum(costs) if costs else None


def covering(store: Store, task: Task) -> list[Task]:
    """The tasks whose budgets count work on this one, the nearest first."""
    chain = (task, *store.ancestors(task))
    return [other for other in chain if other.budget is not None and other.status in UNFINISHED]


def first_spent(store: Store, task: Task, more: float = 0.0) -> Spent | None:
    """`more` is spending that the store does not have yet."""
    for other in covering(store, task):
        cost = (cost_with_subtasks(store, other) or 0.0) + more
        if round(cost, 9) >= (other.budget or 0.0):
            return Spent(other, cost)
    return None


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
    return tx.ask(task.id, "budget", text, key=repr(task.budget))
