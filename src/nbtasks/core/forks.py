"""Keep a forked child from waiting for ever for a lock that another thread held at the fork.

Our own locks are freed in the child. SQLite's cannot be, so a fork waits until nobody is inside it.
"""

import os
import threading
import weakref
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

# Take no other lock while holding this one. A fork takes it after those of the boards.
no_fork: Any = threading.RLock()
_unclosed: list[Connection] = []
_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def fork_safe_lock() -> "threading.RLock":
    """For an object that a pool's worker can inherit."""
    _locks.add(lock := threading.RLock())
    return lock


def around_fork(before: Callable[[], object], after: Callable[[bool], None]) -> None:
    """`after` is told whether it runs in the child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=before, after_in_parent=lambda: after(False), after_in_child=lambda: after(True)
        )


def close_soon(*connections: Connection) -> None:
    """Never waits, so that a finalizer may call it whatever locks its thread has."""
    _unclosed.extend(connections)
    if no_fork._is_owned():  # This thread is inside SQLite, and will come here when it is done.
        return
    try:
        if no_fork.acquire(blocking=False):
            while _unclosed:
                _unclosed.pop().close()
    finally:
        if no_fork._is_owned():
            no_fork.release()


def _after_fork(in_child: bool) -> None:
    if in_child:
        for lock in (no_fork, *(lock for lock in _locks if not lock._is_owned())):
            lock._at_fork_reinit()
    else:
        no_fork.release()
    close_soon()


around_fork(no_fork.acquire, _after_fork)
