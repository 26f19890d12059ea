"""Cut a stream into blocks of lines, and decode each block in one go, which is the faster way."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator

from nbtasks.logs import limits
from nbtasks.logs.decoding.opening import BUFFER_BYTES
from nbtasks.logs.decoding.shapes import FAST_PATH_ERRORS, Record, decode_record

BLANK = b" \t\r\n\0"
# Stand-ins for a line that needs no look, and for one that needs a closer one.
SKIPPED, UNFIT = Record(), Record()
# A seventh of a new transcript's bytes, all of it repeated elsewhere.
_BOOKKEEPING = (b'{"type":"api-request', b'{"type":"call-started"')


def blocks(text: io.BufferedReader) -> Iterator[list[bytes] | None]:
    """Lists of whole lines. None stands for one line that is too long."""
    if isinstance(text.raw, io.FileIO) and os.fstat(text.fileno()).st_size <= limits.RECORD_BYTES:
        # No line of it can be too long, and reading it by lines saves a copy.
        yield from iter(lambda: text.readlines(BUFFER_BYTES), [])
        return
    while block := text.read(BUFFER_BYTES):
        found = io.BytesIO(block).readlines()
        if not block.endswith(b"\n"):
            found[-1] += text.readline(limits.RECORD_BYTES + 1 - len(found[-1]))
        if len(found[-1]) <= limits.RECORD_BYTES:
            yield found
            continue
        rest = found.pop()[-1:]
        while rest and not rest.endswith(b"\n"):
            rest = text.readline(limits.MIB)
        yield found
        yield None


def records_of(lines: list[bytes]) -> list[Record]:
    try:
        return [
            SKIPPED if line.startswith(_BOOKKEEPING) and _is_alone(line) else decode_record(line)
            for line in lines
        ]
    except FAST_PATH_ERRORS:
        return list(map(_record_of, lines))


def _is_alone(line: bytes) -> bool:
    """Two writers can splice a record that matters into one that does not."""
    return line.endswith(b"}\n") and b'"parentUuid"' not in line


def _record_of(line: bytes) -> Record:
    if b"{" not in line:
        return UNFIT
    if line.startswith(_BOOKKEEPING) and _is_alone(line):
        return SKIPPED
    try:
        return decode_record(line)
    except FAST_PATH_ERRORS:
        return UNFIT
