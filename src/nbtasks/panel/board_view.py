"""A board for the panel, a page at a time, and what a person does to it there."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, get_args

from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.board import Board, access_of
from nbtasks.board.feed import Feed
from nbtasks.board.jobs.watch import latest_delegation
from nbtasks.board.limits import typed_budget
from nbtasks.board.record import Record
from nbtasks.board.spending import task_totals
from nbtasks.board.store import overview, supervision, usage
from nbtasks.board.store.queries import Plan
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError, StoreError
from nbtasks.core.task import UNFINISHED, YES, Request, Status, Task
from nbtasks.panel import board_protocol as protocol
from nbtasks.panel import board_rows, results_view
from nbtasks.panel.board_protocol import (
    BoardFrame,
    Detail,
    Outside,
    Page,
    PlanRow,
    TaskRow,
    Timeline,
)
from nbtasks.panel.board_rows import detail_of, need_of, rows_of, timeline_of, usage_of
from nbtasks.panel.logs_protocol import SessionRequest
from nbtasks.panel.protocol import Command, PanelMessage, PanelRequest, line

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.panel.board_logs import BoardLogs

_GRACE_SECONDS = 1.0
PAGE_SIZE = 100
_COLUMN_SIZE = 30
_SHOWN_RUNS = 5
_SHOWN_RUNNING = _PACED_PLANS = 3
_SHOWN_NEEDS = _SHOWN_DELETED_JOBS = 10
_RECENT_SECONDS = 12 * 3600
_LISTED = tuple(status for status in Status if status != Status.DELETED)


class BoardView:
    live = True
    requests: tuple[type[PanelRequest], ...]

    def __init__(self, board: Board, *, writable: bool) -> None:
        self._writable, self._is_remote = writable, access_of(board).is_remote
        self.requests = (*protocol.QUESTIONS, *results_view.QUESTIONS, *get_args(SessionRequest))
        if self._is_remote:
            self.requests += protocol.REMOTE_COMMANDS
        elif writable:
            self.requests += (*protocol.COMMANDS, results_view.RetryFailed)
        self._feed = Feed(board)
        self._results = results_view.ResultsView(self._feed)
        self._timelines: dict[str, tuple[Task, Timeline]] = {}
        self._overdue: Future[str] | None = None
        # The first connection may take long without anything being wrong.
        self._has_connected = False

    def version(self) -> str:
        return self.wait("", 0)

    def wait(self, version: str, timeout: float) -> str:
        """A board retries a lost server for a minute. We let it, on a thread of its own."""
        if not self._feed.engine.location.url:
            return self._feed.wait(version, timeout)
        outcome: Future[str] = Future()

        def run() -> None:
            try:
                outcome.set_result(self._feed.wait(version, timeout))
            except Exception as error:
                outcome.set_exception(error)

        if not self._overdue or self._overdue.done():
            thread = threading.Thread(target=run, name="nbtasks-read", daemon=True)
            thread.start()
            thread.join(timeout + _GRACE_SECONDS if self._has_connected else None)
            if outcome.done():
                self._has_connected = True
                return outcome.result()
            self._overdue = outcome
        raise StoreError(
            f"The server at {self._feed.label} is not answering. This is the last state seen, and "
            "the panel will catch up when it is back."
        )

    def close(self) -> None:
        self._feed.close()

    def frame(self) -> BoardFrame:
        plans = self._plans()
        page = self._page(plans, _LISTED, "", 0)
        running = None
        if page.total > PAGE_SIZE:
            records, _ = self._find(plans, [Status.IN_PROGRESS], "", 0, _SHOWN_RUNNING)
            running = rows_of(self._feed, records)
        spent = self._feed.read(overview.spend_by_plan)
        interrupted = self._feed.read(overview.interrupted_by_plan)
        latest = sorted(plans, key=lambda plan: -plan.active_at)[:_PACED_PLANS]
        plan_rows = []
        for plan in plans:
            counts: dict[Status, int] = {s: plan.counts[s] for s in _LISTED if plan.counts[s]}
            row = PlanRow(plan.name, counts, plan.mirrored, usage_of(spent.get(plan.name)))
            row.interrupted = interrupted.get(plan.name, 0)
            if plan in latest and _size(plan, [Status.PENDING, Status.IN_PROGRESS]):
                row.pace = board_rows.pace_of(self._feed, plan.name)
            plan_rows.append(row)
        requests = self._feed.read(supervision.open_requests)
        # A permission expires, and would be out of sight below a review's diff.
        requests.sort(key=lambda request: request.kind != "permission")
        with_jobs = self._feed.read(lambda store: store.with_live_jobs())
        deleted = [record for record in with_jobs if record.task.status == Status.DELETED]
        warnings = (self._feed.notice() or "").splitlines()
        live = self._feed.read(board_rows.live_sessions)
        place = self._feed.label
        return BoardFrame(
            label=line((os.path.isabs(place) and os.path.basename(place)) or place, 400),
            # What `--board` needs to reach it. A board in memory has no such thing.
            location=place if self._writable and self._feed.engine.file else None,
            plan=self._feed.plan,
            plans=plan_rows,
            page=page,
            running=running,
            page_size=PAGE_SIZE,
            column_size=_COLUMN_SIZE,
            writable=self._writable,
            can_answer=self._writable or self._is_remote,
            needs=[need_of(self._feed, request) for request in requests[:_SHOWN_NEEDS]],
            total_needs=len(requests),
            outside=self._outside(spent.get(usage.NO_TASK), {one.id for one in live}),
            sessions=live,
            deleted_jobs=rows_of(self._feed, deleted[:_SHOWN_DELETED_JOBS]),
            warnings=[line(warning, 1_000) for warning in warnings],
            is_all_paused=self._feed.read(supervision.is_all_paused),
        )

    def _outside(self, spend: overview.UsageSums | None, shown: set[str]) -> Outside | None:
        if not (spent := usage_of(spend)):
            return None
        key, most = usage.NO_TASK, len(shown) + 1
        totals, sessions = self._feed.read(
            lambda store: (usage.totals(store, [key])[key], overview.sessions_of(store, key, most))
        )
        activity = "" if sessions[0] in shown else line(totals.activity)
        is_shown = shown >= {*sessions} and self._feed.read(
            lambda store: all(usage.totals_of_session(store, s).keys() == {key} for s in sessions)
        )
        return Outside(spent, activity, totals.active_at * 1000, sessions[0], is_shown)

    def answer(self, request: PanelRequest) -> PanelMessage:
        if isinstance(request, protocol.TaskQuestion):
            return self._detail(request.task)
        if isinstance(request, protocol.NeedQuestion):
            for one in self._feed.read(supervision.open_requests):
                if str(one.id) == request.request:
                    return need_of(self._feed, one, is_whole=True)
            raise Conflict(f"Request {line(request.request)} no longer needs an answer.")
        if isinstance(request, protocol.ChangesQuestion):
            return board_rows.changes_of(self._feed, request.task)
        if isinstance(request, results_view.ResultsRequest):
            return self._results.answer(request)
        if isinstance(request, SessionRequest):
            return self._logs.answer(request)
        if isinstance(request, protocol.TaskLogQuestion):
            return self._logs.conversation(request)
        if isinstance(request, Command):
            return self._carry_out(request)
        assert isinstance(request, protocol.PageQuestion)
        plans = [plan for plan in self._plans() if request.plan in (None, plan.name)]
        statuses = [Status(request.status)] if request.status else _LISTED
        search = request.search.strip()
        if request.view == "board":
            return self._columns(plans, statuses, search)
        is_timeline = request.view == "timeline"
        return self._page(plans, statuses, search, request.offset, is_timeline, request.folded)

    def report(self) -> protocol.BoardReport:
        depths: dict[str, int] = {}
        records, _ = self._find(self._plans(), _LISTED, "", 0, 2**60, depths)
        events = defaultdict(list)
        for event in self._feed.events():
            events[event.task_id].append(event)
        details = []
        for record, row in zip(records, rows_of(self._feed, records), strict=True):
            own = events[record.task.id]
            row.timeline, row.depth = timeline_of(own), depths.get(row.id, 0)
            details.append(detail_of(self._feed, record, row, own))
        return protocol.BoardReport(details)

    def selection(self, session: str, key: str) -> pd.DataFrame:
        from nbtasks.frames.dataframes import tasks_frame

        tasks = [r.task for r in self._feed.records([key]) if r.task.status != Status.DELETED]
        events = self._feed.events(task_id=key) if tasks else []
        return tasks_frame(tasks, events, task_totals(self._feed.engine, [key]))

    @cached_property
    def _logs(self) -> BoardLogs:
        from nbtasks.panel.board_logs import BoardLogs

        return BoardLogs(self._feed)

    def _plans(self) -> list[Plan]:
        """Our own first, then the recent ones by name so that they do not jump, then the rest."""
        found = {plan.name: plan for plan in self._feed.plans()}
        own = found.pop(self._feed.plan, Plan(self._feed.plan, dict.fromkeys(Status, 0)))
        others = [plan for plan in found.values() if _size(plan, _LISTED)]
        recent = max((plan.active_at for plan in others), default=0) - _RECENT_SECONDS
        return [own, *sorted(others, key=lambda plan: (-min(plan.active_at, recent), plan.name))]

    def _find(
        self,
        plans: list[Plan],
        statuses: Sequence[Status],
        search: str,
        offset: int,
        limit: int,
        depths: dict[str, int] | None = None,
        folded: list[str] | None = None,
    ) -> tuple[list[Record], int]:
        """Some tasks, and how many match. Given `depths` to fill, they come in the tree's order."""
        records: list[Record] = []
        total = 0
        for plan in plans:
            size, skip, room = _size(plan, statuses), max(0, offset - total), limit - len(records)
            is_on_page = room and skip < size
            if depths is not None and (is_on_page or folded) and (tree := self._tree(plan, folded)):
                depths.update(tree)
                records += self._feed.records(list(tree)[skip : skip + room])
                size = len(tree)
            elif size and (search or is_on_page):
                some, size = self._feed.page(
                    plan.name, statuses=statuses, search=search, offset=skip, limit=room
                )
                records += some
            total += size
        return records, total

    def _tree(self, plan: Plan, folded: list[str] | None) -> dict[str, int]:
        """Each task's depth by id, with subtasks after their parent. Empty if there are none."""
        parents = self._feed.read(lambda store: overview.outline(store, plan.name))
        return overview.tree(parents, folded or ())

    def _page(
        self,
        plans: list[Plan],
        statuses: Sequence[Status],
        search: str,
        offset: int,
        with_timelines: bool = False,
        folded: list[str] | None = None,
    ) -> Page:
        # A filtered page is flat, since a subtask can match where its parent does not.
        depths: dict[str, int] | None = {} if statuses == _LISTED and not search else None
        records, total = self._find(plans, statuses, search, offset, PAGE_SIZE + 1, depths, folded)
        if depths and len(records) > PAGE_SIZE:
            records += self._feed.records(_next_further_out(depths, records[-1].task.id))
        rows = rows_of(self._feed, records)
        for row in rows:
            row.depth = (depths or {}).get(row.id, 0)
        if with_timelines:
            self._add_timelines(records, rows)
        return Page(rows[:PAGE_SIZE], total, rows[PAGE_SIZE:])

    def _add_timelines(self, records: list[Record], rows: list[TaskRow]) -> None:
        earlier, current = self._timelines, {}
        for record, row in zip(records, rows, strict=True):
            task = record.task
            known = earlier.get(task.id)
            if known is None or known[0] != task:
                known = (task, timeline_of(self._feed.events(task_id=task.id)))
            current[task.id], row.timeline = known, known[1]
        self._timelines = current

    def _columns(self, plans: list[Plan], statuses: Sequence[Status], search: str) -> Page:
        columns = {
            status: self._find(plans, [status], search, 0, _COLUMN_SIZE) for status in statuses
        }
        records = [record for column, _ in columns.values() for record in column]
        totals = {status: total for status, (_, total) in columns.items()}
        return Page(rows_of(self._feed, records), sum(totals.values()), totals=totals)

    def _detail(self, task_id: str) -> Detail:
        feed = self._feed
        record = feed.record(task_id)
        events = feed.events(task_id=record.task.id, last=board_rows.SHOWN_EVENTS)
        detail = detail_of(feed, record, rows_of(feed, [record])[0], events)
        detail.sessions = feed.read(lambda s: overview.sessions_of(s, record.task.id, _SHOWN_RUNS))
        if record.task.status == Status.PENDING:
            front, _ = feed.page(record.task.plan, statuses=[Status.PENDING], limit=1)
            detail.front = front[0].task.id if front else None
        return detail

    def _carry_out(self, command: Command) -> protocol.CommandResult:
        board = self._feed.acting(getattr(command, "plan", self._feed.plan))
        match command:
            case protocol.Add():
                before = len(board)
                added = board.add(command.text, parent=command.parent)
                return protocol.CommandResult(added.id, existed=len(board) == before)
            case protocol.AnswerRequest():
                request = board.answer(command.request, command.text)
                if not self._is_remote:  # A person who answers from elsewhere starts no program.
                    self._run_again_if_sent_back(board, request)
            case protocol.MergeRun():
                board.merge(self._feed.record(command.task).task)
            case protocol.PauseAll():
                board.pause_all()
            case protocol.ResumeAll():
                board.resume_all()
            case protocol.Edit(field="budget"):
                board.update(command.task, budget=typed_budget(command.text))
            case protocol.Edit():
                is_clearable = command.field in ("check", "parent")
                value = command.text.strip() or None if is_clearable else command.text
                fields: dict[str, Any] = {command.field: value}
                board.update(command.task, **fields)
            case protocol.Review():
                board.update(command.task, review=command.wanted)
            case protocol.SetBlockers():
                board.update(command.task, blocked_by=command.blockers)
            case protocol.AddNote():
                board.note(command.task, command.text)
            case protocol.Move():
                board.move(command.task, before=command.before)
            case protocol.Undelete():
                self._feed.undelete(command.task)
            case protocol.StatusChange():
                self._change_status(command)
        return protocol.CommandResult()

    def _change_status(self, change: protocol.StatusChange) -> None:
        pauses = change.verb == "pause" and change.seen in UNFINISHED
        resumes = change.verb in ("start", "reopen") and change.seen == "paused"
        if self._is_remote and (change.note or not (pauses or resumes)):
            raise InvalidInput("This page can only answer requests, and pause and resume work.")
        board = self._feed.acting(change.plan, seen=(change.task, change.seen))
        if change.note and change.note.strip():
            board.note(change.task, change.note)
        getattr(board, change.verb)(change.task)

    def _run_again_if_sent_back(self, board: Board, request: Request) -> None:
        is_refused = request.kind == "review" and request.answer != YES
        if not (is_refused and request.task_id and request.asked_by == CLAUDE_CODE):
            return
        record = self._feed.record(request.task_id)
        found = latest_delegation(record, self._feed.engine.jobs_folder)
        try:
            if found and found[0].session == record.token:  # Not a session in a terminal.
                board.delegate(record.task)
        except NbtasksError as error:
            raise NbtasksError(f"Your note is kept, but no run was started. {error}") from None


def _next_further_out(depths: dict[str, int], after: str) -> list[str]:
    """In a tree's order, the next task at each level above that of `after`."""
    found, level = [], depths.get(after, 0)
    for task_id in dropwhile(lambda other: other != after, depths):
        if depths[task_id] < level:
            found.append(task_id)
            level = depths[task_id]
    return found


def _size(plan: Plan, statuses: Sequence[Status]) -> int:
    return sum(plan.counts[status] for status in statuses)
