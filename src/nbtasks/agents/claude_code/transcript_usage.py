"""What a session has spent on each task, worked out by the same code as `read_logs` uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from nbtasks.board.store.usage import NO_TASK, Totals

if TYPE_CHECKING:
    from nbtasks.logs.files.snapshot import Snapshot
    from nbtasks.logs.rows import Call, Part
    from nbtasks.logs.tables.batch import Batch

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class Usage(NamedTuple):
    # By the board's id, with `NO_TASK` for the rest.
    totals: dict[str, Totals]
    calls: list[Call]
    # The model of the latest reply, if it has no price.
    unpriced_model: str | None
    # When a person interrupted the turn, if nothing has happened since.
    interrupted_at: float | None = None


class TranscriptUsage:
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._snapshot: Snapshot | None = None

    def read(self, paths: list[str]) -> Usage | None:
        """None if the logs have not changed. Only their new bytes are decoded."""
        # Imported late, so that a second follower of the session exits without loading them.
        from nbtasks.logs.files.snapshot import take_snapshot
        from nbtasks.logs.files.sources import Sources
        from nbtasks.logs.options import make_options
        from nbtasks.logs.prices import configured_prices
        from nbtasks.logs.tables.batch import Batch

        earlier, sources = self._snapshot, Sources(tuple(paths))
        if earlier and earlier.sources == sources:
            snapshot = earlier.refreshed()
        else:
            snapshot = take_snapshot(sources, make_options(), wants_tables=False)
        self._snapshot = snapshot
        group = snapshot.group_of.get(self._session_id)
        if snapshot is earlier or group is None:
            return None
        history = snapshot.history(group, keep=False)
        if self._session_id not in history:
            return None
        return _usage(Batch(history, [history[self._session_id]], configured_prices()))


def _usage(batch: Batch) -> Usage:
    import numpy as np

    board_ids = [task.board_id or NO_TASK for task in batch.tasks] + [NO_TASK]
    ids, places = np.unique(board_ids, return_inverse=True)
    calls, replies = places[batch.of_calls.task], places[batch.of_replies.task]
    has_usage = np.bincount(replies, minlength=len(ids)) > 0
    columns = batch.totals(calls, replies, has_usage)
    sums = {name: values.tolist() for name, values in columns.items()}
    totals = {}
    for place in np.union1d(calls, replies).tolist():
        cost = sums["known_cost"][place]
        totals[str(ids[place])] = Totals(
            int(sums["n_tool_calls"][place]),
            int(sums["n_tool_errors"][place]),
            cost_usd=None if np.isnan(cost) else cost,
            is_partial=int(sums["is_partial"][place]),
            **{name: sums[name][place] for name in _TOKENS},
        )
    is_unpriced = len(batch.cost) and np.isnan(batch.cost[-1])
    model = batch.models[-1] if is_unpriced else None
    return Usage(totals, batch.calls, model, _interrupted_at(batch.sessions[0]))


def _interrupted_at(session: Part) -> float | None:
    last = max((rows[-1].at for rows in (session.prompts, session.replies) if rows), default=0.0)
    notes = (note for note in session.notes if note.kind == "interrupt" and not note.agent)
    return next((note.time for note in notes if note.at > last), None)
