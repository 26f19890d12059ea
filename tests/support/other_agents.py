"""Invented records of OpenCode, Gemini CLI, Copilot CLI and OpenClaw."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pyarrow as pa

from tests.support.logs_builder import ORCHARD

START = 1_777_885_200_000
ITEMS = [{"content": subject, "status": status} for _, subject, status in ORCHARD]


def ms(second):
    return START + 1000 * second


def iso(second):
    return f"2026-05-04T09:{second // 60:02}:{second % 60:02}.000Z"


def opencode_call(second, tool, given, **state):
    time = {"start": ms(second), "end": ms(second) + 500}
    state = {"status": "completed", "input": given, "output": "ok", "time": time} | state
    return {"id": f"prt_{second:03}", "type": "tool", "callID": "0", "tool": tool, "state": state}


def opencode_message(second, *parts, role="assistant", **info):
    info = {"id": f"msg_{second:03}", "role": role, "time": {"created": ms(second)}} | info
    if role == "assistant":
        tokens = {"input": 100, "output": 20, "reasoning": 0, "cache": {"read": 50, "write": 0}}
        info = {"modelID": "claude-sonnet-4-5", "tokens": tokens} | info
    parts = [{"id": f"prt_{second:03}_{n}"} | part for n, part in enumerate(parts)]
    return {"info": info, "parts": parts}


def opencode_session(*messages, name="ses_a", second=0, **info):
    header = {"id": name, "directory": "/farm", "title": "Orchard", "version": "1.2.0"}
    return {"info": header | {"time": {"created": ms(second)}} | info, "messages": list(messages)}


def opencode_orchard():
    return opencode_session(
        opencode_message(1, {"type": "text", "text": "Tidy the orchard"}, role="user"),
        opencode_message(2, opencode_call(3, "todowrite", {"todos": ITEMS})),
        opencode_message(4, opencode_call(5, "bash", {"command": "make apples"})),
        opencode_message(6, {"type": "text", "text": "Done."}),
    )


def add_to_opencode_database(database, session):
    database.executescript("""
        CREATE TABLE IF NOT EXISTS session (id, parent_id, directory, title, version, time_created);
        CREATE TABLE IF NOT EXISTS message (id, session_id, data);
        CREATE TABLE IF NOT EXISTS part (id, message_id, session_id, data);
        CREATE INDEX IF NOT EXISTS by_session ON part (session_id);
    """)
    info = session["info"]
    header = [info.get(name) for name in ("id", "parentID", "directory", "title", "version")]
    with database:
        database.execute(
            "INSERT INTO session VALUES (?, ?, ?, ?, ?, ?)", [*header, info["time"]["created"]]
        )
        for message in session["messages"]:
            name = message["info"]["id"]
            row = [name, info["id"], json.dumps(message["info"])]
            database.execute("INSERT INTO message VALUES (?, ?, ?)", row)
            rows = [(part["id"], name, info["id"], json.dumps(part)) for part in message["parts"]]
            database.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", rows)


def opencode_2_call(tool, given, status="completed", **state):
    state = {"status": status, "input": given, "content": [{"type": "text", "text": "ok"}]} | state
    return {"type": "tool", "id": "0", "name": tool, "state": state}


def opencode_2_message(second, *content, type="assistant", **fields):
    message = {"id": f"msg_{second:03}", "type": type, "time": {"created": ms(second)}}
    if type == "assistant":
        tokens = {"input": 100, "output": 15, "reasoning": 5, "cache": {"read": 50, "write": 0}}
        message |= {"model": {"id": "gpt-5"}, "content": list(content), "tokens": tokens}
    return message | fields


def add_to_opencode_2_database(database, messages, has_parts):
    """With `has_parts`, a reply's content is in a table of its own, as in later versions."""
    database.executescript("""
        CREATE TABLE session_v2 (id, parent_id, directory, title, version, time_created);
        CREATE TABLE session_message (id, session_id, type, seq, data);
    """)
    with database:
        database.execute("INSERT INTO session_v2 VALUES ('ses_a', NULL, '/farm', '', '2.2', 0)")
        if has_parts:
            database.execute("CREATE TABLE session_part (message_id, session_id, ordinal, data)")
        for seq, data in enumerate(map(dict, messages)):
            name, kind = data.pop("id"), data.pop("type")
            for place, part in enumerate(data.pop("content", []) if has_parts else []):
                row = [name, place, json.dumps(part)]
                database.execute("INSERT INTO session_part VALUES (?, 'ses_a', ?, ?)", row)
            row = [name, kind, seq, json.dumps(data)]
            database.execute("INSERT INTO session_message VALUES (?, 'ses_a', ?, ?, ?)", row)


def gemini_header(name="gem"):
    return {"sessionId": name, "projectHash": "ab12", "startTime": iso(0)}


def gemini_message(second, content="", *calls, type="gemini", **fields):
    message = {"id": f"m{second}", "timestamp": iso(second), "type": type, "content": content}
    if type == "gemini":
        tokens = {"input": 150, "output": 15, "cached": 50, "thoughts": 5, "tool": 0}
        message |= {"model": "gemini-2.5-pro", "tokens": tokens, "toolCalls": list(calls)}
    return message | fields


def gemini_call(second, tool, given, output="ok", status="success", **fields):
    answer = {"functionResponse": {"id": f"g{second}", "response": {"output": output}}}
    call = {"id": f"g{second}", "name": tool, "args": given, "result": [answer], "status": status}
    return call | {"timestamp": iso(second)} | fields


def copilot(*events):
    """Each event is a type and its data."""
    start = ("session.start", {"sessionId": "cop", "context": {"cwd": "/farm"}})
    return [
        {"type": kind, "data": data, "id": f"e{n}", "timestamp": iso(n), "parentId": None}
        for n, (kind, data) in enumerate([start, *events])
    ]


def copilot_call(name, tool, given, output="ok", **result):
    end = {"toolCallId": name, "success": True, "result": {"content": output}} | result
    start = {"toolCallId": name, "toolName": tool, "arguments": given}
    return ("tool.execution_start", start), ("tool.execution_complete", end)


def openclaw(*messages):
    header = {"type": "session", "version": 3, "id": "claw", "timestamp": iso(0), "cwd": "/farm"}
    entries = [
        {"type": "message", "id": f"o{n}", "parentId": None, "timestamp": iso(n), "message": m}
        for n, m in enumerate(messages, 1)
    ]
    return [header, *entries]


def openclaw_reply(*content, **fields):
    usage = {"input": 100, "output": 20, "cacheRead": 50, "cacheWrite": 0}
    return {
        "role": "assistant",
        "content": list(content),
        "model": "gpt-5",
        "usage": usage,
    } | fields


def openclaw_call(name, tool, given, output="ok", **result):
    call = openclaw_reply({"type": "toolCall", "id": name, "name": tool, "arguments": given})
    content = [{"type": "text", "text": output}]
    answer = {"role": "toolResult", "toolCallId": name, "toolName": tool, "content": content}
    return call, answer | result


def openclaw_orchard():
    plan = [{"step": subject, "status": status} for _, subject, status in ORCHARD]
    return openclaw(
        {"role": "user", "content": "Tidy the orchard"},
        *openclaw_call("oc1", "update_plan", {"plan": plan}),
        *openclaw_call("oc2", "exec", {"command": "make apples"}),
        openclaw_reply({"type": "text", "text": "Done."}),
    )


def archive_in_openclaw(path, records, state):
    """List the session in the database at `path` as archived. Returns the files that hold it."""
    is_cold = state in ("cold", "chunks", "backup")
    table = "session_transcript_" + ("cold_archives" if is_cold else "archives")
    folder = path.parent.with_name("sessions") if path.parent.name == "agent" else path.parent
    (folder / "cold").mkdir(parents=True)
    files = []
    with closing(sqlite3.connect(path)) as database, database:
        columns = "(session_id, archive_name, archive_sha256, archive_blob)"
        database.execute(f"CREATE TABLE {table} {columns}")
        if state == "chunks":
            database.execute(f"INSERT INTO {table} VALUES ('claw', 'no file', '', NULL)")
            table = "session_transcript_cold_archive_chunks"
            database.execute(f"CREATE TABLE {table} {columns}")
        for lines in (records[:3], records[3:]) if state == "chunks" else [records]:
            if is_cold:
                events = [{"kind": "event", "row": {"event_json": json.dumps(r)}} for r in lines]
                lines = [{"kind": "header"}, *events, {"kind": "fts", "row": {"text": "Done."}}]
            text = "".join(f"{json.dumps(line)}\n" for line in lines)
            content = pa.compress(text.encode(), "zstd", asbytes=True)
            digest = hashlib.sha256(content).hexdigest()
            if state in ("cold", "chunks"):
                files.append(folder / "cold" / f"{digest}.jsonl.zst")
                files[-1].write_bytes(content)
            row = [f"{digest}.jsonl.zst", digest, None if files else content]
            database.execute(f"INSERT INTO {table} VALUES ('claw', ?, ?, ?)", row)
    return files


def write_openclaw_database(path, records):
    """Every other entry is compressed."""
    with closing(sqlite3.connect(path)) as database, database:
        columns = "session_id, seq, event_json, event_zstd, event_utf8_bytes"
        key = "PRIMARY KEY (session_id, seq)"
        database.execute(f"CREATE TABLE IF NOT EXISTS transcript_events ({columns}, {key})")
        for place, text in enumerate(map(json.dumps, records)):
            packed = pa.compress(text.encode(), "zstd", asbytes=True)
            payload = [None, packed, len(text)] if place % 2 else [text, None, None]
            row = [records[0]["id"], place, *payload]
            database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?, ?)", row)
