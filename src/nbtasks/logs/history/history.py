"""The merged sessions of a read, whose tasks are replayed when first asked for."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from nbtasks.logs.history.ledger import Ledger
from nbtasks.logs.history.merge import merge_sessions
from nbtasks.logs.history.replay import Replay
from nbtasks.logs.history.sharing import SharedLists, share_lists
from nbtasks.logs.options import Options, Span
from nbtasks.logs.rows import UNTIMED, Call, Part


class History:
    def __init__(self, sessions: Iterable[Part]) -> None:
        self._unsorted = list(sessions)
        self._by_id = {session.session: session for session in self._unsorted}
        self._groups: dict[str, list[Part]] = {}
        self._replays: dict[str, Replay] = {}
        self._spans: dict[str, Span] = {}
        for session in self._unsorted:
            self._groups.setdefault(scope(session), []).append(session)

    @classmethod
    def of(cls, files: Iterable[list[Part]], shared_lists: SharedLists) -> History:
        return cls(share_lists(*merge_sessions(files), shared_lists))

    def __getitem__(self, session_id: str) -> Part:
        return self._by_id[session_id]

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._by_id

    @cached_property
    def sessions(self) -> list[Part]:
        """Oldest first. Those with no times come last, in the order read."""
        return sorted(self._unsorted, key=lambda s: self.span(s)[0] or float("inf"))

    def select(self, options: Options) -> list[Part]:
        if not options.is_filtered:
            return self.sessions
        return [s for s in self.sessions if options.admits(self.span(s), [s.cwd])]

    def span(self, session: Part) -> Span:
        """The times of a session's first and last activity."""
        if session.session not in self._spans:
            times = [row.time for row in session.prompts]
            for rows in (session.replies, session.calls):
                times += [row.time for row in rows]
                times += [row.end_time for row in rows]
            known = list(filter(None, times)) or list(filter(None, [session.opened]))
            self._spans[session.session] = (min(known), max(known)) if known else (None, None)
        return self._spans[session.session]

    def replay(self, session: Part) -> Replay:
        name = scope(session)
        if name not in self._replays:
            self._replays.setdefault(name, Replay(self._groups[name]))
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
    def has_happened(time: float | None, at: float) -> bool:
        # Both sides are rounded, since a float holds a time to a fraction of a microsecond.
        return (at > UNTIMED or time is not None) and (time or at) <= limit + 4e-7

    def until_then(call: Call) -> Call:
        if call.end_at is None or has_happened(call.end_time, call.end_at):
            return call
        pending = {"end_at": None, "end_time": None, "is_error": None, "result": None}
        return replace(call, **pending, test=None, job=None)

    return replace(
        session,
        calls=[until_then(call) for call in session.calls if has_happened(call.time, call.at)],
        replies=[
            reply if (reply.end_time or 0) <= limit else replace(reply, end_time=reply.time)
            for reply in session.replies
            if has_happened(reply.time, reply.at)
        ],
        prompts=[prompt for prompt in session.prompts if has_happened(prompt.time, prompt.at)],
        marks=[mark for mark in session.marks if has_happened(mark.time, mark.at)],
    )
