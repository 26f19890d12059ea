"""Logs: a list of sessions, and one session at a time in full."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, get_args

from nbtasks.core.errors import InvalidInput
from nbtasks.logs.logs import Logs, contents_of, refreshed
from nbtasks.panel.logs_overview import PAGE_SIZE, SessionList
from nbtasks.panel.logs_protocol import (
    PROMPT_PREFIX,
    AsOfQuestion,
    CallQuestion,
    ConversationQuestion,
    Hits,
    HitsQuestion,
    LogsFrame,
    LogsReport,
    SessionPage,
    SessionQuestion,
    SessionRequest,
    SessionsQuestion,
    task_names,
)
from nbtasks.panel.logs_replay import SessionReplay, one_call
from nbtasks.panel.logs_report import logs_report
from nbtasks.panel.protocol import PanelMessage, PanelRequest, line, milliseconds

if TYPE_CHECKING:
    import pandas as pd


_PROBLEMS_SHOWN = 20
_SHORTEST_REST = 0.4
# Looking at thousands of files takes a while: spend at most a tenth of the time on it.
_REST_PER_SECOND = 9


class LogsView:
    requests = get_args(SessionsQuestion | HitsQuestion | SessionRequest)

    def __init__(self, logs: Logs, *, follow: bool, with_text: bool = True) -> None:
        self.live = follow
        self.logs = logs
        self._list = SessionList(logs)
        self._with_text = with_text
        self._alone = ""
        self._version = os.urandom(6).hex()
        self._next_look = 0.0
        self._opened: SessionReplay | None = None
        self._lock = threading.RLock()

    def version(self) -> str:
        with self._lock:
            began = time.monotonic()
            if self.live and began >= self._next_look:
                logs = refreshed(self.logs)
                if logs is not self.logs:
                    self.logs, self._version, self._opened = logs, os.urandom(6).hex(), None
                    self._list = SessionList(logs)
                ended = time.monotonic()
                self._next_look = ended + max(_SHORTEST_REST, (ended - began) * _REST_PER_SECOND)
            return self._version

    def wait(self, version: str, timeout: float) -> str:
        if self.version() == version:
            time.sleep(timeout)
        return self.version()

    def close(self) -> None:
        """Nothing is held open."""

    def frame(self) -> LogsFrame:
        with self._lock:
            began = time.monotonic()
            rows, contents = self._list.rows, contents_of(self.logs)
            only = self._replay(rows[0].id).session if len(rows) == 1 else None
            self._alone = only.row.id if only else self._alone
            problems = contents.problems()
            frame = LogsFrame(
                page=SessionPage(rows[:PAGE_SIZE], len(rows)),
                page_size=PAGE_SIZE,
                only=only,
                overview=self._list.shares.overview if len(rows) > 1 else None,
                following=self.live,
                problems=len(problems),
                unused=[
                    line(f"{p.path}{f', line {p.line}' if p.line else ''}: {p.reason}", 600)
                    for p in problems[:_PROBLEMS_SHOWN]
                ],
                until=milliseconds(contents.until),
            )
            self._next_look += (time.monotonic() - began) * _REST_PER_SECOND
            return frame

    def answer(self, request: PanelRequest) -> PanelMessage:
        with self._lock:
            if isinstance(request, SessionQuestion):
                return self._replay(request.session).session
            if isinstance(request, AsOfQuestion):
                return self._replay(request.session).as_of(request.at)
            if isinstance(request, ConversationQuestion):
                return self._replay(request.session).conversation(request.lane)
            if isinstance(request, CallQuestion):
                reader = contents_of(self.logs).narrowed(request.session).text_reader()
                return one_call(reader, request.call)
            if isinstance(request, HitsQuestion):
                return Hits(self._list.hits(self._full_id(request.session), request.search.strip()))
            assert isinstance(request, SessionsQuestion)
            return self._list.page(request)

    def report(self) -> LogsReport:
        return logs_report(self.logs, self._list, with_text=self._with_text)

    def selection(self, session: str, key: str) -> pd.DataFrame:
        with self._lock:
            ids = contents_of(self.logs).session_ids()
            # The only session stays open when a second one appears beside it.
            session = ids[0] if len(ids) == 1 else session or self._alone
            if not key or session not in ids:
                return self.logs.tasks.iloc[:0]
            logs = self.logs.session(session)
            if key.startswith(PROMPT_PREFIX):
                row = logs.prompts[logs.prompts["prompt_id"] == key.removeprefix(PROMPT_PREFIX)]
                # Not missing, which a merge would match with all the work outside tasks.
                return row.assign(list_id="", task_id="")
            tasks = logs.all_tasks
            names = task_names(zip(tasks["list_id"], tasks["task_id"], strict=True), session)
            return tasks.loc[[name == key for name in names.values()]]

    def _full_id(self, session: str) -> str:
        """A link may have only the start of an id, as the command line prints it."""
        contents = contents_of(self.logs)
        found = [session] if contents.has_session(session) else contents.sessions_starting(session)
        if not found:
            raise InvalidInput(f"These logs have no session {session!r}. It may have been removed.")
        if len(found) > 1:
            raise InvalidInput(f"{len(found):,} sessions start with {session!r}. Give more of it.")
        return found[0]

    def _replay(self, session: str) -> SessionReplay:
        name = self._full_id(session)
        # The last one is kept, since a scrubber asks about it many times a second.
        if self._opened is None or self._opened.session.row.id != name:
            self._opened = SessionReplay(self.logs, name, with_text=self._with_text)
            self._opened.session.family = self._list.family(self._opened.session.row)
        return self._opened
