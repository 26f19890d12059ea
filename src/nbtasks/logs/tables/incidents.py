"""Finds what went wrong in a session, such as a refusal or a retry loop, and what it cost."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import nan
from typing import NamedTuple

import numpy as np

from nbtasks.core.text import one_line
from nbtasks.logs.formats.claude.messages import RUN_OF
from nbtasks.logs.rows import CallRow, NoteRow, Part, ReplyRow
from nbtasks.logs.tables.batch import SESSION_PLACE, Columns, RowBatch, field, floats, times

_REBUILT_TOKENS = 20_000
_LOOP_FAILURES = 3


class _Incident(NamedTuple):
    kind: str
    detail: str | None
    agent: str | None
    at: float
    time: float | None
    call_id: str | None = None
    spent: Sequence[ReplyRow] = ()


def incident_columns(batch: RowBatch) -> Columns:
    """No reply's cost is in two incidents. The reason given with a refusal stays in the log."""
    costs = dict(zip(map(id, batch.replies), batch.cost.tolist(), strict=True))
    rows: list[tuple[int, _Incident, float]] = []
    for place, session in enumerate(batch.sessions):
        found = [
            (place, one, sum(costs.pop(id(r), 0.0) for r in one.spent) if one.spent else nan)
            for one in _incidents(session)
        ]
        rows += sorted(found, key=lambda row: row[1].at)
    places, incidents = np.array([row[0] for row in rows], np.int64), [row[1] for row in rows]
    sessions = [batch.sessions[place] for place in places]
    pairs = zip(sessions, incidents, strict=True)
    owners = [batch.attributions[s.session].owner(one.agent, one.at) for s, one in pairs]
    return {
        SESSION_PLACE: places,
        "session_id": field(sessions, "session"),
        "prompt_id": [
            session.prompts[prompt].id if prompt >= 0 else None
            for session, (_, prompt) in zip(sessions, owners, strict=True)
        ],
        "list_id": [task and task.ledger.name for task, _ in owners],
        "task_id": [task and task.id for task, _ in owners],
        "agent_id": field(incidents, "agent"),
        "timestamp": times(floats(incidents, "time")),
        **{name: field(incidents, name) for name in ("call_id", "kind", "detail")},
        "cost_usd": [row[2] for row in rows],
    }


def _incidents(session: Part) -> Iterator[_Incident]:
    for call in [call for call in session.calls if call.outcome == "refused"]:
        yield _at_call("refusal", _next_words(session, call.end_at or call.at), call)
    replies = [reply for reply in session.replies if not reply.is_rest and RUN_OF not in reply.id]
    yield from _rebuilds(replies)
    for note in [note for note in session.notes if note.kind != "words"]:
        noted = _Incident(note.kind, note.detail, note.agent, note.at, note.time)
        if note.kind == "interrupt":
            words = _next_words(session, note.at)
            yield noted._replace(detail=words, call_id=_stopped(session, note))
        elif note.kind == "api_error":
            yield noted
        elif note.kind == "compaction":
            after = ([r] for r in replies if r.at > note.at and r.agent == note.agent)
            yield noted._replace(spent=next(after, []))
    yield from _retry_loops(session, replies)


def _at_call(
    kind: str, detail: str | None, call: CallRow, spent: Sequence[ReplyRow] = ()
) -> _Incident:
    return _Incident(kind, detail, call.agent, call.reply_at, call.time, call.id, spent)


def _next_words(session: Part, at: float) -> str | None:
    """What the person asked after this point, if the agent did not go on by itself first."""
    prompts = session.prompts
    place = bisect_right(prompts, at, key=lambda prompt: prompt.at)
    if place == len(prompts) or any(
        at < reply.at < prompts[place].at and not (reply.agent or reply.is_rest)
        for reply in session.replies
    ):
        return None
    return prompts[place].text


def _stopped(session: Part, interrupt: NoteRow) -> str | None:
    """The call of the latest reply that the interrupt cut off."""
    calls, replies = session.calls, session.replies
    began = max((r.at for r in replies if r.at < interrupt.at and not r.agent), default=0.0)
    latest = (c for c in calls if began and began <= c.reply_at < interrupt.at and not c.agent)
    return next((call.id for call in latest if call.outcome in ("cancelled", "refused")), None)


def _rebuilds(replies: list[ReplyRow]) -> Iterator[_Incident]:
    """Replies that wrote to the cache a context that the reply before had already sent."""
    for before, reply in pairwise([reply for reply in replies if reply.agent is None]):
        if reply.cache_write <= _REBUILT_TOKENS:
            continue
        had = before.context
        if reply.cache_read < had / 2 and reply.context >= 0.9 * had:
            detail = f"{reply.cache_write:,} tokens written again"
            if reply.model != before.model:
                detail += f" after a change from {before.model}"
            elif reply.time and before.time and (minutes := (reply.time - before.time) // 60) > 0:
                detail += f" after {minutes:,.0f} min"
            yield _Incident("cache_rebuild", detail, None, reply.at, reply.time, None, [reply])


def _retry_loops(session: Part, replies: list[ReplyRow]) -> Iterator[_Incident]:
    """The same call failed in reply after reply, with no edit and no prompt in between."""
    failures = Counter([c.summary for c in session.calls if c.outcome == "failed"])
    suspects = {summary for summary, count in failures.items() if count >= _LOOP_FAILURES}
    prompts = [prompt.at for prompt in session.prompts]
    edits: dict[str | None, int] = {}
    open_runs: dict[tuple[object, ...], dict[float, CallRow]] = {}
    runs = []
    for call in [c for c in session.calls if c.files or c.summary in suspects] if suspects else ():
        since = (bisect_right(prompts, call.at), edits.get(call.agent, 0))
        key = (call.agent, call.tool, call.summary, since)
        if call.outcome == "failed" and call.tool:
            if key not in open_runs:
                runs.append(open_runs.setdefault(key, {}))
            open_runs[key].setdefault(call.reply_at, call)
        elif call.outcome == "ok":
            open_runs.pop(key, None)
            edits[call.agent] = since[1] + bool(call.files)
    for run in runs:
        if len(run) >= _LOOP_FAILURES:
            first = next(iter(run.values()))
            detail = f"{first.tool} failed {len(run)} times: {one_line(first.summary or '')}"
            again = run.keys() - {first.reply_at}
            spent = [r for r in replies if r.at in again and r.agent == first.agent]
            yield _at_call("retry_loop", detail, first, spent)
