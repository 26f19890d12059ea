"""Apply a session's hook log to the board, from wherever the last hook stopped."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from nbtasks.agents.claude_code import payloads
from nbtasks.agents.claude_code.background_jobs import finish_job, forget_jobs, start_job
from nbtasks.agents.claude_code.hook_log import HookLog
from nbtasks.agents.claude_code.mirrored_list import MirroredList, numbered_list, todo_list
from nbtasks.agents.claude_code.session import Session
from nbtasks.agents.claude_code.session_plans import plan_name_for
from nbtasks.board.record import Record
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Status
from nbtasks.core.text import storable
from nbtasks.core.tool_values import Fields, as_object, first_text

# Tools whose result can be out of date on arrival, since a parallel call changed the list.
_RACING_TOOLS = ("TaskCreate", "TaskList", "TaskGet")
_OPEN_CALLS_KEPT = 20


class Mirror:
    def __init__(self, tx: Transaction, session: Session, client: str | None) -> None:
        self._tx, self._session, self._client = tx, session, client

    def catch_up(self, log: HookLog) -> list[str]:
        """Returns what was wrong with any record, which must not hold up those after it."""
        errors = []
        records, self._session.log_position = log.read_after(self._session.log_position)
        for payload, list_id, at in records:
            try:
                self._apply(_storable(payload), _storable(list_id), at)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                errors.append(f"A record of {log.path} was not mirrored: {error!r}")
        return errors

    def _apply(self, payload: Fields, list_id: str | None, at: datetime) -> None:
        tx, session = self._tx, self._session
        event, tool = payload["hook_event_name"], payload.get("tool_name")
        call_id = first_text(payload, "tool_use_id") or ""
        if event == "PreToolUse" and tool in _RACING_TOOLS and call_id:
            session.open_calls = dict([*session.open_calls.items()][-_OPEN_CALLS_KEPT:])
            session.open_calls[call_id] = []
        elif event == "PostToolUse" and tool in payloads.LIST_TOOLS:
            session.mark_active(self._client, at)
            self._apply_list_call(payload, list_id, call_id, at)
        elif event in ("PostToolUse", "UserPromptSubmit"):
            self._apply_job_report(payload, at)
        elif event == "SessionEnd":
            session.end(at)
            forget_jobs(tx, session, lost=payload.get("reason") != "clear")

    def preview(self, payload: Fields, list_id: str | None) -> list[tuple[Record, Status]]:
        """The statuses that an announced call would ask for."""
        mirrored = self._list_of(_storable(payload), _storable(list_id))[0]
        return mirrored.preview(payload["tool_name"], _storable(payload.get("tool_input")))

    def _list_of(
        self, payload: Fields, list_id: str | None
    ) -> tuple[MirroredList, tuple[str, str], str]:
        """The call's list, the session and subagent that own the list, and the calling subagent."""
        session = self._session
        agent_id = first_text(payload, "agent_id") or ""
        if payload["tool_name"] == "TodoWrite":
            name, owner = todo_list(session.id, agent_id), (session.id, agent_id)
        else:
            name, owner = numbered_list(list_id or session.id), (list_id or session.id, "")
        return MirroredList(self._tx, session, name), owner, agent_id

    def _apply_list_call(
        self, payload: Fields, list_id: str | None, call_id: str, at: datetime
    ) -> None:
        tx, session, tool = self._tx, self._session, payload["tool_name"]
        given, result = payload.get("tool_input"), payload.get("tool_response")
        mirrored, owner, agent_id = self._list_of(payload, list_id)
        if parent := tx.store.get(session.task_id or ""):
            mirrored.plan = parent.task.plan
        mirrored.plan = mirrored.plan or plan_name_for(tx, *owner)
        session.lists[mirrored.name] = owner[1]
        stale = session.open_calls.pop(call_id, [])
        changed = mirrored.record(tool, given, result, at, agent_id, stale, call_id)
        for key, since in session.open_calls.items():
            session.open_calls[key] = list(dict.fromkeys(since + changed))

    def _apply_job_report(self, payload: Fields, at: datetime) -> None:
        from nbtasks.core import job_notices

        tx, session, tool = self._tx, self._session, first_text(payload, "tool_name") or ""
        given, result = as_object(payload.get("tool_input")), payload.get("tool_response")
        ends = job_notices.announced_ends(first_text(payload, "prompt") or "")
        if tool in payloads.SHELL_TOOLS and (job_id := job_notices.started_job(result)):
            session.mark_active(self._client, at)
            agent_id = first_text(payload, "agent_id") or ""
            start_job(tx, session, job_id, given, agent_id, at)
        elif end := job_notices.reported_end(tool, job_notices.named_job(given), result):
            ends.append(end)
        for end in ends:
            finish_job(tx, session, end)


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return storable(value) if isinstance(value, str) else value
