import json
import math
from collections import namedtuple
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.events import task_to_json
from tests.support.history import rebuild

VALUES = {
    "n": np.int32(3),
    "loss": np.float32(0.5),
    "gap": np.nan,
    "ok": np.bool_(True),
    "at": pd.Timestamp("2024-03-01 12:00", tz="Europe/Paris"),
    "day": np.datetime64("2024-03-01T00:00:00.000000000"),
    "took": pd.Timedelta("90s"),
    "status": "mine",
    "folds": np.array([1.0, np.inf]),
    "tag": {"$float": "nan"},
    "none": pd.NaT,
}


def test_values_come_back_with_their_types(any_board):
    any_board.complete(any_board.add("a"), VALUES)
    with any_board.track("b") as work:
        work.result = pd.Series(VALUES)
    any_board.map(lambda _: VALUES, ["c"], subject=str)
    frame = any_board.results
    assert list(frame)[:3] == ["task_id", "subject", "status"]
    assert [str(frame[name].dtype) for name in ("n", "loss", "gap", "ok", "at", "day", "took")] == [
        *("int64", "float64", "float64", "bool"),
        *("datetime64[us, UTC]", "datetime64[us]", "timedelta64[us]"),
    ]
    assert frame["result_status"].tolist() == ["mine"] * 3
    for task in any_board:
        assert task.data["at"] == datetime(2024, 3, 1, 11, tzinfo=UTC)
        assert task.data["took"] == timedelta(seconds=90)
        assert (list(task.data["folds"]), task.data["tag"]) == ([1, math.inf], {"$float": "nan"})
        assert task in {any_board[task]}
        json.dumps(task_to_json(task), allow_nan=False)
    rebuilt = rebuild(access_of(any_board).read(lambda store: store.events()))
    assert [record.task for record in rebuilt] == list(any_board)


def test_a_missing_value_keeps_the_column_type():
    board = Board(":memory:")
    board.complete(board.add("a"), {"n": 2**60 + 1, "ok": True, "x": 1, "big": 2**70})
    board.complete(board.add("b"), {"x": 0.5, "big": 1})
    frame = board.results
    assert list(map(str, frame.dtypes[3:7])) == ["Int64", "boolean", "float64", "object"]
    assert (frame.n[0], frame.big[0]) == (2**60 + 1, 2**70)


def test_data_goes_with_its_result(project):
    board = Board(project)
    task = board.complete(board.add("a"), {"n": 1})
    assert (task.result, type(task.result)) == ("{'n': 1}", str)
    board[task].data["n"] = 2
    assert board[task].data == {"n": 1}
    assert board.complete(task, "words").data is None
    board.complete(task, {"n": 1})
    assert board.reopen(task).data is None


@pytest.mark.parametrize("value", [object(), "x" * 1_000_001, np.zeros(2_000_000)], ids=type)
def test_a_value_that_cannot_be_kept_says_so_and_costs_nothing_else(value):
    board = Board(":memory:")
    with pytest.warns(NbtasksWarning, match="Not kept as data: 'model'"):
        task = board.complete(board.add("a"), {"model": value, "score": 0.9})
    assert (task.status, task.data["score"]) == ("completed", 0.9)
    assert task.notes[0].startswith("Not kept as data: 'model'")
    with pytest.warns(NbtasksWarning, match="Not kept"):
        frame = board.map(lambda _: {"model": value}, ["b"], subject=str)
    assert type(frame.model[0]) is type(value)


def test_each_lost_column_is_warned_of_once_and_missing_in_a_later_run():
    def run():
        return board.map(lambda key: {key[0]: 1j, "n": 1}, ["a1", "a2", "b1"], subject=str)

    board = Board(":memory:")
    with pytest.warns(NbtasksWarning) as caught:
        assert run().a[0] == 1j
    assert [str(warning.message)[:11] for warning in caught] == ["Task 1 'a1'", "Task 3 'b1'"]
    assert run().a.isna().all()


@pytest.mark.filterwarnings("ignore:.*Not kept")
@pytest.mark.parametrize(("version", "attempts"), [(None, 2), ("1", 1)])
def test_an_item_of_which_nothing_was_kept_runs_again_unless_its_version_is_named(
    version, attempts
):
    board = Board(":memory:")
    for _ in range(2):
        board.map(complex, [1], version=version)
    assert board["complex(1)"].attempts == attempts


def test_a_named_tuple_keeps_its_names():
    test = namedtuple("Test", "statistic pvalue")
    frame = Board(":memory:").map(lambda x: test(x, 0.5), [3], subject=str)
    assert (frame.statistic[0], frame.pvalue[0]) == (3, 0.5)


@pytest.mark.parametrize(
    "names",
    [
        pd.DataFrame(columns=["a", "b"]).columns,
        pd.Series(["a", "b", "a"], dtype="string").unique(),
        pd.Categorical(["a", "b"]),
        {1: "a", 2: "b"}.values(),
    ],
    ids=lambda names: type(names).__name__,
)
def test_what_pandas_and_dicts_give_for_a_list_is_kept_as_one(names):
    board = Board(":memory:")
    board.complete(board.add("Select"), {"features": names})
    assert board.results.features[0] == ["a", "b"]
