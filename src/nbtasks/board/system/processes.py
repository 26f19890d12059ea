"""Questions about processes that psutil answers on every system. Imported only when asked."""

import os
import sys
from contextlib import suppress
from time import monotonic, sleep

import psutil

_GRACE_SECONDS = 3.0


def started_at(pid: int) -> float | None:
    """When a live process started, in seconds since the epoch."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, OverflowError):
        return None


def _session_of(pid: int) -> int | None:
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getsid(pid)
    return None


def end_tree(pid: int, *, whole_group: bool) -> None:
    """Ask a process and its descendants to end, then kill those that stay.

    `whole_group` also finds descendants whose parent is gone, by the session that `pid` leads.
    """
    doomed: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        doomed.add(psutil.Process(pid))
    for send in (psutil.Process.terminate, psutil.Process.kill):
        if whole_group:
            doomed.update(p for p in psutil.process_iter() if _session_of(p.pid) == pid)
        for process in list(doomed):
            with suppress(psutil.NoSuchProcess):
                doomed.update(process.children(recursive=True))
        # Parents first, or a shell would go on to its next command.
        for process in sorted(doomed, key=lambda p: (p.pid != pid, p.pid)):
            with suppress(psutil.NoSuchProcess):
                try:
                    send(process)
                except psutil.AccessDenied:
                    raise PermissionError(f"process {process.pid} is another user's") from None
        deadline = monotonic() + _GRACE_SECONDS
        while monotonic() < deadline and any(p.is_running() and started_at(p.pid) for p in doomed):
            sleep(0.01)
