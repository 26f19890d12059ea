"""Group the sessions that must be read together, and hold each group's merged `History`.

A fork and its parent form a group, as do the users of one list. No group affects another, so a
group is the unit of merging, replay, tables and the cache. Groups are found from a few links that
each part leaves, without unpacking its rows. A needless link only makes a group larger.
"""

from __future__ import annotations

import hashlib
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from nbtasks.core.gc_pause import gc_paused
from nbtasks.core.timeline import has_happened
from nbtasks.logs.history import merge
from nbtasks.logs.history.merge import SharedLists, folder_name
from nbtasks.logs.history.replay import Replay, TaskHistory
from nbtasks.logs.options import Options, TimeRange
from nbtasks.logs.rows import UNTIMED, CallRow, Part

S = TypeVar("S", bound="PartSource")


class Selection(NamedTuple):
    """The sessions of a history that a read shows, oldest first, with the time each began."""

    history: History
    starts: dict[str, float | None]

    def sessions(self) -> list[Part]:
        return [self.history[name] for name in self.starts]

    def as_of(self, time: float) -> Selection:
        parts = (_cut(session, time) for session in self.history._by_id.values())
        cut = History(s for s in parts if s.prompts or s.replies or s.calls or s.marks)
        return Selection(cut, {name: start for name, start in self.starts.items() if name in cut})


class History:
    """The merged sessions of a group, whose tasks are replayed when first asked for."""

    def __init__(self, sessions: Iterable[Part]) -> None:
        self._by_id = {session.session: session for session in sessions}
        self._scopes: dict[str, list[Part]] = {}
        self._replays: dict[str, Replay] = {}
        self._time_ranges: dict[str, TimeRange] = {}
        for session in self._by_id.values():
            self._scopes.setdefault(_scope(session), []).append(session)

    @classmethod
    def joined(cls, histories: list[History]) -> History:
        """Several groups side by side, with what has been worked out about them."""
        joined = cls(session for history in histories for session in history._by_id.values())
        for history in histories:
            joined._time_ranges |= history._time_ranges
            joined._replays |= history._replays
        return joined

    def __getitem__(self, session_id: str) -> Part:
        return self._by_id[session_id]

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._by_id

    @property
    def sessions(self) -> list[Part]:
        """Oldest first. Those with no times come last, in the order read."""
        return sorted(self._by_id.values(), key=lambda s: self.time_range(s)[0] or float("inf"))

    def select(self, options: Options, only: str | None = None) -> Selection:
        """The sessions that pass the filters, or the one that is named."""
        sessions = [s for s in self.sessions if not options.agent or s.agent == options.agent]
        if only is not None:
            sessions = [self[only]] if only in self else []
        elif options.is_filtered:
            sessions = [s for s in sessions if options.admits(self.time_range(s), [s.cwd])]
        return Selection(self, {s.session: self.time_range(s)[0] for s in sessions})

    def time_range(self, session: Part) -> TimeRange:
        """The times of a session's first and last activity."""
        if session.session not in self._time_ranges:
            times = [row.time for row in session.prompts]
            for rows in (session.replies, session.calls):
                times += [row.time for row in rows]
                times += [row.end_time for row in rows]
            known = list(filter(None, times)) or list(filter(None, [session.opened]))
            self._time_ranges[session.session] = (min(known), max(known)) if known else (None, None)
        return self._time_ranges[session.session]

    def replay(self, session: Part) -> Replay:
        name = _scope(session)
        if name not in self._replays:
            with gc_paused():
                self._replays.setdefault(name, Replay(self._scopes[name]))
        return self._replays[name]

    def ledgers(self, session: Part) -> list[TaskHistory]:
        """The lists that a session had: its own, its subagents', and one that it shared."""
        ledgers = self.replay(session).ledgers
        return [lg for lg in ledgers if lg.kind == "tasks" or lg.owner == session.session]


def _scope(session: Part) -> str:
    return session.list_name or session.session


def _cut(session: Part, limit: float) -> Part:
    def is_past(time: float | None, at: float) -> bool:
        return (at > UNTIMED or time is not None) and has_happened(time or at, limit)

    def until_then(call: CallRow) -> CallRow:
        if call.end_at is None or is_past(call.end_time, call.end_at):
            return call
        pending = dict.fromkeys(("end_at", "end_time", "end_line", "is_error", "result"))
        return replace(call, **pending, test=None, job=None, outcome=None, exit_code=None)

    return replace(
        session,
        calls=[until_then(call) for call in session.calls if is_past(call.time, call.at)],
        replies=[
            reply if (reply.end_time or 0) <= limit else replace(reply, end_time=reply.time)
            for reply in session.replies
            if is_past(reply.time, reply.at)
        ],
        prompts=[prompt for prompt in session.prompts if is_past(prompt.time, prompt.at)],
        notes=[note for note in session.notes if is_past(note.time, note.at)],
        waits=[(start, end) for start, end in session.waits if has_happened(end, limit)],
        marks=[mark for mark in session.marks if is_past(mark.time, mark.at)],
    )


class Links(Struct, array_like=True, gc=False):
    """What can tie one part to others."""

    session: str
    is_folder: bool
    digest: bytes  # Of the packed part.
    size: int
    names: list[str]  # Its session, and the lists, teams and sessions that it names.
    rows: bytes  # Eight bytes for each row, the same for a fork's copy of it.
    # A checksum for each task that a folder holds or a session saw, once `link_tasks` needs it.
    tasks: list[int] | None


class PartSource(Protocol):
    """A file's parts, wherever they are kept."""

    links: list[Links]

    def parts(self, places: list[int]) -> list[Part]: ...


class Group(NamedTuple):
    key: bytes  # Changes when any of the group's rows does.
    size: int
    members: list[tuple[PartSource, list[int]]]

    def names(self) -> list[str]:
        return [file.links[place].session for file, places in self.members for place in places]

    def history(self, given_lists: SharedLists) -> History:
        files = (file.parts(places) for file, places in self.members)
        return History(merge.merge_sessions(files, given_lists))


def links_of(part: Part, packed: bytes) -> Links:
    names = (part.session, part.list_name, part.client_session, *merge.teams_of(part))
    names += (part.parent, part.launcher, *part.subagents, *sorted({s.trace for s in part.spans}))
    keys = merge.copy_keys(part)
    rows = array("I", bytes(8 * len(keys)))
    # Python's own hash differs between processes, and a cryptographic one is slow by the row.
    rows[::2], rows[1::2] = array("I", map(zlib.crc32, keys)), array("I", map(zlib.adler32, keys))
    return Links(
        session=part.session,
        is_folder=merge.is_folder(part),
        digest=hashlib.sha256(packed).digest()[:16],
        size=len(packed),
        names=[folder_name(name) for name in names if name is not None],
        rows=rows.tobytes(),
        tasks=_task_checksums(part) if merge.is_folder(part) else None,
    )


def link_tasks(files: Sequence[S]) -> list[S]:
    """If there is a named task folder, note what each session saw. Returns the files changed."""
    if not any(links.is_folder and links.tasks for file in files for links in file.links):
        return []
    changed = [file for file in files if any(links.tasks is None for links in file.links)]
    for file in changed:
        for links, part in zip(file.links, file.parts(list(range(len(file.links)))), strict=True):
            links.tasks = _task_checksums(part)
    return changed


def find_groups(files: Sequence[PartSource], given_lists: SharedLists) -> list[Group]:
    """The groups, and the members of each, in the order of the files."""
    link_tasks(files)
    parts = [links for file in files for links in file.links]
    sets = _DisjointSets()
    for name, other in _connections(parts, given_lists):
        sets.join(name, other)
    found: dict[str, list[tuple[PartSource, list[int]]]] = {}
    for file in files:
        for place, links in enumerate(file.links):
            members = found.setdefault(sets.root(links.names[0]), [])
            if not members or members[-1][0] is not file:
                members.append((file, []))
            members[-1][1].append(place)
    return list(map(_group, found.values()))


def in_batches(groups: Iterable[Group], size: int) -> Iterator[list[Group]]:
    """Runs of whole groups, each with about this many bytes of packed rows."""
    batch: list[Group] = []
    room = size
    for group in groups:
        batch.append(group)
        if (room := room - group.size) <= 0:
            yield batch
            batch, room = [], size
    if batch:
        yield batch


def _task_checksums(part: Part) -> list[int]:
    return [zlib.crc32(f"{key} {text}".encode()) for key, text in merge.task_keys(part)]


def _group(members: list[tuple[PartSource, list[int]]]) -> Group:
    parts = [file.links[place] for file, places in members for place in places]
    key = hashlib.sha256(b"".join([links.digest for links in parts])).digest()[:16]
    return Group(key, sum([links.size for links in parts]), members)


def _connections(parts: list[Links], given_lists: SharedLists) -> Iterator[tuple[str, str]]:
    for name, members in given_lists.items():
        yield from ((folder_name(name), folder_name(member)) for member in members)
    folders: dict[int, set[str]] = {}
    for links in parts:
        for task in links.tasks if links.tasks and links.is_folder else ():
            folders.setdefault(task, set()).add(links.names[0])
    for links in parts:
        for name in links.names[1:]:
            yield links.names[0], name
        for task in links.tasks if links.tasks and not links.is_folder else ():
            yield from ((links.names[0], name) for name in folders.get(task, ()))
    for first, second in _sharing_rows(parts) if len(parts) > 1 else ():
        yield parts[first].names[0], parts[second].names[0]


def _sharing_rows(parts: list[Links]) -> set[tuple[int, int]]:
    """Pairs of places that connect all the parts with a row in common."""
    import numpy as np

    rows = np.frombuffer(b"".join([links.rows for links in parts]), np.uint64)
    owners = np.repeat(np.arange(len(parts)), [len(links.rows) // 8 for links in parts])
    order = np.argsort(rows)
    rows, owners = rows[order], owners[order]
    same = np.flatnonzero(rows[1:] == rows[:-1])
    return set(zip(owners[same].tolist(), owners[same + 1].tolist(), strict=True))


class _DisjointSets:
    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def root(self, name: str) -> str:
        while name in self._parents:
            parent = self._parents[name]
            self._parents[name] = self._parents.get(parent, parent)
            name = parent
        return name

    def join(self, name: str, other: str) -> None:
        if (root := self.root(name)) != (other := self.root(other)):
            self._parents[root] = other
