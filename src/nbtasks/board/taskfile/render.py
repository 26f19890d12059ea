"""Write a board as Markdown: the task file within its size limit, and the daily notes."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple

from nbtasks.board.record import Record
from nbtasks.board.store import queries
from nbtasks.board.store.queries import Head, Store
from nbtasks.board.taskfile.escape import (
    CUT,
    RENAMED,
    SHOWN_SUBJECT,
    FileMark,
    code_span,
    cut,
    escape,
    first_name,
    text_digest,
)
from nbtasks.board.taskfile.state import LABELS, NOTHING, DailyNote, Paragraph
from nbtasks.core.events import Event, job_key
from nbtasks.core.secrets import mask_secrets
from nbtasks.core.task import FINISHED, Job, Status, Task
from nbtasks.core.text import inert

LINE, TIGHT, NORMAL, FULL = range(4)

# Bytes of each text, at each level. No text can use more than the file has.
_SUBJECT = (SHOWN_SUBJECT, 160, 160, 2000)
_TEXT = (80, 0, 240, 2000)
_COMMAND = (0, 400, 400, 2000)
_REPEATS = (0, 3, 3, 50)

MAX_BYTES = 1_999
_MAX_LINES = 49
RECENT_SECONDS = 3 * 24 * 3600
_RECENT_COUNT = 10

_SHOWN_REQUESTS = _SHOWN_MAPS = 3
_SHOWN_SESSIONS = 20

_ACTIVE, _COMPLETED = "# Active Tasks", "# Completed (recent)"
_CUT_HINT = f"{CUT} marks a cut (`nbtasks show ID`)."


def _local_time(moment: datetime | None) -> str:
    return moment.astimezone().isoformat(" ")[:16] if moment else ""


def _status_text(record: Record, language: str) -> str:
    label = LABELS[language][record.task.status]
    return label + " (interrupted)" * record.task.interrupted


def _review_mark(task: Task) -> str:
    return " {review}" * (task.status not in FINISHED and (task.review or task.waiting == "review"))


def _bracketed(task_id: str) -> str:
    return f"\\[{task_id}\\]" if task_id in ("x", "X") else f"[{escape(task_id)}]"  # No checkbox.


def _blockers(task: Task, size: int) -> str:
    return cut(", ".join(task.blocked_by[: size // 2]), size)


def _details(record: Record, repeats: int) -> tuple[list[tuple[str, str]], int]:
    """Single fields, the last few notes and fields of the author's own, and how many are left."""
    task = record.task
    extras = [extra for extra in record.extras if extra[0] != RENAMED]
    details = [
        *(("Owner", task.owner), ("Description", task.description)),
        *extras[-repeats:],
        *(("Notes", note) for note in task.notes[-repeats:]),
        ("Result", task.result),
    ]
    left = max(0, len(extras) - repeats) + max(0, len(task.notes) - repeats)
    return [(label, text) for label, text in details if text and not text.isspace()], left


def _one_liner(record: Record, language: str, level: int = LINE) -> str:
    task = record.task
    subject = escape(cut(task.subject, _SUBJECT[level]), in_line=True)
    parts = ["-", _bracketed(task.id), subject, _status_text(record, language) + _review_mark(task)]
    is_finished = task.status in FINISHED
    if is_finished and task.finished_at:
        parts.append(_local_time(task.finished_at))
    tags = (
        ("plan", task.plan != "main" and task.plan),
        ("after", task.blocked_by and _blockers(task, 200)),
        ("parent", task.parent),
        ("renamed", first_name(record)),
    )
    # Escaped with its brace, so that a backslash at its end cannot escape ours.
    parts += [f"{{{tag}: {escape(text + '}', in_line=True)[:-2]}}}" for tag, text in tags if text]
    if is_finished and task.result and task.result.strip():
        parts.append(f"— {escape(cut(task.result, _TEXT[level]))}")
    if is_finished and record.day:
        parts.append(f"(memory/{record.day}.md)")
    if not is_finished and (task.jobs or record.wording or _details(record, 1)[0]):
        parts.append(CUT)
    return " ".join(parts)


def _background(job: Job, size: int | None) -> str:
    parts = [
        escape(job.session or ""),
        job.pid and f"({job.pid})",
        job.host and f"on {escape(job.host)}",
    ]
    where = " ".join(part for part in parts if part)
    text = cut(job.command, size) if size else mask_secrets(job.command)
    command = code_span(text) if text else ""
    has_ended = job.state == "lost" or (job.state == "finished" and command)
    return " — ".join(filter(None, (where, command))) + f" ({job.state})" * bool(has_ended)


def _block(record: Record, language: str, level: int) -> list[str]:
    """A heading with its fields."""
    task, size, repeats = record.task, _TEXT[level], _REPEATS[level]
    wording = record.wording and escape(cut(record.wording, _SUBJECT[level]))
    fields = [("Status", (wording or _status_text(record, language)) + _review_mark(task))]
    if task.plan != "main":
        fields.append(("Plan", code_span(task.plan)))
    if level > TIGHT:
        fields += [
            ("Requested", _local_time(task.created_at)),
            ("Updated", _local_time(task.updated_at)),
        ]
    live = [job for job in task.jobs if job.state not in ("finished", "lost")]
    jobs = task.jobs if level == FULL else (live or task.jobs[-1:])[-repeats * 3 :]
    fields += [("Background", _background(job, _COMMAND[level])) for job in jobs]
    fields += [
        ("Blocked by", escape(_blockers(task, size or 200))),
        ("Parent", escape(task.parent or "")),
        (RENAMED, first_name(record) or ""),
    ]
    shown, hidden = _details(record, repeats)
    if level == TIGHT:
        shown, hidden = [], hidden + len(shown)
    elif task.progress:
        done, total = task.progress
        fields.append(
            ("Progress", f"{done:.10g}{'' if total is None else f' / {total:.10g}'} done")
        )
    fields += [(escape(label), escape(cut(text, size))) for label, text in shown]
    if hidden := hidden + len(task.jobs) - len(jobs):
        fields.append(("More", f"{hidden} more line{'s' * (hidden > 1)} {CUT}"))
    heading = f"## {_bracketed(task.id)} {escape(cut(task.subject, _SUBJECT[level]))}"
    return [heading, *(f"- **{label}**: {text}" for label, text in fields if text)]


class Rendering(NamedTuple):
    text: str
    mark: str
    # The places (top, active, end) whose loose text found room.
    kept_places: frozenset[str]


class _Room:
    """The lines chosen so far for each task, and what is left of the cap."""

    def __init__(self, language: str, fixed: Sequence[str]) -> None:
        self.language = language
        self.bytes, self.lines = MAX_BYTES - _size(fixed), _MAX_LINES - len(fixed)
        self.shown: dict[str, list[str]] = {}

    def fit(self, key: str, lines: list[str]) -> bool:
        old = self.shown.get(key, [])
        more_bytes, more_lines = _size(lines) - _size(old), len(lines) - len(old)
        if more_bytes > self.bytes or more_lines > self.lines:
            return False
        self.bytes -= more_bytes
        self.lines -= more_lines
        self.shown[key] = lines
        return True

    def show(self, record: Record, level: int) -> bool:
        if level == FULL and len(record.task.notes) + len(record.task.jobs) > _MAX_LINES:
            return False
        if level == LINE or record.task.status in FINISHED:
            return self.fit(record.task.id, [_one_liner(record, self.language, level)])
        return self.fit(record.task.id, [*_block(record, self.language, level), ""])

    def admit(self, records: Iterable[Record], *levels: int) -> list[Record]:
        """Show tasks in order, each at the first level that fits, until one does not."""
        admitted = []
        for record in records:
            if record.task.id in self.shown:
                continue
            if not any(self.show(record, level) for level in levels):
                break
            admitted.append(record)
        return admitted

    def enrich(self, records: Iterable[Record], level: int) -> None:
        for record in records:
            self.show(record, level)


def _size(lines: Sequence[str]) -> int:
    return sum(len(line.encode()) + 1 for line in lines)


def render(store: Store, head: Head, language: str, loose: Sequence[Paragraph]) -> Rendering:
    since = store.now().timestamp() - RECENT_SECONDS
    totals, every_map = store.status_counts(), store.map_counts()
    for status, count in chain.from_iterable(each.counts.items() for each in every_map):
        totals[Status(status)] -= count
    finished = store.finished_since(since, _RECENT_COUNT)
    sessions = queries.latest_mirrors(store, since, _SHOWN_SESSIONS)
    latest = list(islice(store.unfinished_in(sessions[0]), _MAX_LINES)) if sessions else []

    def wanted(status: Status, *, takeable: bool) -> Iterable[Record]:
        """The latest session's tasks and the board's own, by turns, so that both find room."""
        theirs = (r for r in latest if (r.task.status, r.is_takeable) == (status, takeable))
        own = store.own_tasks(status, takeable=takeable) if totals[status] else ()
        return filter(None, chain.from_iterable(zip_longest(theirs, own)))

    counts = {
        "in progress": totals[Status.IN_PROGRESS],
        "paused": totals[Status.PAUSED],
        "pending": totals[Status.PENDING],
        "finished": len(finished),
    }
    mark = FileMark(head.board, head.seq, head.next_id, text_digest(""))
    # The footer gets room for the largest numbers that it could hold.
    frame = [_ACTIVE, "", "", _COMPLETED, "", "", _footer(counts, has_cut=True), mark.line]
    requests = _requests(store) + _maps(every_map, since)
    room = _Room(language, requests + frame + [NOTHING[language]] * (not finished))

    running = room.admit(wanted(Status.IN_PROGRESS, takeable=False), TIGHT, LINE)
    if len(sessions) > 1:  # An earlier session's job may still be running.
        with_jobs = (r for r in store.with_live_jobs() if r.task.status == Status.IN_PROGRESS)
        running += room.admit(with_jobs, TIGHT, LINE)
    room.enrich(running, NORMAL)
    halted = room.admit(wanted(Status.IN_PROGRESS, takeable=True), TIGHT, LINE)
    halted += room.admit(wanted(Status.PAUSED, takeable=False), TIGHT, LINE)
    room.enrich(halted, NORMAL)
    pending = room.admit(wanted(Status.PENDING, takeable=True), LINE)
    leftovers = room.admit(chain.from_iterable(map(store.unfinished_in, sessions[1:])), LINE)
    recent = room.admit(finished, LINE)
    for place in ("top", "active", "end"):
        lines = [line for at, text in loose if at == place for line in (*text.split("\n"), "")]
        room.fit(f"[{place}]", lines)
    room.enrich(running + halted, FULL)
    # Lines become blocks from the top, so that the file keeps the tasks' order.
    room.enrich(list(takewhile(lambda r: room.show(r, NORMAL), pending + leftovers)), FULL)
    room.enrich(recent, FULL)

    active = running + halted + pending + leftovers
    for record in active + recent:
        status = record.task.status
        counts["finished" if status in FINISHED else status.replace("_", " ")] -= 1
    body = _assemble(room, requests, active, recent, counts)
    mark = mark._replace(digest=text_digest(body))
    kept = frozenset(place for place in ("top", "active", "end") if f"[{place}]" in room.shown)
    return Rendering(f"{body}{mark.line}\n", str(mark), kept)


def _requests(store: Store) -> list[str]:
    lines, found = [], queries.first_open_requests(store, _SHOWN_REQUESTS)
    for number, kind, task_id, text, _ in found:
        about = f" on task {escape(task_id)}" if task_id else ""
        lines.append(f"{kind} {number}{about}{text and f': {escape(cut(text, 100))}'}")
    if found and (more := found[0][-1] - len(found)):
        lines.append(f"{more} more")
    return [*(f"> Needs you: {line} (`nbtasks inbox`)" for line in lines), *[""] * bool(lines)]


def _maps(every: Sequence[queries.MapCounts], since: float) -> list[str]:
    """A line for each recent map. Items and results are data, which stays out of the file."""
    lines = []
    for plan, function, counts, _ in [m for m in every if m.active_at >= since][:_SHOWN_MAPS]:
        name = function.partition("(")[0] + f" in {plan}" * (plan != "main")
        shown = (Status.COMPLETED, Status.FAILED, Status.IN_PROGRESS, Status.PAUSED, Status.PENDING)
        states = ", ".join(f"{counts[s]} {s.replace('_', ' ')}" for s in shown if s in counts)
        lines.append(f"> Map {escape(cut(name, 60))}: {states} (`nbtasks list`)")
    return lines + [""] * bool(lines)


def _assemble(
    room: _Room,
    requests: list[str],
    active: list[Record],
    recent: list[Record],
    left: dict[str, int],
) -> str:
    forms = [room.shown[record.task.id] for record in active]
    blocks = [line for form in forms if len(form) > 1 for line in form]
    one_liners = [form[0] for form in forms if len(form) == 1]
    done = [room.shown[record.task.id][0] for record in recent]
    footer = _footer(left, has_cut=any(CUT in line for line in (*blocks, *one_liners, *done)))
    nothing = [NOTHING[room.language]]
    is_idle = not active and sum(left.values()) == left["finished"]
    one_liners = nothing if is_idle else one_liners
    lines = [
        *requests,
        *room.shown.get("[top]", ()),
        *(_ACTIVE, ""),
        *room.shown.get("[active]", ()),
        *blocks,
        *one_liners,
        *[""] * bool(one_liners),
        _COMPLETED,
        *(done or nothing * (not left["finished"])),
        "",
        *room.shown.get("[end]", ()),
        *([footer, ""] if footer else []),
    ]
    return "\n".join(lines) + "\n"


def _footer(left: dict[str, int], *, has_cut: bool) -> str:
    hidden = ", ".join(f"{count} {what}" for what, count in left.items() if count)
    parts = [hidden and f"Not shown: {hidden} (`nbtasks list --all`).", _CUT_HINT * has_cut]
    return f"> {' '.join(filter(None, parts))}" if any(parts) else ""


def _fenced(text: str, indent: str = "") -> list[str]:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return [indent + line for line in (fence, *inert(text).split("\n"), fence)]


def _field(label: str, text: str | None) -> list[str]:
    text = text and mask_secrets(text)
    if text and "\n" in text.strip():
        return [f"- **{escape(label)}**:", *_fenced(text, "  ")]
    return [f"- **{escape(label)}**: {escape(text)}"] if text else []


def finished_task(store: Store, record: Record, event: Event, language: str) -> str:
    """A task that finishes again and again lists only the notes and jobs of this run."""
    task, run = record.task, queries.since_last_finish(store, record.task.id, event.seq)
    notes, jobs = task.notes, task.jobs
    if run is not None:
        notes = tuple(data["note"] for data in run if "note" in data)
        keys = {job_key(Job(**data["job"])) for data in run if "job" in data}
        jobs = tuple(job for job in jobs if job_key(job) in keys)
    lines = [
        f"## [{escape(task.id)}] {escape(mask_secrets(task.subject))}",
        f"- **Status**: {LABELS[language][Status(event.data['status'])]}",
        *([f"- **Plan**: {code_span(task.plan)}"] if task.plan != "main" else []),
        *_field("Requested", _local_time(task.created_at)),
        *_field("Finished", _local_time(event.timestamp)),
        *(f"- **Background**: {_background(job, None)}" for job in jobs),
    ]
    details = [
        *(("Owner", task.owner), ("Description", task.description)),
        *record.extras,
        *(("Notes", note) for note in notes),
        ("Result", event.data.get("result", task.result)),
    ]
    return "\n".join(lines + [line for label, text in details for line in _field(label, text)])


def kept_text(pieces: Iterable[str]) -> str:
    return "\n".join(
        ["## Kept from the task file", *_fenced("\n\n".join(map(mask_secrets, pieces)))]
    )


def append_notes(path: str, notes: Sequence[DailyNote]) -> None:
    """Append in the file's own encoding, skipping what an earlier try wrote."""
    with open(path, "a+b", buffering=0) as file:
        file.seek(0)
        start = file.read(4)
        encoding = json.detect_encoding(start).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):  # These would write a second byte order mark.
            encoding += "-le" if start[0] == 0xFF else "-be"
        size = os.fstat(file.fileno()).st_size
        file.seek(0)
        written = file.read() if any(note.is_retry for note in notes) else b""
        text = "".join(
            f"\n{note.text}\n<!-- {note.stamp} -->\n"
            for note in notes
            if f"<!-- {note.stamp} -->".encode(encoding) not in written
        )
        if text and not size:
            text = f"# {os.path.basename(path).removesuffix('.md')}\n{text}"
        data = text.encode(encoding)
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:  # A full disk must not leave half an entry.
            file.truncate(size)
            raise
