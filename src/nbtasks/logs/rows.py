"""The rows that every format is decoded into.

Archives store these by position, so a field may be added at the end, with a default, but never
moved or removed.

A `time` is seconds since 1970 as the log gives it. An `at` orders rows: it follows `time`, but
always rises through a file, because timestamps can go back and many logs have none.

A `line` counts from 1 in the row's file. That is its part's `path`, unless merging moved the row
into another file's part and gave it a `path` of its own.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field, msgpack

# Kinds of source. When two hold the same session, the lower one is preferred. A session log is
# the full record that an agent keeps for itself, whatever its format.
SESSION_LOG, STREAM, HOOKS, ABBADO, TASK_FILES = range(5)

TICK = 1e-6
# An `at` below this only counts records, and is no time.
UNTIMED = 1e8
# Begins the ids that we make up for calls that were logged with none.
UNNUMBERED = "unnumbered-"

ToolKind = Literal[
    "shell", "read", "search", "edit", "patch", "agent", "task_list", "read_job", "stop_job", "ask"
]
Outcome = Literal["ok", "failed", "refused", "cancelled"]
NoteKind = Literal["words", "interrupt", "compaction", "api_error", "pull_request"]
ProblemKind = Literal[
    "invalid", "cut_short", "over_limit", "unreadable", "unknown_type", "not_a_log"
]


class CallRow(Struct, array_like=True, gc=False):
    id: str
    agent: str | None
    tool: str  # Empty for a result whose call is not in the file.
    summary: str | None
    reply_at: float
    at: float
    time: float | None
    end_at: float | None = None
    end_time: float | None = None
    is_error: bool | None = None
    files: list[str] | None = None
    given: dict[str, Any] | None = None  # The input, kept only where tasks depend on it.
    result: Any = None
    test: str | None = None  # "run", then "passed" or "failed" if the output tells.
    link: str | None = None  # The subagent that it ran.
    job: str | None = None  # The background job that it started; empty until the result.
    trusted: bool = False  # Takes effect when called, unless a result says that it failed.
    kind: ToolKind | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    line: int | None = None
    end_line: int | None = None  # That of its result.
    path: str | None = None
    end_path: str | None = None  # If its result is in another file than the call.
    failed_tests: list[str] | None = None  # The names that a failed test run reports.
    is_baseline: bool = False  # A test run with the changes stashed.
    agent_type: str | None = None  # Of the subagent that it asked for.


class ReplyRow(Struct, array_like=True, gc=False):
    id: str
    agent: str | None
    at: float
    time: float | None
    end_time: float | None
    model: str | None
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # The part of `cache_write` at the one-hour price.
    is_rest: bool = False  # Tokens that a stream reports only in a prompt's total.
    is_partial: bool = False  # Its tokens are only a lower bound.
    branch: str | None = None
    is_fast: bool = False
    is_regional: bool = False  # Run in one region on request, which costs more.
    searches: int = 0  # Web searches by the provider, billed one by one.
    line: int | None = None
    end_line: int | None = None  # The last of the lines that it is spread over.
    path: str | None = None
    least_output: int = 0  # The fewest tokens its content needs, until it has a stop reason.
    host: str | None = None  # These three are as in `prices.Terms`.
    tier: str | None = None
    billed: float | None = None
    request: int = 0  # A checksum of the provider's id of the request, if the log has one.

    @property
    def context(self) -> int:
        """All its input tokens, cached or not."""
        return self.input + self.cache_read + self.cache_write


class PromptRow(Struct, array_like=True, gc=False):
    id: str
    at: float
    time: float | None
    text: str | None
    is_command: bool = False  # Counts only if the model then does something.
    is_mid_turn: bool = False  # Typed while the agent worked, so the turn goes on.
    line: int | None = None
    path: str | None = None


class MarkRow(Struct, array_like=True, gc=False):
    """Something the client reported: a `reminder` or its task `files`, or a `job_end`."""

    id: str
    kind: str
    at: float
    time: float | None
    data: Any
    status: str | None = None  # How a job ended, where the log says.


class NoteRow(Struct, array_like=True, gc=False):
    """Where the agent said some `words`, or something that happened beside calls and replies."""

    id: str
    kind: NoteKind
    agent: str | None
    at: float
    time: float | None
    detail: str | None = None  # A few of the client's own words, or a URL. Never what was said.
    line: int | None = None
    offset: int | None = None  # The byte at which that line begins.
    path: str | None = None


class ClientBill(Struct, array_like=True, gc=False):
    """A client's own running total for one model. It gives a rate, never rows or tokens."""

    cost: float
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int | None = None  # Older clients do not say.
    searches: int = 0


class TraceSpan(Struct, array_like=True, gc=False):
    """A span of a trace. What its rows count for depends on the spans around it, in any file.

    Its prompt, reply and notes have ids that begin with its own.
    """

    id: str
    trace: str
    parent: str | None
    kind: Literal["model", "tool", "agent", "other"]
    name: str
    time: float | None
    end_time: float | None
    calls: list[str] = []  # The one that it ran, or those that its model asked for.
    agent: str | None = None
    service: str | None = None
    response: str | None = None  # The provider's id of the reply.
    cost: float = 0.0
    meter: str = ""  # The library that counted its tokens.
    has_cache_apart: bool = False  # It shows that this library's input lacks cached tokens.


class Origin(Struct, gc=False, rename={"is_archived": "archived", "prompt_source": "prompts"}):
    """Where the rows of a merged session came from. Archives store this by name."""

    is_archived: bool = False
    prompt_source: int | None = None  # If it is not the part's own source.


class Part(Struct, array_like=True):
    """What one file says about one session; after merging, the whole session."""

    session: str
    source: int
    path: str
    calls: list[CallRow] = []
    replies: list[ReplyRow] = []
    prompts: list[PromptRow] = []
    marks: list[MarkRow] = []
    cwd: str | None = None
    title: str | None = None
    list_name: str | None = None
    opened: float | None = None  # The file's first timestamp, which in a fork may be the latest.
    has_results: bool = False
    origin: Origin = field(default_factory=Origin)
    format: str = ""  # Its name; empty in the archives of 1.0.
    began: bool = False  # The main agent had a turn, even if that left no rows.
    parent: str | None = None  # The session that it was forked from.
    client_session: str | None = None  # The agent's own id, where a host gives it another.
    agent: str | None = None  # The program, such as "claude-code".
    client_version: str | None = None
    branch: str | None = None  # The first that the log names.
    launcher: str | None = None  # The session whose subagent this session is.
    waits: list[tuple[float, float]] = []  # Times spent waiting for a person. They may overlap.
    bills: dict[str, ClientBill] = {}  # By model.
    is_partial: bool = False  # The log shows that there was spend for which it has no reply.
    notes: list[NoteRow] = []
    is_secondhand: bool = False  # Not the agent's own record, which replaces it where it is read.
    subagents: list[str] = []  # The sessions that it launched, where only the launcher says so.
    spans: list[TraceSpan] = []  # None are left after merging.

    def add_to_bill(self, model: str | None, replies: list[ReplyRow], cost: float) -> None:
        """The client worked out this cost for these replies."""
        if cost and model:
            bill = self.bills.setdefault(model, ClientBill(0.0))
            bill.cost += cost
            for kind in ("input", "output", "cache_read", "cache_write"):
                setattr(bill, kind, getattr(bill, kind) + sum(getattr(r, kind) for r in replies))


class Problem(Struct, array_like=True, gc=False):
    line: int | None
    reason: str
    kind: ProblemKind = "invalid"


class Position(Struct, array_like=True, gc=False):
    """Where decoding stopped in a plain file of whole lines."""

    offset: int
    line: int
    clock: float
    session: str
    tail: int  # A checksum of the last bytes, to notice a file that was rewritten.
    states: list[bytes]  # What the decoder remembers about each part.


class Decoded(Struct, array_like=True, dict=True):
    """One file. Its parts stay packed, which is small and lets every reader have its own copy."""

    path: str
    packed: bytes
    sessions: list[str]
    problems: list[Problem]
    is_log: bool
    position: Position | None = None
    has_work: bool = False  # A log can be all bookkeeping.

    def parts(self) -> list[Part]:
        spare: list[Part] | None = self.__dict__.pop("spare", None)
        return unpack(self.packed) if spare is None else spare

    def with_spare(self, parts: list[Part]) -> Decoded:
        """Keep these unpacked parts, so that the first call of `parts` need not unpack them."""
        self.__dict__["spare"] = parts
        return self


pack = msgpack.encode
unpack = msgpack.Decoder(list[Part]).decode
