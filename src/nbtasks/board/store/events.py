"""The board's history."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import get_args

from nbtasks.board.store.database import NO_LIMIT, Database, placeholders, to_json
from nbtasks.core.events import Event, Kind, Role

_ROLES = {role.value: role for role in Role}
# As a list, so that the index skips a task's notes without visiting them.
_NO_NOTE = f"kind IN {tuple(kind for kind in get_args(Kind) if kind != 'note')}"


class EventQueries(Database):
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
