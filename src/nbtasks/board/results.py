"""What a task's result keeps of a Python value: its text, and a mapping's data."""

import json
import numbers
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Set, ValuesView
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

from nbtasks.board.limits import MAX_TEXT, checked_text, fitted
from nbtasks.board.lookup import quoted
from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.result_data import Result, data_to_json
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Task
from nbtasks.core.text import one_line, storable

_MAX_DEPTH = 30
_TOO_LARGE = f"is past the limit of {MAX_TEXT:,} characters of JSON"
_STAND_IN_WIDTH = 200


class _CannotKeep(Exception):
    pass


def result_of(value: object, *, strict: bool = False) -> str | None:
    """Text that is too long is cut, or refused if `strict`. A mapping is never refused."""
    if (fields := fields_of(value)) is not None:
        return with_data(fields, _text(value))
    if value is None:
        return None
    return checked_text(_text(value), "result") if strict else fitted(_text(value))


def fields_of(value: Any) -> dict[str, Any] | None:
    """The items of a mapping or a Series, or the fields of a dataclass, named tuple or model."""
    pandas, kind = sys.modules.get("pandas"), type(value)
    if isinstance(value, Mapping) or (pandas and isinstance(value, pandas.Series)):
        items = list(value.items())
    elif issubclass(kind, tuple) and hasattr(kind, "_asdict"):  # Also most results of SciPy.
        items = list(value._asdict().items())
    elif names := getattr(kind, "__dataclass_fields__", getattr(kind, "model_fields", None)):
        items = [(name, getattr(value, name, None)) for name in names]
    else:
        return None
    fields: dict[str, Any] = {}
    for key, item in items:
        name = storable(_text(key))
        while name in fields:  # As with 1 and "1".
            name += "_"
        fields[name] = item
    return fields


def with_data(fields: Mapping[str, Any], text: str | None = None) -> Result:
    """Keep each field that can be kept. With no `text`, the data is shown."""
    data, losses = {}, {}
    for key, value in fields.items():
        try:
            data[key] = _plain(value, iter(range(MAX_TEXT // 2)), 0)
        except Exception as error:  # Other people's types can raise anything.
            losses[key] = str(error) if isinstance(error, _CannotKeep) else "cannot be read"
            data[key] = "[not kept] " + one_line(excerpt(_text(value), 2000), _STAND_IN_WIDTH)
    sizes = {key: _size({key: value}) for key, value in data.items()}
    excess = sum(sizes.values()) - MAX_TEXT
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True) if excess > 0 else ():
        del data[key]
        losses[key], excess = _TOO_LARGE, excess - sizes[key]
        if excess <= 0:
            break
    result = Result(fitted(str(data) if text is None else text))
    result.data, result.losses = data, losses
    return result


def warn_of_loss(task: Task, result: str | None, stacklevel: int) -> None:
    if isinstance(result, Result) and (loss := result.loss()):
        message = f"Task {quoted(task)}: {loss} Save such a value in a file, and give its path."
        warnings.warn(message, NbtasksWarning, stacklevel=stacklevel + 1)


def _size(data: dict[str, Any]) -> int:
    return len(json.dumps(data_to_json(data), ensure_ascii=False, separators=(",", ":")))


def _text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _plain(value: Any, room: Iterator[int], depth: int) -> Any:
    """The value in Python's own types. `room` runs out on one that is far too large."""
    if next(room, None) is None:
        raise _CannotKeep(_TOO_LARGE)
    if depth > _MAX_DEPTH:
        raise _CannotKeep(f"is nested more than {_MAX_DEPTH} deep")
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if value.size > MAX_TEXT:
            raise _CannotKeep(_TOO_LARGE)
        if value.dtype.kind in "mM":  # In nanoseconds, these would become integers.
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = value.tolist()
    if isinstance(value, Enum):
        return _plain(value.value, room, depth + 1)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return storable(str(os.fsdecode(value)))
    if isinstance(value, numbers.Integral) and int(value).bit_length() < 10_000:
        return int(value)
    if isinstance(value, numbers.Real) or type(value).__name__ == "Decimal":
        return float(value)
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    for kind in (datetime, date, time):
        if isinstance(value, kind):
            return kind.fromisoformat(value.isoformat())
    if (fields := fields_of(value)) is not None:
        return {key: _plain(item, room, depth + 1) for key, item in fields.items()}
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = list(value)
    if isinstance(value, list | tuple | range | Set | ValuesView):
        return [_plain(item, room, depth + 1) for item in value]
    raise _CannotKeep(f"holds a value of type {type(value).__name__}")
