"""Claude Code's transcripts, with subagent files and subagent records nested in `progress`."""

from __future__ import annotations

from typing import Any

from nbtasks.core.tool_values import as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import calls
from nbtasks.logs.decoding.blocks import SKIPPED
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.shapes import Attachment, Nested, Record, loaded, plausible
from nbtasks.logs.formats.messages import read_reply, read_results, texts_of
from nbtasks.logs.rows import TICK, TRANSCRIPT, UNTIMED, Mark

# With a `sessionId`, these are a transcript's for sure. Other types are looked at more closely.
COMMON_TYPES = frozenset(
    ("user", "assistant", "progress", "attachment", "system", "last-prompt", "queue-operation")
)
# Bookkeeping records that name no session.
SESSIONLESS_TYPES = frozenset(("summary", "file-history-snapshot", "file-history-delta"))
_ATTACHMENTS = ("task_reminder", "queued_command")
_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}


class TranscriptDecoder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._session: str | None = None
        self._draft: Draft
        self._source: bytes | dict[str, Any] = b""

    def read_run(self, records: list[Record], lines: list[bytes], start: int) -> int:
        """Read on until a record is not plainly a transcript's, and return its place.

        The commonest records are dealt with in this loop, and the others by `read`.
        """
        recorder, whole = self._recorder, self._whole_message
        session, draft = self._plain_session()
        for place in range(start, len(records)):
            record = records[place]
            kind = record.type
            if record.session_id == session and draft is not None:
                message, stamp = record.message, record.timestamp
                if kind == "progress" and record.data is not None and record.data.message is None:
                    continue
                if message is not None and stamp is not None:
                    time = stamp.timestamp()
                    agent = (record.agent_id or "sidechain") if record.is_sidechain else None
                    if UNTIMED < recorder.clock + TICK < time < 8e9:
                        if kind == "assistant":
                            self._source, recorder.clock = lines[place], time
                            read_reply(draft, message, record.uuid, agent, time, time, whole)
                            continue
                        if kind == "user" and read_results(
                            draft, message, record.tool_use_result, agent, time, time
                        ):
                            recorder.clock = time
                            continue
                elif record.attachment is not None and record.attachment.type not in _ATTACHMENTS:
                    continue
            if record is SKIPPED:
                continue
            if not record.session_id or kind not in COMMON_TYPES:
                return place
            self.read(record, lines[place])
            session, draft = self._plain_session()
        return len(records)

    def _plain_session(self) -> tuple[str, Draft | None]:
        """The session, if its rows need no checks: a fork's copies end at its first reply."""
        if self._session is None or self._draft.part.cwd is None or not self._draft.replies:
            return "", None
        return self._session, self._draft

    def read(self, record: Record, source: bytes | dict[str, Any]) -> None:
        """One record. `source` is its line or its full value, for fields that are rarely needed."""
        kind, self._source = record.type, source
        if record.session_id != self._session or self._session is None:
            self._enter(record)
        draft, recorder, message = self._draft, self._recorder, record.message
        if kind == "progress" and (record.data is None or record.data.message is None):
            return
        time = None if record.timestamp is None else plausible(record.timestamp.timestamp())
        if message is None or (kind != "assistant" and kind != "user"):
            self._read_other(record, time)
            return
        at = recorder.tick(time)
        agent = (record.agent_id or "sidechain") if record.is_sidechain else None
        if record.request_session_id is not None or len(record.forked_from):
            draft = self._origin(record)
        draft.part.cwd = draft.part.cwd or record.cwd
        if not agent:
            draft.part.memo["began"] = True
        if kind == "assistant":
            read_reply(draft, message, record.uuid, agent, at, time, self._whole_message)
            return
        if not draft.replies and "parent" in draft.part.memo:
            draft = self._holder(draft, record)
        if not read_results(draft, message, record.tool_use_result, agent, at, time) and not agent:
            whole = self._whole()
            is_human = as_object(whole.get("origin")).get("kind", "human") == "human"
            texts = texts_of(message)
            if whole.get("isMeta") or whole.get("isCompactSummary") or not is_human:
                texts = [text for text in texts if calls.ended_jobs(text)]
            draft.hear(record.uuid, at, time, texts)

    def _enter(self, record: Record) -> None:
        self._session = record.session_id
        self._draft = self._recorder.draft(TRANSCRIPT, record.session_id)
        if self._draft.part.opened is None and record.timestamp is not None:
            self._draft.part.opened = plausible(record.timestamp.timestamp())

    def _origin(self, record: Record) -> Draft:
        """A fork begins with copies of its parent's lines, and those stay the parent's."""
        fork = self._draft
        named = first_text(as_object(loaded(record.forked_from)), "sessionId")
        parent_id = named or record.request_session_id
        if not parent_id or parent_id == fork.part.session or fork.replies:
            return fork
        parent = self._recorder.draft(TRANSCRIPT, parent_id)
        self._recorder.session = fork.part.session
        fork.part.memo["parent"] = parent_id
        # Only replies carry the parent's id, so what came before this one was copied too.
        parent.part.prompts += fork.part.prompts
        parent.part.marks += fork.part.marks
        fork.part.prompts, fork.part.marks = [], []
        return parent

    def _holder(self, fork: Draft, record: Record) -> Draft:
        """The session that holds the call which a copied result answers."""
        parent = self._recorder.drafts.get((TRANSCRIPT, fork.part.memo["parent"]), fork)
        blocks = record.message.content if record.message else None
        is_copy = isinstance(blocks, list) and any(b.tool_use_id in parent.calls for b in blocks)
        return parent if is_copy else fork

    def _read_other(self, record: Record, time: float | None) -> None:
        part = self._draft.part
        if part.opened is None:
            part.opened = time
        if record.type == "progress":
            self._read_nested(record, time)
        elif record.attachment is not None:
            self._read_attachment(record, record.attachment, time)
        elif record.type == "queue-operation":
            # The notice is queued when the job ends, but may reach the model much later.
            for job in calls.ended_jobs(first_text(self._whole(), "content") or ""):
                self._draft.end_job(job, time or self._recorder.clock, time)
        elif record.type in _TITLES and (title := first_text(self._whole(), _TITLES[record.type])):
            if record.type == "custom-title":
                part.memo["named"] = True
            if record.type == "custom-title" or "named" not in part.memo:
                part.title = title

    def _read_nested(self, record: Record, time: float | None) -> None:
        nested, draft = record.data and record.data.message, self._draft
        if record.data is None or not isinstance(nested, Nested) or nested.message is None:
            return
        agent, launch = record.data.agent_id or "sidechain", draft.calls.get(record.launch_id or "")
        if time and launch and launch.at < time < (launch.end_time or 0):
            at = time  # A compaction can write these out long after the subagent has returned.
        else:
            at = self._recorder.tick(time)
        if launch and not launch.link:
            launch.link = agent
        if nested.type == "assistant":
            read_reply(draft, nested.message, nested.uuid, agent, at, time, self._nested_message)
        elif nested.type == "user":
            read_results(draft, nested.message, nested.tool_use_result, agent, at, time)

    def _read_attachment(self, record: Record, attachment: Attachment, time: float | None) -> None:
        if attachment.type == "task_reminder":
            shown = loaded(attachment.content)
            # A background subagent is reminded of a list that it cannot see.
            if isinstance(shown, list) and (shown or not record.is_sidechain):
                at = self._recorder.tick(time)
                tasks = calls.kept([task for task in as_list(shown) if isinstance(task, dict)])
                mark = Mark(record.uuid or f"{at:.6f}", "reminder", at, time, tasks)
                self._draft.part.marks.append(mark)
        elif attachment.type == "queued_command" and not record.is_sidechain:
            text = result_text(loaded(attachment.prompt))
            self._draft.hear(record.uuid, self._recorder.tick(time), time, [text])

    def _whole(self) -> dict[str, Any]:
        return self._source if isinstance(self._source, dict) else as_object(loaded(self._source))

    def _whole_message(self) -> Any:
        return self._whole().get("message")

    def _nested_message(self) -> Any:
        return as_object(as_object(self._whole().get("data")).get("message")).get("message")
