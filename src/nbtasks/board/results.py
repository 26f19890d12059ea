"""What a task's result keeps of a Python value: its text, and its data."""

import json
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping, Set, ValuesView
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

from nbtasks.board import result_files
from nbtasks.board.limits import MAX_TEXT, checked_text, fitted
from nbtasks.board.lookup import quoted
from nbtasks.board.result_files import MAX_BYTES, TOO_LARGE, CannotKeep, loaded
from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.result_data import Kept, Result, data_to_json
from nbtasks.core.task import Task
from nbtasks.core.text import storable

_MAX_DEPTH = 30
_MOST_LOSSES = 100
_MOST_FILES = 5_000
_SIMPLE = {bool, int, float, str, list, dict}
_TOO_LONG = f"is past the limit of {MAX_TEXT:,} characters of JSON"


def result_of(value: object, *, strict: bool = False) -> str | None:
    """Text that is too long is cut, or refused if `strict`. Data is never refused."""
    if isinstance(value, Result):
        return value
    if (fields := fields_of(value)) is not None:
        has_files = any(map(result_files.kind_of, fields.values()))
        return with_data(fields, None if has_files else _text(value))
    parts = value[:100] if isinstance(value, list | tuple) else [value]
    if any(map(result_files.kind_of, parts)):
        return with_data({"value": value}, _text(value))
    if value is None:
        return None
    return checked_text(_text(value), "result") if strict else fitted(_text(value))


def of_item(value: object) -> Result:
    """The result of an item of a map, which is data whatever its type."""
    fields = fields_of(value)
    return with_data({"value": value}, _text(value)) if fields is None else with_data(fields)


def fields_of(value: Any) -> dict[str, Any] | None:
    """The items of a mapping or a Series, or the fields of a dataclass, named tuple or model."""
    kind = type(value)
    if isinstance(value, (Mapping, loaded("pandas", "Series"))):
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
    """Keep each field that can be kept, and None for the rest. With no `text`, show the data."""
    data, losses = dict.fromkeys(fields), {}
    files: dict[str, dict[Kept, bytes]] = {key: {} for key in fields}
    for key, value in fields.items():
        try:
            data[key] = _plain(value, files[key], iter(range(MAX_TEXT // 2)))
        except Exception as error:  # Other people's types can raise anything.
            losses[key] = str(error) if isinstance(error, CannotKeep) else "cannot be read"
    for sizes, limit, why in (
        ({key: _bytes(files[key]) for key in data if key not in losses}, MAX_BYTES, TOO_LARGE),
        ({key: _size({key: value}) for key, value in data.items()}, MAX_TEXT, _TOO_LONG),
    ):
        excess = sum(sizes.values()) - limit
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess > 0:
                data[key], losses[key], excess = None, why, excess - sizes[key]
    if len(losses) > _MOST_LOSSES:  # Their keys alone could pass the limit.
        data = {key: value for key, value in data.items() if key not in losses}
    result = Result(fitted(str(data) if text is None else text))
    result.data, result.losses = data, losses
    result.files = {kept: f for key in data.keys() - losses for kept, f in files[key].items()}
    return result


def _bytes(files: dict[Kept, bytes]) -> int:
    return sum(map(len, files.values()))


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


def _plain(value: Any, files: dict[Kept, bytes] | None, room: Iterator[int], depth: int = 0) -> Any:
    """The value in Python's own types, with its tables, arrays and figures moved to `files`.

    `room` runs out on one that is far too large.
    """
    if next(room, None) is None:
        raise CannotKeep(_TOO_LONG)
    if depth > _MAX_DEPTH:
        raise CannotKeep(f"is nested more than {_MAX_DEPTH} deep")
    missing = loaded("pandas.api.typing", "NAType"), loaded("pandas.api.typing", "NaTType")
    if value is None or isinstance(value, missing):
        return None
    if files is not None and type(value) not in _SIMPLE and (kind := result_files.kind_of(value)):
        kept, files[kept] = result_files.encode(kind, value, _plain_cell)
        if len(files) > _MOST_FILES:
            raise CannotKeep(f"holds more than {_MOST_FILES:,} tables, arrays and figures")
        return kept
    if isinstance(value, (loaded("numpy", "ndarray"), loaded("numpy", "generic"))):
        if value.size > MAX_TEXT:
            raise CannotKeep(_TOO_LONG)
        if value.dtype.kind in "mM":  # In nanoseconds, these would become integers.
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = value.tolist()
    if isinstance(value, Enum):
        return _plain(value.value, files, room, depth + 1)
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
    for moment in (datetime, date, time):
        if isinstance(value, moment):
            return moment.fromisoformat(value.isoformat())
    if (fields := fields_of(value)) is not None:
        return {key: _plain(item, files, room, depth + 1) for key, item in fields.items()}
    extension = loaded("pandas.api.extensions", "ExtensionArray")
    if isinstance(value, (loaded("pandas", "Index"), extension)):
        value = list(value)
    if isinstance(value, list | tuple | range | Set | ValuesView):
        return [_plain(item, files, room, depth + 1) for item in value]
    raise CannotKeep(f"holds a value of type {type(value).__name__}")


def _plain_cell(value: Any) -> Any:
    return _plain(value, None, iter(range(MAX_TEXT)))
