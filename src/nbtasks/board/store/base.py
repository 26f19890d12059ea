"""The queries that both stores share. Each runs inside `read` or `transact`."""

from __future__ import annotations

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from nbtasks.board.record import Record, record_from_json, record_to_json
from nbtasks.core.events import Event
from nbtasks.core.task import FINISHED, Status

T = TypeVar("T")

_SEARCHED_CHARACTERS = 4_000
_TASK_COLUMNS = (
    "plan", "subject", "status", "position", "takeable", "waiting",
    "holder", "live_jobs", "finished_at", "words", "record",
)  # fmt: skip
_INSERT_TASK = (
    f"INSERT INTO nbtasks_tasks ({', '.join(_TASK_COLUMNS)}, id) "
    f"VALUES ({'?, ' * len(_TASK_COLUMNS)}?)"
)
_UPDATE_TASK = f"UPDATE nbtasks_tasks SET {' = ?, '.join(_TASK_COLUMNS)} = ? WHERE id = ?"


class Plan(NamedTuple):
    name: str
    counts: dict[Status, int]
    mirrored: bool = False
    active_at: float = 0.0


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _decode(text: str) -> Record:
    return record_from_json(json.loads(text))


# Each rendering of the task file, and each refresh of a panel, reads mostly the same rows again.
_decode_small = lru_cache(512)(_decode)


def _digest(subject: str) -> str:
    # PostgreSQL cannot index a value as long as the longest subject.
    return f"{subject[:40]}{zlib.crc32(subject.encode()):08x}"


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Store(ABC):
    """A connection that one thread uses at a time."""

    # Whether a lease that ran out ends a hold even if its process is seen to live.
    trusts_only_leases = False
    # No lease counts as expired before this time.
    leases_resume_at = 0.0

    @abstractmethod
    def sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement with `?` placeholders, and return its rows."""

    @abstractmethod
    def is_blank(self) -> bool:
        """Whether no transaction has been committed yet."""

    @abstractmethod
    def read(self, body: Callable[[], T]) -> T:
        """Run `body` on one consistent state."""

    @abstractmethod
    def transact(self, body: Callable[[], T]) -> T:
        """Run `body` as the only writer, and commit. It may be run again, so keep it pure."""

    @abstractmethod
    def now(self) -> datetime:
        """The store's clock."""

    @abstractmethod
    def abort(self) -> None:
        """Roll back whatever an interrupt left open."""

    @abstractmethod
    def close(self) -> None: ...

    def value(self, name: str) -> Any:
        rows = self.sql("SELECT value FROM nbtasks_values WHERE name = ?", (name,))
        return json.loads(rows[0][0]) if rows else None

    def set_value(self, name: str, value: object) -> None:
        self.sql(
            "INSERT INTO nbtasks_values VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            (name, _dump(value)),
        )

    def select(self, clauses: str, values: Sequence[object] = ()) -> list[Record]:
        texts = self.record_texts(clauses, values)
        return [(_decode_small if len(text) < 4000 else _decode)(text) for text in texts]

    def record_texts(self, clauses: str, values: Sequence[object]) -> list[str]:
        return [text for (text,) in self.sql(f"SELECT record FROM nbtasks_tasks {clauses}", values)]

    def get(self, task_id: str) -> Record | None:
        found = self.select("WHERE id = ?", (task_id,))
        return found[0] if found else None

    def in_plan(self, plan: str) -> list[Record]:
        """The plan's tasks in order, without deleted ones."""
        return self.select("WHERE plan = ? AND status <> 'deleted' ORDER BY position", (plan,))

    def ever_named(self, plan: str, subject: str) -> list[Record]:
        """The tasks that have or had this subject, deleted ones included, in plan order."""
        candidates = self.select(
            "WHERE id IN (SELECT task_id FROM nbtasks_subjects WHERE plan = ? AND digest = ?)",
            (plan, _digest(subject)),
        )
        return [
            record
            for record in sorted(candidates, key=lambda record: record.position)
            if record.task.plan == plan
            and (subject == record.task.subject or subject in record.former_subjects)
        ]

    def first_ready(self, plan: str) -> Record | None:
        found = self.select(
            "WHERE plan = ? AND takeable = 1 AND waiting = 0 ORDER BY position LIMIT 1", (plan,)
        )
        return found[0] if found else None

    def held_by(self, holder: str) -> list[Record]:
        return self.select("WHERE holder = ?", (holder,))

    def has_holds(self, holder: str) -> bool:
        return bool(self.sql("SELECT 1 FROM nbtasks_tasks WHERE holder = ? LIMIT 1", (holder,)))

    def put(self, record: Record, before: Record | None) -> None:
        """Save a task, and keep the tables that are derived from tasks in step."""
        task = record.task
        texts = (task.id, task.subject, task.owner, task.description, task.result, *task.notes)
        words = "\n".join(text[:_SEARCHED_CHARACTERS] for text in texts if text)
        finished_at = task.finished_at if task.status in FINISHED else None
        self.sql(
            _UPDATE_TASK if before else _INSERT_TASK,
            (
                task.plan,
                task.subject,
                task.status.value,
                record.position,
                int(record.is_takeable),
                self._count_open(task.blocked_by),
                record.holder,
                len(record.live_jobs()) or None,
                finished_at and finished_at.timestamp(),
                words[:_SEARCHED_CHARACTERS].casefold(),
                _dump(record_to_json(record)),
                task.id,
            ),
        )
        if not before or (before.task.plan, before.task.subject) != (task.plan, task.subject):
            for subject in (task.subject, *record.former_subjects):
                self.sql(
                    "INSERT INTO nbtasks_subjects VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    (task.plan, _digest(subject), task.id),
                )
        self._link(task.id, set(before.task.blocked_by if before else ()), set(task.blocked_by))
        if before and before.blocks_others != record.blocks_others:
            self.sql(
                "UPDATE nbtasks_tasks SET waiting = waiting + ? "
                "WHERE id IN (SELECT task_id FROM nbtasks_blockers WHERE blocker = ?)",
                (1 if record.blocks_others else -1, task.id),
            )

    def _count_open(self, ids: Sequence[str]) -> int:
        count = 0
        for start in range(0, len(ids), 500):
            some = ids[start : start + 500]
            query = f"SELECT status FROM nbtasks_tasks WHERE id IN ({placeholders(some)})"
            count += sum(row[0] not in ("completed", "deleted") for row in self.sql(query, some))
        return count

    def _link(self, task_id: str, old: set[str], new: set[str]) -> None:
        for blocker in old - new:
            self.sql(
                "DELETE FROM nbtasks_blockers WHERE blocker = ? AND task_id = ?", (blocker, task_id)
            )
        for blocker in new - old:
            self.sql("INSERT INTO nbtasks_blockers VALUES (?, ?)", (blocker, task_id))

    def append(self, event: Event) -> None:
        at = event.timestamp and event.timestamp.isoformat()
        head = (event.seq, event.plan, event.task_id, at, event.kind)
        self.sql(
            "INSERT INTO nbtasks_events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*head, _dump(event.data), event.actor, event.via),
        )

    def events(
        self,
        *,
        plan: str | None = None,
        task_id: str | None = None,
        after: int = 0,
        last: int | None = None,
    ) -> list[Event]:
        """Events in order. `last` keeps only the newest so many."""
        filters = {"seq > ?": after, "plan = ?": plan, "task_id = ?": task_id}
        used = {test: value for test, value in filters.items() if value is not None}
        rows = self.sql(
            "SELECT plan, task_id, at, kind, data, actor, via, seq FROM nbtasks_events "
            f"WHERE {' AND '.join(used)} ORDER BY seq DESC LIMIT ?",
            (*used.values(), 2**62 if last is None else last),
        )
        return [
            Event(name, task, at and datetime.fromisoformat(at), kind, json.loads(data), *rest)
            for name, task, at, kind, data, *rest in reversed(rows)
        ]

    def plans(self, name: str | None = None) -> list[Plan]:
        query = "SELECT name, counts, mirrored, active_at FROM nbtasks_plans"
        rows = self.sql(f"{query} WHERE name = ?", (name,)) if name else self.sql(query)
        return [
            Plan(plan, dict(zip(Status, json.loads(counts), strict=True)), bool(mirrored), at)
            for plan, counts, mirrored, at in sorted(rows)
        ]

    def put_plans(self, plans: Iterable[Plan]) -> None:
        for plan in plans:
            self.sql(
                "INSERT INTO nbtasks_plans VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
                "mirrored = excluded.mirrored, active_at = excluded.active_at, "
                "counts = excluded.counts",
                (
                    plan.name,
                    int(plan.mirrored),
                    plan.active_at,
                    _dump([plan.counts.get(status, 0) for status in Status]),
                ),
            )
