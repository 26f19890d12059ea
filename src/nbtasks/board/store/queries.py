"""`Store`, with its queries of counters, leases, plans and events, and those of the task file.

A site is one folder on one machine. A board on a server has many.
"""

import binascii
import json
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, get_args

from nbtasks.board.limits import seconds_setting
from nbtasks.board.store.database import FORMAT_VERSION, NO_LIMIT, placeholders, to_json
from nbtasks.board.store.tasks import TaskQueries
from nbtasks.core.errors import StoreError
from nbtasks.core.events import Event, Kind, Role
from nbtasks.core.task import FINISHED, UNFINISHED, Status

T = TypeVar("T")

_STATUSES = tuple(Status)
_ROLES = {role.value: role for role in Role}
# As a list, so that the index skips a task's notes without visiting them.
_NO_NOTE = f"kind IN {tuple(kind for kind in get_args(Kind) if kind != 'note')}"
KEPT_RENDERINGS = 256
_ABOUT_TASKS = (
    "events", "tasks", "note_pages", "subjects", "blockers", "plans", "renderings", "files",
    "requests", "usage", "logs", "accepted_checks",
    "versions", "results", "map_counts", "accounts",
)  # fmt: skip


class Head:
    """The board's identity and counters. A transaction advances them in place."""

    def __init__(
        self,
        board: str,
        seq: int = 0,
        revision: int = 0,
        next_id: int = 1,
        position: int = 0,
        counts: dict[str, int] | None = None,
    ) -> None:
        self.board = board
        # The number of the last event.
        self.seq = seq
        # Rises with every change, also those that append no event.
        self.revision = revision
        self.next_id = next_id
        # The last position that was given to a task.
        self.position = position
        # The whole board's tasks by status, so that nothing has to add up its plans.
        self.counts = counts or {}

    def count(self, status: str, more: int) -> None:
        self.counts[status] = self.counts.get(status, 0) + more


def _is_portable(name: str) -> bool:
    return name.partition(":")[0] not in ("format", "head", "site")


def lease_seconds() -> float:
    return seconds_setting("NBTASKS_LEASE_SECONDS", 30)


class Plan(NamedTuple):
    name: str
    counts: dict[Status, int]
    mirrored: bool = False
    active_at: float = 0.0


def _by_status(saved: dict[str, int]) -> dict[Status, int]:
    return {status: saved.get(status, 0) for status in _STATUSES}


class MapCounts(NamedTuple):
    """A function's items in one plan by status, and when one last changed its status."""

    plan: str
    function: str
    counts: dict[str, int]
    active_at: float


class OutsideVersion(NamedTuple):
    """The task file as someone saved it. `at` is an ISO time."""

    site: str
    at: str
    mark: str
    text: str


class Store(TaskQueries):
    """Every query that a write needs. SQLite and PostgreSQL each add a connection to it."""

    # The store's address, as errors may show it.
    label: str
    # The format when last seen. It is looked up afresh until it is the current one.
    _version = 0

    def version(self) -> int:
        """The stored format, or 0 before the first commit. Call it outside a transaction."""
        is_current = self._version == FORMAT_VERSION
        return self._version if is_current else self._snapshot(self._stored_version)

    def needs_migration(self) -> bool:
        """If so, its next `transact` migrates it."""
        return self.version() < FORMAT_VERSION

    def read(self, body: Callable[[], T]) -> T:
        """Run `body` on one consistent state."""

        def checked() -> T:
            if self._stored_version() != FORMAT_VERSION:
                raise StoreError(f"The board at {self.label} was replaced while in use. Try again.")
            return body()

        return self._snapshot(checked)

    def _saw_version(self, found: int) -> int:
        if found > FORMAT_VERSION:
            raise StoreError(
                f"The board at {self.label} has format version {found}, from a newer nbtasks; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade nbtasks. The board was "
                "not changed."
            )
        self._version = found
        return found

    def clear_tasks(self) -> None:
        """Remove every task, with its history and the renderings that showed it."""
        for table in _ABOUT_TASKS:
            self._sql(f"DELETE FROM nbtasks_{table}")

    def put_file(self, digest: str, kind: str, content: bytes) -> None:
        row = (digest, kind, binascii.b2a_base64(content, newline=False).decode())
        self._sql("INSERT INTO nbtasks_files VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)

    def file(self, digest: str) -> tuple[str, bytes] | None:
        """The kind and the content of a result's table, array or figure."""
        rows = self._sql("SELECT kind, content FROM nbtasks_files WHERE digest = ?", (digest,))
        return (rows[0][0], binascii.a2b_base64(rows[0][1])) if rows else None

    def head(self) -> Head:
        """A new board gets a random identity, which is kept once `put_head` saves it."""
        saved = self.value("head")
        return Head(**saved) if saved else Head(os.urandom(3).hex())

    def put_head(self, head: Head) -> None:
        self.set_value("head", vars(head))

    def value(self, name: str) -> Any:
        """The JSON value, or None. Whoever owns the name decodes it into a typed record."""
        rows = self._sql("SELECT value FROM nbtasks_values WHERE name = ?", (name,))
        return json.loads(rows[0][0]) if rows else None

    def set_value(self, name: str, value: object) -> None:
        self._sql(
            "INSERT INTO nbtasks_values VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            (name, to_json(value)),
        )

    def portable_values(self) -> dict[str, Any]:
        """The values that a backup carries: all but those that describe this one store."""
        rows = self._sql("SELECT name, value FROM nbtasks_values ORDER BY name")
        return {name: json.loads(value) for name, value in rows if _is_portable(name)}

    def put_portable_values(self, values: dict[str, Any]) -> None:
        for name in filter(_is_portable, values):
            self.set_value(name, values[name])

    def leases(self) -> dict[str, float]:
        """When each process's lease expires."""
        return dict(self._sql("SELECT holder, expires FROM nbtasks_leases"))

    def renew_lease(self, holder: str, seconds: float) -> None:
        self._sql(
            "INSERT INTO nbtasks_leases VALUES (?, ?) "
            "ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires",
            (holder, self.now().timestamp() + seconds),
        )

    def stay_connected(self, holder: str) -> None:
        """On a server, keep this process's lease from running out while it can be reached."""

    def drop_lease(self, holder: str) -> float:
        """Returns the end that its last renewal gave it."""
        [(end,)] = self._sql("SELECT max(expires) FROM nbtasks_leases WHERE holder = ?", (holder,))
        self._sql("DELETE FROM nbtasks_leases WHERE holder = ?", (holder,))
        return float(end or 0)

    def plans(self, name: str | None = None) -> list[Plan]:
        query = "SELECT name, counts, mirrored, active_at FROM nbtasks_plans"
        rows = self._sql(f"{query} WHERE name = ?", (name,)) if name else self._sql(query)
        return [
            Plan(plan, _by_status(json.loads(counts)), bool(mirrored), active_at)
            for plan, counts, mirrored, active_at in sorted(rows)
        ]

    def put_plans(self, plans: Iterable[Plan]) -> None:
        for plan in plans:
            self._sql(
                "INSERT INTO nbtasks_plans VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
                "mirrored = excluded.mirrored, active_at = excluded.active_at, "
                "counts = excluded.counts, unfinished = excluded.unfinished",
                (
                    plan.name,
                    int(plan.mirrored),
                    plan.active_at,
                    to_json({status: count for status, count in plan.counts.items() if count}),
                    int(any(plan.counts.get(status) for status in UNFINISHED)),
                ),
            )
            if plan.mirrored:
                self._sql(
                    "UPDATE nbtasks_tasks SET mirrored = 1 WHERE plan = ? AND mirrored IS NULL",
                    (plan.name,),
                )

    def has_plans(self) -> bool:
        return bool(self._sql("SELECT 1 FROM nbtasks_plans LIMIT 1"))

    def has_tasks(self) -> bool:
        """Whether the board has any task that is not deleted."""
        return any(n for status, n in self.status_counts().items() if status != Status.DELETED)

    def map_counts(self) -> list[MapCounts]:
        """The last active first."""
        found: dict[tuple[str, str], MapCounts] = {}
        query = (
            "SELECT plan, function, status, n, active_at FROM nbtasks_map_counts "
            "WHERE n > 0 AND status <> 'deleted' ORDER BY active_at DESC, plan, function"
        )
        for plan, function, status, count, at in self._sql(query):
            counted = found.setdefault((plan, function), MapCounts(plan, function, {}, at))
            counted.counts[status] = count
        return list(found.values())

    def status_counts(self, plan: str | None = None) -> dict[Status, int]:
        """How many tasks of each status a plan has, or else the whole board."""
        if plan is None:
            return _by_status(self.head().counts)
        rows = self._sql("SELECT counts FROM nbtasks_plans WHERE name = ?", (plan,))
        return _by_status(json.loads(rows[0][0]) if rows else {})

    def append(self, event: Event) -> None:
        at = event.timestamp and event.timestamp.isoformat()
        what = (event.seq, event.plan, event.task_id, at, event.kind, to_json(event.data))
        who = (event.actor, event.via, event.role and event.role.value)
        self._sql("INSERT INTO nbtasks_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*what, *who))

    def events(
        self,
        *,
        plan: str | None = None,
        task_id: str | None = None,
        after: int = 0,
        last: int | None = None,
        notes: bool = True,
        annotations: bool = False,
    ) -> list[Event]:
        """Events in order. `last` keeps only the newest so many.

        Annotations are left out unless asked for: they rebuild a record, but are shown nowhere.
        """
        filters = {
            "seq > ?": after,
            "plan = ?": plan,
            "task_id = ?": task_id,
            "kind <> ?": None if annotations else "annotated",
        }
        used = {test: value for test, value in filters.items() if value is not None}
        tests = [*used] if notes else [*used, _NO_NOTE]
        return self._events(
            f"WHERE {' AND '.join(tests)} ORDER BY seq DESC LIMIT ?",
            (*used.values(), NO_LIMIT if last is None else last),
        )[::-1]

    def has_more_than_notes(self, after: int) -> bool:
        query = "SELECT 1 FROM nbtasks_events WHERE seq > ? AND kind <> 'note' LIMIT 1"
        return bool(self._sql(query, (after,)))

    def status_history(self, plan: str) -> list[Event]:
        """The events, from any plan and without notes, that say how long the plan's tasks ran."""
        return self._events(
            "WHERE task_id IN (SELECT id FROM nbtasks_tasks WHERE plan = ?) "
            f"AND {_NO_NOTE} AND kind <> 'annotated' ORDER BY task_id, seq",
            (plan,),
        )

    def _events(self, clauses: str, values: Sequence[object]) -> list[Event]:
        columns = "plan, task_id, at, kind, data, actor, via, seq, role"
        rows = self._sql(f"SELECT {columns} FROM nbtasks_events {clauses}", values)
        return [
            Event(
                plan,
                task_id,
                at and datetime.fromisoformat(at),
                kind,
                json.loads(data),
                actor,
                via,
                seq,
                _ROLES.get(role),
            )
            for plan, task_id, at, kind, data, actor, via, seq, role in rows
        ]

    def changed_by_people(self, after: int, plans: Sequence[str]) -> list[str]:
        """The ids of the tasks that a person or the task file changed, by their first change."""
        rows = self._sql(
            "SELECT task_id FROM nbtasks_events WHERE seq > ? AND role IN (?, ?) "
            f"AND plan IN ({placeholders(plans)}) AND kind <> 'annotated' "
            "GROUP BY task_id ORDER BY min(seq)",
            (after, Role.PERSON.value, Role.FILE.value, *plans),
        )
        return [task_id for (task_id,) in rows]

    def has_own_history(self) -> bool:
        """Whether anything happened that was not read from the task file."""
        query = "SELECT 1 FROM nbtasks_events WHERE role NOT IN (?, ?) LIMIT 1"
        return bool(self._sql(query, (Role.FILE.value, Role.ENGINE.value)))

    def put_rendering(self, site: str, number: int, mark: str, text: str) -> None:
        """Keep the site's rendering of this number, in place of its oldest."""
        self._sql(
            "INSERT INTO nbtasks_renderings VALUES (?, ?, ?, ?) ON CONFLICT (site, slot) "
            "DO UPDATE SET mark = excluded.mark, text = excluded.text",
            (site, number % KEPT_RENDERINGS, mark, text),
        )

    def rendering(self, mark: str | None) -> str | None:
        rows = self._sql("SELECT text FROM nbtasks_renderings WHERE mark = ? LIMIT 1", (mark,))
        return rows[0][0] if rows else None

    def renderings(self, site: str) -> list[str]:
        rows = self._sql("SELECT text FROM nbtasks_renderings WHERE site = ?", (site,))
        return [text for (text,) in rows]

    def add_outside_version(self, version: OutsideVersion) -> int:
        """Returns its number."""
        newest = self._sql("SELECT max(number) FROM nbtasks_outside_versions")[0][0]
        number: int = (newest or 0) + 1
        self._sql("INSERT INTO nbtasks_outside_versions VALUES (?, ?, ?, ?, ?)", (number, *version))
        return number

    def outside_texts(self, mark: str, limit: int) -> list[str]:
        """The latest versions of any site with this mark, or with one that begins so."""
        query = (
            "SELECT text FROM nbtasks_outside_versions WHERE substr(mark, 1, ?) = ? "
            "ORDER BY number DESC LIMIT ?"
        )
        return [text for (text,) in self._sql(query, (len(mark) or 1, mark, limit))]

    def has_outside_version(self, mark: str, text: str) -> bool:
        query = "SELECT 1 FROM nbtasks_outside_versions WHERE mark = ? AND text = ? LIMIT 1"
        return bool(self._sql(query, (mark, text)))

    def recent_outside_texts(self, site: str, *, except_mark: str, limit: int) -> list[str]:
        """The latest first."""
        query = (
            "SELECT text FROM nbtasks_outside_versions WHERE site = ? AND mark <> ? "
            "ORDER BY number DESC LIMIT ?"
        )
        return [text for (text,) in self._sql(query, (site, except_mark, limit))]

    def all_outside_versions(self) -> list[OutsideVersion]:
        return self._select(OutsideVersion, "nbtasks_outside_versions ORDER BY number")


def latest_mirrors(store: Store, since: float, limit: int) -> list[str]:
    """The mirrored plans with work left that were active since then, the latest first."""
    query = (
        "SELECT name FROM nbtasks_plans WHERE unfinished = 1 AND mirrored = 1 "
        "AND active_at >= ? ORDER BY active_at DESC LIMIT ?"
    )
    return [name for (name,) in store._sql(query, (since, limit))]


def first_open_requests(store: Store, limit: int) -> list[tuple[int, str, str | None, str, int]]:
    """Each one's id, kind, task and text, and how many are open in all, but for edits.

    One about an item of a map has no text, which could quote the item or its result.
    """
    query = (
        "SELECT id, kind, task_id, CASE WHEN EXISTS (SELECT 1 FROM nbtasks_tasks t "
        "WHERE t.id = task_id AND map <> '') THEN '' ELSE substr(text, 1, 4000) END, "
        "count(*) OVER () "
        "FROM nbtasks_requests WHERE state = 'open' AND kind <> 'edit' ORDER BY id LIMIT ?"
    )
    return list(store._sql(query, (limit,)))


def since_last_finish(store: Store, task_id: str, seq: int) -> list[dict[str, Any]] | None:
    """The data of the note and job events of the run that finished at `seq`.

    None if it was the task's first run.
    """
    query = (
        "SELECT seq, data FROM nbtasks_events WHERE task_id = ? AND kind = 'status' "
        "AND seq < ? ORDER BY seq DESC LIMIT 12"
    )
    before = seq
    while rows := store._sql(query, (task_id, before)):
        for before, data in rows:
            if json.loads(data)["status"] in FINISHED:
                found = store._sql(
                    "SELECT data FROM nbtasks_events WHERE task_id = ? "
                    "AND kind IN ('note', 'job') AND seq > ? AND seq < ? ORDER BY seq",
                    (task_id, before, seq),
                )
                return [json.loads(text) for (text,) in found]
    return None
