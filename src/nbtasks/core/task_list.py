"""Turn an agent's calls of task tools, its client's own or ours, into events."""

import re
from collections.abc import Container, Iterable
from datetime import datetime
from typing import Any

from nbtasks.core import tool_values
from nbtasks.core.events import Event, Kind, apply
from nbtasks.core.task import FINISHED, Status, Task
from nbtasks.core.tool_values import (
    CLIENT_STATUSES,
    Fields,
    as_id,
    as_ids,
    as_list,
    as_object,
    first_text,
    result_text,
    unpacked,
)

TASK_TOOLS = frozenset(("TaskCreate", "TaskUpdate", "TaskList", "TaskGet"))
# Each call sends the whole list.
TODO_TOOLS = frozenset(
    (
        "TodoWrite",
        "update_plan",
        "todowrite",
        "write_todos",
        "update_todo",
        "progress_card",
        "manage_todo_list",
    )
)

PLAN_TOOLS = ("add_tasks", "get_next_pending_task", "update_task_status", "list_all_tasks")

_STATUS = "|".join(Status)


class TaskList:
    """One list as its client holds it, plus the history that the client forgets.

    `tasks` has every task by the client's id, deleted ones included. `unlisted` has the finished
    ones that the latest whole list left out, and `uncreated` those whose creation was not seen.
    That is the whole state, so a caller that lives for one call can build the object anew.
    """

    def __init__(
        self,
        list_id: str,
        tasks: Iterable[Task] = (),
        unlisted: Iterable[str] = (),
        uncreated: Iterable[str] = (),
    ) -> None:
        self.list_id = list_id
        self.tasks = {task.id: task for task in tasks}
        self.unlisted = set(unlisted)
        self.uncreated = set(uncreated)
        # The task that the latest call put in progress, even if it already was.
        self.taken_up: str | None = None
        self._waiting: dict[str, dict[str, None]] = {}
        self._numbers = [0, 0]
        self._events: list[Event] = []
        self._stamp: tuple[datetime | None, str | None, str | None] = (None, None, None)
        for task in self.tasks.values():
            self._index(task)

    def record(
        self,
        tool: str,
        tool_input: Any,
        result: Any,
        timestamp: datetime | None = None,
        actor: str | None = None,
        via: str | None = None,
        *,
        stale: Container[str] = (),
    ) -> list[Event]:
        """Apply a call that returned without an error, and return the events that it caused.

        `result` is the structured result, else its text or content blocks. A refusal, another
        tool or a malformed call causes none. A snapshot leaves the `stale` ids alone.
        """
        self.begin(timestamp, actor, via)
        given = as_object(tool_input)
        if tool == "TaskCreate":
            if made := tool_values.read_create(given, result):
                self.create(*made)
        elif tool == "TaskUpdate":
            if changed := tool_values.read_update(given, result):
                self._update(*changed, is_stale=changed[0] in stale)
        elif tool == "TaskList":
            if (shown := tool_values.read_task_list(result, self.tasks)) is not None:
                self.observe(shown, whole=True, stale=stale)
        elif tool == "TaskGet":
            self.observe(tool_values.read_task(result, self.tasks), whole=False, stale=stale)
        elif tool in TODO_TOOLS and (items := tool_values.read_items(given, result)) is not None:
            self._rewrite(items)
        return self._events

    def begin(self, timestamp: datetime | None, actor: str | None, via: str | None) -> list[Event]:
        """Start a call. The list that is returned collects its events."""
        self._events, self._stamp, self.taken_up = [], (timestamp, actor, via), None
        return self._events

    def is_listed(self, task: Task) -> bool:
        return task.status != Status.DELETED and task.id not in self.unlisted

    def next_id(self) -> str:
        return str(self._numbers[1] + 1)

    def reuses_id(self, task_id: str, subject: str, *, raced: bool) -> bool:
        """Whether a TaskCreate gave this id to another task than the one that we know by it.

        Some clients start their ids again. `raced`: the id first showed up while the call ran.
        """
        known = self.tasks.get(task_id)
        if known is None or known.status == Status.DELETED:
            return known is not None
        if task_id in self.uncreated:
            return not raced and known.subject != subject
        # One result can be reported twice, as when two hooks are installed.
        return (known.subject, known.status) != (subject, Status.PENDING)

    def forget(self, task_id: str) -> None:
        """Free an id that the client has used again."""
        del self.tasks[task_id]

    def create(self, task_id: str, fields: Fields) -> None:
        """Add a task, or name one that a racing call or snapshot showed first."""
        data = {"status": "pending", **fields}
        known = self.tasks.get(task_id)
        if known and known.status == Status.DELETED:
            data = {"owner": None, "blocked_by": [], **data}
        elif known:
            del data["status"]
        self._emit(task_id, "created", data)
        self.uncreated.discard(task_id)

    def change(self, task_id: str, fields: Fields) -> None:
        """Emit the fields that differ: first an edit, then a change of status."""
        task = self.tasks.get(task_id)
        if task is None:
            fields = {"subject": tool_values.unnamed_subject(task_id), **fields}
            self._emit(task_id, "status" if "status" in fields else "edited", fields)
            self.uncreated.add(task_id)
            return
        edits = {
            name: value
            for name, value in fields.items()
            if name != "status"
            and getattr(task, name) != (tuple(value) if name == "blocked_by" else value)
        }
        if edits:
            self._emit(task_id, "edited", edits)
        if fields.get("status", task.status) != task.status:
            self._emit(task_id, "status", {"status": fields["status"]})

    def observe(
        self, shown: list[Fields], *, whole: bool, exact: bool = False, stale: Container[str] = ()
    ) -> None:
        """Add and correct tasks from the client's own view, which never erases any.

        Only an `exact` view can remove a blocker: the others hide the completed ones.
        """
        by_id = {task_id: task for task in shown if (task_id := as_id(task.get("id")))}
        for task_id, seen in by_id.items():
            if task_id in stale:
                continue
            known = self.tasks.get(task_id)
            fields = {n: seen[n] for n in ("subject", "description") if type(seen.get(n)) is str}
            if seen.get("status") in CLIENT_STATUSES:
                fields["status"] = seen["status"]
            if exact or "owner" in seen:
                fields["owner"] = first_text(seen, "owner") or None
            kept = known.blocked_by if known and not exact else ()
            edges = dict.fromkeys((*kept, *as_ids(seen.get("blockedBy"))))
            fields["blocked_by"] = [other for other in edges if not self._is_deleted(other)]
            if known:
                self.change(task_id, fields)
            else:
                self.create(task_id, {"subject": tool_values.unnamed_subject(task_id), **fields})
                self.uncreated.add(task_id)
            self.unlisted.discard(task_id)
        if whole:
            self.unlisted.update(
                task.id
                for task in self.tasks.values()
                if task.status in FINISHED and task.id not in by_id and task.id not in stale
            )
        self.taken_up = None

    def _rewrite(self, items: list[tuple[str, str]]) -> None:
        """Make the list equal to these (subject, status) items, which have no ids.

        A finished task that is left out stays, unlisted. An unfinished one is deleted.
        """
        from nbtasks.core.matching import match_todos  # Most hook calls never need it.

        listed = [task for task in self.tasks.values() if self.is_listed(task)]
        former = [task for task in self.tasks.values() if not self.is_listed(task)]
        matches = match_todos(listed, former, items)
        kept = {task.id for task in matches.values()}
        for task in listed:
            if task.id in kept:
                continue
            if task.status in FINISHED:
                self.unlisted.add(task.id)
            else:
                self.change(task.id, {"status": "deleted"})
        for place, (subject, status) in enumerate(items):
            known = matches.get(place)
            if known is None:
                self.create(self.next_id(), {"subject": subject, "status": status})
            elif known.subject != subject or known.status != status:
                self.change(known.id, {"subject": subject, "status": status})
        self.unlisted -= kept

    def _update(self, task_id: str, fields: Fields, *, is_stale: bool) -> None:
        if self._is_deleted(task_id):  # Its result was logged after that of the delete.
            return
        asked, blocks = fields.pop("asked"), fields.pop("blocks", ())
        known = self.tasks.get(task_id)
        if asked and not is_stale:  # With no change reported, an unlogged call had set it.
            fields["status"] = asked
        if "owner" in fields:
            fields["owner"] = fields["owner"] or None
        if blockers := [other for other in fields.pop("blockedBy", ()) if self._exists(other)]:
            kept = known.blocked_by if known else ()
            fields["blocked_by"] = list(dict.fromkeys((*kept, *blockers)))
        self.change(task_id, fields)
        for other in blocks:
            if other in self.tasks and not self._is_deleted(other):
                edges = dict.fromkeys((*self.tasks[other].blocked_by, task_id))
                self.change(other, {"blocked_by": list(edges)})
        if asked == self.tasks[task_id].status == Status.IN_PROGRESS:
            self.taken_up = task_id
        elif self._is_deleted(task_id):
            for other in self._waiting.pop(task_id, ()):
                rest = [edge for edge in self.tasks[other].blocked_by if edge != task_id]
                if not self._is_deleted(other):
                    self.change(other, {"blocked_by": rest})

    def _is_deleted(self, task_id: str) -> bool:
        return task_id in self.tasks and self.tasks[task_id].status == Status.DELETED

    def _exists(self, task_id: str) -> bool:
        """The client drops edges to missing tasks. One older than the log may well exist."""
        if task_id in self.tasks:
            return not self._is_deleted(task_id)
        return 0 < number(task_id) < self._numbers[0]

    def _emit(self, task_id: str, kind: Kind, data: Fields) -> None:
        timestamp, actor, via = self._stamp
        event = Event(self.list_id, task_id, timestamp, kind, data, actor, via)
        known = self.tasks.get(task_id)
        task = self.tasks[task_id] = apply(known, event)
        self._events.append(event)
        self.unlisted.discard(task_id)
        if known is None or "blocked_by" in data:
            self._index(task)

    def _index(self, task: Task) -> None:
        for blocker in task.blocked_by:
            self._waiting.setdefault(blocker, {})[task.id] = None
        if own := number(task.id):
            lowest, highest = self._numbers
            self._numbers = [min(lowest or own, own), max(highest, own)]


def number(task_id: str) -> int:
    """An id as a number, or 0 if it is not one."""
    return int(task_id) if task_id.isdecimal() and len(task_id) < 19 else 0


def plan_tool(name: str) -> str | None:
    """Which plan tool this is, called directly or through any MCP server."""
    if not name.endswith(PLAN_TOOLS):
        return None
    # Each client joins the server's name to the tool's in its own way.
    bare = next(filter(name.endswith, PLAN_TOOLS))
    return bare if name.removesuffix(bare)[-1:] in ("", "_", "-") else None


class PlanList(TaskList):
    def __init__(self, list_id: str) -> None:
        super().__init__(list_id)
        self._ids: dict[str, str] = {}

    def record_plan_call(self, tool: str, given: Fields, result: Any) -> None:
        """Apply a call whose reply is the one our tool gives; other servers share these names."""
        text = result_text(unpacked(result_text(result))) or result_text(result)
        if tool == "add_tasks" and re.match(r"Added \d+ new tasks\.$", text, re.M):
            names = given.get("task_names")
            for name in as_list(names) or [names]:
                if isinstance(name, str) and name.strip():
                    self._find(name)
        elif tool == "get_next_pending_task":
            handed = as_object(result) if "name" in as_object(result) else as_object(text)
            # MCP wraps a structured value that may be None as `{"result": value}`.
            wrapped = (as_object(result) or as_object(result_text(result))).get("result")
            handed = as_object(handed.get("result")) or handed or as_object(wrapped)
            if name := first_text(handed, "name"):
                self.taken_up = self._find(name)
                self.change(self.taken_up, {"status": "in_progress"})
        elif tool == "update_task_status":
            if found := re.match(rf"Task '([\s\S]*?)' updated to ({_STATUS})\.$", text, re.M):
                outcome = given.get("result")
                fields = {} if outcome is None else {"result": str(outcome)}
                self.change(self._find(found[1]), {**fields, "status": found[2]})
        elif tool == "list_all_tasks":
            self._observe_lines(result_text(as_list(text)) or text)

    def _observe_lines(self, text: str) -> None:
        for name, status in re.findall(rf"^- (.+?): ({_STATUS}) \(Result: ", text, re.M):
            task = self.tasks[self._find(name)]
            # To the agent that holds it, a task in progress reads as pending.
            if (task.status, status) != (Status.IN_PROGRESS, Status.PENDING):
                self.change(task.id, {"status": status})

    def _find(self, subject: str) -> str:
        subject = subject.strip()
        if subject not in self._ids:
            self._ids[subject] = self.next_id()
            self.create(self._ids[subject], {"subject": subject})
        return self._ids[subject]
