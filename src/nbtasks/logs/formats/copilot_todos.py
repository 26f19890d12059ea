"""The list that Copilot CLI keeps in a session's `session.db`: its last state, with no history."""

from __future__ import annotations

import os
import sqlite3

from nbtasks.core.text import storable
from nbtasks.logs.decoding import database
from nbtasks.logs.decoding.format import BinaryFormat
from nbtasks.logs.decoding.values import kept
from nbtasks.logs.rows import TASK_FILES, Decoded, Mark, Part, pack

_STATUSES = {"done": "completed", "in_progress": "in_progress"}
_TODOS = "SELECT id, title, description, status FROM todos ORDER BY rowid"
_BLOCKERS = "SELECT todo_id, depends_on FROM todo_deps"


class CopilotTodos(BinaryFormat):
    """The list in a session's `session.db`: its last state, with no history."""

    name, agent, source = "copilot-todos", "copilot-cli", TASK_FILES

    @staticmethod
    def recognise(path: str, head: bytes) -> bool:
        return database.has_tables(path, head, "todos", "todo_deps")

    @staticmethod
    def decode(path: str) -> Decoded:
        name = storable(path)
        try:
            with database.reading(path) as store:
                # SQLite would fill up a page that was cut, and read wrong values from it.
                if os.path.getsize(path) % store.execute("PRAGMA page_size").fetchone()[0]:
                    raise sqlite3.DatabaseError("the file is cut short")
                todos, edges = store.execute(_TODOS).fetchall(), store.execute(_BLOCKERS).fetchall()
        except sqlite3.Error as error:
            return Decoded(name, pack([]), [], [database.unreadable(error)], is_log=True)
        blockers: dict[object, list[object]] = {}
        for blocked, blocker in edges:
            blockers.setdefault(blocked, []).append(blocker)
        tasks = [
            {"id": key, "subject": title, "description": description}
            | {"status": _STATUSES.get(status, "pending"), "blockedBy": blockers.get(key, [])}
            for key, title, description, status in todos
        ]
        session = os.path.basename(os.path.dirname(os.path.abspath(name)))
        part = Part(session, TASK_FILES, name, marks=[Mark("", "files", 0.0, None, kept(tasks))])
        part.format, part.agent = CopilotTodos.name, CopilotTodos.agent
        parts = [part] if tasks else []
        return Decoded(name, pack(parts), [], [], is_log=True, has_work=bool(tasks))
