"""What a competent user would write by hand, to measure `read_logs` against.

`raw` only reads the bytes. The others build one DataFrame of tool calls, joined to their
results, and one of token usage. None of them rebuilds tasks or works out cost.
"""

from __future__ import annotations

import json
from pathlib import Path

TOKEN_KINDS = [
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
]

DUCKDB_SCAN = """
CREATE TEMP TABLE lines AS
SELECT sessionId AS session, timestamp, type, message.id AS message_id,
       message.model AS model, message.usage AS usage,
       from_json(message.content, '[{"type": "VARCHAR", "id": "VARCHAR", "name": "VARCHAR",
                                     "tool_use_id": "VARCHAR", "is_error": "BOOLEAN"}]') AS blocks
FROM read_ndjson($files, ignore_errors = true, columns = {
    type: 'VARCHAR', sessionId: 'VARCHAR', timestamp: 'TIMESTAMP',
    message: 'STRUCT(id VARCHAR, model VARCHAR, content JSON,
                     usage STRUCT(input_tokens BIGINT, output_tokens BIGINT,
                                  cache_creation_input_tokens BIGINT,
                                  cache_read_input_tokens BIGINT))'})
WHERE type IN ('user', 'assistant')
"""
DUCKDB_CALLS = """
WITH blocks AS (SELECT session, timestamp, unnest(blocks) AS b FROM lines),
uses AS (SELECT DISTINCT ON (b.id) b.id AS id, session, b.name AS name, timestamp AS started
         FROM blocks WHERE b.type = 'tool_use'),
results AS (SELECT DISTINCT ON (b.tool_use_id) b.tool_use_id AS id, timestamp AS ended,
                   coalesce(b.is_error, false) AS is_error
            FROM blocks WHERE b.type = 'tool_result')
SELECT * FROM uses LEFT JOIN results USING (id)
"""
DUCKDB_USAGE = f"""
SELECT message_id AS id, any_value(session) AS session, any_value(model) AS model,
       max(timestamp) AS timestamp,
       {", ".join(f"max(usage.{kind}) AS {kind}" for kind in TOKEN_KINDS)}
FROM lines WHERE type = 'assistant' GROUP BY message_id
"""


def summarise(calls, usage) -> dict:
    return {
        "tool_calls": len(calls),
        "tool_errors": int(calls["is_error"].sum()),
        "api_responses": len(usage),
        "tokens": {kind: int(usage[kind].sum()) for kind in TOKEN_KINDS},
    }


def build_frames(records):
    """Turn (type, session, timestamp, message) tuples into the two DataFrames."""
    import pandas as pd

    uses, results, responses = {}, {}, {}
    for kind, session, timestamp, message in records:
        if kind not in ("user", "assistant"):
            continue
        if kind == "assistant":  # the last line of a response has its final usage
            counts = message.get("usage") or {}
            tokens = [counts.get(name, 0) for name in TOKEN_KINDS]
            responses[message["id"]] = (
                message["id"],
                session,
                message["model"],
                timestamp,
                *tokens,
            )
        if isinstance(message["content"], str):
            continue
        for block in message["content"]:
            if block["type"] == "tool_use":
                uses[block["id"]] = (block["id"], session, block["name"], timestamp)
            elif block["type"] == "tool_result":
                results[block["tool_use_id"]] = (timestamp, bool(block.get("is_error")))

    calls = pd.DataFrame(
        [(*use, *results.get(key, (None, False))) for key, use in uses.items()],
        columns=["id", "session", "name", "started", "ended", "is_error"],
    )
    usage = pd.DataFrame(
        list(responses.values()), columns=["id", "session", "model", "timestamp", *TOKEN_KINDS]
    )
    for frame, column in ((calls, "started"), (calls, "ended"), (usage, "timestamp")):
        frame[column] = pd.to_datetime(frame[column], format="ISO8601", utc=True)
    return calls, usage


def read_raw(files: list[Path]) -> dict:
    """Read every byte and count newlines."""
    size = lines = 0
    for path in files:
        # Iterating finds newlines with memchr, twice as fast as bytes.count on chunks.
        with path.open("rb", buffering=1 << 18) as stream:
            line = b"\n"
            for line in stream:  # noqa: B007
                lines += 1
            lines -= not line.endswith(b"\n")
            size += stream.tell()
    return {"bytes": size, "lines": lines}


def read_json(files: list[Path]) -> dict:
    """Call json.loads on each line, keeping only the rows."""

    def records():
        for path in files:
            with path.open(encoding="utf-8", errors="replace") as stream:
                for line in stream:
                    try:
                        get = json.loads(line).get
                    except ValueError:
                        continue
                    yield get("type"), get("sessionId"), get("timestamp"), get("message")

    return summarise(*build_frames(records()))


def read_pandas(files: list[Path]) -> dict:
    """Concatenate pandas.read_json(lines=True) of each file, then extract the rows."""
    import pandas as pd

    log = pd.concat([pd.read_json(path, lines=True, dtype=False) for path in files])
    columns = log[["type", "sessionId", "timestamp", "message"]]
    return summarise(*build_frames(columns.itertuples(index=False)))


def read_duckdb(files: list[Path]) -> dict:
    """Scan once with DuckDB's read_ndjson and an explicit schema, on all cores."""
    import duckdb

    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.execute(DUCKDB_SCAN, {"files": [str(path) for path in files]})
        return summarise(db.sql(DUCKDB_CALLS).df(), db.sql(DUCKDB_USAGE).df())


READERS = {"raw": read_raw, "json": read_json, "pandas": read_pandas, "duckdb": read_duckdb}
