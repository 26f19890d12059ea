"""DataFrames as Parquet, arrays as npy and figures as PNG. Loading one never runs code."""

import base64
import hashlib
import io
import json
import sys
from collections.abc import Callable
from typing import Any

from nbtasks.core.errors import describe_error
from nbtasks.core.result_data import Kept, data_from_json, data_to_json
from nbtasks.core.text import one_line

MAX_BYTES = 10_000_000
TOO_LARGE = f"is past the limit of {MAX_BYTES // 10**6} MB for a result's tables and figures"

# A table that is larger than this in memory is refused without trying to compress it.
_MAX_TABLE_BYTES = 20 * MAX_BYTES
_NOTES = b"nbtasks"
_NOT_COMPARED = ("dtype", "index_type", "column_type", "frame_type", "freq", "categorical")


class CannotKeep(Exception):
    """Its message ends a sentence about the value."""


class Picture(bytes):
    """A figure as PNG, which a notebook shows."""

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return "<figure>"

    __str__ = __repr__


def loaded(module: str, name: str) -> Any:
    """This name, or `()` if its module is not imported or another thread is still importing it."""
    return getattr(sys.modules.get(module), name, ())


def kind_of(value: object) -> str | None:
    def is_a(module: str, name: str) -> bool:
        return isinstance(value, loaded(module, name))

    given: Any = value
    if is_a("pandas", "DataFrame"):
        return "parquet"
    if is_a("numpy", "ndarray"):  # An array of Python objects is kept as a list.
        is_plain = given.ndim and not (given.dtype.hasobject or is_a("numpy.ma", "MaskedArray"))
        return "npy" if is_plain else None
    is_drawn = is_a("matplotlib.artist", "Artist") or hasattr(type(value), "savefig")
    return "png" if is_drawn or hasattr(type(value), "_repr_png_") else None


def summary_of(value: Any) -> str:
    if (kind := kind_of(value)) == "png":
        return "figure"
    name = "DataFrame" if kind == "parquet" else f"{value.dtype.name} array"
    return f"{name} {' × '.join(f'{size:,}' for size in value.shape)}"


def encode(kind: str, value: Any, plain: Callable[[Any], Any]) -> tuple[Kept, bytes]:
    """`plain` gives a cell that Parquet has no type for in Python's own types."""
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
        if value.nbytes > MAX_BYTES:
            raise CannotKeep(TOO_LARGE)
        sys.modules["numpy"].save(file, value, allow_pickle=False)
    else:
        try:
            _write_table(value, file, plain)
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            cause = one_line(describe_error(error), 150)
            raise CannotKeep(f"does not fit Parquet ({cause})") from None
    content = file.getvalue()
    return Kept(kind, hashlib.sha256(content).hexdigest(), summary_of(value)), content


def _write_table(frame: Any, file: io.BytesIO, plain: Callable[[Any], Any]) -> None:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    if frame.memory_usage().sum() > _MAX_TABLE_BYTES:
        raise CannotKeep(TOO_LARGE)
    # What Arrow would refuse or change is stored in a simpler form, and `notes` say which.
    stored = frame.copy(deep=False)
    notes: dict[str, Any] = {"json": [], "categories": {}}
    for place, (_, column) in enumerate(frame.items()):
        is_object = column.dtype == object and not any(kind_of(c) == "npy" for c in column[:1])
        if is_object and pd.api.types.infer_dtype(column, skipna=False).startswith("mixed"):
            stored.isetitem(place, [json.dumps(data_to_json(plain(cell))) for cell in column])
            notes["json"].append(place)
        elif column.dtype == "category" and column.cat.categories.inferred_type != "string":
            values = column.cat.categories.array.take(column.cat.codes, allow_fill=True)
            stored.isetitem(place, values)
            notes["categories"][place] = column.cat.ordered
    if frame.index.dtype == "category" and frame.index.categories.inferred_type != "string":
        stored.index = frame.index.astype(frame.index.categories.dtype)
    labels = frame.columns
    is_odd = labels.has_duplicates or labels.inferred_type in ("boolean", "mixed", "mixed-integer")
    if is_odd and labels.nlevels == 1:
        notes["labels"] = plain(labels)
        stored.columns = pd.RangeIndex(len(labels), name=labels.name)
    table = pa.Table.from_pandas(stored, nthreads=1)
    metadata = table.schema.metadata | {_NOTES: json.dumps(notes)}
    pq.write_table(table.replace_schema_metadata(metadata), file, compression="zstd")
    if len(content := file.getvalue()) > MAX_BYTES:
        raise CannotKeep(TOO_LARGE)
    lenient: Any = {f"check_{name}": False for name in _NOT_COMPARED}
    try:
        back, given = _read_table(content), frame.set_axis(stored.index)
        pd.testing.assert_frame_equal(back, given, check_exact=True, **lenient)
    except AssertionError:
        raise CannotKeep("would not come back equal from Parquet") from None


def _read_table(content: bytes) -> Any:
    import pandas as pd
    import pyarrow.parquet as pq

    table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    frame, notes = table.to_pandas(), json.loads(table.schema.metadata[_NOTES])
    for place, about in enumerate(table.schema.pandas_metadata["columns"][: frame.shape[1]]):
        column, was_json = frame.iloc[:, place], place in notes["json"]
        if (ordered := notes["categories"].get(str(place))) is not None:
            frame.isetitem(place, column.astype(pd.CategoricalDtype(ordered=ordered)))
        elif was_json or (about["numpy_type"] == "object" and "list" not in about["pandas_type"]):
            cells = table.column(place).to_pylist()
            cells = [data_from_json(json.loads(cell)) for cell in cells] if was_json else cells
            frame.isetitem(place, pd.Series(cells, frame.index, dtype=object))
        elif about["numpy_type"] == "datetime64[s]":  # Parquet has no such unit.
            frame.isetitem(place, column.dt.as_unit("s"))
    if "labels" in notes:
        frame.columns = pd.Index(notes["labels"], name=frame.columns.name)
    return frame


def decode(kind: str, content: bytes) -> Any:
    if kind == "npy":
        import numpy

        return numpy.load(io.BytesIO(content), allow_pickle=False)
    return _read_table(content) if kind == "parquet" else Picture(content)
