"""Write logs to a Parquet archive in bounded memory, adding to what it already holds.

Decoded files wait on disk. Sessions that bear on one another are then read back together, a
batch at a time, so memory follows the size of a batch and not that of the logs.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nbtasks.core.errors import InvalidInput
from nbtasks.frames.schema import LOG_FRAMES
from nbtasks.logs.files.decoding_run import decode_all
from nbtasks.logs.files.snapshot import ProblemRow, problems_of
from nbtasks.logs.files.sources import Sources, find_files
from nbtasks.logs.formats import archive
from nbtasks.logs.history.history import History
from nbtasks.logs.history.merge import rows_of
from nbtasks.logs.history.relatives import related_sessions
from nbtasks.logs.limits import MIB
from nbtasks.logs.options import Options
from nbtasks.logs.read import check_found, refuse_problems
from nbtasks.logs.rows import Part, pack, unpack
from nbtasks.logs.tables.table_set import TableSet, problems_table

# Packed rows read back at once: about 400 MB of transcripts.
BATCH_BYTES = 8 * MIB
_WORK_PREFIX = ".nbtasks-export-"


class Written(NamedTuple):
    sessions: int
    added: int
    problems: list[ProblemRow]


def write_archive(
    sources: Sources, folder: Path, options: Options, *, strict: bool = False
) -> Written:
    """The filters choose what is added. What the archive already holds always stays."""
    folder = Path(os.path.abspath(folder))
    is_new = _check_target(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with (
            _exclusive(folder),
            tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=folder) as work,
        ):
            for abandoned in set(folder.glob(f"{_WORK_PREFIX}*")) - {Path(work)}:
                shutil.rmtree(abandoned, ignore_errors=True)
            with open(Path(work, "rows"), "w+b") as file:
                written = _stage(sources, folder, Path(work), _Spill(file), options)
            if strict:
                refuse_problems(written.problems)
            _publish(Path(work), folder)
            return written
    except BaseException:
        if is_new and not (folder / archive.MARKER).exists():
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _check_target(folder: Path) -> bool:
    if (folder / archive.MARKER).exists():
        archive.check_version(str(folder))
    elif folder.is_file() or any(not name.startswith(".") for name in _names(folder)):
        raise InvalidInput(f"{folder} exists and is not an nbtasks archive. Choose another path.")
    return not folder.exists()


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


@contextlib.contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Queue exports to one archive. SQLite's lock works on every system and dies with us."""
    import sqlite3

    with contextlib.closing(sqlite3.connect(folder / ".lock", timeout=1)) as lock:
        while True:
            try:
                lock.execute("BEGIN EXCLUSIVE")
                break
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise OSError(str(error)) from error
        yield


class _Spill:
    """Parts on disk, with each one's session, file number, start and place."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, 0
        self.places: dict[str, list[tuple[int, int, int]]] = {}
        self.starts: dict[str, float] = {}

    def add(self, number: int, parts: list[Part]) -> None:
        for part in parts:
            size = self._file.write(pack([part]))
            self.places.setdefault(part.session, []).append((self._size, size, number))
            self._size += size
            if time := next((row.time for row in rows_of(part) if row.time), None):
                self.starts[part.session] = min(time, self.starts.get(part.session, time))

    def files(self, sessions: list[str]) -> list[list[Part]]:
        """These sessions' parts, file by file in the order first read."""
        files: dict[int, list[Part]] = {}
        for offset, size, number in sorted(chain(*map(self.places.__getitem__, sessions))):
            self._file.seek(offset)
            files.setdefault(number, []).extend(unpack(self._file.read(size)))
        return list(files.values())

    def parts(self) -> Iterator[Part]:
        for session in self.places:
            yield from chain(*self.files([session]))


def _stage(
    sources: Sources,
    folder: Path,
    work: Path,
    spill: _Spill,
    options: Options,
) -> Written:
    inside = f"{folder}{os.sep}"
    found = find_files(sources)
    fresh = {path: stamp for path, stamp in found.items() if not path.startswith(inside)}
    problems: list[ProblemRow] = []
    has_logs, number = len(fresh) < len(found), 0
    for decoded in chain((decoded for _, decoded in decode_all(fresh, None)), sources.consumed):
        spill.add(number := number + 1, decoded.parts())
        problems += problems_of(decoded, sources)
        has_logs |= decoded.has_work
    check_found(sources, has_logs, problems)
    held: set[str] = set()
    for path in sorted((folder / archive.ROWS).glob("*.parquet")):
        decoded = archive.read_rows(str(path))
        if decoded.problems:
            reason = decoded.problems[0].reason
            raise InvalidInput(f"{path}: {reason} Restore it, or move it out of the archive.")
        spill.add(number := number + 1, decoded.parts())
        held.update(decoded.sessions)
    run, total = uuid.uuid4().hex[:8], 0
    (work / archive.ROWS).mkdir()
    for number, (month, names) in enumerate(_batches(spill, options)):
        history = History.of(spill.files(names), options.shared_lists)
        chosen = held.intersection(names) | {session.session for session in history.select(options)}
        # A shared list's tasks need all the sessions that worked on it.
        lists = {history[name].list_name for name in chosen if name in history} - {None}
        sessions = [s for s in history.sessions if s.session in chosen or s.list_name in lists]
        if sessions:
            archive.write_rows(str(work / archive.ROWS / f"{run}-{number:05}.parquet"), sessions)
            _write_frames(TableSet.build(history, sessions, options.prices), work, month, number)
            total += len(sessions)
    if not total:
        _write_frames(TableSet.build(History([]), [], {}), work, "unknown", 0)
    _write_table(problems_table(problems), work / "problems" / "part-00000.parquet")
    return Written(total, max(0, total - len(held)), problems)


def _batches(spill: _Spill, options: Options) -> Iterator[tuple[str, list[str]]]:
    months: dict[str, list[list[str]]] = {}
    for group in related_sessions(spill.parts, options.shared_lists):
        start = min((spill.starts[name] for name in group if name in spill.starts), default=None)
        month = f"{datetime.fromtimestamp(start, UTC):%Y-%m}" if start else "unknown"
        months.setdefault(month, []).append(group)
    for month, groups in sorted(months.items()):
        batch: list[str] = []
        size = 0
        for group in groups:
            batch += group
            size += sum(place[1] for name in group for place in spill.places[name])
            if size >= BATCH_BYTES or group is groups[-1]:
                yield month, batch
                batch, size = [], 0


def _write_frames(tables: TableSet, work: Path, month: str, number: int) -> None:
    for name in LOG_FRAMES.keys() - {"problems"}:
        path = work / name / f"month={month}" / f"part-{number:05}.parquet"
        _write_table(tables.table(name), path)


def _write_table(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, compression="zstd")


def _publish(work: Path, folder: Path) -> None:
    """New rows go in before old ones go out. A crash between leaves copies, which reads drop."""
    archive.write_marker(str(folder))
    (folder / archive.ROWS).mkdir(exist_ok=True)
    old = list((folder / archive.ROWS).glob("*.parquet"))
    for path in (work / archive.ROWS).iterdir():
        path.rename(folder / archive.ROWS / path.name)
    for path in old:
        path.unlink()
    for name in LOG_FRAMES:
        if (folder / name).exists():
            (folder / name).rename(work / f"old-{name}")
        (work / name).rename(folder / name)
