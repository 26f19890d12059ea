"""Keep Python's cycle collector out of bulk work."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Making rows sets off scans of the whole heap, large in a notebook, that free nothing."""
    if not gc.isenabled():  # Another thread's pause, or the program's own choice.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
