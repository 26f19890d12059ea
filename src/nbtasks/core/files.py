"""Write a file whole or not at all."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

DRAFT_SUFFIX = ".tmp"


def move(source: str, target: str, rename: Callable[[str, str], None] = os.replace) -> None:
    """Windows refuses while a reader or a virus scanner has either file open, so there it waits."""
    for _ in range(100 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return rename(source, target)
        time.sleep(0.01)
    return rename(source, target)


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, private: bool = False, durable: bool = True
) -> Iterator[BinaryIO]:
    """A draft that replaces `path` when the block ends, or is removed if the block raises.

    A symbolic link is followed and permissions are kept. A new `private` file is for its owner
    alone. A `durable` one is on the disk before it takes the old one's place.
    """
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}{DRAFT_SUFFIX}")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        move(draft, target)
    except BaseException:
        with suppress(OSError):
            os.remove(draft)
        raise
