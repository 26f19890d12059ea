"""The tables of a whole read: what the cache, workers or an earlier read built, and the rest."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

from nbtasks.logs.files.cache import RECENT_SHARE, Cache
from nbtasks.logs.files.parallel import TABULATED_BYTES
from nbtasks.logs.files.snapshot import Snapshot
from nbtasks.logs.history.history import Selection
from nbtasks.logs.history.session_groups import Group, in_batches

if TYPE_CHECKING:
    from nbtasks.logs.tables.table_set import TableSet

_DIGEST_BYTES = 32


def assemble(
    snapshot: Snapshot,
    groups: list[Group],
    select: Callable[[Group], Selection],
    ready: list[TableSet],
) -> TableSet:
    """The tables of these groups. Only those that no ready set covers are built."""
    from nbtasks.logs.tables.table_set import TableSet

    prices, covered = snapshot.options.prices, {k for t in ready for k in t.contents.groups}
    batches = in_batches((g for g in groups if g.key not in covered), TABULATED_BYTES)
    built = (TableSet.build({g.key: select(g) for g in batch}, prices) for batch in batches)
    sets = [*ready, *built] or [TableSet.build({}, prices)]
    return TableSet.combine(sets, {group.key for group in groups}, snapshot.order)


def whole_read(snapshot: Snapshot, store: Cache | None) -> TableSet:
    from nbtasks.logs.tables.table_set import TableSet

    def select(group: Group) -> Selection:
        return snapshot.history(group, keep=False).select(snapshot.options)

    if store is None:
        return assemble(snapshot, snapshot.groups, select, snapshot.tables)
    key, digest = _options_key(snapshot), _digest(snapshot)
    main, recent = store.load("tables", key), store.load("recent-tables", key)
    stored = [TableSet.read(memoryview(data)[_DIGEST_BYTES:]) for data in (main, recent) if data]
    if main.startswith(digest):
        return stored[0]
    tables = assemble(snapshot, snapshot.groups, select, stored + snapshot.tables)
    if main and recent.startswith(digest):
        return tables
    in_main = set(stored[0].contents.groups if main else ())
    new = {group.key: group.size for group in snapshot.groups if group.key not in in_main}
    is_small = sum(new.values()) < RECENT_SHARE * sum(group.size for group in snapshot.groups)
    # What a removed log said does not stay in the cache.
    is_recent = (
        main and is_small and all(s[0] in snapshot.order for s in stored[0].contents.sessions)
    )
    saved = TableSet.combine([tables], new, snapshot.order) if is_recent else tables

    def write(file: IO[bytes]) -> None:
        file.write(digest)
        saved.write(file)

    store.save("recent-tables" if is_recent else "tables", write, key)
    return tables


def _options_key(snapshot: Snapshot) -> bytes:
    """Names all that the tables are made from, besides the rows and our own code."""
    prices = importlib.util.find_spec("genai_prices")
    installed = os.stat(prices.origin).st_ctime_ns if prices and prices.origin else 0
    return hashlib.sha256(ascii((snapshot.options, installed)).encode()).digest()


def _digest(snapshot: Snapshot) -> bytes:
    """Names all the rows, so that a read of unchanged logs need not even find its groups."""
    digests = [links.digest for file in snapshot.files for links in file.links]
    return hashlib.sha256(b"".join(digests)).digest()
