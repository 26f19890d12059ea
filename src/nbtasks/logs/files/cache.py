"""A private cache of decoded rows and finished tables, two files for each source.

It only saves time. Whatever is stale, damaged or unwritable is worked out again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import time
import zlib
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from nbtasks import __version__
from nbtasks.logs.files.sources import Stamp
from nbtasks.logs.limits import MIB
from nbtasks.logs.rows import Decoded

T = TypeVar("T")

MAX_BYTES = 1024 * MIB
MAX_FILES = 200
_ABANDONED_SECONDS = 3600


class Entry(msgspec.Struct, array_like=True):
    stamp: Stamp
    decoded: Decoded
    # A file can change twice within one tick of its clock, so a fresh one is known by content.
    checksum: int | None = None


class Cache:
    def __init__(self, paths: tuple[str, ...]) -> None:
        self._folder = Path(platformdirs.user_cache_dir("nbtasks"), "logs")
        self._name = hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()[:24]

    def load_rows(self) -> dict[bytes, Entry]:
        return self._load("rows", b"", dict[bytes, Entry]) or {}

    def save_rows(self, entries: dict[bytes, Entry]) -> None:
        self._save("rows", b"", entries)

    def load_tables(self, key: bytes) -> dict[str, bytes] | None:
        return self._load("tables", key, dict[str, bytes])

    def save_tables(self, key: bytes, tables: dict[str, memoryview]) -> None:
        self._save("tables", key, tables)

    def _load(self, kind: str, key: bytes, shape: type[T]) -> T | None:
        path, header = self._folder / f"{self._name}.{kind}", decoder_version() + key
        try:
            with open(path, "rb", buffering=0) as file:
                if file.read(len(header)) != header:
                    return None
                checksum, body = file.read(4), file.read()
            if checksum != zlib.crc32(body).to_bytes(4):
                return None
            os.utime(path)  # The least recently used goes first.
            return msgspec.msgpack.decode(body, type=shape)
        except (OSError, msgspec.MsgspecError):
            return None

    def _save(self, kind: str, key: bytes, value: object) -> None:
        body = msgspec.msgpack.encode(value)
        if len(body) > MAX_BYTES // 2:
            return
        with contextlib.suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            handle, unfinished = tempfile.mkstemp(".part", dir=self._folder)
            try:
                with open(handle, "wb") as file:
                    file.write(decoder_version() + key + zlib.crc32(body).to_bytes(4))
                    file.write(body)
                os.replace(unfinished, self._folder / f"{self._name}.{kind}")
            finally:
                Path(unfinished).unlink(missing_ok=True)
            self._prune()

    def _prune(self) -> None:
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        room, places = MAX_BYTES, MAX_FILES
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if path.suffix == ".part":
                is_kept = time.time() - status.st_mtime < _ABANDONED_SECONDS
            else:
                room, places = room - status.st_size, places - 1
                is_kept = room >= 0 and places >= 0
            if not is_kept:
                path.unlink(missing_ok=True)


@cache
def decoder_version() -> bytes:
    """A digest of the code that makes rows and tables, so no change to it can be forgotten."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{__version__} {msgspec.__version__}".encode())
    for folder in ("core", "frames", "logs"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def is_fresh(stamp: Stamp) -> bool:
    changed = max(stamp[1], stamp[2])
    tick = 2.5 if changed % 10**9 == 0 else 0.05  # Some file systems count whole seconds.
    return abs(time.time() - changed / 1e9) < tick


def checksum(path: str) -> int:
    total = 0
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        while data := file.read(MIB):
            total = zlib.crc32(data, total)
    return total
