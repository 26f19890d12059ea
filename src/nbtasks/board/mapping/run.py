"""`map` and `amap`: name the items, and run them on this thread, an executor or asyncio."""

import asyncio
import dataclasses
import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Set
from concurrent import futures
from numbers import Integral
from pathlib import PurePath
from typing import Any, cast

from nbtasks.board.access import Access
from nbtasks.board.claims import caller_of
from nbtasks.board.limits import checked_subject
from nbtasks.board.mapping.batch import Batch, ItemCall, ItemEnding
from nbtasks.board.waiting import POLL_SECONDS
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.task import Task
from nbtasks.core.text import one_line, storable

_LONGEST = 200
_MOST_VALUES = 1_000
_WAY_OUT = "Give subject=, a function that returns a different name for each item."


def by_subject(
    function: Callable[..., object], items: Iterable[Any], subject: Callable[[Any], object] | None
) -> dict[str, Any]:
    """The items by their subjects, in order."""
    if not callable(function):
        raise InvalidInput(f"Give the function first and then the items, not {function!r:.60}.")
    if subject is not None and not callable(subject):
        raise InvalidInput(f"subject must be a function of an item, not {subject!r:.60}.")
    if hasattr(items, "columns") and hasattr(items, "iterrows"):
        raise InvalidInput("For an item for each row of a DataFrame, give df.to_dict('records').")
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InvalidInput(f"The items must be a list or another iterable, not {items!r:.60}.")
    name_of = subject or _default_subject(function)
    named: dict[str, Any] = {}
    for number, item in enumerate(items):
        given = name_of(item)
        name = checked_subject("" if given is None else str(given))
        if name in named:
            raise InvalidInput(
                f"Items {list(named).index(name)} and {number} are both named "
                f"{one_line(name, 80)!r}. Nothing was run. {_WAY_OUT}"
            )
        named[name] = item
    return named


def _default_subject(function: Callable[..., object]) -> Callable[[Any], str]:
    before: list[str] = []
    after: list[str] = []
    if isinstance(function, functools.partial):
        before = [_shown(value) for value in function.args]
        after = [f"{key}={_shown(value)}" for key, value in function.keywords.items()]
        function = function.func
    name = getattr(function, "__name__", None) or _shown(function)
    if name == "<lambda>":
        raise InvalidInput(f"A lambda has no name to give its tasks. {_WAY_OUT}")

    def subject(item: object) -> str:
        text = storable(f"{name}({', '.join([*before, _shown(item), *after])})")
        if len(text) <= _LONGEST:
            return text
        return f"{text[: _LONGEST - 15]}… {hashlib.sha256(text.encode()).hexdigest()[:12]})"

    return subject


def _shown(value: Any) -> str:
    """As `repr`, but whatever the hash seed, the system and the options for printing numbers."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    too_large = f"This {type(value).__name__} is too large to name a task. {_WAY_OUT}"
    is_array = numpy and isinstance(value, numpy.ndarray | numpy.generic)
    is_table = pandas and isinstance(value, pandas.Series | pandas.DataFrame)
    if (is_array or is_table) and value.size > _MOST_VALUES:
        raise InvalidInput(too_large)
    if is_array:
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    elif isinstance(value, PurePath):
        value = value.as_posix()
    if isinstance(value, str | bytes):
        return repr(value)
    if is_table or isinstance(value, Mapping):
        return "{" + ", ".join(f"{_shown(k)}: {_shown(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(map(_shown, value))) + "}"
    if type(value) in (list, tuple):
        parts = ", ".join(map(_shown, value))
        return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
    if names := _printed_fields(value):
        parts = ", ".join(f"{name}={_shown(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({parts})"
    text = one_line(repr(value))
    if re.search(r" at 0x[0-9a-fA-F]+", text):
        raise InvalidInput(f"{text[:80]} is named by its address, which changes. {_WAY_OUT}")
    if hasattr(value, "shape") and ".." in text:
        raise InvalidInput(too_large)
    return text


def _printed_fields(value: Any) -> list[str]:
    """The fields in the repr of a named tuple, or of a dataclass that has not written its own."""
    if dataclasses.is_dataclass(value) and hasattr(type(value).__repr__, "__wrapped__"):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    return list(getattr(value, "_fields", ())) if isinstance(value, tuple) else []


# How soon an idle worker gets an item that a person has reopened.
_LOOK_SECONDS = 0.25
_NO_WORKERS = (
    "Waiting for the Dask cluster to have a worker. The stop button ends those of a local "
    "cluster: if you pressed it, stop this cell and make a new Client."
)


def map_items(
    access: Access,
    function: Callable[[Any], object],
    items: Iterable[Any],
    subject: Callable[[Any], object] | None,
    executor: futures.Executor | None,
    retries: int,
) -> list[Task]:
    if inspect.iscoroutinefunction(function):
        raise InvalidInput("For a coroutine function, use await board.amap(...).")
    named = by_subject(function, items, subject)
    pool = None if executor is None else _checked_executor(executor, function)
    batch = Batch(access, function, named, _count(retries, "retries", 0))
    if pool is None:
        _run_here(batch)
    else:
        _run_on(pool, batch)
    return batch.outcome()


async def amap_items(
    access: Access,
    function: Callable[[Any], object],
    items: Iterable[Any],
    subject: Callable[[Any], object] | None,
    concurrency: int,
    retries: int,
) -> list[Task]:
    named, width = by_subject(function, items, subject), _count(concurrency, "concurrency", 1)
    batch = Batch(access, function, named, _count(retries, "retries", 0))
    await _run_async(batch, min(width, len(named)))
    return batch.outcome()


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
    try:
        while True:
            if time.monotonic() - measured_at > 5:  # A cluster can grow and shrink.
                had, width, measured_at = width, _workers(executor), time.monotonic()
                if had and not width:
                    print(_NO_WORKERS, file=sys.stderr)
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


def _workers(executor: Any) -> int:
    """How many items it runs at once. `Executor` has no public way to ask."""
    if hasattr(client := getattr(executor, "_client", None), "nthreads"):  # Dask
        return int(sum(cast(Any, client).nthreads().values()))
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def _count(value: object, name: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InvalidInput(f"{name} must be a whole number of {least} or more, not {value!r:.60}.")
    return int(value)
