"""Pause Python's cycle collector where it would be slow or unsafe."""

import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def gc_paused() -> Iterator[None]:
    """A replay makes many objects that stay. Scanning them adds a third for 10,000 tasks."""
    if not gc.isenabled():  # Another thread's pause, or the program's own choice.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


def without_gc(function: Callable[[], T]) -> T:
    """For `sys._current_frames` and `sys._current_exceptions`, in which a collection can freeze
    Python 3.11 (CPython bug 106883). No other thread can end this pause, as it is all C."""
    steps: list[Callable[[], Any]] = [gc.isenabled, gc.disable, function]
    done: list[Any] = []
    try:
        done.extend(map(operator.call, steps))
    finally:
        if done and done[0]:
            gc.enable()
    result: T = done[-1]
    return result
