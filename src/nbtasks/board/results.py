"""What a result keeps of a Python value: its text, its data, and files for tables and figures."""

import base64
import hashlib
import io
import json
import numbers
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

from nbtasks.board.limits import MAX_TEXT, checked_text, fitted
from nbtasks.board.lookup import quoted
from nbtasks.core.errors import NbtasksWarning, describe_error
from nbtasks.core.result_data import Kept, Result, data_from_json, data_to_json
from nbtasks.core.task import Task
from nbtasks.core.text import one_line, storable

_MAX_DEPTH = 30
_MOST_LOSSES = 100
_MOST_FILES = 5_000
_SIMPLE = {bool, int, float, str, list, dict}
_TOO_LONG = f"is past the limit of {MAX_TEXT:,} characters of JSON"
_MAX_BYTES = 10_000_000
_TOO_LARGE = f"is past the limit of {_MAX_BYTES // 10**6} MB for a result's tables and figures"
# A table that is larger than this in memory is refused without trying to compress it.
_MAX_TABLE_BYTES = 20 * _MAX_BYTES
_NOTES = b"nbtasks"
_NOT_COMPARED = ("dtype", "index_type", "column_type", "frame_type", "freq", "categorical")


class _CannotKeep(Exception):
    """Its message ends a sentence about the value."""


class Picture(bytes):
    """A figure as PNG, which a notebook shows."""

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return "<figure>"

    __str__ = __repr__


def result_of(value: object, *, strict: bool = False) -> str | None:
    """Text that is too long is cut, or refused if `strict`. Data is never refused."""
    if isinstance(value, Result):
        return value
    if (fields := fields_of(value)) is not None:
        has_files = any(map(kind_of, fields.values()))
        return with_data(fields, None if has_files else _text(value))
    parts = value[:100] if isinstance(value, list | tuple) else [value]
    if any(map(kind_of, parts)):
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
    if isinstance(value, (Mapping, _imported("pandas", "Series"))):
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
            losses[key] = str(error) if isinstance(error, _CannotKeep) else "cannot be read"
    n_bytes = {key: sum(map(len, files[key].values())) for key in data if key not in losses}
    lengths = {key: _json_length({key: value}) for key, value in data.items()}
    for sizes, limit, why in ((n_bytes, _MAX_BYTES, _TOO_LARGE), (lengths, MAX_TEXT, _TOO_LONG)):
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


def warn_of_loss(task: Task, result: str | None, stacklevel: int) -> None:
    if isinstance(result, Result) and (loss := result.loss()):
        message = f"Task {quoted(task)}: {loss} Save such a value in a file, and give its path."
        warnings.warn(message, NbtasksWarning, stacklevel=stacklevel + 1)


def _json_length(data: dict[str, Any]) -> int:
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
        raise _CannotKeep(_TOO_LONG)
    if depth > _MAX_DEPTH:
        raise _CannotKeep(f"is nested more than {_MAX_DEPTH} deep")
    missing = _imported("pandas.api.typing", "NAType"), _imported("pandas.api.typing", "NaTType")
    if value is None or isinstance(value, missing):
        return None
    if files is not None and type(value) not in _SIMPLE and (kind := kind_of(value)):
        kept, files[kept] = _encode(kind, value)
        if len(files) > _MOST_FILES:
            raise _CannotKeep(f"holds more than {_MOST_FILES:,} tables, arrays and figures")
        return kept
    if isinstance(value, (_imported("numpy", "ndarray"), _imported("numpy", "generic"))):
        if value.size > MAX_TEXT:
            raise _CannotKeep(_TOO_LONG)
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
    extension = _imported("pandas.api.extensions", "ExtensionArray")
    if isinstance(value, (_imported("pandas", "Index"), extension)):
        value = list(value)
    if isinstance(value, list | tuple | range | Set | ValuesView):
        return [_plain(item, files, room, depth + 1) for item in value]
    raise _CannotKeep(f"holds a value of type {type(value).__name__}")


def _plain_cell(value: Any) -> Any:
    return _plain(value, None, iter(range(MAX_TEXT)))


def _imported(module: str, name: str) -> Any:
    """This name, or `()` if its module is not imported or another thread is still importing it."""
    return getattr(sys.modules.get(module), name, ())


def kind_of(value: Any) -> str | None:
    """The kind of file that keeps it, if it is a table, an array or a figure."""

    def is_a(module: str, name: str) -> bool:
        return isinstance(value, _imported(module, name))

    if is_a("pandas", "DataFrame"):
        return "parquet"
    if is_a("numpy", "ndarray"):  # An array of Python objects is kept as a list.
        is_plain = value.ndim and not (value.dtype.hasobject or is_a("numpy.ma", "MaskedArray"))
        return "npy" if is_plain else None
    is_drawn = is_a("matplotlib.artist", "Artist") or hasattr(type(value), "savefig")
    return "png" if is_drawn or hasattr(type(value), "_repr_png_") else None


def summary_of(value: Any) -> str:
    if (kind := kind_of(value)) == "png":
        return "figure"
    name = "DataFrame" if kind == "parquet" else f"{value.dtype.name} array"
    return f"{name} {' × '.join(f'{size:,}' for size in value.shape)}"


def _encode(kind: str, value: Any) -> tuple[Kept, bytes]:
    file = io.BytesIO()
    if kind == "png":
        if hasattr(type(value), "_repr_png_"):
            png = value._repr_png_()
            png = png[0] if isinstance(png, tuple) else png
            file.write(base64.b64decode(png) if isinstance(png, str) else png)
        else:
            figure = value if hasattr(value, "savefig") else value.figure.figure
            figure.savefig(file, format="png", bbox_inches="tight")
    elif kind == "npy":
        if value.nbytes > _MAX_BYTES:
            raise _CannotKeep(_TOO_LARGE)
        sys.modules["numpy"].save(file, value, allow_pickle=False)
    else:
        try:
            file.write(_write_table(value))
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            cause = one_line(describe_error(error), 150)
            raise _CannotKeep(f"does not fit Parquet ({cause})") from None
    content = file.getvalue()
    return Kept(kind, hashlib.sha256(content).hexdigest(), summary_of(value)), content


def _write_table(frame: Any) -> bytes:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    if frame.memory_usage().sum() > _MAX_TABLE_BYTES:
        raise _CannotKeep(_TOO_LARGE)
    # What Arrow would refuse or change is stored in a simpler form, and `notes` say which.
    stored, file = frame.copy(deep=False), io.BytesIO()
    notes: dict[str, Any] = {"json": [], "categories": {}, "all_categories": {}}
    for place, (_, column) in enumerate(frame.items()):
        is_object = column.dtype == object and not any(kind_of(c) == "npy" for c in column[:1])
        if is_object and pd.api.types.infer_dtype(column, skipna=False).startswith("mixed"):
            stored.isetitem(place, [json.dumps(data_to_json(_plain_cell(cell))) for cell in column])
            notes["json"].append(place)
        elif column.dtype == "category" and column.cat.categories.inferred_type != "string":
            categories = column.cat.categories
            stored.isetitem(place, categories.array.take(column.cat.codes, allow_fill=True))
            notes["categories"][place] = column.cat.ordered
            notes["all_categories"][place] = _write_index(categories)
    for axis in ("index", "columns"):
        labels = getattr(frame, axis)
        if any(level.dtype == "category" for level in getattr(labels, "levels", [labels])):
            notes[axis] = _write_index(labels)
            stored = stored.set_axis(pd.RangeIndex(len(labels)), axis=axis)
    notes["freq"], labels = getattr(frame.index, "freqstr", None), stored.columns
    is_odd = labels.has_duplicates or labels.inferred_type in ("boolean", "mixed", "mixed-integer")
    if is_odd and labels.nlevels == 1:
        notes["labels"] = _plain_cell(labels)
        stored.columns = pd.RangeIndex(len(labels), name=labels.name)
    table = pa.Table.from_pandas(stored, nthreads=1)
    metadata = table.schema.metadata | {_NOTES: json.dumps(notes)}
    pq.write_table(table.replace_schema_metadata(metadata), file, compression="zstd")
    if len(content := file.getvalue()) > _MAX_BYTES:
        raise _CannotKeep(_TOO_LARGE)
    lenient: Any = {f"check_{name}": False for name in _NOT_COMPARED}
    try:
        pd.testing.assert_frame_equal(_read_table(content), frame, check_exact=True, **lenient)
    except AssertionError:
        raise _CannotKeep("would not come back equal from Parquet") from None
    return content


def _write_index(index: Any) -> tuple[str, list[Any]]:
    """Its levels as a table in base64, and their names."""
    levels = index.set_names(range(index.nlevels)).to_frame(index=False)
    return base64.b64encode(_write_table(levels)).decode(), _plain_cell(list(index.names))


def _read_index(table: str, names: list[Any]) -> Any:
    levels = _read_table(base64.b64decode(table))
    return levels.set_index(list(levels)).index.set_names(names)


def _read_table(content: bytes) -> Any:
    import pandas as pd
    import pyarrow.parquet as pq

    table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    frame, notes = table.to_pandas(), json.loads(table.schema.metadata[_NOTES])
    for place, about in enumerate(table.schema.pandas_metadata["columns"][: frame.shape[1]]):
        column, was_json = frame.iloc[:, place], place in notes["json"]
        if (ordered := notes["categories"].get(str(place))) is not None:
            known = notes.get("all_categories", {}).get(str(place))
            dtype = pd.CategoricalDtype(known and _read_index(*known), ordered)
            frame.isetitem(place, column.astype(dtype))
        elif was_json or (about["numpy_type"] == "object" and "list" not in about["pandas_type"]):
            cells = table.column(place).to_pylist()
            cells = [data_from_json(json.loads(cell)) for cell in cells] if was_json else cells
            frame.isetitem(place, pd.Series(cells, frame.index, dtype=object))
        elif about["numpy_type"] == "datetime64[s]":  # Parquet has no such unit.
            frame.isetitem(place, column.dt.as_unit("s"))
    for axis in notes.keys() & {"index", "columns"}:
        frame = frame.set_axis(_read_index(*notes[axis]), axis=axis)
    if notes.get("freq"):
        with suppress(ValueError):  # A calendar of one's own has no name to find it by.
            frame.index = type(frame.index)(frame.index, freq=notes["freq"])
    if "labels" in notes:
        frame.columns = pd.Index(notes["labels"], name=frame.columns.name)
    return frame


def decode(kind: str, content: bytes) -> Any:
    if kind == "npy":
        import numpy

        return numpy.load(io.BytesIO(content), allow_pickle=False)
    return _read_table(content) if kind == "parquet" else Picture(content)
