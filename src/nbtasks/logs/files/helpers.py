"""Processes that decode files during one large read.

`multiprocessing` would run the user's script again or fork a kernel that has threads. A helper is
a new Python that imports only the decoder, and ends with its input if we are killed.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import IO

import msgspec

from nbtasks.logs.files.cache import decoder_version
from nbtasks.logs.limits import MIB
from nbtasks.logs.rows import Decoded

# With less work than this, a helper saves little more than it costs.
BYTES_EACH = 200 * MIB
# Joining the rows stays in one process, so more would add more memory than speed.
MOST = 4
_PROGRAM = (
    "from nbtasks.logs.files import decoding_run, helpers; helpers.serve(decoding_run.decode_path)"
)
_LENGTH_BYTES = 8


def worth_starting(sizes: Collection[int]) -> int:
    """How many helpers suit files of these sizes: none, or at least two."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if not is_python or getattr(sys, "frozen", False):  # Embedded, or bundled into a program.
        return 0
    count = min(MOST, usable_cores(), len(sizes), sum(sizes) // BYTES_EACH)
    return count if count > 1 else 0


def usable_cores() -> int:
    allowed = getattr(os, "sched_getaffinity", None)
    return len(allowed(0)) if allowed else os.cpu_count() or 1


class Helpers:
    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "nbtasks-helper")
        self._all = [_Helper() for _ in range(count)]
        self._idle: SimpleQueue[_Helper] = SimpleQueue()
        for helper in self._all:
            self._idle.put(helper)

    def submit(self, paths: list[str]) -> Future[list[Decoded] | None]:
        """The files' rows, or None if the helper failed and the caller has to decode them."""
        return self._threads.submit(self._ask, paths)

    def close(self) -> None:
        for helper in self._all:
            helper.kill()
        self._threads.shutdown(cancel_futures=True)
        for helper in self._all:
            helper.reap()

    def _ask(self, paths: list[str]) -> list[Decoded] | None:
        helper = self._idle.get()
        try:
            return helper.ask(paths)
        finally:
            self._idle.put(helper)


class _Helper:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_trusted: bool | None = None
        search_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path if folder)
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": search_path},
            )

    def ask(self, paths: list[str]) -> list[Decoded] | None:
        if not (self._process and self._process.stdin and self._process.stdout):
            return None
        questions, answers = self._process.stdin, self._process.stdout
        if self._is_trusted is None:  # nbtasks may have been upgraded under a running kernel.
            self._is_trusted = answers.read(len(decoder_version())) == decoder_version()
        if not self._is_trusted:
            return None
        try:
            _send(questions, b"\0".join(map(os.fsencode, paths)))
            return msgspec.msgpack.decode(_receive(answers), type=list[Decoded])
        except (OSError, msgspec.MsgspecError):
            self._is_trusted = False
            return None

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def reap(self) -> None:
        if self._process:
            with contextlib.suppress(OSError), self._process:
                pass


def serve(decode: Callable[[str], Decoded]) -> None:
    """A helper's whole life."""
    questions, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    answers.write(decoder_version())
    answers.flush()
    while paths := _receive(questions):
        found = [decode(os.fsdecode(path)) for path in paths.split(b"\0")]
        _send(answers, msgspec.msgpack.encode(found))


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    return pipe.read(int.from_bytes(pipe.read(_LENGTH_BYTES)))
