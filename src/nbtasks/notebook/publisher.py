"""Watch a board or logs on one thread, and hand its frames to every panel that shows it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Hashable
from typing import Protocol

from nbtasks.board.board import Board, access_of
from nbtasks.views.protocol import BrokenFrame, Frame
from nbtasks.views.responder import Responder
from nbtasks.views.view import shown_part, view_of

_WAIT_SECONDS = 0.25
_SHORTEST_REST, _LONGEST_REST = 0.1, 0.5
# Frames are built under the GIL, at the running cell's expense: keep that near 2% of its time,
# as far as showing each change within a second allows.
# A short burst is not slowed down, so that a lone change always shows at once.
_REST_PER_CPU_SECOND = 50
# What sending one costs the kernel's other threads, which this thread's clock cannot see.
_SENDING_SECONDS = 0.004
_CREDIT_SECONDS = 1.0
_MOST_DEBT = _CREDIT_SECONDS + _LONGEST_REST
# Jupyter drops messages over its rate limit, the last one too. So resend it after these delays.
_RESEND_SECONDS = (1.0, 4.0)


class Subscriber(Protocol):
    def _take(self, frame: Frame) -> None:
        """Show a frame, unless it is shown already."""

    def _settle(self) -> None:
        """Send the current frame again, now that changes have stopped."""


class Publisher:
    def __init__(self, key: Hashable, source: object, follow: bool) -> None:
        self.responder = Responder(view_of(source, follow=follow, writable=True))
        self._key = key
        self._source = source  # Its id is in the key, so it must outlive us.
        self._subscribers: list[Subscriber] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nbtasks-panel", daemon=True)

    @staticmethod
    def of(source: object, follow: bool) -> Publisher:
        key = identity(source, follow)
        return _publishers.get(key) or Publisher(key, source, follow)

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers = [*self._subscribers, subscriber]
        _publishers[self._key] = self
        if self.responder.view.live and self._thread.ident is None:
            self._thread.start()

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers = [other for other in self._subscribers if other is not subscriber]
        if self._subscribers or self._stopping.is_set():
            return
        _publishers.pop(self._key, None)
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(5)

    def _run(self) -> None:
        published: Frame | None = None
        echoes: list[float] = []
        paid_off_at = 0.0
        while not self._stopping.is_set():
            began = time.thread_time()
            frame = self.responder.next_frame(_WAIT_SECONDS)
            # A traceback printed from this thread would land in some other cell.
            with contextlib.suppress(Exception):
                if frame is not published:
                    for subscriber in self._subscribers:
                        subscriber._take(frame)
                    echoes = [time.monotonic() + s for s in _RESEND_SECONDS] if published else []
                    published = frame
                    now = time.monotonic()
                    cost = (time.thread_time() - began + _SENDING_SECONDS) * _REST_PER_CPU_SECOND
                    paid_off_at = min(max(paid_off_at, now) + cost, now + _MOST_DEBT)
                    rest = paid_off_at - now - _CREDIT_SECONDS
                    self._stopping.wait(min(max(rest, _SHORTEST_REST), _LONGEST_REST))
                elif echoes and time.monotonic() > echoes[0]:
                    del echoes[0]
                    for subscriber in self._subscribers:
                        subscriber._settle()
            if isinstance(frame, BrokenFrame):
                self._stopping.wait(_LONGEST_REST)
        self.responder.view.close()


def identity(source: object, follow: bool) -> Hashable:
    """Equal for sources that look the same in a panel, such as two objects for one plan."""
    shown = shown_part(source)
    if isinstance(shown, Board):
        return id(access_of(shown).engine), shown.plan
    return id(shown), follow


_publishers: dict[Hashable, Publisher] = {}
