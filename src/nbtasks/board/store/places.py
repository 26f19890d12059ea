"""Find, create and lock the store at a location. There is none until the first write."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from nbtasks.board.location import Location
from nbtasks.board.locks import FolderLock
from nbtasks.board.store.queries import Store
from nbtasks.board.store.sqlite import SqliteStore
from nbtasks.board.system import native
from nbtasks.core.errors import StoreError

if TYPE_CHECKING:
    from nbtasks.board.store.postgres import PostgresStore

STORE_FILE = "board.sqlite3"

_FILE_LAG_SECONDS = 0.25


class InMemory:
    """Where a board in memory keeps its store. The other kinds of place extend it."""

    def __init__(self) -> None:
        self.store: Store | None = None

    def existing(self, *, to_write: bool) -> Store | None:
        """The store, locked until `release`, if anything was ever written."""
        return self.store if self.store and self.store.version() else None

    def in_turn(self) -> Store | None:
        """Queue for the lock, then `existing`: for a writer that will also write the task file."""
        return self.existing(to_write=True)

    def leave_file_to_next_writer(self) -> bool:
        """Whether this write may skip the task file, since one that is waiting will write it."""
        return False

    def take_over_file(self) -> bool:
        """Whether an earlier writer left the task file to this one, which must now write it."""
        return False

    def create(self) -> Store:
        """The store, locked for writing. Its first transaction makes its tables."""
        self.store = self.store or SqliteStore()
        return self.store

    def release(self) -> None:
        if self.store:
            self.store.abort()

    def disconnect(self) -> None:
        """Before a fork, which no connection to a file may cross."""

    def leave_to_parent(self) -> None:
        """In a forked child: drop the locks and connection that are still the parent's."""


class InFolder(InMemory):
    def __init__(self, location: Location, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._location = location
        self._warn = warn
        self._path = location.state(STORE_FILE)
        # Separate locks, so that a server's outage cannot block a local board in this folder.
        prefix = "server-" if location.url else ""
        self._lock = FolderLock(location.state(f"{prefix}lock"))
        # Held while waiting for the lock, or a tight loop would take that again out of turn.
        self._queue = FolderLock(location.state(f"{prefix}queue"))
        # Exists from the first write that skips the task file until one writes it.
        self._file_behind = location.state("file-behind")

    def in_turn(self) -> Store | None:
        self._lock.release()
        self._queue.acquire(shared=False)
        store = self.existing(to_write=True)
        self._queue.release()
        return store

    def leave_file_to_next_writer(self) -> bool:
        if self._location.url or not self._queue.is_taken():
            return False
        try:
            with suppress(FileExistsError):
                open(self._file_behind, "xb").close()
            return abs(time.time() - os.path.getmtime(self._file_behind)) < _FILE_LAG_SECONDS
        except OSError:
            return False

    def take_over_file(self) -> bool:
        try:
            os.remove(self._file_behind)
        except OSError:
            return False
        return True

    def existing(self, *, to_write: bool) -> Store | None:
        is_there = os.path.exists(self._path)
        if is_there:
            self._lock.acquire(shared=not to_write)
        if isinstance(self.store, SqliteStore) and self.store.was_removed():
            self.disconnect()
            if not is_there:
                self._warn(f"{self._path} was removed. Carrying on with what the task file shows.")
        if is_there and self.store is None:
            self.store = SqliteStore(self._path)
        return super().existing(to_write=to_write)

    def create(self) -> Store:
        make_state_folder(self._location)
        self._lock.acquire(shared=False)
        # Left to itself, SQLite would keep the group from writing, whatever the umask allows.
        with suppress(OSError):
            open(self._path, "xb").close()
        if native.is_on_network(self._path):
            self._warn(
                f"{self._path} is on a network file system, where SQLite is safe from one "
                "machine only. For several, use Board('postgresql://…')."
            )
        self.store = self.store or SqliteStore(self._path)
        return self.store

    def release(self) -> None:
        super().release()
        self._queue.release()
        self._lock.release()

    def disconnect(self) -> None:
        store, self.store = self.store, None
        if store:
            store.close()

    def leave_to_parent(self) -> None:
        self._queue.close()
        self._lock.close()


class OnServer(InFolder):
    """The server orders the writers. The folder's lock guards only its task file."""

    _server: PostgresStore | None = None

    def existing(self, *, to_write: bool) -> Store | None:
        store = self._connected()
        if not store.version():
            return None
        return self.create() if to_write else store

    def create(self) -> Store:
        with suppress(StoreError):  # A worker with a read-only folder can still do its tasks.
            make_state_folder(self._location)
        self._lock.acquire(shared=False)
        return self._connected()

    def _connected(self) -> Store:
        if self._server is None:
            from nbtasks.board.store.postgres import PostgresStore

            self._server = PostgresStore(self._location.url or "")
        self.store = self._server
        return self.store

    def leave_to_parent(self) -> None:
        super().leave_to_parent()
        if self._server:
            self._server.leave_to_parent()


def place_for(location: Location, warn: Callable[[str], None]) -> InMemory:
    if location.folder is None:
        return InMemory()
    return (OnServer if location.url else InFolder)(location, warn)


def make_state_folder(location: Location) -> None:
    try:
        location.make_state_folder()
    except OSError as error:
        import errno

        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space and try again"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            cause = "the folder is read-only. Make it writable, or choose another board"
        else:
            cause = f"{error.strerror}. Choose another board"
        message = f"Cannot write to {location.folder}: {cause}. Nothing was changed."
        raise StoreError(message) from None
