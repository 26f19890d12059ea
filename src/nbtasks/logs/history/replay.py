"""Replay a list's task calls: every change to a task, and which task each agent was on."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from nbtasks.core import tool_values
from nbtasks.core.events import Event, apply
from nbtasks.core.task import FINISHED, UNFINISHED, Status, Task
from nbtasks.core.task_list import TASK_TOOLS, TODO_TOOLS, PlanList, TaskList, number, plan_tool
from nbtasks.logs.decoding.recorder import guess_task_tool
from nbtasks.logs.history.merge import folder_name
from nbtasks.logs.rows import HOOKS, CallRow, MarkRow, Part

T = TypeVar("T")
Worker = tuple[str, str | None]  # A session, and a subagent or None.
_KINDS = ("tasks", "todos", "plan")


class ValueOverTime(Generic[T]):
    """A value that changes along the order of a log."""

    def __init__(self, first: T) -> None:
        self.places: list[float] = []
        self.values = [first]

    def set(self, at: float, value: T) -> None:
        if value is not self.values[-1]:
            self.places.append(at)
            self.values.append(value)

    def after(self, at: float) -> T:
        return self.values[bisect_right(self.places, at)]

    def before(self, at: float) -> T:
        return self.values[bisect_left(self.places, at)]


class Change(NamedTuple):
    logged: LoggedTask
    session: str
    event: Event
    previous: Status | None
    task: Task  # After the change.
    call_id: str | None
    at: float
    time: float | None


@dataclass(eq=False, slots=True)
class LoggedTask:
    """One task through its life. Its id can differ from the client's, which may be used again."""

    ledger: TaskHistory
    id: str
    changes: list[Change] = field(default_factory=list)
    was_created_here: bool = False
    is_retired: bool = False
    board_id: str | None = None
    # A log first names an item of a map as it starts, though all were there from the outset.
    is_item: bool = False

    @property
    def task(self) -> Task:
        return self.changes[-1].task

    @property
    def session(self) -> str:
        return self.changes[0].session

    @property
    def is_listed(self) -> bool:
        if self.task.status != Status.COMPLETED:
            return True
        return not (
            self.is_retired or self.ledger.is_over or self.task.id in self.ledger.list.unlisted
        )

    @property
    def was_worked_on(self) -> bool:
        """Whether it was ever started or finished."""
        return any(
            c.task.status == Status.IN_PROGRESS or c.task.status in FINISHED for c in self.changes
        )

    def value(self) -> Task:
        return self.task._replace(id=self.id, plan=self.ledger.name)


@dataclass(eq=False, slots=True)
class TaskHistory:
    """One task list. `agent` is set for a subagent's own; `is_over` once its ids have restarted."""

    list: TaskList
    kind: str
    owner: str
    agent: str | None = None
    name: str = ""
    is_over: bool = False
    current: dict[str, LoggedTask] = field(default_factory=dict)
    retired: dict[str, LoggedTask] = field(default_factory=dict)
    users: set[str] = field(default_factory=set)

    def logged_tasks(self) -> tuple[LoggedTask, ...]:
        """In order of creation, which ids tell better than the results of racing calls."""
        logged_tasks = (*self.retired.values(), *self.current.values())
        if all(number(logged.task.id) for logged in logged_tasks):
            return tuple(sorted(logged_tasks, key=lambda logged: number(logged.task.id)))
        return logged_tasks


@dataclass(eq=False, slots=True)
class WorkInterval:
    """From when a worker put a task in progress, until it left that status or was abandoned."""

    worker: Worker
    logged: LoggedTask
    at: float
    time: float | None
    end_at: float = inf
    end_time: float | None = inf


class _Focus:
    """Which task each agent was on. A replay calls `settle` once it has reported the whole log."""

    def __init__(self) -> None:
        self.intervals: list[WorkInterval] = []
        self.running: dict[LoggedTask, dict[Worker, WorkInterval]] = {}
        self._touched: dict[tuple[str, LoggedTask], float] = {}

    def take(self, worker: Worker, logged: LoggedTask, at: float, time: float | None) -> None:
        running = self.running.setdefault(logged, {})
        if earlier := running.get(worker):
            earlier.end_at, earlier.end_time = at, time
        running[worker] = WorkInterval(worker, logged, at, time)
        self.intervals.append(running[worker])
        self.touch(worker[0], logged, at)

    def touch(self, session: str, logged: LoggedTask, at: float) -> None:
        """Record that the session's agent used the task at this point."""
        self._touched[session, logged] = max(at, self._touched.get((session, logged), at))

    def release(self, logged: LoggedTask, at: float, time: float | None) -> None:
        for interval in self.running.pop(logged, {}).values():
            interval.end_at, interval.end_time = at, time

    def settle(self, sessions: list[Part]) -> dict[Worker, ValueOverTime[LoggedTask | None]]:
        """Each worker's task: the one that it took last, of those that it still had."""
        by_worker: dict[Worker, list[WorkInterval]] = {}
        for interval in self.intervals:
            by_worker.setdefault(interval.worker, []).append(interval)
        for session in sessions:
            # A subagent gets no prompts, and can work on in the background through them.
            self._forget(session, by_worker.get((session.session, None), []))
        return {worker: _latest(intervals) for worker, intervals in by_worker.items()}

    def _forget(self, session: Part, intervals: list[WorkInterval]) -> None:
        """An interval ends at the first prompt after the agent last touched it."""
        prompts = [p for p in session.prompts if not p.is_mid_turn] if intervals else []
        for interval in intervals:
            touched = self._touched[session.session, interval.logged]
            place = bisect_right(prompts, touched, key=lambda prompt: prompt.at)
            if place < len(prompts) and prompts[place].at < interval.end_at:
                interval.end_at, interval.end_time = prompts[place].at, prompts[place].time


def _latest(intervals: list[WorkInterval]) -> ValueOverTime[LoggedTask | None]:
    focus: ValueOverTime[LoggedTask | None] = ValueOverTime(None)
    waiting, taken = intervals[::-1], []
    for at in sorted({at for one in intervals for at in (one.at, one.end_at)} - {inf}):
        while waiting and waiting[-1].at <= at:
            taken.append(waiting.pop())
        while taken and taken[-1].end_at <= at:
            taken.pop()
        focus.set(at, taken[-1].logged if taken else None)
    return focus


def _use_board_ids(ledgers: list[TaskHistory], marks: list[MarkRow]) -> None:
    """Give a mirrored session's tasks the ids that they have on the board.

    Each mark has a call's id, and the client's id, subject and board id of the tasks it changed.
    A task that the board never saw gets an id that none of the board's can be taken for.
    """
    by_call = {mark.data["call"]: mark.data["tasks"] for mark in marks}
    for ledger in [ledger for ledger in ledgers if ledger.kind != "plan"]:
        tasks, used = ledger.logged_tasks(), set()
        for logged in reversed(tasks):
            logged.board_id = _board_id(logged, by_call)
            name = logged.board_id or f"unmirrored-{logged.id}"
            logged.id = f"{name}~{logged.id}" if name in used else name
            used.add(name)
        ids = {logged.task.id: logged.id for logged in tasks}
        for logged in tasks:
            blockers = tuple(ids.get(other, other) for other in logged.task.blocked_by)
            task = logged.task._replace(blocked_by=blockers)
            logged.changes[-1] = logged.changes[-1]._replace(task=task)


def _board_id(logged: LoggedTask, by_call: dict[str, list[list[str]]]) -> str | None:
    """Todos have no ids of their own, so the two sides may have numbered them differently."""
    for change in reversed(logged.changes):
        rows = by_call.get(change.call_id or "", [])
        if logged.ledger.kind == "todos":
            rows = [row for row in rows if row[1] == change.task.subject]
        same = [row for row in rows if row[0] == change.task.id]
        if found := same or (rows if logged.ledger.kind == "todos" else []):
            return found[0][2]
    return None


class Replay:
    """`focus` says which task each agent was on, and `phase` where the plan stood otherwise."""

    def __init__(self, sessions: list[Part]) -> None:
        self.ledgers: list[TaskHistory] = []
        self.changes: list[Change] = []
        self.phase = ValueOverTime("before_plan")
        self._scope = sessions[0].list_name or sessions[0].session
        self._open: dict[tuple[str, str, str | None], TaskHistory] = {}
        self._teams: dict[str, TaskHistory] = {}
        self._team_of: dict[str, TaskHistory] = {}
        self._focus = _Focus()
        self._unfinished = 0
        rows = [row for session in sessions for row in _task_rows(session)]
        delegated: dict[str, LoggedTask] = {}
        mirrored: list[MarkRow] = []
        budgeted: dict[str, ValueOverTime[list[str]]] = {}
        charged: dict[tuple[str, str], float] = {}
        for at, session, row in sorted(rows, key=lambda row: row[0]):
            if isinstance(row, CallRow):
                self._call(session, row, at)
            elif row.kind == "task":
                self._follow_board(session, row)
            elif row.kind == "delegated":
                delegated[session] = self._delegate(session, row)
            elif row.kind == "mirrored":
                mirrored.append(row)
            elif row.kind == "budgeted":
                budgeted.setdefault(session, ValueOverTime([])).set(at, row.data)
            elif row.kind == "charged":  # Release 1.1 wrote these in place of `budgeted`.
                charged[session, row.data] = at
            else:
                self._observe(session, row)
        self._name_lists()
        if mirrored:
            _use_board_ids(self.ledgers, mirrored)
        for interval in self._focus.intervals if charged else ():
            session = interval.worker[0]
            if last := charged.get((session, interval.logged.board_id or "")):
                self._focus.touch(session, interval.logged, last)
        self.focus, self.intervals = self._focus.settle(sessions), self._focus.intervals
        for session, ids in budgeted.items():
            self._charge_budgets(session, ids)
        for session, logged in delegated.items():
            focus = self.focus[session, None]
            focus.values = [task or logged for task in focus.values]

    def _charge_budgets(self, session: str, budgeted: ValueOverTime[list[str]]) -> None:
        """While the session has tasks under a budget, the latest owns all that they do not."""
        lists = (ledger for ledger in self.ledgers if session in ledger.users)
        by_id = {logged.board_id: logged for ledger in lists for logged in ledger.logged_tasks()}
        for worker in [worker for worker in self.focus if worker[0] == session]:
            focus, self.focus[worker] = self.focus[worker], ValueOverTime(None)
            for at in sorted({*focus.places, *budgeted.places}):
                logged, ids = focus.after(at), budgeted.after(at)
                # A subagent with no task of its own works for that of its launch.
                if ids and (logged.board_id not in ids if logged else worker[1] is None):
                    logged = by_id.get(ids[-1])
                self.focus[worker].set(at, logged)

    def _delegate(self, session: str, mark: MarkRow) -> LoggedTask:
        """The task that the session was started for. It owns all work that no other task does."""
        ledger, task_id = self._ledger("plan", session, None), mark.data["id"]
        events = ledger.list.begin(_moment(mark.time), "main", "log")
        if task_id not in ledger.list.tasks:
            ledger.list.create(task_id, {"subject": mark.data["subject"], "status": "in_progress"})
            ledger.list.taken_up = task_id
        ledger.list.change(task_id, {"status": mark.data["status"]})
        self._note(ledger, session, None, events, mark.at, mark.time)
        logged = ledger.current[task_id]
        logged.board_id, logged.was_created_here = task_id, True
        return logged

    def _call(self, session: str, call: CallRow, at: float) -> None:
        tool = call.tool or guess_task_tool(call.result) or ""
        given, result = call.given or {}, call.result
        time = call.time if at == call.at else call.end_time
        stamp = (_moment(time), call.agent or "main", "log")
        if tool == "TeamCreate":
            team = tool_values.first_text(tool_values.as_object(result), "team_name") or call.id
            ledger = self._team_of[session] = self._new_ledger("tasks", self._scope, None)
            self._teams[folder_name(team)] = ledger
        elif tool == "TeamDelete":
            if tool_values.as_object(result).get("success") is not False:
                self._team_of.pop(session, None)
        elif tool in TASK_TOOLS or tool in TODO_TOOLS:
            is_todo = tool in TODO_TOOLS
            ledger = self._ledger("todos", session, call.agent) if is_todo else self._tasks(session)
            made = None
            if tool == "TaskCreate":
                result = result if call.end_at else {"id": ledger.list.next_id()}
                if made := tool_values.read_create(given, result):
                    ledger = self._make_room(session, ledger, *made, call.at)
            if made:
                events = ledger.list.begin(*stamp)
                status = given.get("first_status")  # Abbado keeps it, and the client ignores it.
                first = {"status": status} if status in tool_values.CLIENT_STATUSES else {}
                ledger.list.create(made[0], {**made[1], **first})
            else:
                events = ledger.list.record(tool, given, result, *stamp, stale=_Newer(ledger, call))
            self._note(ledger, session, call, events, at, time)
            for logged in self._focus.running if is_todo else ():
                if logged.ledger is ledger:  # The new list says again that it is in progress.
                    self._focus.touch(session, logged, at)
        elif name := plan_tool(tool):
            ledger = self._ledger("plan", session, None)
            assert isinstance(ledger.list, PlanList)
            events = ledger.list.begin(*stamp)
            ledger.list.record_plan_call(name, given, result)
            self._note(ledger, session, call, events, at, time)

    def _follow_board(self, session: str, mark: MarkRow) -> None:
        """A supervised agent's log says what became of each task, under the board's own id."""
        ledger, task_id, fields = self._tasks(session), mark.data["id"], mark.data["fields"]
        events = ledger.list.begin(_moment(mark.time), "main", "log")
        if task_id not in ledger.list.tasks:
            ledger.list.create(task_id, {"subject": fields["subject"]})
        ledger.list.change(task_id, fields)
        ledger.list.taken_up = task_id if mark.data["held"] else None
        self._note(ledger, session, None, events, mark.at, mark.time)
        logged = ledger.current[task_id]
        logged.was_created_here = True
        logged.is_item |= "item" in mark.data
        self._focus.touch(session, logged, mark.at)
        if not mark.data["held"] and (session, None) in self._focus.running.get(logged, ()):
            self._focus.release(logged, mark.at, mark.time)

    def _observe(self, session: str, mark: MarkRow) -> None:
        ledger, shown = self._tasks(session), mark.data
        if mark.kind == "files":
            own = self._ledger("tasks", self._scope, None)
            ledger, shown = self._teams.get(shown["name"], own), shown["tasks"]
        events = ledger.list.begin(_moment(mark.time), "client", "log")
        ledger.list.observe(shown, whole=True, exact=True)
        self._note(ledger, session, None, events, mark.at, mark.time)

    def _tasks(self, session: str) -> TaskHistory:
        return self._team_of.get(session) or self._ledger("tasks", self._scope, None)

    def _ledger(self, kind: str, owner: str, agent: str | None) -> TaskHistory:
        if (kind, owner, agent) not in self._open:
            self._open[kind, owner, agent] = self._new_ledger(kind, owner, agent)
        return self._open[kind, owner, agent]

    def _new_ledger(self, kind: str, owner: str, agent: str | None) -> TaskHistory:
        ledger = TaskHistory(
            PlanList(owner) if kind == "plan" else TaskList(owner), kind, owner, agent
        )
        self.ledgers.append(ledger)
        return ledger

    def _make_room(
        self,
        session: str,
        ledger: TaskHistory,
        task_id: str,
        fields: tool_values.Fields,
        called: float,
    ) -> TaskHistory:
        """The list for a new task. Its id may be in use, if the client has forgotten that task."""
        known = ledger.current.get(task_id)
        raced = known is not None and known.changes[0].at > called
        if known is None or not ledger.list.reuses_id(task_id, fields["subject"], raced=raced):
            return ledger
        is_deleted = known.task.status == Status.DELETED
        others = (e for e in ledger.current.values() if e.task.status != Status.DELETED)
        if not is_deleted and number(task_id) == min(number(logged.id) for logged in others):
            ledger.is_over, fresh = True, self._new_ledger("tasks", self._scope, None)
            if session in self._team_of:
                self._team_of[session] = fresh
            else:
                self._open["tasks", self._scope, None] = fresh
            return fresh
        known.id, known.is_retired = f"{task_id}~{len(ledger.retired) + 1}", True
        ledger.retired[known.id] = ledger.current.pop(task_id)
        ledger.list.forget(task_id)
        return ledger

    def _note(
        self,
        ledger: TaskHistory,
        session: str,
        call: CallRow | None,
        events: list[Event],
        at: float,
        time: float | None,
    ) -> None:
        ledger.users.add(session)
        worker, call_id = (session, (call and call.agent) or None), call.id if call else None
        is_work = call is not None and call.tool not in ("TaskList", "TaskGet")
        for event in events:
            logged = ledger.current.get(event.task_id)
            if logged is None:
                logged = ledger.current[event.task_id] = LoggedTask(ledger, event.task_id)
            before = logged.task if logged.changes else None
            task = ledger.list.tasks[logged.id] if event is events[-1] else apply(before, event)
            previous = before.status if before else None
            change = Change(logged, session, event, previous, task, call_id, at, time)
            logged.changes.append(change)
            self.changes.append(change)
            logged.was_created_here |= event.kind == "created" and is_work
            # Deleting a stale task is not work on it.
            if is_work and task.status != Status.DELETED:
                self._focus.touch(session, logged, at)
            if task.status == previous:
                continue
            if ledger.agent is None:
                self._unfinished += (task.status in UNFINISHED) - (previous in UNFINISHED)
            if previous == Status.IN_PROGRESS:
                self._focus.release(logged, at, time)
            elif task.status == Status.IN_PROGRESS and is_work:
                self._focus.take(worker, logged, at, time)
        if ledger.list.taken_up:
            self._focus.take(worker, ledger.current[ledger.list.taken_up], at, time)
        if events and ledger.agent is None:
            self.phase.set(at, "between_tasks" if self._unfinished else "after_plan")

    def _name_lists(self) -> None:
        self.ledgers = [ledger for ledger in self.ledgers if ledger.current]
        uses: dict[str, int] = {}
        for ledger in sorted(self.ledgers, key=lambda ledger: _KINDS.index(ledger.kind)):
            name = ledger.owner
            if ledger.agent is not None:
                name = f"{name}/{ledger.agent}"
            elif name in uses and ledger.kind != "tasks":
                name = f"{name}/{ledger.kind}"
            uses[name] = uses.get(name, 0) + 1
            ledger.name = name if uses[name] == 1 else f"{name}/{uses[name]}"


class _Newer:
    """The tasks that changed while a call ran, of which its snapshot may be out of date."""

    def __init__(self, ledger: TaskHistory, call: CallRow) -> None:
        self._logged_tasks, self._since = ledger.current, call.reply_at

    def __contains__(self, task_id: object) -> bool:
        logged = self._logged_tasks.get(task_id) if isinstance(task_id, str) else None
        return logged is not None and logged.changes[-1].at > self._since


def _task_rows(session: Part) -> list[tuple[float, str, CallRow | MarkRow]]:
    name = session.session
    rows: list[tuple[float, str, CallRow | MarkRow]] = []
    agents = None
    calls_only = session.source == HOOKS and not session.has_results
    for call in [c for c in session.calls if c.given is not None or c.result is not None]:
        if call.is_error:
            continue
        if call.kind == "agent":
            agents = {other.agent for other in session.calls} if agents is None else agents
            if call.link not in agents and call.id not in agents:
                rows += [(call.end_at or call.at, name, made) for made in _reported_calls(call)]
        elif call.trusted or calls_only:
            rows.append((call.at, name, call))
        elif call.end_at is not None:
            rows.append((call.end_at, name, call))
    marks = [mark for mark in session.marks if mark.kind != "job_end"]
    # A delegated task has a start, the run's outcome, and then the board's, which overrides that.
    for replaced in [mark for mark in marks if mark.kind == "delegated"][1:-1]:
        marks.remove(replaced)
    return rows + [(mark.at, name, mark) for mark in marks]


def _reported_calls(launch: CallRow) -> list[CallRow]:
    """A subagent's task calls as its parent repeats them, for when its own file is not read."""
    reported = map(tool_values.as_object, tool_values.as_list(launch.result))
    return [
        replace(
            launch,
            agent=launch.link,
            tool=tool_values.first_text(item, "name") or "",
            reply_at=launch.end_at or launch.at,
            given=tool_values.as_object(item.get("input")),
            result=item.get("result") or "No result",
        )
        for item in reported
        if item.get("name") in ("TaskCreate", "TaskUpdate")
    ]


def _moment(time: float | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(time, UTC)
