"""The order of every read and write: lock, catch up with the world, change, commit, publish."""

from __future__ import annotations

import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from nbtasks.board import holds
from nbtasks.board.jobs import watch as jobs
from nbtasks.board.location import Location
from nbtasks.board.store.base import Store
from nbtasks.board.store.sqlite import SqliteStore
from nbtasks.board.system import native
from nbtasks.board.taskfile.sync import Draft, TaskFile
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksWarning, StoreError

if TYPE_CHECKING:
    from io import FileIO

    from nbtasks.board.store.postgres import PostgresStore

T = TypeVar("T")

STORE_FILE = "board.sqlite3"
_MERGES_PER_WRITE = 20


class _WouldChange(Exception):
    """Ends a trial run."""


class Engine:
    """One board in one process. Boards at the same location share it, and its connection."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.file = TaskFile(location) if location.folder else None
        # Appended to from finalizers too, so only ever by `append` and without the mutex.
        self.releases: list[holds.Release] = []
        self.keeper: threading.Thread | None = None
        self._mutex: Any = threading.RLock()
        self._lock_file: FileIO | None = None
        self._store: SqliteStore | PostgresStore | None = None
        self._stand_in: tuple[str, SqliteStore] | None = None
        self._scratch_folder: str | None = None
        self._warnings: list[str] = []
        _engines.add(self)

    @staticmethod
    def at(location: Location) -> Engine:
        with _registry_lock:
            engine = Engine(location)
            return _shared.setdefault(location, engine) if location.folder else engine

    @property
    def jobs_folder(self) -> str | None:
        return self.location.state("jobs") if self.file else self._scratch_folder

    def make_jobs_folder(self) -> str:
        if self.file:
            self._make_state_folder()
        elif self._scratch_folder is None:
            import shutil
            import tempfile

            self._scratch_folder = tempfile.mkdtemp(prefix="nbtasks-jobs-")
            weakref.finalize(self, shutil.rmtree, self._scratch_folder, ignore_errors=True)
        assert self.jobs_folder is not None
        os.makedirs(self.jobs_folder, exist_ok=True)
        return self.jobs_folder

    def read(self, query: Callable[[Store], T], *, quiet: bool = False) -> T:
        """Answer from the true state. This may merge into the store, but writes no other file."""
        return self._alone(lambda: self._read(query), quiet)

    def write(
        self,
        change: Callable[[Transaction], T],
        language: str | None = None,
        *,
        quiet: bool = False,
    ) -> T:
        """Make a change atomically, with the task file. `change` may be run more than once."""
        return self._alone(lambda: self._write(change, language), quiet)

    def maintain(self, chore: Callable[[Store], T], *, create: bool = False) -> T | None:
        """Write to the store alone, if there is one, without catching up or publishing."""

        def run() -> T | None:
            store = self._existing_store(shared=False) or (self._create_store() if create else None)
            return store.transact(lambda: chore(store)) if store else None

        return self._alone(run, quiet=True)

    def _alone(self, body: Callable[[], T], quiet: bool) -> T:
        # No `with` or `finally`: an interrupt can land between either and its clean-up.
        try:
            self._let_go()
            self._mutex.acquire()
            result = body()
            heard: list[str] = []
            if not quiet:
                heard, self._warnings = self._warnings, []
            self._let_go()
        except BaseException:
            self._let_go()
            raise
        for message in heard:
            warnings.warn(message, NbtasksWarning, stacklevel=_first_outside_frame())
        return result

    def _let_go(self) -> None:
        if self._mutex._is_owned():
            if self._store:
                self._store.abort()
            self._unlock()
            self._mutex.release()

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings = [*self._warnings[-4:], message]

    def _read(self, query: Callable[[Store], T]) -> T:
        store = self._existing_store(shared=True) or self._store_from_file()
        answer = store.read(lambda: None if self._is_behind(store) else (query(store),))
        if answer:
            return answer[0]
        current = self._existing_store(shared=False) or self._store_from_file()
        try:
            self._commit(current, lambda tx: None)
        except StoreError:
            if not isinstance(current, SqliteStore):
                raise
            current = current.copy_to_memory()  # A read-only or full disk can still be read.
            current.transact(lambda: self._catch_up(current, self.releases[:]).flush())
        return current.read(lambda: query(current))

    def _write(self, change: Callable[[Transaction], T], language: str | None) -> T:
        store = self._existing_store(shared=False)
        if store is None:
            # Try it out first: a call that fails or changes nothing must create nothing.
            try:
                return self._try_out(change)
            except _WouldChange:
                store = self._create_store()
        file = self.file
        if file is None:
            return self._commit(store, change)

        def change_and_draft(tx: Transaction) -> tuple[T, Draft | None]:
            return change(tx), file.draft(tx, language, self._warn)

        result, draft = self._commit(store, change_and_draft)
        try:
            for _ in range(_MERGES_PER_WRITE):
                if draft is None or file.publish(draft):
                    break
                draft = self._commit(store, lambda tx: file.draft(tx, language, self._warn))
        except (OSError, StoreError) as error:
            self._warn(
                f"The change is saved, but the task file could not be written ({error}). "
                "The next change will write it again."
            )
        return result

    def _try_out(self, change: Callable[[Transaction], T]) -> T:
        trial = self._store_from_file().copy_to_memory()

        def run() -> T:
            tx = Transaction(trial)
            result = change(tx)
            if tx.saves or tx.needs_store:
                raise _WouldChange
            return result

        return trial.transact(run)

    def _commit(self, store: Store, change: Callable[[Transaction], T]) -> T:
        releases = self.releases[:]

        def run() -> T:
            tx = self._catch_up(store, releases)
            result = change(tx)
            tx.flush()
            return result

        result = store.transact(run)
        del self.releases[: len(releases)]
        if self.file and store is self._store:
            self.file.committed()
        return result

    def _is_behind(self, store: Store) -> bool:
        return bool(
            self.releases
            or (self.file and self.file.has_news(store))
            or any(store.has_holds(holder) for holder in holds.gone_holders(store))
            or jobs.have_news(store, self.jobs_folder)
        )

    def _catch_up(self, store: Store, releases: list[holds.Release]) -> Transaction:
        tx = Transaction(store)
        if self.file:
            tx.act_as("task file", "file")
            self.file.absorb(tx, self._warn)
        tx.act_as("nbtasks", "engine")
        holds.sweep(tx, releases)
        jobs.sweep(tx, self.jobs_folder)
        return tx

    def _store_from_file(self) -> SqliteStore:
        """What stands in until the first write: the task file, read into memory."""
        digest = self.file.digest() if self.file else ""
        if self._stand_in is None or self._stand_in[0] != digest:
            store = SqliteStore()
            self._commit(store, lambda tx: tx.head.update(board=digest[-6:].zfill(6)))
            self._stand_in = (digest, store)
        return self._stand_in[1]

    def _existing_store(self, *, shared: bool) -> SqliteStore | PostgresStore | None:
        """The store with the folder's lock taken, or None if nothing was ever written."""
        if self.file is None:
            return self._store
        if self.location.url:
            if self._store is None:
                from nbtasks.board.store.postgres import PostgresStore

                self._store = PostgresStore(self.location.url)
            if self._store.is_blank():
                return None
            if not shared:
                self._make_state_folder()
        self._lock(shared)
        if self.location.url:
            return self._store
        path = self.location.state(STORE_FILE)
        if isinstance(self._store, SqliteStore) and self._store.was_removed():
            self._disconnect()
            if not os.path.exists(path):
                self._warn(f"{path} was removed. Carrying on with what the task file shows.")
        if self._store is None and os.path.exists(path):
            store = SqliteStore(path)
            self._store = None if store.is_blank() else store
        return self._store

    def _create_store(self) -> SqliteStore | PostgresStore:
        self._stand_in = None
        if self.file:
            self._make_state_folder()
        store = self._existing_store(shared=False) or self._store
        if store is None:
            store = SqliteStore(self.location.state(STORE_FILE)) if self.file else SqliteStore()
            if self.file and native.is_on_network(store.path):
                self._warn(
                    f"{store.path} is on a network file system, where SQLite is safe from one "
                    "machine only. For several, use Board('postgresql://…')."
                )
        store.transact(lambda: Transaction(store).flush())
        self._store = store
        return store

    def _make_state_folder(self) -> None:
        try:
            self.location.make_state_folder()
        except OSError as error:
            raise _cannot_write(self.location, error) from None

    def _lock(self, shared: bool) -> None:
        # Opened anew each time, so that it survives `git clean` and is never shared with a fork.
        self._unlock()
        path = self.location.state("lock")
        try:
            self._lock_file = open(path, "ab", buffering=0)  # noqa: SIM115
        except OSError:
            try:
                self._lock_file = open(path, "rb", buffering=0)  # noqa: SIM115
            except OSError:
                return  # No board yet, or one that nobody can write to.
        try:
            native.lock(self._lock_file.fileno(), shared=shared)
        except OSError as error:
            raise StoreError(
                f"Cannot lock {path}: {error.strerror}. Keep the board on a local disk."
            ) from None

    def _unlock(self) -> None:
        if self._lock_file:
            self._lock_file.close()
            self._lock_file = None

    def _disconnect(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()

    def _before_fork(self) -> None:
        # Neither SQLite's nor PostgreSQL's connections may cross a fork.
        self._mutex.acquire()
        if self.location.url and self._store:
            self._store.close()
        elif self.file:
            self._disconnect()

    def _after_fork(self, in_child: bool) -> None:
        if in_child:
            self._mutex, self.releases, self.keeper = threading.RLock(), [], None
        else:
            self._mutex.release()


def _cannot_write(location: Location, error: OSError) -> StoreError:
    import errno

    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = "the disk is full. Free some space and try again"
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        cause = "the folder is read-only. Make it writable, or choose another board"
    else:
        cause = f"{error.strerror}. Choose another board"
    return StoreError(f"Cannot write to {location.folder}: {cause}. Nothing was changed.")


def _first_outside_frame() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nbtasks."):
        frame, level = frame.f_back, level + 1
    return level


_registry_lock = threading.RLock()
_shared: weakref.WeakValueDictionary[Location, Engine] = weakref.WeakValueDictionary()
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_forking: list[Engine] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for engine in list(_engines):
        engine._before_fork()
        _forking.append(engine)


def _after_fork(in_child: bool) -> None:
    global _registry_lock
    while _forking:
        _forking.pop()._after_fork(in_child)
    if in_child:
        _registry_lock = threading.RLock()
    else:
        _registry_lock.release()


native.around_fork(_before_fork, _after_fork)
