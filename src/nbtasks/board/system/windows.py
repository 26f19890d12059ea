"""The Windows counterpart of `posix`, name for name."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from nbtasks.core.files import move

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_CREATE_NEW_PROCESS_GROUP, _CREATE_NO_WINDOW = 0x200, 0x8000000
_READ, _SHARE_ALL_BUT_WRITING, _OPEN_EXISTING, _SHARING_VIOLATION = 1, 5, 3, 32
_HAS_LEFT = "--has-left-parent"

# Python would write a log in the legacy code page, and fail at the first character outside it.
LOGGING_VARIABLES = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    # Always exclusive, and polled: the blocking mode gives up after ten seconds.
    while True:
        try:
            return msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            if not wait:
                raise BlockingIOError from None
            time.sleep(0.002)


def unlock(descriptor: int) -> None:
    """Closing is enough, as no fork can have a copy."""


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "localhost")


def machine() -> str:
    return host_name()


def is_this_machine(other: str, pid: int, start: str) -> bool:
    return other == machine() or process_start(pid) == start


def process_start(pid: int) -> str | None:
    from nbtasks.board.system.processes import started_at

    started = started_at(pid)
    return None if started is None else f"{started:.0f}"


def is_hidden(pid: int) -> bool:
    return False


def is_on_network(path: str) -> bool:
    return path.startswith("\\\\") and not path.startswith("\\\\?\\")


def swap_in(new: str, target: str) -> None:
    """Windows has no exchange, so for an instant there is no `target`, as with its ReplaceFile.

    In this order, what was displaced is at `new` whenever we are killed.
    """
    staged = f"{new}.new"
    move(new, staged)
    try:
        with suppress(FileNotFoundError):
            move(target, new)
        with suppress(FileExistsError):  # An editor saved just now, after us.
            move(staged, target, os.rename)
    finally:
        with suppress(OSError):
            os.remove(staged)


def is_being_written(path: str) -> bool:
    """Windows lets nobody open such a file on the condition that there is no writer."""
    import ctypes

    kernel = _kernel32()
    handle = kernel.CreateFileW(path, _READ, _SHARE_ALL_BUT_WRITING, None, _OPEN_EXISTING, 0, None)
    if handle == -1:
        return ctypes.get_last_error() == _SHARING_VIOLATION
    kernel.CloseHandle(ctypes.c_void_p(handle))
    return False


@cache
def _kernel32() -> Any:
    import ctypes

    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateFileW.restype = ctypes.c_ssize_t
    return kernel


def leave_parent() -> None:
    """Start this program again, and exit. A kernel that shuts down ends all its descendants."""
    if sys.argv[-1] != _HAS_LEFT:
        import subprocess

        command = [sys.executable, *sys.orig_argv[1:], _HAS_LEFT]
        subprocess.Popen(command, stdin=0, stdout=1, stderr=2)
        os._exit(0)


def own_group() -> dict[str, object]:
    return {"creationflags": _CREATE_NEW_PROCESS_GROUP | _CREATE_NO_WINDOW}


def quote_command(arguments: list[str]) -> str:
    import subprocess

    return subprocess.list2cmdline(arguments)


def split_command(line: str) -> list[str]:
    import shlex

    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = ""  # A backslash is part of a path.
    return list(words)
