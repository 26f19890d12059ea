"""Locks, processes and file swaps on Linux and macOS."""

import os
import select
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache

assert sys.platform != "win32"

import fcntl  # noqa: E402

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "fuse.sshfs")
# From <linux/fs.h>, and from <sys/stdio.h> on macOS, which calls the last two SWAP and EXCL.
_AT_FDCWD, _RENAME_EXCHANGE, _RENAME_NOREPLACE = -100, 2, 4 if sys.platform == "darwin" else 1

# Defaults for a command whose output goes to a log.
LOGGING_VARIABLES = {"PYTHONUNBUFFERED": "1"}


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    """Lock until the descriptor is closed. Raises BlockingIOError if busy and not waiting."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    """For every copy of the descriptor, in any process."""
    with suppress(OSError):  # A file system that has no locks.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def host_name() -> str:
    return os.uname().nodename


@cache
def machine() -> str:
    """Where our process ids mean something: containers can share a host name."""
    try:
        return f"{host_name()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return host_name()


@cache
def _boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read(8)
    except OSError:
        return ""


def is_this_machine(other: str, pid: int, start: str) -> bool:
    """Whether a process was started where we are, even under an earlier host name."""
    if other == machine():
        return True
    if other.partition("/")[2] != machine().partition("/")[2]:
        return False
    return start.startswith(f"{_boot_id()}.") if _boot_id() else process_start(pid) == start


def process_start(pid: int) -> str | None:
    """A stamp that tells a process from a later one with its id, or None if it has ended."""
    if sys.platform != "linux":
        from nbtasks.board.system.processes import started_at

        started = started_at(pid)
        return None if started is None else f"{started:.0f}"
    # Every write asks this about every process that holds a task, and /proc is slow to answer.
    known = _living.get(pid)
    if known and known.is_alive():
        return known.start
    if known or len(_living) >= _MOST_WATCHED:
        _living.pop(pid if known else list(_living)[-1], None)
    try:
        known = _living[pid] = _Watched(pid)
    except (OSError, AttributeError, OverflowError):  # It is gone, or Linux is older than 5.3.
        return _start_in_proc(pid)
    return known.start


class _Watched:
    """A process's stamp, with a descriptor that becomes readable when that process ends."""

    def __init__(self, pid: int) -> None:
        self._descriptor = os.pidfd_open(pid)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.start = _start_in_proc(pid)

    def is_alive(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return self.start is not None and not poll.poll(0)


_MOST_WATCHED = 64
_living: dict[int, _Watched] = {}


def _start_in_proc(pid: int) -> str | None:
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(descriptor, 1024).rpartition(b")")[2].split(None, 20)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return None if not fields or fields[0] in b"ZX" else f"{_boot_id()}.{int(fields[19])}"


def is_hidden(pid: int) -> bool:
    """Whether the process exists but is another user's, whose details /proc may withhold."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        pass
    return False


def is_on_network(path: str) -> bool:
    try:
        with open("/proc/self/mounts", errors="replace") as file:
            mounts = [line.split()[1:3] for line in file]
    except OSError:
        return False
    above = [
        (len(point), order, kind)
        for order, (point, kind) in enumerate(mounts)
        if (path + "/").startswith(point.replace("\\040", " ").rstrip("/") + "/")
    ]
    return bool(above) and max(above)[2].startswith(_NETWORK_FILE_SYSTEMS)


@cache
def _rename_with_flags() -> Callable[[bytes, bytes, int], int] | None:
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        if sys.platform == "darwin":
            return libc.renamex_np
        rename = libc.renameat2
    except (ImportError, OSError, AttributeError):
        return None
    return lambda old, new, flags: rename(_AT_FDCWD, old, _AT_FDCWD, new, flags)


def swap_in(new: str, target: str) -> None:
    """Replace `target` atomically. Where the system can, what it displaced is left at `new`."""
    if rename := _rename_with_flags():
        for flag in (_RENAME_EXCHANGE, _RENAME_NOREPLACE, _RENAME_EXCHANGE):
            if rename(os.fsencode(new), os.fsencode(target), flag) == 0:
                return
    os.replace(new, target)


def is_being_written(path: str) -> bool:
    """Whether some process has the file open for writing, as far as that can be told."""
    try:
        if sys.platform != "linux":
            return os.path.getsize(path) == 0  # A save in place begins by emptying the file.
        with open(path, "rb", buffering=0) as file:
            # A broken lease sends SIGIO, which kills. SIGURG (23) is ignored by default.
            fcntl.fcntl(file, fcntl.F_SETSIG, 23)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return not is_on_network(path)  # There a lease is refused with the same error.
    except OSError:
        pass
    return False


def leave_parent() -> None:
    """Stop being the caller's child, so that ending its process tree spares us."""
    if os.fork():
        os._exit(0)


def own_group() -> dict[str, object]:
    """Popen arguments for a process that signals sent to ours do not reach."""
    return {"start_new_session": True}


def quote_command(arguments: list[str]) -> str:
    import shlex

    return shlex.join(arguments)


def split_command(line: str) -> list[str]:
    import shlex

    return shlex.split(line)
