"""`map` and `amap`: run the items on this thread, an executor or asyncio."""

import asyncio
import inspect
import os
import pickle
import sys
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import closing
from numbers import Integral
from typing import Any, NamedTuple, cast

import pandas as pd

from nbtasks.board import limits
from nbtasks.board.access import Access
from nbtasks.board.claims import caller_of
from nbtasks.board.mapping.batch import Batch
from nbtasks.board.mapping.call import ItemCall, ItemEnding, Surroundings
from nbtasks.board.mapping.compare import results_of
from nbtasks.board.mapping.items import name_items
from nbtasks.board.mapping.versions import REDO_CHOICES, Code, code_of
from nbtasks.board.waiting import POLL_SECONDS
from nbtasks.core.errors import InvalidInput, NbtasksError

# How soon an idle worker gets an item that a person has reopened.
_LOOK_SECONDS = 0.25
_NO_WORKERS = (
    "Waiting for the Dask cluster to have a worker. The stop button ends those of a local "
    "cluster: if you pressed it, stop this cell and make a new Client."
)

_globals_of_pool: weakref.WeakKeyDictionary[futures.Executor, dict[tuple[str, str], str]]
_globals_of_pool = weakref.WeakKeyDictionary()


class MapOptions(NamedTuple):
    subject: Callable[[Any], object] | None
    retries: int
    budget: float | None
    version: str | None
    redo: str | None


def map_items(
    access: Access,
    function: Callable[[Any], object],
    items: Iterable[Any],
    executor: futures.Executor | None,
    options: MapOptions,
) -> pd.DataFrame:
    if inspect.iscoroutinefunction(function):
        raise InvalidInput("For a coroutine function, use await board.amap(...).")
    pool = None if executor is None else _checked_executor(executor, function)
    if batch := _prepared(access, function, items, options, pool):
        with closing(batch):
            if pool is None:
                _run_here(batch)
            else:
                _run_on(pool, batch)
    return results_of(access, batch.outcome() if batch else [])


async def amap_items(
    access: Access,
    function: Callable[[Any], object],
    items: Iterable[Any],
    concurrency: int,
    options: MapOptions,
) -> pd.DataFrame:
    width = _count(concurrency, "concurrency", 1)
    if batch := _prepared(access, function, items, options):
        with closing(batch):
            await _run_async(batch, width)
    return results_of(access, batch.outcome() if batch else [])


def _prepared(
    access: Access,
    function: Callable[[Any], object],
    items: Iterable[Any],
    options: MapOptions,
    pool: futures.Executor | None = None,
) -> Batch | None:
    """None if there are no items."""
    subject, retries, budget, version, redo = options
    if redo is not None and not (isinstance(redo, str) and redo in REDO_CHOICES):
        raise InvalidInput(
            f"redo is {redo!r:.60}. Use {', '.join(map(repr, REDO_CHOICES))} or None."
        )
    retries, budget = _count(retries, "retries", 0), limits.checked_budget(budget)
    name = None if version is None else limits.checked_name(str(version), "version")
    named = name_items(function, items, subject)
    if not named.given:
        return None
    code = code_of(function, name, named.definitions)
    if type(pool) is futures.ProcessPoolExecutor:
        _check_workers_are_current(pool, code)
    return Batch(access, code, named, retries=retries, budget=budget, redo=redo)


def _run_here(batch: Batch) -> None:
    endings: list[ItemEnding] = []
    try:
        while True:
            calls = batch.step(endings, 1)
            endings = [batch.judged(call.run()) for call in calls]
            if not calls:
                if batch.is_over():
                    return
                time.sleep(POLL_SECONDS)
    except BaseException as error:
        _wind_up(batch, endings, error)
        raise


def _wind_up(
    batch: Batch, endings: Iterable[ItemEnding], error: BaseException, going_on: Iterable[str] = ()
) -> None:
    """Save what has ended, and give up the other items, but for those that are `going_on`."""
    try:
        batch.step([ending for ending in endings if ending.token in batch.running], 0)
    finally:
        crashed = isinstance(error, futures.BrokenExecutor)
        batch.give_up(batch.running.keys() - set(going_on), error, crashed=crashed)


def _run_on(executor: futures.Executor, batch: Batch) -> None:
    sent: dict[futures.Future[ItemEnding], str] = {}
    endings: list[ItemEnding] = []
    width, measured_at = 1, float("-inf")
    is_here = isinstance(executor, futures.ThreadPoolExecutor)
    must_probe = not is_here and batch.admission.may_meet_a_budget()
    try:
        while True:
            if time.monotonic() - measured_at > 5:  # A cluster can grow and shrink.
                had, width, measured_at = width, _workers(executor), time.monotonic()
                if had and not width:
                    print(_NO_WORKERS, file=sys.stderr)
            if must_probe:
                must_probe, probe = False, executor.submit(Surroundings.can_reach, batch.around)
                batch.admission.is_out_of_reach = not probe.result()
            # An empty cluster gets an item too, which is what makes an adaptive one grow.
            for call in batch.step(endings, max(1, width)):
                sent[executor.submit(ItemCall.run, call)] = call.item.token
            endings = []
            if not sent:
                if batch.is_over():
                    return
                time.sleep(POLL_SECONDS)
            for future in futures.wait(sent, _LOOK_SECONDS, futures.FIRST_COMPLETED).done:
                endings.append(batch.judged(_ending_of(future, sent[future])))
                del sent[future]
    except BaseException as error:
        is_broken = isinstance(error, futures.BrokenExecutor)
        # Nothing can stop a thread, so its result is saved when it comes. An agent does stop,
        # once its task is given up.
        going_on = {
            future: token
            for future, token in sent.items()
            if not (future.cancel() or batch.running[token].agent)
            and not (is_broken and future.exception())
        }
        _wind_up(batch, endings, error, going_on.values())
        for future, token in going_on.items():
            caller_of.pop(token, None)
            future.add_done_callback(lambda done: _save_late(batch, done, going_on[done]))
        if is_broken:
            raise NbtasksError(
                "A worker died and broke the executor. Finished items are saved. Run this again "
                "with a new executor; an item that takes its worker down three times is failed.",
                code="broken_executor",
            ) from error
        raise


def _ending_of(future: futures.Future[ItemEnding], token: str) -> ItemEnding:
    if future.cancelled():
        return ItemEnding(token, result="Its executor cancelled an item.")
    error = future.exception()
    if error is None:
        return future.result()
    if isinstance(error, futures.BrokenExecutor | InvalidInput) or not isinstance(error, Exception):
        raise error
    ending = ItemEnding(token)  # The item could not be sent, or kept killing a cluster's workers.
    ending.raised(error)
    return ending


def _save_late(batch: Batch, future: futures.Future[ItemEnding], token: str) -> None:
    try:
        batch.step([batch.judged(_ending_of(future, token))], 0)
    except BaseException as error:
        batch.give_up([token], error, crashed=False)


async def _run_async(batch: Batch, width: int) -> None:
    async def run(call: ItemCall) -> ItemEnding:
        ending = await call.run_async()
        return await asyncio.to_thread(batch.judged, ending) if batch.is_agents(ending) else ending

    def ending_of(task: asyncio.Task[ItemEnding]) -> ItemEnding:
        if task.cancelled():
            return ItemEnding(sent[task], result="An item was cancelled.")
        return task.result()

    sent: dict[asyncio.Task[ItemEnding], str] = {}
    try:
        while True:
            done = [task for task in sent if task.done()]
            calls = batch.step(list(map(ending_of, done)), width)
            for task in done:
                del sent[task]
            sent.update((asyncio.create_task(run(call)), call.item.token) for call in calls)
            if sent:
                await asyncio.wait(sent, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            elif batch.is_over():
                return
            else:
                await asyncio.sleep(POLL_SECONDS)
    except BaseException as error:
        ended = [task for task in sent if not (task.cancel() or task.cancelled())]
        _wind_up(batch, [task.result() for task in ended if not task.exception()], error)
        raise


def _checked_executor(executor: Any, function: Callable[[Any], object]) -> futures.Executor:
    if hasattr(executor, "get_executor"):  # A Dask client.
        executor = executor.get_executor()
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise InvalidInput(
            f"executor must be an Executor, such as ThreadPoolExecutor(8), not {executor!r:.60}."
        )
    if type(executor) is futures.ProcessPoolExecutor:  # Subclasses may pickle in their own way.
        _check_workers_can_load(function, cast(Any, executor)._mp_context.get_start_method())
    return cast(futures.Executor, executor)


def _check_workers_can_load(function: Callable[[Any], object], start_method: str) -> None:
    try:
        pickle.dumps(function)
    except Exception as error:
        raise InvalidInput(
            f"The function cannot go to another process ({error}). Define it with def at the "
            "top of a module, or use threads."
        ) from None
    module = getattr(getattr(function, "func", function), "__module__", None)
    is_in_a_cell = module == "__main__" and not hasattr(sys.modules[module], "__file__")
    if is_in_a_cell and start_method != "fork":  # Each worker would die, and its item be blamed.
        raise InvalidInput(
            f"Workers started by {start_method!r} cannot see a function that was defined in a "
            "cell. Import it from a .py file, or use threads or a Dask client."
        )


def _check_workers_are_current(pool: futures.Executor, code: Code) -> None:
    """Its workers keep the globals that they began with, and would pass old results off as new."""
    began_with, found = _globals_of_pool.setdefault(pool, {}), code.found
    for name, module in found.modules.items():
        if began_with.setdefault((module, name), found.digests[name]) != found.digests[name]:
            raise InvalidInput(
                f"{name} has changed since this pool's workers started, and they still have the "
                "old one. Nothing was run. Make a new ProcessPoolExecutor."
            )


def _workers(executor: Any) -> int:
    """How many items it runs at once. `Executor` has no public way to ask."""
    if hasattr(client := getattr(executor, "_client", None), "nthreads"):  # Dask
        return int(sum(cast(Any, client).nthreads().values()))
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def _count(value: object, name: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InvalidInput(f"{name} must be a whole number of {least} or more, not {value!r:.60}.")
    return int(value)
