"""A plan as tools that any agent framework can call, and the ways to supervise that agent."""

# No `from __future__ import annotations`: frameworks read these annotations at run time.
import functools
import importlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, TypeVar

from nbtasks.agents import news
from nbtasks.agents import tool_replies as replies
from nbtasks.agents.approvals import When, checked_condition
from nbtasks.agents.supervision import Supervisor
from nbtasks.agents.tool_calls import GuardedCall
from nbtasks.agents.tool_replies import AsGiven, Name, Names, OptionalText, Tool, as_name, as_names
from nbtasks.agents.worker import Worker
from nbtasks.board import invariants, limits
from nbtasks.board.author import login_name
from nbtasks.board.board import Board, access_of
from nbtasks.board.spending import OwnBudget
from nbtasks.core.errors import (
    InvalidInput,
    MissingExtra,
    NbtasksError,
    NbtasksWarning,
    TaskNotFound,
)
from nbtasks.core.task import UNFINISHED, Status, Task
from nbtasks.core.task_list import PLAN_TOOLS
from nbtasks.meter.scope import Tokens

Agent = TypeVar("Agent")

# The adapter for the agents of each package.
_ADAPTERS = {"agno": "agno", "smolagents": "smolagents", "agents": "openai_agents"}
_ON_ASKING = """
When only the person can decide something, call `ask_person` and wait. Do not guess.
"""


class PlanTools:
    """The tools with which one agent plans and works. With no board, the plan lasts one process.

    Give each agent its own: a task that one has been handed goes to no other.

    Args:
        owner: Take only tasks of this owner, or of none.
        ask: Give `all_tools` an eighth tool, `ask_person`.
        approve: The tools, or their names, that a person must approve each call of. A mapping
            gives each a condition: a function of its arguments that says whether to ask.
        budget: Dollars for this agent.
        check: Called with a task and its result. Returns None to accept it, or text to refuse.
        timeout: Seconds to wait for a person before the run ends.

    >>> plan = PlanTools()
    >>> plan.add_tasks(["Load prices", "Fit model"])
    'Added 2 new tasks.'
    >>> while task := plan.get_next_pending_task():
    ...     print(plan.update_task_status(task["name"], "completed", "250 rows"))
    Task 'Load prices' updated to completed.
    Task 'Fit model' updated to completed.
    """

    def __init__(
        self,
        board: Board | None = None,
        *,
        owner: str | None = None,
        ask: bool = False,
        approve: Iterable[str | Tool] | Mapping[Any, When] = (),
        budget: float | None = None,
        check: Callable[[Task, str | None], object] | None = None,
        timeout: float | None = None,
    ) -> None:
        if board is not None and not isinstance(board, Board):
            kind = type(board).__name__
            raise InvalidInput(f"PlanTools takes a Board, not {kind}. Use PlanTools(Board(...)).")
        self._board = Board(":memory:") if board is None else board
        access = access_of(self._board).through("tools")
        is_named = access.actor != login_name()
        agent = Worker(access if is_named else access._replace(actor="agent"))
        agent.is_named = is_named
        if check is not None and not callable(check):
            raise InvalidInput(
                "PlanTools takes a function of a task and its result as check. For a command, "
                "use board.update(task, check=...)."
            )
        agent.owner = None if owner is None else limits.checked_name(owner, "owner")
        agent.check, agent.run.timeout = check, limits.checked_timeout(timeout)
        if (dollars := limits.checked_budget(budget)) is not None:
            account, name = f"agent:{os.urandom(8).hex()}", f"Agent {agent.access.actor}"
            agent.run.budget = OwnBudget(account, dollars, name, asks=True)
        is_one = isinstance(approve, str) or not isinstance(approve, Iterable)
        given: Any = [approve] if is_one else approve
        pairs = list(given.items() if isinstance(given, Mapping) else ((t, None) for t in given))
        conditions = {_tool_name(tool): checked_condition(when) for tool, when in pairs}
        self._supervisor = Supervisor(agent, ask=bool(ask), approve=conditions)
        self._unchecked = {tool for tool, _ in pairs if isinstance(tool, str)}

    @property
    def _agent(self) -> Worker:
        return self._supervisor.agent

    @property
    def board(self) -> Board:
        """The board that keeps the plan."""
        return self._board

    @property
    def tools(self) -> list[Tool]:
        """The four tools, as plain typed functions."""
        self._warn_if_unsupervised()
        return [replies.as_function(getattr(self, name)) for name in PLAN_TOOLS]

    @property
    def all_tools(self) -> list[Tool]:
        """The four, and tools for notes, dependencies and jobs. Replies report a person's edits."""
        self._warn_if_unsupervised()
        return _ExtendedTools(self._supervisor).functions()

    @property
    def instructions(self) -> str:
        """Markdown that teaches a model to use `tools`."""
        return Path(__file__).with_name("plan_tools.md").read_text("utf-8")

    @property
    def all_instructions(self) -> str:
        """Markdown that teaches a model to use `all_tools`."""
        text = Path(__file__).with_name("extended_tools.md").read_text("utf-8")
        return text + (_ON_ASKING if self._supervisor.can_ask else "")

    def add_tasks(self, task_names: Names) -> str:
        """Add tasks to the end of the plan. A name that the plan already has is skipped.

        Args:
            task_names: Specific names, in the order in which to do them.
        """
        return replies.add(self._agent, task_names)

    def get_next_pending_task(self) -> dict[str, Any] | None:
        """Get the task to do now, or null if there is none. It stays the same until updated."""
        self._supervisor.news.begin()
        record = self._agent.take_task()
        return record and replies.handed(record.task)

    def update_task_status(self, task_name: Name, status: str, result: OptionalText = None) -> str:
        """Record how a task ended, as soon as it has.

        Args:
            task_name: The task's exact name.
            status: Either completed or failed.
            result: The data that the task produced, or the error.
        """
        return replies.finish(self._agent, task_name, status, result)

    def list_all_tasks(self) -> list[str]:
        """List every task with its status and result."""
        lines = [replies.listed(task, is_ours) for task, is_ours in self._agent.tasks()]
        return lines or [replies.EMPTY_PLAN]

    def pydantic_ai(self) -> Any:
        """The tools, instructions and supervision, for `Agent(capabilities=[...])`."""
        return _adapter("pydantic_ai").SupervisionCapability(*self._equipment())

    def langchain(self) -> Any:
        """The tools, instructions and supervision, for `create_agent(middleware=[...])`."""
        return _adapter("langchain").SupervisionMiddleware(*self._equipment())

    def watch(self, agent: Agent) -> Agent:
        """Supervise an agno, smolagents or OpenAI Agents agent, with tools and instructions."""
        packages = (kind.__module__.partition(".")[0] for kind in type(agent).__mro__)
        name = next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), None)
        if name is None or not hasattr(agent, "tools") or isinstance(agent, type):
            raise InvalidInput(
                f"watch takes an agno, smolagents or OpenAI Agents agent, not "
                f"{type(agent).__name__}. See also pydantic_ai(), langchain() and before_request()."
            )
        watcher = vars(agent).get("_nbtasks_supervisor")
        if watcher is None:
            _adapter(name).watch(agent, *self._equipment())
            vars(agent)["_nbtasks_supervisor"] = self._supervisor
        elif watcher is not self._supervisor:
            raise InvalidInput("Other PlanTools already watch this agent. Make a new agent.")
        return agent

    def before_request(self, model: str | None = None) -> str | None:
        """Call it before each model request. It waits while the task is paused.

        Returns text for the model about what a person has changed, or None. Raises `Stopped` when
        the run must end, as when there is a budget and `model` has no known price.
        """
        self._refuse_unchecked_names()
        return self._supervisor.block(self._supervisor.before_request(model))

    def record_reply(
        self,
        model: str,
        *,
        input_tokens: int | None,
        output_tokens: int | None,
        cache_read_tokens: int | None = 0,
        cache_write_tokens: int | None = 0,
        id: str | None = None,
    ) -> None:
        """Count a reply's cost. `input_tokens` leaves out cached ones. Give None if unknown."""
        counts = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)
        for name, count in zip(Tokens._fields, counts, strict=True):
            if count is not None and not (isinstance(count, Integral) and 0 <= count < 2**40):
                raise InvalidInput(
                    f"{name} must be a whole number of 0 or more, not {count!r:.60}."
                )
        is_known = input_tokens is not None or output_tokens is not None
        self._supervisor.record_reply(
            limits.checked_name(model, "model"),
            Tokens(*(int(count or 0) for count in counts)) if is_known else None,
            None if id is None else str(id),
        )

    def call(self, function: Tool, /, **arguments: Any) -> Any:
        """Run a tool under supervision. Returns its result, or "Error: ..." if it was refused.

        For a coroutine function, await what this returns.
        """
        if not callable(function):
            raise InvalidInput(f"call takes the tool's function, not {function!r:.60}.")
        self._refuse_unchecked_names()
        call = GuardedCall(
            _tool_name(function), _with_bound_arguments(function, arguments), function
        )
        return self._supervisor.call_like(function)(call, lambda: function(**arguments))

    def _refuse_unchecked_names(self) -> None:
        if names := sorted(self._unchecked - self._supervisor.tool_names):
            raise InvalidInput(
                f"approve names {', '.join(map(repr, names))}. In a loop of your own, give it the "
                "functions: with a misspelt name, the tool would run unasked."
            )

    def _equipment(self) -> tuple[Supervisor, list[Tool]]:
        self._supervisor.begin()
        self._supervisor.instructions = self.all_instructions
        return self._supervisor, self.all_tools

    def _warn_if_unsupervised(self) -> None:
        is_needed = self._supervisor.approve or self._agent.run.budget
        if is_needed and not self._supervisor.has_begun:
            warnings.warn(
                "approve and budget do nothing while the agent is not supervised. Use "
                "pydantic_ai(), langchain() or watch(agent), or in your own loop call "
                "before_request() first and run each tool with call().",
                NbtasksWarning,
                stacklevel=3,
            )

    def __repr__(self) -> str:
        return f"PlanTools({self._board!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is another agent, and holds nothing yet.
        agent, supervisor = self._agent, self._supervisor
        copy = functools.partial(
            PlanTools,
            owner=agent.owner,
            ask=supervisor.can_ask,
            approve=supervisor.approve,
            check=agent.check,
            timeout=agent.run.timeout,
        )
        return copy, (self._board,), {"budget": agent.run.budget, "names": self._unchecked}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._agent.run.budget = state["budget"]  # Copies on workers spend from one budget.
        self._unchecked = state["names"]


class _ExtendedTools:
    """`all_tools`: for an agent that shares its board with people and other agents."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        supervisor.news.begin()

    @property
    def _agent(self) -> Worker:
        return self._supervisor.agent

    def functions(self) -> list[replies.Tool]:
        names = (*replies.OUR_TOOLS, *([replies.ASK_PERSON] if self._supervisor.can_ask else []))
        return [replies.as_function(getattr(self, name)) for name in names]

    def add_tasks(self, task_names: Names, parent: OptionalText = None) -> str:
        """Add tasks to the end of the plan. Known names are skipped.

        Args:
            task_names: Specific names, in working order.
            parent: The task they are parts of.
        """
        return self._with_news(replies.add(self._agent, task_names, parent))

    def get_next_pending_task(self) -> dict[str, Any] | None:
        """Take the next ready task, with its notes and inputs, or null if none is ready."""
        record = self._agent.take_task()
        if record is None:
            return None  # News is held back, since a loop ends on None.
        task = record.task
        blockers = self._agent.access.read(lambda store: list(map(store.get, task.blocked_by)))
        details = {
            "description": task.description,
            "notes": list(task.notes),
            "inputs": {
                found.task.subject: found.task.result
                for found in blockers
                if found and found.task.status == Status.COMPLETED
            },
            "jobs": [job._asdict() for job in task.jobs],
            "changes": self._news(),
        }
        return replies.handed(task) | {name: value for name, value in details.items() if value}

    def update_task_status(self, task_name: Name, status: str, result: OptionalText = None) -> str:
        """Record how a task ended, as soon as it has.

        Args:
            task_name: The exact name.
            status: Either completed or failed.
            result: The data produced, or the error.
        """
        return self._with_news(replies.finish(self._agent, task_name, status, result))

    def list_all_tasks(self) -> list[str]:
        """List every task with its status, result and what it waits for."""
        tasks = self._agent.tasks()
        stuck = self._agent.access.read(lambda store: store.stranded(self._agent.access.plan))
        unmet = {task.id: task.subject for task, _ in tasks if task.status != Status.COMPLETED}
        lines = []
        for task, is_ours in tasks:
            line = replies.listed(task, is_ours)
            waits_for = [news.quote(unmet[other]) for other in task.blocked_by if other in unmet]
            if task.id in stuck:
                line += f" [cannot start: {news.quote(stuck[task.id].subject)} failed]"
            elif waits_for and task.status in UNFINISHED:
                line += f" [waits for {', '.join(waits_for)}]"
            lines.append(line)
        return [*(lines or [replies.EMPTY_PLAN]), *filter(None, [self._news()])]

    def add_note(self, task_name: Name, note: Name) -> str:
        """Record progress on a task, enough for someone else to resume it.

        Args:
            task_name: The exact name.
            note: What is done, found or left.
        """
        try:
            text = limits.required_text("" if note is None else str(note), "note")
            self._agent.access.change(self._find(task_name), lambda tx, found: tx.note(found, text))
        except NbtasksError as error:
            return self._with_news(f"Error: {error}")
        return self._with_news(f"Note added to '{task_name}'.")

    def set_dependencies(self, task_name: Name, depends_on: Names) -> str:
        """Make a task wait until others are completed. Replaces its earlier dependencies.

        Args:
            task_name: The task that must wait.
            depends_on: Exact names; empty for none.
        """
        try:
            task, blockers = self._find(task_name), list(map(self._find, as_names(depends_on)))
            self._agent.access.change(
                task, lambda tx, found: invariants.update(tx, found, blocked_by=blockers)
            )
        except NbtasksError as error:
            return self._with_news(f"Error: {error}")
        names = ", ".join(f"'{blocker.subject}'" for blocker in blockers)
        return self._with_news(f"Task '{task_name}' waits for {names or 'nothing'}.")

    def attach_job(
        self,
        task_name: Name,
        command: str,
        pid: Annotated[int | None, AsGiven()] = None,
        host: str | None = None,
        session: OptionalText = None,
    ) -> str:
        """Record a background process that you have already started. Runs nothing.

        Args:
            task_name: The exact name.
            command: The exact command.
            pid: Its process id.
            host: Its server, if not this one.
            session: Its session or job id.
        """
        from nbtasks.board.jobs.control import attach

        name = None if session in (None, "") else str(session)
        try:
            task = self._find(task_name)
            attach(
                self._agent.access, task, command, replies.as_process_id(pid), host or None, name
            )
        except NbtasksError as error:
            return self._with_news(f"Error: {error}")
        return self._with_news(f"Job attached to '{task_name}'.")

    def ask_person(
        self, question: Name, options: Annotated[list[str] | None, AsGiven()] = None
    ) -> str:
        """Ask the person what only they can decide, and wait for the answer.

        Args:
            question: One clear question.
            options: Answers to choose from.
        """
        return self._supervisor.block(self._supervisor.ask(question, options))

    def _find(self, task_name: object) -> Task:
        name = as_name(task_name)
        try:
            return self._agent.access.read(lambda store: self._agent.find(store, name)).task
        except TaskNotFound as error:
            raise NbtasksError(replies.explain(error, name), code=error.code) from None

    def _with_news(self, reply: str) -> str:
        with suppress(NbtasksError):  # Send the reply anyway; the news goes out with the next one.
            reply = "\n".join(filter(None, (reply, self._news())))
        return reply

    def _news(self) -> str:
        news = self._supervisor.news
        return "" if news.comes_with_requests else news.take()


def _tool_name(tool: object) -> str:
    if isinstance(tool, functools.partial):
        return _tool_name(tool.func)
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
    if isinstance(name, str):
        return name
    if not callable(tool):
        raise InvalidInput(f"approve takes tools or their names, not {tool!r:.60}.")
    return type(tool).__name__


def _with_bound_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """A person must also see what a `functools.partial` adds to the call that they approve."""
    if not isinstance(tool, functools.partial):
        return arguments
    try:
        by_place = inspect.signature(tool.func).bind_partial(*tool.args).arguments
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        by_place = {"args": tool.args} if tool.args else {}
    return _with_bound_arguments(tool.func, {**by_place, **tool.keywords, **arguments})


def _adapter(name: str) -> Any:
    try:
        return importlib.import_module(f"nbtasks.agents.adapters.{name}")
    except (ImportError, AttributeError) as error:
        raise MissingExtra(
            f"Supervising this agent needs a recent {name.replace('_', '-')} ({error}). "
            "Install or upgrade it."
        ) from error
