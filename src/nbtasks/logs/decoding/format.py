"""What a module in `formats/` declares. It subclasses `JsonFormat` or `BinaryFormat`."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from typing import ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from nbtasks.core.tool_values import Fields
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.rows import SESSION_LOG, Decoded, Part, ToolKind

State = TypeVar("State")


class Match(IntEnum):
    """How well a record fits a format. The best fit reads it, and only one format may be sure."""

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


class Peek(NamedTuple):
    """What the first and last bytes of a file tell."""

    sessions: set[str]
    start: float | None
    end: float | None
    folders: set[str]
    is_exact: bool  # The file holds that one session and no other.


class Format(ABC):
    name: ClassVar[str]
    agent: ClassVar[str | None]  # None if any agent's work can be logged in it.
    source: ClassVar[int] = SESSION_LOG
    tools: ClassVar[Mapping[str, ToolKind]] = {}
    # A search for logs enters no hidden folder but these.
    hidden_folders: ClassVar[tuple[str, ...]] = ()
    # The client's stock words in a tool's output. A search passes over them, and what is left of
    # a refusal is its reason.
    boilerplate: ClassVar[tuple[re.Pattern[str], ...]] = ()

    @staticmethod
    def default_folders() -> list[str]:
        """Where the agent writes these logs."""
        return []

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        """Those of a folder's entries that a search for logs must pass over."""
        return ()

    @staticmethod
    def peek(file_name: str, head: bytes, tail: bytes) -> Peek | None:
        """The sessions of a file, if it is in this format and its two ends tell them."""
        return None


class BinaryFormat(Format):
    """A file that is not text, and that the format opens by itself."""

    @staticmethod
    @abstractmethod
    def recognise(path: str, head: bytes) -> bool: ...

    @staticmethod
    @abstractmethod
    def decode(path: str) -> Decoded: ...

    @staticmethod
    def texts(path: str) -> Iterable[Text]:
        """All the text in the file, each piece with the id of its row."""
        return ()


class JsonFormat(Format, Generic[State]):
    """JSON objects: one on each line, in an array, or a single one as a whole document.

    An instance decodes one file. What it must remember about a session goes into that session's
    `State`, which is saved so that a file that has grown can be read on from where it ended.
    """

    state_type: type[State]
    # After damage, an object is a record and not a piece of one if it has one of these key sets.
    record_keys: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    @staticmethod
    @abstractmethod
    def recognise(record: Fields) -> Match: ...

    @abstractmethod
    def read(self, record: Fields) -> None:
        """Add the rows of a recognised record. `InvalidInput` makes it a row of `problems`."""

    @staticmethod
    def texts(record: Fields) -> Iterable[Text]:
        """The text in a recognised record. It is asked for later, with no record before it."""
        return ()

    def read_lines(self, lines: list[bytes], start: int) -> int:
        """A faster way to read lines that are surely ours. Returns the first that it left.

        It must set `recorder.line` to `recorder.first_line` plus the index of the line it reads.
        """
        return start

    def draft(self, session: str | None) -> Draft[State]:
        """The rows of this session, or with None those of the session that was named last."""
        recorder = self.recorder
        session = recorder.session = session or recorder.session
        draft = recorder.drafts.get((self.name, session))
        if draft is None:
            # Rows from before the first session id belong to that session.
            unnamed = recorder.drafts.pop((self.name, ""), None)
            part = unnamed.part if unnamed else Part("", self.source, recorder.path)
            part.session = session
            draft = self.add_draft(part, unnamed.state if unnamed else self.state_type())
        return draft

    def add_draft(self, part: Part, state: State) -> Draft[State]:
        part.format, part.agent = self.name, part.agent or self.agent
        draft = Draft(self.recorder, part, state, self.tools)
        self.recorder.drafts[self.name, part.session] = draft
        return draft

    def resume(self, part: Part, saved_state: bytes) -> None:
        self.add_draft(part, msgspec.msgpack.decode(saved_state, type=self.state_type))
