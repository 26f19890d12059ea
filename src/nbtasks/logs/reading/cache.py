"""A private cache of each source's decoded files and finished tables.

Each of the two is kept as a main file and a small one of recent changes, so that a session that
grew does not rewrite everything. Whatever is stale, damaged or unwritable is worked out again.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Literal

import msgspec
import platformdirs
from msgspec import Raw, Struct, msgpack

from nbtasks.core import __version__
from nbtasks.core.files import DRAFT_SUFFIX, atomic_write
from nbtasks.logs.history.session_groups import Links, links_of
from nbtasks.logs.limits import MIB
from nbtasks.logs.reading.sources import Stamp
from nbtasks.logs.rows import Decoded, Part

_split = msgpack.Decoder(list[Raw]).decode
unpack_part = msgpack.Decoder(Part).decode
Kind = Literal["rows", "recent-rows", "tables", "recent-tables"]
MAX_BYTES = 1024 * MIB
MAX_FILES = 400
# Recent changes join the main file when they pass this share of it.
RECENT_SHARE = 1 / 8
_ABANDONED_SECONDS = 3600


class LogFile(Struct, array_like=True, dict=True):
    decoded: Decoded
    links: list[Links]
    stamp: Stamp = (0, 0, 0, 0)
    # Two quick writes can leave the same stamp, so a file that just changed gets a checksum too.
    checksum: int | None = None

    @classmethod
    def of(cls, decoded: Decoded, stamp: Stamp = (0, 0, 0, 0)) -> LogFile:
        parts = decoded.parts()
        if len(parts) == 1:
            decoded.with_spare(parts)
        packed = map(bytes, _split(decoded.packed))
        return cls(decoded, list(map(links_of, parts, packed)), stamp)

    def parts(self, places: list[int]) -> list[Part]:
        """A copy of its own for each caller, since merging changes parts in place."""
        if len(places) == len(self.links):
            return self.decoded.parts()
        return [unpack_part(self.packed_parts[place]) for place in places]

    @cached_property
    def packed_parts(self) -> list[Raw]:
        return _split(self.decoded.packed)


class Cache:
    def __init__(self, paths: tuple[str, ...]) -> None:
        self._folder = Path(platformdirs.user_cache_dir("nbtasks"), "logs")
        self._name = hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()[:24]

    def load(self, kind: Kind, key: bytes = b"") -> bytes:
        """What was saved under this key, or nothing."""
        path, header = self._folder / f"{self._name}.{kind}", code_version() + key
        try:
            with open(path, "rb", buffering=0) as file:
                if file.read(len(header)) != header:
                    return b""
                checksum, body = file.read(4), file.read()
            os.utime(path)  # The least recently used goes first.
        except OSError:
            return b""
        return body if checksum == zlib.crc32(body).to_bytes(4) else b""

    def save(self, kind: Kind, write: Callable[[IO[bytes]], object], key: bytes = b"") -> None:
        """Saving a main file removes the recent changes, which it includes."""
        path, header = self._folder / f"{self._name}.{kind}", code_version() + key
        with contextlib.suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with atomic_write(path, private=True, durable=False) as file:
                start = file.seek(len(header) + 4)
                write(file)
                if file.tell() > MAX_BYTES // 2:
                    raise OSError(errno.EFBIG, "It would crowd everything else out.")
                file.seek(start)
                total = _checksum_of_rest(file)
                file.seek(0)
                file.write(header + total.to_bytes(4))
            path.with_suffix(f".recent-{kind}").unlink(missing_ok=True)
            self._prune()

    def _prune(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        room, places = MAX_BYTES, MAX_FILES
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if path.suffix == DRAFT_SUFFIX:
                is_kept = time.time() - status.st_mtime < _ABANDONED_SECONDS
            else:
                room, places = room - status.st_size, places - 1
                is_kept = room >= 0 and places >= 0
            if not is_kept:
                path.unlink(missing_ok=True)


@cache
def code_version() -> bytes:
    """A digest of the code that makes rows and tables, so that any change empties the cache."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{__version__} {msgspec.__version__}".encode())
    for folder in ("core", "frames", "logs", "meter"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def is_fresh(stamp: Stamp) -> bool:
    changed = max(stamp[1], stamp[2])
    tick = 2.5 if changed % 10**9 == 0 else 0.05  # Some file systems count whole seconds.
    return abs(time.time() - changed / 1e9) < tick


def checksum(path: str) -> int:
    try:
        with open(path, "rb") as file:
            return _checksum_of_rest(file)
    except OSError:
        return 0


def _checksum_of_rest(file: IO[bytes]) -> int:
    total = 0
    while data := file.read(MIB):
        total = zlib.crc32(data, total)
    return total
