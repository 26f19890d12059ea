"""The base classes of a log format: binary files, databases, JSON, and JSON of plain facts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from nbtasks.core.tool_values import Fields
from nbtasks.logs import rows
from nbtasks.logs.decoding import opening, recorder
from nbtasks.logs.decoding.recorder import PartDraft, Recorder
from nbtasks.logs.rows import CallRow, Decoded, NoteKind, Outcome, Part, Problem, ReplyRow, ToolKind

TextKind = Literal["user", "assistant", "input", "output", "diff", "commit", "pull_request"]
Tokens = tuple[int, int, int, int]  # Uncached input, output, cache reads and cache writes.
State = TypeVar("State")


class Text(Struct, array_like=True):
    """Text that is read only on request. It finds its row by `id`, or else by line and `time`.

    A `user` text belongs to a prompt, an `assistant` text to a note of `words`, and the other
    kinds to a call. The value of an `input` is the call's arguments, and any other is a string:
    for a `diff` the unified diff of one `file`, for a `commit` its hash, for a `pull_request`
    its URL.
    """

    kind: TextKind
    value: Any
    id: str | None = None
    time: float | None = None
    file: str | None = None
    line: int | None = None  # Of its record. The reader of a JSON file fills it in.


def prefixed(sign: str, content: str) -> str:
    """The lines of a whole file, as a diff shows them added or removed."""
    return "\n".join(sign + line for line in content.removesuffix("\n").split("\n") if content)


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
    source: ClassVar[int] = rows.SESSION_LOG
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
    def rest_of_session(path: str) -> Iterable[str]:
        """The files and folders to read too, if they exist, when this file is named by itself."""
        return ()

    @staticmethod
    def peek(file_name: str, head: bytes, tail: bytes) -> Peek | None:
        """The sessions of a file, if it is in this format and its two ends tell them."""
        return None


class BinaryFormat(Format):
    """A file that is not text, and that the format opens by itself."""

    @classmethod
    @abstractmethod
    def recognise(cls, path: str, head: bytes) -> bool: ...

    @classmethod
    @abstractmethod
    def decode(cls, path: str) -> Decoded: ...

    @staticmethod
    def companions(path: str) -> list[str]:
        """Other files whose change means that this one must be decoded again."""
        return []

    @staticmethod
    def texts(path: str) -> Iterable[Text]:
        """All the text in the file, each piece with the id of its row."""
        return ()


class DatabaseFormat(BinaryFormat):
    """A SQLite database that has all the tables of one of its `schemas`."""

    schemas: ClassVar[tuple[tuple[str, ...], ...]]

    @classmethod
    def recognise(cls, path: str, head: bytes) -> bool:
        """Raises `OSError` for a database too damaged to tell, since it may well be a log."""
        if path.endswith(opening.DATABASE_SUFFIXES) and head.startswith(bytes(16)):
            raise OSError("its first page is wiped. Restore it from a backup")
        if not head.startswith(opening.SQLITE_MAGIC):
            return False
        with opening.open_database(path) as database:
            return any(map(database.tables().issuperset, cls.schemas))

    @classmethod
    @abstractmethod
    def read(cls, path: str, recorder: Recorder) -> None: ...

    @classmethod
    def decode(cls, path: str) -> Decoded:
        recorder, problems = Recorder(path), []
        try:
            cls.read(path, recorder)
        except OSError as error:
            reason = f"The database cannot be read whole: {error}."
            problems.append(Problem(None, reason, "unreadable"))
            for draft in recorder.drafts.values():
                draft.part.is_partial = True
        return recorder.finish(problems, is_log=True)

    @classmethod
    def part(cls, recorder: Recorder, session: str) -> Part:
        if (cls.name, session) not in recorder.drafts:
            part = Part(session, cls.source, recorder.path, format=cls.name, agent=cls.agent)
            recorder.drafts[cls.name, session] = PartDraft(recorder, part, None, cls.tools)
        return recorder.drafts[cls.name, session].part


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

    def draft(self, session: str | None) -> PartDraft[State]:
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

    def add_draft(self, part: Part, state: State) -> PartDraft[State]:
        part.format, part.agent = self.name, part.agent or self.agent
        draft = PartDraft(self.recorder, part, state, self.tools)
        self.recorder.drafts[self.name, part.session] = draft
        return draft

    def resume(self, part: Part, saved_state: bytes) -> None:
        self.add_draft(part, msgspec.msgpack.decode(saved_state, type=self.state_type))


class Asked(Struct):
    id: str
    time: float | None
    texts: list[str]
    is_mid_turn: bool = False


class Replied(Struct):
    """A request to the model. A second one with the same id corrects its tokens."""

    id: str
    time: float | None
    end_time: float | None
    model: str | None
    tokens: Tokens
    cost: float = 0.0  # As the client worked it out.
    is_partial: bool = False


class Answered(Struct):
    id: str
    time: float | None
    text: str


class Called(Struct):
    id: str
    time: float | None
    tool: str
    input: Fields


class Returned(Struct):
    id: str
    time: float | None
    outcome: Outcome
    text: str
    exit_code: int | None = None
    diff: str | None = None
    subagent: str | None = None


class Happened(Struct):
    id: str
    time: float | None
    kind: NoteKind
    detail: str | None = None


Fact = Asked | Replied | Answered | Called | Returned | Happened


class FactState(Struct):
    reply_at: dict[str, float] = {}  # The place of each agent's latest reply.
    seen: dict[str, float | None] = {}  # The times of prompts, words and incidents, by id.


FactStateT = TypeVar("FactStateT", bound=FactState)


class FactFormat(JsonFormat[FactStateT]):
    """A format that turns each record into a few facts, which give both its rows and its text."""

    # Whether a call is logged again as it goes on. If not, a known id is that of a new call.
    repeats_calls = False

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.session = ""  # Only a header names it.

    @staticmethod
    @abstractmethod
    def facts(record: Fields) -> Iterable[Fact]: ...

    @classmethod
    def texts(cls, record: Fields) -> Iterator[Text]:
        for fact in cls.facts(record):
            if isinstance(fact, Asked):
                yield Text("user", recorder.prompt_text(fact.texts), fact.id)
            elif isinstance(fact, Answered):
                yield Text("assistant", fact.text, fact.id)
            elif isinstance(fact, Called):
                yield Text("input", fact.input, fact.id)
            elif isinstance(fact, Returned):
                yield Text("output", fact.text, fact.id)
                if fact.diff and (start := fact.diff.find("\n@@ ")) >= 0:
                    yield Text("diff", fact.diff[start:].strip("\n"), fact.id)

    def resume(self, part: Part, saved_state: bytes) -> None:
        super().resume(part, saved_state)
        self.session = part.session

    def own_draft(self, session: str | None = None) -> PartDraft[FactStateT]:
        """The rows of this session, or else of the one that this format named last."""
        self.session = session or self.session
        return self.draft(self.session)

    def add_facts(
        self, draft: PartDraft[FactStateT], facts: Iterable[Fact], agent: str | None = None
    ) -> None:
        state, tick = draft.state, self.recorder.tick
        for fact in facts:
            if isinstance(fact, Replied):
                self._add_reply(draft, fact, agent)
            elif isinstance(fact, Called):
                if not (self.repeats_calls and fact.id in draft.calls):
                    at = tick(fact.time)
                    reply_at = state.reply_at.get(agent or "", at)
                    call = CallRow(fact.id, agent, fact.tool, None, reply_at, at, fact.time)
                    draft.describe(draft.add_call(call), fact.input)
            elif isinstance(fact, Returned):
                if (started := draft.calls.get(fact.id)) and started.end_at is None:
                    _end_call(draft, started, fact, tick(fact.time))
            elif (key := f"{type(fact).__name__} {fact.id}") not in state.seen:
                state.seen[key] = fact.time
                self._add_words(draft, fact, agent)
            elif isinstance(fact, Asked):
                self.check_repeat(draft, "prompt", state.seen[key], fact.time)

    def check_repeat(
        self, draft: PartDraft[FactStateT], what: str, first: float | None, time: float | None
    ) -> bool:
        """Whether a row with a known id only repeats the first. Another time makes it a problem."""
        if first is None or time is None or first == time:
            return True
        self.recorder.report(f"A {what} has the id of an earlier one, and was not used.")
        draft.part.is_partial |= what != "prompt"
        return False

    def _add_words(
        self, draft: PartDraft[FactStateT], fact: Asked | Answered | Happened, agent: str | None
    ) -> None:
        at = self.recorder.tick(fact.time)
        if isinstance(fact, Asked):
            draft.add_user_text(fact.id, at, fact.time, fact.texts, is_mid_turn=fact.is_mid_turn)
            draft.state.reply_at.pop("", None)
        elif isinstance(fact, Happened):
            draft.add_note(fact.kind, fact.id, at, fact.time, fact.detail, agent)
        elif fact.text.strip():
            draft.add_note("words", fact.id, at, fact.time, None, agent)

    def _add_reply(self, draft: PartDraft[FactStateT], fact: Replied, agent: str | None) -> None:
        reply = draft.replies.get(fact.id)
        cost = fact.cost if reply is None else 0.0
        if reply is None:
            at = draft.state.reply_at[agent or ""] = self.recorder.tick(fact.time)
            reply = ReplyRow(fact.id, agent, at, fact.time, fact.end_time, fact.model)
            draft.add_reply(reply).branch = draft.part.branch
        elif fact.is_partial or not self.check_repeat(draft, "reply", reply.time, fact.time):
            return
        reply.input, reply.output, reply.cache_read, reply.cache_write = fact.tokens
        reply.is_partial = fact.is_partial
        draft.part.add_to_bill(reply.model, [reply], cost)


def _end_call(draft: PartDraft[Any], call: CallRow, result: Returned, at: float) -> None:
    """These clients call a command a success whatever its exit code."""
    code = result.exit_code if call.kind == "shell" else None
    outcome = "failed" if result.outcome == "ok" and code else result.outcome
    draft.end_call(call, at, result.time, outcome)
    call.exit_code = code
    if outcome in ("refused", "cancelled") or (outcome == "ok" and code is None):
        call.test = None  # It did not run to its end, or runs on in the background.
    if call.kind == "agent":
        call.link = result.subagent or call.link
    elif call.kind == "ask":
        draft.add_wait(call.time, result.time)
    elif recorder.result_matters(call):
        draft.conclude(call, None, result.text)
