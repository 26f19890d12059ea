"""A plan as four tools that any agent framework can call."""

# No `from __future__ import annotations`: frameworks read these annotations at run time.
import functools
import os
from collections.abc import Callable
from typing import Annotated, Any

from nbtasks.agents.arguments import AsGiven, as_name, as_names, as_outcome
from nbtasks.board.board import Board, scope_of
from nbtasks.board.limits import fitted
from nbtasks.board.worker import Listed, Worker, add_listed
from nbtasks.core.errors import InvalidInput, NbtasksError, TaskNotFound
from nbtasks.core.task import Status, Task

Tool = Callable[..., Any]

EMPTY_PLAN = "No tasks in the plan."


class PlanTools:
    """The tools with which one agent plans and works. With no board, the plan lasts one process.

    Give each agent its own: a task that one has been handed goes to no other.

    >>> plan = PlanTools()
    >>> plan.add_tasks(["Load prices", "Fit model"])
    'Added 2 new tasks.'
    >>> while task := plan.get_next_pending_task():
    ...     print(plan.update_task_status(task["name"], "completed", "250 rows"))
    Task 'Load prices' updated to completed.
    Task 'Fit model' updated to completed.
    """

    def __init__(self, board: Board | None = None) -> None:
        if board is not None and not isinstance(board, Board):
            kind = type(board).__name__
            raise InvalidInput(f"PlanTools takes a Board, not a {kind}. Use PlanTools(Board(...)).")
        self._board = Board(":memory:") if board is None else board
        self._worker = Worker(scope_of(self._board)._replace(via="tools"))
        self._more: list[Tool] | None = None

    @property
    def board(self) -> Board:
        """The board that keeps the plan."""
        return self._board

    @property
    def tools(self) -> list[Tool]:
        """The four tools, as plain typed functions."""
        return as_functions(
            self.add_tasks, self.get_next_pending_task, self.update_task_status, self.list_all_tasks
        )

    @property
    def all_tools(self) -> list[Tool]:
        """The four, and tools for notes, dependencies and jobs. Replies report a person's edits."""
        from nbtasks.agents.team_tools import TeamTools

        if self._more is None:
            self._more = TeamTools(self._worker).functions()
        return list(self._more)

    @property
    def instructions(self) -> str:
        """Markdown that teaches a model to use `tools`."""
        return read_beside("plan_tools.md")

    @property
    def all_instructions(self) -> str:
        """Markdown that teaches a model to use `all_tools`."""
        return read_beside("team_tools.md")

    def add_tasks(self, task_names: Annotated[list[str], AsGiven()]) -> str:
        """Add tasks to the end of the plan. A name that the plan already has is skipped.

        Args:
            task_names: Specific names, in the order in which to do them.
        """
        return add(self._worker, task_names)

    def get_next_pending_task(self) -> dict[str, Any] | None:
        """Get the task to do now, or null if there is none. It stays the same until updated."""
        task = self._worker.take()
        return task and handed(task)

    def update_task_status(
        self,
        task_name: Annotated[str, AsGiven()],
        status: str,
        result: Annotated[str | None, AsGiven()] = None,
    ) -> str:
        """Record how a task ended, as soon as it has.

        Args:
            task_name: The task's exact name.
            status: Either completed or failed.
            result: The data that the task produced, or the error.
        """
        return finish(self._worker, task_name, status, result)

    def list_all_tasks(self) -> list[str]:
        """List every task with its status and result."""
        return [listed(task, is_ours) for task, is_ours in self._worker.tasks()] or [EMPTY_PLAN]

    def __repr__(self) -> str:
        return f"PlanTools({self._board!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanTools, (self._board,)  # A copy is another agent, and holds nothing yet.


def add(worker: Worker, task_names: object) -> str:
    try:
        added = add_listed(worker.scope, map(Listed, as_names(task_names)))
    except NbtasksError as error:
        return f"Error: {error}"
    return f"Added {len(added)} new tasks."


def finish(worker: Worker, task_name: object, status: object, result: object) -> str:
    # Cut rather than refused: a task that cannot be finished would be handed out forever.
    text = None if result is None else fitted(str(result))
    try:
        name, outcome = as_name(task_name), as_outcome(status)
        task = worker.finish(name, outcome, text)
    except NbtasksError as error:
        return refusal(error, task_name)
    if task.status == outcome and text in (None, task.result):
        return f"Task '{name}' updated to {outcome}."
    what = "was deleted" if task.status == Status.DELETED else "was changed by someone else"
    return f"Error: Task '{name}' {what}, so your result is kept as a note. Go on to the next task."


def refusal(error: NbtasksError, task_name: object) -> str:
    if not isinstance(error, TaskNotFound):
        return f"Error: {error}"
    nearest = ", ".join(f"'{name}'" for name in error.closest)
    return f"Error: Task '{task_name}' not found." + (f" Closest: {nearest}." if nearest else "")


def handed(task: Task) -> dict[str, Any]:
    return {"name": task.subject, "status": "pending", "result": None}


def listed(task: Task, is_ours: bool) -> str:
    status = Status.PENDING if is_ours or task.interrupted else task.status
    return f"- {task.subject}: {status} (Result: {task.result})"


def as_functions(*methods: Tool) -> list[Tool]:
    """Frameworks deep-copy their tools, which would copy a bound method's object too."""

    def as_function(method: Tool) -> Tool:
        @functools.wraps(method)
        def function(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        return function

    return [as_function(method) for method in methods]


def read_beside(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()
