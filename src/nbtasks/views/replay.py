"""Sessions of a log as the panel replays them: units of work, tool calls and replies."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from nbtasks.views.wire import Json, block, line, present

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.logs import Logs

TaskKey = tuple[str, str]

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
PROMPT_PREFIX = "prompt:"


def records(frame: pd.DataFrame) -> list[Json]:
    """Rows of plain values: None where one is missing, and times in milliseconds."""
    columns = []
    for _, column in frame.items():
        if column.dtype.kind == "M":
            column = column.dt.as_unit("us").astype("int64").where(column.notna()) / 1000
        pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
        columns.append([None if missing else value for value, missing in pairs])
    names = [str(name) for name in frame.columns]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def session_row(session: Json) -> Json:
    return {
        "id": session["session_id"],
        "title": line(session["title"] or session["session_id"]),
        "project": line(session["project"]),
        "start": session["started_at"],
        "end": session["ended_at"],
        "tasks": session["n_tasks"],
        "completed": session["n_completed"],
        "calls": session["n_tool_calls"],
        "cost": session["cost_usd"],
    }


class Replays:
    """The frames of some logs, indexed once so that each session takes only its own rows."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self.sessions = {row["session_id"]: row for row in records(logs.sessions)}
        tasks, events = records(logs.all_tasks), records(logs.events)
        usage = records(logs.usage.assign(uncached=logs._cost_without_cache_reads()))
        self._tasks = {_key(task): (place, task) for place, task in enumerate(tasks)}
        self._events = _by_task(events)
        self._findings = _by_task(records(logs.findings))
        self._mentions = _by_session([*tasks, *events])
        self._prompts = _by_session(records(logs.prompts))
        self._calls = _by_session(records(logs.tool_calls))
        self._usage = _by_session(usage)

    def keys(self, session: str) -> dict[TaskKey, str]:
        """The session's tasks in order, each with its id, or `id@list` if that id is taken."""
        rows = (*self._mentions[session], *self._calls[session], *self._usage[session])
        used = {_key(row) for row in rows} & self._tasks.keys()
        order = sorted(used, key=lambda key: self._tasks[key][0])
        # The session's own list has the first claim to a plain id.
        owners = {key[1]: key for key in reversed(order)}
        owners.update((key[1], key) for key in order if key[0] == session)
        return {key: key[1] if owners[key[1]] == key else f"{key[1]}@{key[0]}" for key in order}

    def session(self, session: str) -> Json:
        keys = self.keys(session)
        prompts, calls, usage = self._prompts[session], self._calls[session], self._usage[session]
        names = self._logs._agents_of(session)
        agents = list(dict.fromkeys(row["agent_id"] for row in (*usage, *calls) if row["agent_id"]))
        task_places = {key: place for place, key in enumerate(keys)}
        prompt_places = {prompt["prompt_id"]: place for place, prompt in enumerate(prompts)}
        agent_places = {agent: place for place, agent in enumerate(agents)}

        def work(row: Json, **fields: object) -> Json:
            return present(
                task=task_places.get(_key(row)),
                prompt=prompt_places.get(row["prompt_id"]),
                agent=agent_places.get(row["agent_id"]),
                **fields,
            )

        return {
            **session_row(self.sessions[session]),
            "taskUnits": [self._task_unit(key, name, names) for key, name in keys.items()],
            "promptUnits": [_prompt_unit(prompt, n) for n, prompt in enumerate(prompts, 1)],
            "agents": [line(names.get(agent) or agent, 80) for agent in agents],
            "toolCalls": [
                work(
                    call,
                    id=call["call_id"],
                    at=call["started_at"],
                    end=call["ended_at"],
                    tool=line(call["tool"], 80),
                    summary=line(call["summary"]),
                    error=call["is_error"] or None,
                )
                for call in calls
            ],
            "replies": [
                work(
                    reply,
                    at=reply["timestamp"],
                    phase=None if reply["phase"] == "in_task" else reply["phase"],
                    tokens=[reply[name] or 0 for name in _TOKENS],
                    cost=reply["cost_usd"],
                    uncachedCost=reply["uncached"],
                )
                for reply in usage
            ],
            "whyNoTasks": "" if keys else line(self._logs._why_no_tasks(session), 400),
        }

    def _task_unit(self, key: TaskKey, name: str, agents: dict[str, str]) -> Json:
        task = self._tasks[key][1]
        return {
            "key": name,
            "id": line(task["task_id"], 40),
            "subject": line(task["subject"], 500),
            "changes": _changes(self._events[key], agents)
            or [{"at": None, "state": task["status"]}],
            **present(
                description=block(task["description"], 2_000),
                result=block(task["result"], 2_000),
                owner=line(task["owner"]),
                blockedBy=[line(blocker) for blocker in task["blocked_by"] or ()],
                files=[line(path, 400) for path in task["files"] or ()],
                findings=[
                    {
                        "name": row["finding"],
                        "text": line(row["evidence"], 400),
                        "call": row["call_id"],
                    }
                    for row in self._findings[key]
                ],
            ),
        }


def _changes(events: list[Json], agents: dict[str, str]) -> list[Json]:
    steps = []
    state = subject = at = None
    for event in events:
        at = event["timestamp"] or at
        if (event["status"], event["subject"]) != (state, subject):
            renamed = line(event["subject"], 500) if event["subject"] != subject else None
            state, subject = event["status"], event["subject"]
            actor = line(agents.get(event["actor"]) or event["actor"], 80)
            steps.append({"at": at, "state": state, **present(subject=renamed, actor=actor)})
    return steps


def _prompt_unit(prompt: Json, number: int) -> Json:
    start, text = prompt["started_at"], prompt["text"] or ""
    return {
        "key": f"{PROMPT_PREFIX}{prompt['prompt_id']}",
        "id": str(number),
        "subject": block(text.strip(), 2_000) or "(not in the log)",
        "changes": [
            {"at": start, "state": "in_progress"},
            {"at": prompt["ended_at"] or start, "state": "completed"},
        ],
        **present(files=[line(path, 400) for path in prompt["files"] or ()]),
    }


def _key(row: Json) -> TaskKey:
    return row["list_id"], row["task_id"]


def _by_task(rows: list[Json]) -> defaultdict[TaskKey, list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[_key(row)].append(row)
    return groups


def _by_session(rows: list[Json]) -> defaultdict[str, list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["session_id"]].append(row)
    return groups
