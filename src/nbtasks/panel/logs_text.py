"""The text that the panel shows when asked: conversations, whole calls and the hits of a search."""

import json

from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import mask_data
from nbtasks.frames.schema import DETAIL_FRAMES
from nbtasks.logs.logs import contents_of
from nbtasks.logs.text import frames
from nbtasks.logs.text.frames import messages
from nbtasks.logs.text.reader import TextReader, Values
from nbtasks.logs.text.search import search_sessions
from nbtasks.panel.logs_protocol import (
    OUTSIDE,
    CallDetail,
    Conversation,
    ConversationMessage,
    Hit,
    SessionText,
    prompt_name,
)
from nbtasks.panel.logs_replay import SessionReplay, table_rows, task_key
from nbtasks.panel.protocol import block, line, milliseconds

_LONGEST = 100_000


def conversation(replay: SessionReplay, lane: str | None = None) -> Conversation:
    """What was said in one lane, or in all. A task's begins with the prompts that led to it."""
    reader = contents_of(replay.logs).text_reader()
    rows = table_rows(reader.table(DETAIL_FRAMES["messages"][1], messages))
    worked_on: dict[str | None, dict[str, None]] = {}
    for row in (*replay.rows.tool_calls, *replay.rows.usage):
        if task := replay.names.get(task_key(row)):
            worked_on.setdefault(row["prompt_id"], {})[task] = None
    said = []
    for row in rows:
        lanes = [prompt_name(row["prompt_id"]), replay.names.get(task_key(row), OUTSIDE)]
        lanes += worked_on.get(row["prompt_id"], ()) if row["role"] == "user" else ()
        if lane is None or lane in lanes:
            text, agent = block(row["text"].strip(), _LONGEST), replay.agent_name(row["agent_id"])
            said.append(ConversationMessage(row["timestamp"], row["role"], text, lanes, agent))
    return Conversation(said, losses_of(reader))


def one_call(reader: TextReader, call_id: str) -> CallDetail:
    if call := frames.call_texts(reader, only=call_id).get(call_id):
        return call_text(call)
    raise InvalidInput(losses_of(reader) or f"This session has no call {line(call_id)!r}.")


def call_text(call: frames.FullCall) -> CallDetail:
    return CallDetail(
        input=[
            (line(name), block(_written(value), _LONGEST)) for name, value in call.input.items()
        ],
        output=block(call.output, _LONGEST),
        diff=block(call.diff, _LONGEST),
    )


def session_text(replay: SessionReplay) -> SessionText:
    said, reader = conversation(replay), contents_of(replay.logs).text_reader()
    # A report masks each string alone, but an argument's name can be what marks a secret.
    texts = {
        name: call_text(call._replace(input=mask_data(call.input)))
        for name, call in frames.call_texts(reader).items()
    }
    return SessionText(said.said, texts, said.warning or losses_of(reader))


def hits_of(session: str, reader: TextReader, text: str) -> list[Hit]:
    [(_, found)] = search_sessions(reader, text, [session])
    return list(map(hit_of, found))


def hit_of(found: Values) -> Hit:
    # The panel finds a call's lane by itself, in whichever grouping it shows.
    call = found.get("call_id", "")
    lane = "" if call else prompt_name(found["prompt_id"])
    return Hit(lane, call, milliseconds(found["timestamp"]), found["excerpt"])


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def losses_of(reader: TextReader) -> str:
    return line(reader.describe_losses(), 600) if reader.losses else ""
