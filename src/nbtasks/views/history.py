"""A task's events as the steps of its timeline, and as sentences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from nbtasks.core.events import Event
from nbtasks.core.narration import narrate
from nbtasks.views.wire import Json, line, present, stamp


def changes(events: Iterable[Event]) -> list[Json]:
    """The events that changed the state or the subject."""
    steps = []
    state, subject = "pending", None
    for event in events:
        before = (state, subject)
        state = "interrupted" if event.kind == "interrupted" else event.data.get("status", state)
        subject = event.data.get("subject", subject)
        if (state, subject) != before:
            renamed = line(subject) if subject != before[1] else None
            steps.append({"at": stamp(event.timestamp), "state": state, **present(subject=renamed)})
    return steps


def history(events: Sequence[Event]) -> list[Json]:
    """Who did what, newest first."""
    # A job is reported again when its process id becomes known, which is no news.
    news = (
        next(same)
        for _, same in groupby(events, lambda e: narrate(e) if e.kind == "job" else id(e))
    )
    return [
        {
            "at": stamp(event.timestamp),
            "actor": line(event.actor),
            "via": None if event.via == "engine" else event.via,
            "what": line(narrate(event)),
        }
        for event in reversed(list(news))
    ]
