"""Read the text of one log, decoding only the lines that are wanted."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Protocol

import numpy as np

from nbtasks.core.tool_values import Fields
from nbtasks.logs import limits
from nbtasks.logs.decoding import opening, salvage
from nbtasks.logs.decoding.decode import binary_formats
from nbtasks.logs.decoding.dispatch import identify, texts_in
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.decoding.values import record_in

Records = Iterable[tuple[int, Fields]]

_BLOCK_BYTES = limits.MIB


class Filter(Protocol):
    def line_ranges(self, block: bytes, first_line: int) -> Iterable[tuple[int, int, int]]:
        """The number, start and end of each line of the block that is worth decoding."""


class Lines:
    """Lines by their numbers, by default all. Where their `offsets` are known, no other is read."""

    def __init__(
        self,
        numbers: range | set[int] = range(sys.maxsize),
        offsets: Mapping[int, int] | None = None,
    ) -> None:
        self.numbers, self.offsets = numbers, offsets
        self.last = numbers.stop if isinstance(numbers, range) else max(numbers, default=0)

    def line_ranges(self, block: bytes, first_line: int) -> Iterator[tuple[int, int, int]]:
        start = 0
        for number, line in enumerate(io.BytesIO(block), first_line):
            if number in self.numbers:
                yield number, start, start + len(line)
            start += len(line)


def read_texts(path: str, wanted: Filter) -> Iterator[Text]:
    """At least the wanted text, in the order of the file. May raise `OSError`."""
    with opening.from_path(path) as file:
        for format in binary_formats():
            if format.recognise(path, file.peek()):
                yield from format.texts(path)
                return
        stream, likely = opening.as_utf8(file, []), None
        for line, record in _records(stream, wanted, is_plain=stream is file):
            likely = likely or identify(record)
            try:
                for text in texts_in(record, likely or ""):
                    text.line = line
                    yield text
            except RecursionError:
                continue  # The read has listed this record in `problems`.


def _records(stream: io.BufferedReader, wanted: Filter, *, is_plain: bool) -> Records:
    head = stream.peek()
    first = head.lstrip().partition(b"\n")
    if first[1] and not first[0].rstrip().endswith(b"}") and b'\n{"' not in head:
        # Its records span lines. One read of the limit would reserve that much for any file.
        blocks = (stream.read(_BLOCK_BYTES) for _ in range(limits.RECORD_BYTES // _BLOCK_BYTES))
        yield from _objects(b"".join(takewhile(bool, blocks)), 1)
    elif is_plain and isinstance(wanted, Lines) and wanted.offsets:
        for line, offset in sorted(wanted.offsets.items()):
            stream.seek(offset)
            yield from _in_line(stream.readline(limits.RECORD_BYTES), line)
    else:
        number = 1
        while block := stream.read(_BLOCK_BYTES) + stream.readline(limits.RECORD_BYTES):
            for line, start, end in wanted.line_ranges(block, number):
                yield from _in_line(block[start:end], line)
            number += count_lines(block, 0, len(block))
            if isinstance(wanted, Lines) and number > wanted.last:
                return


def count_lines(block: bytes, start: int, end: int) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8, end - start, start) == ord("\n")))


def _in_line(line: bytes, number: int) -> Records:
    record = record_in(line)
    return _objects(line, number) if record is None else [(number, record)]


def _objects(data: bytes, first_line: int) -> Records:
    found = salvage.objects(data.decode("utf-8", "replace"), first_line)
    return ((item.line, item.value) for item in found if isinstance(item, salvage.Found))
