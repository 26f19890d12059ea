"""One session as the panel replays it: its lanes, and when asked its conversation and calls.

Every state is read from the tables of `Logs.as_of`.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

from nbtasks.core import timeline
from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import mask_data
from nbtasks.core.task import Status
from nbtasks.core.text import counted
from nbtasks.frames.schema import DETAIL_FRAMES
from nbtasks.logs.contents import LogContents
from nbtasks.logs.history.attribution import Attribution
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.logs.rows import ABBADO, HOOKS
from nbtasks.logs.text import frames
from nbtasks.logs.text.reader import TextReader
from nbtasks.panel.logs_protocol import (
    OUTSIDE,
    CallDetail,
    Conversation,
    ConversationMessage,
    Lane,
    LaneFinding,
    LaneIncident,
    LaneSpend,
    LaneStep,
    SessionDetail,
    SessionListRow,
    SessionState,
    SessionText,
    TaskKey,
    ToolCall,
    prompt_name,
    task_names,
)
from nbtasks.panel.protocol import TimelineBar, block, drawn_spans, line, milliseconds

# The columns are those of `frames/schema.py`.
TableRow = dict[str, Any]
TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_LONGEST_TEXT = 100_000


def table_rows(table: pa.Table) -> list[TableRow]:
    """Rows of plain values: None where one is missing, and times in milliseconds."""
    columns = []
    for column in table.columns:
        if pa.types.is_temporal(column.type):
            counts = column.cast(pa.int64()).to_pylist()
            columns.append([None if count is None else count / 1000 for count in counts])
        elif pa.types.is_floating(column.type):
            columns.append([value if value == value else None for value in column.to_pylist()])
        else:
            columns.append(column.to_pylist())
    names = table.column_names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def session_row(session: TableRow) -> SessionListRow:
    return SessionListRow(
        id=session["session_id"],
        title=line(session["title"] or session["session_id"]),
        project=line(session["project"]),
        agent=line(session["agent"]),
        start=session["started_at"],
        end=session["ended_at"],
        tasks=session["n_tasks"],
        completed=session["n_completed"],
        calls=session["n_tool_calls"],
        cost=session["known_cost"],
        errors=session["n_tool_errors"],
        time=session["working_time"],
        is_partial=bool(session["is_partial"]) or session["known_cost"] != session["cost_usd"],
        parent=session["parent_session_id"],
    )


def _task_key(row: TableRow) -> TaskKey:
    return row["list_id"], row["task_id"]


class _LaneWork(NamedTuple):
    calls: list[TableRow]
    replies: list[TableRow]


class Rows(NamedTuple):
    sessions: list[TableRow]
    all_tasks: list[TableRow]
    prompts: list[TableRow]
    events: list[TableRow]
    tool_calls: list[TableRow]
    usage: list[TableRow]
    findings: list[TableRow]
    incidents: list[TableRow]

    @classmethod
    def of(cls, logs: Logs) -> Rows:
        return cls(*(table_rows(contents_of(logs).table(name)) for name in cls._fields))

    @property
    def work(self) -> _LaneWork:
        return _LaneWork(self.tool_calls, self.usage)

    def by_session(self) -> dict[str, Rows]:
        """Split by session. A task on a shared list goes to the session that created it."""
        divided: dict[str, Rows] = defaultdict(lambda: Rows(*([] for _ in self)))
        for place, rows in enumerate(self):
            for row in rows:
                divided[row["session_id"]][place].append(row)
        return divided


class SessionReplay:
    def __init__(
        self, logs: Logs, session_id: str, rows: Rows | None = None, *, with_text: bool
    ) -> None:
        """`rows` are the session's, if the caller has them already."""
        self.logs = logs = logs.session(session_id)
        rows, contents = rows or Rows.of(logs), contents_of(logs)
        if with_text:  # A task's result is something that the agent said.
            tasks = frames.with_results(contents.text_reader(), contents.table("all_tasks"))
            rows = rows._replace(all_tasks=table_rows(tasks))
        self.rows = rows
        self.names = task_names(map(_task_key, rows.all_tasks), session_id)
        self._agents = contents.subagent_names(session_id)
        self._places = {_call_key(call): place for place, call in enumerate(rows.tool_calls)}
        self._reply_places = {_reply_key(reply): place for place, reply in enumerate(rows.usage)}
        self._prompt_ends = {prompt["prompt_id"]: prompt["ended_at"] for prompt in rows.prompts}
        latest = self._state(rows, None)
        row = session_row(rows.sessions[0])
        changes = (s for steps in _steps(rows.events).values() for s in steps)
        task_moments = _in_order(milliseconds(step.time) for step in changes)
        prompt_moments = _in_order(p[at] for p in rows.prompts for at in ("started_at", "ended_at"))
        times = _in_order([row.start, row.end, *task_moments, *prompt_moments, *_times(rows.work)])
        why = None if rows.all_tasks else contents.why_no_tasks(session_id)
        self.session = SessionDetail(
            row=row,
            tool_calls=[self._tool_call(call) for call in rows.tool_calls],
            times=times,
            task_moments=task_moments,
            prompt_moments=prompt_moments,
            latest=latest,
            why_no_tasks=line(why, 400),
            why_missing=[*_why_no_cost(contents, row, rows.usage), *_why_no_times(rows, times)],
            incidents=list(map(self._incident, rows.incidents)),
        )

    def as_of(self, at: float) -> SessionState:
        then = self.logs.as_of(datetime.fromtimestamp(at / 1000, UTC))
        # No findings: they judge how a task ended, which is not known yet.
        return self._state(Rows.of(then)._replace(findings=[]), at)

    def _state(self, rows: Rows, at: float | None) -> SessionState:
        calls = rows.tool_calls
        return SessionState(
            at=at,
            calls=len(calls),
            errors=sum(bool(call["is_error"]) for call in calls),
            spend=_spend(rows.usage),
            unanswered=self._places_of(c for c in calls if not (c["ended_at"] or c["is_error"])),
            tasks=self._task_lanes(rows),
            prompts=self._prompt_lanes(rows, at),
        )

    def _task_lanes(self, rows: Rows) -> list[Lane]:
        work, steps = _divided(rows.work, "list_id", "task_id"), _steps(rows.events)
        found = _findings(rows)
        end = _seconds(rows.sessions[0]["ended_at"]) if rows.sessions else None
        lanes: list[Lane] = []
        deleted: list[Lane] = []
        dropped = _LaneWork([], [])
        for task, name in zip(rows.all_tasks, self._names_of(rows.all_tasks), strict=True):
            key = _task_key(task)
            lane = self._lane(name, line(task["subject"], 500), work[key])
            lane.id, lane.state = line(task["task_id"], 40), task["status"]
            lane.spans = [span for span in drawn_spans(steps[key], end) if span.end is not None]
            lane.active_time = task["active_time"]
            lane.spend.is_partial |= bool(task["is_partial"])
            lane.description = block(task["description"], 2_000)
            lane.result = block(task["result"], 2_000)
            lane.owner = line(task["owner"])
            lane.blocked_by = [line(blocker) for blocker in task["blocked_by"] or ()]
            lane.files, lane.findings = _files(task), found[key]
            lane.history = [
                LaneStep(milliseconds(step.time), step.state, self._agent_name(step.actor))
                for step in steps[key]
            ]
            if lane.state == Status.DELETED:
                deleted.append(lane)
                dropped.calls.extend(work[key].calls)
                dropped.replies.extend(work[key].replies)
            else:
                lanes.append(lane)
        if deleted:
            lanes.append(self._lane(":deleted", counted(len(deleted), "deleted task"), dropped))
            lanes[-1].deleted = deleted
        rest = work[None, None]
        outside = self._lane(OUTSIDE, "Outside any task", rest)
        for phase in dict.fromkeys(reply["phase"] for reply in rest.replies):
            outside.phases[phase] = _spend([r for r in rest.replies if r["phase"] == phase])
        return [*lanes, outside]

    def _names_of(self, tasks: list[TableRow]) -> list[str]:
        """Each task's key at the end of the session: a task is renamed when its id is reused."""
        final = defaultdict(list)
        for task in reversed(self.rows.all_tasks):
            final[_creation_key(task)].append(self.names[_task_key(task)])
        return [
            (final[_creation_key(task)] or ["@".join(_task_key(task)[::-1])]).pop()
            for task in tasks
        ]

    def _prompt_lanes(self, rows: Rows, at: float | None) -> list[Lane]:
        work = _divided(rows.work, "prompt_id")
        lanes = []
        for number, prompt in enumerate(rows.prompts, 1):
            id_, start = prompt["prompt_id"], prompt["started_at"]
            text = block((prompt["text"] or "").strip(), 2_000) or "(not in the log)"
            lane = self._lane(prompt_name(id_), text, work[id_,])
            is_running = at is not None and at < (self._prompt_ends.get(id_) or 0)
            lane.id = str(number)
            lane.state = Status.IN_PROGRESS if is_running else Status.COMPLETED
            if start:  # A log says that a prompt was worked on, not that it was fulfilled.
                lane.spans = [TimelineBar(start, prompt["ended_at"], Status.IN_PROGRESS)]
            lane.active_time, lane.files = prompt["active_time"], _files(prompt)
            lanes.append(lane)
        if any(work[None,]):
            lanes.append(self._lane(OUTSIDE, "Outside any prompt", work[None,]))
        return lanes

    def _lane(self, key: str, subject: str, work: _LaneWork) -> Lane:
        """A lane's work, with an inner lane for each subagent that did some of it."""
        lane = self._bare_lane(key, subject, work)
        for (agent,), part in _divided(work, "agent_id").items():
            if agent:
                inner = self._bare_lane(f"{key} {agent}", self._agent_name(agent), part)
                if times := _in_order(_times(part)):
                    inner.spans = [TimelineBar(times[0], times[-1], Status.PENDING)]
                    inner.active_time = times[-1] - times[0]
                lane.agents.append(inner)
        return lane

    def _bare_lane(self, key: str, subject: str, work: _LaneWork) -> Lane:
        replies = _ranges(sorted(self._reply_places[_reply_key(reply)] for reply in work.replies))
        calls = _ranges(self._places_of(work.calls))
        return Lane(key, subject, calls, replies, _spend(work.replies))

    def _tool_call(self, call: TableRow) -> ToolCall:
        return ToolCall(
            id=call["call_id"],
            tool=line(call["tool"], 80),
            summary=line(call["summary"]),
            at=call["started_at"],
            end=call["ended_at"],
            error=bool(call["is_error"]),
            unrun=call["outcome"] if call["outcome"] in ("refused", "cancelled") else None,
            agent=self._agent_name(call["agent_id"]),
        )

    def _lanes_of(self, row: TableRow) -> list[str]:
        return [prompt_name(row["prompt_id"]), self.names.get(_task_key(row), OUTSIDE)]

    def _incident(self, row: TableRow) -> LaneIncident:
        lanes = self._lanes_of(row)
        detail, call = line(row["detail"], 400), row["call_id"] or ""
        return LaneIncident(row["timestamp"], row["kind"], detail, row["cost_usd"], call, lanes)

    def _places_of(self, calls: Iterable[TableRow]) -> list[int]:
        return sorted(self._places[_call_key(call)] for call in calls)

    def _agent_name(self, agent: str | None) -> str:
        return line(self._agents.get(agent or "") or agent, 80)

    def conversation(self, lane: str | None = None) -> Conversation:
        """What was said in one lane, or in all. A task's begins with the prompts that led to it."""
        reader = contents_of(self.logs).text_reader()
        worked_on: dict[str | None, dict[str, None]] = {}
        for row in (*self.rows.tool_calls, *self.rows.usage):
            if task := self.names.get(_task_key(row)):
                worked_on.setdefault(row["prompt_id"], {})[task] = None
        said = []
        for row in table_rows(reader.table(DETAIL_FRAMES["messages"][1], frames.messages)):
            lanes = self._lanes_of(row)
            lanes += worked_on.get(row["prompt_id"], ()) if row["role"] == "user" else ()
            if lane is None or lane in lanes:
                text = block(row["text"].strip(), _LONGEST_TEXT)
                agent = self._agent_name(row["agent_id"])
                said.append(ConversationMessage(row["timestamp"], row["role"], text, lanes, agent))
        return Conversation(said, losses_of(reader))

    def whole_text(self) -> SessionText:
        said, reader = self.conversation(), contents_of(self.logs).text_reader()
        # A report masks each string alone, but an argument's name can be what marks a secret.
        texts = {
            name: _call_text(call._replace(input=mask_data(call.input)))
            for name, call in frames.call_texts(reader).items()
        }
        return SessionText(said.said, texts, said.warning or losses_of(reader))


def one_call(reader: TextReader, call_id: str) -> CallDetail:
    if call := frames.call_texts(reader, only=call_id).get(call_id):
        return _call_text(call)
    raise InvalidInput(losses_of(reader) or f"This session has no call {line(call_id)!r}.")


def _call_text(call: frames.FullCall) -> CallDetail:
    def shown(value: object) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        return block(text, _LONGEST_TEXT)

    arguments = [(line(name), shown(value)) for name, value in call.input.items()]
    return CallDetail(arguments, shown(call.output or ""), shown(call.diff or ""))


def losses_of(reader: TextReader) -> str:
    return line(reader.describe_losses(), 600) if reader.losses else ""


def _divided(work: _LaneWork, *columns: str) -> defaultdict[tuple[Any, ...], _LaneWork]:
    parts: defaultdict[tuple[Any, ...], _LaneWork] = defaultdict(lambda: _LaneWork([], []))
    for side, rows in enumerate(work):
        for row in rows:
            parts[tuple(map(row.get, columns))][side].append(row)
    return parts


def _findings(rows: Rows) -> defaultdict[tuple[Any, ...], list[LaneFinding]]:
    found = defaultdict(list)
    for row in rows.findings:
        finding = LaneFinding(row["finding"], line(row["evidence"], 400), row["call_id"])
        found[_task_key(row)].append(finding)
    return found


def _steps(events: list[TableRow]) -> defaultdict[TaskKey, list[timeline.Step]]:
    steps = defaultdict(list)
    time = None
    for event in events:
        time = _seconds(event["timestamp"]) or time
        step = timeline.Step(time, event["status"], event["subject"], event["actor"])
        steps[_task_key(event)].append(step)
    return defaultdict(list, {key: timeline.without_repeats(own) for key, own in steps.items()})


def _spend(replies: list[TableRow]) -> LaneSpend:
    priced = [reply for reply in replies if reply["cost_usd"] is not None]
    return LaneSpend(
        replies=len(replies),
        priced=len(priced),
        tokens=[sum(reply[name] or 0 for reply in replies) for name in TOKENS],
        cost=sum(reply["cost_usd"] for reply in priced),
        uncached_cost=sum(reply["cost_without_cache_reads"] or 0 for reply in priced),
        is_partial=len(priced) < len(replies) or any(reply["is_floor"] for reply in replies),
    )


def _ranges(places: list[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for place in places:
        follows = ranges and ranges[-1][1] == place
        ranges.append((ranges.pop()[0] if follows else place, place + 1))
    return ranges


def _times(work: _LaneWork) -> list[float | None]:
    of_calls = [call[at] for call in work.calls for at in ("started_at", "ended_at")]
    return [*of_calls, *(reply["timestamp"] for reply in work.replies)]


def _in_order(times: Iterable[float | None]) -> list[float]:
    return sorted(set(filter(None, times)))


def _seconds(at: float | None) -> float | None:
    return None if at is None else at / 1000


def _files(row: TableRow) -> list[str]:
    return [line(path, 400) for path in row["files"] or ()]


def _why_no_cost(
    contents: LogContents, row: SessionListRow, replies: list[TableRow]
) -> Iterator[str]:
    """Why the session has no cost, or only a lower bound."""
    if not (row.is_partial if replies else row.calls):
        return
    [session] = (one for batch in contents.text_reader([row.id]).batches() for one in batch)
    part = session.part
    if not replies:
        if part.source in (HOOKS, ABBADO):
            yield "No cost: a log of hook events records no tokens. The transcript has them."
        else:
            yield "No cost: this log records no tokens of its own."
        return
    own = {other.session for other in session.history.sessions if other.launcher}
    launches = Attribution(part, session.history.replay(part)).absent_subagents()
    absent = {*(call.link or call.id for call in launches), *part.subagents} - own
    unpriced = sorted(
        {reply["model"] or "unnamed" for reply in replies if reply["cost_usd"] is None}
    )
    short = sum(bool(reply["is_partial"]) for reply in replies)
    causes = []
    if absent:
        causes.append(f"these logs lack the work of {counted(len(absent), 'subagent')}")
    if unpriced:
        causes.append(f"no price is known for {line(', '.join(unpriced))}")
    if short:
        causes.append(f"the log lacks the final token counts of {short:,} of its replies")
    cause = "; ".join(causes) or "the log shows work whose tokens it does not give"
    yield f"{'No cost' if row.cost is None else 'The true cost is higher'}: {cause}."


def _why_no_times(rows: Rows, times: list[float]) -> Iterator[str]:
    if rows.tool_calls and len(times) < 2:
        cause = "it records only one time" if times else "it records no times"
        yield f"No timeline or durations for this log: {cause}."


def _creation_key(task: TableRow) -> tuple[str, float | None]:
    return task["task_id"].partition("~")[0], task["created_at"]


def _reply_key(reply: TableRow) -> tuple[str, str | None, float | None]:
    return reply["message_id"], reply["agent_id"], reply["timestamp"]


def _call_key(call: TableRow) -> tuple[str, str | None, float | None]:
    return call["call_id"], call["agent_id"], call["started_at"]
