"""What passes between a job and the board: its order and its files.

Its `.log` is the output. Its supervisor holds the `.lock` while it lives, and writes the `.json`
report when the command starts and when it ends. A delegated run adds its `.delegation` and its
`.ending`.
"""

import json
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from nbtasks.board.locks import FolderLock
from nbtasks.core.files import atomic_write
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import as_last_shown, last_lines

T = TypeVar("T")

_TAIL_BYTES = 4_000
_TAIL_LINES = 20


class Order(NamedTuple):
    """What a launcher asks of a supervisor. `folder` and `url` are the board's location.

    `variables` are added to the command's environment.
    """

    command: str | list[str]
    jobs_folder: str
    session: str
    folder: str | None
    url: str | None
    variables: dict[str, str]


class Report(NamedTuple):
    """`start` tells the command's process from a later one with its id."""

    pid: int | None = None
    start: str | None = None
    exit_code: int | None = None


class RunEnding(NamedTuple):
    """What a delegated run adds to its exit code, and the folder in which it worked.

    If it `is_cut_short`, an exit code of 0 does not mean that the work is done. A `doubt` is
    a reason for a person to review it, unless its check passes. If it `is_unmerged`, it left
    changes in a worktree.
    """

    result: str
    folder: str
    is_cut_short: bool = False
    doubt: str = ""
    is_unmerged: bool = False


class Delegation(NamedTuple):
    """A delegated run, with what it inherits from its task's earlier ones.

    Folders are relative to the board's, so that a project can move. It is kept here and not in the
    store, so that no other machine or backup can choose the arguments of a run.
    """

    arguments: list[str]
    # Where the client is started, and the worktree to which it moves, if any.
    checkout: str
    worktree_name: str | None
    worktree: str | None = None
    # The client's session, and the lines of its prompts so far.
    session: str | None = None
    told: Sequence[str] = ()
    # Why it does not go on from the last run.
    afresh: str = ""
    # Snapshots from before and after the runs, or why there are none.
    base: str | None = None
    end: str | None = None
    problem: str = ""
    # The checkout's commit as the run began, and the last one that the worktree had of its line.
    head: str | None = None
    shared: str | None = None
    # The worktree's commit as the run ended.
    tip: str | None = None
    # What came of the merge, once there has been one.
    merged: str = ""
    # The files that it has merged or builds on, which a new worktree would lack.
    merged_paths: Sequence[str] = ()


class JobFiles(NamedTuple):
    folder: str
    session: str

    def _path(self, ending: str) -> str:
        return os.path.join(self.folder, os.path.basename(self.session) + ending)

    @property
    def log(self) -> str:
        return self._path(".log")

    @property
    def lock(self) -> str:
        return self._path(".lock")

    @property
    def ending(self) -> str:
        return self._path(".ending")

    def _read(self, ending: str, decode: Callable[[Any], T]) -> T | None:
        try:
            with open(self._path(ending), "rb") as file:
                return decode(json.load(file))
        except (OSError, ValueError, TypeError):
            return None

    def read_ending(self) -> RunEnding | None:
        return self._read(".ending", lambda values: RunEnding(*values))

    def read_delegation(self) -> Delegation | None:
        return self._read(".delegation", lambda fields: Delegation(**fields))

    def write_delegation(self, run: Delegation) -> None:
        with atomic_write(self._path(".delegation")) as file:
            file.write(json.dumps(run._asdict()).encode())

    def is_supervised(self) -> bool:
        return FolderLock(self.lock).is_taken()

    def read_report(self) -> Report:
        return self._read(".json", lambda fields: Report(**fields)) or Report()

    def reported_at(self) -> datetime | None:
        return self._written_at(self._path(".json"))

    def last_seen_at(self) -> datetime | None:
        """Its supervisor touches the lock, but the command can outlive that and go on writing."""
        return max(filter(None, map(self._written_at, (self.lock, self.log))), default=None)

    @staticmethod
    def _written_at(path: str) -> datetime | None:
        try:
            return datetime.fromtimestamp(os.stat(path).st_mtime, UTC)
        except OSError:
            return None

    def write_report(self, report: Report) -> bool:
        known = {name: value for name, value in report._asdict().items() if value is not None}
        try:
            with atomic_write(self._path(".json"), durable=False) as file:
                file.write(json.dumps(known).encode())
        except OSError:
            return False
        return True


def read_end(path: str, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - size))
        return file.read(size).decode(errors="replace")


def read_tail(path: str) -> str:
    """The last lines of a log, as a terminal would show them."""
    try:
        text = as_last_shown(read_end(path, 2 * _TAIL_BYTES).replace("\0", ""))
    except OSError:
        return ""
    return last_lines(excerpt(text.strip(), _TAIL_BYTES, -_TAIL_BYTES), _TAIL_LINES)
