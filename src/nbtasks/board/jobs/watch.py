"""Learn what became of running jobs, delegated runs too, and finish their tasks."""

import os

from nbtasks.board import attempts, history
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.jobs.files import Delegation, JobFiles, Report, RunEnding, read_tail
from nbtasks.board.limits import fitted
from nbtasks.board.record import Process, Record
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import job_key
from nbtasks.core.task import UNFINISHED, Job, Status, Task

# In the client's environment, and so in its hooks': the task's id, and its job's session.
TASK_VARIABLE = "NBTASKS_TASK"
JOB_VARIABLE = "NBTASKS_JOB"


def set_why_stopped(tx: Transaction, job: str, reason: str | None) -> None:
    tx.remember(f"job-stopped:{job}", reason)


def why_stopped(store: Store, job: str, ending: RunEnding | None = None) -> str | None:
    unexplained = "Its turn was ended for it." if ending and ending.is_cut_short else None
    return store.value(f"job-stopped:{job}") or unexplained


def _release_stopped(
    tx: Transaction, record: Record, job: str, reason: str, ending: RunEnding
) -> Record:
    """Put the task back to pending, unless a person has changed it meanwhile."""
    said = f"\nIts last message: {ending.result}" if ending.result else ""
    text = f"Claude Code stopped before it was done. It goes on when delegated again. {reason}"
    record = tx.note(record, fitted(text + said))
    if record.token != job or record.task.status != Status.IN_PROGRESS:
        return record
    return tx.set_status(record, Status.PENDING)


def is_this_host(host: str | None) -> bool:
    here = native.host_name().lower()
    names = (here, here.partition(".")[0], "localhost", "127.0.0.1", "::1", "local", "本机", "本地")
    return host is None or host.lower() in names


def attached(job: Job, origin: str, not_after: float | None = None) -> tuple[Job, Process | None]:
    """A job that someone else started, with its state, and its process to check on later.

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


def is_of_this_project(process: Process, folder: str | None) -> bool:
    """False in a copy of the project, whose board lists the original's processes too."""
    if folder is None or process.folder in (None, folder):
        return True
    if process.origin == "launched":
        return JobFiles(folder, process.job).is_supervised()  # Nobody holds a lock's copy.
    return not os.path.isdir(os.path.dirname(process.folder or ""))


def _observe(job: Job, process: Process, folder: str | None) -> tuple[Job, Process]:
    if process.origin != "launched":
        process = _with_current_host(job, process)
        is_lost = process.machine == native.machine() and not is_alive(job, process)
        return (job._replace(state="lost") if is_lost else job), process
    files = _files_of(process, folder)
    # The lock first: a supervisor writes its last report before it unlocks.
    supervised = bool(files and files.is_supervised())
    report = files.read_report() if files else Report()
    job = job._replace(pid=report.pid or job.pid)
    process = _with_current_host(job, process._replace(start=report.start or process.start))
    if report.exit_code is not None:
        return job._replace(state="finished", exit_code=report.exit_code), process
    # A free lock proves that the supervisor died, even if the host's name has changed since.
    can_tell = job.state == "running" or bool(files and os.path.exists(files.lock))
    if can_tell and not supervised and not is_alive(job, process):
        return job._replace(state="lost"), process
    return job, process


def _with_current_host(job: Job, process: Process) -> Process:
    """A laptop's host name can change with its network, while its processes go on."""
    if (
        job.pid
        and process.start
        and native.is_this_machine(process.machine, job.pid, process.start)
    ):
        return process._replace(host=native.host_name(), machine=native.machine())
    return process


def have_news(store: Store, folder: str | None) -> bool:
    return any(
        _observe(job, process, folder) != (job, process)
        for record in store.with_live_jobs()
        for job, process in record.live_jobs()
    )


def sweep(tx: Transaction, folder: str | None) -> None:
    for record in tx.store.with_live_jobs():
        for known in record.live_jobs():
            job, process = _observe(*known, folder)
            now = tx.now
            is_lost = job.state == "lost"
            if (is_lost or job.exit_code is not None) and (files := _files_of(process, folder)):
                # It ended when it last wrote, however much later that is read.
                ended = files.last_seen_at() if is_lost else files.reported_at()
                tx.now = min(max(ended or now, record.task.started_at or now), now)
            record = tx.put_job(record, job, processes=with_process(record, process.job, process))
            if process.origin == "launched":
                record = _finish_task_if_ended(tx, record, job, process, folder)
            tx.now = now


def _finish_task_if_ended(
    tx: Transaction, record: Record, job: Job, process: Process, folder: str | None
) -> Record:
    is_current = record.token == process.job and record.task.status == Status.IN_PROGRESS
    if job.state == "lost" and is_current:
        reason = f"job {job.session} is gone and left no exit code"
        return attempts.interrupt(tx, record, reason, crashed=True)
    if job.exit_code is None or record.token is None:  # No token: it was stopped on purpose.
        return record
    files = _files_of(process, folder)
    ending = files.read_ending() if files else None
    if ending and (why := why_stopped(tx.store, process.job, ending)):
        return _release_stopped(tx, record, process.job, why, ending)
    code, tail = job.exit_code, read_tail(files.log) if files and not ending else ""
    how = f"Exit code {code}" if code >= 0 else f"Killed by signal {-code} (exit code {code})"
    result = ending.result if ending else ": ".join(filter(None, (how, tail)))
    status = Status.FAILED if job.exit_code else Status.COMPLETED
    if ending:
        tx = tx.by(tx.author._replace(actor=CLAUDE_CODE))
    doubt = _doubt(tx.store, record.task, ending) if ending else ""
    return attempts.settle(tx, record, process.job, status, result, doubt)


def _doubt(store: Store, task: Task, ending: RunEnding) -> str:
    """Why a person must review a delegated run, whether or not its task asks for that."""
    verdict = history.latest_verdict(store, task)
    reasons = ["" if task.check and verdict and verdict.passed else ending.doubt]
    waiting = (other.task.status in UNFINISHED for other in store.dependents(task.id))
    if ending.is_unmerged and (task.parent or any(waiting)):
        reasons.append("Other tasks wait for its changes, so merge them before you accept.")
    return "\n".join(filter(None, reasons))


def _files_of(process: Process, ours: str | None) -> JobFiles | None:
    """Where it was launched, which may be another checkout, unless the project has moved."""
    here = JobFiles(ours, process.job) if ours else None
    if process.folder in (None, ours):
        return here
    if here and (here.is_supervised() or here.read_report().exit_code is not None):
        return here
    there = JobFiles(process.folder or "", process.job)
    return there if os.path.exists(there.log) or os.path.exists(there.lock) else here


def latest_log(record: Record, folder: str | None) -> str | None:
    launched = {
        process.job: process for process in record.processes if process.origin == "launched"
    }
    keys = [key for key in map(job_key, record.task.jobs) if key in launched]
    files = _files_of(launched[keys[-1]], folder) if keys else None
    return files.log if files and os.path.exists(files.log) else None


def latest_delegation(record: Record, folder: str | None) -> tuple[JobFiles, Delegation] | None:
    """The task's last delegated run that was started from this project folder."""
    for job in reversed(record.task.jobs):
        files = JobFiles(folder, job.session) if folder and job.session else None
        if files and (run := files.read_delegation()):
            return files, run
    return None
