"""Save a whole board to one file of JSON Lines, and load that into an empty board.

The file is JSON Lines in UTF-8, with times in ISO 8601:

- `{"nbtasks_backup": 3, …}`: First. The format version, the board's identity, its counters
  `seq`, `next_id` and `position`, and the time `saved_at`.
- `{"event": {…}}`: One change: `seq`, `plan`, `task_id`, `timestamp`, `kind`, `data`, `actor`,
  `via`, `role`. `data` has the new values of `Task` fields, or a `note`, `job`, `reason` or
  `before`. An event of kind `annotated` is bookkeeping, which no history shows.
- `{"record": {…}}`: One task's state: `task` with the fields of `Task`, its `position`, and
  internal bookkeeping
- `{"plan": {…}}`: `name`, `mirrored`, `active_at`
- `{"version": {…}}`: A task file as someone saved it: `site` (the machine and project folder),
  `at`, `mark` (the comment on its last line), `text`
- `{"value": {…}}`: What the Claude Code hook remembers: `name`, `value`
- `{"request": {…}}`, `{"usage": {…}}`, `{"log": {…}}`, `{"account": {…}}`: A request to a person,
  what one session spent on one task, where a session's log is, and what a budget has counted. The
  fields are listed in `board/store/usage.py`.
- `{"code_version": {…}}`, `{"result": {…}}`: A version of a mapped function, and how an item
  finished under one. `{"file": {…}}`: A result's table or figure. Their fields are there too.
- `{"end": {…}}`: Last. The numbers of `tasks` and `events`, and of `rows` of the kinds above if
  there are any. They show that the file is whole.

A version 1 backup has no `role`, no `annotated` events, and none of those kinds of line. Before
version 3 there is no `saved_at` and there are no accounts, so restoring works them out from the
usage.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NamedTuple, get_type_hints

import msgspec

from nbtasks.board import attempts, gate
from nbtasks.board.author import ENGINE
from nbtasks.board.board import Board, access_of
from nbtasks.board.record import MapItem, Process, Record, record_from_json, record_to_json
from nbtasks.board.store.migrations import version_1_annotation, version_1_role
from nbtasks.board.store.queries import Head, OutsideVersion, Plan, Store
from nbtasks.board.store.supervision import open_requests
from nbtasks.board.store.usage import (
    Account,
    FileRow,
    LogRow,
    RequestRow,
    ResultRow,
    Row,
    UsageRow,
    VersionRow,
    add_row,
    all_rows,
    open_accounts,
)
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError
from nbtasks.core.events import Event, Role, event_from_json, event_to_json
from nbtasks.core.files import atomic_write
from nbtasks.core.task import Job, Status, Task
from nbtasks.core.text import decode_text, one_line

FORMAT_VERSION = 3
START_BYTES = 400

_HEADER_KEY = "nbtasks_backup"
_ROW_KEYS: dict[type[Row], str] = {
    RequestRow: "request",
    UsageRow: "usage",
    LogRow: "log",
    FileRow: "file",
    Account: "account",
    VersionRow: "code_version",
    ResultRow: "result",
}


@dataclass
class BoardBackup:
    """A whole board. A plan's counts are not kept: restoring finds them."""

    head: Head
    events: list[Event] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    versions: list[OutsideVersion] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    saved_at: datetime | None = None


def is_backup(start: bytes) -> bool:
    """Whether a file that starts with these bytes is one."""
    return _HEADER_KEY in decode_text(start, "replace")


def _lines(contents: BoardBackup) -> Iterator[dict[str, Any]]:
    head = contents.head
    counters = {"seq": head.seq, "next_id": head.next_id, "position": head.position}
    saved_at = contents.saved_at and contents.saved_at.isoformat()
    yield {_HEADER_KEY: FORMAT_VERSION, "board": head.board, **counters, "saved_at": saved_at}
    for event in contents.events:
        yield {"event": event_to_json(event)}
    for record in contents.records:
        yield {"record": record_to_json(record)}
    for plan in contents.plans:
        yield {"plan": {"name": plan.name, "mirrored": plan.mirrored, "active_at": plan.active_at}}
    for version in contents.versions:
        yield {"version": version._asdict()}
    for name, value in contents.values.items():
        yield {"value": {"name": name, "value": value}}
    for row in contents.rows:
        yield {_ROW_KEYS[type(row)]: row._asdict()}
    yield {"end": _counts(contents)}


def _counts(contents: BoardBackup) -> dict[str, int]:
    counts = {"tasks": len(contents.records), "events": len(contents.events)}
    return {**counts, "rows": len(contents.rows)} if contents.rows else counts


def _shape(of: Any, **types: Any) -> Any:
    """The JSON object that has a named tuple's fields. msgspec itself would expect an array."""
    defaults = of._field_defaults
    fields = [
        (name, kind, defaults.get(name, msgspec.NODEFAULT))
        for name, kind in (get_type_hints(of) | types).items()
    ]
    return msgspec.defstruct(of.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def _optional(name: str, types: dict[str, Any], **options: Any) -> Any:
    return msgspec.defstruct(name, [(key, kind, None) for key, kind in types.items()], **options)


_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Job = _shape(Job)
_Task = _shape(Task, jobs=list[_Job])  # type: ignore[valid-type]
_Processes = list[_shape(Process)]  # type: ignore[misc, valid-type]
_Record = _shape(
    Record, task=_Task, position=_Finite, processes=_Processes, item=_shape(MapItem) | None
)
_EventData = _optional("EventData", get_type_hints(Task) | {"note": str, "job": _Job})


class _Header(msgspec.Struct):
    nbtasks_backup: Annotated[int, msgspec.Meta(ge=1)]
    board: str
    seq: _Count
    next_id: _Count
    position: _Count
    saved_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Plan(msgspec.Struct):
    name: str
    mirrored: bool
    active_at: _Finite


class _Value(msgspec.Struct):
    name: str
    value: Any


# Every line but the first has one of these keys. Errors name the place, as `$.record.task.id`.
_Line = _optional(
    "Line",
    {
        "event": _shape(Event, data=_EventData, seq=_Count, timestamp=datetime | None),
        "record": _Record,
        "plan": _Plan,
        "version": _shape(OutsideVersion),
        "value": _Value,
        **{key: _shape(kind) for kind, key in _ROW_KEYS.items()},
        "end": dict[str, int],
    },
    forbid_unknown_fields=True,
)


def decode(raw: bytes, path: str) -> BoardBackup:
    """A backup of any version, checked whole. `path` is for errors."""
    contents, version, end = BoardBackup(Head("")), 0, None
    for number, text in enumerate(decode_text(raw, "replace").split("\n"), 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
            json.dumps(line, ensure_ascii=False).encode()  # No database takes a lone surrogate.
            if not version:
                version, contents = _read_header(line, path)
            else:
                end = _add_line(contents, line, version) or end
        except InvalidInput:
            raise
        except (ValueError, KeyError, RecursionError) as error:
            cause = one_line(f"{type(error).__name__}: {error}", 200)
            raise _damaged(f"{path} line {number} is damaged ({cause})") from None
    if end != _counts(contents) or _has_repeats(contents):
        raise _damaged(f"{path} is cut short, or has lines missing or repeated")
    if max((event.seq for event in contents.events), default=0) > contents.head.seq:
        raise _damaged(f"{path} is damaged: it has events past the `seq` of its first line")
    if version == 1:
        for record in contents.records:
            if event := version_1_annotation(record, contents.head.seq + 1):
                contents.events.append(event)
                contents.head.seq += 1
    return contents


def _read_header(line: Any, path: str) -> tuple[int, BoardBackup]:
    # The version comes first, since a newer header may have another shape.
    version = msgspec.convert(msgspec.convert(line, dict)[_HEADER_KEY], int)
    if version > FORMAT_VERSION:
        raise InvalidInput(f"{path} has format version {version}, from a newer nbtasks. Upgrade.")
    header = msgspec.convert(line, _Header)
    head = Head(header.board, header.seq, next_id=header.next_id, position=header.position)
    return version, BoardBackup(head, saved_at=header.saved_at)


def _add_line(contents: BoardBackup, line: Any, version: int) -> dict[str, int] | None:
    """Returns the counts, if this is the last line."""
    checked = msgspec.convert(line, _Line)
    if checked.event:
        event = event_from_json(line["event"])
        role = version_1_role(event.actor, event.via) if version == 1 else Role(event.role or "")
        contents.events.append(event._replace(role=role))
    if checked.record:
        contents.records.append(record_from_json(line["record"]))
    if plan := checked.plan:
        contents.plans.append(Plan(plan.name, {}, plan.mirrored, plan.active_at))
    if checked.version:
        contents.versions.append(OutsideVersion(**line["version"]))
    if checked.value:
        contents.values[checked.value.name] = checked.value.value
    contents.rows += [kind(**line[key]) for kind, key in _ROW_KEYS.items() if key in line]
    end: dict[str, int] | None = checked.end
    return end


def _has_repeats(contents: BoardBackup) -> bool:
    ids = [record.task.id for record in contents.records]
    numbers = [event.seq for event in contents.events]
    return any(len(set(keys)) < len(keys) for keys in (ids, numbers, contents.rows))


def _damaged(cause: str) -> InvalidInput:
    return InvalidInput(f"{cause}. Nothing was restored; use another copy.")


class Summary(NamedTuple):
    tasks: int
    events: int


def _summary(contents: BoardBackup) -> Summary:
    shown = sum(event.kind != "annotated" for event in contents.events)
    return Summary(len(contents.records), shown)


def backup(board: Board, path: str | os.PathLike[str]) -> Summary:
    """Write every plan with its history. An earlier backup at the path is replaced atomically."""
    path = os.path.expanduser(path)
    contents = access_of(board).read(_contents_of)
    try:
        _check_replaceable(path)
        with atomic_write(path) as file:
            for line in _lines(contents):
                file.write(f"{json.dumps(line, ensure_ascii=False)}\n".encode())
    except OSError as error:
        raise NbtasksError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return _summary(contents)


def _check_replaceable(path: str) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if (start := file.read(START_BYTES)) and not is_backup(start):
            raise InvalidInput(f"{path} exists and is not a backup. Choose another path.")


def _contents_of(store: Store) -> BoardBackup:
    return BoardBackup(
        store.head(),
        store.events(annotations=True),
        store.all_records(),
        store.plans(),
        store.all_outside_versions(),
        store.portable_values(),
        [row for kind in _ROW_KEYS for row in all_rows(store, kind)],
        store.now(),
    )


def restore(board: Board, path: str | os.PathLike[str]) -> Summary:
    """Load a backup into a board that has no tasks of its own yet."""
    access = access_of(board)
    gate.check_may_rewrite(access.author, "restore")
    contents = _read(os.path.expanduser(path))
    file = access.engine.file

    def load(store: Store) -> None:
        if store.has_own_history():
            raise Conflict(
                f"The board at {board.location} has a history of its own. Restore into an empty "
                "folder or database, or move its .nbtasks folder away first."
            )
        # Whatever is there was only read from the task file, and is read from it again.
        store.clear_tasks()
        _load(store, contents)
        _release_claims(store, contents.saved_at)
        if file:
            file.start_over(store)

    access.engine.maintain(load, create=True)
    access.write(lambda tx: None)  # Merges what the task file has gained since, and rewrites it.
    return _summary(contents)


def _read(path: str) -> BoardBackup:
    try:
        with open(path, "rb") as file:
            start = file.read(START_BYTES)
            if not is_backup(start):
                raise InvalidInput(f"{path} is not a backup. Give a file from `nbtasks backup`.")
            raw = start + file.read()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode(raw, path)


def _load(store: Store, contents: BoardBackup) -> None:
    contents.head.revision = store.head().revision + 1
    contents.head.counts = dict(Counter(record.task.status.value for record in contents.records))
    store.put_head(contents.head)
    store.put_portable_values(contents.values)
    for event in contents.events:
        store.append(event)
    bare = [r._replace(task=r.task._replace(blocked_by=())) for r in contents.records]
    for record in bare:
        store.put(record, None)
    for record, before in zip(contents.records, bare, strict=True):
        if record.task.blocked_by:  # Only now, since a blocker can come later.
            store.put(record, before)
    counts = Counter((record.task.plan, record.task.status) for record in contents.records)
    plans = {plan.name: plan for plan in contents.plans}
    store.put_plans(
        plans.get(name, Plan(name, {}))._replace(counts={s: counts[name, s] for s in Status})
        for name in {name for name, _ in counts}
    )
    for version in contents.versions:
        store.add_outside_version(version)
    for row in contents.rows:
        add_row(store, row)
    if not any(isinstance(row, Account) for row in contents.rows):
        open_accounts(store)


def _release_claims(store: Store, saved_at: datetime | None) -> None:
    tx = Transaction(store, ENGINE)
    for record in store.held():
        at = attempts.work_ended(tx, record, saved_at)
        attempts.interrupt(tx, record, "restored from a backup", crashed=False, at=at)
    for request in open_requests(store):
        if request.kind == "permission":  # The client that asked waits on the old board.
            tx.close_request(request, None)
    tx.flush()
