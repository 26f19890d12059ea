"""The columns of `usage`."""

from __future__ import annotations

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from nbtasks.frames.schema import TOKENS
from nbtasks.logs.prices import RATES
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.columns import Columns, field, times


def columns(batch: Batch) -> Columns:
    without_reads = np.delete(batch.costs, RATES.index("cache_read"), axis=1)
    return {
        **batch.keys(batch.replies, batch.of_replies),
        "message_id": field(batch.replies, "id"),
        "model": batch.models,
        "timestamp": times(batch.reply_times),
        **{column.name: batch.tokens[:, place] for place, column in enumerate(TOKENS)},
        "cost_usd": batch.cost,
        "branch": field(batch.replies, "branch"),
        "is_partial": batch.partial_replies,
        "price_source": batch.price_sources,
        "is_floor": _floors(batch),
        "cost_without_cache_reads": without_reads.sum(axis=1),
    }


def _floors(batch: Batch) -> NDArray[np.bool_]:
    """Unlogged spend is marked on the nearest reply, so that a sum with it is a lower bound."""
    floors = batch.floors.copy()
    first = np.searchsorted(batch.of_replies.session, np.arange(len(batch.sessions)))
    launches = np.flatnonzero(batch.partial_calls)
    unseen = [(batch.of_calls.session[place], batch.calls[place].reply_at) for place in launches]
    unseen += [(place, np.inf) for place, s in enumerate(batch.sessions) if s.is_partial]
    for session, at in unseen:
        if replies := batch.sessions[session].replies:
            before = bisect_right(replies, at, key=lambda reply: reply.at)
            floors[first[session] + max(before - 1, 0)] = True
    return floors
