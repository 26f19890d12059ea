"""Rule sessions out from the two ends of their files, so that a filter need not decode them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from nbtasks.logs.decoding.format import Peek
from nbtasks.logs.formats import all_formats
from nbtasks.logs.history.sharing import is_list_name
from nbtasks.logs.options import Options

_PEEK_BYTES = 1 << 15
# Timestamps can go back a little, so the first and last lines may not have the extremes.
_MARGIN = 3600.0


@dataclass
class _SessionFiles:
    """A session's own file and those of its subagents."""

    paths: list[str] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    is_unclear: bool = False

    def add(self, path: str, found: Peek) -> None:
        self.paths.append(path)
        self.starts = sorted(filter(None, [*self.starts, found.start]))
        self.ends += filter(None, [found.end])
        self.folders |= found.folders
        self.is_unclear |= not (found.is_exact and found.start and found.end and found.folders)

    @property
    def place(self) -> str:
        return os.path.dirname(min(self.paths, key=len))


def ruled_out(paths: Iterable[str], options: Options) -> dict[str, list[str]]:
    """The files of each session that cannot pass the filters or affect one that does.

    Only the two ends of each file are read, so that the rest need not be decoded.
    """
    sessions: dict[str, _SessionFiles] = {}
    for path in paths:
        folder, name = os.path.split(path)
        if name.endswith(".jsonl"):
            found = peek(path) or Peek({name.removesuffix(".jsonl")}, None, None, set(), False)
            for session in found.sessions:
                sessions.setdefault(session, _SessionFiles()).add(path, found)
        elif name.removesuffix(".json").isdecimal() and is_list_name(os.path.basename(folder)):
            return {}  # Any session may have worked on this shared list.
    shared = {member for members in options.shared_lists.values() for member in members}
    out: dict[str, _SessionFiles] = {}
    kept_starts: dict[str, list[float]] = {}
    for session, files in sessions.items():
        if files.is_unclear or session in shared or _may_pass(files, options):
            kept_starts.setdefault(files.place, []).extend(files.starts[:1])
        else:
            out[session] = files
    # A fork begins with lines of its parent, whose tokens must not become the fork's.
    return {
        session: files.paths
        for session, files in out.items()
        if not any(
            min(files.starts) <= start <= max(files.ends)
            for start in kept_starts.get(files.place, ())
        )
        or not options.admits((-1e18, 1e18), files.folders)
    }


def _may_pass(files: _SessionFiles, options: Options) -> bool:
    times = (min(files.starts) - _MARGIN, max(files.ends) + _MARGIN)
    return options.admits(times, files.folders)


def peek(path: str) -> Peek | None:
    """What a file's format can tell about it without decoding it."""
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_PEEK_BYTES)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _PEEK_BYTES))
            tail = file.read(_PEEK_BYTES)
    except OSError:
        return None
    name = os.path.basename(path)
    return next(filter(None, (format.peek(name, head, tail) for format in all_formats())), None)
