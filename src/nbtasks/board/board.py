"""The public face of the engine."""

from __future__ import annotations

import os
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from nbtasks.board import gate, invariants, limits
from nbtasks.board.access import Access
from nbtasks.board.author import default_actor, default_role
from nbtasks.board.claims import Claimant
from nbtasks.board.engine import Engine
from nbtasks.board.location import locate
from nbtasks.board.lookup import TaskRef, find, is_in_plan, once_named, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.supervision import open_requests
from nbtasks.board.taskfile.sync import current_text
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput, NbtasksWarning, TaskNotFound
from nbtasks.core.events import SUPERVISION_KINDS, Role
from nbtasks.core.task import Request, Status, Task

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from nbtasks.board.track import Work


T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Command = str | Sequence[str | os.PathLike[str]]


class _Unchanged:
    def __repr__(self) -> str:
        return "<unchanged>"


_UNCHANGED: Any = _Unchanged()


class Board:
    """One plan on a durable task board, safe to share between threads and processes.

    `location` is a project folder, `":memory:"` or a `postgresql://` URL. The default is
    `NBTASKS_BOARD`, else the project around the working folder. Nothing is created until the
    first change. Wherever a method takes a task, give a `Task`, an id or an exact subject.

    >>> board = Board(":memory:")
    >>> board.add("Load prices")
    Task(id='1', subject='Load prices', status='pending')
    >>> board.complete("Load prices", "250 rows").result
    '250 rows'
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        plan: str = "main",
        actor: str | None = None,
        language: str | None = None,
    ) -> None:
        if language not in (None, "zh", "en"):
            raise InvalidInput(f"The language is {language!r}. Use 'zh' or 'en'.")
        plan = limits.checked_name(plan, "plan name")
        role = default_role()
        actor = default_actor(role) if actor is None else limits.checked_name(actor, "actor")
        self._bind(Access(Engine.at(locate(location)), plan, actor, language=language, role=role))

    def _bind(self, access: Access) -> None:
        self._access = access
        self._claimant = Claimant(access)

    @property
    def plan(self) -> str:
        """The name of the plan that this object works on."""
        return self._access.plan

    @property
    def location(self) -> str:
        """The project folder, `":memory:"`, or the URL without its password."""
        return self._access.engine.location.label

    def add(
        self,
        subject: str,
        *,
        description: str | None = None,
        id: str | int | None = None,
        blocked_by: TaskRef | Iterable[TaskRef] | None = None,
        owner: str | None = None,
        parent: TaskRef | None = None,
        check: Command | None = None,
        review: bool | None = None,
        budget: float | None = None,
    ) -> Task:
        """Add a pending task, or update the given fields of the one that has or had this subject.

        `parent` makes it a subtask. Before an agent's "completed" counts, the command `check` must
        pass, and with `review` a person must accept the result. `budget` is what supervised agents
        may spend on it and its subtasks, in dollars.
        """
        subject = limits.checked_subject(subject)
        task_id = None if id is None else limits.checked_id(id)
        given = _checked(None, description=description, owner=owner, blocked_by=blocked_by)
        given |= _checked(None, parent=parent, check=check, review=review, budget=budget)

        def add(tx: Transaction) -> Record:
            fields = given.copy()
            if "budget" in given and once_named(tx.store, self.plan, subject):
                del fields["budget"]  # A person may have raised it since this code last ran.
            record = invariants.add(tx, self.plan, subject, task_id, **fields)
            if "budget" in given:
                from nbtasks.board.spending import declare

                record = declare(tx, record, given["budget"])
            return self._accept_check(tx, record) if "check" in given else record

        task = self._access.write(add).task
        if task_id not in (None, task.id):
            message = (
                f"Task {quoted(task)} already has that subject, so it keeps its id and does not "
                f"become {task_id!r}. For a separate task, use another subject."
            )
            warnings.warn(message, NbtasksWarning, stacklevel=2)
        return task

    def _accept_check(self, tx: Transaction, record: Record) -> Record:
        from nbtasks.board import checks

        checks.accept(tx, self._access.engine.location, record.task)
        return record

    def start(self, task: TaskRef) -> Task:
        """Put a task in progress, or resume a paused one. It stays so if this process ends."""
        return self._access.change(task, lambda tx, found: tx.set_status(found, Status.IN_PROGRESS))

    def pause(self, task: TaskRef) -> Task:
        """Keep a task from being handed out until it is reopened or started."""
        return self._access.change(task, lambda tx, found: tx.set_status(found, Status.PAUSED))

    def pause_all(self) -> None:
        """Hold every agent of the board before its next request or tool call. No status changes."""
        from nbtasks.board.waiting import set_all_paused

        self._access.write(lambda tx: set_all_paused(tx, True))

    def resume_all(self) -> None:
        """Undo `pause_all`. A task that was paused by itself stays paused."""
        from nbtasks.board.waiting import set_all_paused

        self._access.write(lambda tx: set_all_paused(tx, False))

    def reopen(self, task: TaskRef) -> Task:
        """Make any task pending again, a deleted one too. Its result stays in the history."""
        return self._access.change(task, invariants.reopen, deleted=True)

    def delete(self, task: TaskRef) -> Task:
        """Take a task off every list. `reopen` brings it back."""
        return self._access.change(
            task, lambda tx, found: tx.set_status(found, Status.DELETED), deleted=True
        )

    def complete(self, task: TaskRef, result: object = None) -> Task:
        """Mark a task as completed. A result that is a dict is kept as its `data`.

        If the task was deleted or given to another worker meanwhile, the result becomes a note.
        For an agent, the task's check runs first, and a task that needs review stays in progress
        until it is accepted. A refusal raises an error, and keeps the result as a note.
        """
        return self._finish(task, Status.COMPLETED, result)

    def fail(self, task: TaskRef, result: object = None) -> Task:
        """Finish a task as failed, with the error as its result."""
        return self._finish(task, Status.FAILED, result)

    def _finish(self, task: TaskRef, status: Status, result: object) -> Task:
        from nbtasks.board import results

        kept = results.result_of(result, strict=True)
        outcome = self._claimant.finish(
            lambda tx: find(tx.store, self.plan, task, deleted=True),
            status,
            kept,
            task.attempts if isinstance(task, Task) else None,
        )
        if outcome.refusal:
            raise outcome.refusal
        results.warn_of_loss(outcome.record.task, kept, 3)
        return outcome.record.task

    def note(self, task: TaskRef, text: str) -> Task:
        """Add a note, unless it repeats the latest one."""
        text = limits.required_text(text, "note")
        return self._claimant.note(task, text)

    def update(
        self,
        task: TaskRef,
        *,
        subject: str = _UNCHANGED,
        description: str | None = _UNCHANGED,
        owner: str | None = _UNCHANGED,
        blocked_by: TaskRef | Iterable[TaskRef] | None = _UNCHANGED,
        parent: TaskRef | None = _UNCHANGED,
        check: Command | None = _UNCHANGED,
        review: bool | None = _UNCHANGED,
        budget: float | None = _UNCHANGED,
    ) -> Task:
        """Edit the fields given. None clears a field."""
        given = _checked(
            _UNCHANGED, subject=subject, description=description, owner=owner, blocked_by=blocked_by
        )
        given |= _checked(_UNCHANGED, parent=parent, check=check, review=review, budget=budget)

        def update(tx: Transaction, found: Record) -> Record:
            record = invariants.update(tx, found, **given)
            return self._accept_check(tx, record) if "check" in given else record

        return self._access.change(task, update)

    def inbox(self) -> list[Request]:
        """The open requests of every plan, oldest first."""
        return self._access.read(open_requests)

    def answer(self, request: Request | int | str, text: str | float) -> Request:
        """Answer a request, given as itself or by its id.

        "yes" approves a call or accepts a review. Other text refuses, and reaches the agent as
        the reason; a refused review makes its task pending. A number is the new budget.
        """
        from nbtasks.board.inbox import answer

        return answer(self._access, request, text)

    def move(self, task: TaskRef, before: TaskRef | None = None) -> Task:
        """Put a task in front of another, or at the end."""

        def move(tx: Transaction, found: Record) -> Record:
            anchor = None if before is None else find(tx.store, found.task.plan, before)
            return invariants.move(tx, found, anchor)

        return self._access.change(task, move)

    def next(self) -> Task | None:
        """The task that `claim` would take, or None if none is ready. Changes nothing."""
        record = self._access.read(lambda store: store.first_ready(self.plan))
        return record.task if record else None

    def claim(self, *, owner: str | None = None, wait: bool = False) -> Task | None:
        """Take the next task atomically. Nobody else gets it while this process lives.

        Returns None if no task is ready. With `owner`, it takes only a task of that owner or of
        none. With `wait`, it waits for as long as a task can still become ready, though not for
        paused tasks or the caller's own.
        """
        owner = None if owner is None else limits.checked_name(owner, "owner")
        if wait:
            from nbtasks.board.following import claim_when_ready

            claim = claim_when_ready(self._claimant, owner)
        else:
            claim = self._claimant.take_next(owner)
        return claim.task if claim else None

    @overload
    def wait(self, task: None = None, *, timeout: float | None = None) -> None: ...
    @overload
    def wait(self, task: TaskRef, *, timeout: float | None = None) -> Task: ...
    def wait(self, task: TaskRef | None = None, *, timeout: float | None = None) -> Task | None:
        """Return the task once it has finished. With none, wait until nothing runs or is ready.

        Raises `TimeoutError` after `timeout` seconds, and `Conflict` if the task is stranded.
        """
        from nbtasks.board import following

        if task is not None:
            return following.wait_for_task(self._access, task, timeout)
        following.wait_for_plan(self._access, timeout)
        return None

    def subscribe(self, function: Callable[[Task], object]) -> Callable[[], None]:
        """Call `function(task)` on a thread after each change to the plan, from any process.

        Returns a function that stops this, once the changes so far are delivered.
        """
        from nbtasks.board.following import subscribe

        return subscribe(self._access, function)

    def map(
        self,
        function: Callable[[T], object],
        items: Iterable[T],
        *,
        subject: Callable[[T], object] | None = None,
        executor: Executor | None = None,
        retries: int = 0,
        budget: float | None = None,
        version: str | None = None,
        redo: Literal["changed", "failed", "all", "none"] | None = None,
    ) -> pd.DataFrame:
        """Run a function on each item as a task, and return their `results` in the items' order.

        Run again, it does what is unfinished, and redoes what an edit of the code or of an item
        has outdated. If that is costly or the last run was not whole, it raises until `redo` says
        which items. `version` is a name that stands in for the code, so that edits redo nothing.

        `subject(item)` names an item's task; the default is the call. An item that raises is tried
        `retries` more times, and then fails. `budget` is dollars for these items and version.

        >>> Board(":memory:").map(abs, [-2, 3])[["subject", "value"]].values.tolist()
        [['abs(-2)', 2], ['abs(3)', 3]]
        """
        from nbtasks.board.mapping.run import MapOptions, map_items
        from nbtasks.board.notify import long_map

        options = MapOptions(subject, retries, budget, version, redo)
        with long_map(function):
            return map_items(self._access, function, items, executor, options)

    async def amap(
        self,
        function: Callable[[T], Awaitable[object]],
        items: Iterable[T],
        *,
        subject: Callable[[T], object] | None = None,
        concurrency: int = 8,
        retries: int = 0,
        budget: float | None = None,
        version: str | None = None,
        redo: Literal["changed", "failed", "all", "none"] | None = None,
    ) -> pd.DataFrame:
        """`map` for a coroutine function, with `concurrency` items at a time."""
        from nbtasks.board.mapping.run import MapOptions, amap_items
        from nbtasks.board.notify import long_map

        options = MapOptions(subject, retries, budget, version, redo)
        with long_map(function):
            return await amap_items(self._access, function, items, concurrency, options)

    def compare(
        self,
        a: str | Callable[..., object] | None = None,
        b: str | Callable[..., object] | None = None,
    ) -> pd.DataFrame:
        """Compare two versions of mapped code over the items that both have finished.

        Give each as a `code_version` or a function. The default is the two that ran last. Each
        numeric or boolean result has a row, as have `failed`, `cost_usd` and `active_time`: the two
        means, their `difference` with its paired 95% interval, and how many items rose and fell.
        """
        from nbtasks.board.mapping.compare import compare

        return compare(self._access, a, b)

    def reset(self) -> list[Task]:
        """Make every task of the plan pending again, with its budget unspent. History stays."""
        from nbtasks.board.ledger import ledger_of
        from nbtasks.board.store.usage import start_afresh

        def reset(tx: Transaction, record: Record) -> Task:
            start_afresh(tx.store, record.task.id)
            return invariants.reopen(tx, record).task

        gate.check_may_rewrite(self._access.author, "reset")
        ledger_of(self._access.engine).flush()
        return self._access.write(
            lambda tx: [reset(tx, one) for one in tx.store.in_plan(self.plan)]
        )

    @overload
    def track(
        self, subject: str | Task, *, budget: float | None = None, timeout: float | None = None
    ) -> Work: ...
    @overload
    def track(
        self, subject: Function, *, budget: float | None = None, timeout: float | None = None
    ) -> Function: ...
    def track(
        self,
        subject: str | Task | Callable[..., Any],
        *,
        budget: float | None = None,
        timeout: float | None = None,
    ) -> Work | Callable[..., Any]:
        """Hold a task, added if need be, for a `with` or `async with` block, or as a decorator.

        It completes on exit, fails with an exception, and pauses on KeyboardInterrupt. Model
        requests inside it are metered and recorded. They wait while the task is paused, or once its
        `budget` in dollars is spent. After `timeout` seconds of that, it raises `Stopped`.

        >>> board = Board(":memory:")
        >>> with board.track("Fit model") as work:
        ...     work.result = "R² 0.93"
        >>> board["Fit model"]
        Task(id='1', subject='Fit model', status='completed', result='R² 0.93')
        """
        from nbtasks.board.track import Work

        name = getattr(subject, "__name__", "") if callable(subject) else subject
        work = Work(self._access, _subject_or_task(name), budget, timeout)
        return work(subject) if callable(subject) else work

    def launch(self, subject: str | Task, command: str | Sequence[str | os.PathLike[str]]) -> Task:
        """Start a job that outlives this process and finishes its task by its exit code.

        A string runs in the shell; a list is the program and its arguments. If the job is
        alive, or has completed the task with this command, nothing is started.
        """
        from nbtasks.board.jobs.control import launch

        return launch(self._access, _subject_or_task(subject), command)

    def delegate(self, task: TaskRef, *arguments: str | os.PathLike[str]) -> Task:
        """Hand a task to your own `claude`, which works on it headless, as the task's job.

        `arguments` go to `claude`. Its exit is an agent's completion, so the task's check and
        review apply. If the same run is alive or has done the task, nothing is started.
        Otherwise an earlier run is resumed, with its arguments unless you give new ones.
        """
        from nbtasks.board.jobs.delegation import delegate

        return delegate(self._access, task, arguments)

    def diff(self, task: TaskRef) -> str:
        """What the task's delegated runs changed, committed or not, as a unified diff."""
        from nbtasks.board.jobs.changes import diff

        return diff(self._access, task)

    def merge(self, task: TaskRef) -> Task:
        """Bring a worktree run's changes into your working folder, without committing them.

        On any conflict it changes nothing, and raises `Conflict`.
        """
        from nbtasks.board.jobs.changes import merge_run

        return merge_run(self._access, task)

    def stop(self, task: TaskRef) -> Task:
        """End a task's running jobs with their children, and fail the task."""
        from nbtasks.board.jobs.control import stop

        return stop(self._access, task)

    def output(self, task: TaskRef) -> str:
        """What the task's latest launched job has printed, up to the last 10 MB."""
        from nbtasks.board.jobs.control import output

        return output(self._access, task)

    def attach(
        self,
        task: TaskRef,
        *,
        command: str,
        pid: int | None = None,
        host: str | None = None,
        session: str | None = None,
    ) -> Task:
        """Record a process that was started elsewhere. A pending task is started with it."""
        from nbtasks.board.jobs.control import attach

        return attach(self._access, task, command, pid, host, session)

    def brief(self) -> str:
        """The text of the task file: enough to resume from, in under 2,000 bytes."""
        access = self._access
        return access.read(lambda store: current_text(store, access.engine.file, access.language))

    @property
    def tasks(self) -> pd.DataFrame:
        """One row for each task of the plan."""
        from nbtasks.board.spending import task_totals
        from nbtasks.frames.dataframes import tasks_frame

        tasks, events = self._access.read(
            lambda store: (
                [record.task for record in store.in_plan(self.plan)],
                store.status_history(self.plan),
            )
        )
        totals = task_totals(self._access.engine, [task.id for task in tasks])
        return tasks_frame(tasks, events, totals)

    @property
    def results(self) -> pd.DataFrame:
        """One row for each task of the plan, with a column for each key of its `data`."""
        from nbtasks.board.mapping.compare import results_of

        return results_of(self._access, self._access.read(lambda store: store.in_plan(self.plan)))

    @property
    def versions(self) -> pd.DataFrame:
        """One row for each version of code that `map` has run in the plan, the oldest first."""
        from nbtasks.board.mapping.compare import versions_frame

        return self._access.read(lambda store: versions_frame(store, self.plan))

    @property
    def events(self) -> pd.DataFrame:
        """One row for each change that the plan has seen."""
        from nbtasks.frames.dataframes import events_frame

        # Requests and verdicts are in a task's history, but programs list this frame's kinds.
        events = self._access.read(lambda store: store.events())
        return events_frame([e for e in events if e.kind not in SUPERVISION_KINDS], self.plan)

    def __nbtasks_logs__(self) -> list[str]:
        """What `read_logs(board)` reads."""
        from nbtasks.board.spending import log_paths

        return log_paths(self._access.engine)

    def __getitem__(self, task: TaskRef) -> Task:
        found = self._access.read(lambda store: find(store, self.plan, task)).task
        if found.plan != self.plan:
            raise TaskNotFound(
                f"Task {quoted(found)} is in plan {found.plan!r}, not {self.plan!r}."
            )
        return found

    def __contains__(self, task: object) -> bool:
        if not isinstance(task, Task | str | int):
            return False
        return self._access.read(lambda store: is_in_plan(store, self.plan, task))

    def __iter__(self) -> Iterator[Task]:
        records = self._access.read(lambda store: store.in_plan(self.plan))
        return (record.task for record in records)

    def __len__(self) -> int:
        plans = self._access.read(lambda store: store.plans(self.plan))
        return sum(sum(plan.counts.values()) - plan.counts[Status.DELETED] for plan in plans)

    def __bool__(self) -> bool:
        return True  # `board or Board()` must not swap an empty board for another.

    def __repr__(self) -> str:
        return f"Board({self.location!r}, plan={self.plan!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        access = self._access
        if access.engine.file is None:
            raise InvalidInput("A ':memory:' board cannot go to another process. Use a folder.")
        where = access.engine.location.url or access.engine.location.folder
        return _reopened, (where, access.plan, access.actor, access.language, access.role)

    def _ipython_display_(self) -> None:
        from nbtasks.notebook.display import show

        show(self)

    def _display_(self) -> object:
        """How marimo shows it."""
        from nbtasks.notebook.display import panel_for

        return panel_for(self)


def access_of(board: Board) -> Access:
    """For the package's interfaces, which need more than the public methods."""
    return board._access


def board_for(access: Access) -> Board:
    board = Board.__new__(Board)
    board._bind(access)
    return board


def _reopened(
    where: str, plan: str, actor: str, language: str | None, role: Role | None = None
) -> Board:
    board = Board(where, plan=plan, actor=actor, language=language)
    return board_for(access_of(board)._replace(role=role)) if role else board


def _subject_or_task(subject: str | Task) -> str | Task:
    return subject if isinstance(subject, Task) else limits.checked_subject(subject)


def _checked(absent: object, **fields: Any) -> dict[str, Any]:
    checks: dict[str, Callable[[Any], object]] = {
        "subject": limits.checked_subject,
        "description": lambda text: limits.optional_text(text, "description"),
        "owner": lambda text: limits.optional_text(text, "owner", limits.MAX_NAME),
        "blocked_by": invariants.as_refs,
        "parent": lambda ref: None if ref == "" else ref,
        "check": lambda text: None if text in (None, "") else limits.checked_command(text, "check"),
        "review": limits.checked_review,
        "budget": limits.checked_budget,
    }
    return {name: checks[name](value) for name, value in fields.items() if value is not absent}
