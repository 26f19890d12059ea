"""A session's rows as places of text, and whose each is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from nbtasks.logs import limits
from nbtasks.logs.decoding.text import TextKind
from nbtasks.logs.formats import all_formats
from nbtasks.logs.history.attribution import Attribution
from nbtasks.logs.history.history import History
from nbtasks.logs.rows import Call, Note, Part, Prompt

T = TypeVar("T")
Row = Call | Note | Prompt
Values = dict[str, Any]


class Place(NamedTuple, Generic[T]):
    """Where a row has text of one kind. The `row` is whatever the caller wants back."""

    row: T
    kind: TextKind
    id: str
    line: int | None
    time: float | None
    offset: int | None = None


class Session:
    """A merged session, which can say whose each of its rows is."""

    def __init__(self, history: History, part: Part, start: float | None) -> None:
        self.history, self.part, self._start = history, part, start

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
        if isinstance(row, Call):
            return self.keys(row.agent, row.reply_at, row.time) | {"call_id": row.id}
        if isinstance(row, Note):
            return self.keys(row.agent, row.at, row.time)
        return self.keys(None, row.at, row.time) | {"list_id": None, "task_id": None}


class Owner(NamedTuple):
    """The row that a text belongs to, and the log in which that text is."""

    session: Session
    row: Row
    path: str


Wanted = Iterable[tuple[Session, Iterable[Row]]]


def said(session: Session) -> list[Row]:
    """The messages whose text is only in the log: the agent's, and prompts that were cut."""
    part = session.part
    cut = [p for p in part.prompts if len(p.text or "") >= limits.PROMPT_CHARACTERS]
    return [*cut, *(note for note in part.notes if note.kind == "words")]


def by_file(wanted: Wanted) -> dict[str, Iterator[Place[Owner]]]:
    """The places of these rows in each log. They are worked out only when they are used."""
    files: dict[str, list[tuple[Session, list[Row]]]] = {}
    for session, found in wanted:
        rows = list(found)
        paths = {row.path or session.part.path for row in rows}
        paths.update(row.end_path for row in rows if isinstance(row, Call) and row.end_path)
        for path in sorted(paths):
            files.setdefault(path, []).append((session, rows))
    return {path: _places(path, held) for path, held in files.items()}


def _places(path: str, held: list[tuple[Session, list[Row]]]) -> Iterator[Place[Owner]]:
    for session, rows in held:
        for row in rows:
            owner, home = Owner(session, row, path), row.path or session.part.path
            if home == path:
                kind: TextKind = "input" if isinstance(row, Call) else "user"
                if isinstance(row, Note):
                    yield Place(owner, "assistant", row.id, row.line, row.time, row.offset)
                else:
                    yield Place(owner, kind, row.id, row.line, row.time)
            if isinstance(row, Call) and row.end_at and (row.end_path or home) == path:
                yield Place(owner, "output", row.id, row.end_line, row.end_time)
