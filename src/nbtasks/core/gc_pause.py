"""Pause Python's cycle collector while one batch of sessions is replayed and tabulated."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
