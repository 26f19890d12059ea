"""When an item that failed is tried again, and how a rate limit slows its whole map."""

import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

# Too many requests, unavailable, and Anthropic's overloaded.
_LIMITED = (429, 503, 529)
# The first wait, which doubles with each try. Two waits outlast a burst of five seconds.
_FIRST_SECONDS, _FIRST_LIMITED_SECONDS = 0.5, 2.0
_LONGEST_SECONDS = 60.0


class Pushback(NamedTuple):
    """What a server said with an error."""

    is_limited: bool = False
    retry_after: float = 0.0


def pushback_in(error: BaseException) -> Pushback:
    """SDKs keep the status and the headers on the error or its response. Frameworks wrap those."""
    chain: list[Any] = [error]
    is_limited, waits = False, [0.0]
    for each in chain:
        inner = (each.__cause__, each.__context__)
        inner += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        chain += [
            e for e in inner if isinstance(e, BaseException) and all(e is not c for c in chain)
        ]
        is_limited |= "RateLimit" in type(each).__name__
        with suppress(Exception):  # Other people's types can raise anything.
            for holder in (each, getattr(each, "response", None)):
                statuses = (
                    getattr(holder, name, None) for name in ("status_code", "status", "code")
                )
                is_limited |= any(status in _LIMITED for status in statuses)
                headers = (getattr(holder, "headers", None) or {}).items()
                waits += [_seconds(text) for name, text in headers if name.lower() == "retry-after"]
    return Pushback(is_limited, max(waits))


def _seconds(text: object) -> float:
    if str(text).strip().replace(".", "", 1).isdecimal():
        return float(str(text))
    return parsedate_to_datetime(str(text)).timestamp() - time.time()


class Backoff:
    """A rate limit holds every item for a while, and halves how many run at once. Each success
    then makes room for one more."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._held_until = 0.0
        self._most: int | None = None

    def failed(self, task_id: str, tries: int, pushback: Pushback, width: int) -> float:
        """Returns the seconds for which this begins to hold the whole map, if it does."""
        first = _FIRST_LIMITED_SECONDS if pushback.is_limited else _FIRST_SECONDS
        wait = min(first * 2 ** min(tries - 1, 10), _LONGEST_SECONDS)
        # A generator of our own, so that the user's seeded one gives what it would without us.
        wait = max(wait * random.SystemRandom().uniform(1, 1.2), pushback.retry_after)
        now = time.monotonic()
        self._due[task_id] = now + wait
        if not pushback.is_limited:
            return 0
        is_new = now >= self._held_until
        if is_new:
            self._most = max(1, self.narrowed(width) // 2)
        self._held_until = max(self._held_until, now + wait)
        return wait if is_new else 0

    def succeeded(self) -> None:
        if self._most and time.monotonic() >= self._held_until:
            self._most += 1

    def narrowed(self, width: int) -> int:
        """How many items may run now."""
        return 0 if time.monotonic() < self._held_until else min(width, self._most or width)

    def is_due(self, task_id: str) -> bool:
        return self._due.get(task_id, 0) <= time.monotonic()
