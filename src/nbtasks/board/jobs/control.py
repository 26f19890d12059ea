"""Launch, attach, stop and read jobs. Only `start` runs a command: the one it is given."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from nbtasks.board import gate, limits
from nbtasks.board.access import Access
from nbtasks.board.jobs import watch
from nbtasks.board.jobs.files import Order, read_end
from nbtasks.board.lookup import TaskRef, find, once_named, quoted
from nbtasks.board.record import Process, Record
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.board.track import check_not_busy, task_to_work_on
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError
from nbtasks.core.events import job_key
from nbtasks.core.task import UNFINISHED, Job, Status, Task

_MAX_OUTPUT_BYTES = 10_000_000
_STOP_WAIT_SECONDS = 5.0
# The package may be importable here only through this process's own sys.path.
_SUPERVISOR = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from nbtasks.board.jobs.supervisor import main; main()"
)


def launch(
    access: Access, subject: str | Task, command: str | Sequence[str | os.PathLike[str]]
) -> Task:
    text = limits.checked_command(command, "command")
    argv = command if isinstance(command, str) else [str(part) for part in command]

    def existing(store: Store) -> Record | None:
        if isinstance(subject, Task):
            return find(store, access.plan, subject)
        return once_named(store, access.plan, subject)

    if (known := access.read(existing)) and has_run(known, text):
        return known.task

    def begin(tx: Transaction, order: Order) -> Record:
        tx = tx.by(tx.author.at_work())
        record = task_to_work_on(tx, access.plan, subject)
        if has_run(record, text):
            return record
        check_can_start(tx.store, record)
        record = tx.set_status(record, Status.IN_PROGRESS, attempt=True, token=order.session)
        return put_job(tx, record, order, text)

    return start(access, new_order(access, argv), begin)


def check_can_start(store: Store, record: Record) -> None:
    check_not_busy(record)
    above = (task for task in store.ancestors(record.task) if task.status in UNFINISHED)
    for waiter in (record.task, *above):
        for blocker in map(store.get, waiter.blocked_by):
            if blocker and blocker.blocks_others:
                raise Conflict(
                    f"Task {quoted(waiter)} waits for {quoted(blocker.task)}, which is not "
                    "completed. Complete that first, or remove the blocker. Nothing was started."
                )


def new_order(access: Access, command: str | list[str]) -> Order:
    try:
        folder = access.engine.make_jobs_folder()
    except OSError as error:
        raise NbtasksError(f"Cannot keep the job's log: {error}. Nothing was started.") from None
    location = access.engine.location
    return Order(command, folder, f"job-{os.urandom(4).hex()}", location.folder, location.url, {})


def start(access: Access, order: Order, begin: Callable[[Transaction, Order], Record]) -> Task:
    """Run the order's command, if `begin` claims a task with the job's session as its token."""
    with _Supervisor(order) as supervisor:
        record = access.write(lambda tx: begin(tx, order))
        if record.token != order.session:
            return record.task
        supervisor.tell("go")
    return access.change(record.task, lambda tx, found: found, deleted=True)


def put_job(tx: Transaction, record: Record, order: Order, shown: str) -> Record:
    """`shown` is the command as the board shows it."""
    session, host = order.session, native.host_name()
    process = Process(session, "launched", host, native.machine(), folder=order.jobs_folder)
    job = Job(session, None, host, shown, "running")
    return tx.put_job(record, job, processes=(*record.processes, process))


def has_run(record: Record, command: str) -> bool:
    status = record.task.status
    if status == Status.COMPLETED and last_run_succeeded(record, command):
        return True
    return status != Status.DELETED and any(
        job.state == "running" or (job.state == "remote" and status == Status.IN_PROGRESS)
        for job in record.task.jobs
        if job.command == command
    )


def last_run_succeeded(record: Record, command: str) -> bool:
    """An earlier run does not count: a later one may have overwritten what it made."""
    launched = {process.job for process in record.processes if process.origin == "launched"}
    runs = [j for j in record.task.jobs if j.exit_code is not None or job_key(j) in launched]
    return bool(runs) and (runs[-1].command, runs[-1].exit_code) == (command, 0)


class _Supervisor:
    """Starts a supervisor and talks to it over pipes, since a URL may hold a password."""

    def __init__(self, order: Order) -> None:
        import subprocess

        package_parent = __file__.rsplit(os.sep, 4)[0]
        options: dict[str, Any] = native.own_group()
        self._order = order
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SUPERVISOR, package_parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **options,
        )

    def __enter__(self) -> _Supervisor:
        if not self.tell(json.dumps(self._order)):
            self.__exit__()
            raise NbtasksError(
                f"Cannot start a job: {self._order.jobs_folder} is not writable, or "
                f"{sys.executable} cannot import nbtasks. Nothing was started."
            )
        return self

    def tell(self, line: str) -> bool:
        """Send a line, and wait for the answer."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with suppress(OSError):  # Then no answer comes either.
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()
        return bool(self._process.stdout.readline())

    def __exit__(self, *_: object) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        self._process.wait()  # Only for the supervisor's parent, which leaves at once.


def attach(
    access: Access,
    task: TaskRef,
    command: str,
    pid: int | None,
    host: str | None,
    session: str | None,
) -> Task:
    if pid is not None and (type(pid) is not int or not 0 < pid < 2**32):
        raise InvalidInput(f"The process id must be a positive whole number, not {pid!r}.")
    if host is None and pid is not None:
        host = native.host_name()
    described = Job(
        None if session is None else limits.checked_name(session, "session"),
        pid,
        None if host is None else limits.checked_name(host, "host"),
        limits.required_text(command, "command", limits.MAX_COMMAND),
    )
    job, process = watch.attached(described, "attached")
    process = process and process._replace(folder=access.engine.jobs_folder)

    def record_job(tx: Transaction, record: Record) -> Record:
        key = job_key(job)
        if any(known.job == key and known.origin == "launched" for known in record.processes):
            raise Conflict(f"Session {key} is a launched job. Give this one another name.")
        if record.task.status == Status.PENDING:
            record = tx.set_status(record, Status.IN_PROGRESS)
        return tx.put_job(record, job, processes=watch.with_process(record, key, process))

    return access.change(task, record_job)


def stop(access: Access, task: TaskRef) -> Task:
    from nbtasks.board.system.processes import end_tree

    def mark_stopped(tx: Transaction) -> tuple[Record, list[tuple[Job, Process]]]:
        record = find(tx.store, access.plan, task, deleted=True)
        jobs = _stoppable(record)
        gate.check_may_stop(tx.store, tx.author, record, [job for job, _ in jobs])
        # A server's board is the same one in every copy.
        for _, process in () if access.engine.location.url else jobs:
            if not watch.is_of_this_project(process, access.engine.jobs_folder):
                original = os.path.dirname(os.path.dirname(process.folder or ""))
                raise Conflict(
                    f"The job of task {quoted(record.task)} was started in {original}, of which "
                    "this project is a copy. Stop it there, or fail the task here."
                )
        if jobs and record.task.status in UNFINISHED:
            record = tx.set_status(
                record, Status.FAILED, f"Stopped by {tx.author.actor}", token=None
            )
        return record, jobs

    record, jobs = access.write(mark_stopped)
    for job, process in jobs:
        assert job.pid is not None
        try:
            if watch.is_alive(job, process):
                end_tree(job.pid, whole_group=process.origin == "launched")
        except PermissionError as error:
            raise Conflict(f"Cannot stop the job: {error}. Ask them to end it.") from None
    access = access._replace(seen=None)
    stopped = {process.job for _, process in jobs}
    deadline = time.monotonic() + _STOP_WAIT_SECONDS
    while True:  # The supervisor needs a moment to report the exit code.
        record = access.write(lambda tx: find(tx.store, access.plan, record.task, deleted=True))  # noqa: B023
        if time.monotonic() > deadline or all(p.job not in stopped for _, p in record.live_jobs()):
            return record.task
        time.sleep(0.02)


def _stoppable(record: Record) -> list[tuple[Job, Process]]:
    # Anyone can write a process id into the task file, so that is never enough to end one.
    jobs = [(j, p) for j, p in record.live_jobs() if p.origin != "file" and watch.is_alive(j, p)]
    task = quoted(record.task)
    if not record.task.jobs:
        raise InvalidInput(f"Task {task} has no job to stop. Pause or fail the task instead.")
    others = [job for job in record.task.jobs if job.state not in ("finished", "lost")]
    if others and not jobs:
        where = f"on {others[-1].host}" if others[-1].state == "remote" else "not started from here"
        raise Conflict(f"The job of task {task} is {where}. End it where it was started.")
    return jobs


def output(access: Access, task: TaskRef) -> str:
    record = access.read(lambda store: find(store, access.plan, task, deleted=True))
    path = watch.latest_log(record, access.engine.jobs_folder)
    if path is None:
        hosts = [process.host for process in record.processes if process.origin == "launched"]
        why = (
            f"its log is on {hosts[-1]}, or was removed" if hosts else "no job was launched for it"
        )
        raise InvalidInput(f"Task {quoted(record.task)} has no output here: {why}.")
    try:
        return read_end(path, _MAX_OUTPUT_BYTES)
    except OSError as error:
        raise NbtasksError(f"Cannot read {path}: {error.strerror}.") from None
