"""Decode many files, here, in helpers or on an executor, with a progress bar if it takes long."""

from __future__ import annotations

import re
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import closing
from typing import Any

from nbtasks.core.text import storable
from nbtasks.logs.decoding import opening
from nbtasks.logs.decoding.decode import NOT_A_LOG, decode_file
from nbtasks.logs.files.helpers import Helpers, worth_starting
from nbtasks.logs.files.sources import Stamp, is_named_like_a_log
from nbtasks.logs.formats import archive
from nbtasks.logs.limits import MIB
from nbtasks.logs.rows import Decoded, Problem, pack

PROGRESS_AFTER_SECONDS = 1.5
_BATCH_BYTES = 16 * MIB
# Batches enough to keep the workers busy, while results that wait for their turn stay few.
_IN_FLIGHT_ON_EXECUTOR, _IN_FLIGHT_HERE = 512, 32

Batch = list[tuple[str, Stamp]]


def decode_all(
    files: Mapping[str, Stamp], executor: Executor | None
) -> Iterator[tuple[str, Decoded]]:
    """Each file with its rows, in the order given."""
    began, done, bar = time.monotonic(), 0, None
    try:
        with closing(_decoded(files, executor)) as results:
            for path, decoded in zip(files, results, strict=True):
                done += files[path][0]
                if bar is not None:
                    bar.update(files[path][0])
                elif time.monotonic() - began > PROGRESS_AFTER_SECONDS:
                    bar = _progress_bar(done, sum(stamp[0] for stamp in files.values()))
                yield path, decoded
    finally:
        if bar is not None:
            bar.close()


def decode_path(path: str) -> Decoded:
    if not is_named_like_a_log(path):
        try:
            with open(path, "rb") as file:
                start = file.read(4096)
        except OSError:
            return decode_file(path)
        if start.startswith(b"PAR1"):
            return archive.read_rows(path)
        is_packed = start.startswith((opening.GZIP_MAGIC, opening.ZSTD_MAGIC))
        is_json = re.search(rb'\{\s*"', start) or opening.wide_encoding(start[:4])
        if start.strip() and not is_packed and not is_json:
            return Decoded(storable(path), pack([]), [], [Problem(None, NOT_A_LOG)], False)
    return decode_file(path)


def decode_batch(batch: Batch) -> list[Decoded]:
    """The stamps make the arguments differ when a file does, as Dask reuses equal calls."""
    return [decode_path(path) for path, _ in batch]


def _decoded(
    files: Mapping[str, Stamp], executor: Executor | None
) -> Generator[Decoded, None, None]:
    if executor is not None:
        yield from _in_order(
            files, lambda batch: executor.submit(decode_batch, batch), _IN_FLIGHT_ON_EXECUTOR
        )
    elif count := worth_starting([stamp[0] for stamp in files.values()]):
        with closing(Helpers(count)) as helpers:
            yield from _in_order(
                files, lambda batch: helpers.submit([path for path, _ in batch]), _IN_FLIGHT_HERE
            )
    else:
        yield from map(decode_path, files)


def _in_order(
    files: Mapping[str, Stamp], submit: Callable[[Batch], Future[Any]], in_flight: int
) -> Iterator[Decoded]:
    waiting: deque[tuple[Batch, Future[Any]]] = deque()

    def oldest() -> list[Decoded]:
        batch, future = waiting.popleft()
        return future.result() or decode_batch(batch)

    try:
        for batch in _batches(files):
            waiting.append((batch, submit(batch)))
            if len(waiting) >= in_flight:
                yield from oldest()
        while waiting:
            yield from oldest()
    finally:
        for _, future in waiting:
            future.cancel()


def _batches(files: Mapping[str, Stamp]) -> Iterator[Batch]:
    # A small read is still split, so that every worker gets a share.
    target = min(_BATCH_BYTES, sum(stamp[0] for stamp in files.values()) // 16)
    batch: Batch = []
    size = 0
    for path, stamp in files.items():
        batch.append((path, stamp))
        size += stamp[0]
        if size >= target:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _progress_bar(done: int, total: int) -> Any:
    from tqdm.auto import tqdm

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown: dict[str, Any] = {"desc": "Reading logs", "unit": "B", "unit_scale": True}
    return tqdm(total=total, initial=done, leave=False, disable=not is_watched, **shown)
