"""Processes that share the work of one large read.

`multiprocessing` would run the user's script again or fork a kernel that has threads. loky leaves
two tracker processes behind, and its workers outlive a reader that is killed. A worker here is a
new Python that ends with its input.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Lock
from typing import Any, TypeVar

from nbtasks.core.extras import WithoutPandas
from nbtasks.logs.files.cache import code_version
from nbtasks.logs.files.cores import usable_cores
from nbtasks.logs.limits import MIB

T = TypeVar("T")

# With less work than this, a process saves little more than it costs to start.
BYTES_EACH = 40 * MIB
# Each process adds 30 MB, or 100 MB once it builds tables.
MOST = 4
_PROGRAM = f"from {__name__} import serve; serve()"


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

    def submit(self, function: Callable[..., T], /, *arguments: Any) -> Future[T]:
        """The future raises `BrokenExecutor` if the worker failed."""
        return self._threads.submit(self._ask, pickle.dumps((function, arguments)))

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
            function, arguments = pickle.load(requests)
            pickle.dump(function(*arguments), answers)
            answers.flush()
