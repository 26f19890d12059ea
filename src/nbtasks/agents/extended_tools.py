"""`PlanTools.all_tools`: for an agent that shares its board with people and other agents."""

# No `from __future__ import annotations`: frameworks read these annotations at run time.
from contextlib import suppress
from typing import Annotated, Any

from nbtasks.agents import news
from nbtasks.agents import tool_replies as replies
from nbtasks.agents.supervision import Supervisor
from nbtasks.agents.tool_replies import AsGiven, Name, Names, OptionalText, as_name, as_names
from nbtasks.agents.worker import Worker
from nbtasks.board import invariants, limits
from nbtasks.core.errors import NbtasksError, TaskNotFound
from nbtasks.core.task import UNFINISHED, Status, Task


class ExtendedTools:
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
