"""Which task each agent was working on, along the order of a log."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from math import inf

from nbtasks.logs.history.ledger import LoggedTask, ValueOverTime
from nbtasks.logs.rows import Part

Worker = tuple[str, str | None]  # A session, and a subagent or None.


@dataclass(eq=False, slots=True)
class WorkInterval:
    """From when a worker put a task in progress, until it left that status or was abandoned."""

    worker: Worker
    logged: LoggedTask
    at: float
    time: float | None
    end_at: float = inf
    end_time: float | None = inf


class Focus:
    """Which task each agent was on. A replay calls `settle` once it has reported the whole log."""

    def __init__(self) -> None:
        self.intervals: list[WorkInterval] = []
        self.running: dict[LoggedTask, dict[Worker, WorkInterval]] = {}
        self._touched: dict[tuple[str, LoggedTask], float] = {}

    def take(self, worker: Worker, logged: LoggedTask, at: float, time: float | None) -> None:
        running = self.running.setdefault(logged, {})
        if earlier := running.get(worker):
            earlier.end_at, earlier.end_time = at, time
        running[worker] = WorkInterval(worker, logged, at, time)
        self.intervals.append(running[worker])
        self.touch(worker[0], logged, at)

    def touch(self, session: str, logged: LoggedTask, at: float) -> None:
        """Record that the session's agent used the task at this point."""
        self._touched[session, logged] = max(at, self._touched.get((session, logged), at))

    def release(self, logged: LoggedTask, at: float, time: float | None) -> None:
        for interval in self.running.pop(logged, {}).values():
            interval.end_at, interval.end_time = at, time

    def settle(self, sessions: list[Part]) -> dict[Worker, ValueOverTime[LoggedTask | None]]:
        """Each worker's task: the one that it took last, of those that it still had."""
        by_worker: dict[Worker, list[WorkInterval]] = {}
        for interval in self.intervals:
            by_worker.setdefault(interval.worker, []).append(interval)
        for session in sessions:
            # A subagent gets no prompts, and can work on in the background through them.
            self._forget(session, by_worker.get((session.session, None), []))
        return {worker: _latest(intervals) for worker, intervals in by_worker.items()}

    def _forget(self, session: Part, intervals: list[WorkInterval]) -> None:
        """An interval ends at the first prompt after the agent last touched it."""
        prompts = (
            [prompt for prompt in session.prompts if not prompt.is_mid_turn] if intervals else []
        )
        for interval in intervals:
            touched = self._touched[session.session, interval.logged]
            place = bisect_right(prompts, touched, key=lambda prompt: prompt.at)
            if place < len(prompts) and prompts[place].at < interval.end_at:
                interval.end_at, interval.end_time = prompts[place].at, prompts[place].time


def _latest(intervals: list[WorkInterval]) -> ValueOverTime[LoggedTask | None]:
    focus: ValueOverTime[LoggedTask | None] = ValueOverTime(None)
    waiting, taken = intervals[::-1], []
    for at in sorted(
        {at for interval in intervals for at in (interval.at, interval.end_at)} - {inf}
    ):
        while waiting and waiting[-1].at <= at:
            taken.append(waiting.pop())
        while taken and taken[-1].end_at <= at:
            taken.pop()
        focus.set(at, taken[-1].logged if taken else None)
    return focus
