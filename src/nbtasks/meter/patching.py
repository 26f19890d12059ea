"""Patch each library that the meter needs, now or when the user's code imports it."""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.forks import fork_safe_lock
from nbtasks.meter import clients, threads
from nbtasks.meter.scope import recording

Patch = Callable[[ModuleType], None]

_THREADS: dict[str, Patch] = {
    "threading": threads.patch_threading,
    "concurrent.futures.thread": threads.patch_executor,
    "multiprocessing.pool": threads.patch_thread_pool,
}
_CLIENTS: dict[str, Patch] = {
    "httpx": clients.patch_httpx,
    "httpx2": clients.patch_httpx,
    "aiohttp": clients.patch_aiohttp,
    "requests.adapters": clients.patch_requests,
    "botocore.httpsession": clients.patch_botocore,
    "websockets.sync.client": clients.patch_websockets,
    "websockets.asyncio.client": clients.patch_websockets,
    "dspy._vendor.lm15.transports": clients.patch_lm15,
}
_lock = fork_safe_lock()
_watched: dict[str, Patch] = {}


def patch_libraries() -> None:
    when_imported(_THREADS if recording() == "off" else _THREADS | _CLIENTS)


def when_imported(wanted: dict[str, Patch]) -> None:
    """Patch each module once. It imports none of them."""
    with _lock:
        if not _watched:
            sys.meta_path.insert(0, _PatchOnImport())
        for name in wanted.keys() - _watched.keys():
            _watched[name] = wanted[name]
            if sys.modules.get(name):
                __import__(name)  # Waits, if another thread is still importing it.
                _patch(name, sys.modules[name])


def _patch(name: str, module: ModuleType) -> None:
    try:
        _watched[name](module)
    except AttributeError as error:
        message = f"This version of {name} cannot be supervised: {error}."
        warnings.warn(f"{message} Upgrade nbtasks.", NbtasksWarning, stacklevel=2)


class _PatchOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _watched or target is not None:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            if module.__spec__ is spec:  # A zip file has one loader for all its modules.
                _patch(name, module)

        loader.exec_module = execute_and_patch
        return spec
