"""Read many files in batches: here, in worker processes or on an executor, with progress.

`multiprocessing` would run the user's script again or fork a kernel that has threads. loky leaves
two tracker processes behind, and its workers outlive a reader that is killed. A worker here is a
new Python that ends with its input.

Which files form a group is known only once they are decoded. So a batch keeps together the files
whose paths name one session, and its tables are built for the groups that it seems to hold. They
are used like cached ones: a group that turns out to reach further has another key, and is built
again from its rows.

Tables need Arrow, NumPy and the price list, which take as long to import as 100 MB takes to decode.
So unless the read is very large our own workers only decode, while this process imports those and
builds the tables.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PurePosixPath
from queue import SimpleQueue
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

from nbtasks.core.errors import WithoutPandas
from nbtasks.core.gc_pause import gc_paused
from nbtasks.logs.history.session_groups import find_groups
from nbtasks.logs.limits import MIB
from nbtasks.logs.options import Options
from nbtasks.logs.reading.cache import LogFile, code_version
from nbtasks.logs.reading.decode import decode_file
from nbtasks.logs.reading.sources import Stamp

if TYPE_CHECKING:
    from nbtasks.logs.tables.table_set import TableSet

# With less work than this, a process saves little more than it costs to start.
BYTES_EACH = 40 * MIB
# Each process adds 30 MB, or 100 MB once it builds tables.
MOST = 4
_PROGRAM = f"from {__name__} import serve; serve()"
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


def usable_cores(root: Path = Path("/")) -> int:
    """How many cores this process may keep busy. A container sees all of its host's."""
    allowed = getattr(os, "sched_getaffinity", None)
    cores = len(allowed(0)) if allowed else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of our control groups and of those above them."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 of control groups names no controller.
        names = ("cpu/{}/cpu.cfs_quota_us", "cpu/{}/cpu.cfs_period_us")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            found = (name.format(folder) for name in names) if controllers else [folder / "cpu.max"]
            # No limit is spelled `max` or -1.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((root / "sys/fs/cgroup" / file).read_text() for file in found)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield quota / period


def process_count(sizes: Collection[int]) -> int:
    """How many processes suit files of these sizes, counting this one."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if not is_python or getattr(sys, "frozen", False):  # Embedded, or bundled into a program.
        return 1
    wanted = min(MOST, len(sizes), sum(sizes) // BYTES_EACH)
    return min(wanted, usable_cores()) if wanted > 1 else 1


class WorkerPool:
    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(2 * count, "nbtasks-worker")
        workers: list[_Worker] = []
        with contextlib.suppress(OSError):
            workers.extend(_Worker() for _ in range(count))
        self.processes = [worker.process for worker in workers]
        self._free: SimpleQueue[_Worker] = SimpleQueue()
        # A second request waits in each worker's pipe, so that it never waits for our threads.
        for worker in workers * 2:
            self._free.put(worker)

    def submit(self, batch: Stamps, options: Options | None) -> Future[BatchResult]:
        """Run `read_batch`. The future raises `BrokenExecutor` if the worker failed."""
        return self._threads.submit(self._ask, pickle.dumps((batch, options)))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self.processes:
            with contextlib.suppress(OSError), process:
                pass

    def _ask(self, request: bytes) -> Any:
        worker = self._free.get()
        try:
            return worker.ask(request)
        finally:
            self._free.put(worker)


class _Worker:
    def __init__(self) -> None:
        search_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path if folder)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
        )
        _enlarge_pipe(self.process.stdout)
        self._asking, self._listening = Lock(), Lock()
        self._is_usable: bool | None = None

    def ask(self, request: bytes) -> Any:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        with self._asking:
            with contextlib.suppress(OSError):  # Then no answer comes either.
                requests.write(request)
                requests.flush()
            self._listening.acquire()  # Before the next request, since answers come in order.
        try:
            if self._is_usable is None:  # nbtasks may have been upgraded under a running kernel.
                self._is_usable = answers.read(32) == code_version()
            if not self._is_usable:
                raise EOFError
            return pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self._is_usable = False
            self.process.kill()
            raise BrokenExecutor from error
        finally:
            self._listening.release()


def _enlarge_pipe(pipe: Any) -> None:
    """Let a whole answer fit. `Popen(pipesize=...)` would fail where the system refuses."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)


def serve() -> None:
    """A worker's main loop: answer requests until its input closes."""
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    sys.meta_path.insert(0, WithoutPandas())
    answers.write(code_version())
    answers.flush()
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(read_batch(*pickle.load(requests)), answers)
            answers.flush()


class BatchResult(NamedTuple):
    files: dict[str, LogFile]
    tables: TableSet | None = None


def read_files(
    files: Stamps, executor: Executor | None = None, tables_for: Options | None = None
) -> Iterator[BatchResult]:
    """Every file, in any order. With `tables_for`, a large read goes on to tables."""
    began, done, bar = time.monotonic(), 0, None
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    try:
        with closing(_results(files, executor, tables_for)) as results:
            for result in results:
                done += sum(files[path][0] for path in result.files)
                if bar is not None:
                    bar.update(done - bar.n)
                elif is_watched and time.monotonic() - began > PROGRESS_AFTER_SECONDS:
                    bar = _progress_bar(done, sum(stamp[0] for stamp in files.values()))
                yield result
    finally:
        if bar is not None:
            bar.close()


@gc_paused()
def read_batch(batch: Stamps, options: Options | None) -> BatchResult:
    """A worker's job. The stamps also keep Dask from reusing its answer for a changed file."""
    files = {path: LogFile.of(decode_file(path), stamp) for path, stamp in batch.items()}
    return BatchResult(files, _build_tables(list(files.values()), options) if options else None)


@gc_paused()
def _build_tables(files: list[LogFile], options: Options) -> TableSet:
    from nbtasks.logs.tables.table_set import TableSet

    groups = find_groups(files, options.shared_lists)
    chosen = {group.key: group.history(options.shared_lists).select(options) for group in groups}
    return TableSet.build(chosen, options.prices).finished()


def _results(
    files: Stamps, executor: Executor | None, options: Options | None
) -> Generator[BatchResult, None, None]:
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


def _with_tables(
    decoded: Iterator[BatchResult], files: Stamps, options: Options
) -> Iterator[BatchResult]:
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
            yield BatchResult({}, _build_tables([held.pop(path) for path in in_order], options))
            size, has_waited = 0, not result.files


def _on_executor(
    executor: Executor, batches: list[Stamps], options: Options | None
) -> Iterator[BatchResult]:
    waiting: deque[Future[BatchResult]] = deque()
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
) -> Iterator[BatchResult]:
    """This process reads too. An empty result means that it is idle until a worker answers."""
    room = len(pool.processes) * _BYTES_IN_FLIGHT_PER_WORKER // batch_bytes
    left = deque(_batches(files, batch_bytes))
    given: deque[tuple[Future[BatchResult], Stamps]] = deque()
    while left or given:
        while left and len(given) < room:
            batch = left.popleft()
            given.append((pool.submit(batch, options), batch))
        if not given:  # No worker could be started.
            yield read_batch(left.popleft(), options)
            continue
        # Rather than wait, take back the first batch that no worker has begun.
        unbegun = (pair for pair in given if pair[0].cancel())
        future, batch = pair = given[0] if given[0][0].done() else next(unbegun, given[0])
        given.remove(pair)
        if not future.done():
            yield BatchResult({})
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

    return tqdm(None, "Reading logs", total, initial=done, leave=False, unit="B", unit_scale=True)
