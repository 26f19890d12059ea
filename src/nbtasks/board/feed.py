"""A whole board as a view needs it: paged reads, a way to wait for change, and steering.

A read gives up the GIL some fifty times, and each time waits a whole switch interval to get it
back: a quarter of a second in all. So the interval is shortened for as long as the read lasts.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

from nbtasks.board import invariants
from nbtasks.board.board import Board, access_of, board_for
from nbtasks.board.limits import checked_name
from nbtasks.board.lookup import TaskRef, find
from nbtasks.board.record import Record
from nbtasks.board.store import overview
from nbtasks.board.store.queries import Plan, Store
from nbtasks.core.events import Event
from nbtasks.core.task import Status, Task
from nbtasks.core.text import storable

if TYPE_CHECKING:
    from nbtasks.board.store.postgres import Listener

T = TypeVar("T")

_SHORT_INTERVAL = 0.0002
_POLL_SECONDS = 0.05
# With a server, commits wake us; polling is left only for the task file, leases and jobs.
_SERVER_POLL_SECONDS = 0.3


def with_short_switch_interval(read: Callable[[], T]) -> T:
    usual = sys.getswitchinterval()
    # Another watcher may have shortened it already, and will put it back.
    if threading.current_thread() is threading.main_thread() or usual < 2 * _SHORT_INTERVAL:
        return read()
    sys.setswitchinterval(_SHORT_INTERVAL)
    try:
        return read()
    finally:
        if sys.getswitchinterval() < 2 * _SHORT_INTERVAL:
            sys.setswitchinterval(usual)


class Feed:
    """Thread-safe. By default it keeps warnings back, since it runs behind other cells."""

    def __init__(self, board: Board, *, quiet: bool = True) -> None:
        self._access = access_of(board).through("panel")._replace(quiet=quiet)
        self._listener: Listener | None = None
        self.engine = self._access.engine
        self.plan = board.plan
        self.label = board.location

    def read(self, query: Callable[[Store], T]) -> T:
        """Run one of the store's queries."""
        return with_short_switch_interval(lambda: self._access.read(query))

    def version(self) -> str:
        """Differs after any change, by any process."""
        head = self.read(lambda store: store.head())
        return f"{head.board}.{head.revision}"

    def wait(self, version: str, timeout: float) -> str:
        """The version, once it differs or the time is up. For one thread at a time."""
        deadline = time.monotonic() + timeout
        while (current := self.version()) == version and (left := deadline - time.monotonic()) > 0:
            if url := self.engine.location.url:
                from nbtasks.board.store.postgres import Listener

                self._listener = self._listener or Listener(url)
                self._listener.wait(min(left, _SERVER_POLL_SECONDS))
            else:
                time.sleep(min(left, _POLL_SECONDS))
        return current

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def notice(self) -> str | None:
        """Why the task file is left alone, if it is."""
        file = self.engine.file
        return self.read(file.notice) if file else None

    def plans(self) -> list[Plan]:
        return self.read(lambda store: store.plans())

    def page(
        self,
        plan: str | None,
        *,
        statuses: Collection[str] | None = None,
        search: str | None = None,
        offset: int = 0,
        limit: int | None = 200,
    ) -> tuple[list[Record], int]:
        """Some tasks in order, and how many match. None means every plan, the board's own first."""
        wanted = [str(s) for s in statuses or Status if statuses or s != Status.DELETED]
        words = storable(search or "").casefold().split()[:20]
        name = plan and storable(plan)
        return self.read(
            lambda store: overview.page(
                store, name, wanted, words, first_plan=self.plan, offset=offset, limit=limit
            )
        )

    def records(self, ids: Sequence[str]) -> list[Record]:
        """In the order given, without those that do not exist."""
        return self.read(lambda store: overview.with_ids(store, ids))

    def record(self, task: TaskRef) -> Record:
        """A task of any plan, deleted or not, by id or else by subject."""
        return self.read(lambda store: self._find(store, task))

    def _find(self, store: Store, task: TaskRef) -> Record:
        by_id = store.get(storable(task)) if isinstance(task, str) else None
        return by_id or find(store, self.plan, task, deleted=True)

    def events(self, *, task_id: str | None = None, last: int | None = None) -> list[Event]:
        return self.read(lambda store: store.events(task_id=task_id, last=last))

    def acting(self, plan: str, seen: tuple[str, str] | None = None) -> Board:
        """A board whose changes are a person's in the panel, refused if `seen` is out of date."""
        plan = checked_name(plan, "plan name")
        return board_for(self._access._replace(plan=plan, seen=seen))

    def undelete(self, task_id: str) -> Task:
        restored = self._access.write(
            lambda tx: invariants.undelete(tx, self._find(tx.store, task_id))
        )
        return restored.task
