"""The text that the panel shows when asked: conversations, whole calls and the hits of a search."""

import json

from nbtasks.core.secrets import mask_data
from nbtasks.frames.schema import DETAIL_FRAMES
from nbtasks.logs.logs import Logs, contents_of
from nbtasks.logs.text import frames
from nbtasks.logs.text.frames import messages
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.search import search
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
from nbtasks.panel.protocol import block, line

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
    return Conversation(said, _warning(reader))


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
    return SessionText(said.said, texts, said.warning or _warning(reader))


def first_hits(logs: Logs, text: str) -> tuple[dict[str, Hit], str]:
    """Each session's first hit, and a warning if some text could not be searched."""
    reader = contents_of(logs).text_reader()
    hits: dict[str, Hit] = {}
    for row in table_rows(
        search(reader, text).select(["session_id", "prompt_id", "call_id", "excerpt"])
    ):
        if row["session_id"] not in hits:
            # The panel finds a call's lane by itself, in whichever grouping it shows.
            lane = "" if row["call_id"] else prompt_name(row["prompt_id"])
            hits[row["session_id"]] = Hit(lane, row["call_id"] or "", row["excerpt"], 0)
        hits[row["session_id"]].count += 1
    return hits, _warning(reader)


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _warning(reader: TextReader) -> str:
    return line(reader.describe_losses(), 600) if reader.losses else ""
