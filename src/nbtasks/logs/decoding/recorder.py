"""Collect the rows of one file, session by session."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from nbtasks.core.job_notices import announced_ends
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import storable
from nbtasks.core.tool_values import Fields, first_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import calls, prompt_text
from nbtasks.logs.rows import (
    HOOKS,
    TASK_FILES,
    TICK,
    Call,
    Decoded,
    Mark,
    Note,
    NoteKind,
    Outcome,
    Part,
    Position,
    Problem,
    Prompt,
    Reply,
    ToolKind,
    pack,
)

State = TypeVar("State", covariant=True)

REPEAT = "#again"


class Draft(Generic[State]):
    """A part that is being filled, with its calls and replies by id and its decoder's state."""

    __slots__ = ("calls", "part", "recorder", "replies", "state", "tools")

    def __init__(
        self, recorder: Recorder, part: Part, state: State, tools: Mapping[str, ToolKind]
    ) -> None:
        self.recorder, self.part, self.state, self.tools = recorder, part, state, tools
        self.calls = {call.id.partition(REPEAT)[0]: call for call in part.calls}
        self.replies = {reply.id.partition(REPEAT)[0]: reply for reply in part.replies}

    def add_call(self, call: Call) -> Call:
        known, self.calls[call.id] = call.id in self.calls, call
        if known:  # Some providers number their calls anew in each reply.
            call.id = f"{call.id}{REPEAT}{len(self.part.calls)}"
        call.line = self.recorder.line
        self.part.calls.append(call)
        return call

    def add_reply(self, reply: Reply) -> Reply:
        self.replies[reply.id] = reply
        reply.end_line = self.recorder.line
        reply.line = reply.line or reply.end_line
        self.part.replies.append(reply)
        return reply

    def describe(self, call: Call, given: Fields) -> None:
        calls.describe(call, given, self.tools)
        if call.kind == "agent":
            call.agent_type = first_text(given, "subagent_type", "agent_type")

    def add_note(
        self,
        kind: NoteKind,
        note_id: str | None,
        at: float,
        time: float | None,
        detail: str | None = None,
        agent: str | None = None,
    ) -> None:
        """The record being read has the agent's `words`, or tells of an incident or a change."""
        recorder, notes = self.recorder, self.part.notes
        note_id = note_id or f"{self.part.session}-{kind}-{len(notes)}"
        detail = detail and excerpt(detail, limits.SUMMARY_CHARACTERS)
        place = recorder.line - recorder.first_line
        offset = recorder.offsets[place] if 0 <= place < len(recorder.offsets) else None
        notes.append(Note(note_id, kind, agent, at, time, detail, recorder.line, offset))

    def end_call(self, call: Call, at: float, time: float | None, outcome: Outcome) -> None:
        """The record being read is this call's result."""
        call.end_at, call.end_time, call.end_line = at, time, self.recorder.line
        call.outcome, call.is_error = outcome, outcome != "ok"

    def add_wait(self, start: float | None, end: float | None) -> None:
        """The agent waited for a person between these times."""
        if start and end and start < end:
            self.part.waits.append((start, end))

    def conclude(self, call: Call, structured: Any, text: str) -> None:
        if job := calls.conclude(call, structured, text):
            self.end_job(job, call.end_at or call.at, call.end_time)

    def end_job(self, job: str, at: float, time: float | None, status: str | None = None) -> None:
        self.part.marks.append(Mark(f"end of {job}", "job_end", at, time, job, status))

    def add_user_text(
        self,
        prompt_id: str | None,
        at: float,
        time: float | None,
        texts: list[str],
        *,
        is_mid_turn: bool = False,
    ) -> Prompt | None:
        """Take what came in the user's name: a prompt, a job's end, or the client's own text."""
        for text in texts:
            for end in announced_ends(text):
                self.end_job(end.job_id, at, time, end.status)
        if not (text := excerpt(prompt_text.asked(texts), limits.PROMPT_CHARACTERS)):
            return None
        prompts, is_command = self.part.prompts, text.startswith("/")
        # A hook log can keep its results in another file, and a command may not end the turn.
        if self.part.source < HOOKS and not is_mid_turn and not is_command:
            self._cancel_unanswered()
        prompt_id = (
            prompt_id or f"{self.part.session}-{round(time * 1000) if time else len(prompts) + 1}"
        )
        prompt = Prompt(prompt_id, at, time, text, is_command, is_mid_turn, self.recorder.line)
        prompts.append(prompt)
        return prompt

    def _cancel_unanswered(self) -> None:
        """The turn is over. A result that comes after all replaces this outcome."""
        turns = (p.at for p in reversed(self.part.prompts) if not (p.is_mid_turn or p.is_command))
        began = next(turns, 0.0)
        for call in reversed(self.part.calls):
            if call.at < began:
                break
            call.outcome = call.outcome or "cancelled"


class Recorder:
    """The drafts of one file, and the clock that orders their rows."""

    def __init__(self, path: str) -> None:
        self.path = storable(path)
        self.clock = 0.0
        self.line = 0  # Where the record being read begins.
        self.first_line = 1  # That of the block of lines being read.
        self.offsets = [0]  # The byte at which each line of that block begins, and then its end.
        self.session = ""  # The latest one named, for records that name none.
        self.drafts: dict[tuple[str, str], Draft[Any]] = {}  # By format and session.

    def tick(self, time: float | None) -> float:
        """The place in the order for the next row."""
        at = self.clock + TICK
        self.clock = at = time if time is not None and time > at else at
        return at

    def has_unnamed_session(self) -> bool:
        return any(not session for _, session in self.drafts)

    def finish(
        self, problems: list[Problem], *, is_log: bool, position: Position | None = None
    ) -> Decoded:
        parts = [draft.part for draft in self.drafts.values()]
        for part in parts:
            part.session = part.session or os.path.basename(self.path).partition(".")[0].strip("<>")
        sessions = [part.session for part in parts if part.source != TASK_FILES]
        has_work = any(p.calls or p.replies or p.prompts or p.marks or p.cwd for p in parts)
        decoded = Decoded(self.path, pack(parts), sessions, problems, is_log, position, has_work)
        return decoded.with_spare(parts)
