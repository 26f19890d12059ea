"""Rule transcripts out from their first and last bytes, so that a filter need not decode them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from nbtasks.logs.decoding.shapes import loaded, seconds
from nbtasks.logs.history.sharing import is_list_name
from nbtasks.logs.options import Options

_GLIMPSE_BYTES = 1 << 15
# Timestamps step backwards a little, so a file's ends do not quite bound it.
_MARGIN = 3600.0
_SESSION = re.compile(rb'"sessionId": ?"([\w-]+)"')
_TIME = re.compile(rb'"uuid": ?"[^"]*", ?"timestamp": ?"([^"]+)"')
_FOLDER = re.compile(rb'"cwd": ?("(?:[^"\\]|\\.)*")')


@dataclass
class _Family:
    """A session's own file and those of its subagents."""

    paths: list[str] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    is_unclear: bool = False

    @property
    def place(self) -> str:
        return os.path.dirname(min(self.paths, key=len))


def ruled_out(paths: Iterable[str], options: Options) -> dict[str, list[str]]:
    """The files of each session that cannot pass the filters or bear on one that does."""
    families: dict[str, _Family] = {}
    for path in paths:
        folder, name = os.path.split(path)
        if name.endswith(".jsonl"):
            _glimpse(path, name.removesuffix(".jsonl"), families)
        elif name.removesuffix(".json").isdecimal() and is_list_name(os.path.basename(folder)):
            return {}  # Any session may have worked on this shared list.
    shared = {member for members in options.shared_lists.values() for member in members}
    out: dict[str, _Family] = {}
    kept_starts: dict[str, list[float]] = {}
    for session, family in families.items():
        if family.is_unclear or session in shared or _may_pass(family, options):
            kept_starts.setdefault(family.place, []).extend(family.starts[:1])
        else:
            out[session] = family
    # A fork begins with lines of its parent, whose tokens must not become the fork's.
    return {
        session: family.paths
        for session, family in out.items()
        if not any(
            min(family.starts) <= start <= max(family.ends)
            for start in kept_starts.get(family.place, ())
        )
        or not options.admits((-1e18, 1e18), family.folders)
    }


def _may_pass(family: _Family, options: Options) -> bool:
    span = (min(family.starts) - _MARGIN, max(family.ends) + _MARGIN)
    return options.admits(span, family.folders)


def _glimpse(path: str, name: str, families: dict[str, _Family]) -> None:
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_GLIMPSE_BYTES)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _GLIMPSE_BYTES))
            tail = file.read(_GLIMPSE_BYTES)
    except OSError:
        return
    named = {found.decode() for found in _SESSION.findall(head) + _SESSION.findall(tail)}
    if not named:
        named = {name}
    starts, ends = (
        [time for text in _TIME.findall(end) if (time := seconds(text.decode("ascii", "replace")))]
        for end in (head, tail)
    )
    folders = {loaded(text) for text in {*_FOLDER.findall(head), *_FOLDER.findall(tail)}} - {None}
    # Only the client's own naming says that a file holds one session and no other.
    is_plain = len(named) == 1 and (name in named or name.startswith("agent-"))
    for session in named:
        family = families.setdefault(session, _Family())
        family.paths.append(path)
        family.starts = sorted([*family.starts, *sorted(starts)[:1]])
        family.ends += sorted(ends)[-1:]
        family.folders |= folders
        family.is_unclear |= not (is_plain and starts and ends and folders)
