"""The process that follows one session's transcript, and puts its activity and cost on the board.

Reading a transcript takes too long for a hook, and most tool calls start no hook of ours at all.
It also reads the board, which is how a person's edit of the task file is noticed in time.
"""

from __future__ import annotations

import os
import sys
import time

from nbtasks.agents.claude_code import error_log, stops, transcripts
from nbtasks.agents.claude_code.board_update import access_at, write_without_file
from nbtasks.agents.claude_code.presence import close_dialogs, set_state
from nbtasks.agents.claude_code.session import Session
from nbtasks.agents.claude_code.session_folder import QUIET, UNGUARDED, SessionFolder
from nbtasks.agents.claude_code.session_plans import SILENT_SECONDS
from nbtasks.agents.claude_code.transcript_usage import TranscriptUsage, Usage
from nbtasks.board import meter
from nbtasks.board.claims import holders
from nbtasks.board.location import Location, locate
from nbtasks.board.roles import CLAUDE_CODE
from nbtasks.board.store import sessions, usage
from nbtasks.board.store.base import Store
from nbtasks.board.store.supervision import LogRow
from nbtasks.board.store.usage import NO_TASK, Totals
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import StoreError
from nbtasks.core.extras import WithoutPandas
from nbtasks.core.task import Status
from nbtasks.core.text import one_line

_POLL_SECONDS = 0.1
_IDLE_POLL_SECONDS = 0.4
# A client writes its own cost record as it exits, after the session has ended.
_LINGER_SECONDS = 2.0
_OUTAGE_SECONDS = 60


class Follower:
    def __init__(self, location: Location, session_id: str, client: str | None) -> None:
        self._access = access_at(location)._replace(quiet=True)
        self._id, self._reader = session_id, TranscriptUsage(session_id)
        self._client = client
        self._usage = Usage({}, [], None)
        self._revision = -1
        self.changed_at = time.time()

    def catch_up(self) -> sessions.SessionRow | None:
        """Bring the board in line with the transcript. None if the board has no such session."""
        access, location = self._access, self._access.engine.location

        def look(store: Store) -> tuple[sessions.SessionRow | None, list[LogRow], int]:
            return sessions.get(store, self._id), usage.logs(store, self._id), store.head().revision

        row, logs, revision = access.read(look)
        if row is None:
            return None
        paths = [os.path.join(location.folder or "", log.path) for log in logs]
        for log in logs:
            subagents = os.path.join(log.path.removesuffix(".jsonl"), "subagents")
            is_transcript = log.agent == CLAUDE_CODE and log.path.endswith(f"{self._id}.jsonl")
            if is_transcript and subagents not in paths and os.path.isdir(subagents):
                meter.add_log(access.engine, self._id, subagents, CLAUDE_CODE)
                paths.append(subagents)
        if found := self._reader.read(sorted(filter(os.path.exists, paths))):
            self._usage, self.changed_at, self._revision = found, time.time(), -1
        if revision != self._revision:
            if write_without_file(access, self._record):
                transcripts.log_for(location, access.write(self._update_requests))
            self._revision = revision
        return row

    def _record(self, tx: Transaction) -> bool:
        """Store the totals. Returns whether a request may have to be opened or closed."""
        store = tx.store
        session, row = Session(tx, self._id), sessions.get(store, self._id)
        if row and row.state == "working" and (self._usage.interrupted_at or 0) > row.active_at:
            set_state(tx, session, "idle")  # No `Stop` follows an interrupt.
            SessionFolder(self._id).unlink(QUIET, UNGUARDED)
            row = sessions.get(store, self._id)
        current = next((record.task.id for record in reversed(session.current_tasks())), NO_TASK)
        activity = self._activity() if row and row.state == "working" else ""
        if row and row.state == "idle" and current and not session.job:
            activity = "Idle"
        stored = usage.totals_of_session(store, self._id)
        for task_id in {*stored, *self._usage.totals, *[current] * bool(activity)}:
            totals = self._usage.totals.get(task_id, Totals())
            totals = totals._replace(activity=activity if task_id == current else "")
            if task_id not in stored or stored[task_id]._replace(active_at=0.0) != totals:
                # The latest row says what the session is doing.
                at = tx.now.timestamp() + (task_id == current) / 1000
                usage.put_usage(store, task_id, self._id, totals._replace(active_at=at))
                tx.saves += 1
        if self._usage.totals:
            session.unpriced_model = self._usage.unpriced_model
        session.save()
        return bool(session.dialogs) or stops.is_budgeted(tx, session)

    def _activity(self) -> str:
        running = (c for c in reversed(self._usage.calls) if c.end_at is None and not c.outcome)
        call = next(running, None)
        if call is None:
            return "Thinking"
        return one_line(f"{call.tool}: {call.summary}" if call.summary else call.tool, 200)

    def _update_requests(self, tx: Transaction) -> Session:
        """Close dialogs whose calls have ended, since no hook reports a refused permission."""
        session = Session(tx, self._id)
        for dialog in session.dialogs:
            calls = [
                call
                for call in self._usage.calls
                if call.tool == dialog.tool and (call.end_time or dialog.since) >= dialog.since
            ]
            if calls and all(call.outcome for call in calls):
                close_dialogs(tx, session, [dialog])
                if not session.dialogs:
                    set_state(
                        tx, session, "working" if calls[-1].outcome in ("ok", "failed") else "idle"
                    )
        stops.find_stop(tx, session)
        session.save()
        return session

    def end_if_client_is_gone(self, row: sessions.SessionRow) -> None:
        client = self._client

        def end(tx: Transaction) -> None:
            session, now = Session(tx, self._id), sessions.get(tx.store, self._id)
            if now and now.holder == row.holder:  # Otherwise another client has resumed it.
                set_state(tx, session, "ended")
                session.save()

        if client:
            is_gone = not self._access.read(lambda store: holders.is_alive(store, client))
        else:
            is_gone = time.time() - max(self.changed_at, row.active_at) > SILENT_SECONDS
        if is_gone or self._access.read(lambda store: _has_run_ended(store, self._session(store))):
            write_without_file(self._access, end)

    def log_outcome(self) -> bool:
        """Log how a delegated run left its task. False while its check has yet to decide that."""

        def outcome(store: Store) -> Session | None:
            session = self._session(store)
            if session.job and (record := store.get(session.task_id or "")):
                if not _has_run_ended(store, session):
                    return None
                # Under review, or taken by the next run already: keep what the run logged.
                if record.task.status != Status.IN_PROGRESS:
                    session.log_own_task(record.task, record.task.status)
            return session

        if session := self._access.read(outcome):
            transcripts.log_for(self._access.engine.location, session)
        return session is not None

    def _session(self, store: Store) -> Session:
        return Session(Transaction(store, self._access.asker), self._id)


def _has_run_ended(store: Store, session: Session) -> bool:
    """Whether it is a delegated session whose job is over, with its check."""
    record = store.get(session.task_id or "") if session.job else None
    return record is not None and not any(
        job.session == session.job and job.state == "running" for job in record.task.jobs
    )


def follow(location: Location, session_id: str, client: str | None) -> None:
    """Until the session ends, another client resumes it, or the board is removed."""
    folder = SessionFolder(session_id)
    if not os.path.isdir(folder.path) or transcripts.try_lock(folder, client) is None:
        return
    follower, reached_at = Follower(location, session_id, client), time.time()
    is_outcome_logged = False
    while os.path.isdir(location.state()) and os.path.isdir(folder.path):
        wanted, began = folder.files_ending(transcripts.WANTED), time.process_time()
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
        folder.unlink(*map(os.path.basename, wanted))
        if (
            row.state == "ended"
            and is_outcome_logged
            and reached_at - row.active_at > _LINGER_SECONDS
        ):
            folder.remove()
            return
        is_idle = (
            row.state in ("idle", "ended") and reached_at - follower.changed_at > _LINGER_SECONDS
        )
        # A long transcript is read less often, so that following it leaves the processor free.
        rest = min(0.5, time.process_time() - began)
        time.sleep(max(_IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS, rest))


def main(project: str, session_id: str, client: str) -> None:
    sys.meta_path.insert(0, WithoutPandas())
    try:
        follow(locate(None, start=project), session_id, client or None)
    except Exception as error:
        if os.path.isdir(project):
            error_log.report(
                [f"Following the transcript: {type(error).__name__}: {error}"], project
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
