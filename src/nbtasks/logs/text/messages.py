"""What the person and the agents said."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from nbtasks.logs.rows import Prompt
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.sessions import Place, Row, Session, Values, said


def messages(reader: TextReader, sessions: list[Session]) -> Iterator[Values]:
    found = reader.texts((session, said(session)) for session in sessions)
    fetched = {id(owner.row): text.value for owner, text in found}
    for session in sessions:
        part = session.part
        rows: list[Row] = [*part.prompts, *part.notes]
        for row in rows:
            is_prompt = isinstance(row, Prompt)
            text = fetched.get(id(row)) or (row.text if isinstance(row, Prompt) else None)
            if text and not text.isspace():
                role = "user" if is_prompt else "assistant"
                yield session.keys_of(row) | {"role": role, "text": text}


def with_results(reader: TextReader, tasks: pa.Table) -> pa.Table:
    """The tasks, with what the agent said about each finished one as its `result`."""
    names = ("result_path", "result_id", "result_line", "result_time", "result_offset")
    files: dict[str, dict[str, Place[list[int]]]] = {}
    columns = (tasks[name].to_pylist() for name in names)
    for number, (path, note, line, time, offset) in enumerate(zip(*columns, strict=True)):
        if path:
            place: Place[list[int]] = Place([], "assistant", note, line, time, offset)
            files.setdefault(path, {}).setdefault(note, place).row.append(number)
    results = tasks["result"].to_pylist()
    for path, places in files.items():
        for numbers, text in reader.fetch(path, places.values()):
            for number in numbers:
                results[number] = text.value.strip() or None
    # An archive that was made without text has lost nothing, and no log could have changed.
    reader.losses = {path: loss for path, loss in reader.losses.items() if reader.is_read(path)}
    column = pa.array(results, pa.large_string())
    return tasks.set_column(tasks.column_names.index("result"), "result", column)
