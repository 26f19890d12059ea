"""Group the sessions that must be read together: a fork and its parent, or users of one list.

A fork and its parent form a group, as do the users of one list. No group affects another, so a
group is the unit of merging, replay, tables and the cache. Groups are found from a few links that
each part leaves, without unpacking its rows. A needless link only makes a group larger.
"""

from __future__ import annotations

import hashlib
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from nbtasks.logs.history import merge, sharing
from nbtasks.logs.history.history import History
from nbtasks.logs.history.sharing import SharedLists, folder_name
from nbtasks.logs.rows import Part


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
        return History.of((file.parts(places) for file, places in self.members), given_lists)


def links_of(part: Part, packed: bytes) -> Links:
    names = (part.session, part.list_name, part.client_session, *sharing.teams_of(part))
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


def link_tasks(files: Sequence[PartSource]) -> list[PartSource]:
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
    return [zlib.crc32(f"{key} {text}".encode()) for key, text in sharing.task_keys(part)]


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
