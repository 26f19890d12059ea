"""Fetch the text of rows from their logs or from an archive, decoding only the wanted lines."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from math import inf
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.gc_pause import gc_paused
from nbtasks.core.tool_values import Fields
from nbtasks.frames.arrow import build_table
from nbtasks.frames.schema import Schema
from nbtasks.logs import limits
from nbtasks.logs.decoding import opening
from nbtasks.logs.decoding.format import Text, TextKind
from nbtasks.logs.decoding.recorder import REPEAT
from nbtasks.logs.decoding.values import record_in
from nbtasks.logs.formats import all_formats
from nbtasks.logs.formats.archive import ROWS, read_kept_text, text_file_for
from nbtasks.logs.history.attribution import Attribution
from nbtasks.logs.history.session_groups import History, Selection
from nbtasks.logs.reading import decode
from nbtasks.logs.reading.decode import binary_formats, has_only_grown, identify, texts_in
from nbtasks.logs.reading.snapshot import SourceSnapshot
from nbtasks.logs.rows import CallRow, NoteRow, PromptRow
from nbtasks.logs.tables.batch import times

Records = Iterable[tuple[int, Fields]]

_BLOCK_BYTES = limits.MIB
_SEEK_BYTES = 1 << 14  # Each seek to a line fills the buffer anew. Whole blocks pass it by.
T = TypeVar("T")
Row = CallRow | NoteRow | PromptRow
Values = dict[str, Any]
Loss = Literal["gone", "changed", "unreadable", "consumed"]
_LOSSES: dict[Loss, str] = {
    "gone": "is gone, and its text with it. `nbtasks export --text` keeps text in an archive",
    "changed": "has changed since it was read, so its text may differ or be missing. Read it again",
    "unreadable": "cannot be read whole, so text may be missing",
    "consumed": "could be read only once, so its text is missing. Give read_logs a path",
}
# These are in the record of a call's result.
_IN_RESULT = ("diff", "commit", "pull_request")


class LineFilter(Protocol):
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


def _read_texts(path: str, wanted: LineFilter) -> Iterator[Text]:
    """At least the wanted text, in the order of the file. May raise `OSError`."""
    with opening.from_path(path, _SEEK_BYTES) as file:
        head = file.peek()
        for format in binary_formats():
            if format.recognise(path, head):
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


def _records(stream: io.BufferedReader, wanted: LineFilter, *, is_plain: bool) -> Records:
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
    found = decode.salvage_objects(data.decode("utf-8", "replace"), first_line)
    return ((item.line, item.value) for item in found if isinstance(item, decode.Salvaged))


class Place(NamedTuple, Generic[T]):
    """Where a row has text of one kind. The `row` is whatever the caller wants back."""

    row: T
    kind: TextKind
    id: str
    line: int | None
    time: float | None
    offset: int | None = None


class SessionRows:
    """A merged session, which can say whose each of its rows is."""

    def __init__(self, history: History, name: str, start: float | None) -> None:
        self.history, self.part, self._start = history, history[name], start

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self.part, self.history.replay(self.part))

    @cached_property
    def _boilerplate(self) -> tuple[re.Pattern[str], ...]:
        return next((f.boilerplate for f in all_formats() if f.name == self.part.format), ())

    def own_words(self, output: str) -> str:
        """A tool's output without the client's stock words."""
        for pattern in self._boilerplate:
            output = pattern.sub("", output)
        return output

    def keys(self, agent: str | None, at: float, time: float | None) -> Values:
        """The columns that say whose something is and when it happened, and its `order`."""
        task, prompt = self._attribution.owner(agent, at)
        return {
            "order": (self._start or inf, self.part.session, at),
            "session_id": self.part.session,
            "agent_id": agent,
            "prompt_id": self.part.prompts[prompt].id if prompt >= 0 else None,
            "list_id": task and task.ledger.name,
            "task_id": task and task.id,
            "timestamp": time,
        }

    def keys_of(self, row: Row) -> Values:
        if isinstance(row, CallRow):
            return self.keys(row.agent, row.reply_at, row.time) | {"call_id": row.id}
        if isinstance(row, NoteRow):
            return self.keys(row.agent, row.at, row.time)
        return self.keys(None, row.at, row.time) | {"list_id": None, "task_id": None}


class Owner(NamedTuple):
    """The row that a text belongs to, and the log in which that text is."""

    session: SessionRows
    row: Row
    path: str


Wanted = Iterable[tuple[SessionRows, Iterable[Row]]]


def said(session: SessionRows) -> list[Row]:
    """The messages whose text is only in the log: the agent's, and prompts that were cut."""
    part = session.part
    cut = [p for p in part.prompts if len(p.text or "") >= limits.PROMPT_CHARACTERS]
    return [*cut, *(note for note in part.notes if note.kind == "words")]


def by_file(wanted: Wanted) -> dict[str, Iterator[Place[Owner]]]:
    """The places of these rows in each log. They are worked out only when they are used."""
    files: dict[str, list[tuple[SessionRows, list[Row]]]] = {}
    for session, found in wanted:
        rows = list(found)
        paths = {row.path or session.part.path for row in rows}
        paths.update(row.end_path for row in rows if isinstance(row, CallRow) and row.end_path)
        for path in sorted(paths):
            files.setdefault(path, []).append((session, rows))
    return {path: _places(path, held) for path, held in files.items()}


def _places(path: str, held: list[tuple[SessionRows, list[Row]]]) -> Iterator[Place[Owner]]:
    for session, rows in held:
        for row in rows:
            owner, home = Owner(session, row, path), row.path or session.part.path
            if home == path and isinstance(row, NoteRow):
                yield Place(owner, "assistant", row.id, row.line, row.time, row.offset)
            elif home == path:
                kind: TextKind = "input" if isinstance(row, CallRow) else "user"
                yield Place(owner, kind, row.id, row.line, row.time)
            if isinstance(row, CallRow) and row.end_at and (row.end_path or home) == path:
                yield Place(owner, "output", row.id, row.end_line, row.end_time)


class TextReader:
    """Serves one request for text. Afterwards, `losses` has the logs that are gone or changed."""

    def __init__(self, snapshot: SourceSnapshot, batches: Iterable[list[Selection]]) -> None:
        self._snapshot, self._batches, self.prices = snapshot, batches, snapshot.options.prices
        self.losses: dict[str, Loss] = {}

    def batches(self) -> Iterator[list[SessionRows]]:
        """The sessions, a few at a time so that memory stays flat."""
        for batch in self._batches:
            yield [SessionRows(h, name, at) for h, starts in batch for name, at in starts.items()]

    def texts(self, rows: Wanted, wanted: LineFilter | None = None) -> Iterator[tuple[Owner, Text]]:
        """The text of these rows of each session, log by log."""
        for path, places in by_file(rows).items():
            yield from self.fetch(path, places, wanted)

    @gc_paused()
    def table(
        self, schema: Schema, build: Callable[[TextReader, list[SessionRows]], Iterable[Values]]
    ) -> pa.Table:
        """The rows that `build` gives, in their `order`. Times are given in seconds."""
        rows = [row for sessions in self.batches() for row in build(self, sessions)]
        rows.sort(key=lambda row: row["order"])
        columns: Values = {column.name: [row.get(column.name) for row in rows] for column in schema}
        for column in schema:
            if column.type in ("time", "duration"):
                columns[column.name] = times(np.array(columns[column.name], np.float64))
        return build_table(schema, columns)

    def fetch(
        self, path: str, places: Iterable[Place[T]], wanted: LineFilter | None = None
    ) -> Iterator[tuple[T, Text]]:
        """The text of these places in one log. With a filter, only what passes it is sure to come.

        With a filter, `places` is not used until some text has passed.
        """
        index = None
        if wanted is None:
            places = list(places)
            lines = {place.line or 1 for place in places}
            offsets = {place.line or 1: place.offset for place in places if place.offset}
            wanted = Lines(lines, offsets if len(offsets) == len(lines) else None)
        for text in self._read(path, wanted):
            index = index or _Index(places)
            for row in index.rows_of(text, trusts_lines=path not in self.losses):
                yield row, text

    def is_read(self, path: str) -> bool:
        """Whether the log itself is in the read, and not only its rows in an archive."""
        return path in self._snapshot.by_path

    def describe_losses(self) -> str:
        (path, loss), more = next(iter(self.losses.items())), len(self.losses) - 1
        others = f" Text is also missing for {more:,} more." if more else ""
        return f"The log {path} {_LOSSES[loss]}.{others}"

    def warn(self) -> None:
        if self.losses:
            warnings.warn(self.describe_losses(), NbtasksWarning, stacklevel=3)

    def _read(self, path: str, wanted: LineFilter) -> Iterator[Text]:
        try:
            if any(file.decoded.path == path for file in self._snapshot.consumed):
                self.losses[path] = "consumed"
            elif kept := self._kept(path):
                yield from read_kept_text(kept)
            elif not os.path.isfile(path):
                self.losses[path] = "gone"
            else:
                if self._has_changed(path):
                    self.losses[path] = "changed"
                    wanted = Lines() if isinstance(wanted, Lines) else wanted
                yield from _read_texts(path, wanted)
        except OSError:
            self.losses[path] = "unreadable"

    def _kept(self, path: str) -> Path | None:
        if not self._archives or (self.is_read(path) and os.path.isfile(path)):
            return None
        files = (text_file_for(archive, path) for archive in self._archives)
        return next(filter(Path.exists, files), None)

    def _has_changed(self, path: str) -> bool:
        """A log that has only grown still has its lines where they were."""
        status, known = os.stat(path), self._snapshot.by_path.get(path)
        if known is None:
            return status.st_mtime_ns > max(self._archives.values(), default=0)
        if (status.st_size, status.st_mtime_ns) == known.stamp[:2]:
            return False
        with opening.from_path(path) as file:
            position = known.decoded.position
            is_longer = status.st_size > known.stamp[0]
            return not (is_longer and position and has_only_grown(file, position))

    @cached_property
    def _archives(self) -> dict[Path, int]:
        """The archives in the read, and when each was written."""
        stamps = self._snapshot.stamps.items()
        return {Path(p).parents[1]: s[1] for p, s in stamps if os.path.dirname(p).endswith(ROWS)}


class _Index(Generic[T]):
    def __init__(self, places: Iterable[Place[T]]) -> None:
        self._by_id: dict[tuple[str, str], list[Place[T]]] = {}
        self._by_line: dict[tuple[str, int | None], list[Place[T]]] = {}
        for place in places:
            self._by_id.setdefault((place.kind, place.id.partition(REPEAT)[0]), []).append(place)
            self._by_line.setdefault((place.kind, place.line), []).append(place)

    def rows_of(self, text: Text, *, trusts_lines: bool) -> list[T]:
        kind = "output" if text.kind in _IN_RESULT else text.kind
        named = self._by_id.get((kind, text.id or ""), [])
        here = self._by_line.get((kind, text.line), []) if trusts_lines else []
        if len(named) > 1:  # The id was used again.
            named = [p for p in named if p.line == text.line] or named[:1]
        if text.kind == "output":  # The calls of a script share its output.
            inner = [p for p in here if p.id.startswith(f"{text.id}#") and REPEAT not in p.id]
            named = named + inner
        if named:
            return [place.row for place in named]
        if text.time:  # A whole log can be on one line.
            return [place.row for place in here if place.time == text.time][:1]
        return [here[0].row] if len(here) == 1 and text.id is None else []
