"""Run a task's check. This happens outside any transaction; `attempts.finish` takes the verdict."""

import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from nbtasks.board import history
from nbtasks.board.access import Access
from nbtasks.board.history import Verdict
from nbtasks.board.limits import seconds_setting
from nbtasks.board.location import Location
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import describe_error
from nbtasks.core.events import Role
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status, Task
from nbtasks.core.text import as_last_shown, storable

# Given the task and the proposed result, it returns None to accept, or text to refuse.
CheckFunction = Callable[[Task, str | None], object]

_TAIL_BYTES = 4_000
# What a shell returns for a program that is missing or not executable. The last is Windows'.
_CANNOT_RUN = (126, 127, 9009)


def time_limit() -> float:
    return seconds_setting("NBTASKS_CHECK_SECONDS", 600)


def accept(tx: Transaction, location: Location, task: Task) -> None:
    """Let the task's check run in this project folder, if it is a person who asks."""
    if task.check and tx.author.role == Role.PERSON:
        supervision.accept_check(tx.store, task.id, _place(location), task.check)


def _place(location: Location) -> str:
    # One path on two machines is one folder if the store is in it, and two if it is on a server.
    return f"{native.host_name() if location.url else ''}:{location.folder or ''}"


def run(
    access: Access,
    task_id: str,
    result: str | None,
    function: CheckFunction | None = None,
    folder: str | None = None,
) -> Verdict:
    """The verdict of the task's command and then of `function`, on the attempt as it is now.

    `folder` is where the work was done, if that may be another checkout of the project.
    """
    location = access.engine.location

    def look(store: Store) -> tuple[Task, int, bool]:
        record = store.get(task_id)
        assert record is not None
        task = record.task
        is_accepted = supervision.is_check_accepted(
            store, task.id, _place(location), task.check or ""
        )
        return task, history.attempt_number(store, task), is_accepted

    task, attempt, is_accepted = access.read(look)
    if task.check and not is_accepted:
        why = (
            "No person has set this check in this project folder, so it was not run. Accepting "
            "the review in a notebook or a terminal lets it run here from now on."
        )
        return Verdict(None, why, task.check, attempt, is_foreign=True)
    passed, output = _run_command(task, folder or location.folder) if task.check else (True, "")
    if passed and function:
        passed, said = _run_function(function, task, result)
        output = said or output
    return Verdict(passed, storable(output), task.check, attempt)


def run_for_job(access: Access, session: str, folder: str | None = None) -> None:
    """Check an agent's job that has exited with 0, before its supervisor reports the exit."""

    def due(store: Store) -> Record | None:
        for record in store.with_live_jobs():
            task = record.task
            if record.token == session and task.check and task.status == Status.IN_PROGRESS:
                return record if history.who_started(store, task) == Role.AGENT else None
        return None

    if record := access.read(due):
        verdict = run(access, record.task.id, None, folder=folder)
        access.change(
            record.task, lambda tx, now: tx.emit(now, "checked", verdict.as_data()), deleted=True
        )


def _tail(text: str) -> str:
    return excerpt(text, _TAIL_BYTES, -_TAIL_BYTES)


def _run_command(task: Task, folder: str | None) -> tuple[bool | None, str]:
    import subprocess
    import tempfile

    from nbtasks.board.system.processes import end_tree

    limit = time_limit()
    options: dict[str, Any] = native.own_group()
    try:
        # A file, not a pipe: a child that the check leaves behind would keep a pipe open.
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                task.check or "",
                shell=True,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # It runs what the agent wrote, so it has no more rights than the agent.
                env={**native.LOGGING_VARIABLES, **os.environ, "NBTASKS_ROLE": "agent"},
                **options,
            )
            try:
                code = process.wait(limit)
            except subprocess.TimeoutExpired:
                code = None
            finally:
                if process.returncode is None:
                    end_tree(process.pid, whole_group=True)
                    process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2 * _TAIL_BYTES))
            tail = _tail(as_last_shown(log.read().decode(errors="replace"))).strip()
    except OSError as error:
        return None, describe_error(error)
    if code == 0:
        return True, tail
    ending = f"Stopped after {limit:g} seconds." if code is None else f"Exit code {code}."
    return None if code in _CANNOT_RUN else False, f"{tail}\n{ending}".lstrip()


def _run_function(
    function: CheckFunction, task: Task, result: str | None
) -> tuple[bool | None, str]:
    verdicts: list[tuple[bool | None, str]] = []

    def call() -> None:
        try:
            said = function(task, result)
            if isinstance(said, Coroutine):
                import asyncio

                said = asyncio.run(said)
        except AssertionError as error:
            said = describe_error(error)
        except BaseException as error:
            verdicts.append((None, _tail(describe_error(error))))
            return
        if said is None or isinstance(said, str):
            verdicts.append((said is None, _tail(said or "")))
        else:
            kind = type(said).__name__
            verdicts.append((None, f"It returned {kind}. Return None to accept, or text."))

    # On a thread of its own, since nothing else can put a time limit on a function.
    thread = threading.Thread(target=call, name="nbtasks-check", daemon=True)
    limit = time_limit()
    thread.start()
    thread.join(limit)
    return verdicts[0] if verdicts else (False, f"It gave no answer in {limit:g} seconds.")
