"""For a format whose records each come down to a few facts, which give both rows and text."""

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
    """A request to the model. A second one with the same id corrects its tokens."""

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


Fact = Asked | Replied | Said | Called | Returned | Happened


class FactState(Struct):
    reply_at: dict[str, float] = {}  # The place of each agent's latest reply.
    # Prompts, words and incidents, which a log can repeat. A set would be saved in any order.
    seen: dict[str, None] = {}


State = TypeVar("State", bound=FactState)


class FactFormat(JsonFormat[State]):
    """A format that turns each record into a few facts, which give both its rows and its text."""

    # Whether a call is logged again as it goes on. If not, a known id is that of a new call.
    repeats_calls = False

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.session = ""  # Only a header names it.

    @staticmethod
    @abstractmethod
    def facts(record: Fields) -> Iterable[Fact]: ...

    @classmethod
    def texts(cls, record: Fields) -> Iterator[Text]:
        for fact in cls.facts(record):
            if isinstance(fact, Asked):
                yield Text("user", prompt_text.asked(fact.texts), fact.id)
            elif isinstance(fact, Said):
                yield Text("assistant", fact.text, fact.id)
            elif isinstance(fact, Called):
                yield Text("input", fact.input, fact.id)
            elif isinstance(fact, Returned):
                yield Text("output", fact.text, fact.id)
                if fact.diff and (start := fact.diff.find("\n@@ ")) >= 0:
                    yield Text("diff", fact.diff[start:].strip("\n"), fact.id)

    def resume(self, part: Part, saved_state: bytes) -> None:
        super().resume(part, saved_state)
        self.session = part.session

    def own_draft(self, session: str | None = None) -> Draft[State]:
        """The rows of this session, or else of the one that this format named last."""
        self.session = session or self.session
        return self.draft(self.session)

    def add_facts(
        self, draft: Draft[State], facts: Iterable[Fact], agent: str | None = None
    ) -> None:
        state, tick = draft.state, self.recorder.tick
        for fact in facts:
            if isinstance(fact, Replied):
                self._add_reply(draft, fact, agent)
            elif isinstance(fact, Called):
                if not (self.repeats_calls and fact.id in draft.calls):
                    at = tick(fact.time)
                    reply_at = state.reply_at.get(agent or "", at)
                    call = Call(fact.id, agent, fact.tool, None, reply_at, at, fact.time)
                    draft.describe(draft.add_call(call), fact.input)
            elif isinstance(fact, Returned):
                if (started := draft.calls.get(fact.id)) and started.end_at is None:
                    _end_call(draft, started, fact, tick(fact.time))
            elif (key := f"{type(fact).__name__} {fact.id}") not in state.seen:
                state.seen[key] = None
                self._add_words(draft, fact, agent)

    def _add_words(
        self, draft: Draft[State], fact: Asked | Said | Happened, agent: str | None
    ) -> None:
        at = self.recorder.tick(fact.time)
        if isinstance(fact, Asked):
            draft.add_user_text(fact.id, at, fact.time, fact.texts, is_mid_turn=fact.is_mid_turn)
            draft.state.reply_at.pop("", None)
        elif isinstance(fact, Happened):
            draft.add_note(fact.kind, fact.id, at, fact.time, fact.detail, agent)
        elif fact.text.strip():
            draft.add_note("words", fact.id, at, fact.time, None, agent)

    def _add_reply(self, draft: Draft[State], fact: Replied, agent: str | None) -> None:
        reply = draft.replies.get(fact.id)
        cost = fact.cost if reply is None else 0.0
        if reply is None:
            at = draft.state.reply_at[agent or ""] = self.recorder.tick(fact.time)
            reply = draft.add_reply(Reply(fact.id, agent, at, fact.time, fact.end_time, fact.model))
            reply.branch = draft.part.branch
        elif fact.is_partial:
            return
        reply.input, reply.output, reply.cache_read, reply.cache_write = fact.tokens
        reply.is_partial = fact.is_partial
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
