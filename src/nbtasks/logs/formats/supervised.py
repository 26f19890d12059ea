"""The log of an agent that nbtasks supervises.

Supervised work appends to files in `.nbtasks/logs/`. Each line is a JSON object with
`nbtasks_log` (the format's version), `session`, `time` (seconds since 1970) and `type`:

- `session`: `board`, `plan`, `actor`, `cwd`, `version`
- `task`: `id`, `subject`, `description`, `status`, `result`, `held`: whether the agent is now
  working on it, and `item`: whether that is within an item of a map
- `request`: A request to a model began here. A metered one has `since`, a time that its reply
  repeats.
- `message`: `role` (`system`, `user` or `assistant`) and `text`: a message of a request that the
  log did not have yet
- `reply`: `id`, `model`, `text`, and `usage`: the four token counts, or null. `terms` has what else
  decides its price, where that applies: `host`, `tier`, `is_regional`, `cache_write_1h`,
  `searches`, and `billed` dollars. A metered one has `since`, and `dropped` if it ended early.
- `call`: `id`, `tool`, `input`
- `result`: The call's `id`, `output`, and `outcome`: `ok`, `failed`, `refused` or `cancelled`
- `wait`: `since`: when this wait for a person began

A Claude Code session has such a file too, `claude-SESSION.jsonl`, for what its transcript does not
record. That has `wait` for each dialog, and these types:

- `mirrored`: The `id` of a call, and `tasks`: Claude's id, the subject and the board's id of each
  task that the call changed
- `budgeted`: The `ids` of the session's tasks that are under a budget from now on. Work on none of
  them counts for the last.
- `charged`: Written by 1.1 instead: the `id` of a task with a budget, for which the work so far
  counts in spite of new prompts
- `delegated`: The `id`, `subject` and `status` of the task that the session was started for. The
  last such record counts.
"""

from collections.abc import Iterator

from msgspec import Struct, field

from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import recorder
from nbtasks.logs.decoding.format import JsonFormat, Match, Text
from nbtasks.logs.decoding.recorder import PartDraft
from nbtasks.logs.decoding.values import count, dollars, kept, seconds
from nbtasks.logs.rows import CallRow, MarkRow, Outcome, Part, PromptRow, ReplyRow

_VERSION = 1
_OUTCOMES: dict[str | None, Outcome] = {"ok": "ok", "refused": "refused", "cancelled": "cancelled"}


class _AgentLogState(Struct):
    # The place and the time of each request that still lacks its reply, by its `since`.
    requests: dict[str, tuple[float, float | None]] = field(default_factory=dict)
    # The task being worked on, how many replies came before it, and whether one since had no usage.
    task: str | None = None
    replies_before: int = 0
    lacks_usage: bool = False


class SupervisedAgent(JsonFormat[_AgentLogState]):
    name, agent = "nbtasks", "nbtasks"
    state_type = _AgentLogState
    record_keys = (("nbtasks_log",),)

    @staticmethod
    def recognise(record: Fields) -> Match:
        return Match.SURE if "nbtasks_log" in record else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        kind, time = record.get("type"), seconds(record.get("time"))
        if kind == "reply" and (text := first_text(record, "text")):
            yield Text("assistant", text, None, time)
        elif kind == "message" and (text := first_text(record, "text")):
            yield Text("user" if record.get("role") == "user" else "assistant", text, None, time)
        elif kind == "call":
            yield Text("input", as_object(record.get("input")), as_id(record.get("id")))
        elif kind == "result":
            yield Text("output", first_text(record, "output") or "", as_id(record.get("id")))

    def read(self, record: Fields) -> None:
        if record["nbtasks_log"] != _VERSION:
            raise InvalidInput(f"This log is not of version {_VERSION}. Upgrade nbtasks to read it")
        draft, time = self.draft(as_id(record.get("session"))), seconds(record.get("time"))
        part, at = draft.part, self.recorder.tick(time)
        kind, given_id = record.get("type"), as_id(record.get("id"))
        if kind == "session":
            part.cwd, part.title = first_text(record, "cwd"), first_text(record, "actor")
            part.opened, part.client_version = time, first_text(record, "version")
            # All agents of a plan share its list.
            part.list_name = f"{first_text(record, 'board')}-{first_text(record, 'plan')}"
        elif kind == "request":
            draft.state.requests[str(record.get("since"))] = (at, time)
        elif kind == "message":
            _read_message(draft, record, at, time)
        elif kind == "reply":
            _read_reply(draft, record, at, time)
            # A reply with no usage has no row, so the task's nearest one makes its cost a floor.
            if draft.state.lacks_usage and len(part.replies) > draft.state.replies_before:
                part.replies[-1].is_partial, draft.state.lacks_usage = True, False
        elif kind == "call" and given_id:
            tool = first_text(record, "tool") or "unknown"
            call = draft.add_call(CallRow(given_id, None, tool, None, at, at, time))
            draft.describe(call, as_object(record.get("input")))
            call.given = None  # The task records say what became of the list.
        elif kind == "result" and (started := draft.calls.get(given_id or "")):
            draft.end_call(
                started, at, time, _OUTCOMES.get(first_text(record, "outcome"), "failed")
            )
            if recorder.result_matters(started):
                draft.conclude(started, None, first_text(record, "output") or "")
        elif kind == "wait":
            draft.add_wait(seconds(record.get("since")), time)
        elif kind == "mirrored":
            rows = [row for row in map(as_list, as_list(record.get("tasks"))) if len(row) == 3]
            links = {"call": given_id or "", "tasks": [list(map(str, row)) for row in rows]}
            _add_mark(part, kind, at, time, kept(links))
        elif kind == "charged" and given_id:
            _add_mark(part, kind, at, time, given_id)
        elif kind == "budgeted":
            _add_mark(part, kind, at, time, list(map(str, as_list(record.get("ids")))))
        elif kind == "delegated" and given_id:
            status = record["status"] if record.get("status") in tuple(Status) else "in_progress"
            own = {"id": given_id, "subject": first_text(record, "subject") or "", "status": status}
            _add_mark(part, kind, at, time, kept(own))
        elif kind == "task" and given_id and record.get("status") in tuple(Status):
            fields = {n: first_text(record, n) for n in ("description", "result", "status")}
            fields["subject"] = first_text(record, "subject") or given_id
            data = {"id": given_id, "fields": kept(fields), "held": record.get("held") is True}
            data |= {"item": True} if record.get("item") is True else {}
            _add_mark(part, kind, at, time, data)
            if data["held"] or given_id == draft.state.task:
                draft.state.task = given_id if data["held"] else None
                draft.state.replies_before, draft.state.lacks_usage = len(part.replies), False


def _add_mark(part: Part, kind: str, at: float, time: float | None, data: object) -> None:
    part.marks.append(MarkRow(f"{part.session}-{len(part.marks)}", kind, at, time, data))


def _read_message(
    draft: PartDraft[_AgentLogState], record: Fields, at: float, time: float | None
) -> None:
    part, role, text = draft.part, record.get("role"), first_text(record, "text") or ""
    if role != "user":
        draft.add_note("words", None, at, time, "system" if role == "system" else None)
        return
    name, line = f"{part.session}-{len(part.prompts) + 1}", draft.recorder.line
    words = excerpt(text, limits.PROMPT_CHARACTERS)
    # The task records say when work on a task ends, so no prompt does.
    part.prompts.append(PromptRow(name, at, time, words, is_mid_turn=True, line=line))


def _read_reply(
    draft: PartDraft[_AgentLogState], record: Fields, at: float, time: float | None
) -> None:
    part, usage = draft.part, as_object(record.get("usage"))
    began_at, began = draft.state.requests.pop(str(record.get("since")), (at, time))
    if first_text(record, "text"):
        draft.add_note("words", None, began_at, time)
    terms = as_object(record.get("terms"))
    if not usage and "billed" not in terms:
        part.is_partial = draft.state.lacks_usage = True
        return
    # Not the server's id, which some servers repeat and others leave out.
    reply_id = f"{part.session}-reply-{len(part.replies) + 1}"
    reply = ReplyRow(reply_id, None, began_at, began, time, first_text(record, "model"))
    reply.input, reply.output = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    reply.cache_read = count(usage.get("cache_read_tokens"))
    reply.cache_write = count(usage.get("cache_write_tokens"))
    reply.cache_write_1h = min(count(terms.get("cache_write_1h")), reply.cache_write)
    reply.host, reply.tier = first_text(terms, "host"), first_text(terms, "tier")
    reply.is_regional = terms.get("is_regional") is True
    reply.searches = count(terms.get("searches"))
    reply.is_partial = not usage or record.get("dropped") is True
    reply.billed = None if terms.get("billed") is None else dollars(terms["billed"])
    draft.add_reply(reply)
