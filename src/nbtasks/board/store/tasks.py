"""Each task's current state, with its pages of notes and the tables of subjects and blockers.

A training loop can leave thousands. With pages, a new note rewrites none of the old ones, and a
process reads them once rather than at every write that shows the task in the task file.
"""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from nbtasks.board.record import Record, record_from_json, record_to_json
from nbtasks.board.store.database import Database, in_batches, placeholders, to_json
from nbtasks.board.taskfile.escape import inherited_name, text_digest
from nbtasks.core.task import FINISHED, UNFINISHED, Status, Task

NOTES_PER_PAGE = 50

_CACHED_TASKS = 64
_PAGES_KEY = "note_pages"
_SEARCHED_CHARACTERS = 4_000
_TASK_COLUMNS = (
    "plan", "subject", "status", "position", "takeable", "waiting",
    "holder", "live_jobs", "finished_at", "words", "record", "queued", "parent", "mirrored",
    "map",
)  # fmt: skip
_INSERT_TASK = (
    f"INSERT INTO nbtasks_tasks ({', '.join(_TASK_COLUMNS)}, id) "
    f"VALUES ({'?, ' * len(_TASK_COLUMNS)}?)"
)
_OPEN = "status IN ('pending', 'in_progress', 'paused', 'failed')"
# A task waits for its blockers and its subtasks, and for whatever holds up a task above it.
_READY = f"""takeable = 1 AND waiting = 0
    AND NOT EXISTS (SELECT 1 FROM nbtasks_tasks s WHERE s.parent = nbtasks_tasks.id AND s.{_OPEN})
    AND (parent IS NULL OR NOT EXISTS (
        WITH RECURSIVE above(id) AS (
            SELECT nbtasks_tasks.parent
            UNION SELECT a.parent FROM above JOIN nbtasks_tasks a ON a.id = above.id)
        SELECT 1 FROM above JOIN nbtasks_tasks a ON a.id = above.id
        WHERE a.{_OPEN} AND (a.waiting > 0 OR a.status IN ('paused', 'failed'))))"""
_SUBTREE = (
    "WITH RECURSIVE below(id) AS (SELECT CAST(? AS TEXT) "
    "UNION SELECT s.id FROM below JOIN nbtasks_tasks s ON s.parent = below.id) SELECT id FROM below"
)
_HELD_UP = """SELECT id, plan, how FROM (
    SELECT t.*, 'dependent' AS how FROM nbtasks_blockers b JOIN nbtasks_tasks t ON t.id = b.task_id
        WHERE b.blocker = ?
    UNION ALL SELECT *, 'subtask' FROM nbtasks_tasks WHERE parent = ?
    UNION ALL SELECT *, 'parent' FROM nbtasks_tasks
        WHERE id = (SELECT parent FROM nbtasks_tasks WHERE id = ?)
    ) AS held_up WHERE takeable = 1 OR status = 'paused'"""
_UPDATE_TASK = f"UPDATE nbtasks_tasks SET {' = ?, '.join(_TASK_COLUMNS)} = ? WHERE id = ?"


def _decode(text: str) -> tuple[Record, str | None]:
    """A record with its latest notes, and the key of its note pages if it has any."""
    fields = json.loads(text)
    pages_key = fields.pop(_PAGES_KEY, None)
    return record_from_json(fields), pages_key


# Each rendering of the task file, and each refresh of a panel, reads mostly the same rows again.
_decode_small = lru_cache(512)(_decode)


def _with_notes(record: Record, notes: tuple[str, ...]) -> Record:
    return record._replace(task=record.task._replace(notes=notes))


def _searched_words(task: Task) -> str:
    words = ""
    for text in chain(
        (task.id, task.subject, task.owner, task.description, task.result), task.notes
    ):
        if len(words) > _SEARCHED_CHARACTERS:
            break
        words += f"{text[:_SEARCHED_CHARACTERS]}\n" if text else ""
    return words[:_SEARCHED_CHARACTERS].casefold()


def _digest(subject: str) -> str:
    # PostgreSQL cannot index a value as long as the longest subject.
    return f"{subject[:40]}{zlib.crc32(subject.encode()):08x}"


def _names(record: Record) -> set[tuple[str, str]]:
    """The plan and the digest of each subject that the task has or had."""
    digests = map(_digest, (record.task.subject, *record.former_subjects))
    return {(record.task.plan, name) for name in (*digests, inherited_name(record)) if name}


def _counted_as(record: Record | None) -> tuple[str, str, str] | None:
    if record is None or record.item is None:
        return None
    return record.task.plan, record.item.function, record.task.status.value


class TaskQueries(Database):
    def __init__(self) -> None:
        # A task's pages get a new random key at each change, so no entry is ever out of date.
        self._notes_by_key: dict[str, tuple[str, ...]] = {}

    def _records(self, clauses: str, values: Sequence[object] = ()) -> list[Record]:
        records = []
        for text in self._record_texts(clauses, values):
            # A task's data is a dict, which whoever gets it may change.
            can_share = len(text) < 4000 and '"data":{' not in text
            record, pages_key = (_decode_small if can_share else _decode)(text)
            if pages_key:
                earlier = self._paged_notes(record.task.id, pages_key)
                record = _with_notes(record, earlier + record.task.notes)
            records.append(record)
        return records

    def _record_texts(self, clauses: str, values: Sequence[object]) -> list[str]:
        rows = self._sql(f"SELECT record FROM nbtasks_tasks {clauses}", values)
        return [text for (text,) in rows]

    def _first(self, clauses: str, *values: object) -> Record | None:
        found = self._records(f"{clauses} LIMIT 1", values)
        return found[0] if found else None

    def _in_order(self, where: str, *values: object, batch: int = 12) -> Iterator[Record]:
        """Fetched in batches that grow, so that it is cheap to stop early."""
        clauses, offset = f"WHERE {where} ORDER BY position LIMIT ? OFFSET ?", 0
        while True:
            found = self._records(clauses, (*values, batch, offset))
            yield from found
            if len(found) < batch:
                return
            offset, batch = offset + batch, 2 * batch

    def get(self, task_id: str) -> Record | None:
        return self._first("WHERE id = ?", task_id)

    def in_plan(self, plan: str, *, deleted: bool = False) -> list[Record]:
        """The plan's tasks in order."""
        live = "" if deleted else "AND status <> 'deleted'"
        return self._records(f"WHERE plan = ? {live} ORDER BY position", (plan,))

    def all_records(self) -> list[Record]:
        """Every task of every plan, deleted ones too."""
        return self._records("ORDER BY position, id")

    def ever_named(self, plan: str, subject: str) -> list[Record]:
        """The tasks that have or had this subject, deleted ones included, in plan order."""
        as_first = text_digest(subject)  # Uncut, since other subjects may begin the same way.
        candidates = self._records(
            "WHERE id IN (SELECT task_id FROM nbtasks_subjects "
            "WHERE plan = ? AND digest IN (?, ?))",
            (plan, _digest(subject), as_first),
        )
        return [
            record
            for record in sorted(candidates, key=lambda record: record.position)
            if record.task.plan == plan
            and (
                subject in (record.task.subject, *record.former_subjects)
                or as_first == inherited_name(record)
            )
        ]

    def first_ready(self, plan: str, owner: str | None = None) -> Record | None:
        """With `owner`, the first that is that owner's or nobody's. Never an item of a map."""
        ready = self._in_order(f"plan = ? AND map = '' AND {_READY}", plan, batch=1)
        return next((r for r in ready if owner is None or r.task.owner in (None, owner)), None)

    def own_tasks(self, status: Status, *, takeable: bool) -> Iterator[Record]:
        """Those of the plans that are not mirrored, in order, without the items of maps."""
        where = "status = ? AND takeable = ? AND mirrored IS NULL AND map = ''"
        return self._in_order(where, status.value, int(takeable))

    def unfinished_in(self, plan: str) -> Iterator[Record]:
        return self._in_order("plan = ? AND status IN ('pending', 'in_progress', 'paused')", plan)

    def items_of(self, plan: str, function: str) -> list[Record]:
        """Those of the maps of this function, deleted ones too."""
        return self._records("WHERE plan = ? AND map = ?", (plan, function))

    def ready_items(self, plan: str, function: str, after: float) -> Iterator[str]:
        """The ids of a function's ready items below this position, in order."""
        query = (
            "SELECT id, position FROM nbtasks_tasks WHERE plan = ? AND map = ? AND position > ? "
            f"AND {_READY} ORDER BY position LIMIT ?"
        )
        rows = self._sql(query, (plan, function, max(after, -1e300), 1))
        while rows:
            yield from (task_id for task_id, _ in rows)
            rows = self._sql(query, (plan, function, rows[-1][1], 500))

    def takeable(self, plan: str) -> list[Record]:
        """The pending and interrupted tasks, ready or not, without the items of maps."""
        return self._records("WHERE plan = ? AND map = '' AND takeable = 1", (plan,))

    def running(self, plan: str) -> list[Record]:
        """Those in progress and not interrupted."""
        # The cast keeps the query off the plan's index, where it would visit each finished task.
        clauses = "WHERE status = 'in_progress' AND takeable = 0 AND CAST(plan AS TEXT) = ?"
        return self._records(clauses, (plan,))

    def failed_or_paused(self) -> list[Record]:
        return self._records("WHERE status IN ('failed', 'paused')")

    def subtasks(self, task_id: str) -> list[Record]:
        """Those directly below the task, in order, without deleted ones."""
        clauses = "WHERE parent = ? AND status <> 'deleted' ORDER BY position"
        return self._records(clauses, (task_id,))

    def open_subtasks(self, task_id: str, limit: int) -> list[Record]:
        """Some that are neither completed nor deleted."""
        return self._records(f"WHERE parent = ? AND {_OPEN} LIMIT ?", (task_id, limit))

    def subtree_ids(self, task_id: str) -> list[str]:
        """The task and everything below it, deleted ones too."""
        return [found for (found,) in self._sql(_SUBTREE, (task_id,))]

    def end_of_subtree(self, task_id: str, without: str) -> float:
        """The position of the task's last subtask, or of that one's, leaving aside `without`."""
        last = (
            "SELECT id, position FROM nbtasks_tasks WHERE parent = ? AND id <> ? "
            "ORDER BY position DESC LIMIT 1"
        )
        rows = self._sql("SELECT id, position FROM nbtasks_tasks WHERE id = ?", (task_id,))
        positions: dict[str, float] = {}
        while rows and rows[0][0] not in positions:
            positions.update(rows)
            rows = self._sql(last, (rows[0][0], without))
        return max(positions.values())

    def ancestors(self, task: Task) -> list[Task]:
        """Its parent, that one's parent, and so on."""
        above: dict[str, Task] = {}
        while task.parent and task.parent not in above and (record := self.get(task.parent)):
            task = above[record.task.id] = record.task
        return list(above.values())

    def first_after(self, plan: str, position: float) -> Record | None:
        """The task just below this position, even a deleted one."""
        return self._first("WHERE plan = ? AND position > ? ORDER BY position", plan, position)

    def held_by(self, holder: str) -> list[Record]:
        return self._records("WHERE holder = ?", (holder,))

    def has_holds(self, holder: str) -> bool:
        return bool(self._sql("SELECT 1 FROM nbtasks_tasks WHERE holder = ? LIMIT 1", (holder,)))

    def held(self) -> list[Record]:
        return self._records("WHERE holder IS NOT NULL")

    def with_live_jobs(self) -> list[Record]:
        return self._records("WHERE live_jobs > 0")

    def queued(self, plan: str | None = None) -> list[Record]:
        """The tasks with a person's change that the plan's agent has not been told of."""
        if plan is None:
            return self._records("WHERE queued = 1")
        return self._records("WHERE queued = 1 AND plan = ?", (plan,))

    def last_before(self, plan: str, position: float) -> Record | None:
        """The task just above this position, even a deleted one."""
        return self._first("WHERE plan = ? AND position < ? ORDER BY position DESC", plan, position)

    def has_dependents(self, task_id: str) -> bool:
        """Whether any task names this one as a blocker."""
        query = "SELECT 1 FROM nbtasks_blockers WHERE blocker = ? LIMIT 1"
        return bool(self._sql(query, (task_id,)))

    def dependents(self, task_id: str) -> list[Record]:
        """The tasks that name this one as a blocker, whatever their status."""
        return self._records(
            "WHERE id IN (SELECT task_id FROM nbtasks_blockers WHERE blocker = ?) "
            "ORDER BY position",
            (task_id,),
        )

    def unfinished_named(self, subject: str) -> list[Record]:
        """The unfinished tasks of any plan with this subject, the last active plan's first."""
        found = self._records(
            "WHERE id IN (SELECT task_id FROM nbtasks_subjects WHERE digest = ?) ORDER BY "
            "(SELECT active_at FROM nbtasks_plans WHERE name = plan) DESC, position",
            (_digest(subject),),
        )
        return [r for r in found if r.task.subject == subject and r.task.status in UNFINISHED]

    def finished_since(self, since: float, limit: int) -> list[Record]:
        """The latest first, without the items of maps."""
        clauses = "WHERE finished_at >= ? AND map = '' ORDER BY finished_at DESC LIMIT ?"
        return self._records(clauses, (since, limit))

    def subjects(self, plan: str, limit: int) -> dict[str, str]:
        """The subjects of the plan's first tasks by id, without deleted ones."""
        return dict(
            self._sql(
                "SELECT id, subject FROM nbtasks_tasks WHERE plan = ? AND status <> 'deleted' "
                "ORDER BY position LIMIT ?",
                (plan, limit),
            )
        )

    def stranded(self, plan: str | None) -> dict[str, Task]:
        """For each unfinished task that waits on a failed one, however indirectly, the nearest."""
        failed = self._records(
            "WHERE status = 'failed' AND (parent IS NOT NULL "
            "OR EXISTS (SELECT 1 FROM nbtasks_blockers WHERE blocker = nbtasks_tasks.id) "
            "OR EXISTS (SELECT 1 FROM nbtasks_tasks s WHERE s.parent = nbtasks_tasks.id)) "
            "ORDER BY position"
        )
        return self.held_up(plan, failed)

    def held_up(
        self, plan: str | None, stopped: Iterable[Record], unending: Iterable[Record] = ()
    ) -> dict[str, Task]:
        """For each task that waits on one of these, the nearest."""
        # A task that cannot start holds up its subtasks too. One that only cannot end does not.
        causes = {(record.task.id, True): record.task for record in stopped}
        causes |= {(record.task.id, False): record.task for record in unending}
        queue = list(causes)
        found: dict[str, Task] = {}
        for task_id, cannot_start in queue:
            cause = causes[task_id, cannot_start]
            for other, its_plan, how in self._sql(_HELD_UP, (task_id,) * 3):
                step = (other, how != "parent")
                if step not in causes and (cannot_start or how != "subtask"):
                    causes[step] = cause
                    queue.append(step)
                    if plan in (None, its_plan):
                        found.setdefault(other, cause)
        return found

    def put(self, record: Record, before: Record | None) -> None:
        """Save a task, and keep the tables that are derived from tasks in step."""
        task = record.task
        finished_at = task.finished_at if task.status in FINISHED else None
        self._sql(
            _UPDATE_TASK if before else _INSERT_TASK,
            (
                task.plan,
                task.subject,
                task.status.value,
                record.position,
                int(record.is_takeable),
                self._count_open(task.blocked_by) + record.is_budget_refused,
                record.holder,
                len(record.live_jobs()) or None,
                finished_at and finished_at.timestamp(),
                _searched_words(task),
                self._encode(record, before),
                1 if record.delivery == "queued" else None,
                task.parent,
                None,  # Saving a mirrored plan marks its tasks.
                record.item.function if record.item else "",
                task.id,
            ),
        )
        if _counted_as(record) != _counted_as(before):
            self._count_item(before, -1, task)
            self._count_item(record, 1, task)
        for plan, digest in _names(record) - (_names(before) if before else set()):
            self._sql(
                "INSERT INTO nbtasks_subjects VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (plan, digest, task.id),
            )
        self._link(task.id, set(before.task.blocked_by if before else ()), set(task.blocked_by))
        if before and before.blocks_others != record.blocks_others:
            self._sql(
                "UPDATE nbtasks_tasks SET waiting = waiting + ? "
                "WHERE id IN (SELECT task_id FROM nbtasks_blockers WHERE blocker = ?)",
                (1 if record.blocks_others else -1, task.id),
            )

    def _count_item(self, record: Record | None, more: int, changed: Task) -> None:
        if key := _counted_as(record):
            self._sql(
                "INSERT INTO nbtasks_map_counts VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (plan, function, status) DO UPDATE "
                "SET n = nbtasks_map_counts.n + excluded.n, active_at = excluded.active_at",
                (*key, more, changed.updated_at.timestamp() if changed.updated_at else 0.0),
            )

    def _encode(self, record: Record, before: Record | None) -> str:
        """The record as JSON, once its full pages of notes are saved apart."""
        task_id, notes = record.task.id, record.task.notes
        if max(len(notes), len(before.task.notes) if before else 0) < NOTES_PER_PAGE:
            return to_json(record_to_json(record))
        stored = self._record_texts("WHERE id = ?", (task_id,))
        old_key = json.loads(stored[0]).get(_PAGES_KEY) if stored else None
        paged = len(notes) - len(notes) % NOTES_PER_PAGE
        key = self._put_pages(task_id, old_key, notes[:paged])
        return to_json({**record_to_json(_with_notes(record, notes[paged:])), _PAGES_KEY: key})

    def _paged_notes(self, task_id: str, key: str) -> tuple[str, ...]:
        if key not in self._notes_by_key:
            query = "SELECT notes FROM nbtasks_note_pages WHERE task_id = ? ORDER BY page"
            pages = (json.loads(text) for (text,) in self._sql(query, (task_id,)))
            self._cache(key, tuple(note for page in pages for note in page))
        return self._notes_by_key[key]

    def _put_pages(self, task_id: str, key: str | None, notes: tuple[str, ...]) -> str | None:
        """Save whole pages of notes in place of those under `key`. Returns their key."""
        kept = self._paged_notes(task_id, key) if key else ()
        if key and notes == kept:
            return key
        start = len(kept) if notes[: len(kept)] == kept else 0
        if start == 0:
            self._sql("DELETE FROM nbtasks_note_pages WHERE task_id = ?", (task_id,))
        for first in range(start, len(notes), NOTES_PER_PAGE):
            page = to_json(notes[first : first + NOTES_PER_PAGE])
            self._sql(
                "INSERT INTO nbtasks_note_pages VALUES (?, ?, ?)",
                (task_id, first // NOTES_PER_PAGE, page),
            )
        if not notes:
            return None
        self._notes_by_key.pop(key or "", None)
        key = os.urandom(8).hex()
        self._cache(key, notes)
        return key

    def _cache(self, key: str, notes: tuple[str, ...]) -> None:
        if len(self._notes_by_key) >= _CACHED_TASKS:
            del self._notes_by_key[next(iter(self._notes_by_key))]
        self._notes_by_key[key] = notes

    def _count_open(self, ids: Sequence[str]) -> int:
        count = 0
        for some in in_batches(ids):
            query = f"SELECT status FROM nbtasks_tasks WHERE id IN ({placeholders(some)})"
            count += sum(row[0] not in ("completed", "deleted") for row in self._sql(query, some))
        return count

    def _link(self, task_id: str, old: set[str], new: set[str]) -> None:
        for blocker in old - new:
            self._sql(
                "DELETE FROM nbtasks_blockers WHERE blocker = ? AND task_id = ?", (blocker, task_id)
            )
        for blocker in new - old:
            self._sql("INSERT INTO nbtasks_blockers VALUES (?, ?)", (blocker, task_id))
