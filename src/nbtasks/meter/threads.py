"""Let a thread, or a pool's job, inherit the scope in which it was started or submitted.

A pool's own threads start in no scope, since they go on to run the jobs of other cells.
"""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from nbtasks.core.errors import Stopped
from nbtasks.meter.scope import Halt, current_scope, latest_scope

Function = Callable[..., Any]
_Values = dict[ContextVar[Any], object]

# What a thread inherits besides its scope. Each is None by default.
also_inherited: list[ContextVar[Any]] = []


def around(owner: Any, name: str) -> Callable[[Function], Function]:
    """Replace a function by the decorated one, which is given the old one first."""

    def replace(wrapper: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **options: Any) -> Any:
            return wrapper(original, *args, **options)

        setattr(owner, name, method)
        return wrapper

    return replace


def _run_in(values: _Values, function: Function, /, *args: Any, **options: Any) -> Any:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        return function(*args, **options)
    finally:
        for token in tokens:
            token.var.reset(token)


def _nothing() -> _Values:
    return dict.fromkeys([latest_scope, *also_inherited])


def _inheriting(function: Function) -> Function:
    values: _Values = {variable: variable.get() for variable in also_inherited}
    values[latest_scope] = current_scope()
    return functools.partial(_run_in, values, function) if any(values.values()) else function


def _ending_quietly(function: Function) -> Function:
    """For code whose errors nobody collects. The scope remembers a stop, and raises it."""
    inherited = _inheriting(function)

    def run(*args: Any) -> None:
        with suppress(Halt):
            inherited(*args)

    return run if current_scope() else inherited


def patch_threading(threading: ModuleType) -> None:
    if hasattr(os, "register_at_fork"):  # A forked worker would never learn that the scope ended.
        os.register_at_fork(after_in_child=lambda: latest_scope.set(None))

    @around(threading.Thread, "start")
    def start(original: Function, thread: Any) -> Any:
        inherited = _ending_quietly(own := thread.run)
        if inherited is own or thread.ident is not None:
            return original(thread)

        def run() -> None:
            del thread.run  # Or the thread would keep its scope from being collected.
            inherited()

        thread.run = run
        return original(thread)


def patch_executor(futures: ModuleType) -> None:
    from concurrent.futures import Future

    @around(futures.ThreadPoolExecutor, "submit")
    def submit(original: Function, pool: Any, job: Function, /, *args: Any, **options: Any) -> Any:
        return _run_in(_nothing(), original, pool, _inheriting(job), *args, **options)

    @around(Future, "add_done_callback")
    def add_done_callback(original: Function, future: Any, fn: Function) -> Any:
        return original(future, _ending_quietly(fn))


def patch_thread_pool(pools: ModuleType) -> None:
    """Its workers die of a `BaseException`, so a stop crosses them as `Stopped`."""

    @around(pools.ThreadPool, "__init__")
    def start(original: Function, /, *args: Any, **options: Any) -> Any:
        return _run_in(_nothing(), original, *args, **options)

    @around(pools.ThreadPool, "apply_async")
    def apply(
        original: Function,
        pool: Any,
        func: Function,
        args: Any = (),
        kwds: Any = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> Any:
        # joblib submits its next jobs from these.
        callbacks = (done and _ending_quietly(done) for done in (callback, error_callback))
        return original(pool, _pool_job(func), args, kwds or {}, *callbacks)

    def map_all(original: Function, pool: Any, func: Function, *args: Any) -> Any:
        callbacks = (done and _ending_quietly(done) for done in args[3:])
        return original(pool, _pool_job(func), *args[:3], *callbacks)

    def map_lazily(
        original: Function,
        pool: Any,
        func: Function,
        iterable: Iterable[Any],
        *args: Any,
        **options: Any,
    ) -> Any:
        items = iter(_pool_job(iter(iterable).__next__), object())  # The pool's thread reads them.
        return original(pool, _pool_job(func), items, *args, **options)

    def collect(original: Function, /, *args: Any, **options: Any) -> Any:
        try:
            return original(*args, **options)
        except Stopped as stopped:
            if isinstance(stopped.__cause__, Halt) and current_scope():
                raise Halt(stopped) from None
            raise

    around(pools.ThreadPool, "_map_async")(map_all)
    for name in ("imap", "imap_unordered"):
        around(pools.ThreadPool, name)(map_lazily)
    around(pools.ApplyResult, "get")(collect)
    for name in ("next", "__next__"):
        around(pools.IMapIterator, name)(collect)


def _pool_job(function: Function) -> Function:
    inherited = _inheriting(function)

    def run(*args: Any, **options: Any) -> Any:
        try:
            return inherited(*args, **options)
        except Halt as halt:
            raise Stopped(str(halt.stopped)) from halt

    return run if current_scope() else inherited
