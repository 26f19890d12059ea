"""The merged sessions of a group, whose tasks are replayed when first asked for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nbtasks.core.timeline import has_happened
from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.history.ledger import Ledger
from nbtasks.logs.history.merge import merge_sessions
from nbtasks.logs.history.replay import Replay
from nbtasks.logs.history.sharing import SharedLists, share_lists
from nbtasks.logs.options import Options, Span
from nbtasks.logs.rows import UNTIMED, Call, Part


class Selection(NamedTuple):
    """The sessions of a history that a read shows, oldest first, with the time each began."""

    history: History
    starts: dict[str, float | None]

    def sessions(self) -> list[Part]:
        return [self.history[name] for name in self.starts]

    def as_of(self, time: float) -> Selection:
        cut = self.history.as_of(time)
        return Selection(cut, {name: start for name, start in self.starts.items() if name in cut})


class History:
    """The merged sessions of a group, whose tasks are replayed when first asked for."""

    def __init__(self, sessions: Iterable[Part]) -> None:
        self._unsorted = list(sessions)
        self._by_id = {session.session: session for session in self._unsorted}
        self._scopes: dict[str, list[Part]] = {}
        self._replays: dict[str, Replay] = {}
        self._time_ranges: dict[str, Span] = {}
        for session in self._unsorted:
            self._scopes.setdefault(scope(session), []).append(session)

    @classmethod
    def of(cls, files: Iterable[list[Part]], shared_lists: SharedLists) -> History:
        return cls(share_lists(*merge_sessions(files), shared_lists))

    @classmethod
    def joined(cls, histories: list[History]) -> History:
        """Several groups side by side, with what has been worked out about them."""
        joined = cls(session for history in histories for session in history._unsorted)
        for history in histories:
            joined._time_ranges |= history._time_ranges
            joined._replays |= history._replays
        return joined

    def __getitem__(self, session_id: str) -> Part:
        return self._by_id[session_id]

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._by_id

    @property
    def sessions(self) -> list[Part]:
        """Oldest first. Those with no times come last, in the order read."""
        return sorted(self._unsorted, key=lambda s: self.time_range(s)[0] or float("inf"))

    def select(self, options: Options, only: str | None = None) -> Selection:
        """The sessions that pass the filters, or the one that is named."""
        sessions = self.sessions
        if only is not None:
            sessions = [self[only]] if only in self else []
        elif options.is_filtered:
            sessions = [s for s in sessions if options.admits(self.time_range(s), [s.cwd])]
        if only is None and options.agent:
            sessions = [session for session in sessions if session.agent == options.agent]
        return Selection(
            self, {session.session: self.time_range(session)[0] for session in sessions}
        )

    def time_range(self, session: Part) -> Span:
        """The times of a session's first and last activity."""
        if session.session not in self._time_ranges:
            times = [row.time for row in session.prompts]
            for rows in (session.replies, session.calls):
                times += [row.time for row in rows]
                times += [row.end_time for row in rows]
            known = list(filter(None, times)) or list(filter(None, [session.opened]))
            self._time_ranges[session.session] = (min(known), max(known)) if known else (None, None)
        return self._time_ranges[session.session]

    def replay(self, session: Part) -> Replay:
        name = scope(session)
        if name not in self._replays:
            with gc_paused():
                self._replays.setdefault(name, Replay(self._scopes[name]))
        return self._replays[name]

    def ledgers(self, session: Part) -> list[Ledger]:
        """The lists that a session had: its own, its subagents', and one that it shared."""
        ledgers = self.replay(session).ledgers
        return [lg for lg in ledgers if lg.kind == "tasks" or lg.owner == session.session]

    def as_of(self, time: float) -> History:
        cut = (_cut(session, time) for session in self._unsorted)
        return History(s for s in cut if s.prompts or s.replies or s.calls or s.marks)


def scope(session: Part) -> str:
    return session.list_name or session.session


def _cut(session: Part, limit: float) -> Part:
    def is_past(time: float | None, at: float) -> bool:
        return (at > UNTIMED or time is not None) and has_happened(time or at, limit)

    def until_then(call: Call) -> Call:
        if call.end_at is None or is_past(call.end_time, call.end_at):
            return call
        pending = {"end_at": None, "end_time": None, "is_error": None, "result": None}
        pending["end_line"] = None
        return replace(call, **pending, test=None, job=None, outcome=None, exit_code=None)

    return replace(
        session,
        calls=[until_then(call) for call in session.calls if is_past(call.time, call.at)],
        replies=[
            reply if (reply.end_time or 0) <= limit else replace(reply, end_time=reply.time)
            for reply in session.replies
            if is_past(reply.time, reply.at)
        ],
        prompts=[prompt for prompt in session.prompts if is_past(prompt.time, prompt.at)],
        notes=[note for note in session.notes if is_past(note.time, note.at)],
        waits=[(start, end) for start, end in session.waits if has_happened(end, limit)],
        marks=[mark for mark in session.marks if is_past(mark.time, mark.at)],
    )
