"""One row for each subagent, from the call that launched it and the rows that it left."""

from __future__ import annotations

from collections.abc import Iterator
from math import isnan

from nbtasks.frames.schema import TOKENS
from nbtasks.logs.history.attribution import launches
from nbtasks.logs.prices import RATES
from nbtasks.logs.rows import Call, Part, Reply
from nbtasks.logs.tables.prices import reply_costs
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.sessions import Session, Values

_ENDINGS = {"killed": "cancelled", "stopped": "cancelled", "failed": "failed"}


def subagents(reader: TextReader, sessions: list[Session]) -> Iterator[Values]:
    for session in sessions:
        part = session.part
        # Some clients log a subagent as a session of its own.
        own = {s.session: s for s in session.history.sessions if s.launcher == part.session}
        launched = launches(part)
        inside = {row.agent for row in part.calls} | {row.agent for row in part.replies}
        # A launch with no id in its result is listed under the agent that ran during it.
        named = {id(c) for agent, calls in launched.items() if agent in inside for c in calls}
        agents = [
            agent
            for agent in dict.fromkeys([*launched, *sorted(filter(None, inside)), *own])
            if agent in inside or agent in own or id(launched[agent][0]) not in named
        ]
        costs = reply_costs([part, *own.values()], reader.prices) if agents else {}
        for agent in agents:
            calls, replies = _rows(own[agent], None) if agent in own else _rows(part, agent)
            yield _row(session, agent, launched.get(agent, []), calls, replies, costs)


def _rows(part: Part, agent: str | None) -> tuple[list[Call], list[Reply]]:
    calls = [call for call in part.calls if call.agent == agent and call.tool]
    return calls, [reply for reply in part.replies if reply.agent == agent]


def _row(
    session: Session,
    agent: str,
    launched: list[Call],
    calls: list[Call],
    replies: list[Reply],
    costs: dict[int, float],
) -> Values:
    rows: list[Call | Reply] = [*launched, *calls, *replies]
    times = [time for row in rows for time in (row.time, row.end_time) if time]
    row: Values
    if launched:
        first = launched[0]
        row = session.keys_of(first) | {"agent_type": first.agent_type}
        row |= {"description": first.summary, "status": _status(session, agent, launched[-1])}
    else:
        row = session.keys(None, min((r.at for r in rows), default=0.0), None)
    has_run = bool(calls or replies) or any(call.is_error is False for call in launched)
    is_unnamed = bool(launched) and agent == launched[0].id and not (calls or replies)
    priced = [costs[id(reply)] for reply in replies if not isnan(costs[id(reply)])]
    row |= {
        "agent_id": None if is_unnamed else agent,
        "started_at": min(times, default=None),
        "ended_at": max(times, default=None) if row.get("status") != "running" else None,
        "cost_usd": sum(priced) if priced else None,
        "is_partial": len(priced) < len(replies)
        or any(reply.is_partial for reply in replies)
        or (has_run and not replies),
    }
    if calls or replies:
        row["n_tool_calls"] = len(calls)
        row["n_tool_errors"] = sum(bool(call.is_error) for call in calls)
    for column, kind in zip(TOKENS, RATES, strict=False) if replies else ():
        row[column.name] = sum(getattr(reply, kind) for reply in replies)
    return row


def _status(session: Session, agent: str, launch: Call) -> str | None:
    if launch.outcome != "ok":
        return launch.outcome or "running"
    # An agent with a session of its own goes on after the call that started it.
    is_apart = agent in session.history or launch.tool == "spawn_agent"
    if not (is_apart or launch.job):
        return "completed"
    marks, job = session.part.marks, launch.job or agent
    ends = [m for m in marks if m.kind == "job_end" and m.data == job and m.at >= launch.at]
    if not ends:
        return None if is_apart else "running"
    stated = next((end.status for end in ends if end.status), "")
    return _ENDINGS.get(stated, "completed")
