"""`Board.map` and `Board.amap`: a task for each item."""

import sys
from typing import TextIO

from nbtasks.board.claims import ipython_shell


def notice_stream() -> TextIO:
    """Where ordinary notices go. A notebook shows stderr in red, and a script may pipe stdout."""
    return sys.stdout if hasattr(ipython_shell(), "kernel") else sys.stderr
