"""A result's data as strict JSON, and back.

A value that JSON has no type for is an object with one key, its tag, as in `{"$float": "nan"}`.
A mapping that looks like one is wrapped in `$mapping`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from types import MappingProxyType
from typing import Any, NamedTuple

from nbtasks.core.text import one_line

_TIMES = {"$datetime": datetime, "$date": date, "$time": time}
_MICROSECOND = timedelta(microseconds=1)


class Kept(NamedTuple):
    """Stands for a table, an array or a figure. `kind` is parquet, npy or png."""

    kind: str
    digest: str
    summary: str

    def __repr__(self) -> str:
        return f"<{self.summary}>"


Loader = Callable[[Kept], object]
# A weak reference to the loader of the board that was used last, whose tasks are being decoded.
current_loader: ContextVar[Callable[[], Loader | None]] = ContextVar("loader")


class _LoadingData(dict[str, Any]):
    """Holds `Kept` values, and gives out what they stand for. So listing tasks reads no file."""

    load: Loader

    def _loaded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._loaded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._loaded, value))
        return self.load(value) if isinstance(value, Kept) else value

    def __getitem__(self, key: str) -> Any:
        return self._loaded(super().__getitem__(key))

    def __iter__(self) -> Iterator[str]:  # With this, `dict(data)` uses `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()


class Result(str):
    """A result's text, which takes its data along to the event that saves it.

    `losses` says, by key, why a value is missing. `files` has each `Kept` value's content.
    """

    data: dict[str, Any]
    losses: dict[str, str]
    files: Mapping[Kept, bytes] = MappingProxyType({})

    def loss(self) -> str | None:
        """The task's note on what is missing."""
        causes = [f"{one_line(key, 60)!r} {why}" for key, why in self.losses.items()]
        more = f", and {len(causes) - 5} more" if len(causes) > 5 else ""
        return f"Not kept as data: {'; '.join(causes[:5])}{more}." if causes else None


def data_to_json(value: Any) -> Any:
    if isinstance(value, Kept):
        return {"$kept": list(value)}
    if isinstance(value, dict):
        fields = {key: data_to_json(item) for key, item in dict.items(value)}
        return {"$mapping": fields} if _tag(fields) else fields
    if isinstance(value, list):
        return [data_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if isinstance(value, timedelta):
        return {"$microseconds": value // _MICROSECOND}
    if isinstance(value, date | time):
        return {f"${type(value).__name__}": value.isoformat()}
    return value


def data_from_json(value: Any) -> Any:
    found: list[Kept] = []
    data = _decoded(value, found)
    if found and isinstance(data, dict) and (load := current_loader.get(lambda: None)()):
        data = _LoadingData(data)
        data.load = load
    return data


def _decoded(value: Any, found: list[Kept]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    tag = _tag(value)
    if tag == "$float":  # One NaN for all, so that a task equals itself when read again.
        return math.nan if value[tag] == "nan" else float(value[tag])
    if tag == "$kept":
        kind, digest, summary = map(str, value[tag])
        found.append(Kept(kind, digest, summary))
        return found[-1]
    if tag == "$microseconds":
        return value[tag] * _MICROSECOND
    if tag in _TIMES:
        return _TIMES[tag].fromisoformat(value[tag])  # type: ignore[attr-defined]
    fields = value[tag] if tag == "$mapping" else value
    return {key: _decoded(item, found) for key, item in fields.items()}


def _tag(fields: dict[str, Any]) -> str | None:
    key = next(iter(fields)) if len(fields) == 1 else ""
    return key if key.startswith("$") else None
