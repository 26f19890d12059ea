"""The process that follows one session's transcript, and puts its activity and cost on the board.

Reading a transcript takes too long for a hook, and most tool calls start no hook of ours at all.
It also reads the board, which is how a person's edit of the task file is noticed in time.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from nbtasks.board import attempts, spending
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.location import Location, locate
from nbtasks.board.store import supervision, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import NO_TASK, LogRow, Totals
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import hook_log, steering
from nbtasks.claude_code.board_update import access_at, write_without_file
from nbtasks.claude_code.session import SILENT_SECONDS, HookSession
from nbtasks.claude_code.session_folder import METERED, QUIET, UNGUARDED, SessionFolder
from nbtasks.core.errors import StoreError, WithoutPandas
from nbtasks.core.task import Status
from nbtasks.core.text import one_line

if TYPE_CHECKING:
    from nbtasks.logs.reading.snapshot import SourceSnapshot
    from nbtasks.logs.rows import CallRow, Part
    from nbtasks.logs.tables.batch import RowBatch

_POLL_SECONDS = 0.1
_IDLE_POLL_SECONDS = 0.4
# A client writes its own cost record as it exits, after the session has ended.
_LINGER_SECONDS = 2.0
_OUTAGE_SECONDS = 60


class Follower:
    def __init__(self, location: Location, session_id: str, client: str | None) -> None:
        self._access = access_at(location)._replace(quiet=True)
        self._id, self._client = session_id, client
        self._snapshot: SourceSnapshot | None = None
        # What was read and is not yet on the board.
        self._batch: RowBatch | None = None
        self._calls: list[CallRow] = []
        self.has_transcript = False
        self._revision = -1
        self.changed_at = time.time()

    def catch_up(self) -> supervision.StoredSession | None:
        """Bring the board in line with the transcript. None if the board has no such session."""
        access, location = self._access, self._access.engine.location

        def look(store: Store) -> tuple[supervision.StoredSession | None, list[LogRow], int]:
            row = supervision.get_session(store, self._id)
            return row, usage.logs(store, self._id), store.head().revision

        row, logs, revision = access.read(look)
        if row is None:
            return None
        paths = [os.path.join(location.folder or "", log.path) for log in logs]
        for log in logs:
            subagents = os.path.join(log.path.removesuffix(".jsonl"), "subagents")
            is_transcript = log.agent == CLAUDE_CODE and log.path.endswith(f"{self._id}.jsonl")
            if is_transcript and subagents not in paths and os.path.isdir(subagents):
                spending.add_log(access.engine, self._id, subagents, CLAUDE_CODE)
                paths.append(subagents)
        self.has_transcript = any(
            log.agent == CLAUDE_CODE and os.path.isfile(log.path) for log in logs
        )
        if self.has_transcript and (batch := self._read(sorted(filter(os.path.exists, paths)))):
            self._batch, self._calls = batch, batch.calls
            self.changed_at, self._revision = time.time(), -1
        if revision != self._revision:
            if session := write_without_file(access, self._record):
                session.write_log(location)
                if session.dialogs or session.is_budgeted:
                    access.write(self._update_requests).write_log(location)
            self._revision, self._batch = revision, None
        return row

    def _read(self, paths: list[str]) -> RowBatch | None:
        """None if the logs have not changed. Only their new bytes are decoded."""
        # Imported late, so that a second follower of the session exits without loading them.
        from nbtasks.logs.options import make_options
        from nbtasks.logs.reading.snapshot import take_snapshot
        from nbtasks.logs.reading.sources import Sources
        from nbtasks.logs.tables.batch import RowBatch
        from nbtasks.meter.prices import configured_prices

        earlier, sources = self._snapshot, Sources(tuple(paths))
        if earlier and earlier.sources == sources:
            snapshot = earlier.refreshed()
        else:
            snapshot = take_snapshot(sources, make_options(), wants_tables=False)
        self._snapshot = snapshot
        group = snapshot.group_of.get(self._id)
        if snapshot is earlier or group is None:
            return None
        history = snapshot.history(group, keep=False)
        if self._id not in history:
            return None
        return RowBatch(history, [history[self._id]], configured_prices())

    def _record(self, tx: Transaction) -> HookSession:
        from nbtasks.claude_code import costs

        session, row = HookSession(tx, self._id), supervision.get_session(tx.store, self._id)
        if batch := self._batch:
            if (
                row
                and row.state == "working"
                and _interrupted_at(batch.sessions[0]) > row.active_at
            ):
                session.enter("idle")  # No `Stop` follows an interrupt.
                SessionFolder(self._id).unlink(QUIET, UNGUARDED)
            if session.may_be_a_fork and batch.replies:
                costs.follow_parent(tx, session, batch)
            costs.charge_new_work(tx, session, batch)
            costs.note_unknown_costs(session, batch)
        current = next((record.task.id for record in reversed(session.current_tasks())), NO_TASK)
        activity = self._activity() if session.state == "working" else ""
        if session.state == "idle" and current and not session.job:
            activity = "Idle"
        stored = usage.totals_of_session(tx.store, self._id)
        for task_id in {*stored, current}:
            shown = activity if task_id == current else ""
            if shown != stored.get(task_id, Totals(activity="")).activity:
                # The latest row says what the session is doing.
                at = tx.now.timestamp() + (task_id == current) / 1000
                usage.add_totals(tx.store, task_id, self._id, Totals(activity=shown, active_at=at))
                tx.done.saves += 1
        session.save()
        return session

    def _activity(self) -> str:
        running = (c for c in reversed(self._calls) if c.end_at is None and not c.outcome)
        call = next(running, None)
        if call is None:
            return "Thinking"
        return one_line(f"{call.tool}: {call.summary}" if call.summary else call.tool, 200)

    def _update_requests(self, tx: Transaction) -> HookSession:
        """Close dialogs whose calls have ended, since no hook reports a refused permission."""
        session = HookSession(tx, self._id)
        for dialog in session.dialogs:
            calls = [
                call
                for call in self._calls
                if call.tool == dialog.tool and (call.end_time or dialog.since) >= dialog.since
            ]
            if calls and all(call.outcome for call in calls):
                session.close_dialogs([dialog])
                if not session.dialogs:
                    session.enter("working" if calls[-1].outcome in ("ok", "failed") else "idle")
        steering.find_stop(tx, session)
        session.save()
        return session

    def end_if_client_is_gone(self, row: supervision.StoredSession) -> None:
        client = self._client

        def is_gone(store: Store) -> bool:
            if client:
                return not attempts.is_alive(store, client)
            return time.time() - max(self.changed_at, row.active_at) > SILENT_SECONDS

        def end(tx: Transaction) -> None:
            session, now = HookSession(tx, self._id), supervision.get_session(tx.store, self._id)
            if now and now.holder == row.holder:  # Otherwise another client has resumed it.
                session.enter("ended")
                session.save()

        if self._access.read(lambda store: is_gone(store) or _has_run_ended(self._session(store))):
            write_without_file(self._access, end)

    def log_outcome(self) -> bool:
        """Log how a delegated run left its task. False while its check has yet to decide that."""

        def outcome(store: Store) -> HookSession | None:
            session = self._session(store)
            if session.job and (record := session.own_task()):
                if not _has_run_ended(session):
                    return None
                # If the next run has taken it already, keep what this one logged.
                if record.task.status != Status.IN_PROGRESS or record.task.waiting == "review":
                    session.log_own_task(record.task, record.task.status)
            return session

        if session := self._access.read(outcome):
            session.write_log(self._access.engine.location)
        return session is not None

    def _session(self, store: Store) -> HookSession:
        return HookSession(Transaction(store, self._access.author), self._id)


def _interrupted_at(session: Part) -> float:
    """When a person interrupted the turn, if nothing has happened since. Otherwise 0."""
    last = max((rows[-1].at for rows in (session.prompts, session.replies) if rows), default=0.0)
    notes = (note for note in session.notes if note.kind == "interrupt" and not note.agent)
    return next((note.time or 0.0 for note in notes if note.at > last), 0.0)


def _has_run_ended(session: HookSession) -> bool:
    """Whether it is a delegated session whose job is over, with its check."""
    record = session.own_task() if session.job else None
    return record is not None and not any(
        job.session == session.job and job.state == "running" for job in record.task.jobs
    )


def follow(location: Location, session_id: str, client: str | None) -> None:
    """Until the session ends, another client resumes it, or the board is removed."""
    folder = SessionFolder(session_id)
    if not os.path.isdir(folder.path) or folder.try_lock(client) is None:
        return
    follower, reached_at = Follower(location, session_id, client), time.time()
    is_outcome_logged = False
    while os.path.isdir(location.state()) and os.path.isdir(folder.path):
        read_at, began = time.time(), time.process_time()
        try:
            row = follower.catch_up()
            if row is None or client not in (None, row.holder):
                return
            if row.state != "ended":
                follower.end_if_client_is_gone(row)
            elif not is_outcome_logged:
                is_outcome_logged = follower.log_outcome()
        except StoreError:  # The hooks report it, and start another follower when it is back.
            if time.time() - reached_at > _OUTAGE_SECONDS:
                return
            time.sleep(1)
            continue
        reached_at = time.time()
        if follower.has_transcript:
            with suppress(FileNotFoundError):
                os.utime(folder.file(METERED), (read_at, read_at))
        is_over = row.state == "ended" and is_outcome_logged
        if is_over and reached_at - row.active_at > _LINGER_SECONDS:
            folder.remove()
            return
        is_still = reached_at - follower.changed_at > _LINGER_SECONDS
        is_idle = is_still and row.state in ("idle", "ended")
        # A long transcript is read less often, so that following it leaves the processor free.
        rest = min(0.5, time.process_time() - began)
        time.sleep(max(_IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS, rest))


def main(project: str, session_id: str, client: str) -> None:
    sys.meta_path.insert(0, WithoutPandas())
    try:
        follow(locate(None, start=project), session_id, client or None)
    except Exception as error:
        if os.path.isdir(project):
            why = f"{type(error).__name__}: {error}"
            hook_log.report_errors([f"Following the transcript: {why}"], project)


if __name__ == "__main__":
    main(*sys.argv[1:])
