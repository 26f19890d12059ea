"""Read many files in batches: here, with workers or on an executor, and show progress.

Which files form a group is known only once they are decoded. So a batch keeps together the files
whose paths name one session, and its tables are built for the groups that it seems to hold. They
are used like cached ones: a group that turns out to reach further has another key, and is built
again from its rows.

Tables need Arrow, NumPy and the price list, which take as long to import as 100 MB takes to decode.
So unless the read is very large our own workers only decode, while this process imports those and
builds the tables.
"""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from nbtasks.logs.decoding.decode import decode_file
from nbtasks.logs.files.log_file import LogFile
from nbtasks.logs.files.sources import Stamp
from nbtasks.logs.files.worker_pool import WorkerPool, process_count
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.history.session_groups import find_groups
from nbtasks.logs.limits import MIB
from nbtasks.logs.options import Options

if TYPE_CHECKING:
    from nbtasks.logs.tables.table_set import TableSet

PROGRESS_AFTER_SECONDS = 1.5
# Packed rows whose tables are built at once: about 50 MB of transcripts.
TABULATED_BYTES = MIB
# With this much for each process, workers build their own tables.
TABLES_FROM_BYTES = 512 * MIB
# Bytes of logs in a batch that goes on to tables, and in one that is only decoded.
_BATCH_BYTES, _DECODED_BYTES = 32 * MIB, 4 * MIB
# Batches enough to keep the workers busy, while results that wait for their turn stay few.
_IN_FLIGHT_ON_EXECUTOR, _BYTES_IN_FLIGHT_PER_WORKER = 256, 256 * MIB

Stamps = Mapping[str, Stamp]


class Result(NamedTuple):
    files: dict[str, LogFile]
    tables: TableSet | None = None


def read_files(
    files: Stamps, executor: Executor | None = None, tables_for: Options | None = None
) -> Iterator[Result]:
    """Every file, in any order. With `tables_for`, a large read goes on to tables."""
    began, done, bar = time.monotonic(), 0, None
    try:
        with closing(_results(files, executor, tables_for)) as results:
            for result in results:
                done += sum(files[path][0] for path in result.files)
                if bar is not None:
                    bar.update(done - bar.n)
                elif time.monotonic() - began > PROGRESS_AFTER_SECONDS:
                    bar = _progress_bar(done, sum(stamp[0] for stamp in files.values()))
                yield result
    finally:
        if bar is not None:
            bar.close()


@gc_paused()
def read_batch(batch: Stamps, options: Options | None) -> Result:
    """A worker's job. The stamps also keep Dask from reusing its answer for a changed file."""
    files = {path: LogFile.of(decode_file(path), stamp) for path, stamp in batch.items()}
    return Result(files, _tables(list(files.values()), options) if options else None)


@gc_paused()
def _tables(files: list[LogFile], options: Options) -> TableSet:
    from nbtasks.logs.tables.table_set import TableSet

    groups = find_groups(files, options.shared_lists)
    chosen = {group.key: group.history(options.shared_lists).select(options) for group in groups}
    return TableSet.build(chosen, options.prices)


def _results(
    files: Stamps, executor: Executor | None, options: Options | None
) -> Generator[Result, None, None]:
    sizes = [stamp[0] for stamp in files.values()]
    if executor is not None:
        yield from _on_executor(executor, _batches(files, _BATCH_BYTES), options)
    elif (count := process_count(sizes)) == 1:
        here = (read_batch(batch, None) for batch in _batches(files, _DECODED_BYTES))
        yield from _with_tables(here, files, options) if options else here
    else:
        with closing(WorkerPool(count - 1)) as pool:
            if options and sum(sizes) < count * TABLES_FROM_BYTES:
                decoded = _beside_workers(pool, files, _DECODED_BYTES, None)
                yield from _with_tables(decoded, files, options)
            else:
                yield from _beside_workers(pool, files, _BATCH_BYTES, options)


def _with_tables(decoded: Iterator[Result], files: Stamps, options: Options) -> Iterator[Result]:
    """Builds tables between the results, which frees their unpacked rows, and in the last wait."""
    places = {path: place for place, path in enumerate(files)}
    held: dict[str, LogFile] = {}
    size, has_waited = 0, False
    for result in decoded:
        yield result
        held |= result.files
        size += sum(len(file.decoded.packed) for file in result.files.values())
        if held and (size >= TABULATED_BYTES or not (result.files or has_waited)):
            in_order = sorted(held, key=places.__getitem__)
            yield Result({}, _tables([held.pop(path) for path in in_order], options))
            size, has_waited = 0, not result.files


def _on_executor(
    executor: Executor, batches: list[Stamps], options: Options | None
) -> Iterator[Result]:
    waiting: deque[Future[Result]] = deque()
    try:
        for batch in batches:
            waiting.append(executor.submit(read_batch, batch, options))
            if len(waiting) >= _IN_FLIGHT_ON_EXECUTOR:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def _beside_workers(
    pool: WorkerPool, files: Stamps, batch_bytes: int, options: Options | None
) -> Iterator[Result]:
    """This process reads too. An empty result means that it is idle until a worker answers."""
    room = len(pool.processes) * _BYTES_IN_FLIGHT_PER_WORKER // batch_bytes
    left = deque(_batches(files, batch_bytes))
    given: deque[tuple[Future[Result], Stamps]] = deque()
    while left or given:
        while left and len(given) < room:
            batch = left.popleft()
            given.append((pool.submit(read_batch, batch, options), batch))
        if not given:  # No worker could be started.
            yield read_batch(left.popleft(), options)
            continue
        # Rather than wait, take back the first batch that no worker has begun.
        unbegun = (pair for pair in given if pair[0].cancel())
        future, batch = pair = given[0] if given[0][0].done() else next(unbegun, given[0])
        given.remove(pair)
        if not future.done():
            yield Result({})
        try:
            result = future.result()
        except (BrokenExecutor, CancelledError):
            result = read_batch(batch, options)
        yield result


def _batches(files: Stamps, batch_bytes: int) -> list[Stamps]:
    sessions: dict[str, list[str]] = {}
    for path in files:
        sessions.setdefault(_likely_session(path), []).append(path)
    # A small read is still split, so that every worker gets a share.
    target = min(batch_bytes, sum(stamp[0] for stamp in files.values()) // 16)
    numbers, size = {}, 0
    for paths in sessions.values():
        numbers.update(dict.fromkeys(paths, size // max(1, target)))
        size += sum(files[path][0] for path in paths)
    batches: dict[int, dict[str, Stamp]] = {}
    for path, stamp in files.items():  # A group's key depends on the order of its files.
        batches.setdefault(numbers[path], {})[path] = stamp
    return list(batches.values())


def _likely_session(path: str) -> str:
    """ID in `ID.jsonl`, `ID/subagents/…` and `ID/1.json`. A wrong guess only costs time."""
    folder, name = os.path.split(path.partition(f"{os.sep}subagents{os.sep}")[0])
    stem = name.partition(".")[0]
    return os.path.basename(folder) if stem.isdecimal() and name.endswith(".json") else stem


def _progress_bar(done: int, total: int) -> Any:
    from tqdm.auto import tqdm

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown: dict[str, Any] = {"desc": "Reading logs", "unit": "B", "unit_scale": True}
    return tqdm(total=total, initial=done, leave=False, disable=not is_watched, **shown)
