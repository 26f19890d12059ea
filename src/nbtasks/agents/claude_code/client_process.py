"""The client's process, so that its tasks are interrupted even if it is killed outright."""

from __future__ import annotations

import os
import sys

from nbtasks.board.system import native


def find_client() -> str | None:
    """The process that ran this hook, in the form of a task's `holder`. None if unsure."""
    named = os.environ.get("CLAUDE_PID", "")
    pid = int(named) if named.isascii() and named.isdigit() else None
    if sys.platform == "linux":
        pid = _among_ancestors(pid)
    start = native.process_start(pid) if pid else None
    return f"{native.machine()}|{pid}|{start}" if start else None


def _among_ancestors(named: int | None) -> int | None:
    # Not every client sets CLAUDE_PID, and it may be inherited from another client.
    pid = os.getppid()
    for _ in ("the shell", "the client"):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                head, _, fields = file.read(1024).decode(errors="replace").rpartition(")")
        except OSError:
            break
        if pid == named or head.endswith("(claude"):
            return pid
        pid = int(fields.split()[1])
    return None
