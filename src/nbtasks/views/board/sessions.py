"""The clients that are at work on a board, as lines of the panel."""

from __future__ import annotations

from nbtasks.board.store import overview, sessions, usage
from nbtasks.board.store.base import Store
from nbtasks.views.board.protocol import LiveSession
from nbtasks.views.board.rows import usage_of
from nbtasks.views.protocol import line

_SHOWN = 5


def live_sessions(store: Store) -> list[LiveSession]:
    """The latest few, in the order in which they began, so that the lines do not jump."""
    shown = []
    for session in sorted(sessions.live(store, _SHOWN), key=lambda session: session.started_at):
        parts = usage.totals_of_session(store, session.id).values()
        last = max(parts, key=lambda totals: totals.active_at, default=usage.Totals())
        shown.append(
            LiveSession(
                id=session.id,
                agent=line(session.agent),
                state=session.state,
                prompt=line(session.prompt),
                activity=line(last.activity) if session.state == "working" else "",
                usage=usage_of(overview.spend_of_session(store, session.id)),
            )
        )
    return shown
