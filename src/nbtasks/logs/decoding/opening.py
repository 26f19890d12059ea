"""Open any saved form of a log: gzip, zstd, UTF-16, UTF-32, or a SQLite database in use."""

import gzip
import io
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from nbtasks.logs import limits
from nbtasks.logs.rows import Problem

BUFFER_BYTES = 1 << 18
DATABASE_SUFFIXES = (".db", ".sqlite")
_SQLITE_MAGIC = b"SQLite format 3\0"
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


@contextmanager
def open_database(path: str) -> Iterator[sqlite3.Connection]:
    """A read-only view, steady even while the agent writes. Raises `sqlite3.Error`."""
    real = Path(path).resolve()
    # Even to read, SQLite would leave a -wal and a -shm file beside a database that is at rest.
    mode = "mode=ro" if os.path.exists(f"{real}-wal") else "immutable=1"
    with closing(sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True)) as database:
        database.text_factory = lambda text: text.decode("utf-8", "replace")
        database.execute("BEGIN")
        yield database


def tables_in(database: sqlite3.Connection) -> set[str]:
    names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in names}


def has_tables(path: str, head: bytes, *tables: str) -> bool:
    """Raises `OSError` for a database too damaged to tell, since it may well be a log."""
    if not head.startswith(_SQLITE_MAGIC):
        return False
    try:
        with open_database(path) as database:
            return tables_in(database) >= set(tables)
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def database_problem(error: Exception) -> Problem:
    return Problem(None, f"The database cannot be read to its end: {error}.", "unreadable")
