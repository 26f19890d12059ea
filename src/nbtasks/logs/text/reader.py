"""Fetch text for rows: from the log as it was read, or from an archive, or say why not."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Generic, Literal

import numpy as np
import pyarrow as pa

from nbtasks.core.errors import NbtasksWarning
from nbtasks.frames.arrow import build_table
from nbtasks.frames.schema import Schema
from nbtasks.logs.decoding import opening
from nbtasks.logs.decoding.decode import has_only_grown
from nbtasks.logs.decoding.recorder import REPEAT
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.files.snapshot import Snapshot
from nbtasks.logs.formats.archive import ROWS
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.history.history import Selection
from nbtasks.logs.tables.columns import times
from nbtasks.logs.text import stored
from nbtasks.logs.text.scan import Filter, Lines, read_texts
from nbtasks.logs.text.sessions import Owner, Place, Session, T, Values, Wanted, by_file

Loss = Literal["gone", "changed", "unreadable", "consumed"]

_LOSSES: dict[Loss, str] = {
    "gone": "is gone, and its text with it. `nbtasks export --text` keeps text in an archive",
    "changed": "has changed since it was read, so its text may differ or be missing. Read it again",
    "unreadable": "cannot be read any more, so its text is missing",
    "consumed": "could be read only once, so its text is missing. Give read_logs a path",
}
# These are in the record of a call's result.
_IN_RESULT = ("diff", "commit", "pull_request")


class TextReader:
    """Serves one request for text. Afterwards, `losses` has the logs that are gone or changed."""

    def __init__(self, snapshot: Snapshot, batches: Iterable[list[Selection]]) -> None:
        self._snapshot, self._batches, self.prices = snapshot, batches, snapshot.options.prices
        self.losses: dict[str, Loss] = {}

    def batches(self) -> Iterator[list[Session]]:
        """The sessions, a few at a time so that memory stays flat."""
        for batch in self._batches:
            yield [Session(h, h[name], at) for h, starts in batch for name, at in starts.items()]

    def texts(self, rows: Wanted, wanted: Filter | None = None) -> Iterator[tuple[Owner, Text]]:
        """The text of these rows of each session, log by log."""
        for path, places in by_file(rows).items():
            yield from self.fetch(path, places, wanted)

    @gc_paused()
    def table(
        self, schema: Schema, build: Callable[[TextReader, list[Session]], Iterable[Values]]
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
        self, path: str, places: Iterable[Place[T]], wanted: Filter | None = None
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

    def _read(self, path: str, wanted: Filter) -> Iterator[Text]:
        try:
            if any(file.decoded.path == path for file in self._snapshot.consumed):
                self.losses[path] = "consumed"
            elif kept := self._kept(path):
                yield from stored.read(kept)
            elif not os.path.isfile(path):
                self.losses[path] = "gone"
            else:
                if self._has_changed(path):
                    self.losses[path] = "changed"
                    wanted = Lines() if isinstance(wanted, Lines) else wanted
                yield from read_texts(path, wanted)
        except OSError:
            self.losses[path] = "unreadable"

    def _kept(self, path: str) -> Path | None:
        if not self._archives or (self.is_read(path) and os.path.isfile(path)):
            return None
        files = (stored.file_for(archive, path) for archive in self._archives)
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
