"""The detached process that runs one job and reports how it ended.

It takes the job's lock and says "ready". It starts the command only on "go", which the launcher
sends once the job is on the board, so a launcher that dies half way leaves no stray process.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from nbtasks.board.jobs.files import Delegation, JobFiles, Order, Report
from nbtasks.board.location import Location
from nbtasks.board.system import native

_COMMAND_NOT_STARTED = 127
_REPORT_TRIES = 600


def _say(word: bytes) -> None:
    with suppress(OSError):  # The launcher may be gone already.
        os.write(1, word + b"\n")


def _show_life(files: JobFiles) -> None:
    """If the machine goes down, the lock's time says how long even a silent job had run."""
    from nbtasks.board.store.queries import lease_seconds

    def keep_touching() -> None:
        while True:
            time.sleep(lease_seconds() / 4)
            with suppress(OSError):
                os.utime(files.lock)

    with suppress(RuntimeError):  # The job may have used up the threads. It must still be reported.
        threading.Thread(target=keep_touching, daemon=True).start()


def _run(order: Order, files: JobFiles) -> Report:
    options: dict[str, Any] = native.own_group()
    with open(JobFiles(order.jobs_folder, order.session).log, "ab", buffering=0) as log:
        try:
            child = subprocess.Popen(
                order.command,
                shell=isinstance(order.command, str),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**native.LOGGING_VARIABLES, **os.environ, **order.variables},
                **options,
            )
        except OSError as error:
            log.write(f"{error}\n".encode(errors="replace"))
            return Report(exit_code=_COMMAND_NOT_STARTED)
        finally:
            # The command has inherited our folder. A working folder survives a rename; paths don't.
            os.chdir(order.jobs_folder)
    report = Report(child.pid, native.process_start(child.pid))
    files.write_report(report)
    _say(b"started")
    _show_life(files)
    return report._replace(exit_code=child.wait())


def _location(order: Order, jobs_folder: str) -> Location:
    """Where the board is now. It has moved if our working folder is no longer `jobs_folder`."""
    here = os.getcwd()
    folder = order.folder if here == jobs_folder else os.path.dirname(os.path.dirname(here))
    return Location(folder, order.url)


def _wind_up_delegation(
    location: Location, files: JobFiles, run: Delegation, report: Report
) -> None:
    from nbtasks.board.jobs.changes import with_end
    from nbtasks.board.system.processes import end_tree

    if report.pid and files.read_ending() is None:  # The runner was killed, but not its client.
        end_tree(report.pid, whole_group=True)
    files.write_delegation(with_end(location, run))


def _run_check(location: Location, files: JobFiles) -> None:
    from nbtasks.board import checks
    from nbtasks.board.access import Access
    from nbtasks.board.engine import Engine
    from nbtasks.board.jobs.watch import why_stopped
    from nbtasks.core.events import Role

    access = Access(Engine.at(location), "main", "nbtasks", quiet=True, role=Role.ENGINE)
    ending = files.read_ending()
    if not access.read(lambda store: why_stopped(store, files.session, ending)):
        checks.run_for_job(access, files.session, ending.folder if ending else None)


def _notify(location: Location, files: JobFiles, report: Report, seconds: float) -> None:
    """Report in a write of our own, since a review is told only by the process that asks for it."""
    from nbtasks.board import notify
    from nbtasks.board.engine import Engine
    from nbtasks.board.jobs import watch
    from nbtasks.board.transaction import Transaction

    def report_and_collect(tx: Transaction) -> None:
        files.write_report(report)
        watch.sweep(tx, engine.jobs_folder)

    engine = Engine.at(location)
    if seconds > notify.LONG_SECONDS:
        records = engine.read(lambda store: store.with_live_jobs(), quiet=True)
        record = next((record for record in records if record.token == files.session), None)
        notify.post([notify.job_ended(record, report.exit_code)])
    if location.folder:
        engine.write(report_and_collect, quiet=True)


def main() -> None:
    native.leave_parent()
    order = Order(*json.loads(sys.stdin.readline()))
    jobs_folder = os.path.realpath(order.jobs_folder)
    files = JobFiles(jobs_folder, order.session)
    with open(files.lock, "wb") as lock:
        native.lock(lock.fileno())
        _say(b"ready")
        started = sys.stdin.readline() == "go\n"
        if started:
            files = JobFiles(os.curdir, order.session)
            began = time.monotonic()
            report = _run(order, files)
            if run := files.read_delegation():
                with suppress(Exception):  # The report must be written.
                    _wind_up_delegation(_location(order, jobs_folder), files, run, report)
            if report.exit_code == 0 and order.folder:
                with suppress(Exception):  # The report must be written. A person then reviews.
                    _run_check(_location(order, jobs_folder), files)
            if os.environ.get("NBTASKS_NOTIFY"):
                with suppress(Exception):  # The report must be written.
                    _notify(_location(order, jobs_folder), files, report, time.monotonic() - began)
            for _ in range(_REPORT_TRIES):  # The job itself may have filled the disk.
                if files.write_report(report) or not os.path.exists(files.lock):
                    break
                time.sleep(1)
            _say(b"ended")
    with suppress(OSError):
        os.remove(files.lock)
    if started and order.folder and files.read_report() != Report():
        from nbtasks.board.engine import Engine

        # Any write picks the report up. If this one fails, the next reader does.
        Engine.at(_location(order, jobs_folder)).write(lambda tx: None, quiet=True)
