"""A task's life along the clock, by one set of rules for boards and logs.

Times are seconds since 1970, or None where a log records none.
"""

from collections.abc import Iterable
from typing import NamedTuple

from nbtasks.core.events import PAUSE_ALL, Event
from nbtasks.core.task import FINISHED, Status

# In progress to the board, but nobody works on it.
INTERRUPTED = "interrupted"
# In progress too, but it waits for a person, which is not working time.
WAITING = "waiting"
# A float holds a time to a fraction of a microsecond, so equal times can differ by this much.
_ROUNDING = 4e-7


class Step(NamedTuple):
    """How a task stood after a change. `state` is a status, `INTERRUPTED` or `WAITING`."""

    time: float | None
    state: str
    subject: str = ""
    actor: str | None = None


class Span(NamedTuple):
    """A stretch of work. `outcome` is the state that ended it, or in progress if none has."""

    start: float | None
    end: float | None
    outcome: str


def state_of(status: str, interrupted: bool, waiting: str | None) -> str:
    """How a task stands now, in the words of `Step.state`."""
    if interrupted:
        return INTERRUPTED
    return WAITING if waiting and status == Status.IN_PROGRESS else status


def has_happened(time: float, moment: float) -> bool:
    """Whether something at `time` counts as of `moment`. The moment itself is included."""
    return time <= moment + _ROUNDING


def steps_of(events: Iterable[Event]) -> list[Step]:
    """One task's events as the steps that changed its state or its subject."""
    steps = []
    state, subject, waiting = str(Status.PENDING), "", None
    held: dict[str, bool] = {}
    for event in events:
        state = INTERRUPTED if event.kind == "interrupted" else event.data.get("status", state)
        subject = event.data.get("subject", subject)
        time = event.timestamp.timestamp() if event.timestamp else None
        waiting = event.data.get("waiting", waiting)
        if event.kind == "waited":
            held[event.data["about"]] = event.data["waits"]
        elif "attempt" in event.data or state not in (Status.IN_PROGRESS, Status.PAUSED):
            held.clear()  # A worker that was killed never says that its wait is over.
        waits = waiting or any(held.values())
        idle = Status.PAUSED if held.get(PAUSE_ALL) else WAITING
        shown = idle if waits and state == Status.IN_PROGRESS else state
        steps.append(Step(time, shown, subject, event.actor))
    return without_repeats(steps)


def without_repeats(steps: Iterable[Step]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if not kept or (step.state, step.subject) != (kept[-1].state, kept[-1].subject):
            kept.append(step)
    return kept


def spans_of(steps: Iterable[Step], end: float | None) -> list[Span]:
    """The stretches in progress. Work that is still going on counts until `end`.

    A task that was finished with no start gets a stretch of no length.
    """
    spans = []
    since: Step | None = None
    previous = None
    for step in steps:
        if step.state == Status.IN_PROGRESS:
            since = since or step
        elif since or (step.state in FINISHED and step.state != previous):
            spans.append(Span((since or step).time, step.time, step.state))
            since = None
        previous = step.state
    return [*spans, Span(since.time, end, Status.IN_PROGRESS)] if since else spans


def active_time(steps: Iterable[Step], end: float | None) -> float | None:
    """Seconds in progress, over all attempts. None if the task's times are not known."""
    steps = list(steps)
    if steps and steps[0].time is None:
        return None
    if all(step.state != Status.IN_PROGRESS for step in steps):
        return 0.0
    total = 0.0
    for start, stop, _ in spans_of(steps, end):
        if start is None or stop is None:
            return None
        total += max(0.0, stop - start)  # Clocks step backwards.
    return total
