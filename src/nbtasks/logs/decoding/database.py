"""Read an agent's SQLite database without changing it, also while the agent writes to it."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nbtasks.logs.rows import Problem

SUFFIXES = (".db", ".sqlite")
_MAGIC = b"SQLite format 3\0"


@contextmanager
def reading(path: str) -> Iterator[sqlite3.Connection]:
    """A read-only view, steady even while the agent writes. Raises `sqlite3.Error`."""
    real = Path(path).resolve()
    # Even to read, SQLite would leave a -wal and a -shm file beside a database that is at rest.
    mode = "mode=ro" if os.path.exists(f"{real}-wal") else "immutable=1"
    with closing(sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True)) as database:
        database.text_factory = lambda text: text.decode("utf-8", "replace")
        database.execute("BEGIN")
        yield database


def has_tables(path: str, head: bytes, *tables: str) -> bool:
    if not head.startswith(_MAGIC):
        return False
    try:
        with reading(path) as database:
            names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return {name for (name,) in names} >= set(tables)
    except sqlite3.Error:
        return False


def unreadable(error: Exception) -> Problem:
    return Problem(None, f"The database cannot be read to its end: {error}.", "unreadable")
