"""What people have changed in a plan since its agent was last told."""

from __future__ import annotations

import threading

from nbtasks.agents.change_wording import news_after
from nbtasks.board.access import Access
from nbtasks.board.store.base import Store


class News:
    """Each change is told once: in a tool's reply, or else ahead of a model request."""

    def __init__(self, access: Access) -> None:
        self.comes_with_requests = False
        self._access = access
        self._lock = threading.Lock()
        self._told: int | None = None

    def begin(self) -> None:
        """What came before the first call of this is no news."""
        if self._told is None:
            self._told = self._access.read(lambda store: store.head().seq)

    def take(self) -> str:
        def query(store: Store) -> tuple[str, int]:
            seq = store.head().seq
            if self._told in (None, seq):
                return "", seq
            return news_after(store, self._told or 0, [self._access.plan]), seq

        with self._lock:
            text, self._told = self._access.read(query)
        return text
