"""The scope that running code is in, and what the meter may ask of it. `board/` implements it."""

import json
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from nbtasks.core.errors import InvalidInput, Stopped

ToolNames = Callable[[], Iterable[str]]

OR_REMOVE_IT = "or remove the budget. A task keeps its own until board.update(task, budget=None)."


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

    def why_uncounted(self, is_dropped: bool) -> Stopped:
        """The stop for a budget that was to count this reply, which has no cost."""
        if self.tokens:
            return no_price(self.model)
        why, hint = "came with no usage", self.hint.rstrip(".") or "Turn usage on in the server"
        if is_dropped:
            why = "was dropped before it gave its usage"
            hint = "Wait for each reply, and read streams to their end"
        message = f"A budget is set, but a reply of {self.model!r} {why}, so it cannot be counted."
        return Stopped(f"{message} {hint}, {OR_REMOVE_IT}", code="no_usage")


def no_price(model: str | None) -> Stopped:
    example = json.dumps({model or "MODEL": {"input": 3, "output": 15, "cache_read": 0.3}})
    return Stopped(
        f"A budget is set, but model {model!r} has no price. Set NBTASKS_PRICES to a JSON file of "
        f"dollars per million tokens, such as {example}.",
        code="no_price",
    )


class _StoppedButNoException(type):
    def mro(cls) -> list[type]:
        return [cls, Stopped, BaseException, object]


class Halt(BaseException, metaclass=_StoppedButNoException):
    """Carries a stop past retries and `except Exception`, to the end of its scope.

    To code that meets it on the way, as in a background task, it is a `Stopped`.
    """

    def __init__(self, stopped: Stopped) -> None:
        super().__init__(stopped)
        self.stopped, self.code = stopped, stopped.code

    def __reduce__(self) -> Any:
        return self.stopped.__reduce__()


Halt.__name__ = Halt.__qualname__ = Stopped.__name__  # As tracebacks and logs show it.
Halt.__module__ = Stopped.__module__


def stop_in(error: BaseException | None) -> Stopped | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(stop_in, error.exceptions)), None)
    if isinstance(error, Halt):
        return error.stopped
    return error if isinstance(error, Stopped) else None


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
    @property
    def is_in_force(self) -> bool: ...

    @property
    def parent(self) -> "Supervision | None": ...

    def awaits_report(self) -> bool:
        """Whether an agent has announced the next request, and will report its reply."""

    def admit(self, model: str | None, is_priced: Callable[[], bool], tools: ToolNames) -> Turn:
        """Wait until a request that offers these tools may be sent, or raise `Halt`."""

    async def admit_async(
        self, model: str | None, is_priced: Callable[[], bool], tools: ToolNames
    ) -> Turn: ...


latest_scope: ContextVar[Supervision | None] = ContextVar("nbtasks_scope", default=None)


def current_scope() -> Supervision | None:
    """The innermost scope that is still in force. A background task can outlive the others."""
    scope = latest_scope.get()
    while scope is not None and not scope.is_in_force:
        scope = scope.parent
    return scope


def recording() -> str:
    """How much is kept of a request: `text`, `usage` or, with HTTP clients left alone, `off`."""
    given = os.environ.get("NBTASKS_RECORD", "").strip().lower() or "text"
    if given not in ("text", "usage", "off"):
        raise InvalidInput(f"NBTASKS_RECORD is {given!r}. Set it to 'text', 'usage' or 'off'.")
    return given
