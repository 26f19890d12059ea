"""Learn what became of running jobs.

A launched job has three files: its `.log`; a `.lock` that its supervisor holds while it lives;
and a `.json` report with the command's process id and, at the end, its exit code.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any

from nbtasks.board import holds
from nbtasks.board.record import Process, Record
from nbtasks.board.store.base import Store
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import job_key
from nbtasks.core.task import Job, Status

_TAIL_BYTES = 4_000
_TAIL_LINES = 20
_TERMINAL_CODES = r"\x1b\[[0-?]*[ -/]*[@-~]"


def job_file(folder: str, session: str, ending: str) -> str:
    return os.path.join(folder, os.path.basename(session) + ending)


def is_this_host(host: str | None) -> bool:
    here = native.host_name().lower()
    names = (here, here.partition(".")[0], "localhost", "127.0.0.1", "::1", "local", "本机", "本地")
    return host is None or host.lower() in names


def attached(job: Job, origin: str, not_after: float | None = None) -> tuple[Job, Process | None]:
    """A job that someone else started, with its state, and the means to check it later.

    A process that started after `not_after` has merely inherited the job's id.
    """
    if not is_this_host(job.host):
        return job._replace(state="remote"), None
    if job.pid is None:
        return job._replace(state="unknown"), None
    start = native.process_start(job.pid)
    if start and not_after is not None:
        from nbtasks.board.system.processes import started_at

        start = start if (started_at(job.pid) or 0) <= not_after else None
    if start is None:
        return job._replace(state="lost"), None
    process = Process(job_key(job), origin, native.host_name(), native.machine(), start)
    return job._replace(state="running"), process


def with_process(record: Record, key: str, process: Process | None) -> tuple[Process, ...]:
    others = tuple(known for known in record.processes if known.job != key)
    return (*others, process) if process else others


def is_alive(job: Job, process: Process) -> bool:
    """Whether the job's own process, and not a later one with its id, is running here."""
    if job.pid is None or process.start is None or process.machine != native.machine():
        return False
    return native.process_start(job.pid) == process.start


def _is_supervised(folder: str, session: str) -> bool:
    try:
        with open(job_file(folder, session, ".lock"), "rb", buffering=0) as file:
            native.lock(file.fileno(), shared=True, wait=False)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def _report(folder: str, session: str) -> dict[str, Any]:
    try:
        with open(job_file(folder, session, ".json"), "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return {}


def _observe(job: Job, process: Process, folder: str | None) -> tuple[Job, Process]:
    if process.origin != "launched":
        can_tell = process.machine == native.machine()
        return job._replace(state="lost") if can_tell and not is_alive(
            job, process
        ) else job, process
    folder = _folder_of(process, folder)
    # The lock first: a supervisor writes its last report before it lets go.
    supervised = bool(folder and _is_supervised(folder, process.job))
    report = _report(folder, process.job) if folder else {}
    job = job._replace(pid=report.get("pid", job.pid))
    process = process._replace(start=report.get("start", process.start))
    if "exit_code" in report:
        return job._replace(state="finished", exit_code=report["exit_code"]), process
    if job.state == "running" and not supervised and not is_alive(job, process):
        return job._replace(state="lost"), process
    return job, process


def _with_live_jobs(store: Store) -> list[Record]:
    return store.select("WHERE live_jobs > 0")


def have_news(store: Store, folder: str | None) -> bool:
    return any(
        _observe(job, process, folder) != (job, process)
        for record in _with_live_jobs(store)
        for job, process in record.live_jobs()
    )


def sweep(tx: Transaction, folder: str | None) -> None:
    for record in _with_live_jobs(tx.store):
        for known in record.live_jobs():
            job, process = _observe(*known, folder)
            record = tx.put_job(record, job, processes=with_process(record, process.job, process))
            if process.origin == "launched":
                record = _conclude(tx, record, job, process, folder)


def _conclude(
    tx: Transaction, record: Record, job: Job, process: Process, folder: str | None
) -> Record:
    is_current = record.token == process.job and record.task.status == Status.IN_PROGRESS
    if job.state == "lost" and is_current:
        reason = f"job {job.session} is gone and left no exit code"
        return holds.interrupt(tx, record, reason, crashed=True)
    if job.exit_code is None or record.token is None:  # No token: it was stopped on purpose.
        return record
    code = job.exit_code
    ending = f"Exit code {code}" if code >= 0 else f"Killed by signal {-code} (exit code {code})"
    tail = read_tail(_log_of(process, folder) or "")
    status = Status.FAILED if code else Status.COMPLETED
    return holds.settle(tx, record, process.job, status, f"{ending}: {tail}" if tail else ending)


def _folder_of(process: Process, ours: str | None) -> str | None:
    # On a shared board the job may be another checkout's. If that is gone, the project has moved.
    return process.folder if process.folder and os.path.isdir(process.folder) else ours


def _log_of(process: Process, ours: str | None) -> str | None:
    folder = _folder_of(process, ours)
    path = folder and job_file(folder, process.job, ".log")
    return path if path and os.path.exists(path) else None


def latest_log(record: Record, folder: str | None) -> str | None:
    launched = {
        process.job: process for process in record.processes if process.origin == "launched"
    }
    keys = [key for key in map(job_key, record.task.jobs) if key in launched]
    return _log_of(launched[keys[-1]], folder) if keys else None


def read_end(path: str, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - size))
        return file.read(size).decode(errors="replace")


def read_tail(path: str) -> str:
    """The last lines as a terminal would show them: no colours, and a progress bar only once."""
    try:
        text = re.sub(_TERMINAL_CODES, "", read_end(path, _TAIL_BYTES)).replace("\0", "")
    except OSError:
        return ""
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.strip().split("\n")]
    return "\n".join(lines[-_TAIL_LINES:])
