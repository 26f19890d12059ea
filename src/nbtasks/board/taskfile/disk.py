"""Read and replace a file that other programs save at any moment, without our lock.

A plain atomic write would overwrite an edit saved a moment earlier. So the new file is exchanged
with the old one, which is then checked.
"""

import os
import stat
import sys
import time
from contextlib import suppress

from nbtasks.board.system import native
from nbtasks.core.files import atomic_write

MAX_FILE_BYTES = 8_000_000

_SETTLE_SECONDS = 0.3


class Unreadable(bytes):
    """Stands for the content of a file that cannot be read. Its bytes are the cause."""


def read(path: str, *, settle: bool = False) -> bytes:
    """The content, or none if it is missing. `settle` lets a save that is under way finish."""
    if settle:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while native.is_being_written(path) and time.monotonic() < deadline:
            time.sleep(0.001)
    try:
        size = os.stat(path).st_size
        if size > MAX_FILE_BYTES:
            return Unreadable(f"it is over the limit of {MAX_FILE_BYTES:,} bytes".encode())
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        return Unreadable(str(error.strerror).encode())


def _target(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def temporary_for(path: str) -> str:
    folder, name = os.path.split(_target(path))
    return os.path.join(folder, f".{name}.tmp")


def remove(path: str) -> None:
    with suppress(OSError):
        if sys.platform == "win32":  # There a read-only file cannot be removed.
            os.chmod(path, stat.S_IWRITE)
        os.remove(path)


def replace(path: str, content: bytes, expected: bytes) -> bool:
    """Replace the file atomically. False if it was not as expected: that edit is still on disk,
    in the file itself or in the temporary file."""
    temporary = temporary_for(path)
    try:
        with open(temporary, "wb") as file:
            file.write(content)
        with suppress(OSError):
            old = os.stat(path)
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
            if hasattr(os, "chown"):  # Windows has no groups.
                os.chown(temporary, -1, old.st_gid)
    except OSError:
        remove(temporary)
        raise
    if read(path) != expected:
        remove(temporary)
        return False
    native.swap_in(temporary, _target(path))
    if read(temporary, settle=True) not in (expected, b""):
        return False
    remove(temporary)
    return True


def save_aside(path: str, content: bytes) -> None:
    """Keep an adopted file whole, beside it, and never over an earlier one."""
    stem, number = path.removesuffix(".md"), 1
    copy = f"{stem}.original.md"
    while os.path.exists(copy):
        if read(copy) == content:
            return
        number += 1
        copy = f"{stem}.original-{number}.md"
    with atomic_write(copy) as file:
        file.write(content)
