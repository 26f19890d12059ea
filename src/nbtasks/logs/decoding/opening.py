"""Give any saved form of a file as UTF-8 bytes: gzip, zstd, UTF-16 and UTF-32."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Callable
from typing import IO, Any

from nbtasks.logs import limits

BUFFER_BYTES = 1 << 18
GZIP_MAGIC, ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class Pipe(io.RawIOBase):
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


def piped(pull: Callable[[], bytes], failures: list[str]) -> io.BufferedReader:
    return io.BufferedReader(Pipe(pull, failures), BUFFER_BYTES)


def from_path(path: str) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(path), BUFFER_BYTES)


def from_open_file(file: IO[Any], failures: list[str]) -> io.BufferedReader:
    def pull() -> bytes:
        data: bytes | str = file.read(BUFFER_BYTES)
        return data.encode("utf-8", "backslashreplace") if isinstance(data, str) else data

    return piped(pull, failures)


def as_utf8(stream: io.BufferedReader, failures: list[str]) -> io.BufferedReader:
    """The stream itself if it is plain, else one that unpacks it."""
    if stream.peek(4).startswith((GZIP_MAGIC, ZSTD_MAGIC)):
        stream = _decompressed(stream, failures)
    if encoding := wide_encoding(stream.peek(4)[:4]):
        stream = _transcoded(stream, encoding, failures)
    return stream


def wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # JSON begins with ASCII, so without a mark the zero bytes tell.
    zeros = "".join("x" if byte else "0" for byte in start)
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be", "x000": "utf-32-le"}.get(zeros)


def _decompressed(stream: io.BufferedReader, failures: list[str]) -> io.BufferedReader:
    taken = given = pieces = 0

    def take() -> bytes:
        nonlocal taken
        data = stream.read1(1 << 16)
        taken += len(data)
        return data

    counted = piped(take, [])
    if stream.peek(2).startswith(GZIP_MAGIC):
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

    return piped(pull, failures)


def _transcoded(stream: io.BufferedReader, encoding: str, failures: list[str]) -> io.BufferedReader:
    decoder = codecs.getincrementaldecoder(encoding)("replace")

    def pull() -> bytes:
        data = stream.read(BUFFER_BYTES)
        return decoder.decode(data, final=len(data) < BUFFER_BYTES).encode()

    return piped(pull, failures)
