"""For a format whose records can each be told as plain steps, which give both rows and text."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from nbtasks.core.tool_values import Fields
from nbtasks.logs.decoding import calls, prompt_text
from nbtasks.logs.decoding.format import JsonFormat
from nbtasks.logs.decoding.recorder import Draft, Recorder
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.rows import Call, NoteKind, Outcome, Part, Reply

Tokens = tuple[int, int, int, int]  # Uncached input, output, cache reads and cache writes.


class Asked(Struct):
    id: str
    time: float | None
    texts: list[str]
    is_mid_turn: bool = False


class Replied(Struct):
    """A request to the model. Told again under the same id, it corrects its tokens."""

    id: str
    time: float | None
    end_time: float | None
    model: str | None
    tokens: Tokens
    cost: float = 0.0  # As the client worked it out.
    is_partial: bool = False


class Said(Struct):
    id: str
    time: float | None
    text: str


class Called(Struct):
    id: str
    time: float | None
    tool: str
    input: Fields


class Returned(Struct):
    id: str
    time: float | None
    outcome: Outcome
    text: str
    exit_code: int | None = None
    diff: str | None = None
    subagent: str | None = None


class Happened(Struct):
    id: str
    time: float | None
    kind: NoteKind
    detail: str | None = None


Step = Asked | Replied | Said | Called | Returned | Happened


class StepState(Struct):
    reply_at: dict[str, float] = {}  # The place of each agent's latest reply.
    # Prompts, words and incidents, which a log can repeat. A set would be saved in any order.
    told: dict[str, None] = {}


State = TypeVar("State", bound=StepState)


class StepFormat(JsonFormat[State]):
    # Whether a call is logged again as it goes on. If not, a known id is that of a new call.
    repeats_calls = False

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.session = ""  # Only a header names it.

    @staticmethod
    @abstractmethod
    def steps(record: Fields) -> Iterable[Step]: ...

    @classmethod
    def texts(cls, record: Fields) -> Iterator[Text]:
        for step in cls.steps(record):
            if isinstance(step, Asked):
                yield Text("user", prompt_text.asked(step.texts), step.id)
            elif isinstance(step, Said):
                yield Text("assistant", step.text, step.id)
            elif isinstance(step, Called):
                yield Text("input", step.input, step.id)
            elif isinstance(step, Returned):
                yield Text("output", step.text, step.id)
                if step.diff and (start := step.diff.find("\n@@ ")) >= 0:
                    yield Text("diff", step.diff[start:].strip("\n"), step.id)

    def resume(self, part: Part, saved_state: bytes) -> None:
        super().resume(part, saved_state)
        self.session = part.session

    def own_draft(self, session: str | None = None) -> Draft[State]:
        """The rows of this session, or else of the one that this format named last."""
        self.session = session or self.session
        return self.draft(self.session)

    def add_steps(
        self, draft: Draft[State], steps: Iterable[Step], agent: str | None = None
    ) -> None:
        state, tick = draft.state, self.recorder.tick
        for step in steps:
            if isinstance(step, Replied):
                self._add_reply(draft, step, agent)
            elif isinstance(step, Called):
                if not (self.repeats_calls and step.id in draft.calls):
                    at = tick(step.time)
                    reply_at = state.reply_at.get(agent or "", at)
                    call = Call(step.id, agent, step.tool, None, reply_at, at, step.time)
                    draft.describe(draft.add_call(call), step.input)
            elif isinstance(step, Returned):
                if (started := draft.calls.get(step.id)) and started.end_at is None:
                    _end_call(draft, started, step, tick(step.time))
            elif (key := f"{type(step).__name__} {step.id}") not in state.told:
                state.told[key] = None
                self._add_words(draft, step, agent)

    def _add_words(
        self, draft: Draft[State], step: Asked | Said | Happened, agent: str | None
    ) -> None:
        at = self.recorder.tick(step.time)
        if isinstance(step, Asked):
            draft.add_user_text(step.id, at, step.time, step.texts, is_mid_turn=step.is_mid_turn)
            draft.state.reply_at.pop("", None)
        elif isinstance(step, Happened):
            draft.add_note(step.kind, step.id, at, step.time, step.detail, agent)
        elif step.text.strip():
            draft.add_note("words", step.id, at, step.time, None, agent)

    def _add_reply(self, draft: Draft[State], step: Replied, agent: str | None) -> None:
        reply = draft.replies.get(step.id)
        cost = step.cost if reply is None else 0.0
        if reply is None:
            at = draft.state.reply_at[agent or ""] = self.recorder.tick(step.time)
            reply = draft.add_reply(Reply(step.id, agent, at, step.time, step.end_time, step.model))
            reply.branch = draft.part.branch
        elif step.is_partial:
            return
        reply.input, reply.output, reply.cache_read, reply.cache_write = step.tokens
        reply.is_partial = step.is_partial
        draft.part.add_to_bill(reply.model, [reply], cost)


def exit_code(value: Any) -> int | None:
    try:
        code = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return code if abs(code) < 2**32 else None


def _end_call(draft: Draft[Any], call: Call, result: Returned, at: float) -> None:
    """These clients call a command a success whatever its exit code."""
    code = result.exit_code if call.kind == "shell" else None
    outcome = "failed" if result.outcome == "ok" and code else result.outcome
    draft.end_call(call, at, result.time, outcome)
    call.exit_code = code
    if outcome in ("refused", "cancelled") or (outcome == "ok" and code is None):
        call.test = None  # It did not run to its end, or runs on in the background.
    if call.kind == "agent":
        call.link = result.subagent or call.link
    elif call.kind == "ask":
        draft.add_wait(call.time, result.time)
    elif calls.result_matters(call):
        draft.conclude(call, None, result.text)
