"""Write logs to a Parquet archive in bounded memory, adding to what it already holds.

Decoded files wait on disk. Whole groups of sessions are then read back, a batch at a
time, so memory follows the size of a batch and not that of the logs.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from msgspec.structs import replace

from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import mask_data
from nbtasks.frames.schema import LOG_FRAMES
from nbtasks.logs.contents import LogContents
from nbtasks.logs.formats import archive
from nbtasks.logs.history.merge import rows_of
from nbtasks.logs.history.session_groups import (
    Group,
    PartSource,
    Selection,
    find_groups,
    in_batches,
)
from nbtasks.logs.limits import MIB
from nbtasks.logs.options import Options
from nbtasks.logs.reading.cache import LogFile, unpack_part
from nbtasks.logs.reading.snapshot import take_snapshot
from nbtasks.logs.reading.sources import (
    ProblemRow,
    Sources,
    check_found,
    find_files,
    problems_of,
    refuse_problems,
)
from nbtasks.logs.reading.workers import read_files
from nbtasks.logs.rows import Part
from nbtasks.logs.tables.table_set import TableSet, problems_table
from nbtasks.logs.text.reader import Lines, by_file, said

# Packed rows read back at once: about 400 MB of transcripts.
BATCH_BYTES = 8 * MIB
_WORK_PREFIX = ".nbtasks-export-"


class Written(NamedTuple):
    sessions: int
    added: int
    problems: list[ProblemRow]


def write_archive(
    sources: Sources, folder: Path, options: Options, *, strict: bool = False, text: bool = False
) -> Written:
    """The filters choose what is added. What the archive already holds always stays."""
    folder = Path(os.path.abspath(folder))
    is_new = _check_target(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with (
            FileLock(folder / ".lock"),  # Exports to one archive queue.
            tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=folder) as work,
        ):
            for abandoned in set(folder.glob(f"{_WORK_PREFIX}*")) - {Path(work)}:
                shutil.rmtree(abandoned, ignore_errors=True)
            with open(Path(work, "rows"), "w+b") as file:
                written = _stage(sources, folder, Path(work), file, options)
            if strict:
                refuse_problems(written.problems)
            if text:
                _keep_text(sources, options, Path(work))
                archive.publish_text(Path(work), folder)
            _publish(Path(work), folder)
            return written
    except BaseException:
        if is_new and not (folder / archive.MARKER).exists():
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _keep_text(sources: Sources, options: Options, work: Path) -> None:
    """Write the masked text of the sessions, from the logs that the read has."""
    reader = LogContents(take_snapshot(sources, options, wants_tables=False)).text_reader()
    for sessions in reader.batches():
        for path, places in by_file((s, [*said(s), *s.part.calls]) for s in sessions).items():
            found = reader.fetch(path, places, Lines()) if reader.is_read(path) else ()
            texts = (replace(text, value=mask_data(text.value)) for _, text in found)
            if (first := next(texts, None)) is not None:
                archive.append_text(archive.text_file_for(work, path), chain([first], texts))
    reader.warn()


def _check_target(folder: Path) -> bool:
    if (folder / archive.MARKER).exists():
        archive.check_version(str(folder))
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise InvalidInput(f"{folder} exists and is not an nbtasks archive. Choose another path.")
    return not folder.exists()


class _SpilledFile:
    """A file whose parts wait on disk."""

    def __init__(self, file: LogFile, spill: IO[bytes]) -> None:
        self.links, self._spill = file.links, spill
        self._offsets = list(accumulate(map(spill.write, file.packed_parts), initial=spill.tell()))
        parts = file.decoded.parts()
        self.starts = [next((row.time for row in rows_of(p) if row.time), None) for p in parts]

    def parts(self, places: list[int]) -> list[Part]:
        parts = []
        for place in places:
            self._spill.seek(self._offsets[place])
            parts.append(unpack_part(self._spill.read(self.links[place].size)))
        return parts


def _stage(
    sources: Sources, folder: Path, work: Path, spill: IO[bytes], options: Options
) -> Written:
    files, problems = _spill_sources(sources, folder, spill)
    held: set[str] = set()
    for path in sorted((folder / archive.ROWS).glob("*.parquet")):
        decoded = archive.Archive.decode(str(path))
        if decoded.problems:
            reason = decoded.problems[0].reason
            raise InvalidInput(f"{path}: {reason} Restore it, or move it out of the archive.")
        files.append(_SpilledFile(LogFile.of(decoded), spill))
        held.update(decoded.sessions)
    run, total = uuid.uuid4().hex[:8], 0
    (work / archive.ROWS).mkdir()
    for number, (month, groups) in enumerate(_batches(files, options)):
        chosen = {group.key: _select(group, held, options) for group in groups}
        if sessions := [session for kept in chosen.values() for session in kept.sessions()]:
            archive.write_rows(str(work / archive.ROWS / f"{run}-{number:05}.parquet"), sessions)
            order = {session.session: place for place, session in enumerate(sessions)}
            tables = TableSet.combine([TableSet.build(chosen, options.prices)], chosen, order)
            _write_frames(tables, work, month, number)
            total += len(sessions)
    if not total:
        _write_frames(TableSet.build({}, {}), work, "unknown", 0)
    _write_table(problems_table(problems), work / "problems" / "part-00000.parquet")
    return Written(total, max(0, total - len(held)), problems)


def _spill_sources(
    sources: Sources, folder: Path, spill: IO[bytes]
) -> tuple[list[_SpilledFile], list[ProblemRow]]:
    found = find_files(sources)
    fresh = {path: s for path, s in found.items() if not path.startswith(f"{folder}{os.sep}")}
    places, has_logs = {path: place for place, path in enumerate(fresh)}, len(fresh) < len(found)
    read = ((places[p], file) for result in read_files(fresh) for p, file in result.files.items())
    kept = {}
    for place, file in chain(read, enumerate(map(LogFile.of, sources.consumed), len(fresh))):
        kept[place] = _SpilledFile(file, spill), problems_of(file.decoded, sources)
        has_logs |= file.decoded.has_work
    problems = [row for place in sorted(kept) for row in kept[place][1]]
    check_found(sources, has_logs, problems)
    return [kept[place][0] for place in sorted(kept)], problems


def _batches(files: list[_SpilledFile], options: Options) -> Iterator[tuple[str, list[Group]]]:
    starts: dict[PartSource, list[float | None]] = {file: file.starts for file in files}
    months: dict[str, list[Group]] = {}
    for group in find_groups(files, options.shared_lists):
        times = (starts[file][place] for file, places in group.members for place in places)
        start = min(filter(None, times), default=None)
        month = f"{datetime.fromtimestamp(start, UTC):%Y-%m}" if start else "unknown"
        months.setdefault(month, []).append(group)
    for month, groups in sorted(months.items()):
        yield from ((month, batch) for batch in in_batches(groups, BATCH_BYTES))


def _select(group: Group, held: set[str], options: Options) -> Selection:
    history = group.history(options.shared_lists)
    for session in history.sessions:
        archive.mask_rows(session)
    chosen = held.intersection(group.names()).union(history.select(options).starts)
    # A shared list's tasks need all the sessions that worked on it.
    lists = {history[name].list_name for name in chosen if name in history} - {None}
    kept = [s for s in history.sessions if s.session in chosen or s.list_name in lists]
    return Selection(history, {session.session: history.time_range(session)[0] for session in kept})


def _write_frames(tables: TableSet, work: Path, month: str, number: int) -> None:
    for name in LOG_FRAMES.keys() - {"problems"}:
        path = work / name / f"month={month}" / f"part-{number:05}.parquet"
        _write_table(tables.table(name).select([c.name for c in LOG_FRAMES[name][1]]), path)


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
