"""The rate from which the panel works out the time left."""

from datetime import UTC, datetime, timedelta

import pytest

from nbtasks import Board
from nbtasks.board.feed import Feed
from nbtasks.board.store.sqlite import SqliteStore
from nbtasks.panel.board_rows import pace_of


@pytest.mark.parametrize(
    ("runs", "per_minute"),
    [
        pytest.param([(0, 1), (1, 2), (2, 3), (3, 4)], 60, id="one after another"),
        pytest.param([(0, 1), (1, 2), (32, 33), (33, 34)], 60, id="a restart"),
        pytest.param([(0, 1), (1, 2), (9000, 9001)], 60, id="a night"),
        pytest.param([(0, 2), (0, 2), (2, 4), (2, 4)], 60, id="two at once"),
        pytest.param([(0, 20), (120, 140), (240, 260)], 0.5, id="long gaps as a rule"),
    ],
)
def test_the_rate_counts_the_usual_gaps_and_no_break(runs, per_minute, monkeypatch):
    def at(seconds):
        now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
        monkeypatch.setattr(SqliteStore, "now", lambda _: now)

    at(0)
    board = Board(":memory:")
    tasks = [board.add(f"Step {number}") for number in range(len(runs))]
    for seconds, is_end, number in sorted(
        (run[is_end], is_end, number) for number, run in enumerate(runs) for is_end in (0, 1)
    ):
        at(seconds)
        (board.complete if is_end else board.start)(tasks[number])
    assert pace_of(Feed(board), board.plan).per_minute == pytest.approx(per_minute)
