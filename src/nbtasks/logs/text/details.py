"""One request for text or for a detail frame, over sessions that come a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from nbtasks.core.secrets import mask_data
from nbtasks.frames.schema import DETAIL_FRAMES, HITS, Schema
from nbtasks.logs.files.snapshot import Snapshot
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.history.history import Selection
from nbtasks.logs.prices import Prices
from nbtasks.logs.text import stored
from nbtasks.logs.text.calls import CallText, call_texts
from nbtasks.logs.text.changes import changes
from nbtasks.logs.text.messages import messages, with_results
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.refusals import with_reasons
from nbtasks.logs.text.scan import Lines
from nbtasks.logs.text.search import Needle, search
from nbtasks.logs.text.sessions import Session, Values, as_table, by_file, said, sessions_of
from nbtasks.logs.text.subagents import subagents

Rows = Callable[[list[Session]], Iterable[Values]]


class Details:
    """Nothing here warns: afterwards, `reader.losses` has the logs that are gone or changed."""

    def __init__(self, snapshot: Snapshot, batches: Iterable[list[Selection]]) -> None:
        self.reader, self._batches = TextReader(snapshot), batches
        self._prices: Prices = snapshot.options.prices

    def table(self, name: str) -> pa.Table:
        reader, prices = self.reader, self._prices
        builders: dict[str, Rows] = {
            "messages": lambda sessions: messages(reader, sessions),
            "subagents": lambda sessions: subagents(sessions, prices),
            "changes": lambda sessions: changes(reader, sessions),
        }
        return self._table(DETAIL_FRAMES[name][1], builders[name])

    def search(self, text: str) -> pa.Table:
        needle = Needle(text)
        return self._table(HITS, lambda sessions: search(self.reader, sessions, needle))

    def calls(self, only: str | None = None) -> dict[str, CallText]:
        """One session's calls by id, or `only` one, without those whose text is lost."""
        found: dict[str, CallText] = {}
        for session in (session for batch in self._batches for session in sessions_of(batch)):
            calls = [call for call in session.part.calls if call.tool and only in (None, call.id)]
            found |= call_texts(self.reader, session, calls)
        return found

    def keep_text(self, folder: Path) -> None:
        """Write the masked text of these sessions, from the logs that the read has, to a folder."""
        for batch in self._batches:
            wanted = ((s, [*said(s), *s.part.calls]) for s in sessions_of(batch))
            for path, places in by_file(wanted).items():
                found = (
                    self.reader.fetch(path, places, Lines()) if self.reader.is_read(path) else ()
                )
                texts = (replace(text, value=mask_data(text.value)) for _, text in found)
                if (first := next(texts, None)) is not None:
                    stored.append(stored.file_for(folder, path), chain([first], texts))

    def with_results(self, tasks: pa.Table) -> pa.Table:
        return with_results(self.reader, tasks)

    @gc_paused()
    def with_reasons(self, incidents: pa.Table) -> pa.Table:
        return with_reasons(self.reader, map(sessions_of, self._batches), incidents)

    @gc_paused()
    def _table(self, schema: Schema, rows: Rows) -> pa.Table:
        return as_table(schema, [row for b in self._batches for row in rows(sessions_of(b))])
