"""Hand a task to the user's own Claude Code, as a job.

The job is a program of its own, `agents/claude_code/delegated_run.py`. All that depends on the
client's flags, hooks and output is there.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from nbtasks.board import budgets, limits
from nbtasks.board.access import Access
from nbtasks.board.claims.work import check_not_busy
from nbtasks.board.jobs import control
from nbtasks.board.jobs.delegation import JOB_VARIABLE, TASK_VARIABLE
from nbtasks.board.jobs.files import JobFiles
from nbtasks.board.location import Location, locate, nearest_project
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.roles import CLAUDE_CODE
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task

_RUNNER = "nbtasks.agents.claude_code.delegated_run"


def delegate(access: Access, task: TaskRef, arguments: Sequence[object]) -> Task:
    words = [_word(argument) for argument in arguments]
    shown = limits.checked_command(["claude", "-p", *words], "command")
    location = access.engine.location
    if location.folder is None:
        raise InvalidInput("Claude Code cannot reach a ':memory:' board. Use a folder.")
    known = access.read(lambda store: find(store, access.plan, task))
    if _has_run(known, shown):
        return known.task
    client = shutil.which("claude")
    if client is None:
        raise NbtasksError(
            "There is no `claude` on the PATH. Install Claude Code, or add its folder to the PATH."
        )

    def begin(tx: Transaction, session: str) -> Record:
        record = find(tx.store, access.plan, known.task)
        if _has_run(record, shown):
            return record
        check_not_busy(record)
        # Whoever delegates decides that the task is to be done. The attempt is then an agent's.
        asker = tx.asker
        if record.task.status != Status.IN_PROGRESS:
            record = tx.set_status(record, Status.PENDING)
        if spent := budgets.first_spent(tx.store, record.task):
            raise Conflict(
                f"Task {quoted(spent.task)} has spent its budget of {spent.budget}. "
                "Raise the budget, then delegate again."
            )
        # The job is added under the caller's name, so that no other agent may stop it.
        record = tx.put_job(record, control.running_job(session, shown))
        tx.asker = asker._replace(role=Role.AGENT, actor=CLAUDE_CODE, token=record.token)
        return tx.set_status(record, Status.IN_PROGRESS, attempt=True, token=session)

    order = control.new_order(access, [])
    ending = JobFiles(order.jobs_folder, order.session).ending
    command = [sys.executable, "-P", "-X", "utf8", "-m", _RUNNER, ending, _working_folder(location)]
    order = order._replace(
        command=[*command, os.path.abspath(client), *words],
        variables={
            TASK_VARIABLE: known.task.id,
            JOB_VARIABLE: order.session,
            "NBTASKS_BOARD": location.url or location.folder,
            "NBTASKS_ROLE": Role.AGENT,
            "NBTASKS_ACTOR": CLAUDE_CODE,
        },
    )
    return control.start(access, order, shown, begin)


def _word(argument: object) -> str:
    if isinstance(argument, bool) or not isinstance(argument, str | os.PathLike | int | float):
        raise InvalidInput(
            f"An argument for claude must be text, not {type(argument).__name__}. Give each on "
            'its own: board.delegate(task, "--model", "opus").'
        )
    return str(argument)


def _has_run(record: Record, shown: str) -> bool:
    """Whether the same command has already run, so that running a cell again spends nothing."""
    if record.task.waiting == "review":
        return control.last_run_succeeded(record, shown)
    return control.has_run(record, shown)


def _working_folder(location: Location) -> str:
    """The board's project, or the caller's checkout of it, such as a git worktree."""
    assert location.folder is not None
    return nearest_project() if locate(None) == location else location.folder
