"""The order of every read and write: lock, catch up with the world, change, commit, publish."""

from __future__ import annotations

import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from nbtasks.board import attempts
from nbtasks.board.author import ENGINE, TASK_FILE
from nbtasks.board.jobs import watch as jobs
from nbtasks.board.location import Location
from nbtasks.board.locks import ThreadLock
from nbtasks.board.store.places import make_state_folder, place_for
from nbtasks.board.store.queries import Store
from nbtasks.board.store.sqlite import SqliteStore
from nbtasks.board.store.supervision import next_request_id
from nbtasks.board.taskfile.sync import FileDraft, TaskFile
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import NbtasksWarning, StoreError
from nbtasks.core.forks import around_fork
from nbtasks.core.result_data import Kept, current_loader

T = TypeVar("T")

_MERGES_PER_WRITE = 20


class _WouldChange(Exception):
    """Ends a trial run."""


class Engine:
    """One board in one process. Boards at the same location share it, and its connection."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.file = TaskFile(location) if location.folder else None
        # Appended to from finalizers too, so only ever by `append` and without a lock.
        self.releases: list[attempts.Release] = []
        # The thread that renews the lease while this process holds a task.
        self.keeper: threading.Thread | None = None
        # The callers that hold or are taking a task. With any, the lease is known to be needed.
        self.callers: weakref.WeakSet[object] = weakref.WeakSet()
        # The open panels that show this board, which make a progress bar needless.
        self.panels: weakref.WeakSet[Any] = weakref.WeakSet()
        self._warnings = _Warnings()
        self._make_locks()
        self._place = place_for(location, self._warnings.add)
        self._provisional: tuple[str, SqliteStore] | None = None
        self._scratch_folder: str | None = None
        self._loader = weakref.WeakMethod(self._load_for_caller)
        _engines.add(self)

    def _make_locks(self) -> None:
        self._turn = ThreadLock()
        # A fork waits for this one. A thread can wait long for a server, so there it covers only
        # the stand-in for an empty board, and the child drops the connection.
        self._in_sqlite = ThreadLock() if self.location.url else self._turn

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
            make_state_folder(self.location)
        elif self._scratch_folder is None:
            import shutil
            import tempfile

            self._scratch_folder = tempfile.mkdtemp(prefix="nbtasks-jobs-")
            weakref.finalize(self, shutil.rmtree, self._scratch_folder, ignore_errors=True)
        assert self.jobs_folder is not None
        os.makedirs(self.jobs_folder, exist_ok=True)
        return self.jobs_folder

    def read(self, query: Callable[[Store], T], *, quiet: bool = False) -> T:
        """Answer from the true state. It rewrites the task file only if work has ended unseen."""
        return self._locked(lambda: self._read(query), quiet)

    def write(
        self,
        change: Callable[[Transaction], T],
        language: str | None = None,
        *,
        quiet: bool = False,
        with_file: bool = True,
    ) -> T:
        """Make a change atomically, with the task file. `change` may be run more than once.

        A caller that leaves out the file must soon make a write that has it.
        """
        return self._locked(lambda: self._write(change, language, with_file), quiet)

    def maintain(self, chore: Callable[[Store], T], *, create: bool = False) -> T | None:
        """Write to the store alone, if there is one, without catching up or publishing."""

        def run() -> T | None:
            store = self._place.existing(to_write=True) or (
                self._create_store() if create else None
            )
            return store.transact(lambda: chore(store)) if store else None

        return self._locked(run, quiet=True)

    def load(self, digest: str) -> object:
        """A result's table, array or figure."""
        from nbtasks.board import results

        if found := self.read(lambda store: store.file(digest), quiet=True):
            return results.decode(*found)
        raise StoreError("The board no longer has this table or figure. Run its task again.")

    def _load_for_caller(self, kept: Kept) -> object:
        # Reads do not nest, and the board's own code needs no more than the reference.
        return kept if self._turn.is_mine() else self.load(kept.digest)

    def between_calls(self, body: Callable[[], T]) -> T:
        """Run this while no other thread uses the board. Other processes are not held up."""
        return self._locked(body, quiet=True)

    def _locked(self, body: Callable[[], T], quiet: bool) -> T:
        # No `with` or `finally`: an interrupt can land between either and its clean-up.
        try:
            self._let_go()
            self._turn.acquire()
            current_loader.set(self._loader)
            result = body()
            heard = [] if quiet else self._warnings.take()
            self._let_go()
        except BaseException:
            self._let_go()
            raise
        for message in heard:
            warnings.warn(message, NbtasksWarning, stacklevel=_first_outside_frame())
        return result

    def _let_go(self) -> None:
        if self._turn.is_mine():
            self._place.release()
        self._in_sqlite.release()
        self._turn.release()

    def _read(self, query: Callable[[Store], T]) -> T:
        store = self._place.existing(to_write=False) or self._store_from_file()
        if not store.needs_migration():
            answer = store.read(lambda: None if self._is_behind(store) else (query(store),))
            if answer:
                return answer[0]
        real = self._place.existing(to_write=True)
        current = real or self._store_from_file()
        try:
            if current.needs_migration():
                current.transact(lambda: None)
            if real and real.read(lambda: self._has_work_ended(real)):
                self._write(lambda tx: None, None)
            else:
                self._commit(current, lambda tx: None)
        except StoreError:
            if not isinstance(current, SqliteStore):
                raise
            current = current.copy_to_memory()  # A read-only or full disk can still be read.
            current.transact(lambda: self._catch_up(current, self.releases[:]).flush())
        return current.read(lambda: query(current))

    def _write(
        self, change: Callable[[Transaction], T], language: str | None, with_file: bool = True
    ) -> T:
        store = self._place.in_turn()
        if store is None:
            # Try it out first: a call that fails or changes nothing must create nothing.
            try:
                return self._try_out(change)
            except _WouldChange:
                store = self._create_store()
        file = self.file
        if file is None or not with_file:
            return self._commit(store, change)

        def change_and_draft(tx: Transaction) -> tuple[T, FileDraft | None]:
            result = change(tx)
            # Rendering is most of a write's cost, so a queue of writers shares one.
            if language is None and self._place.leave_file_to_next_writer():
                return result, None
            self._place.take_over_file()
            return result, file.draft(tx, language, self._warnings.add)

        try:
            result, draft = self._commit(store, change_and_draft)
        except Exception:
            if self._place.take_over_file():
                with suppress(StoreError):
                    self._write(lambda tx: None, None)
            raise
        try:
            for _ in range(_MERGES_PER_WRITE):
                if draft is None or file.publish(draft):
                    break
                draft = self._commit(store, lambda tx: file.draft(tx, language, self._warnings.add))
        except (OSError, StoreError) as error:
            self._warnings.add(
                f"The change is saved, but the task file could not be written ({error}). "
                "The next change will write it again."
            )
        return result

    def _try_out(self, change: Callable[[Transaction], T]) -> T:
        trial = self._store_from_file().copy_to_memory()

        def run() -> T:
            tx = Transaction(trial, ENGINE)
            result = change(tx)
            if tx.done.saves or tx.done.needs_store:
                raise _WouldChange
            return result

        return trial.transact(run)

    def _commit(self, store: Store, change: Callable[[Transaction], T]) -> T:
        releases = self.releases[:]
        if notifies := store is self._place.store and os.environ.get("NBTASKS_NOTIFY"):
            from nbtasks.board import notify

        def run() -> tuple[T, list[str]]:
            first_request = next_request_id(store) if notifies else 0
            tx = self._catch_up(store, releases)
            result = change(tx)
            tx.flush()
            if tx.done.has_news and self.file:
                self.location.end_quiet()
            return result, notify.new_requests(store, first_request) if notifies else []

        result, notices = store.transact(run)
        del self.releases[: len(releases)]
        if self.file and store is self._place.store:
            self.file.committed()
        if notices:
            notify.post(notices)
        return result

    def _is_behind(self, store: Store) -> bool:
        return bool(
            self.releases
            or (self.file and self.file.has_news(store))
            or self._has_work_ended(store)
        )

    def _has_work_ended(self, store: Store) -> bool:
        gone = attempts.gone_holders(store)
        return any(map(store.has_holds, gone)) or jobs.have_news(store, self.jobs_folder)

    def _catch_up(self, store: Store, releases: list[attempts.Release]) -> Transaction:
        tx = Transaction(store, ENGINE)
        if self.file:
            self.file.absorb(tx.by(TASK_FILE), self._warnings.add)
        attempts.interrupt_abandoned(tx, releases)
        jobs.sweep(tx, self.jobs_folder)
        return tx

    def _store_from_file(self) -> SqliteStore:
        """A store in memory, made from the task file, for reads before the first write."""
        if not self._in_sqlite.is_mine():
            self._in_sqlite.acquire()
        digest = self.file.digest() if self.file else ""
        if self._provisional is None or self._provisional[0] != digest:
            store = SqliteStore()

            def identify(tx: Transaction) -> None:
                tx.head.board = digest[-6:].zfill(6)

            self._commit(store, identify)
            self._provisional = (digest, store)
        return self._provisional[1]

    def _create_store(self) -> Store:
        self._provisional = None
        store = self._place.create()
        store.transact(lambda: Transaction(store, ENGINE).flush())
        return store

    def _before_fork(self) -> None:
        self._in_sqlite.acquire()
        if not self.location.url:
            self._place.disconnect()

    def _after_fork(self, in_child: bool) -> None:
        if in_child:
            self._make_locks()
            self.releases, self.keeper = [], None
            self._provisional, self.callers = None, weakref.WeakSet()
            self._place.leave_to_parent()
        else:
            self._in_sqlite.release()


class _Warnings:
    """Kept until the locks are free and the caller is one that may print."""

    def __init__(self) -> None:
        self._waiting: list[str] = []

    def add(self, message: str) -> None:
        if message not in self._waiting:
            self._waiting = [*self._waiting[-4:], message]

    def take(self) -> list[str]:
        taken, self._waiting = self._waiting, []
        return taken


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


around_fork(_before_fork, _after_fork)
