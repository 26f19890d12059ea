"""Logs for an offline report, which has no Python and so carries each session's past.

`js/src/logs/past.ts` cuts that at a moment. It applies no rule of its own.
"""

from bisect import bisect_right
from collections.abc import Iterator

from nbtasks.core import timeline
from nbtasks.core.task import Status
from nbtasks.core.task_list import TODO_TOOLS
from nbtasks.logs.history.replay import LoggedTask
from nbtasks.logs.history.session_groups import History
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.logs.rows import UNTIMED, Part
from nbtasks.panel.logs_overview import SessionList
from nbtasks.panel.logs_protocol import (
    LogsReport,
    ReplySpend,
    SessionPast,
    TaskVersion,
    prompt_name,
)
from nbtasks.panel.logs_replay import TOKENS, Rows, SessionReplay
from nbtasks.panel.protocol import block, line, milliseconds

# In milliseconds. No log has finer times.
_INSTANT = 0.001
_NEVER = 1e15
_COST_DIGITS = 11


def logs_report(logs: Logs, sessions: SessionList, *, with_text: bool) -> LogsReport:
    report = LogsReport([], [], sessions.shares.sessions, [] if with_text else None)
    rows = Rows.of(logs).by_session()
    selections = contents_of(logs).selections()
    histories = {name: chosen.history for chosen in selections for name in chosen.starts}
    for name in (row.id for row in sessions.rows):
        history = histories[name]
        # A session shows a shared list whole, and the tables divide it among its makers.
        own = None if with_text or history[name].list_name else rows[name]
        replay = SessionReplay(logs, name, own, with_text=with_text)
        replay.session.family = sessions.family(replay.session.row)
        report.sessions.append(replay.session)
        report.pasts.append(_past(replay, history, history[name]))
        if report.texts is not None:
            report.texts.append(replay.whole_text())
    return report


def _past(replay: SessionReplay, history: History, session: Part) -> SessionPast:
    tasks = [task for ledger in history.ledgers(session) for task in ledger.logged_tasks()]
    calls = [call for call in session.calls if call.tool]
    rewrites = {*_revivals(session, tasks), *_reuses_of_ids(tasks)}
    return SessionPast(
        replies=[
            ReplySpend(
                _placed(reply.time, reply.at),
                milliseconds(reply.end_time or reply.time),
                [row[name] or 0 for name in TOKENS],
                _rounded(row["cost_usd"]),
                _rounded(row["cost_without_cache_reads"]),
                row["is_floor"],
                row["phase"],
            )
            for row, reply in zip(replay.rows.usage, session.replies, strict=True)
        ],
        versions=[(replay.names[task.ledger.name, task.id], _versions(task)) for task in tasks],
        files={
            place: [line(path, 400) for path in call.files]
            for place, call in enumerate(calls)
            if call.files
        },
        asked={prompt_name(p.id): _placed(p.time, p.at) for p in session.prompts},
        placed={
            place: (_placed(call.time, call.at), _placed(call.end_time, call.end_at))
            for place, call in enumerate(calls)
            if not (call.time and call.end_time)
        },
        earlier=[replay.as_of(at - _INSTANT) for at in sorted(rewrites)],
        is_partial=session.is_partial,
    )


def _versions(logged: LoggedTask) -> list[TaskVersion]:
    versions, steps = [], []
    for change in logged.changes:
        task = change.task
        steps.append(timeline.Step(change.time, task.status))
        version = TaskVersion(
            at=milliseconds(change.time),
            subject=line(task.subject, 500),
            state=task.status,
            active_time=milliseconds(timeline.active_time(steps, change.time)),
            description=block(task.description, 2_000),
            result=block(task.result, 2_000),
            owner=line(task.owner),
            blocked_by=[line(blocker) for blocker in task.blocked_by],
        )
        versions.append(version)
    return versions


def _revivals(session: Part, tasks: list[LoggedTask]) -> Iterator[float]:
    """When the agent came back to a task that it had left in progress before a prompt.

    That gives the task the work done in between, so earlier moments need a state of their own.
    """
    prompts = [prompt.at for prompt in session.prompts if not prompt.is_mid_turn]
    lists = [
        (c.end_at or c.at, c.end_time or c.time) for c in session.calls if c.tool in TODO_TOOLS
    ]
    for logged in tasks:
        for change, later in zip(logged.changes, [*logged.changes[1:], None], strict=True):
            if change.task.status != Status.IN_PROGRESS:
                continue
            # A new list touches its running tasks, even if it changes none of them.
            touches = [t for t in lists if change.at < t[0] and (not later or t[0] < later.at)]
            touches += [(later.at, later.time)] if later else []
            last = change.at
            for at, time in touches:
                if time and bisect_right(prompts, last) < bisect_right(prompts, at):
                    yield milliseconds(time) or 0
                last = at


def _reuses_of_ids(tasks: list[LoggedTask]) -> Iterator[float]:
    """When a new task took an earlier one's id, which renames that one."""
    seen = set()
    for time, key in sorted(
        (task.changes[0].time or 0, (task.ledger.name, task.id.partition("~")[0])) for task in tasks
    ):
        if time and key in seen:
            yield milliseconds(time) or 0
        seen.add(key)


def _placed(time: float | None, at: float | None) -> float:
    """From when on `as_of` has a row."""
    return milliseconds(time or (at if at and at > UNTIMED else None)) or _NEVER


def _rounded(cost: float | None) -> float | None:
    return cost and round(cost, _COST_DIGITS)
