"""How fast a plan is moving."""

from __future__ import annotations

from statistics import median_low

from nbtasks.board.feed import Feed
from nbtasks.board.store import overview
from nbtasks.views.board.protocol import Pace

_SAMPLE, _SMALLEST_SAMPLE = 50, 3


def pace_of(feed: Feed, plan: str) -> Pace | None:
    """The rate at which its latest tasks were finished, however many ran at once."""
    records = feed.read(lambda store: overview.last_finished(store, plan, _SAMPLE))
    runs = sorted(
        (task.started_at.timestamp(), task.finished_at.timestamp())
        for task in (record.task for record in records)
        if task.started_at and task.finished_at
    )
    if len(runs) < _SMALLEST_SAMPLE:
        return None
    seconds, reached, gaps = 0.0, runs[0][0], []
    for start, end in runs:
        gaps.append(max(0, start - reached))
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    # Count the median gap between tasks, not the real gaps, so that a long break is ignored.
    seconds += median_low(gaps[1:]) * len(runs)
    return Pace(60 * len(runs) / seconds, reached * 1000) if seconds else None
