"""The decoded files of a source at one moment, and the way to the next moment."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from concurrent.futures import Executor
from typing import NamedTuple

from nbtasks.logs.decoding.decode import NOT_A_LOG, decode_file
from nbtasks.logs.files import cache
from nbtasks.logs.files.cache import Cache, Entry
from nbtasks.logs.files.decoding_run import decode_all, decode_path
from nbtasks.logs.files.skipping import ruled_out
from nbtasks.logs.files.sources import Sources, Stamp, find_files, is_named_like_a_log
from nbtasks.logs.options import Options
from nbtasks.logs.rows import Decoded

ProblemRow = tuple[str, int | None, str]


class Snapshot(NamedTuple):
    sources: Sources
    options: Options
    stamps: dict[str, Stamp]
    entries: dict[str, Entry]

    def files(self) -> list[Decoded]:
        return [*(entry.decoded for entry in self.entries.values()), *self.sources.consumed]

    def problems(self) -> list[ProblemRow]:
        return [row for decoded in self.files() for row in problems_of(decoded, self.sources)]

    def digest(self) -> bytes:
        """Names all that the tables are made from."""
        prices = importlib.util.find_spec("genai_prices")
        installed = os.stat(prices.origin).st_ctime_ns if prices and prices.origin else 0
        digest = hashlib.sha256(ascii((self.options, installed)).encode())
        for decoded in self.files():
            digest.update(decoded.packed)
        return digest.digest()

    def refreshed(self) -> Snapshot:
        """The source as it is now, reading only new files and the new bytes of grown ones."""
        stamps = find_files(self.sources)
        if stamps == self.stamps:
            return self
        entries = {}
        for path, stamp in stamps.items():
            known = self.entries.get(path)
            if self.stamps.get(path) == stamp:
                entries.update({path: known} if known else {})
            elif known and known.stamp[3] == stamp[3] and known.stamp[0] < stamp[0]:
                entries[path] = Entry(stamp, decode_file(path, known.decoded))
            elif known or path not in self.stamps:
                entries[path] = Entry(stamp, decode_path(path))
            else:  # A file that a filter ruled out has changed, so its whole session may count.
                return take(self.sources, self.options, None, None)
        return self._replace(stamps=stamps, entries=entries)


def take(
    sources: Sources, options: Options, store: Cache | None, executor: Executor | None
) -> Snapshot:
    stamps = find_files(sources)
    stored = store.load_rows() if store else {}
    entries: dict[str, Entry] = {}
    changes = 0

    def load(paths: list[str]) -> None:
        nonlocal changes
        missing = {}
        for path in paths:
            entry, stamp = stored.get(os.fsencode(path)), stamps[path]
            is_fresh = store is not None and cache.is_fresh(stamp)
            is_known = entry is not None and entry.stamp == stamp
            is_checked = entry is not None and is_known and entry.checksum is not None
            checksum = cache.checksum(path) if is_checked or (is_fresh and not is_known) else None
            if entry is None or not is_known or entry.checksum != checksum:
                missing[path] = checksum
                continue
            if is_checked and not is_fresh:
                entry.checksum, changes = None, changes + 1
            entries[path] = entry
        for path, decoded in decode_all({path: stamps[path] for path in missing}, executor):
            entries[path] = Entry(stamps[path], decoded, missing[path])
        changes += len(missing)

    skipped = ruled_out(stamps, options) if options.is_filtered else {}
    unread = {path for paths in skipped.values() for path in paths}
    load([path for path in stamps if path not in unread])
    # Another file may tell more of a skipped session, and sessions are selected whole.
    files = [*(entry.decoded for entry in entries.values()), *sources.consumed] if skipped else []
    named = {session for decoded in files for session in decoded.sessions}
    load([path for session in sorted(named & skipped.keys()) for path in skipped[session]])
    if store:
        current = {os.fsencode(path): entries.get(path) for path in stamps}
        if changes or not current.keys() >= stored.keys():
            kept = ((key, entry or stored.get(key)) for key, entry in current.items())
            store.save_rows({key: e for key, e in kept if e and _was_readable(e.decoded)})
    ordered = {path: entries[path] for path in stamps if path in entries}
    return Snapshot(sources, options, stamps, ordered)


def problems_of(decoded: Decoded, sources: Sources) -> list[ProblemRow]:
    """A folder holds all sorts of files. Only one that could be taken for a log is reported."""
    if not decoded.problems:
        return []
    is_bystander = not decoded.is_log and decoded.problems[0].reason == NOT_A_LOG
    is_asked_for = decoded.path in sources.paths or decoded in sources.consumed
    looks_like_one = is_named_like_a_log(decoded.path) and not sources.is_default
    if is_bystander and not is_asked_for and not looks_like_one:
        return []
    return [(decoded.path, problem.line, problem.reason) for problem in decoded.problems]


def _was_readable(decoded: Decoded) -> bool:
    return not any("cannot be read" in problem.reason for problem in decoded.problems[-1:])
