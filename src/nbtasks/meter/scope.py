"""The scope that running code is in, and what the meter may ask of it. `board/` implements it."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from nbtasks.core.errors import InvalidInput, Stopped


class Tokens(NamedTuple):
    """Of one reply. `input_tokens` leaves out the cached ones."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Bill(NamedTuple):
    """What one reply cost. Unknown figures are None, and `hint` says how to turn usage on."""

    model: str | None
    tokens: Tokens | None
    cost: float | None
    hint: str = ""


class Halt(BaseException):
    """Carries a stop past retries and `except Exception`, to the end of its scope."""

    def __init__(self, stopped: Stopped) -> None:
        super().__init__(stopped)
        self.stopped = stopped


class LogWriter(Protocol):
    # The meter's own record of what this log holds already.
    transcript: dict[Any, Any]

    def write(self, kind: str, **fields: object) -> None: ...


class Turn(Protocol):
    """One admitted request. It ends with the first `charge` or `release`; later ones do nothing."""

    has_budget: bool
    # False if a supervised agent logs and counts its own tool calls.
    logs_calls: bool
    # Whether to read its stream at once, as a budget needs one reply to weigh those left unread.
    reads_ahead: bool

    @property
    def log(self) -> LogWriter: ...

    @property
    def floor(self) -> float:
        """The dollars reserved for it, which are zero until its budget has seen a reply."""

    def charge(self, bill: Bill, *, dropped: bool = False) -> float | None:
        """Returns the dollars charged. A `dropped` stream costs at least its reservation."""

    def release(self) -> None:
        """For an error status or a failed connection, which is free."""

    def set_reading(self, is_reading: bool) -> None:
        """Whether we wait for the server, or else the open stream waits for its caller."""

    def count_calls(self, n: int, n_errors: int, activity: str | None) -> None: ...


class Supervision(Protocol):
    is_open: bool

    @property
    def parent(self) -> "Supervision | None": ...

    def admit(self, model: str | None, is_priced: Callable[[], bool]) -> Turn:
        """Wait until a request may be sent, or raise `Halt`."""

    async def admit_async(self, model: str | None, is_priced: Callable[[], bool]) -> Turn: ...


latest_scope: ContextVar[Supervision | None] = ContextVar("nbtasks_scope", default=None)


def current_scope() -> Supervision | None:
    """The innermost scope that is still open. A background task can outlive the others."""
    scope = latest_scope.get()
    while scope is not None and not scope.is_open:
        scope = scope.parent
    return scope


def recording() -> str:
    """How much is kept of a request: `text`, `usage` or, with HTTP clients left alone, `off`."""
    given = os.environ.get("NBTASKS_RECORD", "").strip().lower() or "text"
    if given not in ("text", "usage", "off"):
        raise InvalidInput(f"NBTASKS_RECORD is {given!r}. Set it to 'text', 'usage' or 'off'.")
    return given
