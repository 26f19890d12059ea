"""What the board remembers of a session between its hooks: its plans, tasks, state and dialogs."""

import json
import os
import time
from datetime import datetime
from typing import NamedTuple

from nbtasks.board import attempts, history, limits
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.jobs.watch import JOB_VARIABLE, TASK_VARIABLE
from nbtasks.board.location import STATE_FOLDER, Location
from nbtasks.board.record import MIRROR_LEASE_SECONDS, MIRROR_TOKEN, Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Plan
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.hook_log import LogPosition, append_private
from nbtasks.claude_code.payloads import AFTER_A_TOOL, CALLER_VARIABLE, TURN_ENDS, Payload
from nbtasks.claude_code.session_folder import plain_name
from nbtasks.core.task import UNFINISHED, Status, Task
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text

MAIN_PLAN = "main"
PLAN_PREFIX = "claude-"
GOING = (Status.IN_PROGRESS, Status.PAUSED)
# A session whose process we cannot see, and that sent no `SessionEnd`, is over after this long.
SILENT_SECONDS = 3600
_UUID_LENGTH = 36
_LONGEST_PROMPT = 200
# The attributes whose stored keys differ from their names, and those that are not stored.
_STORED_AS = {"log_position": "mark", "open_calls": "snapshots", "ignored_pauses": "excused"}
_NOT_STORED = ("_tx", "_saved", "id", "token", "_own_log", "to_log", "took_a_task")


class PlanState(NamedTuple):
    # The session, subagent or shared list that the plan is named after.
    owner: str | None
    # Its sessions that have not ended, each with its client's process if that is known.
    sessions: dict[str, str | None]
    # The last event that one of its sessions was told of.
    told: int | None


def load_plan_state(tx: Transaction, plan: str) -> PlanState:
    stored = tx.store.value(f"claude-plan:{plan}")
    return PlanState(**stored) if stored else PlanState(None, {}, None)


def save_plan_state(tx: Transaction, plan: str, state: PlanState) -> None:
    if state != load_plan_state(tx, plan):
        tx.remember(f"claude-plan:{plan}", state._asdict())


def plan_name_for(tx: Transaction, owner: str, agent_id: str = "") -> str:
    """Short, since the task file repeats it on every line."""
    is_uuid = len(owner) == _UUID_LENGTH and owner.count("-") == 4
    stem = PLAN_PREFIX + plain_name(owner[:8] if is_uuid else owner, 40)
    if agent_id:
        stem, owner = f"{stem}-{plain_name(agent_id[:8], 20)}", f"{owner}/{agent_id}"
    name, number = stem, 1
    while (state := load_plan_state(tx, name)).owner not in (None, owner):
        number += 1
        name = f"{stem}-{number}"
    save_plan_state(tx, name, state._replace(owner=owner))
    return name


def abandoned_plan(tx: Transaction, name: str) -> Plan | None:
    """The plan, if it mirrors a session and has unfinished tasks but no session any more."""
    for plan in tx.store.plans(name) if name.startswith(PLAN_PREFIX) else ():
        is_recent = tx.now.timestamp() - plan.active_at < SILENT_SECONDS
        clients = load_plan_state(tx, name).sessions.values()
        has_session = any(attempts.is_alive(tx.store, c) if c else is_recent for c in clients)
        if not has_session and any(plan.counts[status] for status in UNFINISHED):
            return plan
    return None


class JobTask(NamedTuple):
    """The task of a background command. `is_own` if it was made just for that command."""

    task_id: str
    is_own: bool


class Dialog(NamedTuple):
    """An open permission prompt or question. It has no `tool` if a hook waits for its answer."""

    request_id: int
    tool: str
    agent_id: str
    since: float


class HookSession:
    """Its attributes are stored as one JSON object. A key that is missing takes its default."""

    def __init__(self, tx: Transaction, session_id: str) -> None:
        self._tx, self.id, self.token = tx, session_id, MIRROR_TOKEN + session_id
        name = plain_name(session_id, 80)
        # It says what the transcript cannot: each task's board id, and the waits for a person.
        self._own_log = os.path.join(STATE_FOLDER, "logs", f"claude-{name}.jsonl")
        stored = tx.store.value(f"claude-session:{session_id}") or {}
        # How far its log has been mirrored, and the last event of the board that it was told of.
        self.log_position = LogPosition(*stored.get("mark", ()))
        self.told: int | None = stored.get("told")
        self.client: str | None = stored.get("client")
        self.has_ended: bool = stored.get("has_ended", False)
        self.plans: list[str] = stored.get("plans", [])
        # Its lists' names in the store, each with the subagent that has it to itself, if any.
        self.lists: dict[str, str] = stored.get("lists", {})
        # The tasks that it has in progress, oldest first, each with the agent that started it.
        self.running: dict[str, str] = stored.get("running", {})
        # Tasks whose guards apply whether or not it holds them. False if it has set one aside.
        self.bound: dict[str, bool] = stored.get("bound", {})
        # From when on which of its tasks were under a budget.
        self.payers: list[tuple[float, list[str]]] = stored.get("payers", [])
        # The budgeted tasks of the session whose command started this one.
        self.inherited: list[str] = stored.get("inherited", [])
        # What its transcript holds from before this time was copied, or done before we knew it.
        self.history_until: float = stored.get("history_until", 0.0)
        self.may_be_a_fork: bool = stored.get("may_be_a_fork", False)
        # Whether a permission prompt of this delegated run went unanswered.
        self.is_unattended: bool = stored.get("is_unattended", False)
        self.jobs = {job_id: JobTask(*task) for job_id, task in stored.get("jobs", {}).items()}
        # Open calls whose result may be out of date, each with the ids changed since it began.
        self.open_calls: dict[str, list[str]] = stored.get("snapshots", {})
        # The board's last event when the model began to edit the task file.
        self.editing_from: int | None = stored.get("editing_from")
        # The one task that it was started for, by NBTASKS_TASK. Its list is that task's subtasks.
        self.task_id: str | None = stored.get("task_id")
        self.job: str | None = stored.get("job")
        # People's plans from which it has taken a task.
        self.visited: list[str] = stored.get("visited", [])
        self.transcript: str | None = stored.get("transcript")
        self.unpriced_model: str | None = stored.get("unpriced_model")
        self.lacks_usage: bool = stored.get("lacks_usage", False)
        self.dialogs = [Dialog(*dialog) for dialog in stored.get("dialogs", ())]
        # The events of the pauses that came before the person's latest prompt.
        self.ignored_pauses: list[int] = stored.get("excused", [])
        # The tasks whose check has passed, each with the call that is about to complete it.
        self.passed: dict[str, str] = stored.get("passed", {})
        # The tasks that it was offered at a `Stop`, each with the board's last event at the time.
        self.offered: dict[str, int] = stored.get("offered", {})
        # What its main agent has yet to be told, besides people's changes.
        self.to_tell: list[str] = stored.get("to_tell", [])
        # For this transaction only. `write_log` writes `to_log` after the commit.
        self.to_log: list[dict[str, object]] = []
        self.took_a_task = False
        self._saved = json.dumps(self._encoded())

    def _encoded(self) -> dict[str, object]:
        names = (name for name in vars(self) if name not in _NOT_STORED)
        return {_STORED_AS.get(name, name): getattr(self, name) for name in names}

    def save(self) -> None:
        if json.dumps(self._encoded()) != self._saved:
            self._tx.remember(f"claude-session:{self.id}", self._encoded())

    def bind(self, *, is_starting: bool) -> None:
        """Tie it to what its environment names: its one task, and its caller's budgets."""
        task_id, job = os.environ.get(TASK_VARIABLE), os.environ.get(JOB_VARIABLE)
        if is_starting:
            self.inherited = callers_budgets(self._tx)
        if self.job and not job:  # A person has resumed a delegated session, and it is theirs now.
            self.task_id = self.job = None
        # A later run resumes the session, and so does one that Pause all has held.
        is_new_run = not self.task_id or job != self.job or (job and is_starting)
        if task_id and is_new_run and (record := self._tx.store.get(task_id)):
            self.task_id, self.job, self.is_unattended = task_id, job, False
            self._tx.set_state(record, delivery="delivered")  # By its prompt.
            if job and self.told and (start := history.claim_of(self._tx.store, record.task)):
                self.told = start.seq
            self.follow_plan(record.task.plan)
            self.log_own_task(record.task, Status.IN_PROGRESS)

    def log_own_task(self, task: Task, status: Status) -> None:
        own = {"id": task.id, "subject": task.subject, "status": status}
        self.to_log.append({"type": "delegated", **own})

    def own_task(self) -> Record | None:
        return self._tx.store.get(self.task_id) if self.task_id else None

    def follow_plan(self, plan: str) -> None:
        self.visited = list(dict.fromkeys([*self.visited, plan]))

    def join(self, plan: str) -> None:
        if plan in self.visited:
            return
        self._tx.mark_mirrored(plan)
        if plan not in self.plans:
            self.plans.append(plan)
            self._update_plans()

    def _update_plans(self) -> None:
        for plan in self.plans:
            state = load_plan_state(self._tx, plan)
            sessions = {**state.sessions, self.id: self.client}
            if self.has_ended:
                del sessions[self.id]
            save_plan_state(self._tx, plan, state._replace(sessions=sessions))

    def start_task(self, record: Record, agent_id: str, at: datetime | None) -> Record:
        """Put a task in progress, held by the client's process if we know it."""
        tx, token, client = self._tx, self.token, self.client
        self.running.pop(record.task.id, None)
        self.running[record.task.id] = agent_id
        self.renew_lease(client)
        if record.task.status == Status.PAUSED:
            pause = history.last_status_change(tx.store, record.task)
            if pause and pause.role in history.PEOPLE:  # It stays, and stops the next call.
                self.ignored_pauses = [seq for seq in self.ignored_pauses if seq != pause.seq]
                return self._hold(record)
        record = tx.set_status(record, Status.IN_PROGRESS, at=at, token=token, holder=client)
        return self._hold(record)

    def _hold(self, record: Record) -> Record:
        """As supervised, it stays ours through a pause, so that Resume does not make it pending."""
        return self._tx.set_state(record, token=self.token, holder=self.client, supervised=True)

    def _started(self) -> list[Record]:
        """The tasks that it put in progress and that nobody has taken or finished since."""
        found = filter(None, map(self._tx.store.get, self.running))
        ours = [r for r in found if r.token == self.token and r.task.status in GOING]
        self.running = {record.task.id: self.running[record.task.id] for record in ours}
        return ours

    def in_progress(self) -> list[Record]:
        return [record for record in self._started() if record.task.status == Status.IN_PROGRESS]

    def current_tasks(self) -> list[Record]:
        """What it works on, paused or not, with the latest last."""
        own, started = self.own_task(), self._started()
        found = filter(None, map(self._tx.store.get, self.bound))
        bound = [r for r in found if r.task.status in UNFINISHED and r.task.waiting != "review"]
        self.bound = {record.task.id: self.bound[record.task.id] for record in bound}
        others = (record for record in bound if record.task.id not in self.running)
        return [*([own] if own and own.task.status in UNFINISHED else []), *others, *started]

    def follow_status(self, task: Task, status: Status) -> None:
        """Claude has given it this status in its list, whatever the board makes of that.

        Many models keep one item in progress, and so set a task aside to do its steps.
        """
        if status == Status.IN_PROGRESS:
            if not task.plan.startswith(PLAN_PREFIX):  # It has moved on to this one.
                self.bound = {other: True for other in self.bound if other in self.running}
            self.bound[task.id] = True
        elif task.id in self.bound and status != Status.COMPLETED and self._has_budget(task):
            self.bound[task.id] = False
        else:
            self.bound.pop(task.id, None)

    def _has_budget(self, task: Task) -> bool:
        chain = (task, *self._tx.store.ancestors(task))
        return any(other.budget is not None and other.status in UNFINISHED for other in chain)

    def budgeted_ids(self) -> list[str]:
        return [record.task.id for record in self.current_tasks() if self._has_budget(record.task)]

    def inherited_tasks(self) -> list[Record]:
        """Those of its caller's tasks that are still under a budget."""
        found = filter(None, map(self._tx.store.get, self.inherited))
        budgeted = [record for record in found if self._has_budget(record.task)]
        self.inherited = [record.task.id for record in budgeted]
        return budgeted

    @property
    def is_budgeted(self) -> bool:
        """As of its latest hook."""
        return bool(self.inherited or (self.payers and self.payers[-1][1]))

    def note_payers(self, since: float) -> None:
        """From then on, work on a step of its own is charged to the latest task with a budget."""
        ids = self.budgeted_ids()
        last_change, before = self.payers[-1] if self.payers else (0.0, [])
        if ids != before:
            since = max(since, last_change)
            self.payers.append((since, ids))
            self.to_log.append({"type": "budgeted", "time": since, "ids": ids})

    def renew_lease(self, client: str | None) -> None:
        if client:
            self._tx.store.renew_lease(client, MIRROR_LEASE_SECONDS)

    def mark_active(self, client: str | None, at: datetime | None) -> None:
        """Note that it is active. If it had ended or been killed, take its tasks back."""
        self.renew_lease(client)
        is_resumed = self.has_ended or client not in (None, self.client)
        if is_resumed:
            self.has_ended, self.client = False, client
            self._update_plans()
        for record in self._started():
            if not is_resumed and record.holder == self.client:
                continue
            if record.task.status == Status.PAUSED:
                self._hold(record)
            else:
                self.start_task(record, self.running[record.task.id], at)

    @property
    def state(self) -> supervision.SessionState | None:
        row = supervision.get_session(self._tx.store, self.id)
        return row.state if row else None

    def enter(self, state: supervision.SessionState) -> None:
        tx = self._tx
        if state != "waiting":
            self.close_dialogs(self.dialogs)
        own = self.own_task() if state == "ended" and self.job else None
        if own and own.token in (None, self.job):
            tx.set_state(own, delivery=None)  # The next run's prompt has the queued news.
        row = supervision.get_session(tx.store, self.id)
        if row and row.state != state:
            row = row._replace(state=state, active_at=tx.now.timestamp())
            supervision.put_session(tx.store, row)
            tx.done.saves += 1

    def close_dialogs(self, dialogs: list[Dialog]) -> None:
        for dialog in dialogs:
            request = supervision.get_request(self._tx.store, dialog.request_id)
            if request and request.state == "open":
                self._tx.close_request(request, None)
            self.to_log.append({"type": "wait", "since": dialog.since})
        self.dialogs = [dialog for dialog in self.dialogs if dialog not in dialogs]

    def add_transcript(self, path: object, site: str) -> None:
        """Make it one of the board's logs, and our own log too."""
        if isinstance(path, str) and path.isprintable() and path not in ("", self.transcript):
            from nbtasks.board.store.usage import LogRow, put_log

            self.transcript = path
            put_log(self._tx.store, LogRow(self.id, site, path, CLAUDE_CODE, 0))
            put_log(self._tx.store, LogRow(self.id, site, self._own_log, "nbtasks", 0))

    def write_log(self, location: Location) -> None:
        """Call it once the transaction has committed."""
        if self.transcript and self.to_log:
            head = {"nbtasks_log": 1, "session": self.id, "time": time.time()}
            lines = "".join(f"{json.dumps(head | record)}\n" for record in self.to_log)
            append_private(os.path.join(location.folder or "", self._own_log), lines.encode())

    def end(self, at: datetime) -> None:
        self.has_ended, self.client = True, None
        self._update_plans()
        for record in self._started():
            if record.task.status == Status.PAUSED:
                self._tx.set_state(record, holder=None)
            elif not record.task.interrupted:
                reason = {"reason": "its Claude Code session ended"}
                self._tx.emit(record, "interrupted", reason, at=at, holder=None)


def callers_budgets(tx: Transaction) -> list[str]:
    """The ids of the budgeted tasks of the session whose command started this process."""
    if not (caller_id := os.environ.get(CALLER_VARIABLE)):
        return []
    caller = HookSession(tx, caller_id)
    return [*caller.budgeted_ids(), *(record.task.id for record in caller.inherited_tasks())]


def track_state(
    tx: Transaction, session: HookSession, payload: Payload, site: str, client: str | None
) -> None:
    event, fields, now = payload.event, payload.fields, tx.now.timestamp()
    known = supervision.get_session(tx.store, session.id)
    row = known or supervision.StoredSession(
        session.id, CLAUDE_CODE, site, None, None, "idle", None, now, now
    )
    if not known and event == "SessionStart" and fields.get("source") in ("fork", "resume"):
        session.history_until, session.may_be_a_fork = time.time(), True
    row = row._replace(plan=next(iter(session.plans), None), holder=client or row.holder)
    if payload.is_typed_prompt:
        prompt = storable((first_text(fields, "prompt") or "")[: 2 * _LONGEST_PROMPT])
        row = row._replace(prompt=one_line(prompt, _LONGEST_PROMPT))
    if row != known:
        supervision.put_session(tx.store, row)
        tx.done.saves += 1
    if event == "PermissionRequest":
        if not session.job:  # A job has no terminal. See `steering.ask_permission`.
            _open_dialog(tx, session, payload)
    elif event == "SessionEnd":
        session.enter("ended")
    elif event in TURN_ENDS or payload.starts_a_client:
        session.enter("idle")
    elif event == "UserPromptSubmit":
        session.enter("working")
    elif payload.tool:
        has_run = event in AFTER_A_TOOL
        caller = (payload.tool, payload.agent_id)
        answered = [d for d in session.dialogs if has_run and (d.tool, d.agent_id) == caller]
        session.close_dialogs(answered[:1])
        if not session.dialogs:
            session.enter("working")


def end_killed_sessions(tx: Transaction) -> None:
    """End the sessions whose process died without `SessionEnd`."""
    for row in supervision.live_sessions(tx.store):
        if row.agent == CLAUDE_CODE and row.holder and not attempts.is_alive(tx.store, row.holder):
            session = HookSession(tx, row.id)
            session.enter("ended")
            session.save()


def _open_dialog(tx: Transaction, session: HookSession, payload: Payload) -> None:
    tool = first_text(payload.fields, "tool_name") or "a tool"
    text, options = _dialog_wording(tool, as_object(payload.fields.get("tool_input")))
    task_id = next((record.task.id for record in reversed(session.current_tasks())), None)
    text = limits.fitted(storable(text), 4_000)
    key = f"{session.id} {payload.agent_id} {text}"
    request = tx.ask(task_id, "permission", text, options, key=key, session_id=session.id)
    if all(dialog.request_id != request.id for dialog in session.dialogs):
        session.dialogs.append(Dialog(request.id, tool, payload.agent_id, tx.now.timestamp()))
    session.enter("waiting")


def _dialog_wording(tool: str, given: Fields) -> tuple[str, list[str]]:
    if tool == "AskUserQuestion" and (asked := [*map(as_object, as_list(given.get("questions")))]):
        choices = as_list(asked[0].get("options")) if len(asked) == 1 else []
        labels = (first_text(as_object(choice), "label") for choice in choices)
        text = "\n".join(first_text(question, "question") or "" for question in asked)
        return f"Claude Code asks: {text}", [one_line(storable(x), 200) for x in labels if x]
    detail = first_text(given, "command", "file_path", "notebook_path", "url", "plan")
    return f"Claude Code asks to use {tool}: {detail or given}", []
