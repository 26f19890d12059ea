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
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO

import msgspec
import platformdirs

from nbtasks import __version__
from nbtasks.logs.files.sources import Stamp
from nbtasks.logs.limits import MIB
from nbtasks.logs.rows import Decoded

Writer = Callable[[IO[bytes]], object]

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
        try:
            return msgspec.msgpack.decode(self._load("rows", b""), type=dict[bytes, Entry])
        except msgspec.MsgspecError:
            return {}

    def save_rows(self, entries: dict[bytes, Entry]) -> None:
        self._save("rows", b"", lambda file: file.write(msgspec.msgpack.encode(entries)))

    def load_tables(self, key: bytes) -> bytes:
        """What was saved under this key, or nothing."""
        return self._load("tables", key)

    def save_tables(self, key: bytes, write: Writer) -> None:
        self._save("tables", key, write)

    def _load(self, kind: str, key: bytes) -> bytes:
        path, header = self._folder / f"{self._name}.{kind}", decoder_version() + key
        try:
            with open(path, "rb", buffering=0) as file:
                if file.read(len(header)) != header:
                    return b""
                checksum, body = file.read(4), file.read()
            os.utime(path)  # The least recently used goes first.
        except OSError:
            return b""
        return body if checksum == zlib.crc32(body).to_bytes(4) else b""

    def _save(self, kind: str, key: bytes, write: Writer) -> None:
        header = decoder_version() + key
        with contextlib.suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            handle, unfinished = tempfile.mkstemp(".part", dir=self._folder)
            try:
                with open(handle, "w+b") as file:
                    start = file.seek(len(header) + 4)
                    write(file)
                    size = file.tell()
                    file.seek(start)
                    total = _checksum_of_rest(file)
                    file.seek(0)
                    file.write(header + total.to_bytes(4))
                if size <= MAX_BYTES // 2:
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
