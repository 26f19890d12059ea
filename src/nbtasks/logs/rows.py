"""The rows that every format is decoded into.

Archives store these by position, so a field may be added at the end, with a default, but never
moved or removed.

A `time` is seconds since 1970 as the log gives it. An `at` orders rows: it follows `time`, but
always rises through a file, because timestamps step backwards and many logs have none.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct, msgpack

# Kinds of source. When two hold the same session, the lower one leads.
TRANSCRIPT, STREAM, HOOKS, ABBADO, TASK_FILES = range(5)

TICK = 1e-6
# An `at` below this only counts records, and is no time.
UNTIMED = 1e8


class Call(Struct, array_like=True, gc=False):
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


class Reply(Struct, array_like=True, gc=False):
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


class Prompt(Struct, array_like=True, gc=False):
    id: str
    at: float
    time: float | None
    text: str | None
    is_command: bool = False  # Counts only if the model then does something.


class Mark(Struct, array_like=True, gc=False):
    """Something the client reported: a `reminder` or its task `files`, or a `job_end`."""

    id: str
    kind: str
    at: float
    time: float | None
    data: Any


class Part(Struct, array_like=True):
    """What one file says about one session; after merging, the whole session."""

    session: str
    source: int
    path: str
    calls: list[Call] = []
    replies: list[Reply] = []
    prompts: list[Prompt] = []
    marks: list[Mark] = []
    cwd: str | None = None
    title: str | None = None
    list_name: str | None = None
    opened: float | None = None  # The file's first timestamp, which in a fork may be the latest.
    has_results: bool = False
    memo: dict[str, Any] = {}  # What its decoder needs in order to go on with more bytes.


class Problem(Struct, array_like=True, gc=False):
    line: int | None
    reason: str


class Position(Struct, array_like=True, gc=False):
    """Where decoding stopped in a plain file of whole lines."""

    offset: int
    line: int
    clock: float
    session: str
    tail: int  # A checksum of the last bytes, to notice a file that was rewritten.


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
        """Keep the parts that were packed for the first reader, who then need not unpack them."""
        self.__dict__["spare"] = parts
        return self


pack = msgpack.encode
unpack = msgpack.Decoder(list[Part]).decode
