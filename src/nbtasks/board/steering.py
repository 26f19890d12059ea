"""The changes that people, rather than agents at work, have made to a board."""

from __future__ import annotations

from collections.abc import Sequence

from nbtasks.board.store.base import Store, placeholders
from nbtasks.core.events import Event

CLAUDE_CODE = "claude-code"

_AGENT_DOORS = ("tools", "hook", "engine")
_MOST_TASKS = 200


def is_a_persons(event: Event) -> bool:
    # A click is a person's even in a JupyterLab that Claude Code started.
    return event.via == "panel" or (event.via not in _AGENT_DOORS and event.actor != CLAUDE_CODE)


def steering_since(store: Store, seq: int, plans: Sequence[str]) -> tuple[list[Event], int]:
    """What people did to these plans after event `seq`, and how many more tasks they changed."""
    # Found in SQL first, since agents may have written a great many events meanwhile.
    tasks = store.sql(
        "SELECT task_id FROM nbtasks_events WHERE seq > ? AND (actor <> ? OR via = 'panel') "
        f"AND plan IN ({placeholders(plans)}) AND via NOT IN ({placeholders(_AGENT_DOORS)}) "
        "GROUP BY task_id ORDER BY min(seq)",
        (seq, CLAUDE_CODE, *plans, *_AGENT_DOORS),
    )
    events = [
        event
        for (task_id,) in tasks[:_MOST_TASKS]
        for event in _without_work(store.events(task_id=task_id))
        if event.seq > seq and is_a_persons(event)
    ]
    return sorted(events, key=lambda event: event.seq), max(0, len(tasks) - _MOST_TASKS)


def _without_work(history: list[Event]) -> list[Event]:
    """Leave out what `claim`, `track` and `launch` record: a program's work is no instruction."""
    kept: list[Event] = []
    worker = None
    for event in history:
        author = (event.actor, event.via)
        if event.data.get("attempt") and event.via in ("python", "magic"):
            worker = author
            if kept and kept[-1].kind == "created" and kept[-1].timestamp == event.timestamp:
                kept.pop()
        elif author != worker:
            kept.append(event)
        if "status" in event.data and not event.data.get("attempt"):
            if author == worker and event.data["status"] not in ("completed", "failed"):
                kept.append(event)
            worker = None
        elif event.kind == "interrupted":
            worker = None
    return kept
