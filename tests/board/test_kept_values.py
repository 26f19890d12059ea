"""Tables, arrays and figures in results."""

import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from decimal import Decimal
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from nbtasks import Board
from nbtasks.board import results
from nbtasks.board.backup import backup, restore
from nbtasks.core.errors import NbtasksWarning
from tests.support.needs import need_module

TABLE = pd.DataFrame({"n": [1, 2, 3], "name": ["a", "b", None], "x": [0.1, np.nan, 2.5]})
ARRAY = np.arange(6, dtype="float32").reshape(2, 3)
FRAMES = {
    "empty": pd.DataFrame(),
    "numbered columns": pd.DataFrame(np.eye(2)),
    "transposed": TABLE.T,
    "described": TABLE.describe(include="all"),
    "grouped": TABLE.groupby(["n", "name"]).agg(["sum", "max"]),
    "crosstab": pd.crosstab(TABLE.n > 1, TABLE.n > 2),
    "bins": pd.DataFrame({"bin": pd.cut([1, 2, 3], 2), "kind": pd.Categorical(list("aba"))}),
    "empty bins": pd.DataFrame({"bin": pd.cut([1, 9, np.nan], [0, 3, 6, 9])}),
    "own order": pd.DataFrame({"rank": pd.Categorical([1, 3], [3, 2, 1], ordered=True)}),
    "by bin": TABLE.groupby(pd.cut(TABLE.n, [0, 2, 4, 6]), observed=True)[["x"]].sum(),
    "by bin and name": TABLE.groupby([pd.cut(TABLE.n, [0, 2, 4]), "name"], observed=True).sum(),
    "a column for each bin": pd.crosstab(TABLE.x, pd.cut(TABLE.n, [0, 2, 4])),
    "a column for each kind": pd.crosstab(TABLE.n, TABLE.name.astype("category")),
    "daily": TABLE.set_axis(pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")),
    "hourly": TABLE.set_axis(pd.timedelta_range(0, periods=3, freq="h")),
    "monthly": TABLE.set_axis(pd.period_range("2024-01", periods=3, freq="M")),
    "twin columns": pd.DataFrame([[1, 2]], columns=["a", "a"]),
    "nested": pd.DataFrame({"list": [[1, 2], []], "dict": [{"a": 1}, {"b": "x"}]}),
    "embeddings": pd.DataFrame({"vector": [np.ones(3), np.zeros(3)]}),
    "objects": pd.DataFrame({"d": [Decimal("0.1")], "b": [b"x"], "day": [date(2024, 1, 1)]}),
    "gaps": pd.DataFrame({"n": pd.array([1, None]), "s": pd.Series(["a", None], dtype=object)}),
    "times": pd.DataFrame(
        {"at": np.array(["2024-01-01"], "M8[s]")}, pd.to_datetime(["2024-03-01"], utc=True)
    ),
}


def table_of(size):
    return {"table": TABLE.head(size), "folds": [ARRAY, ARRAY * size], "size": size}


@pytest.mark.parametrize("name", FRAMES)
def test_a_table_comes_back_equal(name):
    board = Board(":memory:")
    board.complete(board.add("a"), FRAMES[name])
    pd.testing.assert_frame_equal(board["a"].data["value"], FRAMES[name])


def test_they_are_kept_on_every_store_and_in_a_backup(any_board, tmp_path):
    any_board.complete(any_board.add("a"), table_of(2))
    with any_board.track("b") as work:
        work.result = table_of(2)
    any_board.map(table_of, [2])
    backup(any_board, tmp_path / "backup")
    restore(restored := Board(":memory:"), tmp_path / "backup")
    assert list(restored) == list(any_board)
    for frame in (any_board.results, restored.results, restored.map(table_of, [2])):
        for row in frame.itertuples():
            pd.testing.assert_frame_equal(row.table, TABLE.head(2))
            np.testing.assert_array_equal(row.folds[1], ARRAY * 2, strict=True)
    assert restored["table_of(2)"].attempts == 1


def test_they_come_from_and_go_to_other_processes(project):
    with ProcessPoolExecutor(1) as pool:
        Board().map(table_of, [1], executor=pool)
    [task] = Board()
    assert pickle.loads(pickle.dumps(task)).data["table"].equals(TABLE.head(1))


def test_a_figure_comes_back_as_a_picture_that_can_be_kept_again():
    axes = need_module("matplotlib.figure").Figure().subplots()
    board = Board(":memory:")
    first = board.complete(board.add("a"), {"figure": axes.figure, "line": axes.plot([1, 2])[0]})
    second = board.complete(board.add("b"), first.data)
    assert second.data["line"]._repr_png_().startswith(b"\x89PNG")
    assert second.data["figure"] == first.data["line"]


def test_listing_tasks_loads_nothing(monkeypatch, project):
    board = Board()
    board.complete(board.add("a"), {"table": TABLE, "n": 1})
    monkeypatch.delattr(results, "decode")
    assert (len(board.tasks), next(iter(board)).data["n"]) == (1, 1)
    assert "<DataFrame 3 × 3>" in repr(board["a"].data)


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (pd.DataFrame({"a": [object()]}), "holds a value of type object"),
        (pd.DataFrame({"a": [1j]}), "does not fit Parquet"),
        (pd.DataFrame({"a": [(1, 2)]}), "would not come back equal"),
        (np.array([print]), "holds a value of type builtin"),
        ([np.zeros(700_000), np.ones(700_000)], "past the limit of 10 MB"),
    ],
)
def test_what_cannot_be_kept_is_missing_and_costs_nothing_else(value, why):
    board = Board(":memory:")
    with pytest.warns(NbtasksWarning, match=why):
        data = board.complete(board.add("a"), {"lost": value, "table": TABLE}).data
    assert (data["lost"], data["table"].equals(TABLE)) == (None, True)


def test_the_line_that_an_older_release_stored_for_a_lost_value_is_missing():
    board = Board(":memory:")
    board.complete(board.add("a"), {"model": "[not kept] Ridge()"})
    assert board.results.model.isna().all()


@pytest.mark.parametrize("name", ["asyncio", "IPython", "pandas", "numpy"])
def test_work_goes_on_while_another_thread_is_importing(name, monkeypatch):
    board = Board(":memory:")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, name, ModuleType(name))
        with board.track("Count") as work:
            work.result = {"sizes": [1, 2]}
    assert board["Count"].data == {"sizes": [1, 2]}
