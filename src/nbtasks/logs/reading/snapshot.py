"""A source's decoded files and tables at one moment, reading only what is new and not filtered."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import IO, TYPE_CHECKING

from msgspec import MsgspecError, msgpack

from nbtasks.logs.decoding.format import Peek
from nbtasks.logs.formats import all_formats
from nbtasks.logs.history.merge import is_list_name
from nbtasks.logs.history.session_groups import (
    Group,
    History,
    Selection,
    find_groups,
    in_batches,
    link_tasks,
)
from nbtasks.logs.options import Options
from nbtasks.logs.reading import cache
from nbtasks.logs.reading.cache import RECENT_SHARE, Cache, LogFile
from nbtasks.logs.reading.decode import decode_file
from nbtasks.logs.reading.sources import ProblemRow, Sources, Stamp, find_files, problems_of
from nbtasks.logs.reading.workers import TABULATED_BYTES, read_files

if TYPE_CHECKING:
    from nbtasks.logs.tables.table_set import TableSet

_PEEK_BYTES = 1 << 15
# Timestamps can go back a little, so the first and last lines may not have the extremes.
_MARGIN = 3600.0
_DIGEST_BYTES = 32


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
    def times(self) -> tuple[float, float]:
        return min(self.starts) - _MARGIN, max(self.ends) + _MARGIN

    @property
    def place(self) -> str:
        return os.path.dirname(min(self.paths, key=len))


def _ruled_out(paths: Iterable[str], options: Options) -> dict[str, list[str]]:
    """The files of each session that cannot pass the filters or affect one that does.

    Only the two ends of each file are read, so that the rest need not be decoded.
    """
    sessions: dict[str, _SessionFiles] = {}
    for path in paths:
        folder, name = os.path.split(path)
        if name.endswith(".jsonl"):
            found = _peek(path) or Peek({name.removesuffix(".jsonl")}, None, None, set(), False)
            for session in found.sessions:
                sessions.setdefault(session, _SessionFiles()).add(path, found)
        elif name.removesuffix(".json").isdecimal() and is_list_name(os.path.basename(folder)):
            return {}  # Any session may have worked on this shared list.
    shared = {member for members in options.shared_lists.values() for member in members}
    out: dict[str, _SessionFiles] = {}
    kept_starts: dict[str, list[float]] = {}
    for session, files in sessions.items():
        if files.is_unclear or session in shared or options.admits(files.times, files.folders):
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


def _peek(path: str) -> Peek | None:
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


@dataclass(eq=False)
class SourceSnapshot:
    sources: Sources
    options: Options
    stamps: dict[str, Stamp]
    by_path: dict[str, LogFile]  # Without the files that a filter ruled out.
    consumed: list[LogFile]
    # Work that need not be done again, for groups whose keys still match.
    tables: list[TableSet] = field(default_factory=list)
    histories: dict[bytes, History] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[LogFile]:
        return [*self.by_path.values(), *self.consumed]

    @cached_property
    def groups(self) -> list[Group]:
        return find_groups(self.files, self.options.shared_lists)

    @cached_property
    def group_of(self) -> dict[str, Group]:
        return {name: group for group in self.groups for name in group.names()}

    @cached_property
    def order(self) -> dict[str, int]:
        """Breaks ties between sessions: the order read, with task folders last."""
        parts = [links for file in self.files for links in file.links]
        parts.sort(key=lambda links: links.is_folder)
        return {name: n for n, name in enumerate(dict.fromkeys(p.session for p in parts))}

    def history(self, group: Group, *, keep: bool = True) -> History:
        history = self.histories.get(group.key) or group.history(self.options.shared_lists)
        return self.histories.setdefault(group.key, history) if keep else history

    def select(self, group: Group) -> Selection:
        """The group's sessions that pass the filters. Its history is not kept."""
        return self.history(group, keep=False).select(self.options)

    def problems(self) -> list[ProblemRow]:
        return [row for file in self.files for row in problems_of(file.decoded, self.sources)]

    def refreshed(self) -> SourceSnapshot:
        """The source as it is now, reading only new files and the new bytes of grown ones."""
        stamps = find_files(self.sources)
        if stamps == self.stamps:
            return self
        files = {}
        for path, stamp in stamps.items():
            known = self.by_path.get(path)
            if self.stamps.get(path) == stamp:
                files.update({path: known} if known else {})
            elif known and known.stamp[3] == stamp[3] and known.stamp[0] < stamp[0]:
                files[path] = LogFile.of(decode_file(path, known.decoded), stamp)
            elif known or path not in self.stamps:
                files[path] = LogFile.of(decode_file(path), stamp)
            else:  # A file that a filter ruled out has changed, so its whole session may count.
                return take_snapshot(self.sources, self.options)
        later = replace(self, stamps=stamps, by_path=files)
        keys = (group.key for group in later.groups)
        later.histories = {key: self.histories[key] for key in keys if key in self.histories}
        return later


def take_snapshot(
    sources: Sources,
    options: Options,
    store: Cache | None = None,
    executor: Executor | None = None,
    *,
    wants_tables: bool = True,
) -> SourceSnapshot:
    stamps, stored = find_files(sources), _StoredFiles(store)
    files: dict[str, LogFile] = {}
    tables = []

    def load(paths: list[str]) -> None:
        files.update({path: file for path in paths if (file := stored.get(path, stamps[path]))})
        missing = {path: stamps[path] for path in paths if path not in files}
        for result in read_files(missing, executor, options if wants_tables else None):
            for path, file in result.files.items():
                files[path] = stored.add(path, file)
            if result.tables:
                tables.append(result.tables)

    consumed = list(map(LogFile.of, sources.consumed))
    skipped = _ruled_out(stamps, options) if options.is_filtered else {}
    unread = {path for paths in skipped.values() for path in paths}
    load([path for path in stamps if path not in unread])
    if skipped:  # Another file may tell more of a skipped session, and sessions are kept whole.
        named = {name for file in (*files.values(), *consumed) for name in file.decoded.sessions}
        load([path for session in sorted(named & skipped.keys()) for path in skipped[session]])
    for file in link_tasks(list(files.values())):
        stored.add(file.decoded.path, file)
    stored.save(stamps)
    ordered = {path: files[path] for path in stamps if path in files}
    return SourceSnapshot(sources, options, stamps, ordered, consumed, tables)


class _StoredFiles:
    """The cache's decoded files during one read."""

    def __init__(self, store: Cache | None) -> None:
        self._store, self._is_changed = store, False
        self._main, self._recent = self._load("rows"), self._load("recent-rows")
        self._checksums: dict[str, int | None] = {}

    def get(self, path: str, stamp: Stamp) -> LogFile | None:
        if self._store is None:
            return None
        key = os.fsencode(path)
        file = self._recent.get(key) or self._main.get(key)
        if file is None or file.stamp != stamp:
            self._checksums[path] = cache.checksum(path) if cache.is_fresh(stamp) else None
            return None
        if file.checksum is not None:
            is_fresh = cache.is_fresh(stamp)
            self._checksums[path] = cache.checksum(path)
            if file.checksum != self._checksums[path]:
                return None
            if not is_fresh:
                self._checksums[path] = None
                self.add(path, file)
        return file

    def add(self, path: str, file: LogFile) -> LogFile:
        if self._store and all(p.kind != "unreadable" for p in file.decoded.problems):
            file.checksum = self._checksums.get(path)
            self._recent[os.fsencode(path)], self._is_changed = file, True
        return file

    def save(self, stamps: dict[str, Stamp]) -> None:
        if self._store is None:
            return
        kept = self._main | self._recent
        gone = kept.keys() - set(map(os.fsencode, stamps))
        if gone or (self._is_changed and _size(self._recent) >= RECENT_SHARE * _size(self._main)):
            kept = {key: file for key, file in kept.items() if key not in gone}
            self._store.save("rows", lambda file: file.write(msgpack.encode(kept)))
        elif self._is_changed:
            self._store.save("recent-rows", lambda file: file.write(msgpack.encode(self._recent)))

    def _load(self, kind: cache.Kind) -> dict[bytes, LogFile]:
        try:
            stored = self._store.load(kind) if self._store else b""
            return msgpack.decode(stored, type=dict[bytes, LogFile])
        except MsgspecError:
            return {}


def _size(files: dict[bytes, LogFile]) -> int:
    return sum([len(file.decoded.packed) for file in files.values()])


def assemble(
    snapshot: SourceSnapshot,
    groups: list[Group],
    select: Callable[[Group], Selection],
    ready: list[TableSet],
    *,
    keeps_rows: bool = False,
) -> TableSet:
    """The tables of these groups. Only the groups that no ready set covers are built.

    Where the caller keeps their rows anyway, each table waits until it is asked for.
    """
    from nbtasks.logs.tables.table_set import TableSet

    prices, covered = snapshot.options.prices, {k for t in ready for k in t.contents.groups}
    batches = in_batches((g for g in groups if g.key not in covered), TABULATED_BYTES)
    built = (TableSet.build({g.key: select(g) for g in batch}, prices) for batch in batches)
    sets = [tables if keeps_rows else tables.finished() for tables in chain(ready, built)]
    sets = sets or [TableSet.build({}, prices)]
    return TableSet.combine(sets, {group.key for group in groups}, snapshot.order)


def whole_read(snapshot: SourceSnapshot, store: Cache | None) -> TableSet:
    from nbtasks.logs.tables.table_set import TableSet

    if store is None:
        return assemble(snapshot, snapshot.groups, snapshot.select, snapshot.tables)
    key, digest = _options_key(snapshot), _digest(snapshot)
    main, recent = store.load("tables", key), store.load("recent-tables", key)
    stored = [TableSet.read(memoryview(data)[_DIGEST_BYTES:]) for data in (main, recent) if data]
    if main.startswith(digest):
        return stored[0]
    base = stored[:1] if main else []
    in_main = {key for tables in base for key in tables.contents.groups}
    new = [group for group in snapshot.groups if group.key not in in_main]
    changes = assemble(snapshot, new, snapshot.select, stored[len(base) :] + snapshot.tables)
    snapshot.tables = []  # So that each of them is freed once it is copied.
    keys = {group.key for group in snapshot.groups}
    tables = TableSet.combine([*base, changes], keys, snapshot.order) if main else changes
    if main and recent.startswith(digest):
        return tables
    is_small = sum(g.size for g in new) < RECENT_SHARE * sum(g.size for g in snapshot.groups)
    # What a removed log said does not stay in the cache.
    is_kept = main and all(name in snapshot.order for name, _, _ in stored[0].contents.sessions)
    is_recent = is_small and is_kept
    saved = changes if is_recent else tables

    def write(file: IO[bytes]) -> None:
        file.write(digest)
        saved.write(file)

    store.save("recent-tables" if is_recent else "tables", write, key)
    return tables


def _options_key(snapshot: SourceSnapshot) -> bytes:
    """Names all that the tables are made from, besides the rows and our own code."""
    prices = importlib.util.find_spec("genai_prices")
    installed = os.stat(prices.origin).st_ctime_ns if prices and prices.origin else 0
    return hashlib.sha256(ascii((snapshot.options, installed)).encode()).digest()


def _digest(snapshot: SourceSnapshot) -> bytes:
    """Names all the rows, so that a read of unchanged logs need not even find its groups."""
    digests = [links.digest for file in snapshot.files for links in file.links]
    return hashlib.sha256(b"".join(digests)).digest()
