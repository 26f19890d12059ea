"""A whole board as JSON Lines: a header, its history and state, and an end with their counts."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from nbtasks.board.board import Board, scope_of
from nbtasks.board.record import Record, record_from_json, record_to_json
from nbtasks.board.store.base import Plan, Store
from nbtasks.board.transaction import Transaction, read_head
from nbtasks.core.encoding import event_from_json, event_to_json
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError
from nbtasks.core.events import Event, apply
from nbtasks.core.task import Status

FORMAT_VERSION = 1
_HEADER_KEY = "nbtasks_backup"
_VERSION_COLUMNS = ("site", "at", "mark", "text")
_STORES_OWN_VALUES = ("format", "head", "site")
_COUNTERS = ("seq", "next_id", "position")


class Summary(NamedTuple):
    tasks: int
    events: int


class _Contents(NamedTuple):
    header: dict[str, Any]
    events: list[Event]
    records: list[Record]
    plans: dict[str, dict[str, Any]]
    versions: list[tuple[str, ...]]
    values: dict[str, Any]


def backup(board: Board, path: str | os.PathLike[str]) -> Summary:
    """Write every plan with its history. An earlier backup at the path is replaced atomically."""
    path = os.path.expanduser(path)
    rows = scope_of(board).read(lambda store: list(_rows(store)))
    temporary = f"{path}.{os.getpid()}.tmp"
    try:
        _check_replaceable(path)
        with open(temporary, "w", encoding="utf-8", newline="\n") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        with suppress(OSError):
            os.remove(temporary)
        raise NbtasksError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return Summary(sum("record" in row for row in rows), sum("event" in row for row in rows))


def _check_replaceable(path: str) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        start = _decode(file.read(200))
        if start and _HEADER_KEY not in start:
            raise InvalidInput(f"{path} exists and is not a backup. Choose another path.")


def _decode(raw: bytes) -> str:
    return raw.decode(json.detect_encoding(raw), "replace")


def _rows(store: Store) -> Iterator[dict[str, Any]]:
    head = read_head(store)
    yield {_HEADER_KEY: FORMAT_VERSION, **{name: head[name] for name in ("board", *_COUNTERS)}}
    events, records = store.events(), store.select("ORDER BY position, id")
    yield from ({"event": event_to_json(event)} for event in events)
    yield from ({"record": record_to_json(record)} for record in records)
    for plan in store.plans():
        yield {"plan": {"name": plan.name, "mirrored": plan.mirrored, "active_at": plan.active_at}}
    query = f"SELECT {', '.join(_VERSION_COLUMNS)} FROM nbtasks_outside_versions ORDER BY number"
    yield from (
        {"version": dict(zip(_VERSION_COLUMNS, row, strict=True))} for row in store.sql(query)
    )
    for name, value in store.sql("SELECT name, value FROM nbtasks_values ORDER BY name"):
        if name.partition(":")[0] not in _STORES_OWN_VALUES:
            yield {"value": {"name": name, "value": json.loads(value)}}
    yield {"end": {"tasks": len(records), "events": len(events)}}


def restore(board: Board, path: str | os.PathLike[str]) -> Summary:
    """Load a backup into a board that has no tasks of its own yet."""
    contents = _read(os.path.expanduser(path))
    scope = scope_of(board)
    file = scope.engine.file

    def load(store: Store) -> None:
        if store.sql(
            "SELECT 1 FROM nbtasks_events WHERE via <> 'file' AND via <> 'engine' LIMIT 1"
        ):
            raise Conflict(
                f"The board at {board.location} has a history of its own. Restore into an empty "
                "folder or database, or move its .nbtasks folder away first."
            )
        _load(store, contents)
        if file:
            file.start_over(store)

    scope.engine.maintain(load, create=True)
    scope.write(lambda tx: None)  # Merges what the task file has gained since, and rewrites it.
    return Summary(len(contents.records), len(contents.events))


def _load(store: Store, contents: _Contents) -> None:
    # Whatever is there was only read from the task file, and is read from it again.
    for table in ("events", "tasks", "subjects", "blockers", "plans", "renderings"):
        store.sql(f"DELETE FROM nbtasks_{table}")
    revision = read_head(store)["revision"] + 1
    for name, value in contents.values.items():
        store.set_value(name, value)
    head = {name: contents.header[name] for name in ("board", *_COUNTERS)}
    store.set_value("head", {**head, "revision": revision})
    for event in contents.events:
        store.append(event)
    bare = [r._replace(task=r.task._replace(blocked_by=())) for r in contents.records]
    for record in bare:
        store.put(record, None)
    for record, before in zip(contents.records, bare, strict=True):
        if record.task.blocked_by:  # Only now, since a blocker can come later.
            store.put(record, before)
    counts = Counter((record.task.plan, record.task.status) for record in contents.records)
    store.put_plans(
        Plan(
            name,
            {status: counts[name, status] for status in Status},
            **contents.plans.get(name, {}),
        )
        for name in {name for name, _ in counts}
    )
    first = store.sql("SELECT coalesce(max(number), 0) + 1 FROM nbtasks_outside_versions")[0][0]
    for number, version in enumerate(contents.versions, first):
        store.sql("INSERT INTO nbtasks_outside_versions VALUES (?, ?, ?, ?, ?)", (number, *version))
    tx = Transaction(store)
    tx.act_as("nbtasks", "engine")
    for record in store.select("WHERE holder IS NOT NULL"):
        tx.emit(record, "interrupted", {"reason": "restored from a backup"}, holder=None)
    tx.flush()


def _read(path: str) -> _Contents:
    try:
        with open(path, "rb") as file:
            start = file.read(400)
            if _HEADER_KEY not in _decode(start):
                raise InvalidInput(f"{path} is not a backup. Give a file from `nbtasks backup`.")
            lines = _decode(start + file.read()).split("\n")
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    contents, end = _Contents({}, [], [], {}, [], {}), None
    for number, line in enumerate(lines, 1):
        try:
            end = _take_row(contents, json.loads(line), path) if line.strip() else end
        except NbtasksError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"[:200]
            raise _damaged(f"{path} line {number} is damaged ({cause})") from None
    unique = {
        "tasks": len({r.task.id for r in contents.records}),
        "events": len({e.seq for e in contents.events}),
    }
    if (
        not contents.header
        or end != unique
        or tuple(unique.values()) != (len(contents.records), len(contents.events))
    ):
        raise _damaged(f"{path} is cut short, or has lines missing or repeated")
    return contents


def _damaged(cause: str) -> InvalidInput:
    return InvalidInput(f"{cause}. Nothing was restored; use another copy.")


def _take_row(contents: _Contents, row: dict[str, Any], path: str) -> object:
    """Returns the counts, if this is the last row."""
    if _HEADER_KEY in row:
        if row[_HEADER_KEY] > FORMAT_VERSION:
            raise InvalidInput(
                f"{path} has format version {row[_HEADER_KEY]}, from a newer nbtasks. Upgrade."
            )
        contents.header.update(
            {name: int(row[name]) for name in _COUNTERS}, board=str(row["board"])
        )
    elif "event" in row:
        contents.events.append(event_from_json(row["event"]))
        apply(None, contents.events[-1])  # One that cannot be folded is refused now, not later.
    elif "record" in row:
        record = record_from_json(row["record"])
        if not all(isinstance(text, str) for text in (*record.task[:2], record.task.plan)):
            raise TypeError("a task's id, subject and plan must be text")
        if not math.isfinite(record.position):
            raise ValueError("a task's position must be a number")
        contents.records.append(record)
    elif "plan" in row:
        plan = row["plan"]
        contents.plans[plan["name"]] = {
            "mirrored": bool(plan["mirrored"]),
            "active_at": float(plan["active_at"]),
        }
    elif "version" in row:
        contents.versions.append(tuple(str(row["version"][name]) for name in _VERSION_COLUMNS))
    elif "value" in row:
        contents.values[str(row["value"]["name"])] = row["value"]["value"]
    else:
        return row["end"]
    return None
