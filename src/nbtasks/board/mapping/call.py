"""Call the function on one item, wherever that runs, and say how it ended."""

from __future__ import annotations

import inspect
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from nbtasks.board import results
from nbtasks.board.claims import callers
from nbtasks.board.claims.item import Item, current_item
from nbtasks.board.history import Verdict
from nbtasks.board.limits import fitted
from nbtasks.core.errors import InvalidInput, Stopped
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status, Task

_TRACEBACK_CHARACTERS = 20_000


@dataclass
class Ending:
    """How an attempt ended. With no `status` it was cut short, and `result` says why.

    `unkept` has the values that the board cannot keep, for this run's DataFrame.
    """

    token: str
    status: Status | None = None
    result: str | None = None
    traceback: str | None = None
    unkept: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    check: Callable[[Task, str | None], object] | None = None
    verdict: Verdict | None = None

    def returned(self, value: object) -> None:
        self.status = Status.COMPLETED
        if value is None:
            return
        fields = results.fields_of(value)
        given = {"value": value} if fields is None else fields
        result = results.with_data(given, results.result_of(value) if fields is None else None)
        self.result, self.unkept = result, {key: given[key] for key in result.losses}

    def raised(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "contextlib"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        half = _TRACEBACK_CHARACTERS // 2
        if text[2 * half :]:
            text = f"{excerpt(text, half)}\n…\n{excerpt(text, half, -half)}"
        self.traceback = fitted(text)
        self.status, self.result = Status.FAILED, fitted(callers.describe(error))

    def __getstate__(self) -> dict[str, Any]:
        # What cannot be pickled must not take the rest of the result with it.
        unkept = {key: value for key, value in self.unkept.items() if _can_pickle(value)}
        check = self.check if _can_pickle(self.check) else _check_left_behind
        return vars(replace(self, unkept=unkept, check=check))


def _can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True


def _check_left_behind(task: Task, result: str | None) -> None:
    raise InvalidInput("The agent's check cannot be pickled. Define it at the top of a module.")


class Call:
    """No dataclass or tuple, which Dask would take apart in search of its own keys."""

    def __init__(self, function: Callable[[Any], Any], argument: object, item: Item) -> None:
        self.function, self.argument, self.item = function, argument, item

    @contextmanager
    def _running(self) -> Iterator[Ending]:
        item, ending = self.item, Ending(self.item.token)
        reset = current_item.set(item)
        try:
            yield ending
        except Stopped as stopped:
            item.stopped = str(stopped)
        except (Exception, SystemExit) as error:
            ending.raised(error)
        finally:
            current_item.reset(reset)
        ending.agent, ending.check = item.agent, item.check
        if item.stopped:  # Some frameworks swallow `Stopped`, or wrap it.
            ending.status, ending.result = None, fitted(item.stopped)
        elif item.reported and ending.status == Status.COMPLETED:
            ending.status, said = item.reported
            ending.result = said if ending.status == Status.FAILED else ending.result or said

    def run(self) -> Ending:
        """Raises `InvalidInput` for a mistake in the call of `map`, which fails no item."""
        value = None
        with self._running() as ending:
            value = self.function(self.argument)
            ending.returned(value)
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidInput("The function returned a coroutine. Use await board.amap(...).")
        return ending

    async def run_async(self) -> Ending:
        with self._running() as ending:
            value = self.function(self.argument)
            ending.returned(await value if inspect.isawaitable(value) else value)
        return ending
