"""Logs: a list of sessions, and one session at a time in full."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING

from nbtasks.core.errors import InvalidInput
from nbtasks.views.replay import PROMPT_PREFIX, Replays, records, session_row
from nbtasks.views.request import Request
from nbtasks.views.wire import Json

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.logs import Logs

_PAGE_SIZE = 50
_SHORTEST_REST = 0.4
# Looking at thousands of files takes a while: spend at most a tenth of the time on it.
_REST_PER_SECOND = 9


class LogsView:
    questions: tuple[str, ...] = ("sessions", "session")
    commands: tuple[str, ...] = ()

    def __init__(self, logs: Logs, *, follow: bool) -> None:
        self.live = follow
        self._logs = logs
        self._version = os.urandom(6).hex()
        self._next_look = 0.0
        self._lock = threading.RLock()

    def version(self) -> str:
        with self._lock:
            began = time.monotonic()
            if self.live and began >= self._next_look:
                logs = self._logs._refreshed()
                if logs is not self._logs:
                    self._logs, self._version = logs, os.urandom(6).hex()
                ended = time.monotonic()
                self._next_look = ended + max(_SHORTEST_REST, (ended - began) * _REST_PER_SECOND)
            return self._version

    def wait(self, version: str, timeout: float) -> str:
        if self.version() == version:
            time.sleep(timeout)
        return self.version()

    def close(self) -> None:
        """Nothing is held open."""

    def frame(self) -> Json:
        with self._lock:
            began = time.monotonic()
            page = self._page("", 0)
            only = self._session(page["rows"][0]["id"]) if page["total"] == 1 else None
            self._next_look += (time.monotonic() - began) * _REST_PER_SECOND
            return {
                "kind": "logs",
                "page": page,
                "pageSize": _PAGE_SIZE,
                "only": only,
                "following": self.live,
                "problems": len(self._logs.problems),
            }

    def answer(self, kind: str, request: Request) -> object:
        with self._lock:
            if kind == "session":
                return self._session(request.name("session"))
            return self._page(request.name("search"), request.offset())

    def archive(self) -> Json:
        replays = Replays(self._logs)
        return {"sessions": [replays.session(name) for name in self._newest_first()["session_id"]]}

    def selection(self, session: str, key: str) -> pd.DataFrame:
        with self._lock:
            ids = self._logs._session_ids()
            session = ids[0] if len(ids) == 1 else session
            if not key or session not in ids:
                return self._logs.tasks.iloc[:0]
            logs = self._logs.session(session)
            if key.startswith(PROMPT_PREFIX):
                return logs.prompts[logs.prompts["prompt_id"] == key.removeprefix(PROMPT_PREFIX)]
            named = {name: pair for pair, name in Replays(logs).keys(session).items()}
            list_id, task_id = named.get(key, ("", ""))
            tasks = logs.all_tasks
            return tasks[(tasks["list_id"] == list_id) & (tasks["task_id"] == task_id)]

    def _newest_first(self) -> pd.DataFrame:
        return self._logs.sessions.iloc[::-1].sort_values(
            "started_at", ascending=False, kind="stable"
        )

    def _page(self, search: str, offset: int) -> Json:
        sessions = self._newest_first()
        if words := search.casefold().split():
            texts = {
                row["session_id"]: [row["session_id"], row["title"] or "", row["project"] or ""]
                for row in records(sessions[["session_id", "title", "project"]])
            }
            for task in records(self._logs.all_tasks[["session_id", "subject"]]):
                texts.get(task["session_id"], []).append(task["subject"] or "")
            joined = ("\n".join(parts).casefold() for parts in texts.values())
            sessions = sessions.loc[[all(word in text for word in words) for text in joined]]
        rows = records(sessions.iloc[offset : offset + _PAGE_SIZE])
        return {"rows": [session_row(row) for row in rows], "total": len(sessions)}

    def _session(self, session: str) -> Json:
        if session not in self._logs._session_ids():
            raise InvalidInput(f"These logs have no session {session!r}. Pick one from the list.")
        return Replays(self._logs.session(session)).session(session)
