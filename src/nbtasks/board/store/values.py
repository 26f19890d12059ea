"""State that belongs to no task: the board's counters, and named JSON values."""

import json
import os
from typing import Any

from nbtasks.board.store.database import Database, to_json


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


class ValueQueries(Database):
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


def _is_portable(name: str) -> bool:
    return name.partition(":")[0] not in ("format", "head", "site")
