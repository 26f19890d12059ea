"""Take turns at a board: among threads, and among processes through a lock file.

Neither is a context manager, since an interrupt can land between `with` and its clean-up. Each
`release` is safe to call at any moment, and again.
"""

import threading
from io import FileIO
from typing import Any

from nbtasks.board.system import native
from nbtasks.core.errors import StoreError


class ThreadLock:
    def __init__(self) -> None:
        # RLocks, because only they can tell who owns them.
        self._mutex: Any = threading.RLock()
        # Held while waiting for the mutex, or a tight loop would take it again before a click.
        self._queue: Any = threading.RLock()

    def is_mine(self) -> bool:
        return bool(self._mutex._is_owned())

    def acquire(self) -> None:
        self._queue.acquire()
        self._mutex.acquire()
        self._queue.release()

    def release(self) -> None:
        for lock in (self._queue, self._mutex):
            if lock._is_owned():
                lock.release()


class FolderLock:
    """SQLite's own retrying starves some writers; the system's queue for a lock does not."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: FileIO | None = None

    def acquire(self, *, shared: bool) -> None:
        """Does nothing where the folder is missing, or where nobody can have written."""
        self.release()
        # Opened anew each time, so that it survives `git clean` and a fork locks its own.
        # NFS grants a shared lock only to a reader, and an exclusive one only to a writer.
        for mode in ("a+b", "rb"):
            try:
                self._file = FileIO(self._path, mode)
            except OSError:
                continue
            try:
                return native.lock(self._file.fileno(), shared=shared)
            except OSError as error:
                raise StoreError(
                    f"Cannot lock {self._path}: {error.strerror}. Keep the board on a local disk."
                ) from None
        return None

    def is_taken(self) -> bool:
        """Ask only while not holding it. The file is kept where `release` finds it."""
        taken = False
        try:
            self._file = FileIO(self._path, "rb")
            native.lock(self._file.fileno(), shared=True, wait=False)
        except OSError as error:
            taken = isinstance(error, BlockingIOError)
        self.release()
        return taken

    def release(self) -> None:
        # A child that was forked as the file opened or closed has a copy, which would keep it.
        if self._file and not self._file.closed:
            native.unlock(self._file.fileno())
        self.close()

    def close(self) -> None:
        """In a forked child this leaves the lock to the parent."""
        if self._file:
            self._file.close()
            self._file = None
