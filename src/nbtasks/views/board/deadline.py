"""Stop waiting for a database server that does not answer, so that the panel can say so."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future

from nbtasks.core.errors import StoreError

_GRACE_SECONDS = 1.0


class Deadline:
    """A board retries a lost server for a minute. We let it, on a thread that we do not await."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._overdue: threading.Thread | None = None
        # The first connection may take long without anything being wrong.
        self._has_answered = False

    def within(self, seconds: float, read: Callable[[], str]) -> str:
        """What `read` returns, if that takes not much longer than `seconds`."""
        if self._overdue and self._overdue.is_alive():
            raise self._timeout_error()
        outcome: Future[str] = Future()

        def run() -> None:
            try:
                outcome.set_result(read())
            except Exception as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=run, name="nbtasks-read", daemon=True)
        thread.start()
        thread.join(seconds + _GRACE_SECONDS if self._has_answered else None)
        if not outcome.done():
            self._overdue = thread
            raise self._timeout_error()
        self._has_answered = True
        return outcome.result()

    def _timeout_error(self) -> StoreError:
        return StoreError(
            f"The server at {self._server} is not answering. This is the last state seen, and "
            "the panel will catch up when it is back."
        )
