"""What Claude Code keeps in its folder: transcripts, also of subagents, and task files."""

import os
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from nbtasks.core import tool_values
from nbtasks.core.secrets import excerpt
from nbtasks.core.tool_values import Fields, announced_ends, as_object, first_text, result_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import recorder
from nbtasks.logs.decoding.format import JsonFormat, Match, Peek, Text
from nbtasks.logs.decoding.recorder import PartDraft, Recorder
from nbtasks.logs.decoding.values import JSON_ERRORS, kept, loaded, plausible, seconds
from nbtasks.logs.formats.claude import messages
from nbtasks.logs.formats.claude.messages import ClaudeRecord, read_reply, read_results
from nbtasks.logs.rows import TASK_FILES, TICK, UNTIMED, MarkRow, Part, PromptRow

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_COMMON_TYPES = frozenset(
    ("user", "assistant", "progress", "attachment", "system", "last-prompt", "queue-operation")
).union(_TITLES, ("mode", "permission-mode", "pr-link", "tools-used", "cost-state"))
_SESSIONLESS_TYPES = frozenset(("summary", "file-history-snapshot", "file-history-delta"))
_CAVEATS = ("<local-command-caveat>", "Caveat: The messages below")
_TASK_KEYS = frozenset(("id", "subject", "status"))
_ATTACHMENTS = ("task_reminder", "queued_command")
# A seventh of a new transcript's bytes, all of it repeated elsewhere.
_BOOKKEEPING = (b'{"type":"api-request', b'{"type":"call-started"')
# Placeholders for a line that is skipped, and for one that the typed decoder could not read.
_SKIPPED, _UNFIT = ClaudeRecord(), ClaudeRecord()

# Copies of tool output and of the user's files, which may themselves look like logs.
_COPIES = ("tool-results", "file-history", "shell-snapshots")
_BESIDE_PROJECTS = re.compile(
    r"backups|cache|debug|ide|plugins|session-env|sessions|shell-snapshots|skills|statsig|teams"
    r"|telemetry|todos|history\.jsonl|(\.claude|settings|settings\.local|[\w-]+-cache)\.json"
)
_SESSION = re.compile(rb'"sessionId": ?"([\w-]+)"')
_TIME = re.compile(rb'"uuid": ?"[^"]*", ?"timestamp": ?"([^"]+)"')
_FOLDER = re.compile(rb'"cwd": ?("(?:[^"\\]|\\.)*")')


class _Queued(Struct, array_like=True):
    """A message that waits for the agent to take it. Its words are empty if it is no prompt."""

    words: str
    line: int
    time: float | None


class _TranscriptState(Struct):
    has_custom_title: bool = False
    is_local_command: bool = False  # The next command is one that the client answers itself.
    queue: list[_Queued] = []
    taken: list[str] = []  # The ids of the prompts that only the queue has shown so far.


_Draft = PartDraft[_TranscriptState]


class ClaudeTranscript(JsonFormat[_TranscriptState]):
    name, agent = "claude-transcript", "claude-code"
    tools, state_type = messages.CLAUDE_TOOLS, _TranscriptState
    hidden_folders, boilerplate = (".claude",), messages.CLAUDE_BOILERPLATE
    record_keys = (("parentUuid",), ("sessionId", "uuid"))

    @staticmethod
    def default_folders() -> list[str]:
        return [messages.claude_folder("projects")]

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> list[str]:
        own = list(filter(_BESIDE_PROJECTS.fullmatch, names)) if "projects" in names else []
        extras = [name for name in names if name in _COPIES or name.endswith(".meta.json")]
        return extras + own if len(own) > 1 else extras

    @staticmethod
    def rest_of_session(path: str) -> list[str]:
        stem, suffix = os.path.splitext(path)
        return [os.path.join(stem, "subagents")] if suffix == ".jsonl" else []

    @staticmethod
    def peek(file_name: str, head: bytes, tail: bytes) -> Peek | None:
        sessions = {found.decode() for found in _SESSION.findall(head) + _SESSION.findall(tail)}
        if not sessions:
            return None
        starts, ends = (
            filter(None, (seconds(text.decode("ascii", "replace")) for text in _TIME.findall(end)))
            for end in (head, tail)
        )
        folders = {loaded(text) for text in {*_FOLDER.findall(head), *_FOLDER.findall(tail)}}
        # Only the client's own naming says that a file holds one session and no other.
        is_named = file_name.removesuffix(".jsonl") in sessions or file_name.startswith("agent-")
        times = min(starts, default=None), max(ends, default=None)
        return Peek(sessions, *times, folders - {None}, is_named and len(sessions) == 1)

    @staticmethod
    def recognise(record: Fields) -> Match:
        kind = first_text(record, "type")
        if kind is not None and ("sessionId" in record or "parentUuid" in record):
            # The client adds types all the time, but a logger's envelope can have these keys too.
            return Match.SURE if kind in _COMMON_TYPES else Match.POSSIBLE
        return Match.SURE if kind in _SESSIONLESS_TYPES else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        kind, time = record.get("type"), seconds(record.get("timestamp"))
        if kind in ("user", "assistant", "progress"):
            nested = as_object(as_object(record.get("data")).get("message"))
            turn = nested if kind == "progress" else record
            yield from messages.turn_texts(turn, time, turn.get("toolUseResult"))
        elif kind in ("queue-operation", "attachment"):
            queued = as_object(record.get("attachment")).get("prompt") or record.get("content")
            yield Text("user", recorder.prompt_text([result_text(queued)]))

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._session: str | None = None
        self._draft: _Draft
        self._source: bytes | Fields = b""
        self._lines: list[bytes] = []
        self._records: list[ClaudeRecord] = []

    def read(self, record: Fields) -> None:
        if "sessionId" in record or "parentUuid" in record:
            self._read(messages.to_record(record), record)

    def read_lines(self, lines: list[bytes], start: int) -> int:
        """The commonest records are dealt with in this loop, and the others by `_read`."""
        if lines is not self._lines:  # Decoding a whole block in one go is the faster way.
            self._lines, self._records = lines, _records_of(lines)
        records, recorder = self._records, self.recorder
        session, draft = self._plain_session()
        for place in range(start, len(records)):
            record = records[place]
            kind, recorder.line = record.type, recorder.first_line + place
            if record.session_id == session and draft is not None:
                message, stamp = record.message, record.timestamp
                if kind == "progress" and record.data is not None and record.data.message is None:
                    continue
                if message is not None and stamp is not None:
                    time = stamp.timestamp()
                    agent = (record.agent_id or "sidechain") if record.is_sidechain else None
                    if UNTIMED < recorder.clock + TICK < time < 8e9:
                        if kind == "assistant":
                            recorder.clock, uuid, request = time, record.uuid, record.request_id
                            branch = record.git_branch
                            read_reply(draft, message, uuid, agent, time, time, branch, request)
                            continue
                        if kind == "user" and read_results(
                            draft, message, record.tool_use_result, agent, time, time
                        ):
                            recorder.clock = time
                            continue
                elif record.attachment is not None and record.attachment.type not in _ATTACHMENTS:
                    continue
            if record is _SKIPPED or (kind in _SESSIONLESS_TYPES and not record.session_id):
                continue
            if not record.session_id or kind not in _COMMON_TYPES:
                return place
            try:
                self._read(record, lines[place])
            except MemoryError:
                return place
            session, draft = self._plain_session()
        return len(records)

    def _plain_session(self) -> tuple[str, _Draft | None]:
        """The session, if its rows need no checks: a fork's copies end at its first reply."""
        if self._session is None or self._draft.part.cwd is None or not self._draft.replies:
            return "", None
        return self._session, self._draft

    def _read(self, record: ClaudeRecord, source: bytes | Fields) -> None:
        """One record. `source` is its line or its full value, for fields that are rarely needed."""
        kind, self._source = record.type, source
        if record.session_id != self._session or self._session is None:
            self._enter(record)
        draft, recorder, message = self._draft, self.recorder, record.message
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
        part = draft.part
        part.cwd, part.branch = part.cwd or record.cwd, part.branch or record.git_branch or None
        part.client_version = part.client_version or record.version
        if not agent:
            part.began = True
        if kind == "assistant":
            branch, request = record.git_branch, record.request_id
            read_reply(draft, message, record.uuid, agent, at, time, branch, request)
            return
        if not draft.replies and draft.part.parent:
            draft = self._holder(draft, record)
        if not read_results(draft, message, record.tool_use_result, agent, at, time) and not agent:
            self._read_user_text(draft, record.uuid, messages.texts_of(message), at, time)

    def _read_user_text(
        self, draft: _Draft, uuid: str | None, texts: list[str], at: float, time: float | None
    ) -> None:
        whole, state, first = self._whole(), draft.state, "".join(texts[:1]).lstrip()
        if messages.is_interrupt(texts):
            draft.add_note("interrupt", uuid, at, time)
        is_local = state.is_local_command and first.startswith("<command-")
        state.is_local_command = first.startswith(_CAVEATS)
        if first.startswith("<local-command-std"):
            _drop_answered_command(draft)
        if is_local or whole.get("isMeta") or whole.get("isCompactSummary") or not _is_human(whole):
            texts = [text for text in texts if announced_ends(text)]
        if prompt := draft.add_user_text(uuid, at, time, texts):
            _confirm(draft, prompt)

    def _enter(self, record: ClaudeRecord) -> None:
        self._session = record.session_id
        self._draft = self.draft(record.session_id)
        if self._draft.part.opened is None and record.timestamp is not None:
            self._draft.part.opened = plausible(record.timestamp.timestamp())

    def _origin(self, record: ClaudeRecord) -> _Draft:
        """A fork begins with copies of its parent's lines, and those stay the parent's."""
        fork = self._draft
        named = first_text(as_object(loaded(record.forked_from)), "sessionId")
        parent_id = named or record.request_session_id
        if not parent_id or parent_id == fork.part.session or fork.replies:
            return fork
        parent = self.draft(parent_id)
        self.recorder.session = fork.part.session
        fork.part.parent = parent_id
        # Only replies carry the parent's id, so what came before this one was copied too.
        parent.part.prompts += fork.part.prompts
        parent.part.marks += fork.part.marks
        parent.part.notes += fork.part.notes
        fork.part.prompts, fork.part.marks, fork.part.notes = [], [], []
        return parent

    def _holder(self, fork: _Draft, record: ClaudeRecord) -> _Draft:
        """The session that holds the call which a copied result answers."""
        parent = self.recorder.drafts.get((self.name, fork.part.parent or ""), fork)
        blocks = record.message.content if record.message else None
        is_copy = isinstance(blocks, list) and any(b.tool_use_id in parent.calls for b in blocks)
        return parent if is_copy else fork

    def _read_other(self, record: ClaudeRecord, time: float | None) -> None:
        part = self._draft.part
        if part.opened is None:
            part.opened = time
        if record.type == "progress":
            self._read_nested(record, time)
        elif record.attachment is not None:
            self._read_attachment(record, record.attachment, time)
        elif record.type == "queue-operation":
            self._read_queue(self._whole(), time)
        elif record.type == "cost-state":
            # A fork's total covers what it copied from its parent.
            for name in (part.session, part.parent):
                if draft := self.recorder.drafts.get((self.name, name or "")):
                    messages.read_bills(draft, self._whole())
        elif record.type == "system" and record.subtype in messages.INCIDENTS:
            agent = (record.agent_id or "sidechain") if record.is_sidechain else None
            messages.read_system(self._draft, self._whole(), agent, self.recorder.tick(time), time)
        elif record.type == "pr-link":
            url = first_text(self._whole(), "prUrl")
            # The client repeats this record, also long after, so it does not move the clock.
            if url and not any(note.id == url for note in reversed(part.notes)):
                self._draft.add_note("pull_request", url, self.recorder.clock, time, url)
        elif record.type == "system" and record.subtype == "local_command":
            _drop_answered_command(self._draft)
        elif record.type in _TITLES and (title := first_text(self._whole(), _TITLES[record.type])):
            state, is_custom = self._draft.state, record.type == "custom-title"
            state.has_custom_title |= is_custom
            if is_custom or not state.has_custom_title:
                part.title = title

    def _read_queue(self, record: Fields, time: float | None) -> None:
        """A message that is dequeued becomes a turn. One that is removed joins the running turn."""
        draft, operation = self._draft, record.get("operation")
        queue, text = draft.state.queue, result_text(record.get("content"))
        # The notice is queued when the job ends, but may reach the model much later.
        for end in announced_ends(text):
            draft.end_job(end.job_id, time or self.recorder.clock, time, end.status)
        words = excerpt(recorder.prompt_text([text]), limits.PROMPT_CHARACTERS)
        if operation == "enqueue":
            queue.append(_Queued(words, self.recorder.line, time))
        elif operation == "popAll":  # The person took their messages back to edit them.
            queue[:] = [queued for queued in queue if not queued.words]
        elif operation in ("dequeue", "remove"):
            places = (n for n, queued in enumerate(queue) if not text or queued.words == words)
            if (place := next(places, None)) is None:
                return
            queued = queue.pop(place)
            if operation == "remove" and queued.words and not queued.words.startswith("/"):
                name = f"{draft.part.session}-queued-{queued.time or queued.line}"
                at = self.recorder.tick(time)
                prompt = PromptRow(name, at, time, queued.words, is_mid_turn=True, line=queued.line)
                draft.part.prompts.append(prompt)
                draft.state.taken.append(name)

    def _read_nested(self, record: ClaudeRecord, time: float | None) -> None:
        nested, draft = record.data and record.data.message, self._draft
        if record.data is None or not isinstance(nested, messages.Nested) or nested.message is None:
            return
        agent, launch = record.data.agent_id or "sidechain", draft.calls.get(record.launch_id or "")
        if time and launch and launch.at < time < (launch.end_time or 0):
            at = time  # A compaction can write these out long after the subagent has returned.
        else:
            at = self.recorder.tick(time)
        if launch and not launch.link:
            launch.link = agent
        if nested.type == "assistant":
            read_reply(draft, nested.message, nested.uuid, agent, at, time, record.git_branch)
        elif nested.type == "user":
            read_results(draft, nested.message, nested.tool_use_result, agent, at, time)

    def _read_attachment(
        self, record: ClaudeRecord, attachment: messages.Attachment, time: float | None
    ) -> None:
        if attachment.type == "task_reminder":
            shown = loaded(attachment.content)
            # A background subagent is reminded of a list that it cannot see.
            if isinstance(shown, list) and (shown or not record.is_sidechain):
                at = self.recorder.tick(time)
                tasks = kept([task for task in shown if isinstance(task, dict)])
                mark = MarkRow(record.uuid or f"{at:.6f}", "reminder", at, time, tasks)
                self._draft.part.marks.append(mark)
        elif attachment.type == "queued_command" and not record.is_sidechain:
            given, sent = loaded(attachment.prompt), as_object(self._whole().get("attachment"))
            texts = [result_text([block]) for block in given] if type(given) is list else []
            texts = texts or [result_text(given)]
            is_typed = sent.get("commandMode", "prompt") == "prompt" and not sent.get("isMeta")
            if not is_typed or not _is_human(sent):
                texts = [text for text in texts if announced_ends(text)]
            draft, at = self._draft, self.recorder.tick(time)
            if prompt := draft.add_user_text(record.uuid, at, time, texts, is_mid_turn=True):
                _confirm(draft, prompt)

    def _whole(self) -> Fields:
        return self._source if isinstance(self._source, dict) else as_object(loaded(self._source))


def _is_human(record: Fields) -> bool:
    return bool(as_object(record.get("origin")).get("kind", "human") == "human")


def _drop_answered_command(draft: _Draft) -> None:
    """The client printed an answer. A command with words of its own may still go to the model."""
    prompts, replies = draft.part.prompts, draft.part.replies
    is_bare = bool(prompts) and prompts[-1].is_command and " " not in (prompts[-1].text or "")
    if is_bare and not (replies and replies[-1].at > prompts[-1].at):
        prompts.pop()


def _confirm(draft: _Draft, prompt: PromptRow) -> None:
    """This prompt has a record of its own, so the queue's copy of it must not count too."""
    state, prompts, replies = draft.state, draft.part.prompts, draft.part.replies
    for place in range(len(prompts) - 2, -1, -1) if state.taken else ():
        earlier = prompts[place]
        # The queue is logged at once, so a reply that came first may stand before the attachment.
        if replies and earlier.at < replies[-1].at and not prompt.is_mid_turn:
            state.taken.clear()
            break
        if earlier.id in state.taken and earlier.text == prompt.text:
            del prompts[place]
            return
    if queued := next((queued for queued in state.queue if queued.words == prompt.text), None):
        queued.words = ""


def _records_of(lines: list[bytes]) -> list[ClaudeRecord]:
    try:
        return [
            _SKIPPED
            if line.startswith(_BOOKKEEPING) and _is_alone(line)
            else messages.decode_record(line)
            for line in lines
        ]
    except (*JSON_ERRORS, MemoryError):
        return list(map(_record_of, lines))


def _is_alone(line: bytes) -> bool:
    """Two writers can splice a record that matters into one that does not."""
    return line.endswith(b"}\n") and b'"parentUuid"' not in line


def _record_of(line: bytes) -> ClaudeRecord:
    if b"{" not in line:
        return _UNFIT
    if line.startswith(_BOOKKEEPING) and _is_alone(line):
        return _SKIPPED
    try:
        return messages.decode_record(line)
    except (*JSON_ERRORS, MemoryError):
        return _UNFIT


class TaskFiles(JsonFormat[None]):
    """The `tasks/<list>/<id>.json` files: the current state, with no history."""

    name, agent, source = "claude-task-files", "claude-code", TASK_FILES
    state_type = type(None)

    @staticmethod
    def default_folders() -> list[str]:
        return [messages.claude_folder("tasks")]

    @staticmethod
    def recognise(record: Fields) -> Match:
        return Match.POSSIBLE if _is_task(record) or _is_companion(record) else Match.NO

    def read(self, record: Fields) -> None:
        if not _is_task(record):
            return
        folder = os.path.dirname(self.recorder.path)
        name = os.path.basename(folder) or "tasks"
        draft = self.recorder.drafts.get((self.name, name))
        if draft is None:
            part = Part(name, self.source, folder, marks=[MarkRow("", "files", 0.0, None, [])])
            draft = self.add_draft(part, None)
        metadata = record.get("metadata")
        if not (isinstance(metadata, dict) and metadata.get("_internal")):
            draft.part.marks[0].data.append(kept(record))


def _is_task(record: Fields) -> bool:
    return record.keys() >= _TASK_KEYS and ("blockedBy" in record or "blocks" in record)


def _is_companion(value: Fields) -> bool:
    """Files that the client keeps beside its logs, and that add nothing to them."""
    has_status = value.get("status") in tool_values.CLIENT_STATUSES
    is_todo = "content" in value and has_status and len(value) <= 5
    return is_todo or "agentType" in value or ("entries" in value and "version" in value)
