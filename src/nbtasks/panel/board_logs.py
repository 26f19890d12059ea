"""The logs of a board's agents in its panel: a task's conversation, and one session's replay.

Only the sessions that are looked at are read, and of those only the bytes that are new.
"""

import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from nbtasks.board.feed import Feed
from nbtasks.board.store import overview, usage
from nbtasks.core.errors import InvalidInput
from nbtasks.logs.contents import LogContents
from nbtasks.logs.logs import Logs, contents_of, refreshed
from nbtasks.logs.options import make_options
from nbtasks.logs.reading.snapshot import take_snapshot
from nbtasks.logs.reading.sources import Sources
from nbtasks.logs.rows import CallRow, NoteRow, PromptRow
from nbtasks.logs.text.reader import Row, SessionRows, TextReader, said
from nbtasks.panel.board_protocol import ConversationEntry, TaskConversation, TaskLogQuestion
from nbtasks.panel.logs_protocol import ConversationMessage, SessionRequest, ToolCall
from nbtasks.panel.logs_replay import losses_of
from nbtasks.panel.logs_view import LogsView
from nbtasks.panel.protocol import PanelMessage, block, line, milliseconds

_KEPT_SESSIONS = 200
_RESULT_CHARACTERS = 300
_ABSENT = "The log of this work was removed, or is on another machine."


class _Said(NamedTuple):
    """A message or a call. `at` is in milliseconds."""

    at: float
    session: SessionRows
    row: Row

    @property
    def key(self) -> str:
        return f"{self.session.part.session} {type(self.row).__name__} {self.row.id}"


class _SessionLog:
    """One session, and the text that has been read of it."""

    def __init__(self, name: str, paths: tuple[str, ...]) -> None:
        self.name, self.paths, self.warning = name, paths, ""
        self._entries: dict[str, ConversationEntry] = {}
        snapshot = take_snapshot(Sources(paths), make_options(), wants_tables=False)
        self._take(Logs(LogContents(snapshot, only=name)))

    def refresh(self) -> None:
        if (logs := refreshed(self.logs)) is not self.logs:
            self._take(logs)

    def _take(self, logs: Logs) -> None:
        self.logs, self.view = logs, LogsView(logs, follow=False)
        self._by_task: dict[str, list[_Said]] = {}
        # A call that had no result may have one now.
        known = self._entries.items()
        self._entries = {key: one for key, one in known if not one.call or one.call.end}

    def said_in(self, task_id: str) -> list[_Said]:
        if task_id not in self._by_task:
            sessions = (one for batch in self._reader().batches() for one in batch)
            self._by_task[task_id] = [row for one in sessions for row in _said_in(one, task_id)]
        return self._by_task[task_id]

    def entries(self, wanted: list[_Said]) -> list[ConversationEntry]:
        """With their text, which is read only once."""
        if new := [one for one in wanted if one.key not in self._entries]:
            reader, session = self._reader(), new[0].session
            in_log = set(map(id, said(session)))
            rows = [row for *_, row in new if isinstance(row, CallRow) or id(row) in in_log]
            texts = {
                id(owner.row): text.value
                for owner, text in reader.texts([(session, rows)])
                if text.kind in ("user", "assistant", "output") and text.value
            }
            names = contents_of(self.logs).subagent_names(self.name)
            self.warning = losses_of(reader)
            for one in new:
                self._entries[one.key] = _entry(one, texts.get(id(one.row)), names)
        return [self._entries[one.key] for one in wanted]

    def _reader(self) -> TextReader:
        return contents_of(self.logs).text_reader()


class BoardLogs:
    """Thread-safe."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._lock = threading.Lock()
        self._opened: dict[str, _SessionLog] = {}

    def answer(self, request: SessionRequest) -> PanelMessage:
        with self._lock:
            log = self._open(request.session)
        if log is None:
            raise InvalidInput(_ABSENT)
        return log.view.answer(request)

    def conversation(self, question: TaskLogQuestion) -> TaskConversation:
        """The entries from `since` on, and some `earlier` ones, over all the task's attempts."""
        task_id, since = question.task, question.since or float("inf")
        names = self._feed.read(lambda store: overview.sessions_of(store, task_id, _KEPT_SESSIONS))
        found: list[_Said] = []
        logs, start, warning = [], 0, ""
        with self._lock:
            for log in map(self._open, names):  # The latest first.
                if log is None:
                    warning = _ABSENT
                elif own := log.said_in(task_id):
                    logs.append(log)
                    found = sorted([*own, *found], key=lambda one: one.at)
                    start = max(0, sum(one.at < since for one in found) - question.earlier)
                    if max(one.at for one in own) < found[min(start, len(found) - 1)].at:
                        break  # This run ended before what is shown, and so did the rest.
            entries: list[ConversationEntry] = []
            for log in logs:
                own = [one for one in found[start:] if one.session.part.session == log.name]
                entries += log.entries(own)
                warning = log.warning or warning
        if not start and len(names) == _KEPT_SESSIONS:
            warning = f"Only the latest {_KEPT_SESSIONS} runs are shown. read_logs(board) has all."
        return TaskConversation(sorted(entries, key=lambda entry: entry.at), start > 0, warning)

    def _open(self, name: str) -> _SessionLog | None:
        """The session as it stands now, or None if its logs are not here."""
        folder = self._feed.engine.location.folder or ""
        listed = self._feed.read(lambda store: usage.logs(store, name))
        paths = tuple(filter(os.path.exists, (os.path.join(folder, row.path) for row in listed)))
        log = self._opened.pop(name, None)
        if log and log.paths == paths:
            log.refresh()
        else:
            log = _SessionLog(name, paths)
        if not contents_of(log.logs).has_session(name):
            return None
        self._opened[name] = log
        if len(self._opened) > _KEPT_SESSIONS:
            del self._opened[next(iter(self._opened))]
        return log


def _said_in(session: SessionRows, task_id: str) -> Iterator[_Said]:
    """The task's messages and calls, and the prompts that led to them or came during it."""
    part, prompts = session.part, set()
    rows: list[Row] = [note for note in part.notes if note.kind == "words"]
    rows += [call for call in part.calls if call.tool]
    for row in rows:
        if (keys := session.keys_of(row))["task_id"] == task_id:
            prompts.add(keys["prompt_id"])
            yield _Said(milliseconds(row.time or row.at) or 0, session, row)
    for prompt in part.prompts:
        during = session.keys(None, prompt.at, None)["task_id"]
        if prompt.text and (prompt.id in prompts or during == task_id):
            yield _Said(milliseconds(prompt.time or prompt.at) or 0, session, prompt)


def _entry(one: _Said, text: str | None, names: dict[str, str]) -> ConversationEntry:
    row, at = one.row, milliseconds(one.row.time)
    entry = ConversationEntry(one.key, one.session.part.session, one.at)
    if isinstance(row, PromptRow):
        entry.message = ConversationMessage(at, "user", block((text or row.text or "").strip()), [])
        return entry
    agent = line(names.get(row.agent or "", row.agent), 80)
    if isinstance(row, NoteRow):
        role = row.detail or "assistant"
        entry.message = ConversationMessage(at, role, block((text or "").strip()), [], agent)
    else:
        unrun = row.outcome if row.outcome == "refused" or row.outcome == "cancelled" else None
        end, error = milliseconds(row.end_time), bool(row.is_error)
        tool, summary = line(row.tool, 80), line(row.summary)
        entry.call = ToolCall(row.id, tool, summary, at, end, error, unrun, agent)
        entry.result = line(text, _RESULT_CHARACTERS)
    return entry
