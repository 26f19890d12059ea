"""The default store: one SQLite file, or memory.

It keeps SQLite's rollback journal. WAL needs a local disk, a writable folder even to read, and
a SQLite newer than most Pythons ship (older ones can lose a commit that races a checkpoint).
The journal stays in place between commits: flushing a file that is overwritten is much cheaper
than flushing one that is made and removed.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from nbtasks.board.location import MEMORY
from nbtasks.board.store.database import FORMAT_VERSION, TABLES
from nbtasks.board.store.queries import Store
from nbtasks.core.errors import StoreError
from nbtasks.core.forks import close_soon

T = TypeVar("T")

_KEPT_JOURNAL_BYTES = 1_000_000


class SqliteStore(Store):
    def __init__(self, path: str = MEMORY) -> None:
        super().__init__()
        self.path = self.label = path
        try:
            # The engine's lock file does the queueing; the timeout is for foreign programs.
            self._db = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explain(error) from None
        self._inode = self._current_inode()
        self._keeps_journal = False

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            close_soon(self._db)

    def _current_inode(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except OSError:
            return None

    def was_removed(self) -> bool:
        """Whether the file was deleted or replaced under us, as `git clean` does."""
        return self._current_inode() != self._inode

    def _sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        if not self._db.in_transaction:
            raise StoreError("The board was used from a signal handler mid-call. Try again.")
        return self._db.execute(statement, values).fetchall()

    def _record_texts(self, clauses: str, values: Sequence[object]) -> list[str]:
        # As one row: the driver gives up the GIL at every row, and beside a busy cell it then
        # waits 5 ms to get it back.
        rows = f"SELECT record FROM nbtasks_tasks {clauses}"
        joined = self._sql(f"SELECT group_concat(record, char(10)) FROM ({rows})", values)[0][0]
        return joined.split("\n") if joined else []

    def _snapshot(self, body: Callable[[], T]) -> T:
        return self._in_transaction("BEGIN", body)

    def transact(self, body: Callable[[], T]) -> T:
        def checked() -> T:
            if (found := self._stored_version()) < FORMAT_VERSION:
                self._upgrade(found)
            return body()

        if not self._keeps_journal:
            self._set_durability()
        return self._in_transaction("BEGIN IMMEDIATE", checked)

    def _set_durability(self) -> None:
        try:
            # Removing the journal is what commits, and only EXTRA flushes that. macOS empties
            # the drive's own cache only with fullfsync.
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            if self._version == FORMAT_VERSION:  # Never on a file that may be another program's.
                self._db.executescript(
                    "PRAGMA journal_mode = PERSIST; "
                    f"PRAGMA journal_size_limit = {_KEPT_JOURNAL_BYTES}"
                )
                self._keeps_journal = True
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _stored_version(self) -> int:
        found = self._saw_version(self._sql("PRAGMA user_version")[0][0])
        if found == 0 and self._sql("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise self._explain(sqlite3.DatabaseError("it holds another program's tables"))
        return found

    def _upgrade(self, found: int) -> None:
        if found == 0:
            self._run_script(TABLES)
        else:
            from nbtasks.board.store.migrations import migrate

            migrate(self, found)
        self._sql(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _in_transaction(self, begin: str, body: Callable[[], T]) -> T:
        try:
            self._db.execute(begin)
            result = body()
            self._db.execute("COMMIT")
        except BaseException as error:  # An interrupted cell must not keep the lock.
            self.abort()
            if isinstance(error, sqlite3.Error | json.JSONDecodeError):
                raise self._explain(error) from None
            raise
        return result

    def _explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        advice = {
            "FULL": "the disk is full. Free some space and try again",
            "IOERR": f"{error}; the disk may be full or over quota. Free space and try again",
            "READONLY": "it is read-only. Make its folder writable, or choose another board",
            "CANTOPEN": "it cannot be opened. Make its folder writable, or choose another board",
            "BUSY": "another program keeps it locked. Close that program and try again",
        }
        if code in advice:
            return StoreError(f"Cannot use {self.path}: {advice[code]}. Nothing was changed.")
        return StoreError(
            f"The store {self.path} is damaged ({error}). Move it away, then run "
            "`nbtasks restore BACKUP`, or carry on with what the task file shows."
        )

    def copy_to_memory(self) -> SqliteStore:
        """A private copy, to stand in where this store cannot be written."""
        copy = SqliteStore()
        try:
            self._db.backup(copy._db)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return copy

    def now(self) -> datetime:
        return datetime.now(UTC)

    def abort(self) -> None:
        if self._db.in_transaction:
            self._db.rollback()

    def close(self) -> None:
        self._db.close()
