"""How long the agents of a session worked, without the waits for a person."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nbtasks.logs.history.replay import LoggedTask
from nbtasks.logs.tables.batch import Floats, Places, RowBatch, field

# A wait for permission leaves no record when the answer is yes. It shows only as silence.
LONGEST_SILENCE = 30 * 60


class WorkClock:
    """A clock for each session that stands still while the agents wait for a person.

    The gap between two logged times counts as a wait if a person ended it, or if it is too long.
    """

    def __init__(self, batch: RowBatch) -> None:
        self._batch = batch
        calls, replies = batch.of_calls, batch.of_replies
        by_person = np.array([c.kind == "ask" or c.outcome == "refused" for c in batch.calls], bool)
        is_launch = np.array([call.kind == "agent" for call in batch.calls], bool)
        is_new_turn = ~np.array(field(batch.prompts, "is_mid_turn"), bool)
        # A subagent whose file is absent is silent for as long as it works.
        call_gaps = np.select([by_person, is_launch], [0, np.inf], LONGEST_SILENCE)
        # The time, the session, and the longest gap before it that counts as work.
        moments: list[tuple[Floats, Places, ArrayLike]] = [
            (batch.prompt_times, batch.prompt_sessions, np.where(is_new_turn, 0, LONGEST_SILENCE)),
            (batch.reply_times, replies.session, LONGEST_SILENCE),
            (batch.reply_ends, replies.session, LONGEST_SILENCE),
            (batch.call_times, calls.session, LONGEST_SILENCE),
            (batch.call_ends, calls.session, call_gaps),
        ]
        times = np.concatenate([time for time, _, _ in moments])
        sessions = np.concatenate([session for _, session, _ in moments])
        longest = np.concatenate([np.broadcast_to(most, len(time)) for time, _, most in moments])
        timed = np.flatnonzero(~np.isnan(times))
        self._order = timed[np.lexsort((times[timed], sessions[timed]))]
        self._times = times[self._order]
        self._bounds = np.searchsorted(sessions[self._order], np.arange(len(batch.sessions) + 1))
        self._gaps = np.diff(self._times, prepend=0.0)
        self._gaps[self._gaps > longest[self._order]] = 0
        self._readings = [self._run(place) for place in range(len(batch.sessions))]

    def of_sessions(self) -> Floats:
        return np.array([clock[-1] if len(clock) else np.nan for clock in self._readings])

    def of_prompts(self) -> Floats:
        batch = self._batch
        return self._between(batch.prompt_sessions, batch.prompt_times, batch.prompt_ends)

    @cached_property
    def of_tasks(self) -> Floats:
        """Missing for a task that was worked on at a time which the log does not show."""
        batch = self._batch
        places = {session.session: place for place, session in enumerate(batch.sessions)}
        periods: dict[tuple[LoggedTask, int], list[list[float]]] = {}
        for replay in dict.fromkeys(map(batch.history.replay, batch.sessions)):
            for interval in replay.intervals:
                if (session := places.get(interval.worker[0])) is not None:
                    own = periods.setdefault((interval.logged, session), [])
                    start, end = interval.time or np.nan, interval.end_time or np.nan
                    if own and start <= own[-1][1]:  # An agent and its subagent both have it.
                        own[-1][1] = max(own[-1][1], end)
                    else:
                        own.append([start, end])
        rows = [
            (batch.task_places[t], s, *period) for (t, s), own in periods.items() for period in own
        ]
        tasks, sessions, starts, ends = np.array(rows, np.float64).reshape(-1, 4).T
        seconds = self._between(sessions.astype(np.int64), starts, ends)
        owners, count = tasks.astype(np.int64), len(batch.tasks)
        is_unknown = batch.was_worked_on & (np.bincount(owners, minlength=count) == 0)
        is_unknown |= np.isnan(self.of_sessions())[batch.task_sessions]
        return np.where(is_unknown, np.nan, np.bincount(owners, seconds, count))

    def of_owners(self, calls: Places, replies: Places, count: int) -> Floats:
        """Each gap goes to the owner of the call or reply that ends it."""
        nobody = np.full(len(self._batch.prompts), -1)
        owners = np.concatenate([nobody, replies, replies, calls, calls])[self._order] + 1
        is_timed = np.bincount(owners, minlength=count + 1) > 0
        return np.where(is_timed, np.bincount(owners, self._gaps, count + 1), np.nan)[1:]

    def _run(self, session: int) -> Floats:
        """The session's clock at each of its moments."""
        own = slice(*self._bounds[session : session + 2])
        gaps = self._gaps[own]
        gaps[:1] = 0
        covered = 0.0
        # A hook logs a wait by its own clock, so neither end need be one of these moments.
        for start, end in sorted(self._batch.sessions[session].waits):
            start, covered = max(start, covered), max(end, covered)
            gaps[1:] -= np.diff(np.clip(self._times[own], start, covered))
        return np.cumsum(np.maximum(gaps, 0, out=gaps))

    def _between(self, sessions: Places, starts: Floats, ends: Floats) -> Floats:
        seconds = np.full(len(sessions), np.nan)
        for session in np.unique(sessions):
            if len(clock := self._readings[session]):
                rows = sessions == session
                times = self._times[self._bounds[session] :][: len(clock)]
                start, end = (np.interp(side[rows], times, clock) for side in (starts, ends))
                seconds[rows] = np.maximum(end - start, 0)
        return np.where(np.isnan(starts) | np.isnan(ends), np.nan, seconds)
