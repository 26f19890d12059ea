"""The record that a replay leaves: lists, their tasks, and every change with its evidence."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from nbtasks.core.events import Event
from nbtasks.core.task import FINISHED, Status, Task
from nbtasks.core.task_list import TaskList, number

T = TypeVar("T")


class ValueOverTime(Generic[T]):
    """A value that changes along the order of a log."""

    def __init__(self, first: T) -> None:
        self.places: list[float] = []
        self.values = [first]

    def set(self, at: float, value: T) -> None:
        if value is not self.values[-1]:
            self.places.append(at)
            self.values.append(value)

    def before(self, at: float) -> T:
        return self.values[bisect_left(self.places, at)]


class Change(NamedTuple):
    logged: LoggedTask
    session: str
    event: Event
    previous: Status | None
    task: Task  # After the change.
    call_id: str | None
    at: float
    time: float | None


@dataclass(eq=False, slots=True)
class LoggedTask:
    """One task through its life. Its id can differ from the client's, which may be used again."""

    ledger: Ledger
    id: str
    changes: list[Change] = field(default_factory=list)
    was_created_here: bool = False
    is_retired: bool = False
    board_id: str | None = None

    @property
    def task(self) -> Task:
        return self.changes[-1].task

    @property
    def session(self) -> str:
        return self.changes[0].session

    @property
    def is_listed(self) -> bool:
        if self.task.status != Status.COMPLETED:
            return True
        return not (
            self.is_retired or self.ledger.is_over or self.task.id in self.ledger.list.unlisted
        )

    @property
    def was_worked_on(self) -> bool:
        """Whether it was ever started or finished."""
        return any(
            c.task.status == Status.IN_PROGRESS or c.task.status in FINISHED for c in self.changes
        )

    def value(self) -> Task:
        return self.task._replace(id=self.id, plan=self.ledger.name)


@dataclass(eq=False, slots=True)
class Ledger:
    """One task list. `agent` is set for a subagent's own; `is_over` once its ids have restarted."""

    list: TaskList
    kind: str
    owner: str
    agent: str | None = None
    name: str = ""
    is_over: bool = False
    current: dict[str, LoggedTask] = field(default_factory=dict)
    retired: dict[str, LoggedTask] = field(default_factory=dict)
    users: set[str] = field(default_factory=set)

    def logged_tasks(self) -> tuple[LoggedTask, ...]:
        """In order of creation, which ids tell better than the results of racing calls."""
        logged_tasks = (*self.retired.values(), *self.current.values())
        if all(number(logged.task.id) for logged in logged_tasks):
            return tuple(sorted(logged_tasks, key=lambda logged: number(logged.task.id)))
        return logged_tasks
