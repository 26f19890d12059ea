"""Open any saved form of a log: gzip, zstd, UTF-16, UTF-32, or a SQLite database in use."""

import gzip
import io
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from nbtasks.core.forks import close_soon, no_fork
from nbtasks.logs import limits

BUFFER_BYTES = 1 << 18
DATABASE_SUFFIXES = (".db", ".sqlite")
SQLITE_MAGIC = b"SQLite format 3\0"
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_UTF8 = ("utf-8", "utf-8-sig")


class _Pipe(io.RawIOBase):
    """A stream of what `pull` returns. A failure ends it, with the reason in `failures`."""

    def __init__(self, pull: Callable[[], bytes], failures: list[str]) -> None:
        self._pull, self._failures, self._held = pull, failures, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held and not self._failures:
            try:
                self._held = memoryview(self._pull())
            except (OSError, EOFError, zlib.error, UnicodeError) as error:
                self._failures.append(f"The rest of the file cannot be read: {error}")
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


def _piped(pull: Callable[[], bytes], failures: list[str]) -> io.BufferedReader:
    return io.BufferedReader(_Pipe(pull, failures), BUFFER_BYTES)


def from_path(path: str, buffer_bytes: int = BUFFER_BYTES) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(path), buffer_bytes)


def from_open_file(file: IO[Any], failures: list[str]) -> io.BufferedReader:
    def pull() -> bytes:
        data: bytes | str = file.read(BUFFER_BYTES)
        return data.encode("utf-8", "backslashreplace") if isinstance(data, str) else data

    return _piped(pull, failures)


def as_utf8(stream: io.BufferedReader, failures: list[str]) -> io.BufferedReader:
    """The stream itself if it is plain, else one that unpacks it."""
    if stream.peek(4).startswith((_GZIP_MAGIC, _ZSTD_MAGIC)):
        stream = _decompressed(stream, failures)
    if (encoding := _encoding(stream.peek(4))) not in _UTF8:
        stream = from_open_file(io.TextIOWrapper(stream, encoding, "replace", newline=""), failures)
    return stream


def is_named_like_a_log(path: str) -> bool:
    suffixes = os.path.basename(path).lower().split(".")[1:]
    return any(suffix in ("json", "jsonl", "ndjson") for suffix in suffixes)


def may_hold_json(head: bytes) -> bool:
    is_wrapped = head.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)) or _encoding(head) not in _UTF8
    return is_wrapped or not head.strip() or re.search(rb'\{\s*"', head) is not None


def blocks(text: io.BufferedReader) -> Iterator[list[bytes] | None]:
    """Lists of whole lines. None stands for one line that is too long."""
    if isinstance(text.raw, io.FileIO) and os.fstat(text.fileno()).st_size <= limits.RECORD_BYTES:
        # No line of it can be too long, and reading it by lines saves a copy.
        yield from iter(lambda: text.readlines(BUFFER_BYTES), [])
        return
    while block := text.read(BUFFER_BYTES):
        found = io.BytesIO(block).readlines()
        pieces = [found.pop()]
        size = len(piece := pieces[0])
        while not piece.endswith(b"\n") and (piece := text.readline(BUFFER_BYTES)):
            size += len(piece)
            if size <= limits.RECORD_BYTES:
                pieces.append(piece)
        if size <= limits.RECORD_BYTES:
            found.append(b"".join(pieces))
        del pieces
        yield found
        if size > limits.RECORD_BYTES:
            yield None


def _encoding(head: bytes) -> str:
    # Zeros that a crash left in place of the first record are damage, and tell no encoding.
    return json.detect_encoding(head[:4] if any(head[:4]) else b"")


def _decompressed(stream: io.BufferedReader, failures: list[str]) -> io.BufferedReader:
    taken = given = pieces = 0

    def take() -> bytes:
        nonlocal taken
        data = stream.read1(1 << 16)
        taken += len(data)
        return data

    counted = _piped(take, [])
    if stream.peek(2).startswith(_GZIP_MAGIC):
        read = gzip.GzipFile(fileobj=counted).read1
    else:
        import pyarrow as pa

        read = pa.CompressedInputStream(counted, "zstd").read

    def pull() -> bytes:
        nonlocal given, pieces
        data = read(1 << 16)
        given += len(data)
        if given > taken * limits.DECOMPRESSED_RATIO:
            pieces += data.count(b"\n") + data.count(b"{")
            if given > limits.DECOMPRESSED_BYTES or pieces > limits.DECOMPRESSED_PIECES:
                raise OSError(
                    f"it unpacks to over the limit of {limits.DECOMPRESSED_RATIO} times its size. "
                    "If it is a log, decompress it first."
                )
        return data

    return _piped(pull, failures)


class AgentDatabase:
    """The queries of one `open_database`. A fork can happen only between two rows."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self.is_damaged = connection, False
        connection.text_factory = lambda text: text.decode("utf-8", "replace")
        connection.row_factory = sqlite3.Row  # Columns differ between an agent's versions.

    def rows(self, query: str, *values: object) -> Iterator[sqlite3.Row]:
        """A damaged page ends only this query, so that other sessions can still be read."""
        try:
            with no_fork:
                cursor = self._connection.execute(query, values)
            while True:
                with no_fork:
                    row = cursor.fetchone()
                if row is None:
                    return
                yield row
        except sqlite3.DatabaseError as error:
            if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise
            self.is_damaged = True

    def tables(self) -> set[str]:
        return {
            name for (name,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        }


def journals_of(path: str) -> list[str]:
    """The files beside a database that can hold its newest commits, or undo an unfinished one."""
    return [f"{os.path.realpath(path)}-{kind}" for kind in ("wal", "journal")]


@contextmanager
def open_database(path: str) -> Iterator[AgentDatabase]:
    """A read-only view, steady even while the agent writes. Damage raises `OSError` by the end."""
    real = Path(path).resolve()
    # Even to read, SQLite would leave a -wal and a -shm file beside a database that is at rest.
    mode = "mode=ro" if any(map(os.path.exists, journals_of(path))) else "immutable=1"
    try:
        with ExitStack() as closing:
            with no_fork:
                uri = f"{real.as_uri()}?{mode}"
                connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
                closing.callback(close_soon, connection)
                connection.execute("BEGIN")
                page_bytes = connection.execute("PRAGMA page_size").fetchone()[0]
            # SQLite would fill up a page that was cut, and read wrong values from it.
            if real.stat().st_size % page_bytes:
                raise sqlite3.DatabaseError("it is cut short. Copy it again")
            yield (database := AgentDatabase(connection))
            if database.is_damaged:
                raise OSError(
                    "a page of it is damaged or missing. SQLite's `.recover` may save more"
                )
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY_ROLLBACK":
            raise OSError("a write to it was cut off. Start its agent, which repairs it") from error
        raise OSError(str(error)) from error
