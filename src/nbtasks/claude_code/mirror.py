"""Apply a session's hook log to the board: its task lists as plans, and its background jobs.

The list is stored as the client last had it, so that only what the client changes is applied:
a snapshot or a resent todo list cannot undo what a person did on the board.

The client gives no process id, so a job's state is `unknown` until the client reports its end.
"""

import re
import zlib
from datetime import datetime
from typing import Any

from nbtasks.board import history, limits
from nbtasks.board.record import Record
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import payloads, steering
from nbtasks.claude_code.hook_log import HookLog
from nbtasks.claude_code.session import (
    MAIN_PLAN,
    PLAN_PREFIX,
    HookSession,
    JobTask,
    abandoned_plan,
    plan_name_for,
)
from nbtasks.core import tool_values
from nbtasks.core.events import Role
from nbtasks.core.task import FINISHED, UNFINISHED, Job, Status, Task
from nbtasks.core.task_list import TaskList
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_object, first_text

# These start the names in the store of the lists that TaskCreate and TodoWrite keep.
_NUMBERED, _TODOS = "claude-tasks:", "claude-todos:"
# Tools whose result can be out of date on arrival, since a parallel call changed the list.
_RACING_TOOLS = ("TaskCreate", "TaskList", "TaskGet")
_OPEN_CALLS_KEPT = 20
# In a subject, this names the task of the board that is meant.
_ID_MARK = "[board task"
_BOARD_ID = r"\s*\[board task #?([^\]]+)\]\s*"


def task_numbers(tx: Transaction, session: HookSession) -> dict[str, str]:
    """The ids by which the model knows its tasks, by the board's ids."""
    lists = (MirroredList(tx, session, n) for n in session.lists if n.startswith(_NUMBERED))
    return {board_id: key for mirrored in lists for key, board_id in mirrored.ids.items()}


def open_tasks(tx: Transaction, session: HookSession) -> list[Record]:
    """The board's tasks for all that the client has not finished."""
    lists = (MirroredList(tx, session, name) for name in session.lists)
    ids = (m.ids[task.id] for m in lists for task in m.listed() if task.status in UNFINISHED)
    return list(filter(None, map(tx.store.get, ids)))


class MirroredList:
    """`ids` maps the client's ids to the board's."""

    def __init__(self, tx: Transaction, session: HookSession, name: str) -> None:
        self._tx, self._session, self.name = tx, session, name
        state = tx.store.value(name) or {}
        self.plan: str = state.get("plan", "")
        self.ids: dict[str, str] = state.get("ids", {})
        self._order: list[str] = state.get("order", [])
        # A description can be long, and all that we need to know is whether it changed.
        self._digests: dict[str, int] = state.get("digests", {})
        tasks = (
            Task(key, subject, Status(status), owner=owner, blocked_by=tuple(blockers))
            for key, subject, status, owner, blockers in state.get("tasks", ())
        )
        self._client = TaskList(name, tasks, state.get("unlisted", ()), state.get("uncreated", ()))

    def listed(self) -> list[Task]:
        """What the client's list holds now."""
        return [task for task in self._client.tasks.values() if self._client.is_listed(task)]

    def preview(self, tool: str, given: Any) -> list[tuple[Record, Status]]:
        """The call's status changes that the gate must check. Discard this object afterwards."""
        client = self._client
        changes: list[tuple[Record, Status]] = []
        earlier, in_use = dict(client.tasks), self._in_use()
        events = client.record(tool, given, {"success": True})
        for key in dict.fromkeys([*(event.task_id for event in events), client.taken_up or ""]):
            if not (task := client.tasks.get(key)) or task.status == Status.PENDING:
                continue
            if key in earlier and earlier[key].status == task.status and key != client.taken_up:
                continue
            if key in self.ids:
                record = self._tx.store.get(self.ids[key])
            else:
                record = self._matching_free_task(task, in_use)
            if record and (task.status != Status.DELETED or self._is_deletion_guarded(record)):
                changes.append((record, task.status))
        return changes

    def _is_deletion_guarded(self, record: Record) -> bool:
        task = record.task
        is_open = task.status in (Status.PENDING, Status.IN_PROGRESS)
        return bool(task.check or task.review) and is_open and self._is_own(task)

    def _is_own(self, task: Task) -> bool:
        """Whether a client's list created it, so that the client may also delete it."""
        if self._session.task_id:
            created = self._tx.store.events(task_id=task.id, notes=False)[0]
            return created.role == Role.MIRROR
        return task.plan.startswith(PLAN_PREFIX)

    def _in_use(self) -> set[str]:
        tasks = self._client.tasks
        return {board_id for key, board_id in self.ids.items() if tasks[key].status != "deleted"}

    def record(self, payload: Fields, at: datetime, stale: list[str]) -> list[str]:
        """Apply a call that the client has confirmed. Returns the client's ids that it changed."""
        client, tool = self._client, payload["tool_name"]
        given, result = payload.get("tool_input"), payload.get("tool_response")
        agent_id, call_id = _agent_of(payload), first_text(payload, "tool_use_id") or ""
        if tool == "TaskCreate":
            self._forget_if_reused(given, result, stale)
        earlier = dict(client.tasks)
        events = client.record(tool, given, result, stale=stale)
        changed = [client.tasks[key] for key in dict.fromkeys(event.task_id for event in events)]
        if changed:
            self._session.join(self.plan)
        in_use = self._in_use()
        for task in changed:
            # A todo that was reworded into another task of the board is that task from now on.
            named = self._named(task) if task.id in self.ids else None
            is_another = named and self._matching_free_task(task, in_use) == named
            if task.id not in self.ids or is_another:
                earlier.pop(task.id, None)
                self.ids[task.id] = self._find_or_create(task, in_use, at).task.id
                in_use.add(self.ids[task.id])
        for task in changed:
            is_handed_on = task.status == Status.DELETED and self.ids[task.id] in in_use
            if not is_handed_on and (record := self._tx.store.get(self.ids[task.id])):
                before = earlier.get(task.id) or Task(task.id, task.subject)
                record = self._copy_fields(record, before, task, at)
                if task.status != before.status:
                    self._copy_status(record, before, task, at, agent_id, call_id)
        if client.taken_up and all(task.id != client.taken_up for task in changed):
            # On a shared list, a session can start what another left in progress.
            record = self._tx.store.get(self.ids[client.taken_up])
            if record and record.task.status != Status.DELETED:
                self._session.join(self.plan)
                self._session.start_task(record, agent_id, at)
        if tool == "TodoWrite":
            self._copy_order(tool_values.read_items(tool_values.as_object(given), result))
        if touched := [*changed, *filter(None, [client.tasks.get(client.taken_up or "")])]:
            tasks = [(task.id, task.subject, self.ids[task.id]) for task in touched]
            self._session.to_log.append({"type": "mirrored", "id": call_id, "tasks": tasks})
        self._save()
        return [task.id for task in changed]

    def _save(self) -> None:
        client = self._client
        rows = [(t.id, t.subject, t.status, t.owner, t.blocked_by) for t in client.tasks.values()]
        if rows:
            state = {"plan": self.plan, "ids": self.ids, "tasks": rows, "order": self._order}
            marks = {"unlisted": sorted(client.unlisted), "uncreated": sorted(client.uncreated)}
            self._tx.remember(client.list_id, {**state, **marks, "digests": self._digests})

    def _forget_if_reused(self, given: Any, result: Any, stale: list[str]) -> None:
        """If the client reuses an id, unlink the earlier task, which stays on the board."""
        made = tool_values.read_create(tool_values.as_object(given), result)
        if made and self._client.reuses_id(made[0], made[1]["subject"], raced=made[0] in stale):
            self._client.forget(made[0])
            self.ids.pop(made[0], None)
            self._digests.pop(made[0], None)

    def _named(self, task: Task) -> Record | None:
        found = _ID_MARK in task.subject and re.search(_BOARD_ID, task.subject)
        return self._tx.store.get(found[1].strip()) if found else None

    def _matching_free_task(self, task: Task, in_use: set[str]) -> Record | None:
        """The free, unfinished task of the board that it names by id, or else by subject."""
        tx, named = self._tx, self._named(task)
        found = tx.store.unfinished_named(_subject(task))
        found.sort(key=lambda r: (r.task.plan != self.plan, r.task.plan != MAIN_PLAN))
        if self._session.task_id:  # Its list is the subtasks of its one task.
            found = [record for record in found if record.task.parent == self._session.task_id]
        for record in [named, *found] if named else found:
            plan = record.task.plan
            is_taken = record.holder or record.live_jobs() or record.task.waiting == "review"
            if is_taken or record.task.id in in_use or record.task.status not in UNFINISHED:
                continue
            if plan in (self.plan, MAIN_PLAN) or abandoned_plan(tx, plan):
                return record
            if record is named and not plan.startswith(PLAN_PREFIX):
                return record
        return None

    def _find_or_create(self, task: Task, in_use: set[str], at: datetime) -> Record:
        """The board's task for one that is new to the client: a free match, or a new one."""
        tx, session = self._tx, self._session
        if not (record := self._matching_free_task(task, in_use)):
            description = limits.fitted(task.description) if task.description else None
            fields: dict[str, Any] = {"description": description, "parent": session.task_id}
            return tx.create(self.plan, _subject(task), at=at, **fields)
        session.took_a_task = True
        record = tx.set_state(record, token=session.token)
        is_persons = not record.task.plan.startswith(PLAN_PREFIX)
        if text := details(record.task):
            session.to_tell.append(f"You have taken board task {record.task.id}.\n{text}")
        if is_persons and record.task.description and task.description:
            self._digests[task.id] = _digest(task)  # Keep the person's description.
        if is_persons:  # It stays in its plan, where its author will look for it.
            session.follow_plan(record.task.plan)
        elif record.task.plan != self.plan:
            data: dict[str, Any] = {"plan": self.plan}
            if record.task.blocked_by:  # Drop the old list's blockers, and keep a person's.
                roles = history.who_set_blockers(tx.store, record.task)
                data["blocked_by"] = [other for other in roles if roles[other] != Role.MIRROR]
            record = tx.emit(record, "edited", data, at=at, position=tx.last_position())
        is_left_running = not is_persons or record.task.interrupted
        if is_left_running and (record.task.status, task.status) == ("in_progress", "pending"):
            record = tx.set_status(record, Status.PENDING, at=at)
        return record

    def _copy_fields(self, record: Record, before: Task, task: Task, at: datetime) -> Record:
        fields: dict[str, Any] = {}
        if task.subject != before.subject and not self._named(task):
            fields["subject"] = _subject(task)
        if task.description is not None and self._digests.get(task.id) != _digest(task):
            fields["description"] = limits.fitted(task.description) or None
            self._digests[task.id] = _digest(task)
        if task.owner != before.owner:
            fields["owner"] = task.owner and limits.fitted(task.owner, limits.MAX_NAME)
        if task.blocked_by != before.blocked_by:
            old, new = (
                [self.ids[k] for k in t.blocked_by if k in self.ids] for t in (before, task)
            )
            kept = [other for other in record.task.blocked_by if other in new or other not in old]
            added = [other for other in new if other not in old]
            fields["blocked_by"] = tuple(dict.fromkeys((*kept, *added)))
        return self._tx.edit(record, **fields)

    def _copy_status(
        self, record: Record, before: Task, task: Task, at: datetime, agent_id: str, call_id: str
    ) -> None:
        """The client has no `paused` or `failed`, so its updates must not overwrite those."""
        on_board, status = record.task.status, task.status
        # The task that it names is another if someone else holds that, as a fork's parent does.
        self._session.follow_status((self._named(task) or record).task, status)
        is_persons = on_board != before.status and on_board in (Status.PAUSED, *FINISHED)
        if on_board == Status.DELETED and before.status != Status.DELETED:
            if status in FINISHED:
                self._tx.note(record, f"Late result ({status})")
        elif status == Status.IN_PROGRESS:
            self._session.start_task(record, agent_id, at)
        elif status == Status.COMPLETED != on_board and (record.task.check or record.task.review):
            steering.settle_completion(self._tx, self._session, record, call_id)
        elif record.task.waiting == "review":
            return  # The client may drop it from its list, but the review stands.
        elif status == Status.COMPLETED or not is_persons:
            is_kept = record.task.check or record.task.review
            if status == Status.DELETED and (is_kept or not self._is_own(record.task)):
                status = on_board if on_board in FINISHED else Status.PENDING
            self._tx.set_status(record, status, at=at)

    def _copy_order(self, items: list[tuple[str, str]] | None) -> None:
        """Follow a todo list that was reordered, or that gained an item other than at its end."""
        if items is None:
            return
        keys: dict[tuple[str, str], list[str]] = {}
        for task in self.listed():
            keys.setdefault((task.subject, task.status), []).append(task.id)
        order = [keys[item].pop(0) for item in items if keys.get(item)]
        kept = [key for key in self._order if key in order]
        self._order = order
        if order[: len(kept)] == kept and order[len(kept) :] == sorted(order[len(kept) :], key=int):
            return
        from nbtasks.board.invariants import move

        following = None
        for key in reversed(order):
            record = self._tx.store.get(self.ids[key])
            if record and record.task.plan == self.plan:
                if following and record.position > following.position:
                    record = move(self._tx, record, following)
                following = record


def details(task: Task) -> str:
    """All that an agent should know of a task besides its subject."""
    lines = [f"Description: {task.description}"] if task.description else []
    lines += [f"Note: {note}" for note in task.notes]
    if task.check:
        lines.append(f"It counts as completed only if this check passes: {task.check}")
    return "\n".join(lines)


def _subject(task: Task) -> str:
    subject = re.sub(_BOARD_ID, " ", task.subject) if _ID_MARK in task.subject else task.subject
    return limits.fitted(subject.strip(), limits.MAX_SUBJECT) or "(no subject)"


def _digest(task: Task) -> int:
    return zlib.crc32((task.description or "").encode())


class Mirror:
    def __init__(self, tx: Transaction, session: HookSession, client: str | None) -> None:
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
        session = self._session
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
            self._forget_jobs(lost=payload.get("reason") != "clear")

    def preview(self, payload: Fields, list_id: str | None) -> list[tuple[Record, Status]]:
        """The statuses that an announced call would ask for."""
        mirrored = self._list_of(_storable(payload), _storable(list_id))[0]
        return mirrored.preview(payload["tool_name"], _storable(payload.get("tool_input")))

    def _list_of(self, payload: Fields, list_id: str | None) -> tuple[MirroredList, str, str]:
        """The call's list, and the session and subagent that own the list."""
        if payload["tool_name"] == "TodoWrite":
            owner, agent_id = self._session.id, _agent_of(payload)
            name = f"{_TODOS}{owner}:{agent_id}"
        else:
            owner, agent_id = list_id or self._session.id, ""
            name = _NUMBERED + owner
        return MirroredList(self._tx, self._session, name), owner, agent_id

    def _apply_list_call(
        self, payload: Fields, list_id: str | None, call_id: str, at: datetime
    ) -> None:
        session = self._session
        mirrored, owner, agent_id = self._list_of(payload, list_id)
        if parent := session.own_task():
            mirrored.plan = parent.task.plan
        mirrored.plan = mirrored.plan or plan_name_for(self._tx, owner, agent_id)
        session.lists[mirrored.name] = agent_id
        changed = mirrored.record(payload, at, session.open_calls.pop(call_id, []))
        for key, since in session.open_calls.items():
            session.open_calls[key] = list(dict.fromkeys(since + changed))

    def _apply_job_report(self, payload: Fields, at: datetime) -> None:
        tool = first_text(payload, "tool_name") or ""
        given, result = as_object(payload.get("tool_input")), payload.get("tool_response")
        ends = tool_values.announced_ends(first_text(payload, "prompt") or "")
        if tool in payloads.SHELL_TOOLS and (job_id := tool_values.started_job(result)):
            self._session.mark_active(self._client, at)
            self._start_job(one_line(job_id, limits.MAX_NAME), given, _agent_of(payload), at)
        elif end := tool_values.reported_end(tool, tool_values.named_job(given), result):
            ends.append(end)
        for job_id, ending, code in ends:
            task_id, is_own = self._session.jobs.pop(job_id, ("", False))
            record = self._update_job(task_id, job_id, state="finished", exit_code=code)
            if is_own and record and record.task.status == Status.IN_PROGRESS:
                status = Status.COMPLETED if ending == "completed" else Status.FAILED
                why = ending.capitalize() if code is None else f"Exit code {code}"
                self._tx.set_status(record, status, why)

    def _start_job(self, job_id: str, given: Fields, agent_id: str, at: datetime) -> None:
        """Attach the job to the task that this agent started last, or else make a task for it."""
        tx, session = self._tx, self._session
        if job_id in session.jobs:
            return
        command = limits.fitted(first_text(given, "command") or "", limits.MAX_COMMAND)
        own_tasks = {job.task_id for job in session.jobs.values() if job.is_own}
        others = [record for record in session.in_progress() if record.task.id not in own_tasks]
        found = [r for by in ("", agent_id) for r in others if session.running[r.task.id] == by]
        if found:
            record = found[-1]
        else:
            plan = plan_name_for(tx, session.id)
            session.join(plan)
            subject = one_line(first_text(given, "description") or command, 200) or f"Job {job_id}"
            record = session.start_task(tx.create(plan, subject, at=at), agent_id, at)
        session.jobs[job_id] = JobTask(record.task.id, is_own=not found)
        tx.put_job(record, Job(job_id, None, native.host_name(), command))

    def _forget_jobs(self, *, lost: bool) -> None:
        """The session has ended, so the client will never report how its jobs end."""
        session = self._session
        for job_id, (task_id, is_own) in session.jobs.items():
            if is_own:
                session.running.pop(task_id, None)  # To resume the session does not resume the job.
            if lost:
                self._update_job(task_id, job_id, state="lost")
        session.jobs = {}

    def _update_job(self, task_id: str, job_id: str, **fields: Any) -> Record | None:
        record = self._tx.store.get(task_id)
        if record and (job := next((j for j in record.task.jobs if j.session == job_id), None)):
            return self._tx.put_job(record, job._replace(**fields))
        return record


def _agent_of(payload: Fields) -> str:
    return first_text(payload, "agent_id") or ""


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return storable(value) if isinstance(value, str) else value
