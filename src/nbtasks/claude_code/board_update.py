"""One transaction of a hook: find the client, mirror what is logged, and work out the answer."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from nbtasks.board.access import Access
from nbtasks.board.author import default_actor
from nbtasks.board.engine import Engine
from nbtasks.board.history import Verdict
from nbtasks.board.jobs.watch import TASK_VARIABLE
from nbtasks.board.location import QUIET_FOLDER, Location, no_board_marker
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import notifications, steering
from nbtasks.claude_code.hook_log import HookLog, append_private, sessions_behind
from nbtasks.claude_code.mirror import Mirror, open_tasks
from nbtasks.claude_code.payloads import AFTER_A_TOOL, LIST_TOOLS, TURN_ENDS, Payload
from nbtasks.claude_code.session import HookSession, end_killed_sessions, track_state
from nbtasks.claude_code.session_folder import METERED, QUIET, STOPPED, UNGUARDED, SessionFolder
from nbtasks.claude_code.steering import HookAnswer
from nbtasks.core.events import Role

T = TypeVar("T")


def find_client() -> str | None:
    """The process that ran this hook, in the form of a task's `holder`. None if unsure."""
    named = os.environ.get("CLAUDE_PID", "")
    pid = int(named) if named.isascii() and named.isdigit() else None
    if sys.platform == "linux":
        pid = _among_ancestors(pid)
    start = native.process_start(pid) if pid else None
    return f"{native.machine()}|{pid}|{start}" if start else None


def _among_ancestors(named: int | None) -> int | None:
    # Not every client sets CLAUDE_PID, and it may be inherited from another client.
    pid = os.getppid()
    with suppress(OSError):
        for _ in ("the shell", "the client"):
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                head, _, fields = file.read(1024).decode(errors="replace").rpartition(")")
            if pid == named or head.endswith("(claude"):
                return pid
            pid = int(fields.split()[1])
    return None


def access_at(location: Location) -> Access:
    return Access(Engine.at(location), "main", default_actor(Role.MIRROR), via="hook")


def write_without_file(access: Access, change: Callable[[Transaction], T]) -> T | None:
    """Commit a change and leave the task file alone, as a session with no tasks must."""

    def commit(store: Store) -> T:
        tx = Transaction(store, access.author)
        result = change(tx)
        tx.flush()
        return result

    return access.engine.maintain(commit)


class BoardUpdate:
    """If `run` asks for a check or a person, set `verdicts` or `wait_for_answer`, and run again."""

    def __init__(self, payload: Payload, location: Location, *, keep_going: bool) -> None:
        self.access = access_at(location)
        self.verdicts: dict[str, Verdict] = {}
        self.is_cost_known = True
        self._request_id: int | None = None
        # Whether there is a transcript, and a board to show it on.
        self.can_follow = False
        self._payload, self._location, self._keep_going = payload, location, keep_going
        self._folder = SessionFolder(payload.session_id)
        self.client = find_client()

    def run(self, errors: list[str]) -> HookAnswer:
        payload, location, access = self._payload, self._location, self.access
        behind = [other for other in sessions_behind(location) if other != payload.session_id]
        logs = {name: HookLog(location, name) for name in (*behind, payload.session_id)}
        found: list[str] = []
        sessions: list[HookSession] = []

        def update(tx: Transaction) -> HookAnswer:
            found[:], sessions[:] = [], []
            if tx.done.saves:
                tx.flush()  # So that the plans just merged from the task file can be found.
            for name, log in logs.items():
                session = HookSession(tx, name)
                sessions.append(session)
                if name != payload.session_id:
                    found.extend(Mirror(tx, session, None).catch_up(log))
                    session.save()
            session.bind(is_starting=payload.starts_a_client)
            found.extend(Mirror(tx, session, self.client).catch_up(log))
            if payload.may_edit_task_file:
                notifications.follow_own_edit(tx, session, payload)
            self._track_session(tx, session)
            answer = self._answer(tx, session)
            session.note_payers(time.time())
            self._set_markers(tx, session)
            session.save()
            return answer

        with warnings.catch_warnings(record=True) as warned:
            if behind or logs[payload.session_id].exists() or os.environ.get(TASK_VARIABLE):
                for log in logs.values():
                    log.clear_flag()
                try:
                    answer = access.write(update)
                except BaseException:
                    for log in logs.values():
                        log.flag_as_behind()
                    raise
            else:
                answer = self._update_without_tasks(update)
        for session in sessions:
            session.write_log(location)
        transcript = sessions[-1].transcript if sessions else None
        self.can_follow = bool(transcript and (self.client or os.path.exists(transcript)))
        self._request_id = answer.request_id
        errors += [*found, *(str(warning.message) for warning in warned)]
        return answer

    def wait_for_answer(self) -> None:
        """For at most five seconds, after which `run` looks for a pause and the time limit."""
        request_id = self._request_id or 0
        for _ in range(25):
            time.sleep(0.2)
            request = self.access.read(lambda store: supervision.get_request(store, request_id))
            if request is None or request.state != "open":
                return

    def _track_session(self, tx: Transaction, session: HookSession) -> None:
        payload, file = self._payload, self.access.engine.file
        site = file.site if file else ""
        if payload.event in TURN_ENDS and session.state == "ended":
            return  # Hooks run side by side, and one that arrives late does not resume the session.
        if payload.event == "SessionStart":
            end_killed_sessions(tx)
            session.renew_lease(self.client)
        elif payload.event != "SessionEnd":
            session.mark_active(self.client, None)
        if payload.is_typed_prompt and not session.task_id:
            steering.start_turn(tx, session)
        session.add_transcript(payload.fields.get("transcript_path"), site)
        track_state(tx, session, payload, site, self.client)

    def _answer(self, tx: Transaction, session: HookSession) -> HookAnswer:
        payload = self._payload
        if payload.event == "Stop":
            may_go_on = self._keep_going and not payload.fields.get("background_tasks")
            if may_go_on and not session.task_id and not steering.find_stop(tx, session):
                if offer := notifications.next_task(tx, session):
                    session.enter("working")
                return HookAnswer(block_reason=offer)
        elif payload.event == "PreToolUse":
            return self._before_a_tool(tx, session)
        elif payload.event == "PermissionRequest" and session.job:
            return steering.ask_permission(tx, session, payload, self._request_id)
        elif payload.event in AFTER_A_TOOL and (session.budgeted_ids() or session.inherited):
            stop = steering.find_stop(tx, session)
            if stop and not stop.is_pause:
                return self._end_turn(tx, session, stop)
            if not self.is_cost_known:
                return self._end_turn(tx, session, steering.Stop(steering.UNCHECKED, order=""))
        return HookAnswer(self._news(tx, session) if payload.reaches_the_model else "")

    def _before_a_tool(self, tx: Transaction, session: HookSession) -> HookAnswer:
        payload = self._payload
        stop = steering.find_stop(tx, session)
        # Out of budget, it may still complete the task or set it back to pending.
        if stop and (stop.is_pause or payload.tool not in LIST_TOOLS):
            reason = f"{stop.reason}\n{self._news(tx, session)}".rstrip()
            return self._end_turn(tx, session, stop)._replace(block_reason=reason)
        if not payload.changes_a_status:
            return HookAnswer()
        changes = Mirror(tx, session, self.client).preview(payload.fields, payload.list_id)
        call_id = str(payload.fields.get("tool_use_id") or "")
        return steering.judge_call(tx, session, changes, call_id, self.verdicts)

    def _end_turn(self, tx: Transaction, session: HookSession, stop: steering.Stop) -> HookAnswer:
        steering.record_stop(tx, session, stop)
        if not self._payload.agent_id:  # No `Stop` follows.
            session.enter("idle")
        return HookAnswer(stop_reason=stop.reason)

    def _news(self, tx: Transaction, session: HookSession) -> str:
        if self._payload.agent_id:
            return ""
        is_starting = self._payload.event == "SessionStart"
        return notifications.message(tx, session, self.access.engine, is_starting)

    def _set_markers(self, tx: Transaction, session: HookSession) -> None:
        """Mark which calls may skip the board. Inside the transaction, so no change is missed."""
        folder, location = self._folder, self._location
        stem = location.state(QUIET_FOLDER, folder.name)
        markers = {name: f"{stem}.{name}" for name in (QUIET, UNGUARDED)}
        was_unguarded = os.path.exists(markers[UNGUARDED]) and not session.took_a_task
        # A fork's budget is known only once the follower has read what it copied.
        is_new_fork = session.may_be_a_fork and os.path.exists(session.transcript or "")
        is_metered = is_new_fork or (session.is_budgeted and session.transcript)
        stop = steering.find_stop(tx, session)
        for name, holds in ((METERED, is_metered), (STOPPED, stop)):
            if not holds:
                folder.unlink(name)
            elif os.path.isdir(folder.path):
                append_private(folder.file(name), b"")
        is_quiet = not (
            location.url  # Another machine cannot remove a marker.
            or session.state != "working"  # Its next call must update that.
            or notifications.has_news(tx, session)
            or session.is_budgeted
            or session.may_be_a_fork
            or stop
        )
        is_unguarded = is_quiet and (
            was_unguarded
            or not any(steering.is_guarded(tx, session, r) for r in open_tasks(tx, session))
        )
        for name, applies in ((QUIET, is_quiet), (UNGUARDED, is_unguarded)):
            if applies and not (folder.has(name) and os.path.exists(markers[name])):
                location.make_state_folder()
                append_private(markers[name], b"")
                folder.link(name, markers[name])
            elif not applies:
                folder.unlink(name)
                if os.path.exists(markers[name]):
                    os.remove(markers[name])

    def _update_without_tasks(self, update: Callable[[Transaction], HookAnswer]) -> HookAnswer:
        """With no tasks, a session leaves the task file alone and an unused project untouched."""
        access = self.access
        if not access.read(lambda store: store.has_plans()) and not _is_connected(self._location):
            with suppress(OSError):
                append_private(no_board_marker(), b"")
                self._folder.link(QUIET, no_board_marker())
            return HookAnswer()
        if not access.engine.maintain(lambda store: store.head().seq, create=True):
            access.read(lambda store: None)  # The store is new: this merges the file into it.
        return write_without_file(access, update) or HookAnswer()


def _is_connected(location: Location) -> bool:
    """Whether the hooks were installed for this very project, or it has a board."""
    settings = os.path.join(location.folder or "", ".claude", "settings.local.json")
    with suppress(OSError), open(settings, "rb") as file:
        if b"nbtasks hook" in file.read():
            return True
    return bool(location.url) or os.path.exists(location.state("board.sqlite3"))
